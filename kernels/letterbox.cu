// Frames to the network's input in one pass: resize, colour conversion, padding and normalisation.

struct FetchArguments {
    uint4* to;
    const uint4* from;
    u32 count, unused;
};

// Brings the batch's description from pinned memory. A kernel starts sooner than the copy engine does.
extern "C" __global__ void fetch(FetchArguments arguments) {
    const u32 at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < arguments.count) arguments.to[at] = arguments.from[at];
}

enum Packing : u32 { FLOAT_PLANES, HALF_PLANES, HALF_QUADS };

struct LetterboxArguments {
    Batch* batch;
    u8* input;
    u64 frame_bytes;
    u32 width, height, channels;
    Packing packing;
};

constexpr u32 LETTERBOX_THREADS = 128, LETTERBOX_ROWS = 8;

// The two samples around a position on one axis, as byte offsets.
struct __align__(16) Taps {
    u32 near, far;
    // The far sample's, in 2048ths.
    u32 weight;
    u32 inside;
};

// Where an input pixel lies among one component's samples along an axis.
struct Position {
    float at, reach;
    u32 last, step;
    bool inside;
};

__device__ inline Position locate(const Slot& slot, u32 component, u32 direction, u32 pixel) {
    const Axis& axis = slot.letterbox.axes[direction];
    const u32 shift = slot.components[component].shift[direction], inside = pixel - axis.pad, last = (axis.frame - 1) >> shift;
    const float density = __uint_as_float((127 - shift) << 23);
    float at = __fmul_rn(inside + 0.5f, axis.scale) - 0.5f;
    if (axis.mirrored) at = (axis.frame - 1) - at;
    if (shift) at = (at + 0.5f) * density - 0.5f;
    return {fminf(fmaxf(at, 0.0f), last), fmaxf(axis.reach * density, 1.0f), last, slot.components[component].step[direction], inside < axis.content};
}

__device__ inline Taps taps(const Slot& slot, u32 component, u32 direction, u32 pixel) {
    const Position position = locate(slot, component, direction, pixel);
    const u32 near = position.at;
    const u32 weight = (position.at - near) * 2048.0f + 0.5f;
    // A sample with no weight is not fetched: at 1080p that is two rows in three.
    return {near * position.step, (near + (weight > 0)) * position.step, weight, position.inside};
}

// A number in the low bits of 2^23 is a float already, which spares the slow conversion unit.
__device__ inline float to_float(u32 small) { return __uint_as_float(0x4b000000u | small) - 8388608.0f; }

// In fixed point, and rounded as OpenCV rounds, so that RGB frames give the very input that Ultralytics makes.
template <class Sample> __device__ inline float interpolate(const u8* samples, Taps across, Taps down) {
    auto sample = [&](u32 offset) -> u32 { return __ldg(reinterpret_cast<const Sample*>(samples + offset)); };
    auto quarters = [&](u32 row, u32 weight) {
        const u32 blended = sample(row + across.near) * (2048 - across.weight) + sample(row + across.far) * across.weight;
        return __umulhi(weight << 16, blended >> 4);
    };
    const u32 level = (quarters(down.near, 2048 - down.weight) + (down.weight ? quarters(down.far, down.weight) : 0) + 2) >> 2;
    return to_float(level);
}

__device__ inline float affine(const float (&weights)[4], const float (&values)[3]) {
    return weights[0] * values[0] + (weights[1] * values[1] + (weights[2] * values[2] + weights[3]));
}

// Turns a pixel's stored samples into the input's channels, and writes them.
__device__ inline void write_pixel(const LetterboxArguments& arguments, const Slot& slot, const float (&stored)[3], bool inside, u32 x, u32 y) {
    float rgb[3], values[3];
#pragma unroll
    for (u32 c = 0; c < 3; c++) {
        // Whole levels, as an 8-bit resize gives. Adding 1.5 * 2^23 rounds to even.
        const float level = fminf(fmaxf(affine(slot.to_rgb[c], stored), 0.0f), 255.0f);
        rgb[c] = inside ? __fadd_rn(level, 12582912.0f) - 12582912.0f : float(PAD_LEVEL);
    }
#pragma unroll
    for (u32 c = 0; c < 3; c++) values[c] = affine(slot.normalisation[c], rgb);
    u8* const input = arguments.input + blockIdx.z * arguments.frame_bytes;
    const u32 plane = arguments.width * arguments.height, pixel = y * arguments.width + x;
    if (arguments.packing == HALF_QUADS) {
        reinterpret_cast<uint2*>(input)[pixel] = make_uint2(to_halves(values[0], values[1]), to_halves(values[2], 0.0f));
        return;
    }
#pragma unroll
    for (u32 c = 0; c < 3; c++) {
        if (c >= arguments.channels) break;
        if (arguments.packing == HALF_PLANES) reinterpret_cast<u16*>(input)[c * plane + pixel] = to_half(values[c]);
        else reinterpret_cast<float*>(input)[c * plane + pixel] = values[c];
    }
}

template <class Sample>
__device__ inline void letterbox_column(const LetterboxArguments& arguments, const Slot& slot, const Taps (&down)[LETTERBOX_ROWS][3], u32 x, u32 top) {
    const Taps across[3] = {taps(slot, 0, 0, x), taps(slot, 1, 0, x), taps(slot, 2, 0, x)};
    // Every load is issued before the first store, which the compiler could not move them past.
    float stored[LETTERBOX_ROWS][3];
#pragma unroll
    for (u32 row = 0; row < LETTERBOX_ROWS; row++)
#pragma unroll
        for (u32 c = 0; c < 3; c++) stored[row][c] = interpolate<Sample>(slot.components[c].samples, across[c], down[row][c]);
#pragma unroll
    for (u32 row = 0; row < LETTERBOX_ROWS; row++)
        if (top + row < arguments.height) write_pixel(arguments, slot, stored[row], across[0].inside && down[row][0].inside, x, top + row);
}

// A thread makes LETTERBOX_ROWS pixels of one column; the grid's z is the slot.
extern "C" __global__ void __launch_bounds__(LETTERBOX_THREADS) letterbox(const __grid_constant__ LetterboxArguments arguments) {
    if (blockIdx.z >= await_frames(arguments.batch)) return;
    __shared__ Slot slot;
    __shared__ Taps down[LETTERBOX_ROWS][3];
    const Slot& source = arguments.batch->slot(blockIdx.z);
    const u32 x = blockIdx.x * LETTERBOX_THREADS + threadIdx.x, top = blockIdx.y * LETTERBOX_ROWS;
    static_assert(sizeof(Slot) / 4 <= LETTERBOX_THREADS, "a thread copies one word");
    if (threadIdx.x < sizeof(Slot) / 4) reinterpret_cast<u32*>(&slot)[threadIdx.x] = reinterpret_cast<const u32*>(&source)[threadIdx.x];
    if (threadIdx.x < LETTERBOX_ROWS * 3) down[threadIdx.x / 3][threadIdx.x % 3] = taps(source, threadIdx.x % 3, 1, top + threadIdx.x / 3);
    __syncthreads();
    if (x >= arguments.width) return;
    if (slot.wide_samples) letterbox_column<u16>(arguments, slot, down, x, top);
    else letterbox_column<u8>(arguments, slot, down, x, top);
}

// The samples within reach of a position along one axis.
struct Window {
    u32 first, count, step;
    // The first sample's signed distance from the position.
    float distance, reach;

    __device__ Window(const Position& position) : step(position.step), reach(position.reach) {
        const float start = fmaxf(ceilf(position.at - reach), 0.0f);
        first = u32(start) * step, distance = start - position.at;
        count = min(u32(position.at + reach), position.last) + 1 - u32(start);
    }

    // The sum of value(offset), the nearer weighing more.
    template <class Value> __device__ float sum(Value value) const {
        float sum = 0.0f, apart = distance;
#pragma unroll 4
        for (u32 at = 0; at < count; at++, apart += 1.0f) sum += (reach - fabsf(apart)) * value(first + at * step);
        return sum;
    }
};

template <class Sample> __device__ inline float weighted_mean(const u8* samples, const Window& across, const Window& down) {
    auto one = [](u32) { return 1.0f; };
    auto row = [&](u32 start) { return across.sum([&](u32 at) { return to_float(__ldg(reinterpret_cast<const Sample*>(samples + start + at))); }); };
    return down.sum(row) / (across.sum(one) * down.sum(one));
}

// For classifiers, whose small inputs would alias. A thread makes one pixel; the grid's y is the row.
extern "C" __global__ void letterbox_antialiased(const __grid_constant__ LetterboxArguments arguments) {
    const u32 x = blockIdx.x * LETTERBOX_THREADS + threadIdx.x, y = blockIdx.y;
    if (blockIdx.z >= await_frames(arguments.batch) || x >= arguments.width) return;
    const Slot& slot = arguments.batch->slot(blockIdx.z);
    const bool wide = slot.wide_samples;
    float stored[3];
#pragma unroll
    for (u32 c = 0; c < 3; c++) {
        const Window across(locate(slot, c, 0, x)), down(locate(slot, c, 1, y));
        const u8* const samples = slot.components[c].samples;
        stored[c] = wide ? weighted_mean<u16>(samples, across, down) : weighted_mean<u8>(samples, across, down);
    }
    write_pixel(arguments, slot, stored, locate(slot, 0, 0, x).inside && locate(slot, 0, 1, y).inside, x, y);
}

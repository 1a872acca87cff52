// The convolutions that we take from TensorRT: the thin first layers, whose kernels there are far from the memory's
// speed, and the head's branches, which are needed only at candidates. FP16 values, FP32 sums, channels last.
//
// A warp multiplies 16 * TILES pixels by 16 * GROUPS filters on the tensor cores, straight from global memory. The
// pixels' inputs are taken as chunks of eight channels. In each step the four lanes of a pixel load one chunk each,
// at an offset from a table, so taps, splits and concatenations are all just table entries.

constexpr u32 CONV_THREADS = STEPS ? 128 : 256;
constexpr u32 PIXELS = 2 * TILES;

struct Conv {
    const Batch* batch;
    const uint4* input;
    uint2* output;
    // Laid out as the output; null for none.
    const uint2* residual;
    // For each group of 16 filters, step, half of the group, and lane.
    const uint4* weights;
    const float4* bias;
    // For each step and lane of a pixel: the chunk's offset from the centre pixel, times 16, plus its tap.
    const int* table;
    // For a sparse convolution, the cells to compute.
    const u32* cells;
    const u32* cell_count;
    // In the units of `input` and of `output`.
    u32 input_frame, input_pixel, output_frame, output_pixel, output_group;
    u32 input_width, input_height, output_width, output_height, stride_x, stride_y;
    u32 steps, groups, silu;
};

static_assert(sizeof(Conv) == CONV_BYTES, "the Rust and CUDA layouts differ");

// One of a lane's pixels.
struct Pixel {
    u32 input, output;
    // A bit for each of the nine taps that lies inside the map; none for a pixel that is not computed.
    u32 taps;
};

__device__ inline Pixel locate(const Conv& conv, u32 slot, u32 x, u32 y, bool computed) {
    const u32 centre_x = x * conv.stride_x, centre_y = y * conv.stride_y;
    const u32 columns = (centre_x > 0) | 2 | (centre_x + 1 < conv.input_width) << 2;
    const u32 rows = (centre_y > 0) | 8 | (centre_y + 1 < conv.input_height) << 6;
    return {slot * conv.input_frame + (centre_y * conv.input_width + centre_x) * conv.input_pixel,
            slot * conv.output_frame + (y * conv.output_width + x) * conv.output_pixel, computed ? columns * rows : 0};
}

__device__ inline void multiply(float (&sums)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// x * sigmoid(x), in one special-function instruction.
__device__ inline float silu(float x) {
    float tangent;
    asm("tanh.approx.f32 %0, %1;" : "=f"(tangent) : "f"(x * 0.5f));
    return fmaf(x * 0.5f, tangent, x * 0.5f);
}

// The filters are so ordered that a lane ends up with four adjacent channels of each group.
typedef float Sums[TILES][2 * GROUPS][4];

__device__ inline void start_from_bias(Sums& sums, const Conv& conv, u32 first_group) {
    const u32 quarter = threadIdx.x % 4;
#pragma unroll
    for (u32 group = 0; group < GROUPS; group++) {
        const float4 bias = __ldg(&conv.bias[(first_group + group) * 4 + quarter]);
#pragma unroll
        for (u32 pixel = 0; pixel < PIXELS; pixel++) {
            float *low = &sums[pixel / 2][2 * group][pixel % 2 * 2], *high = &sums[pixel / 2][2 * group + 1][pixel % 2 * 2];
            low[0] = bias.x, low[1] = bias.y, high[0] = bias.z, high[1] = bias.w;
        }
    }
}

// Adds BURST steps that are STRIDE apart. All their loads are issued first, so the memory's latency is paid once.
template <u32 STRIDE>
__device__ inline void add_burst(Sums& sums, const Conv& conv, const Pixel (&pixels)[PIXELS], u32 first_group, u32 first_step, u32 steps) {
    const u32 lane = threadIdx.x % 32;
    const uint4* const weights = conv.weights + first_group * steps * 64 + lane;
    int entries[BURST];
    uint4 filters[BURST][2 * GROUPS], chunks[BURST][PIXELS];
#pragma unroll
    for (u32 at = 0; at < BURST; at++) {
        const u32 step = first_step + at * STRIDE;
        if (step >= steps) break;
        entries[at] = __ldg(&conv.table[step * 4 + lane % 4]);
#pragma unroll
        for (u32 column = 0; column < 2 * GROUPS; column++) filters[at][column] = __ldg(&weights[(column / 2 * steps + step) * 64 + column % 2 * 32]);
    }
#pragma unroll
    for (u32 at = 0; at < BURST; at++) {
        if (first_step + at * STRIDE >= steps) break;
        const u32 offset = entries[at] >> 4, tap = 1u << (entries[at] & 15);
#pragma unroll
        for (u32 pixel = 0; pixel < PIXELS; pixel++)
            chunks[at][pixel] = pixels[pixel].taps & tap ? __ldg(&conv.input[pixels[pixel].input + offset]) : make_uint4(0, 0, 0, 0);
    }
#pragma unroll
    for (u32 at = 0; at < BURST; at++) {
        if (first_step + at * STRIDE >= steps) break;
#pragma unroll
        for (u32 column = 0; column < 2 * GROUPS; column++) {
#pragma unroll
            for (u32 tile = 0; tile < TILES; tile++) {
                const uint4 &upper = chunks[at][2 * tile], &lower = chunks[at][2 * tile + 1], &filter = filters[at][column];
                multiply(sums[tile][column], upper.x, lower.x, upper.y, lower.y, filter.x, filter.y);
                multiply(sums[tile][column], upper.z, lower.z, upper.w, lower.w, filter.z, filter.w);
            }
        }
    }
}

__device__ inline void store(const Sums& sums, const Conv& conv, const Pixel (&pixels)[PIXELS], u32 first_group) {
#pragma unroll
    for (u32 group = 0; group < GROUPS; group++) {
        const u32 channels = (first_group + group) * conv.output_group + threadIdx.x % 4;
        uint2 added[PIXELS] = {};
        if (conv.residual) {
#pragma unroll
            for (u32 pixel = 0; pixel < PIXELS; pixel++)
                if (pixels[pixel].taps) added[pixel] = __ldg(&conv.residual[pixels[pixel].output + channels]);
        }
#pragma unroll
        for (u32 pixel = 0; pixel < PIXELS; pixel++) {
            const float *low = &sums[pixel / 2][2 * group][pixel % 2 * 2], *high = &sums[pixel / 2][2 * group + 1][pixel % 2 * 2];
            float values[4] = {low[0], low[1], high[0], high[1]};
            if (conv.silu)
                for (float& value : values) value = silu(value);
            uint2 result = make_uint2(to_halves(values[0], values[1]), to_halves(values[2], values[3]));
            asm("add.rn.f16x2 %0, %0, %1;" : "+r"(result.x) : "r"(added[pixel].x));
            asm("add.rn.f16x2 %0, %0, %1;" : "+r"(result.y) : "r"(added[pixel].y));
            if (pixels[pixel].taps) conv.output[pixels[pixel].output + channels] = result;
        }
    }
}

#if STEPS
// Every pixel. A warp takes a patch 8 wide and PIXELS high, so its taps meet again in L1; the grid's y is the slot.
extern "C" __global__ void __launch_bounds__(CONV_THREADS, BLOCKS) convolve_dense(const __grid_constant__ Conv conv) {
    const u32 warp = (blockIdx.x * CONV_THREADS + threadIdx.x) / 32, columns = conv.groups / GROUPS;
    const u32 patch = warp / columns, patches_across = (conv.output_width + 7) / 8;
    const u32 x = patch % patches_across * 8 + threadIdx.x % 32 / 4, top = patch / patches_across * PIXELS;
    if (blockIdx.y >= await_frames(conv.batch) || top >= conv.output_height) return;
    Pixel pixels[PIXELS];
#pragma unroll
    for (u32 row = 0; row < PIXELS; row++)
        pixels[row] = locate(conv, blockIdx.y, x, top + row, x < conv.output_width && top + row < conv.output_height);
    Sums sums;
    start_from_bias(sums, conv, warp % columns * GROUPS);
#pragma unroll
    for (u32 step = 0; step < STEPS; step += BURST) add_burst<1>(sums, conv, pixels, warp % columns * GROUPS, step, STEPS);
    store(sums, conv, pixels, warp % columns * GROUPS);
}
#else
struct Layer {
    Conv convs[MAX_LEVELS];
};

// The listed cells only, from the whole batch; the grid's y chooses the convolution. There are few cells and many
// steps, so a block's warps all take the same pixels and share out the steps.
extern "C" __global__ void __launch_bounds__(CONV_THREADS, BLOCKS) convolve_sparse(const __grid_constant__ Layer layer) {
    constexpr u32 WARPS = CONV_THREADS / 32, VECTORS = TILES * 2 * GROUPS;
    __shared__ float4 partial_sums[WARPS][VECTORS][32];
    const Conv& conv = layer.convs[blockIdx.y];
    await_frames(conv.batch);
    const u32 count = *conv.cell_count, columns = conv.groups / GROUPS, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    for (u32 task = blockIdx.x; task / columns * 8 * PIXELS < count; task += gridDim.x) {
        Pixel pixels[PIXELS];
#pragma unroll
        for (u32 row = 0; row < PIXELS; row++) {
            const u32 at = (task / columns * PIXELS + row) * 8 + lane / 4, cell = at < count ? conv.cells[at] : 0;
            pixels[row] = locate(conv, cell >> 24, cell & 4095, cell >> 12 & 4095, at < count);
        }
        const u32 first_group = task % columns * GROUPS;
        Sums sums = {};
        if (warp == 0) start_from_bias(sums, conv, first_group);
        for (u32 step = warp; step < conv.steps; step += BURST * WARPS) add_burst<WARPS>(sums, conv, pixels, first_group, step, conv.steps);
#pragma unroll
        for (u32 vector = 0; vector < VECTORS; vector++) {
            const float(&own)[4] = sums[vector / (2 * GROUPS)][vector % (2 * GROUPS)];
            partial_sums[warp][vector][lane] = make_float4(own[0], own[1], own[2], own[3]);
        }
        __syncthreads();
        if (warp == 0) {
            for (u32 other = 1; other < min(WARPS, conv.steps); other++) {
#pragma unroll
                for (u32 vector = 0; vector < VECTORS; vector++) {
                    float(&own)[4] = sums[vector / (2 * GROUPS)][vector % (2 * GROUPS)];
                    const float4 theirs = partial_sums[other][vector][lane];
                    own[0] += theirs.x, own[1] += theirs.y, own[2] += theirs.z, own[3] += theirs.w;
                }
            }
            store(sums, conv, pixels, first_group);
        }
        __syncthreads();
    }
}
#endif

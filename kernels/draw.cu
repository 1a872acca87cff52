// Blends a list of shapes into a frame. src/draw/cpu.rs is the plain version, and src/draw/scene.rs defines the shapes.
//
// The host sorts the shapes into tiles, and a block draws one tile. A thread owns 2x2 pixels, and so whole chroma
// samples: it reads them once, blends the tile's shapes in order, and writes back those that a shape touched.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

constexpr int TILE_SIDE = 32;
constexpr int THREADS = TILE_SIDE * TILE_SIDE / 4;

enum Form : u16 { FILL, STROKE, STENCIL, MASK };

struct alignas(16) Shape {
    u16 left, top, right, bottom;
    u16 colour[3];
    Form form;
    int origin;  // In `stencils` for a stencil, in `row_starts` for a mask.
    int step_x, step_y;
    float from_x, from_y, along_x, along_y, reach;
};

struct Tile {
    u16 left, top;
    u32 start, end;  // In `tile_shapes`.
};

struct alignas(4) Span {
    u16 left, right;
};

struct Component {
    u8* samples;  // Null for a component that is not drawn.
    u64 row_stride, step;
    u32 shift_x, shift_y;  // 0 or 1.
};

struct Arguments {
    const Tile* tiles;
    const u32* tile_shapes;
    const Shape* shapes;
    const u8* stencils;
    const u32* row_starts;
    const Span* spans;
    Component components[3];
    int width, height;
    u32 sample_bytes;
    u16 padding_bits, mask_coverage;
};

static_assert(sizeof(Shape) == 48 && sizeof(Arguments) == 160, "src/draw/cuda.rs has the same layouts");

// `__fmul_rn` is never fused with an addition, so the result is the CPU's to the bit.
__device__ __forceinline__ float dot(float ax, float ay, float bx, float by) {
    return __fmul_rn(ax, bx) + __fmul_rn(ay, by);
}

__device__ __forceinline__ u32 stroke_coverage(const Shape& shape, int column, int row) {
    float x = column + 0.5f - shape.from_x, y = row + 0.5f - shape.from_y;
    const float dx = shape.along_x, dy = shape.along_y;
    const float nearest = __saturatef(__fmul_rn(dot(x, y, dx, dy), 1.0f / fmaxf(dot(dx, dy, dx, dy), 1e-6f)));
    x -= __fmul_rn(nearest, dx);
    y -= __fmul_rn(nearest, dy);
    return u32(__fmul_rn(__saturatef(shape.reach - sqrtf(dot(x, y, x, y))), 255.0f) + 0.5f);
}

__device__ __forceinline__ bool in_mask(const Arguments& args, const Shape& shape, int x, int y) {
    const u32* starts = args.row_starts + shape.origin + (y - shape.top);
    for (u32 low = starts[0], high = starts[1]; low < high;) {
        const u32 middle = (low + high) / 2;
        const Span span = args.spans[middle];
        if (x < span.left) {
            high = middle;
        } else if (x >= span.right) {
            low = middle + 1;
        } else {
            return true;
        }
    }
    return false;
}

__device__ __forceinline__ u32 coverage_at(const Arguments& args, const Shape& shape, int x, int y) {
    if (x < shape.left || x >= shape.right || y < shape.top || y >= shape.bottom) return 0;
    switch (shape.form) {
        case FILL: return 255;
        case STROKE: return stroke_coverage(shape, x, y);
        case STENCIL:
            return args.stencils[shape.origin + (x - shape.left) * shape.step_x + (y - shape.top) * shape.step_y];
        default: return in_mask(args, shape, x, y) ? args.mask_coverage : 0;
    }
}

// A thread's pixels are numbered 0 and 1 above, 2 and 3 below. A shared sample belongs to the first that it covers.
__device__ __forceinline__ bool starts_sample(const Component& component, int pixel) {
    return component.samples && !(pixel & component.shift_x) && !(pixel / 2 & component.shift_y);
}

__device__ __forceinline__ u32 mean_coverage(const Component& component, const u32 (&coverage)[4], int pixel) {
    const u32 own = coverage[pixel], below = coverage[pixel | 2];
    const u32 upper = own + (component.shift_x ? coverage[pixel | 1] : own);
    const u32 lower = below + (component.shift_x ? coverage[3] : below);
    return (upper + (component.shift_y ? lower : upper) + 2) / 4;
}

__device__ __forceinline__ u32 mix(u32 sample, u32 colour, u32 coverage) {
    const u32 weight = coverage + (coverage >> 7);
    return (sample * (256 - weight) + colour * weight + 128) >> 8;
}

// Calls `visit(component, pixel, bytes)` for each sample of the frame that the thread at (`x`, `y`) owns. The loops
// are unrolled so that arrays indexed by them stay in registers.
template <typename Visit>
__device__ __forceinline__ void for_each_sample(const Arguments& args, int x, int y, Visit visit) {
#pragma unroll
    for (int index = 0; index < 3; index++) {
        const Component& component = args.components[index];
#pragma unroll
        for (int pixel = 0; pixel < 4; pixel++) {
            const int column = x + pixel % 2, row = y + pixel / 2;
            if (starts_sample(component, pixel) && column < args.width && row < args.height) {
                const u64 offset =
                    (row >> component.shift_y) * component.row_stride + (column >> component.shift_x) * component.step;
                visit(index, pixel, component.samples + offset);
            }
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) draw(const Arguments args) {
    __shared__ Shape shapes[THREADS];
    const Tile tile = args.tiles[blockIdx.x];
    const int x = tile.left + threadIdx.x % (TILE_SIDE / 2) * 2, y = tile.top + threadIdx.x / (TILE_SIDE / 2) * 2;

    // Wide samples are moved a byte at a time, since a stride may leave them unaligned.
    u32 samples[3][4] = {}, touched = 0;
    for_each_sample(args, x, y, [&](int index, int pixel, const u8* bytes) {
        samples[index][pixel] = (args.sample_bytes == 2 ? bytes[0] | bytes[1] << 8 : bytes[0]) >> args.padding_bits;
    });

    for (u32 first = tile.start; first < tile.end; first += THREADS) {
        // Fetching shapes together pays the memory's latency once, not once for each.
        const u32 count = min(tile.end - first, u32(THREADS));
        __syncthreads();
        if (threadIdx.x < count) shapes[threadIdx.x] = args.shapes[args.tile_shapes[first + threadIdx.x]];
        __syncthreads();

        for (u32 next = 0; next < count; next++) {
            const Shape& shape = shapes[next];
            if (x + 2 <= shape.left || x >= shape.right || y + 2 <= shape.top || y >= shape.bottom) continue;
            u32 coverage[4];
#pragma unroll
            for (int pixel = 0; pixel < 4; pixel++) {
                // Past an odd frame the edge is repeated.
                const int column = min(x + pixel % 2, args.width - 1), row = min(y + pixel / 2, args.height - 1);
                coverage[pixel] = coverage_at(args, shape, column, row);
            }
            for_each_sample(args, x, y, [&](int index, int pixel, const u8*) {
                const u32 mean = mean_coverage(args.components[index], coverage, pixel);
                samples[index][pixel] = mix(samples[index][pixel], shape.colour[index] >> args.padding_bits, mean);
                touched |= u32(mean > 0) << (4 * index + pixel);
            });
        }
    }

    for_each_sample(args, x, y, [&](int index, int pixel, u8* bytes) {
        if (touched >> (4 * index + pixel) & 1) {
            const u32 sample = samples[index][pixel] << args.padding_bits;
            bytes[0] = u8(sample);
            if (args.sample_bytes == 2) bytes[1] = u8(sample >> 8);
        }
    });
}

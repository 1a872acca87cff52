// The convolutions that we take from TensorRT: the thin first layers, whose kernels there are far from the memory's
// speed, and the head's branches, which are needed only at candidates. FP16 values, FP32 sums, channels last.
//
// A warp multiplies 16 * TILES pixels by 16 * GROUPS filters on the tensor cores, straight from global memory. The
// pixels' inputs are taken as chunks of eight channels. In each step the four lanes of a pixel load one chunk each,
// at an offset from a table, so taps, splits and concatenations are all just table entries.

constexpr u32 CONV_THREADS = 128;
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

template <u32 UNROLL> __device__ inline void convolve(const Conv& conv, const Pixel (&pixels)[PIXELS], u32 first_group, u32 steps) {
    const u32 lane = threadIdx.x % 32, quarter = lane % 4;
    // The filters are so ordered that a lane ends up with four adjacent channels of each group.
    float sums[TILES][2 * GROUPS][4];
#pragma unroll
    for (u32 group = 0; group < GROUPS; group++) {
        const float4 bias = __ldg(&conv.bias[(first_group + group) * 4 + quarter]);
#pragma unroll
        for (u32 pixel = 0; pixel < PIXELS; pixel++) {
            float *low = &sums[pixel / 2][2 * group][pixel % 2 * 2], *high = &sums[pixel / 2][2 * group + 1][pixel % 2 * 2];
            low[0] = bias.x, low[1] = bias.y, high[0] = bias.z, high[1] = bias.w;
        }
    }
    const uint4* const weights = conv.weights + first_group * steps * 64 + lane;
#pragma unroll UNROLL
    for (u32 step = 0; step < steps; step++) {
        const int entry = __ldg(&conv.table[step * 4 + quarter]);
        const u32 offset = entry >> 4, tap = 1u << (entry & 15);
        uint4 chunks[PIXELS];
#pragma unroll
        for (u32 pixel = 0; pixel < PIXELS; pixel++)
            chunks[pixel] = pixels[pixel].taps & tap ? __ldg(&conv.input[pixels[pixel].input + offset]) : make_uint4(0, 0, 0, 0);
#pragma unroll
        for (u32 column = 0; column < 2 * GROUPS; column++) {
            const uint4 filters = __ldg(&weights[(column / 2 * steps + step) * 64 + column % 2 * 32]);
#pragma unroll
            for (u32 tile = 0; tile < TILES; tile++) {
                const uint4 &upper = chunks[2 * tile], &lower = chunks[2 * tile + 1];
                multiply(sums[tile][column], upper.x, lower.x, upper.y, lower.y, filters.x, filters.y);
                multiply(sums[tile][column], upper.z, lower.z, upper.w, lower.w, filters.z, filters.w);
            }
        }
    }
#pragma unroll
    for (u32 group = 0; group < GROUPS; group++) {
        const u32 channels = (first_group + group) * conv.output_group + quarter;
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
extern "C" __global__ void __launch_bounds__(CONV_THREADS) convolve_dense(const __grid_constant__ Conv conv) {
    const u32 warp = (blockIdx.x * CONV_THREADS + threadIdx.x) / 32, columns = conv.groups / GROUPS;
    const u32 patch = warp / columns, patches_across = (conv.output_width + 7) / 8;
    const u32 x = patch % patches_across * 8 + threadIdx.x % 32 / 4, top = patch / patches_across * PIXELS;
    if (blockIdx.y >= conv.batch->frames || top >= conv.output_height) return;
    Pixel pixels[PIXELS];
#pragma unroll
    for (u32 row = 0; row < PIXELS; row++)
        pixels[row] = locate(conv, blockIdx.y, x, top + row, x < conv.output_width && top + row < conv.output_height);
    convolve<STEPS>(conv, pixels, warp % columns * GROUPS, STEPS);
}
#else
struct Layer {
    Conv convs[MAX_LEVELS];
};

// The listed cells only, from the whole batch. The grid's y chooses the convolution, whose work its warps share out.
extern "C" __global__ void __launch_bounds__(CONV_THREADS) convolve_sparse(const __grid_constant__ Layer layer) {
    const Conv& conv = layer.convs[blockIdx.y];
    const u32 count = *conv.cell_count, columns = conv.groups / GROUPS;
    for (u32 warp = (blockIdx.x * CONV_THREADS + threadIdx.x) / 32; warp / columns * 8 * PIXELS < count; warp += gridDim.x * CONV_THREADS / 32) {
        Pixel pixels[PIXELS];
#pragma unroll
        for (u32 row = 0; row < PIXELS; row++) {
            const u32 at = (warp / columns * PIXELS + row) * 8 + threadIdx.x % 32 / 4, cell = at < count ? conv.cells[at] : 0;
            pixels[row] = locate(conv, cell >> 24, cell & 4095, cell >> 12 & 4095, at < count);
        }
        convolve<6>(conv, pixels, warp % columns * GROUPS, conv.steps);
    }
}
#endif

// Masks of the kept boxes as runs along the frame's rows, as src/backend/cpu/masks.rs makes them.
// A block takes one box at a time. It weighs the prototypes in the cells under the box; then a thread takes a row of
// the frame, where the logit is linear between cells, and solves for the edges instead of visiting the pixels.

constexpr u32 MASK_THREADS = 256;
constexpr u32 MASK_NOT_FINITE = ~0u;

// A box's extent along one of the frame's axes.
struct Extent {
    const MaskAxis& axis;
    int first_pixel, end_pixel, first_cell, cells;

    __device__ Extent(const Slot& slot, const Box& box, u32 direction) : axis(slot.mask_axes[direction]) {
        const u32 along = direction ^ slot.letterbox.transposed;
        const Axis& fit = slot.letterbox.axes[along];
        auto to_frame = [&](float at) {
            const float position = __fmul_rn(at - fit.pad, fit.scale);
            return fminf(fmaxf(fit.mirrored ? fit.frame - position : position, 0.0f), fit.frame);
        };
        const float a = to_frame(box.shape[along]), b = to_frame(box.shape[along + 2]);
        first_pixel = ceilf(fminf(a, b)), end_pixel = ceilf(fmaxf(a, b));
        first_cell = position(first_pixel);
        cells = end_pixel > first_pixel ? min(int(position(end_pixel - 1)) + 2, axis.cells) - first_cell : 0;
    }

    __device__ float position(int pixel) const { return fminf(fmaxf(pixel * axis.scale + axis.offset, axis.low), axis.high); }

    // The first pixel of the box at or past a position among the cells.
    __device__ int pixel(float position) const {
        if (position <= axis.low) return first_pixel;
        if (position > axis.high) return end_pixel;
        return fminf(fmaxf(ceilf((position - axis.offset) / axis.scale), first_pixel), end_pixel);
    }
};

// Calls visit(left, right) for each run of positive logits in row y.
template <class Visit> __device__ inline void each_span(const float* logits, const Extent& across, const Extent& down, int y, Visit visit) {
    const float position = down.position(y), weight = position - floorf(position);
    const int row = int(position) - down.first_cell;
    const float *near = logits + row * across.cells, *far = logits + min(row + 1, down.cells - 1) * across.cells;
    auto logit = [&](int cell) { return near[cell] + weight * (far[cell] - near[cell]); };
    // A run is held back until the next one is known not to touch it.
    int left = across.first_pixel, right = left, start = left;
    auto close = [&](int end) {
        if (start >= end) return;
        if (start > right) {
            if (left < right) visit(left, right);
            left = start;
        }
        right = end;
    };
    float previous = logit(0);
    for (int cell = 1; cell < across.cells; cell++) {
        const float next = logit(cell);
        if ((previous > 0.0f) != (next > 0.0f)) {
            const int edge = across.pixel(across.first_cell + cell - 1 + previous / (previous - next));
            if (next > 0.0f) start = edge;
            else close(edge);
        }
        previous = next;
    }
    if (previous > 0.0f) close(across.end_pixel);
    if (left < right) visit(left, right);
}

// Reserves room for every thread's spans in thread order, and returns where this thread's begin.
__device__ inline u32 reserve_spans(Batch& batch, u32 count, u32& first, u32& total) {
    __shared__ u32 warp_totals[MASK_THREADS / 32], reserved;
    u32 through = count;
    for (u32 reach = 1; reach < 32; reach *= 2) {
        const u32 earlier = __shfl_up_sync(ALL_LANES, through, reach);
        if (threadIdx.x % 32 >= reach) through += earlier;
    }
    if (threadIdx.x % 32 == 31) warp_totals[threadIdx.x / 32] = through;
    __syncthreads();
    total = 0;
    for (u32 warp = 0; warp < MASK_THREADS / 32; warp++) {
        if (warp == threadIdx.x / 32) through += total;
        total += warp_totals[warp];
    }
    if (threadIdx.x == 0) reserved = atomicAdd(&batch.span_count, total);
    __syncthreads();
    first = reserved;
    return first + through - count;
}

// The grid's y is the slot. Spans that do not fit are still counted, so that the host can make room and run again.
extern "C" __global__ void __launch_bounds__(MASK_THREADS) make_masks(const __grid_constant__ Head head) {
    Batch& batch = *head.batch;
    if (blockIdx.y >= await_frames(&batch)) return;
    __shared__ float coefficients[MAX_EXTRAS];
    const Slot& slot = batch.slot(blockIdx.y);
    float* const logits = head.mask_logits + u64(blockIdx.y * gridDim.x + blockIdx.x) * slot.mask_axes[0].cells * slot.mask_axes[1].cells;

    for (u32 index = blockIdx.x; index < slot.kept; index += gridDim.x) {
        const Box& box = head.kept[u64(blockIdx.y) * head.box_capacity + index];
        const Extent across(slot, box, 0), down(slot, box, 1);
        for (u32 at = threadIdx.x; at < head.extras; at += MASK_THREADS) coefficients[at] = Anchor(head, blockIdx.y, box.anchor).extra(at);
        __syncthreads();
        bool finite = true;
        for (int at = threadIdx.x; at < across.cells * down.cells; at += MASK_THREADS) {
            const int x = across.first_cell + at % across.cells, y = down.first_cell + at / across.cells;
            const u32 cell = across.axis.first + x * across.axis.step + down.axis.first + y * down.axis.step;
            float logit = 0.0f;
            Columns(head.prototypes, blockIdx.y, cell).each(0, head.extras, [&](u32 channel, float value) { logit += coefficients[channel] * value; });
            logits[at] = logit;
            finite &= isfinite(logit);
        }
        finite = __syncthreads_and(finite);

        const int rows = finite && across.cells ? down.end_pixel - down.first_pixel : 0, share = (rows + MASK_THREADS - 1) / MASK_THREADS;
        const int top = down.first_pixel + threadIdx.x * share, bottom = min(top + share, down.first_pixel + rows);
        u32 count = 0, first, total;
        for (int y = top; y < bottom; y++) each_span(logits, across, down, y, [&](int, int) { count++; });
        u16* span = batch.spans + 3 * u64(reserve_spans(batch, count, first, total));
        if (u64(first) + total <= batch.span_capacity)
            for (int y = top; y < bottom; y++)
                each_span(logits, across, down, y, [&](int left, int right) { span[0] = y, span[1] = left, span[2] = right, span += 3; });
        if (threadIdx.x == 0) {
            u32* const row = reinterpret_cast<u32*>(batch.rows) + u64(slot.first_row + index) * head.row_words + sizeof(Box) / 4;
            row[0] = first, row[1] = finite ? total : MASK_NOT_FINITE;
        }
    }
}

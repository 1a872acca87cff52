// Exact NMS, as src/backend/cpu/select.rs does it. A block takes one frame, and its candidates best first in chunks
// of one for each thread, so that the usual frame is one small chunk and a crowded one stops when it has enough.

constexpr u32 CHUNK = 1024;

// Calls visit(key) for each of the frame's candidates, shared out among the threads.
template <class Visit> __device__ inline void each_key(const Head& head, const Slot& slot, Visit visit) {
    const u64* keys = head.keys + u64(blockIdx.x) * head.anchors;
    if (head.selection != PAIRS) {
        for (u32 at = threadIdx.x; at < slot.candidates; at += CHUNK) visit(keys[at]);
        return;
    }
    // Pairs can be too many to store, so they are read from the scores each time.
    for (u64 at = threadIdx.x; at < slot.candidates * head.classes; at += CHUNK) {
        const u32 index = from_key(head, keys[u32(at) / head.classes]).anchor, label = u32(at) % head.classes;
        const Anchor anchor(head, blockIdx.x, index);
        const float score = anchor.to_score(anchor.scores()[label]);
        if (score > slot.conf_threshold && is_wanted(head, blockIdx.x, label)) visit(make_key(head, score, index, label));
    }
}

// A key such that between half a chunk and a chunk lie from it up to `ceiling`; 0 if all that are left fit.
__device__ inline u64 chunk_floor(const Head& head, const Slot& slot, u64 ceiling) {
    __shared__ u32 histogram[256];
    __shared__ int split_digit;
    __shared__ u32 split_taken;
    u64 prefix = 0;
    u32 taken = 0;
    for (int shift = 56;; shift -= 8) {
        if (threadIdx.x < 256) histogram[threadIdx.x] = 0;
        __syncthreads();
        each_key(head, slot, [&](u64 key) {
            if (key < ceiling && (key ^ prefix) >> shift < 256) atomicAdd(&histogram[key >> shift & 255], 1);
        });
        __syncthreads();
        if (threadIdx.x < 32) {
            // A lane takes eight digits, highest first; the first lane to overflow the chunk has the split.
            const int top = 255 - 8 * threadIdx.x;
            u32 own = 0;
            for (int digit = top; digit > top - 8; digit--) own += histogram[digit];
            u32 through = own;
            for (u32 reach = 1; reach < 32; reach *= 2) {
                const u32 earlier = __shfl_up_sync(ALL_LANES, through, reach);
                if (threadIdx.x >= reach) through += earlier;
            }
            u32 total = taken + through - own;
            if (total <= CHUNK && (total + own > CHUNK || threadIdx.x == 31)) {
                int digit = top;
                while (digit >= 0 && total + histogram[digit] <= CHUNK) total += histogram[digit--];
                split_digit = digit, split_taken = total;
            }
        }
        __syncthreads();
        taken = split_taken;
        if (split_digit < 0 || taken >= CHUNK / 2) return prefix + (u64(split_digit + 1) << shift);
        prefix |= u64(split_digit) << shift;
    }
}

// Puts the variances and the covariance of a rotated box's Gaussian in place of its size and angle.
__device__ inline Box to_gaussian(Box box) {
    const float along = box.shape[2] * box.shape[2] / 12, across = box.shape[3] * box.shape[3] / 12;
    const float sine = __sinf(box.shape[4]), cosine = __cosf(box.shape[4]);
    box.shape[2] = along * cosine * cosine + across * sine * sine;
    box.shape[3] = along * sine * sine + across * cosine * cosine;
    box.shape[4] = (along - across) * cosine * sine;
    return box;
}

__device__ inline float probabilistic_iou(const float (&p)[5], const float (&q)[5]) {
    constexpr float EPSILON = 1e-7f;
    const float dx = p[0] - q[0], dy = p[1] - q[1], xx = p[2] + q[2], yy = p[3] + q[3], xy = p[4] + q[4];
    const float determinant = xx * yy - xy * xy;
    const float own = fmaxf(p[2] * p[3] - p[4] * p[4], 0.0f) * fmaxf(q[2] * q[3] - q[4] * q[4], 0.0f);
    const float apart = (xx * dy * dy + yy * dx * dx - 2 * xy * dx * dy) / (4 * (determinant + EPSILON));
    const float distance = apart + logf(determinant / (4 * sqrtf(own) + EPSILON) + EPSILON) / 2;
    return 1 - sqrtf(1 - expf(-fminf(fmaxf(distance, EPSILON), 100.0f)) + EPSILON);
}

struct Overlap {
    float threshold;
    bool agnostic, rotated;

    __device__ bool operator()(const Box& a, const Box& b) const {
        if (!agnostic && a.label != b.label) return false;
        if (rotated) return probabilistic_iou(a.shape, b.shape) > threshold;
        const float width = fminf(a.shape[2], b.shape[2]) - fmaxf(a.shape[0], b.shape[0]);
        const float height = fminf(a.shape[3], b.shape[3]) - fmaxf(a.shape[1], b.shape[1]);
        if (width <= 0.0f || height <= 0.0f) return false;
        // No fused multiply-add, so that the CPU's answer is the same to the bit.
        auto area = [](const Box& box) { return __fmul_rn(box.shape[2] - box.shape[0], box.shape[3] - box.shape[1]); };
        const float shared = __fmul_rn(width, height);
        return shared / (area(a) + area(b) - shared) > threshold;
    }
};

// Sorts the keys from `floor` up to `ceiling` into `sorted`, and returns how many there are.
__device__ inline u32 sort_chunk(const Head& head, const Slot& slot, u64 floor, u64 ceiling, u64* sorted) {
    __shared__ u32 gathered;
    if (threadIdx.x == 0) gathered = 0;
    __syncthreads();
    each_key(head, slot, [&](u64 key) {
        if (key >= floor && key < ceiling) sorted[atomicAdd(&gathered, 1)] = key;
    });
    __syncthreads();
    const u32 count = gathered;
    const u64 key = threadIdx.x < count ? sorted[threadIdx.x] : 0;
    u32 rank = 0;
    if (threadIdx.x < count) {
#pragma unroll 8
        for (u32 other = 0; other < count; other++) rank += sorted[other] > key;
    }
    __syncthreads();
    if (threadIdx.x < count) sorted[rank] = key;
    __syncthreads();
    return count;
}

// Writes the kept boxes, and their keypoints, to the host's rows. Adjacent threads write adjacent words.
__device__ inline void write_rows(const Head& head, const Slot& slot, const Box* kept, u32 count) {
    float* const rows = head.batch->rows + u64(slot.first_row) * head.row_words;
    constexpr u32 BOX_WORDS = sizeof(Box) / 4;
    for (u32 at = threadIdx.x; at < count * head.row_words; at += CHUNK) {
        const Box& box = kept[at / head.row_words];
        const u32 word = at % head.row_words;
        if (word < BOX_WORDS) rows[at] = reinterpret_cast<const float*>(&box)[word];
        else if (head.keypoint_values) rows[at] = Anchor(head, blockIdx.x, box.anchor).extra(word - BOX_WORDS);
    }
}

extern "C" __global__ void __launch_bounds__(CHUNK) select_boxes(const __grid_constant__ Head head) {
    if (blockIdx.x >= await_frames(head.batch)) return;
    __shared__ u64 keys[CHUNK];
    __shared__ __align__(16) Box boxes[CHUNK];
    __shared__ u32 warp_kept[CHUNK / 32], warp_suppressors[CHUNK / 32];
    Slot& slot = head.batch->slot(blockIdx.x);
    const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, lanes_before = (1u << lane) - 1, most = slot.max_detections;
    const bool suppress = head.selection == SUPPRESS;
    const Overlap overlap{slot.iou_threshold, slot.agnostic != 0, head.rotated != 0};
    Box* const kept = head.kept + u64(blockIdx.x) * head.box_capacity;
    Box* const suppressors = head.suppressors + u64(blockIdx.x) * head.box_capacity;
    u32 kept_count = 0, suppressor_count = 0, visited = 0;

    for (u64 ceiling = ~0ull; ceiling && kept_count < most && visited < MAX_CANDIDATES;) {
        const bool rest_fits = head.selection != PAIRS && slot.candidates - visited <= CHUNK;
        const u64 floor = rest_fits ? 0 : chunk_floor(head, slot, ceiling);
        const u32 count = min(sort_chunk(head, slot, floor, ceiling, keys), MAX_CANDIDATES - visited);
        ceiling = floor, visited += count;

        Box box{}, compared{};
        bool valid = threadIdx.x < count;
        if (valid) {
            box = from_key(head, keys[threadIdx.x]);
            Anchor(head, blockIdx.x, box.anchor).shape(box.shape);
            for (const float value : box.shape) valid &= isfinite(value);
            if (!valid) atomicOr(&slot.faults, NOT_FINITE);
            boxes[threadIdx.x] = compared = head.rotated ? to_gaussian(box) : box;
        }
        __syncthreads();

        bool alive = valid;
        u32 overlapped_lanes = 0;
        if (suppress) {
            for (u32 at = 0; alive && at < suppressor_count; at++) alive = !overlap(suppressors[at], compared);
            for (u32 other = 0; alive && other < lane; other++) overlapped_lanes |= u32(overlap(boxes[warp * 32 + other], compared)) << other;
        }
        // The warps settle their boxes in turn, and the later ones then test theirs against the new suppressors.
        for (u32 turn = 0; turn * 32 < count && kept_count < most; turn++) {
            if (warp == turn) {
                const u32 valid_lanes = __ballot_sync(ALL_LANES, valid);
                u32 kept_lanes = __ballot_sync(ALL_LANES, alive);
                // A rotated box suppresses even after it has been suppressed.
                if (head.rotated) kept_lanes &= ~__ballot_sync(ALL_LANES, overlapped_lanes & valid_lanes);
                else for (u32 open = kept_lanes; open; open &= kept_lanes & (open - 1))
                    kept_lanes &= ~__ballot_sync(ALL_LANES, overlapped_lanes & open & -open);
                const u32 suppressing_lanes = !suppress ? 0 : head.rotated ? valid_lanes : kept_lanes;
                if (kept_lanes >> lane & 1) {
                    const u32 rank = kept_count + __popc(kept_lanes & lanes_before);
                    if (rank < most) kept[rank] = box;
                }
                if (suppressing_lanes >> lane & 1) suppressors[suppressor_count + __popc(suppressing_lanes & lanes_before)] = compared;
                if (lane == 0) warp_kept[turn] = kept_lanes, warp_suppressors[turn] = suppressing_lanes;
            }
            __syncthreads();
            kept_count += __popc(warp_kept[turn]), suppressor_count += __popc(warp_suppressors[turn]);
            if (warp > turn)
                for (u32 open = warp_suppressors[turn]; alive && open; open &= open - 1)
                    alive = !overlap(boxes[turn * 32 + __ffs(open) - 1], compared);
        }
        __syncthreads();
    }

    kept_count = min(kept_count, most);
    write_rows(head, slot, kept, kept_count);
    if (threadIdx.x == 0) {
        slot.kept = kept_count;
        head.summaries[blockIdx.x] = {kept_count, atomicOr(&slot.faults, 0)};
    }
}

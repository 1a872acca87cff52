// Reads the network's outputs where they lie, as src/model/decode.rs does, and lists the anchors above the threshold.

enum Coding : u32 { DISTANCES, CENTRES, OBJECTNESS, FINAL, PRIORS, SCORES };
enum Selection : u32 { SUPPRESS, KEEP, PAIRS };
enum Fault : u32 { NOT_FINITE = 1, MISREAD = 2 };

constexpr float HIGHEST_SCORE = 1.01f, LOWEST_SCORE = -0.01f;

struct View {
    const u8* values;
    u64 frame_bytes;
    u32 channel_step, anchor_step, half;
    // An anchor's channels are adjacent halves that start on a 16-byte boundary.
    u32 vectors;
};

// One anchor's channels in a view.
struct Columns {
    const u8* values;
    u32 step, half, vectors;

    __device__ Columns(const View& view, u32 slot, u32 cell)
        : values(view.values + slot * view.frame_bytes + u64(cell) * view.anchor_step * (view.half ? 2 : 4)),
          step(view.channel_step), half(view.half), vectors(view.vectors) {}

    __device__ float operator[](u32 channel) const {
        return half ? from_half(reinterpret_cast<const u16*>(values)[channel * step]) : reinterpret_cast<const float*>(values)[channel * step];
    }

    // Calls visit(index, value) for `count` channels from `first`, in order.
    template <class Visit> __device__ void each(u32 first, u32 count, Visit visit) const {
        u32 at = 0;
        if (vectors && first % 8 == 0) {
#pragma unroll 4
            for (; at + 8 <= count; at += 8)
                each_half(reinterpret_cast<const uint4*>(values)[(first + at) / 8], [&](u32 index, float value) { visit(at + index, value); });
        }
#pragma unroll 8
        for (; at < count; at++) visit(at, (*this)[first + at]);
    }
};

struct Level {
    View boxes, scores, extras;
    // Where the box and extra branches are still to be computed: the candidates' cells, and those with their neighbours.
    u32* cells[2];
    u32 width, height, first_anchor;
    float stride, prior[2];
};

struct Box {
    float shape[5], score;
    u32 label, anchor;
};

struct Summary {
    u32 kept, faults;
};

struct Head {
    Batch* batch;
    // For each slot.
    const u32* class_sets;
    u64* keys;
    u64* last_listed;
    Box* kept;
    Box* suppressors;
    Summary* summaries;
    float* mask_logits;
    Level levels[MAX_LEVELS];
    View prototypes;
    u32 level_count, anchors, classes, box_capacity;
    Coding coding;
    Selection selection;
    u32 bins, plain_extras, rotated, keypoint_values, extras, row_words;
};

static_assert(sizeof(Head) == HEAD_BYTES, "the Rust and CUDA layouts differ");

__device__ inline float sigmoid(float logit) { return 1.0f / (1.0f + expf(-logit)); }

// Keys fall with the score, and among equal scores as the anchor and the class rise.
__device__ inline u64 make_key(const Head& head, float score, u32 anchor, u32 label) {
    return u64(__float_as_uint(fabsf(score))) << 32 | ~(anchor * head.classes + label);
}

__device__ inline Box from_key(const Head& head, u64 key) {
    return {{}, __uint_as_float(key >> 32), ~u32(key) % head.classes, ~u32(key) / head.classes};
}

__device__ inline bool is_wanted(const Head& head, u32 slot, u32 label) {
    return head.class_sets[slot * ((head.classes + 31) / 32) + label / 32] >> label % 32 & 1;
}

__device__ inline u32 level_of(const Head& head, u32 anchor) {
    u32 level = 0;
    while (level + 1 < head.level_count && anchor >= head.levels[level + 1].first_anchor) level++;
    return level;
}

struct Anchor {
    const Head& head;
    const Level& level;
    u32 slot, cell;

    __device__ Anchor(const Head& head, u32 slot, u32 anchor)
        : head(head), level(head.levels[level_of(head, anchor)]), slot(slot), cell(anchor - level.first_anchor) {}

    __device__ Columns boxes() const { return {level.boxes, slot, cell}; }
    __device__ Columns scores() const { return {level.scores, slot, cell}; }
    __device__ u32 position(u32 axis) const { return axis ? cell / level.width : cell % level.width; }

    __device__ float to_score(float stored) const {
        switch (head.coding) {
        case DISTANCES: return sigmoid(stored);
        case PRIORS: return sigmoid(stored) * sigmoid(boxes()[4]);
        case OBJECTNESS: return stored * boxes()[4];
        default: return stored;
        }
    }

    // The first of the best classes and its score. Returns the fault that rules the anchor out, or 0.
    __device__ u32 best(u32& label, float& score) const {
        float highest = -3.4e38f, lowest = 3.4e38f, zero_if_finite = 0.0f;
        label = 0;
        scores().each(0, head.coding == FINAL ? 1 : head.classes, [&](u32 column, float value) {
            zero_if_finite = fmaf(value, 0.0f, zero_if_finite), lowest = fminf(lowest, value);
            if (value > highest) highest = value, label = column;
        });
        score = to_score(highest);
        const float stated = head.coding == FINAL ? scores()[1] : label;
        if (!isfinite(zero_if_finite) || !isfinite(score) || !isfinite(stated)) return NOT_FINITE;
        const bool is_class = stated == truncf(stated) && stated >= 0.0f && stated < head.classes;
        const bool is_negative = lowest < LOWEST_SCORE && (head.coding == CENTRES || head.coding == OBJECTNESS || head.coding == SCORES);
        if (score > HIGHEST_SCORE || is_negative || (score > 0.0f && !is_class)) return MISREAD;
        label = is_class ? u32(stated) : 0;
        return 0;
    }

    __device__ float distance(u32 side) const {
        if (head.bins == 1) return boxes()[side];
        float highest = -3.4e38f, total = 0.0f, moment = 0.0f;
        boxes().each(side * head.bins, head.bins, [&](u32, float logit) { highest = fmaxf(highest, logit); });
        boxes().each(side * head.bins, head.bins, [&](u32 bin, float logit) {
            const float weight = __expf(logit - highest);
            total += weight, moment += weight * bin;
        });
        return moment / total;
    }

    __device__ float extra(u32 index) const {
        const float stored = Columns(level.extras, slot, cell)[index];
        if (head.coding != DISTANCES) return stored;
        if (head.rotated) return head.plain_extras ? stored : (sigmoid(stored) - 0.25f) * 3.14159265f;
        if (!head.keypoint_values) return stored;
        const u32 value = index % head.keypoint_values;
        if (value == 2) return sigmoid(stored);
        return (position(value) + (head.plain_extras ? stored + 0.5f : stored * 2.0f)) * level.stride;
    }

    // Left, top, right, bottom and 0; or, if rotated, centre, size and angle.
    __device__ void shape(float (&shape)[5]) const {
        if (head.coding == SCORES) return;
        const float angle = shape[4] = head.rotated ? extra(0) : 0.0f;
#pragma unroll
        for (u32 side = 0; side < 4; side++) shape[side] = head.coding == DISTANCES ? distance(side) : boxes()[side];
        const float a = shape[0], b = shape[1], c = shape[2], d = shape[3];
        if (head.coding == PRIORS) {
            shape[0] = (position(0) + sigmoid(a)) * level.stride, shape[1] = (position(1) + sigmoid(b)) * level.stride;
            shape[2] = expf(c) * level.prior[0], shape[3] = expf(d) * level.prior[1];
        } else if (head.coding == DISTANCES) {
            const float along = (c - a) / 2, across = (d - b) / 2;
            const float sine = head.rotated ? __sinf(angle) : 0.0f, cosine = head.rotated ? __cosf(angle) : 1.0f;
            shape[0] = (position(0) + 0.5f + along * cosine - across * sine) * level.stride;
            shape[1] = (position(1) + 0.5f + along * sine + across * cosine) * level.stride;
            shape[2] = (a + c) * level.stride, shape[3] = (b + d) * level.stride;
        }
        if (head.rotated || head.coding == FINAL) return;
        const float x = shape[0], y = shape[1], half_width = shape[2] / 2, half_height = shape[3] / 2;
        shape[0] = x - half_width, shape[1] = y - half_height, shape[2] = x + half_width, shape[3] = y + half_height;
    }
};

// Lists a candidate's cell, and each cell around it that this run has not listed yet.
__device__ inline void list_cells(const Anchor& anchor) {
    const Head& head = anchor.head;
    const Level& level = anchor.level;
    u32* const counts = head.batch->cell_counts[&level - head.levels];
    const u32 x = anchor.position(0), y = anchor.position(1);
    const u64 run = head.batch->run;
    u64* const last_listed = head.last_listed + u64(anchor.slot) * head.anchors + level.first_anchor;
    u64 before[9];
#pragma unroll
    for (u32 tap = 0; tap < 9; tap++) {
        const u32 near_x = x + tap % 3 - 1, near_y = y + tap / 3 - 1;
        before[tap] = near_x < level.width && near_y < level.height ? atomicExch(&last_listed[near_y * level.width + near_x], run) : run;
    }
    level.cells[0][atomicAdd(&counts[0], 1)] = pack_cell(anchor.slot, x, y);
    u32 fresh = 0;
#pragma unroll
    for (u32 tap = 0; tap < 9; tap++) fresh += before[tap] != run;
    u32 at = fresh ? atomicAdd(&counts[1], fresh) : 0;
#pragma unroll
    for (u32 tap = 0; tap < 9; tap++)
        if (before[tap] != run) level.cells[1][at++] = pack_cell(anchor.slot, x + tap % 3 - 1, y + tap / 3 - 1);
}

// A thread takes one anchor; the grid's y is the slot. The list has room for every anchor, and NMS sorts it.
extern "C" __global__ void find_candidates(const __grid_constant__ Head head) {
    const u32 index = blockIdx.x * blockDim.x + threadIdx.x;
    if (blockIdx.y >= await_frames(head.batch) || index >= head.anchors) return;
    Slot& slot = head.batch->slot(blockIdx.y);
    const Anchor anchor(head, blockIdx.y, index);
    u32 label;
    float score;
    if (const u32 fault = anchor.best(label, score)) {
        atomicOr(&slot.faults, fault);
    } else if (score > slot.conf_threshold && (head.selection == PAIRS || is_wanted(head, blockIdx.y, label))) {
        head.keys[u64(blockIdx.y) * head.anchors + atomicAdd(&slot.candidates, 1)] = make_key(head, score, index, label);
        if (anchor.level.cells[0]) list_cells(anchor);
    }
}

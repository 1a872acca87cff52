// What the kernels share. Each struct mirrors one in src/backend/tensorrt/arguments.rs, field for field.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

constexpr u32 ALL_LANES = 0xffffffffu;
constexpr u32 MAX_LEVELS = 16;

// The toolkit's FP16 header is not there at run time.
__device__ inline float from_half(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ inline u16 to_half(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

__device__ inline u32 to_halves(float low, float high) {
#if __CUDA_ARCH__ >= 800
    u32 bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
#else
    return to_half(low) | u32(to_half(high)) << 16;
#endif
}

// Calls visit(index, value) for the eight halves in a vector.
template <class Visit> __device__ inline void each_half(uint4 vector, Visit visit) {
    const u32 words[4] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
    for (int at = 0; at < 8; at++) visit(at, from_half(words[at / 2] >> (at % 2 * 16)));
}

// Steps and shifts are along the input's axes, so a turned frame needs no code of its own.
struct Component {
    const u8* samples;
    u32 step[2];
    u32 shift[2];
};

struct Axis {
    u32 frame, content;
    int pad;
    float scale;
    u32 mirrored;
    float reach;
};

struct Letterbox {
    Axis axes[2];
    u32 transposed;
};

struct MaskAxis {
    float scale, offset, low, high;
    int cells, first, step;
};

// One frame of a batch.
struct Slot {
    Component components[3];
    float to_rgb[3][4];
    float normalisation[3][4];
    Letterbox letterbox;
    MaskAxis mask_axes[2];
    u32 wide_samples;
    float conf_threshold, iou_threshold;
    u32 max_detections, agnostic, first_row;
    // Zero when the batch starts.
    u32 candidates, faults, kept;
};

// What changes from one run of a graph to the next. The slots follow it, then each slot's set of classes.
struct Batch {
    u64 run;
    float* rows;
    u16* spans;
    u32 frames, span_capacity;
    // Zero when the batch starts.
    u32 cell_counts[MAX_LEVELS][2];
    u32 span_count, unused[3];

    __device__ Slot& slot(u32 index) { return reinterpret_cast<Slot*>(this + 1)[index]; }
};

static_assert(sizeof(Slot) == SLOT_BYTES && sizeof(Batch) == BATCH_BYTES, "the Rust and CUDA layouts differ");

// Waits for the kernel before this one, which a kernel queued by `launch_behind` must do first. Returns the batch's
// frames. One frame leaves most of the GPU idle, so then the next kernel may take its place meanwhile.
__device__ inline u32 await_frames(const Batch* batch) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    if (batch->frames == 1) asm volatile("griddepcontrol.launch_dependents;");
#endif
    return batch->frames;
}

// Where a cell of a level is, as the lists of cells hold it.
__device__ inline u32 pack_cell(u32 slot, u32 x, u32 y) { return slot << 24 | y << 12 | x; }

//! The largest inputs that are accepted. `docs/reliability.md` states them.

/// The most that one protocol buffer can hold.
pub const MODEL_BYTES: u64 = (2 << 30) - 1;
pub const LABEL_FILE_BYTES: u64 = 16 << 20;
/// With those of its subgraphs. The CPU runtime plans a wide graph in quadratic time.
pub const NODES: usize = 20_000;
/// Nodes on the longest path. The CPU runtime recurses along it.
pub const DEPTH: usize = 2_000;
pub const CLASSES: usize = 32_768;
/// Keypoint values or mask coefficients of one detection.
pub const EXTRAS: usize = 1024;
/// A side of the network's input, in pixels.
pub const INPUT_SIDE: u32 = 4096;
pub const BATCH: usize = 256;
/// Values in the input, for the least batch.
pub const INPUT_VALUES: usize = 1 << 29;
/// Values in one output for one frame.
pub const OUTPUT_VALUES: usize = 1 << 28;
/// Values in any one tensor of a graph that runs on the CPU, where a failed allocation ends the process.
pub const TENSOR_VALUES: usize = 1 << 31;
/// Candidates that NMS looks at, best first, and so also the most detections in a frame.
pub const CANDIDATES: usize = 30_000;

//! The largest inputs that are accepted. `docs/reliability.md` states them.

/// The most that one protocol buffer can hold.
pub const MODEL_BYTES: u64 = (2 << 30) - 1;
pub const LABEL_FILE_BYTES: u64 = 16 << 20;
pub const NODES: usize = 100_000;
pub const CLASSES: usize = 32_768;
/// Keypoint values or mask coefficients of one detection.
pub const EXTRAS: usize = 1024;
/// A side of the network's input, in pixels.
pub const INPUT_SIDE: u32 = 4096;
pub const BATCH: usize = 256;
/// Values in one output for one frame.
pub const OUTPUT_VALUES: usize = 1 << 28;
/// Candidates that NMS looks at, best first, and so also the most detections in a frame.
pub const CANDIDATES: usize = 30_000;

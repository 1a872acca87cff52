//! Turns frames into detections, on TensorRT or on the CPU, with the same results.

pub mod cpu;
mod findings;
mod mask_grid;
pub mod tensorrt;

use std::sync::atomic::AtomicBool;

use anyhow::Result;
pub use findings::{Answer, Findings, Kept};

use crate::frame::FrameLayout;
use crate::letterbox::{Letterbox, Normalisation};
use crate::model::labels::{ClassSet, Names};

/// Where a frame's planes are. Each reaches as far as the frame's layout says.
pub enum Planes<'a> {
    Host([&'a [u8]; 3]),
    /// Addresses in the backend's CUDA context, with all writes to them finished.
    Device([u64; 3]),
}

/// Keeps a frame's memory readable.
pub trait Pixels: Send {
    fn planes(&self) -> Planes<'_>;
}

impl Pixels for [Vec<u8>; 3] {
    fn planes(&self) -> Planes<'_> {
        Planes::Host(self.each_ref().map(Vec::as_slice))
    }
}

/// Which candidates to keep. It may differ from frame to frame in a batch.
#[derive(Clone, Debug)]
pub struct Filter {
    pub conf_threshold: f32,
    pub iou_threshold: f32,
    pub max_detections: usize,
    pub agnostic: bool,
    pub classes: ClassSet,
}

impl Filter {
    pub const CONF_THRESHOLD: f64 = 0.25;
    pub const IOU_THRESHOLD: f64 = 0.7;
    pub const MAX_DETECTIONS: u32 = 300;

    /// Ultralytics' defaults, and ours.
    pub fn usual(classes: usize) -> Self {
        Self {
            conf_threshold: Self::CONF_THRESHOLD as f32,
            iou_threshold: Self::IOU_THRESHOLD as f32,
            max_detections: Self::MAX_DETECTIONS as usize,
            agnostic: false,
            classes: ClassSet::all(classes),
        }
    }

    /// A classifier's best five.
    pub fn best_five(classes: usize) -> Self {
        Self { conf_threshold: -1.0, max_detections: 5, ..Self::usual(classes) }
    }
}

pub struct Request {
    pub pixels: Box<dyn Pixels>,
    pub layout: FrameLayout,
    pub letterbox: Letterbox,
    pub normalisation: Normalisation,
    pub filter: Filter,
    /// Streams that share a network may name its classes differently.
    pub names: Names,
}

/// One network, ready to run batches on a few lanes at once.
pub trait Backend: Send + Sync {
    /// How many calls of `run` are worth making at once.
    fn lanes(&self) -> usize;

    /// The batch sizes that can be prepared, rising.
    fn batch_sizes(&self) -> Vec<usize>;

    /// Makes a batch size ready on every lane. This may take minutes, and gives up early if `cancel` is set.
    fn prepare(&self, batch: usize, cancel: &AtomicBool) -> Result<()>;

    /// Answers up to `batch` requests, in order. That size has been prepared.
    fn run(&self, batch: usize, requests: &[Request]) -> Result<Vec<Findings>>;

    /// Like `run`, and calls `meanwhile` at a time when that delays nothing, if there is one.
    fn run_and(&self, batch: usize, requests: &[Request], meanwhile: &dyn Fn()) -> Result<Vec<Findings>> {
        meanwhile();
        self.run(batch, requests)
    }
}

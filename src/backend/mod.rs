//! Turns frames into detections, on TensorRT or on the CPU, with the same results.

pub mod cpu;
mod mask_grid;
pub mod tensorrt;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};

use crate::detection::{Classification, Detection, Keypoint, Mask, RotatedBox};
use crate::frame::FrameLayout;
use crate::letterbox::{Letterbox, Normalisation};
use crate::model::decode::Faults;
use crate::model::head::Task;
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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    pub detections: Vec<Detection>,
    pub classes: Vec<Classification>,
    pub faults: Faults,
    /// The greatest coordinate or size of a detection's box, in input pixels.
    pub reach: f32,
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
    fn run(&self, batch: usize, requests: &[Request]) -> Result<Vec<Answer>>;

    /// Like `run`, and calls `meanwhile` at a time when that delays nothing, if there is one.
    fn run_and(&self, batch: usize, requests: &[Request], meanwhile: &dyn Fn()) -> Result<Vec<Answer>> {
        meanwhile();
        self.run(batch, requests)
    }
}

/// A kept candidate, in input pixels. The kernels write this layout.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Kept {
    /// As `Anchor::shape` gives it.
    pub shape: [f32; 5],
    pub score: f32,
    pub class: u32,
    pub anchor: u32,
}

impl Answer {
    /// Adds a kept candidate in the frame's coordinates, unless its keypoints or its mask rule it out.
    fn push(
        &mut self,
        task: Task,
        names: &[Arc<str>],
        letterbox: &Letterbox,
        kept: &Kept,
        keypoints: &[f32],
        mask: Option<Mask>,
    ) {
        let Kept { shape: [a, b, c, d, angle], score, class, .. } = *kept;
        if !keypoints.iter().all(|value| value.is_finite()) {
            self.faults.0 |= Faults::NOT_FINITE;
            return;
        }
        if mask.as_ref().is_some_and(|mask| mask.spans.is_empty()) {
            return;
        }
        let label = names[class as usize].clone();
        if task == Task::Classify {
            return self.classes.push(Classification { class, label, score });
        }
        self.reach = [a, b, c, d].into_iter().fold(self.reach, f32::max);
        let obb = (task == Task::Rotated)
            .then(|| letterbox.rotated_to_frame(RotatedBox { cx: a, cy: b, width: c, height: d, angle }));
        let bbox = obb.map_or_else(|| letterbox.box_to_frame([a, b, c, d]), |obb| obb.bounds());
        let keypoint = |values: &[f32]| {
            let [x, y] = letterbox.point_to_frame([values[0], values[1]]);
            Keypoint { x, y, visibility: values.get(2).copied().unwrap_or(1.0) }
        };
        let keypoints = match task {
            Task::Pose { values, .. } => keypoints.chunks_exact(values).map(keypoint).collect(),
            _ => Vec::new(),
        };
        self.detections.push(Detection { class, label, score, bbox, track: None, keypoints, mask, obb });
    }
}

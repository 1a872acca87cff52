//! What a backend found in a frame, and the detections that it means.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::Request;
use crate::detection::{Classification, Detection, Keypoint, Mask, RotatedBox, Span};
use crate::letterbox::Letterbox;
use crate::model::decode::Faults;
use crate::model::head::Task;
use crate::model::labels::Names;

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

/// A few flat lists, which a stream's own thread turns into its answer. If a lane allocated for each object, all
/// streams would queue at its heap's lock to free them.
#[derive(Clone, Debug)]
pub struct Findings {
    task: Task,
    names: Names,
    letterbox: Letterbox,
    /// Each with its part of `keypoints` and of `spans`.
    kept: Vec<(Kept, Range<usize>, Range<usize>)>,
    keypoints: Vec<f32>,
    spans: Vec<Span>,
    pub faults: Faults,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    pub detections: Vec<Detection>,
    pub classes: Vec<Classification>,
    pub faults: Faults,
    /// The greatest coordinate or size of a detection's box, in input pixels.
    pub reach: f32,
}

impl Findings {
    /// None yet, with room for this many objects and spans.
    pub fn new(task: Task, request: &Request, objects: usize, spans: usize) -> Self {
        Self {
            task,
            names: request.names.clone(),
            letterbox: request.letterbox,
            kept: Vec::with_capacity(objects),
            keypoints: Vec::with_capacity(if matches!(task, Task::Pose { .. }) { objects * task.extras() } else { 0 }),
            spans: Vec::with_capacity(spans),
            faults: Faults::default(),
        }
    }

    /// Adds a kept candidate, unless its keypoints or its mask rule it out.
    pub(super) fn push(&mut self, kept: Kept, keypoints: &[f32], mask: Option<&[Span]>) {
        if !keypoints.iter().all(|value| value.is_finite()) {
            self.faults.0 |= Faults::NOT_FINITE;
        } else if !mask.is_some_and(<[_]>::is_empty) {
            let parts = (append(&mut self.keypoints, keypoints), append(&mut self.spans, mask.unwrap_or_default()));
            self.kept.push((kept, parts.0, parts.1));
        }
    }

    /// In the frame's coordinates.
    pub fn answer(self) -> Answer {
        let mut answer = Answer { faults: self.faults, ..Answer::default() };
        let label = |kept: &Kept| self.names[kept.class as usize].clone();
        if self.task == Task::Classify {
            let class =
                |(kept, ..): &(Kept, _, _)| Classification { class: kept.class, label: label(kept), score: kept.score };
            return Answer { classes: self.kept.iter().map(class).collect(), ..answer };
        }
        answer.reach =
            self.kept.iter().flat_map(|(kept, ..)| &kept.shape[..4]).fold(0.0, |most, &value| value.max(most));
        let letterbox = &self.letterbox;
        let keypoint = |values: &[f32]| {
            let [x, y] = letterbox.point_to_frame([values[0], values[1]]);
            Keypoint { x, y, visibility: values.get(2).copied().unwrap_or(1.0) }
        };
        let detection = |(kept, keypoints, spans): &(Kept, Range<usize>, Range<usize>)| {
            let Kept { shape: [a, b, c, d, angle], score, class, .. } = *kept;
            let obb = (self.task == Task::Rotated)
                .then(|| letterbox.rotated_to_frame(RotatedBox { cx: a, cy: b, width: c, height: d, angle }));
            let bbox = obb.map_or_else(|| letterbox.box_to_frame([a, b, c, d]), |obb| obb.bounds());
            let keypoints = match self.task {
                Task::Pose { values, .. } => {
                    self.keypoints[keypoints.clone()].chunks_exact(values).map(keypoint).collect()
                }
                _ => Vec::new(),
            };
            let mask = (!spans.is_empty()).then(|| Mask { spans: self.spans[spans.clone()].to_vec() });
            Detection { class, label: label(kept), score, bbox, track: None, keypoints, mask, obb }
        };
        Answer { detections: self.kept.iter().map(detection).collect(), ..answer }
    }
}

fn append<T: Copy>(list: &mut Vec<T>, items: &[T]) -> Range<usize> {
    list.extend_from_slice(items);
    list.len() - items.len()..list.len()
}

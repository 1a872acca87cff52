//! What was found in a frame. Coordinates are in the frame's stored pixels.
//!
//! The fields of these types, in order, are the format of the meta's bytes: see `publish::meta`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use crate::mask::{Mask, Span};
use crate::orientation::Orientation;

/// Everything that one element found in one frame.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FrameResult {
    /// The name of the element that made this result.
    pub stream: Arc<str>,
    /// Counts from 0 since the element left READY.
    pub frame: u64,
    pub width: u32,
    pub height: u32,
    /// How the frame was turned to analyse it upright.
    pub orientation: Orientation,
    /// False for a skipped frame, whose detections are the tracker's predictions.
    pub inferred: bool,
    /// Sorted by falling score.
    pub detections: Vec<Detection>,
    /// A classifier's best five, best first.
    pub classes: Vec<Classification>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Detection {
    pub class: u32,
    pub label: Arc<str>,
    pub score: f32,
    /// Left, top, right, bottom. For a rotated box, the upright box around it.
    pub bbox: [f32; 4],
    pub track: Option<u64>,
    pub keypoints: Vec<Keypoint>,
    pub mask: Option<Mask>,
    pub obb: Option<RotatedBox>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Classification {
    pub class: u32,
    pub label: Arc<str>,
    pub score: f32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Keypoint {
    pub x: f32,
    pub y: f32,
    /// From 0 to 1; always 1 for a model that gives none.
    pub visibility: f32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RotatedBox {
    pub cx: f32,
    pub cy: f32,
    pub width: f32,
    pub height: f32,
    /// Radians from the x axis to the box's width, clockwise on screen.
    pub angle: f32,
}

impl RotatedBox {
    /// The four corners, in order around the box.
    pub fn corners(&self) -> [[f32; 2]; 4] {
        let (sin, cos) = self.angle.sin_cos();
        [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]].map(|[u, v]| {
            let (along, across) = (u * self.width, v * self.height);
            [self.cx + along * cos - across * sin, self.cy + along * sin + across * cos]
        })
    }

    /// The smallest upright box around this one.
    pub fn bounds(&self) -> [f32; 4] {
        let (sin, cos) = self.angle.sin_cos();
        let reach_x = ((self.width * cos).abs() + (self.height * sin).abs()) / 2.0;
        let reach_y = ((self.width * sin).abs() + (self.height * cos).abs()) / 2.0;
        [self.cx - reach_x, self.cy - reach_y, self.cx + reach_x, self.cy + reach_y]
    }
}

impl Detection {
    /// Moves every coordinate to `coordinate * scale + shift`. The mask is cut to a frame of `frame_size`.
    pub fn transform(&mut self, scale: [f32; 2], shift: [f32; 2], frame_size: [u32; 2]) {
        let moved = |value: f32, axis: usize| value * scale[axis] + shift[axis];
        self.bbox = std::array::from_fn(|side| moved(self.bbox[side], side % 2));
        for point in &mut self.keypoints {
            (point.x, point.y) = (moved(point.x, 0), moved(point.y, 1));
        }
        if let Some(mask) = &mut self.mask {
            *mask = mask.transformed(scale, shift, frame_size);
        }
        if let Some(obb) = &mut self.obb {
            let (sin, cos) = obb.angle.sin_cos();
            (obb.cx, obb.cy) = (moved(obb.cx, 0), moved(obb.cy, 1));
            obb.width *= (cos * scale[0]).hypot(sin * scale[1]);
            obb.height *= (sin * scale[0]).hypot(cos * scale[1]);
            if scale[0] != scale[1] {
                obb.angle = (sin * scale[1]).atan2(cos * scale[0]);
            }
        }
    }
}

impl FrameResult {
    /// Restates this result for the same picture at another size.
    pub fn rescale(&mut self, width: u32, height: u32) {
        self.centre([width, height], [width, height]);
    }

    /// Restates it for the picture scaled to `content`, in the middle of a frame of `size`.
    pub(crate) fn centre(&mut self, size: [u32; 2], content: [u32; 2]) {
        if [size, content] != [[self.width, self.height]; 2] {
            let scale = [content[0] as f32 / self.width as f32, content[1] as f32 / self.height as f32];
            let border = [0, 1].map(|axis| ((size[axis] - content[axis]) / 2) as f32);
            self.detections.iter_mut().for_each(|detection| detection.transform(scale, border, size));
            [self.width, self.height] = size;
        }
    }
}

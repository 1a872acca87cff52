//! How well a detection fits the place where a track is expected.

use super::motion::{Extent, MIN_SIDE, edges_of, extent_of};
use crate::detection::{Detection, RotatedBox};

/// An upright or rotated box.
#[derive(Clone, Copy)]
pub struct Region {
    /// Of the upright box around it.
    edges: [f32; 4],
    rotated: Option<RotatedBox>,
}

impl Region {
    pub fn of(detection: &Detection) -> Self {
        Self::new(extent_of(detection.bbox), detection.obb)
    }

    /// `rotated` is moved to the centre of `extent`.
    pub fn new(extent: Extent, rotated: Option<RotatedBox>) -> Self {
        let moved = |obb: RotatedBox| RotatedBox {
            cx: extent[0],
            cy: extent[1],
            width: obb.width.max(MIN_SIDE),
            height: obb.height.max(MIN_SIDE),
            ..obb
        };
        Self { edges: edges_of(extent), rotated: rotated.map(moved) }
    }

    /// The upright box that holds this region when it is enlarged by `growth`.
    pub fn reach(&self, growth: f32) -> [f32; 4] {
        enlarged(self.edges, growth)
    }

    /// Intersection over union once both are enlarged about their centres by `growth`. NaN for senseless boxes.
    pub fn iou(&self, other: &Self, growth: f32) -> f32 {
        let (own, others) = match self.rotated.zip(other.rotated) {
            // Slanted neighbours share most of their upright boxes, so compare them along this one's axes.
            Some((own, other)) => {
                let ((sin, cos), x, y) = (own.angle.sin_cos(), other.cx - own.cx, other.cy - own.cy);
                let turned = RotatedBox {
                    cx: x * cos + y * sin,
                    cy: y * cos - x * sin,
                    angle: other.angle - own.angle,
                    ..other
                };
                (edges_of([0.0, 0.0, own.width, own.height]), turned.bounds())
            }
            None => (self.edges, other.edges),
        };
        let (a, b) = (enlarged(own, growth), enlarged(others, growth));
        let area = |[left, top, right, bottom]: [f32; 4]| (right - left).max(0.0) * (bottom - top).max(0.0);
        let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
        shared / (area(a) + area(b) - shared)
    }
}

/// Upright boxes, laid out so that several are tested at once. That spares most pairs their IoU.
pub struct Sieve {
    edges: [Vec<f32>; 4],
    /// 1 for each box that passed, filled up to whole words.
    passed: Vec<u8>,
}

impl Sieve {
    pub fn new(boxes: &[[f32; 4]]) -> Self {
        let edges = std::array::from_fn(|side| boxes.iter().map(|edges| edges[side]).collect());
        Self { edges, passed: vec![0; boxes.len().next_multiple_of(8)] }
    }

    /// Calls `visit` with the position of each box that shares over `least` of the larger one's area with `own`.
    pub fn each_near(&mut self, own: [f32; 4], least: f32, mut visit: impl FnMut(usize)) {
        // Unlike `f32::max`, these are one instruction.
        let (max, min) = (|a: f32, b: f32| if a > b { a } else { b }, |a: f32, b: f32| if a < b { a } else { b });
        let (area, [lefts, tops, rights, bottoms]) = ((own[2] - own[0]) * (own[3] - own[1]), &self.edges);
        let boxes = lefts.iter().zip(tops).zip(rights.iter().zip(bottoms));
        for (passed, ((&left, &top), (&right, &bottom))) in self.passed.iter_mut().zip(boxes) {
            let shared = max(min(own[2], right) - max(own[0], left), 0.0) * (min(own[3], bottom) - max(own[1], top));
            *passed = (shared > least * max(area, (right - left) * (bottom - top))).into();
        }
        for (number, word) in self.passed.as_chunks().0.iter().enumerate() {
            let mut word = u64::from_le_bytes(*word);
            while word != 0 {
                visit(number * 8 + word.trailing_zeros() as usize / 8);
                word &= word - 1;
            }
        }
    }
}

/// Moves each edge out by `growth` times the box's size.
fn enlarged([left, top, right, bottom]: [f32; 4], growth: f32) -> [f32; 4] {
    let (x, y) = ((right - left) * growth, (bottom - top) * growth);
    [left - x, top - y, right + x, bottom + y]
}

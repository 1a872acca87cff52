//! Where a frame's pixels lie among the cells of the mask prototypes.

use bytemuck::{Pod, Zeroable};

use crate::letterbox::Letterbox;
use crate::model::head::Prototypes;

/// One of the frame's stored axes. Cells are counted in its direction. The kernels read this layout.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct MaskAxis {
    scale: f32,
    offset: f32,
    /// Positions stop here, so that the padding never bleeds in.
    low: f32,
    high: f32,
    pub cells: i32,
    first: i32,
    step: i32,
}

impl MaskAxis {
    /// The frame's x and y axes.
    pub fn pair(prototypes: &Prototypes, letterbox: &Letterbox) -> [Self; 2] {
        let stride = prototypes.stride as i32;
        let spare = [0, 1].map(|along| prototypes.grid[along] as i32 * stride - letterbox.axes[along].content as i32);
        // Where the padding is not whole cells, Ultralytics first enlarges the cells until it is.
        let piece = 1 << (stride | spare[0] | spare[1] | (spare[0] / 2) | (spare[1] / 2)).trailing_zeros();
        letterbox.swap([0, 1].map(|along| {
            let (axis, cells) = (letterbox.axes[along], prototypes.grid[along] as i32);
            let step = if along == 0 { 1 } else { prototypes.grid[0] as i32 };
            let (pad, first, step) = match axis.mirrored {
                1 => (spare[along] - axis.pad, (cells - 1) * step, -step),
                _ => (axis.pad, 0, step),
            };
            let position = |inside: f32| (pad as f32 + inside) / stride as f32 - 0.5;
            let bounded = |inside: f32| position(inside).clamp(0.0, (cells - 1) as f32);
            Self {
                scale: 1.0 / (axis.scale * stride as f32),
                offset: position(0.5 / axis.scale),
                low: bounded(piece as f32 / 2.0),
                high: bounded(axis.content as f32 - piece as f32 / 2.0),
                cells,
                first,
                step,
            }
        }))
    }

    /// The cell at or before a pixel, and the weight of the next one.
    pub fn locate(&self, pixel: u32) -> (usize, f32) {
        let position = (pixel as f32 * self.scale + self.offset).max(self.low).min(self.high);
        (position as usize, position.fract())
    }

    /// This axis's part of a cell's index in the prototypes. Past the end is the last cell.
    pub fn index(&self, cell: usize) -> usize {
        (self.first + (cell as i32).min(self.cells - 1) * self.step) as usize
    }
}

//! A layer's weights on the GPU, in the order that `kernels/conv.cu` reads them.

use std::collections::BTreeMap;

use anyhow::Result;
use bytemuck::Zeroable;
use half::f16;

use super::arguments::Conv;
use crate::gpu::{DeviceBuffer, Stream};
use crate::model::rewrite::Layer;

/// Filters in a group, which is the least that a warp computes.
pub const GROUP: usize = 16;
/// Channels in a chunk, which is what a lane loads at once: 16 bytes.
pub const CHUNK: usize = 8;
/// A tap that no pixel has, for the entries that fill up the last step.
const NO_TAP: i32 = 15;

/// How `kernels/conv.cu` is compiled.
#[derive(Clone, Copy)]
pub struct Tiling {
    /// A warp's share: this many times 16 pixels, by this many groups of filters.
    pub tiles: usize,
    pub groups: usize,
    /// Steps whose loads are in flight together.
    pub burst: usize,
    /// Blocks that must fit on a multiprocessor, which bounds the registers.
    pub blocks: usize,
}

impl Tiling {
    /// `steps` is 0 for the sparse kernel, which takes any number.
    pub fn defines(self, steps: usize) -> [(&'static str, u32); 5] {
        let Self { tiles, groups, burst, blocks } = self;
        [("TILES", tiles), ("GROUPS", groups), ("BURST", burst), ("BLOCKS", blocks), ("STEPS", steps)]
            .map(|(name, value)| (name, value as u32))
    }
}

/// Where one input value of a filter is.
pub struct Place {
    /// Pixels right and down from the centre, each from -1 to 1.
    pub tap: [i32; 2],
    /// Halves from the centre pixel's start.
    pub offset: isize,
}

pub struct Filters {
    weights: DeviceBuffer,
    bias: DeviceBuffer,
    table: DeviceBuffer,
    pub steps: usize,
    pub groups: usize,
    silu: bool,
}

impl Filters {
    /// `place` locates a channel at a tap of the layer. Filters past the layer's own, up to `groups`, give zeros.
    pub fn new(
        stream: &Stream,
        layer: &Layer,
        groups: usize,
        place: impl Fn(usize, [i32; 2]) -> Place,
    ) -> Result<Self> {
        // For each chunk, by tap and offset, the weights' positions that its eight values meet.
        let mut chunks: BTreeMap<(i32, isize), Vec<_>> = BTreeMap::new();
        for (row, column) in (0..layer.side * layer.side).map(|tap| (tap / layer.side, tap % layer.side)) {
            for channel in 0..layer.channels {
                let Place { tap: [right, down], offset } =
                    place(channel, [column, row].map(|at| at as i32 - layer.side as i32 / 2));
                let key = ((down + 1) * 3 + right + 1, offset.div_euclid(CHUNK as isize));
                chunks
                    .entry(key)
                    .or_default()
                    .push((offset.rem_euclid(CHUNK as isize) as usize, [channel, row, column]));
            }
        }
        let steps = chunks.len().div_ceil(4);
        let mut table: Vec<i32> = chunks.keys().map(|&(tap, offset)| offset as i32 * 16 + tap).collect();
        table.resize(steps * 4, NO_TAP);

        let mut weights = vec![[0.0f32; CHUNK]; groups * steps * 64];
        for filter in 0..layer.filters {
            let (group, inside) = (filter / GROUP, filter % GROUP);
            let (half, column) = (inside / 2 % 2, inside / 4 * 2 + inside % 2);
            for (chunk, values) in chunks.values().enumerate() {
                let vector = &mut weights[((group * steps + chunk / 4) * 2 + half) * 32 + column * 4 + chunk % 4];
                for &(position, [channel, row, column]) in values {
                    vector[position] += layer.weight(filter, channel, row, column);
                }
            }
        }
        let weights: Vec<f16> = weights.into_iter().flatten().map(f16::from_f32).collect();
        let mut bias = layer.bias.clone();
        bias.resize(groups * GROUP, 0.0);
        let (weights, bias, table) = (stream.upload(&weights)?, stream.upload(&bias)?, stream.upload(&table)?);
        Ok(Self { weights, bias, table, steps, groups, silu: layer.silu })
    }

    /// Arguments with these filters filled in.
    pub fn arguments(&self) -> Conv {
        Conv {
            weights: self.weights.address(),
            bias: self.bias.address(),
            table: self.table.address(),
            steps: self.steps as u32,
            groups: self.groups as u32,
            silu: self.silu.into(),
            ..Conv::zeroed()
        }
    }
}

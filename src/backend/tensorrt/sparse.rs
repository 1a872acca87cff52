//! Runs a head's box, keypoint and coefficient branches only around the anchors whose score passed.
//!
//! A branch is two 3x3 convolutions and a 1x1. The first is needed at the candidates and their neighbours, and the
//! others at the candidates alone. Each writes those cells of an ordinary map, so decoding reads it as it would any.

use anyhow::Result;
use bytemuck::Zeroable;

use super::arguments::{Batch, Conv, MAX_LEVELS, Tensor};
use super::conv::{CHUNK, Filters, GROUP, Place, Tiling};
use super::kernels::{self, Device};
use crate::gpu::{Kernel, Stream};
use crate::model::head::Head;
use crate::model::onnx::Index;
use crate::model::rewrite::Layer;

const THREADS: u32 = 256;
const TILING: Tiling = Tiling { tiles: 2, groups: 2, burst: 2, blocks: 2 };

pub struct Branch {
    /// Which of the head's outputs this makes.
    pub output: usize,
    /// The map of the graph that it starts from, and its channels.
    pub features: (String, usize),
    level: usize,
    grid: [usize; 2],
    layers: Vec<Filters>,
    /// Where each layer's map is in a frame's memory.
    offsets: Vec<usize>,
}

pub struct Sparse {
    pub branches: Vec<Branch>,
    /// The memory for one frame's maps.
    pub frame_bytes: usize,
    kernel: Kernel,
    multiprocessors: u32,
}

/// The three layers that end in `tensor`, if nothing else reads what is between them.
fn find_layers(index: &Index, tensor: &str) -> Option<[Layer; 3]> {
    let last = Layer::making(index, tensor)?;
    let middle = Layer::making(index, &last.input)?;
    let first = Layer::making(index, &middle.input)?;
    let chained = [(&first, &middle), (&middle, &last)]
        .iter()
        .all(|(a, b)| index.consumers(&a.output).len() == 1 && a.filters == b.channels);
    let layers = [first, middle, last];
    let usual = layers.iter().map(|layer| (layer.side, layer.stride)).eq([(3, 1), (3, 1), (1, 1)]);
    (chained && usual && layers[0].channels.is_multiple_of(CHUNK)).then_some(layers)
}

impl Sparse {
    /// `None` for a cut graph with no branch of the usual form.
    pub fn new(device: &Device, stream: &Stream, index: &Index, head: &Head) -> Result<Option<Self>> {
        let (mut branches, mut frame_bytes) = (Vec::new(), 0);
        for (number, level) in head.levels.iter().enumerate() {
            let extras = (head.task.extras() > 0).then_some(level.extras.output);
            for output in [level.boxes.output].into_iter().chain(extras) {
                let layers = find_layers(index, &index.graph.outputs[output].name);
                let Some(layers) = layers.filter(|_| branches.len() < MAX_LEVELS) else { continue };
                let (features, mut pixel) = ((layers[0].input.clone(), layers[0].channels), layers[0].channels);
                let mut branch = Branch {
                    output,
                    features,
                    level: number,
                    grid: level.grid,
                    layers: Vec::new(),
                    offsets: Vec::new(),
                };
                for layer in &layers {
                    let groups = layer.filters.div_ceil(GROUP).next_multiple_of(TILING.groups);
                    branch.layers.push(Filters::new(stream, layer, groups, |channel, tap @ [right, down]| {
                        let pixels = down as isize * level.grid[0] as isize + right as isize;
                        Place { tap, offset: pixels * pixel as isize + channel as isize }
                    })?);
                    pixel = groups * GROUP;
                    branch.offsets.push(frame_bytes);
                    frame_bytes += level.anchors() * pixel * 2;
                }
                branches.push(branch);
            }
        }
        if branches.is_empty() {
            return Ok(None);
        }
        let kernel = device.kernel(kernels::CONV, &TILING.defines(0), c"convolve_sparse")?;
        Ok(Some(Self { branches, frame_bytes, kernel, multiprocessors: device.gpu.multiprocessors }))
    }

    /// A branch's result, given where the maps are, and the channels from one of its cells to the next.
    pub fn result(&self, branch: &Branch, maps: u64) -> (Tensor, usize) {
        let tensor = Tensor { address: maps + branch.offsets[2] as u64, frame_bytes: self.frame_bytes, half: true };
        (tensor, branch.layers[2].groups * GROUP)
    }

    /// Queues the branches. `features` are each branch's, and `cells` each level's two lists.
    ///
    /// # Safety
    /// The addresses are valid for every frame of the batch at `batch` until the work has run.
    pub unsafe fn queue(
        &self,
        stream: &Stream,
        batch: u64,
        features: &[Tensor],
        cells: &[[u64; 2]],
        maps: u64,
    ) -> Result<()> {
        for depth in 0..3 {
            let mut layer = [Conv::zeroed(); MAX_LEVELS];
            for ((conv, branch), features) in layer.iter_mut().zip(&self.branches).zip(features) {
                let (input, input_frame, channels) = match depth {
                    0 => (features.address, features.frame_bytes, branch.features.1),
                    _ => (
                        maps + branch.offsets[depth - 1] as u64,
                        self.frame_bytes,
                        branch.layers[depth - 1].groups * GROUP,
                    ),
                };
                let (list, size) = (usize::from(depth == 0), branch.grid.map(|side| side as u32));
                *conv = Conv {
                    batch,
                    input,
                    output: maps + branch.offsets[depth] as u64,
                    cells: cells[branch.level][list],
                    cell_count: batch
                        + (std::mem::offset_of!(Batch, cell_counts) + (branch.level * 2 + list) * 4) as u64,
                    input_frame: (input_frame / 16) as u32,
                    input_pixel: (channels / CHUNK) as u32,
                    output_frame: (self.frame_bytes / 8) as u32,
                    output_pixel: branch.layers[depth].groups as u32 * 4,
                    output_group: 4,
                    input_size: size,
                    output_size: size,
                    stride: [1; 2],
                    ..branch.layers[depth].arguments()
                };
            }
            // SAFETY: the caller's promise, and `self` holds the filters.
            unsafe {
                stream.launch_behind(
                    &self.kernel,
                    [self.multiprocessors * 2, self.branches.len() as u32, 1],
                    THREADS,
                    &layer,
                )?
            };
        }
        Ok(())
    }
}

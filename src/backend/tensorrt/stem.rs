//! Runs a network's first layers with our own kernel, from the letterboxed picture to the engine's input.
//!
//! A map is kept as groups of 16 channels, each a whole plane of pixels, so that a split or a concatenation moves
//! nothing. Only the last is written with all its channels together, as the engine takes it.

use anyhow::Result;

use super::arguments::Conv;
use super::conv::{CHUNK, Filters, GROUP, Place, Tiling};
use super::kernels::{self, Device};
use super::stem_plan::{self, Channel, Step};
use crate::gpu::{Kernel, Stream};
use crate::model::onnx::Index;

const THREADS: u32 = 128;
/// One frame leaves the GPU mostly idle and waits on the memory's latency, so warps are small and load far ahead.
const FOR_ONE_FRAME: Tiling = Tiling { tiles: 1, groups: 2, burst: 5, blocks: 2 };
const FOR_MANY_FRAMES: Tiling = Tiling { tiles: 2, groups: 2, burst: 2, blocks: 4 };
/// Bytes of a picture's pixel: red, green, blue and zero, in FP16.
const PICTURE_PIXEL: usize = 8;

struct Launch {
    /// For one frame, and for many: the tiling, and the blocks for each frame.
    variants: [(Tiling, u32); 2],
    /// Its addresses are offsets into a frame's maps.
    arguments: Conv,
    has_residual: bool,
    filters: Filters,
}

pub struct Stem {
    launches: Vec<Launch>,
    /// For each variant of each launch.
    kernels: Vec<Kernel>,
    /// The tensor that the engine starts from.
    pub output: String,
    /// Its height, width and channels.
    pub output_shape: [usize; 3],
    /// The memory for one frame's maps. The picture comes first.
    pub frame_bytes: usize,
}

impl Stem {
    /// `None` for a graph that does not start as a YOLO backbone does. `size` is a multiple of 32.
    pub fn new(device: &Device, stream: &Stream, index: &Index, size: [u32; 2]) -> Result<Option<Self>> {
        let steps = stem_plan::find(index);
        let Some(last) = steps.last() else { return Ok(None) };
        let mut grids = vec![size.map(|side| side as usize)];
        let mut sizes = vec![grids[0][0] * grids[0][1] * PICTURE_PIXEL];
        for Step { layer, inputs, .. } in &steps {
            let grid = grids[inputs[0].map].map(|side| side / layer.stride);
            grids.push(grid);
            sizes.push(grid[0] * grid[1] * layer.filters.next_multiple_of(GROUP) * 2);
        }
        let (offsets, frame_bytes) = stem_plan::place(&steps, &sizes[..steps.len()]);
        let halves = |Channel { map, index }| {
            (offsets[map] / 2 + index / GROUP * GROUP * grids[map][0] * grids[map][1] + index % GROUP) as isize
        };

        let launch = |(number, step): (usize, &Step)| {
            let Step { layer, inputs, residual } = step;
            let ([width, height], output_size) = (grids[inputs[0].map], grids[number + 1]);
            let groups = layer.filters.div_ceil(GROUP);
            let filters = Filters::new(stream, layer, groups, |channel, [right, down]| {
                let pixels = down as isize * width as isize + right as isize;
                match number {
                    0 => Place {
                        tap: [right.min(0), down],
                        offset: pixels * (PICTURE_PIXEL / 2) as isize + channel as isize,
                    },
                    _ => Place { tap: [right, down], offset: pixels * GROUP as isize + halves(inputs[channel]) },
                }
            })?;
            let mut arguments = Conv {
                output: offsets.get(number + 1).map_or(0, |&offset| offset as u64),
                residual: residual.map_or(0, |first| halves(first) as u64 * 2),
                input_frame: (frame_bytes / 16) as u32,
                input_pixel: (GROUP / CHUNK) as u32,
                output_frame: (frame_bytes / 8) as u32,
                output_pixel: 4,
                output_group: (output_size[0] * output_size[1] * 4) as u32,
                input_size: [width as u32, height as u32],
                output_size: output_size.map(|side| side as u32),
                stride: [layer.stride as u32; 2],
                ..filters.arguments()
            };
            if number == 0 {
                // A chunk is two pixels of the picture, so a stride of 2 across is one chunk.
                (arguments.input_pixel, arguments.input_size[0], arguments.stride[0]) = (1, width as u32 / 2, 1);
            }
            if number + 1 == steps.len() {
                (arguments.output_frame, arguments.output_pixel) = ((sizes[number + 1] / 8) as u32, groups as u32 * 4);
                arguments.output_group = 4;
            }
            let variant = |tiling: Tiling| {
                let tiling = Tiling { groups: if groups % tiling.groups == 0 { tiling.groups } else { 1 }, ..tiling };
                let warps =
                    output_size[0].div_ceil(8) * output_size[1].div_ceil(2 * tiling.tiles) * (groups / tiling.groups);
                (tiling, (warps as u32 * 32).div_ceil(THREADS))
            };
            let variants = [FOR_ONE_FRAME, FOR_MANY_FRAMES].map(variant);
            anyhow::Ok(Launch { variants, arguments, has_residual: residual.is_some(), filters })
        };
        let launches: Vec<Launch> = steps.iter().enumerate().map(launch).collect::<Result<_>>()?;
        let sources = |launch: &Launch| {
            launch
                .variants
                .map(|(tiling, _)| (kernels::CONV, tiling.defines(launch.filters.steps).to_vec(), c"convolve_dense"))
        };
        let kernels = device.kernels(&launches.iter().flat_map(sources).collect::<Vec<_>>())?;
        let [width, height] = grids[steps.len()];
        Ok(Some(Self {
            launches,
            kernels,
            output: last.layer.output.clone(),
            output_shape: [height, width, last.layer.filters],
            frame_bytes,
        }))
    }

    /// Queues the layers for the frames that the batch at `batch` holds, of at most `slots`.
    ///
    /// # Safety
    /// `maps` has `frame_bytes` for each slot and `output` the last map for each, until the work has run.
    pub unsafe fn queue(&self, stream: &Stream, batch: u64, slots: usize, maps: u64, output: u64) -> Result<()> {
        for (number, Launch { variants, arguments, has_residual, .. }) in self.launches.iter().enumerate() {
            let variant = usize::from(slots > 1);
            let (kernel, (_, blocks)) = (&self.kernels[number * 2 + variant], variants[variant]);
            let output = if number + 1 == self.launches.len() { output } else { maps + arguments.output };
            let residual = if *has_residual { maps + arguments.residual } else { 0 };
            let arguments = Conv { batch, input: maps, output, residual, ..*arguments };
            // SAFETY: the offsets lie inside a frame's maps, and `self` holds the filters.
            unsafe { stream.launch_behind(kernel, [blocks, slots as u32, 1], THREADS, &arguments)? };
        }
        Ok(())
    }
}

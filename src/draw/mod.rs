//! Draws results on frames, in their own pixel format.
//!
//! `compose` turns results into a `Scene`, an ordered list of shapes. `cpu` and `cuda` rasterise it with the same
//! arithmetic, so their pictures are alike.

mod compose;
mod cpu;
mod cuda;
mod font;
mod label;
mod palette;
mod scene;
#[cfg(test)]
mod tests;
mod tiles;

use anyhow::{Result, ensure};

pub use cuda::KERNELS;

use crate::cache::Cache;
use crate::detection::FrameResult;
use crate::frame::{Colour, Component, FrameLayout, MAX_SIDE};
use crate::gpu::{Stream, Wait};

/// Wider lines are drawn this wide.
pub const MAX_LINE_WIDTH: u32 = 256;

/// What to draw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Style {
    pub boxes: bool,
    /// Also a classifier's list.
    pub labels: bool,
    pub masks: bool,
    pub keypoints: bool,
    /// In pixels; 0 scales with the frame.
    pub line_width: u32,
}

impl Default for Style {
    fn default() -> Self {
        Self { boxes: true, labels: true, masks: true, keypoints: true, line_width: 0 }
    }
}

/// Draws on the frames of one stream, and keeps its buffers from one to the next.
#[derive(Default)]
pub struct Painter {
    scene: scene::Scene,
    labeller: label::Labeller,
    cpu: cpu::Rasteriser,
    cuda: Option<cuda::Rasteriser>,
}

impl Painter {
    /// Draws results, which have the layout's size, on a frame in system memory. Unused planes are empty.
    pub fn paint(
        &mut self,
        results: &[&FrameResult],
        style: Style,
        layout: &FrameLayout,
        planes: [&mut [u8]; 3],
    ) -> Result<()> {
        self.compose(results, style, layout)?;
        for (index, plane) in planes.iter().enumerate() {
            let (len, needed) = (plane.len(), layout.plane_len(index));
            ensure!(len >= needed, "plane {index} of the frame has {len} bytes, but its format needs {needed}");
        }
        self.cpu.draw(&self.scene, layout, planes);
        Ok(())
    }

    /// Like `paint`, on a frame in CUDA memory, after the work that is queued on `stream`. Always waits for `stream`.
    ///
    /// # Safety
    /// Each of `planes` is the address, in the stream's context, of `layout.plane_len` bytes that nothing outside the
    /// stream uses during the call.
    pub unsafe fn paint_cuda(
        &mut self,
        results: &[&FrameResult],
        style: Style,
        layout: &FrameLayout,
        planes: [u64; 3],
        stream: &Stream,
        cache: &Cache,
    ) -> Result<()> {
        let queued = self.compose(results, style, layout).and_then(|()| {
            if self.scene.shapes.is_empty() {
                return Ok(());
            }
            let rasteriser = match self.cuda.take().filter(|rasteriser| rasteriser.runs_on(stream.gpu())) {
                Some(rasteriser) => rasteriser,
                None => cuda::Rasteriser::new(stream.gpu(), cache)?,
            };
            // SAFETY: the planes are the caller's promise, and the stream is awaited below.
            unsafe { self.cuda.insert(rasteriser).queue(&self.scene, layout, planes, stream) }
        });
        // Spinning would cost a core for each stream that waits behind inference.
        let finished = stream.wait(Wait::Sleep);
        queued.and(finished)
    }

    fn compose(&mut self, results: &[&FrameResult], style: Style, layout: &FrameLayout) -> Result<()> {
        let size = [layout.width, layout.height];
        let drawable = |each: &Component| {
            each.plane < 3 && each.step >= layout.sample_bytes() && each.shift_x <= 1 && each.shift_y <= 1
        };
        ensure!(
            size.iter().all(|side| (1..=MAX_SIDE).contains(side)) && layout.components.iter().all(drawable),
            "cannot draw on a frame of this size or format: {layout:?}"
        );
        self.scene.restart(size);
        compose::compose(&mut self.scene, &mut self.labeller, results, style, layout);
        Ok(())
    }
}

/// The components that have samples of their own, so that each sample is blended once.
fn distinct_components(layout: &FrameLayout) -> &[Component] {
    &layout.components[..if layout.colour == Colour::Gray { 1 } else { 3 }]
}

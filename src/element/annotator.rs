//! Draws a buffer's results on it, for the `overlay` pad and for `yolov8overlay`.

use std::sync::Arc;

use anyhow::Result;
use gst_video::VideoInfo;

use super::cuda::Context;
use super::mapping::{Mapping, Space};
use super::picture::Picture;
use crate::cache::Cache;
use crate::detection::FrameResult;
use crate::draw::{Painter, Style};
use crate::gpu::{Gpu, Stream, Wait};
use crate::publish::meta;

#[derive(Default)]
pub struct Annotator {
    cache: Cache,
    painter: Painter,
    /// What the last frame showed for each detector.
    shown: Vec<FrameResult>,
    context: Option<Context>,
    stream: Option<Stream>,
}

impl Annotator {
    pub fn new(cache: Cache) -> Self {
        Self { cache, ..Self::default() }
    }

    /// Stops showing results from before a break in the stream.
    pub fn forget(&mut self) {
        self.shown.clear();
    }

    /// The context of a buffer in CUDA memory.
    pub fn context_of(&mut self, buffer: &gst::BufferRef) -> Result<Option<Context>> {
        Ok(Context::of_buffer(buffer, &mut self.context)?.cloned())
    }

    /// Draws on `buffer` in its own memory. With a `source` in the same memory, that picture is copied in first.
    pub fn draw(
        &mut self,
        buffer: &mut gst::BufferRef,
        source: Option<&gst::Buffer>,
        info: &VideoInfo,
        style: Style,
    ) -> Result<()> {
        self.update(source.map_or(buffer, |source| source), info)?;
        if source.is_none() && self.shown.iter().all(|result| result.detections.is_empty() && result.classes.is_empty())
        {
            return Ok(());
        }
        let gpu = self.context_of(buffer)?.map(|context| context.gpu);
        let results: Vec<&FrameResult> = self.shown.iter().collect();
        let (picture, space) = (Picture::of(buffer, info)?, if gpu.is_some() { Space::Device } else { Space::Host });
        let mut target = if source.is_some() {
            Mapping::overwrite(buffer, &picture, space)?
        } else {
            Mapping::write(buffer, &picture, space)?
        };
        let Some(gpu) = gpu else {
            source.map(|source| copy_on_host(&mut target, &picture, source, info)).transpose()?;
            return self.painter.paint(&results, style, &picture.layout, target.host_mut()?);
        };

        let stream = stream_on(&mut self.stream, &gpu)?;
        let source = source
            .map(|source| Picture::of(source, info).and_then(|from| Ok((Mapping::read(source, &from, space)?, from))))
            .transpose()?;
        let copied = source.iter().try_for_each(|(mapping, from)| {
            (0..3).filter(|&plane| from.planes[plane].rows > 0).try_for_each(|plane| {
                let (from, to) = (from.planes[plane], (target.addresses()[plane], picture.planes[plane].row_stride));
                // SAFETY: both planes have these rows, and stay mapped until the stream has been awaited below.
                unsafe { stream.copy_rows(to, (mapping.addresses()[plane], from.row_stride), from.row_size, from.rows) }
            })
        });
        if copied.is_err() {
            return stream.wait(Wait::Sleep).and(copied);
        }
        // SAFETY: the planes are mapped for writing in the stream's context, and the buffer is ours alone.
        unsafe { self.painter.paint_cuda(&results, style, &picture.layout, target.addresses(), stream, &self.cache) }
    }

    /// Takes a frame's results. A detector that skipped the frame, and has no tracker to predict, keeps its last.
    fn update(&mut self, buffer: &gst::BufferRef, info: &VideoInfo) -> Result<()> {
        let mut earlier = std::mem::replace(&mut self.shown, meta::results_in(buffer, info)?);
        for result in &mut self.shown {
            let stands_in = |last: &FrameResult| {
                last.stream == result.stream && last.detections.iter().all(|each| each.track.is_none())
            };
            if let Some(last) =
                earlier.iter().position(stands_in).filter(|_| !result.inferred && result.detections.is_empty())
            {
                *result = earlier.swap_remove(last);
            }
            result.rescale(info.width(), info.height());
        }
        Ok(())
    }
}

fn stream_on<'a>(known: &'a mut Option<Stream>, gpu: &Arc<Gpu>) -> Result<&'a Stream> {
    let stream = known.take().filter(|stream| Arc::ptr_eq(stream.gpu(), gpu)).map_or_else(|| Stream::new(gpu), Ok)?;
    Ok(known.insert(stream))
}

/// Copies the picture of `source`, downloading it if need be, into planes in system memory.
pub fn copy_on_host(target: &mut Mapping, picture: &Picture, source: &gst::Buffer, info: &VideoInfo) -> Result<()> {
    let from = Picture::of(source, info)?;
    let mapping = Mapping::read(source, &from, Space::Host)?;
    let planes = target.host_mut()?.into_iter().zip(picture.planes).zip(mapping.host()?.into_iter().zip(from.planes));
    for ((target, to), (source, from)) in planes.filter(|((_, to), _)| to.rows > 0) {
        for (target, source) in target.chunks_mut(to.row_stride).zip(source.chunks(from.row_stride)) {
            target[..from.row_size].copy_from_slice(&source[..from.row_size]);
        }
    }
    Ok(())
}

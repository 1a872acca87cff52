//! Makes the `overlay` pad's buffers: a copy of each frame with its results drawn on it.

use anyhow::{Context as _, Result};
use gst::prelude::*;

use super::finisher::{Finished, Format};
use super::negotiation;
use super::outlets::push_or_store;
use crate::cache::Cache;
use crate::element::annotator::{Annotator, copy_on_host};
use crate::element::cuda::{self, Context};
use crate::element::mapping::{Mapping, Space};
use crate::element::picture::Picture;
use crate::element::properties::style;
use crate::publish::analytics;

/// Buffers for one format, in system memory or in one CUDA context. There are as many as downstream holds.
struct Pool {
    pool: gst::BufferPool,
    caps: gst::Caps,
    context: Option<usize>,
}

impl Pool {
    fn acquire(known: &mut Option<Self>, format: &Format, context: Option<&Context>) -> Result<gst::Buffer> {
        let handle = context.map(|context| context.gpu.raw() as usize);
        let pool =
            match known.take().filter(|pool| pool.context == handle && pool.caps.as_ptr() == format.caps.as_ptr()) {
                Some(pool) => pool,
                None => {
                    let pool = context.map_or_else(|| gst_video::VideoBufferPool::new().upcast(), Context::new_pool);
                    let mut config = pool.config();
                    config.set_params(Some(&format.caps), format.info.size().try_into()?, 0, 0);
                    config.add_option(gst_video::BUFFER_POOL_OPTION_VIDEO_META);
                    pool.set_config(config)?;
                    pool.set_active(true)?;
                    Self { pool, caps: format.caps.clone(), context: handle }
                }
            };
        known.insert(pool).pool.acquire_buffer(None).context("out of memory for the overlay's frames")
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // Buffers that are still out are freed as they come back, whatever this says.
        let _ = self.pool.set_active(false);
    }
}

pub struct OverlayPad {
    annotator: Annotator,
    gives_cuda_memory: bool,
    host_pool: Option<Pool>,
    device_pool: Option<Pool>,
}

impl OverlayPad {
    pub fn new(cache: Cache) -> Self {
        Self { annotator: Annotator::new(cache), gives_cuda_memory: false, host_pool: None, device_pool: None }
    }

    /// Sets the pad's caps for frames with the caps `input`.
    pub fn negotiate(&mut self, pad: &gst::Pad, input: &gst::Caps) -> bool {
        let caps = negotiation::overlay_caps(pad, input);
        self.gives_cuda_memory = caps.features(0).is_some_and(|features| features.contains(cuda::CAPS_FEATURE));
        pad.current_caps().is_some_and(|current| current == caps) || push_or_store(pad, gst::event::Caps::new(&caps))
    }

    pub fn annotate(&mut self, source: gst::Buffer, finished: &Finished) -> Result<gst::Buffer> {
        let (format, style) = (&finished.format, style(finished.settings.draw, finished.settings.line_width));
        if finished.is_first {
            self.annotator.forget();
        }
        let context = self.annotator.context_of(&source)?;
        let pool = if context.is_some() { &mut self.device_pool } else { &mut self.host_pool };
        let mut copy = Pool::acquire(pool, format, context.as_ref())?;
        self.annotator.draw(copy.make_mut(), Some(&source), &format.info, style)?;
        if context.is_some() && !self.gives_cuda_memory {
            let drawn = std::mem::replace(&mut copy, Pool::acquire(&mut self.host_pool, format, None)?);
            let picture = Picture::of(&copy, &format.info)?;
            copy_on_host(
                &mut Mapping::overwrite(copy.make_mut(), &picture, Space::Host)?,
                &picture,
                &drawn,
                &format.info,
            )?;
        }

        // This leaves out the metas that describe the source's memory.
        let (copy_mut, details) = (
            copy.make_mut(),
            gst::BufferCopyFlags::FLAGS | gst::BufferCopyFlags::TIMESTAMPS | gst::BufferCopyFlags::META,
        );
        source.copy_into(copy_mut, details, ..)?;
        analytics::restore(copy_mut, &source, &format.info)?;
        let whole = (format.info.width(), format.info.height());
        // The copy is the frame that the caps describe, so a crop to that has been made.
        if let Some(crop) =
            copy_mut.meta_mut::<gst_video::VideoCropMeta>().filter(|crop| (crop.rect().2, crop.rect().3) == whole)
        {
            crop.remove()?;
        }
        Ok(copy)
    }
}

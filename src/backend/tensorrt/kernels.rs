//! The sources in `kernels/`, and the constants that they are compiled with.

use std::ffi::CStr;
use std::sync::Arc;

use anyhow::Result;

use super::arguments::{Batch, Conv, Head, Slot};
use crate::cache::Cache;
use crate::gpu::{Gpu, Kernel, Source};
use crate::letterbox::PAD_LEVEL;
use crate::model::limits;

macro_rules! source {
    ($name:literal: $($file:literal),*) => {
        Source { name: $name, parts: &[$(include_str!(concat!("../../../kernels/", $file))),*] }
    };
}

pub const LETTERBOX: Source = source!("letterbox.cu": "common.cuh", "letterbox.cu");
pub const DECODE: Source = source!("decode.cu, nms.cu and masks.cu": "common.cuh", "decode.cu", "nms.cu", "masks.cu");
/// Needs the defines of a `Tiling`, and compute capability 8.0.
pub const CONV: Source = source!("conv.cu": "common.cuh", "conv.cu");

/// The macros that every source is compiled with, and then `more`.
pub fn defines(more: &[(&'static str, u32)]) -> Vec<(&'static str, u32)> {
    let common = [
        ("SLOT_BYTES", size_of::<Slot>()),
        ("BATCH_BYTES", size_of::<Batch>()),
        ("HEAD_BYTES", size_of::<Head>()),
        ("CONV_BYTES", size_of::<Conv>()),
        ("MAX_CANDIDATES", limits::CANDIDATES),
        ("MAX_EXTRAS", limits::EXTRAS),
        ("PAD_LEVEL", PAD_LEVEL as usize),
    ];
    common.into_iter().map(|(name, value)| (name, value as u32)).chain(more.iter().copied()).collect()
}

/// A source, its own macros, and a kernel's name.
pub type Variant = (Source, Vec<(&'static str, u32)>, &'static CStr);

/// Where kernels are loaded to, and cached.
#[derive(Clone)]
pub struct Device {
    /// For TensorRT, a primary context: no other kind has green ones.
    pub gpu: Arc<Gpu>,
    pub cache: Cache,
}

impl Device {
    pub fn kernel(&self, source: Source, more: &[(&'static str, u32)], name: &CStr) -> Result<Kernel> {
        Kernel::load(&self.gpu, &self.cache, source, &defines(more), name)
    }

    /// Several kernels at once, since compiling one takes up to a second.
    pub fn kernels(&self, wanted: &[Variant]) -> Result<Vec<Kernel>> {
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                wanted.iter().map(|(source, more, name)| scope.spawn(|| self.kernel(*source, more, name))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    }
}

//! The CUDA driver, loaded at run time: contexts, memory, streams and kernels.
//!
//! Every call makes its context current for its own duration only, so a caller's context is left as it was.

mod context;
mod kernel;
mod memory;
mod stream;

pub use context::{Current, Gpu, wait_for_default_stream};
pub use kernel::{Kernel, Source, compile, nvrtc_version};
pub use memory::{DeviceBuffer, PinnedBuffer};
pub use stream::{Graph, Stream, Wait};

use cudarc::driver::sys::CUresult;

/// Turns a driver status into an error that says what was being done.
fn check(status: CUresult, action: &str) -> anyhow::Result<()> {
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => anyhow::bail!(
            "out of GPU memory while {action}; free some, or lower max-batch-size, input-size or the number of streams"
        ),
        _ => anyhow::bail!("CUDA failed while {action}: {status:?}"),
    }
}

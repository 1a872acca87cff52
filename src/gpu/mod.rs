//! The CUDA driver, loaded at run time: contexts, memory, streams, kernels and graphs.
//!
//! Every call makes its context current for its own duration only, so a caller's context is left as it was.

mod context;
mod graph;
mod kernel;
mod memory;
mod seclusion;
mod stream;

pub use context::{Current, Gpu, wait_for_default_stream};
pub use graph::Graph;
pub use kernel::{Kernel, Source, compile, nvrtc_version};
pub use memory::{DeviceBuffer, PinnedBuffer};
pub use seclusion::secluded;
pub use stream::{Stream, Wait};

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

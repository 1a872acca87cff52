//! Contexts that nobody else synchronises.
//!
//! A decoder synchronises its whole context when it starts or stops, and so may an application. That spoils a graph
//! that another thread is recording in the same context, and can crash the driver. TensorRT records too, as it loads.
//! A green context shares the primary one's memory and kernels, but its recordings are out of that reach.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::{Arc, Once};

use anyhow::{Result, ensure};
use cudarc::driver::sys;
use once_cell::sync::Lazy;
use parking_lot::Mutex;

use super::{Gpu, Stream};

/// The first driver with green contexts: CUDA 12.4.
const HAS_GREEN_CONTEXTS: u32 = 12_040;

/// For each device, a stream in each green context that no thread is in. CUDA allows one thread at a time.
static IDLE: Lazy<Mutex<HashMap<u32, Vec<Stream>>>> = Lazy::new(Mutex::default);

/// Runs `work` with a green context current that no other thread is in, and gives it a stream there.
///
/// Where the driver has no green context to give, `primary` stands in.
pub fn secluded<T>(primary: &Arc<Gpu>, work: impl FnOnce(&Stream) -> T) -> Result<T> {
    let run = |stream: &Stream| stream.gpu().enter().map(|_current| work(stream));
    let idle = IDLE.lock().entry(primary.ordinal).or_default().pop();
    match idle.map_or_else(|| Stream::new(&green_context(primary)?), Ok) {
        Ok(stream) => {
            let done = run(&stream);
            IDLE.lock().entry(primary.ordinal).or_default().push(stream);
            done
        }
        Err(error) => {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| log::warn!("CUDA gives no green context: {error:#}"));
            run(&Stream::new(primary)?)
        }
    }
}

/// Owns a `CUgreenCtx`.
struct Green(usize);

impl Drop for Green {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and each stream in the context holds it through its `Gpu`.
        unsafe { sys::cuGreenCtxDestroy(self.0 as sys::CUgreenCtx) };
    }
}

/// One that has every multiprocessor.
fn green_context(primary: &Gpu) -> Result<Arc<Gpu>> {
    const ACTION: &str = "making a green context";
    ensure!(primary.driver_version()? >= HAS_GREEN_CONTEXTS, "install NVIDIA's driver 550 or later");
    let (device, kind) = (primary.ordinal as i32, sys::CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM);
    let flags = sys::CUgreenCtxCreate_flags::CU_GREEN_CTX_DEFAULT_STREAM as u32;
    let mut whole = MaybeUninit::zeroed();
    let (mut description, mut green, mut context) = (null_mut(), null_mut(), null_mut());
    // SAFETY: the pointers are to locals, each call takes what the last one wrote, and `owner` keeps the context.
    unsafe {
        primary.call(ACTION, || sys::cuDeviceGetDevResource(device, whole.as_mut_ptr(), kind))?;
        primary.call(ACTION, || sys::cuDevResourceGenerateDesc(&mut description, whole.as_mut_ptr(), 1))?;
        primary.call(ACTION, || sys::cuGreenCtxCreate(&mut green, description, device, flags))?;
        let owner = Green(green as usize);
        primary.call(ACTION, || sys::cuCtxFromGreenCtx(&mut context, green))?;
        Gpu::adopt(context.cast(), owner)
    }
}

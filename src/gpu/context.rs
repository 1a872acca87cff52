//! A CUDA context and the facts about its device.

use std::any::Any;
use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::{Arc, Weak};

use anyhow::{Result, ensure};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use once_cell::sync::{Lazy, OnceCell};
use parking_lot::Mutex;

use super::check;

/// One CUDA context. There is one `Gpu` for each, so `Arc::ptr_eq` compares contexts.
pub struct Gpu {
    context: usize,
    pub ordinal: u32,
    pub name: String,
    /// 90 for Hopper.
    pub capability: u32,
    pub multiprocessors: u32,
    /// Loaded modules by the name of their source.
    pub(super) modules: Mutex<HashMap<String, usize>>,
    _owner: Box<dyn Any + Send + Sync>,
}

static CONTEXTS: Lazy<Mutex<HashMap<usize, Weak<Gpu>>>> = Lazy::new(Mutex::default);
/// Primary contexts stay for the life of the process: making one again takes most of a second.
static PRIMARY: Lazy<Mutex<HashMap<u32, Arc<Gpu>>>> = Lazy::new(Mutex::default);

impl Gpu {
    /// The number of NVIDIA GPUs: 0 with no driver, an error with a driver that does not work.
    pub fn count() -> Result<u32> {
        static COUNT: OnceCell<u32> = OnceCell::new();
        // SAFETY: the library is probed before any call into it, and the pointer is to a local.
        let count = COUNT.get_or_try_init(|| unsafe {
            if !sys::is_culib_present() {
                return Ok(0);
            }
            match sys::cuInit(0) {
                CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY => return Ok(0),
                status => check(status, "starting the NVIDIA driver (check nvidia-smi, or set backend=cpu)")?,
            }
            let mut count = 0;
            check(sys::cuDeviceGetCount(&mut count), "counting GPUs")?;
            anyhow::Ok(count as u32)
        });
        count.copied()
    }

    /// The newest CUDA that the driver runs, as 13000 for 13.0.
    pub fn driver_version(&self) -> Result<u32> {
        let mut version = 0;
        // SAFETY: a `Gpu` exists, so the driver is loaded; the pointer is to a local.
        check(unsafe { sys::cuDriverGetVersion(&mut version) }, "reading the driver's version")?;
        Ok(version as u32)
    }

    /// The primary context of a device.
    pub fn primary(ordinal: u32) -> Result<Arc<Self>> {
        let count = Self::count()?;
        ensure!(
            count > 0,
            "there is no NVIDIA GPU or driver; install the driver, or use backend=cpu with an ONNX model"
        );
        ensure!(ordinal < count, "there is no GPU {ordinal}; set cuda-device-id to a number below {count}");
        let mut primary = PRIMARY.lock();
        if let Some(gpu) = primary.get(&ordinal) {
            return Ok(gpu.clone());
        }
        let (mut device, mut context) = (0, null_mut());
        // SAFETY: the driver is initialised, and the retained context is never released.
        let gpu = unsafe {
            check(sys::cuDeviceGet(&mut device, ordinal as i32), "opening the GPU")?;
            check(sys::cuDevicePrimaryCtxRetain(&mut context, device), "creating a context")?;
            Self::adopt(context.cast(), ())?
        };
        primary.insert(ordinal, gpu.clone());
        Ok(gpu)
    }

    /// Uses a context that someone else made.
    ///
    /// # Safety
    /// `context` is a `CUcontext` that lives as long as `owner`.
    pub unsafe fn adopt(context: *mut c_void, owner: impl Any + Send + Sync) -> Result<Arc<Self>> {
        ensure!(Self::count()? > 0, "there is no NVIDIA GPU");
        let mut contexts = CONTEXTS.lock();
        contexts.retain(|_, gpu| gpu.strong_count() > 0);
        if let Some(gpu) = contexts.get(&(context as usize)).and_then(Weak::upgrade) {
            return Ok(gpu);
        }
        let _current = Current::push(context as usize)?;
        let (mut device, mut name) = (0, [0u8; 256]);
        // SAFETY: the context is current, and the driver writes no more than the length that it is given.
        unsafe {
            check(sys::cuCtxGetDevice(&mut device), "finding a context's GPU")?;
            check(sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device), "naming the GPU")?;
        }
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the device is valid and the pointer is to a local.
            check(unsafe { sys::cuDeviceGetAttribute(&mut value, attribute, device) }, "describing the GPU")?;
            anyhow::Ok(value as u32)
        };
        let gpu = Arc::new(Self {
            context: context as usize,
            ordinal: device as u32,
            name: CStr::from_bytes_until_nul(&name)?.to_string_lossy().into_owned(),
            capability: attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? * 10
                + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            modules: Mutex::default(),
            _owner: Box::new(owner),
        });
        contexts.insert(context as usize, Arc::downgrade(&gpu));
        Ok(gpu)
    }

    /// The `CUcontext`.
    pub fn raw(&self) -> *mut c_void {
        self.context as *mut c_void
    }

    /// Makes this context current on this thread until the guard is dropped.
    pub fn enter(&self) -> Result<Current> {
        Current::push(self.context)
    }

    /// Free and total bytes of the device's memory.
    pub fn memory(&self) -> Result<(usize, usize)> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to locals.
        self.call("measuring free memory", || unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) })?;
        Ok((free, total))
    }

    /// Whether kernels in this context can read at an address that another context allocated.
    pub fn reaches(&self, address: u64) -> bool {
        let (mut here, attribute) = (0u64, sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER);
        // SAFETY: this attribute is an address, and the pointer is to a local.
        let find = || unsafe { sys::cuPointerGetAttribute((&raw mut here).cast(), attribute, address) };
        self.call("finding an address", find).is_ok() && here == address
    }

    /// Makes one driver call with this context current.
    pub(super) fn call(&self, action: &str, call: impl FnOnce() -> CUresult) -> Result<()> {
        let _current = self.enter()?;
        check(call(), action)
    }

    /// Like `call`, for destructors. They fail only after a fault, which has been reported already.
    pub(super) fn release(&self, call: impl FnOnce() -> CUresult) {
        if let Err(error) = self.call("releasing a resource", call) {
            log::debug!("{error}");
        }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        for module in std::mem::take(self.modules.get_mut()).into_values() {
            // SAFETY: every kernel holds the `Gpu`, so none of this module is left.
            self.release(|| unsafe { sys::cuModuleUnload(module as sys::CUmodule) });
        }
    }
}

/// # Safety
/// `context` is a live `CUcontext`.
pub unsafe fn wait_for_default_stream(context: *mut c_void) -> Result<()> {
    let _current = Current::push(context as usize)?;
    // SAFETY: a context is current, and the null stream is its default one.
    check(unsafe { sys::cuStreamSynchronize(null_mut()) }, "waiting for a frame")
}

/// Keeps a context current on the thread that made the guard.
pub struct Current(PhantomData<*const ()>);

impl Current {
    fn push(context: usize) -> Result<Self> {
        // SAFETY: callers pass the handle of a live context.
        check(unsafe { sys::cuCtxPushCurrent_v2(context as sys::CUcontext) }, "entering the context")?;
        Ok(Self(PhantomData))
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: this undoes the guard's own push, on the same thread since the guard is not `Send`.
        unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
    }
}

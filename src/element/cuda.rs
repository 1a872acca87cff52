//! GStreamer's CUDA memory and contexts (`libgstcuda`, 1.24 and later), which has no Rust bindings.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use glib::ffi::gboolean;
use glib::translate::{from_glib_full, from_glib_none};
use gst::ffi::{GstBufferPool, GstContext, GstMemory, GstObject};
use gst::prelude::*;
use once_cell::sync::Lazy;
use parking_lot::Mutex;

use crate::gpu::{self, Gpu};
use crate::publish::sibling::{self, function};

pub const CAPS_FEATURE: &str = "memory:CUDAMemory";
pub(super) const CONTEXT_TYPE: &str = "gst.cuda.context";
/// Without this flag, mapping CUDA memory downloads it.
pub(super) const MAP_CUDA: gst::ffi::GstMapFlags = gst::ffi::GST_MAP_FLAG_LAST << 1;

/// The public start of `GstCudaMemory`.
#[repr(C)]
struct CudaMemory {
    memory: GstMemory,
    context: *mut GstObject,
}

struct Api {
    is_cuda_memory: unsafe extern "C" fn(*const GstMemory) -> gboolean,
    sync_memory: unsafe extern "C" fn(*const CudaMemory),
    memory_stream: unsafe extern "C" fn(*const CudaMemory) -> *mut c_void,
    context_handle: unsafe extern "C" fn(*mut GstObject) -> *mut c_void,
    wrap_context: unsafe extern "C" fn(*mut c_void, i32) -> *mut GstObject,
    share_context: unsafe extern "C" fn(*mut GstObject) -> *mut GstContext,
    new_pool: unsafe extern "C" fn(*mut GstObject) -> *mut GstBufferPool,
}

static API: Lazy<Option<Api>> = Lazy::new(|| {
    Gpu::count().ok().filter(|&count| count > 0)?;
    let library = sibling::open("libgstcuda-1.0.so.0")?;
    // SAFETY: the types are the signatures in GStreamer's CUDA headers, and loading the driver comes first.
    unsafe {
        (function::<unsafe extern "C" fn() -> gboolean>(library, c"gst_cuda_load_library")?() != 0).then_some(())?;
        Some(Api {
            is_cuda_memory: function(library, c"gst_is_cuda_memory")?,
            sync_memory: function(library, c"gst_cuda_memory_sync")?,
            memory_stream: function(library, c"gst_cuda_memory_get_stream")?,
            context_handle: function(library, c"gst_cuda_context_get_handle")?,
            wrap_context: function(library, c"gst_cuda_context_new_wrapped")?,
            share_context: function(library, c"gst_context_new_cuda_context")?,
            new_pool: function(library, c"gst_cuda_buffer_pool_new")?,
        })
    }
});

/// Whether frames can stay in CUDA memory here.
pub fn is_available() -> bool {
    API.is_some()
}

fn cuda_memory(buffer: &gst::BufferRef) -> Option<(&'static Api, &CudaMemory)> {
    let memory = (buffer.n_memory() == 1).then(|| buffer.peek_memory(0))?;
    // The cheap test comes first, so that a pipeline in system memory never starts the driver for this.
    let api = memory.is_type("gst.cuda.memory").then(|| API.as_ref())??;
    // SAFETY: the memory lives as long as the buffer is borrowed, and is a `GstCudaMemory` if the library says so.
    unsafe { ((api.is_cuda_memory)(memory.as_ptr()) != 0).then(|| (api, &*memory.as_ptr().cast::<CudaMemory>())) }
}

/// Waits for the stream that is still using a buffer's CUDA memory, which mapping does not.
pub(super) fn wait_for_other_users(buffer: &gst::BufferRef) -> Result<()> {
    let Some((api, memory)) = cuda_memory(buffer) else { return Ok(()) };
    // SAFETY: it is CUDA memory and alive, and holds a reference to its context.
    unsafe {
        if (api.memory_stream)(memory).is_null() {
            // It belongs to the default stream, which GStreamer's streams keep in step with and ours do not.
            return gpu::wait_for_default_stream((api.context_handle)(memory.context));
        }
        (api.sync_memory)(memory);
    }
    Ok(())
}

/// A `GstCudaContext`.
#[derive(Clone)]
pub struct Context {
    api: &'static Api,
    object: gst::Object,
    pub gpu: Arc<Gpu>,
}

impl Context {
    /// # Safety
    /// `object` is a `GstCudaContext`.
    unsafe fn new(api: &'static Api, object: gst::Object) -> Result<Self> {
        // SAFETY: the caller's promise; the handle lives as long as the object.
        let gpu = unsafe { Gpu::adopt((api.context_handle)(object.as_ptr()), object.clone())? };
        Ok(Self { api, object, gpu })
    }

    /// A device's primary context. Detectors run there, and the GPU takes turns between contexts.
    pub fn primary(ordinal: u32) -> Result<Option<Self>> {
        static WRAPPED: Lazy<Mutex<HashMap<u32, Context>>> = Lazy::new(Mutex::default);
        let Some(api) = API.as_ref() else { return Ok(None) };
        let (gpu, mut wrapped) = (Gpu::primary(ordinal)?, WRAPPED.lock());
        if let Some(context) = wrapped.get(&ordinal) {
            return Ok(Some(context.clone()));
        }
        // SAFETY: the primary context is never released, a device's handle is its ordinal, and the new object is ours.
        let object: Option<gst::Object> = unsafe { from_glib_full((api.wrap_context)(gpu.raw(), ordinal as i32)) };
        let object = object.context("GStreamer cannot wrap the CUDA context")?;
        object.set_object_flags(gst::ObjectFlags::MAY_BE_LEAKED);
        Ok(Some(wrapped.entry(ordinal).or_insert(Self { api, object, gpu }).clone()))
    }

    /// The context in a `GstContext` of `CONTEXT_TYPE`.
    pub fn from_shared(shared: &gst::ContextRef) -> Result<Option<Self>> {
        let object = shared
            .structure()
            .get::<gst::Object>(CONTEXT_TYPE)
            .ok()
            .filter(|object| object.type_().name() == "GstCudaContext");
        // SAFETY: the object's type was checked.
        API.as_ref().zip(object).map(|(api, object)| unsafe { Self::new(api, object) }).transpose()
    }

    /// The context of a buffer in CUDA memory. `known` is kept, and not looked up again, while it is the one.
    pub fn of_buffer<'a>(buffer: &gst::BufferRef, known: &'a mut Option<Self>) -> Result<Option<&'a Self>> {
        let Some((api, memory)) = cuda_memory(buffer) else { return Ok(None) };
        if known.as_ref().is_none_or(|known| known.object.as_ptr() != memory.context) {
            // SAFETY: CUDA memory holds a reference to its `GstCudaContext`.
            *known = Some(unsafe { Self::new(api, from_glib_none(memory.context))? });
        }
        Ok(known.as_ref())
    }

    /// This context as elements pass it to each other.
    pub fn to_shared(&self) -> gst::Context {
        // SAFETY: the object is a `GstCudaContext`, and the result is ours.
        unsafe { from_glib_full((self.api.share_context)(self.object.as_ptr())) }
    }

    pub fn new_pool(&self) -> gst::BufferPool {
        // SAFETY: the object is a `GstCudaContext`, and the result is ours.
        unsafe { from_glib_full((self.api.new_pool)(self.object.as_ptr())) }
    }
}

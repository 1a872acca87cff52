//! TensorRT's engines and execution contexts.

use std::ffi::{CStr, CString, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context as _, Result, bail, ensure};
use parking_lot::Mutex;

use super::library::{Handle, Library, RawPort, attempt};
use crate::gpu::{Gpu, Stream, secluded};

/// The bytes that `call` hands to the receiver that it is given.
fn received(call: impl FnOnce(super::library::Receive, Handle) -> bool) -> Option<Vec<u8>> {
    unsafe extern "C" fn receive(receiver: Handle, bytes: *const u8, size: usize) {
        if size > 0 {
            // SAFETY: `receiver` is the vector below, and the shim passes a buffer that lasts for the call.
            unsafe { (*receiver.cast::<Vec<u8>>()).extend_from_slice(std::slice::from_raw_parts(bytes, size)) }
        }
    }
    let mut bytes = Vec::new();
    call(receive, (&raw mut bytes).cast()).then_some(bytes)
}

/// An engine's plan for an ONNX file. TensorRT-RTX needs no GPU for this, and then builds for every RTX card.
pub fn build(library: &Library, gpu: Option<&Arc<Gpu>>, onnx: &[u8], cancel: &AtomicBool) -> Result<Vec<u8>> {
    unsafe extern "C" fn cancelled(flag: *const c_void) -> bool {
        // SAFETY: `flag` is `cancel`, which outlives the build.
        unsafe { (*flag.cast::<AtomicBool>()).load(Ordering::Relaxed) }
    }
    library.check_builder()?;
    let flag = std::ptr::from_ref(cancel).cast();
    // SAFETY: the builder and the parser exist, and every pointer outlives the call.
    let call = |receive, receiver| unsafe {
        let (factories, for_current_gpu) = (&library.factories, gpu.is_some());
        (library.shim.build)(factories, onnx.as_ptr(), onnx.len(), for_current_gpu, cancelled, flag, receive, receiver)
    };
    let build = || attempt("build an engine", || received(call));
    gpu.map_or_else(build, |gpu| secluded(gpu, |_| build())?)
}

fn open(library: &Library, plan: &[u8]) -> Result<usize> {
    attempt("load the engine", || {
        // SAFETY: the plan outlives the call, and TensorRT copies what it keeps.
        let handle = unsafe { (library.shim.open_engine)(&library.factories, plan.as_ptr(), plan.len()) };
        (!handle.is_null()).then_some(handle as usize)
    })
}

/// Whether TensorRT loads a plan in the current CUDA context. With no GPU, this is as far as a runtime goes.
pub fn check_plan(library: &Library, plan: &[u8]) -> Result<()> {
    // SAFETY: the engine was just opened, and has no context.
    open(library, plan).map(|handle| unsafe { (library.shim.close_engine)(handle as Handle) })
}

pub struct Engine {
    library: &'static Library,
    gpu: Arc<Gpu>,
    /// Locked because the contexts share the engine's cache of kernels.
    handle: Mutex<usize>,
}

impl Engine {
    pub fn open(library: &'static Library, gpu: &Arc<Gpu>, plan: &[u8]) -> Result<Arc<Self>> {
        let handle = secluded(gpu, |_| open(library, plan))??;
        Ok(Arc::new(Self { library, gpu: gpu.clone(), handle: Mutex::new(handle) }))
    }

    /// Makes a call on the engine, in which TensorRT may record graphs of its own.
    fn with<T>(&self, call: impl FnOnce(Handle) -> T) -> Result<T> {
        let handle = self.handle.lock();
        secluded(&self.gpu, |_| call(*handle as Handle))
    }

    /// Gives TensorRT-RTX the kernels that it compiled before, and says whether it took them.
    pub fn load_kernels(&self, kernels: &[u8]) -> Result<bool> {
        // SAFETY: the engine is alive, and the bytes outlive the call.
        self.with(|engine| unsafe { (self.library.shim.load_kernels)(engine, kernels.as_ptr(), kernels.len()) })
    }

    /// The kernels that TensorRT-RTX has compiled for this engine's contexts.
    pub fn save_kernels(&self) -> Result<Option<Vec<u8>>> {
        self.with(|engine| {
            // SAFETY: the engine is alive.
            received(|receive, receiver| unsafe { (self.library.shim.save_kernels)(engine, receive, receiver) })
        })
    }

    /// The device memory that a context needs while it runs, and only then.
    pub fn scratch_bytes(&self) -> Result<usize> {
        // SAFETY: the engine is alive.
        self.with(|engine| unsafe { (self.library.shim.scratch_bytes)(engine) } as usize)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let _current = self.gpu.enter();
        // SAFETY: each context holds the engine, so none is left.
        unsafe { (self.library.shim.close_engine)(*self.handle.get_mut() as Handle) }
    }
}

#[derive(Clone, Debug)]
pub struct Port {
    pub name: CString,
    pub half: bool,
    pub shape: Vec<usize>,
}

impl Port {
    /// The bytes of one frame's share.
    pub fn frame_bytes(&self) -> usize {
        self.shape.iter().skip(1).product::<usize>() * if self.half { 2 } else { 4 }
    }
}

/// Runs an engine at one input shape, on one stream at a time.
pub struct Context {
    engine: Arc<Engine>,
    handle: usize,
    /// How many streams it needs for branches that run side by side. Its own would keep in step with the default one.
    side_streams: usize,
    pub input: Port,
    pub outputs: Vec<Port>,
}

impl Context {
    /// An engine with dynamic dimensions gets its least batch, and the width and height nearest to `size`.
    pub fn new(engine: &Arc<Engine>, size: Option<[u32; 2]>) -> Result<Self> {
        let shim = engine.library.shim;
        // SAFETY: the engine is alive.
        let side_streams = engine.with(|engine| unsafe { (shim.side_streams)(engine) })?.try_into()?;
        // SAFETY: the engine is alive.
        let open = |engine| Some(unsafe { (shim.open_context)(engine) } as usize).filter(|&handle| handle != 0);
        let handle = engine.with(|engine| attempt("create a context", || open(engine)))??;
        let input = Port { name: CString::default(), half: false, shape: Vec::new() };
        let mut context = Self { engine: engine.clone(), handle, side_streams, input, outputs: Vec::new() };
        let _current = engine.gpu.enter()?;

        let describe = |index: i32, extreme: i32| {
            let mut port = RawPort::default();
            // SAFETY: the context is alive.
            unsafe { (shim.describe_port)(handle as Handle, index, extreme, &mut port) }.then_some(port)
        };
        let ports = || (0..).map_while(|index| describe(index, -1));
        let inputs: Vec<(i32, RawPort)> = (0..).zip(ports()).filter(|(_, port)| port.is_input == 1).collect();
        let [(index, input)] = &inputs[..] else { bail!("it has {} inputs, and a YOLO model has one", inputs.len()) };
        if input.rank == 4 && input.dims.contains(&-1) {
            let profile = |extreme| describe(*index, extreme).map_or([0; 8], |port| port.dims);
            let (least, best, most) = (profile(0), profile(1), profile(2));
            let [width, height] = size.map_or([best[3], best[2]], |size| size.map(i64::from));
            let shape = [least[0], best[1], height.max(least[2]).min(most[2]), width.max(least[3]).min(most[3])];
            // SAFETY: the context is alive, and the name is its engine's.
            let set = || unsafe { (shim.set_input_shape)(handle as Handle, input.name, &shape) }.then_some(());
            engine.with(|_| attempt("set the input's shape", set))??;
        }
        for raw in ports() {
            let port = Self::read_port(&raw)?;
            if raw.is_input == 1 { context.input = port } else { context.outputs.push(port) }
        }
        Ok(context)
    }

    fn read_port(raw: &RawPort) -> Result<Port> {
        // SAFETY: the name is a C string that the engine owns.
        let name = unsafe { CStr::from_ptr(raw.name) }.to_owned();
        const REMEDY: &str = "use the ONNX file that `yolo export format=onnx` writes";
        ensure!(
            matches!(raw.element, 0 | 1) && raw.linear == 1,
            "the tensor {name:?} is not plain FP32 or FP16; {REMEDY}"
        );
        let dims = raw.dims.iter().take(raw.rank.max(0) as usize).map(|&dim| usize::try_from(dim).ok());
        let shape =
            dims.collect::<Option<_>>().with_context(|| format!("the tensor {name:?} has no fixed size; {REMEDY}"))?;
        Ok(Port { name, half: raw.element == 1, shape })
    }

    /// Queues one run.
    ///
    /// # Safety
    /// The addresses hold the input, each of `self.outputs`, and the engine's scratch bytes, until it has run.
    pub unsafe fn enqueue(
        &mut self,
        input: u64,
        outputs: &[u64],
        scratch: (u64, usize),
        stream: &Stream,
    ) -> Result<()> {
        // TensorRT-RTX fails unless the current context is the stream's.
        let (_current, shim, handle) = (stream.gpu().enter()?, self.engine.library.shim, self.handle as Handle);
        let mut ports = self.outputs.iter().zip(outputs.iter().copied()).chain([(&self.input, input)]);
        let mut sides = stream.sides(self.side_streams)?;
        // SAFETY: the context is alive and borrowed exclusively; the rest is the caller's promise.
        attempt("run the engine", || unsafe {
            let bound = ports.all(|(port, address)| (shim.set_address)(handle, port.name.as_ptr(), address));
            (bound
                && (shim.enqueue)(
                    handle,
                    scratch.0,
                    scratch.1 as i64,
                    stream.raw(),
                    sides.as_mut_ptr(),
                    sides.len() as i32,
                ))
            .then_some(())
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let _current = self.engine.gpu.enter();
        // SAFETY: this is the context's only owner, and its lane waits for each run.
        unsafe { (self.engine.library.shim.close_context)(self.handle as Handle) }
    }
}

//! Recordings of GPU work, which one call launches.

use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::sys::{self, CUgraphNodeType};

use super::{Gpu, Stream, check, secluded};

const ACTION: &str = "recording a CUDA graph";

pub struct Graph {
    gpu: Arc<Gpu>,
    graph: sys::CUgraphExec,
}

// SAFETY: a graph may be used from any thread, one at a time.
unsafe impl Send for Graph {}

impl Graph {
    /// Records what `queue` puts on the stream that it is given, without running it.
    pub fn record(primary: &Arc<Gpu>, queue: impl FnOnce(&Stream) -> Result<()>) -> Result<Self> {
        secluded(primary, |stream| {
            let green = stream.gpu();
            ensure!(!Arc::ptr_eq(green, primary), "there is no green context to record one in");
            // In the other modes, an allocation by a decoder's thread could spoil the recording, or fail because of it.
            let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
            let mut recording = null_mut();
            // SAFETY: the stream is alive.
            green.call(ACTION, || unsafe { sys::cuStreamBeginCapture_v2(stream.raw().cast(), mode) })?;
            let queued = queue(stream);
            // SAFETY: the stream is being captured, and the pointer is to a local.
            let ended = green.call(ACTION, || unsafe { sys::cuStreamEndCapture(stream.raw().cast(), &mut recording) });
            // SAFETY: the capture ended well, so `recording` is a graph.
            let made = queued.and(ended).and_then(|()| unsafe { Self::instantiate(primary, recording) });
            if !recording.is_null() {
                // SAFETY: an executable graph does not depend on the recording that it was made from.
                green.release(|| unsafe { sys::cuGraphDestroy(recording) });
            }
            made
        })?
    }

    /// Moves the kernels to the primary context first, since other threads will be in the green one.
    ///
    /// # Safety
    /// `recording` is a graph that no other thread uses.
    unsafe fn instantiate(primary: &Arc<Gpu>, recording: sys::CUgraph) -> Result<Self> {
        let (_current, mut count, mut graph) = (primary.enter()?, 0, null_mut());
        // SAFETY: the pointers are to locals, `nodes` has room for `count`, and `launch` is read once it is written.
        unsafe {
            check(sys::cuGraphGetNodes(recording, null_mut(), &mut count), ACTION)?;
            let mut nodes = vec![null_mut(); count];
            if count > 0 {
                check(sys::cuGraphGetNodes(recording, nodes.as_mut_ptr(), &mut count), ACTION)?;
            }
            for node in nodes {
                let (mut kind, mut launch) = (CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY, MaybeUninit::zeroed());
                check(sys::cuGraphNodeGetType(node, &mut kind), ACTION)?;
                if kind == CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL {
                    check(sys::cuGraphKernelNodeGetParams_v2(node, launch.as_mut_ptr()), ACTION)?;
                    // The header says that `func` overrides `ctx`. Driver 580 reads back the primary context after this.
                    let launch = sys::CUDA_KERNEL_NODE_PARAMS { ctx: primary.raw().cast(), ..launch.assume_init() };
                    check(sys::cuGraphKernelNodeSetParams_v2(node, &launch), ACTION)?;
                }
            }
            check(sys::cuGraphInstantiateWithFlags(&mut graph, recording, 0), ACTION)?;
        }
        Ok(Self { gpu: primary.clone(), graph })
    }

    /// Queues the recorded work.
    ///
    /// # Safety
    /// What it reaches is valid until it has run.
    pub unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        self.gpu.call("launching a CUDA graph", || unsafe { sys::cuGraphLaunch(self.graph, stream.raw().cast()) })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: this is the graph's only owner.
        self.gpu.release(|| unsafe { sys::cuGraphExecDestroy(self.graph) });
    }
}

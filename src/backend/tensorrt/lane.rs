//! One stream of batches: its memory, and a CUDA graph for each batch size.

use std::sync::Arc;

use anyhow::{Context as _, Result};

use super::arguments::Tensor;
use super::engine::Context;
use super::kernels::Device;
use super::plan::Plan;
use super::stages::{Packing, Stages};
use crate::backend::{Findings, Request};
use crate::cache::Key;
use crate::gpu::{DeviceBuffer, Graph, Stream, Wait, secluded};
use crate::model::head::View;

/// Batches up to this size finish so soon that waking a sleeping thread would show in the latency.
const SPINS_UP_TO: usize = 4;

/// Memory for batches up to one size. A lane's smaller batches use it too.
pub struct Workspace {
    stages: Stages,
    input: DeviceBuffer,
    /// In the order of the plan's outputs.
    outputs: Vec<DeviceBuffer>,
    /// The stem's maps, then TensorRT's, then the sparse branches' and the masks': each is done before the next.
    scratch: DeviceBuffer,
}

/// An execution context with the order of its outputs in the plan.
pub struct Runner {
    /// Names the engine and its GPU.
    pub key: Key,
    pub context: Context,
    /// For each of the plan's outputs, which of the context's it is.
    pub order: Vec<usize>,
    pub scratch_bytes: usize,
}

impl Runner {
    fn batch(&self) -> usize {
        self.context.input.shape[0]
    }
}

/// What a workspace must hold.
pub struct Room {
    slots: usize,
    scratch_bytes: usize,
}

impl Workspace {
    pub fn new(device: &Device, plan: &Plan, runner: &Runner, room: Room) -> Result<Self> {
        let (stream, slots, head) = (Stream::new(&device.gpu)?, room.slots, &plan.network.head);
        // The network also runs on a batch's empty slots, and is quickest on finite values.
        let cleared = |bytes: usize| {
            DeviceBuffer::new(&device.gpu, bytes).and_then(|buffer| stream.clear(&buffer).map(|()| buffer))
        };
        let after = plan.sparse.as_ref().map_or(0, |sparse| sparse.frame_bytes) + Stages::mask_bytes(head);
        let ours = after.max(plan.stem.as_ref().map_or(0, |stem| stem.frame_bytes));
        let outputs = runner.order.iter().map(|&port| cleared(slots * runner.context.outputs[port].frame_bytes()));
        Ok(Self {
            input: cleared(slots * runner.context.input.frame_bytes())?,
            outputs: outputs.collect::<Result<_>>()?,
            scratch: cleared(room.scratch_bytes.max(slots * ours))?,
            // Last, since it waits for the stream.
            stages: Stages::new(device, &stream, head, slots)?,
        })
    }

    /// Queues everything from the frames to their results.
    fn queue(&self, stream: &Stream, plan: &Plan, runner: &mut Runner) -> Result<()> {
        let (slots, stages, scratch) = (runner.batch(), &self.stages, self.scratch.address());
        let tensors: Vec<Tensor> = (self.outputs.iter().zip(&runner.order))
            .map(|(buffer, &port)| (buffer.address(), &runner.context.outputs[port]))
            .map(|(address, port)| Tensor { address, frame_bytes: port.frame_bytes(), half: port.half })
            .collect();
        let branches = plan.sparse.as_ref().map_or(&[][..], |sparse| &sparse.branches);
        let locate = |view: View| {
            if let Some((sparse, branch)) =
                plan.sparse.as_ref().zip(branches.iter().find(|branch| branch.output == view.output))
            {
                let (tensor, channels) = sparse.result(branch, scratch);
                return (View::channels_last(0, channels), tensor);
            }
            let position = view.output - branches.iter().filter(|branch| branch.output < view.output).count();
            let output = &plan.outputs[position];
            (if output.channels_last { View::channels_last(0, output.shape[0]) } else { view }, tensors[position])
        };
        let mask_logits = scratch + (slots * plan.sparse.as_ref().map_or(0, |sparse| sparse.frame_bytes)) as u64;
        let head = stages.head_arguments(locate, plan.sparse.is_some(), mask_logits);
        let features = branches.iter().map(|branch| {
            plan.outputs.iter().rposition(|output| output.tensor == branch.features.0).map(|at| tensors[at])
        });
        let features = features.collect::<Option<Vec<_>>>().context("a branch's features are not an output")?;

        let port = &runner.context.input;
        let (picture, packing) = match &plan.stem {
            Some(stem) => (Tensor { address: scratch, frame_bytes: stem.frame_bytes, half: true }, Packing::HalfQuads),
            None => (
                Tensor { address: self.input.address(), frame_bytes: port.frame_bytes(), half: port.half },
                if port.half { Packing::HalfPlanes } else { Packing::FloatPlanes },
            ),
        };
        let [width, height] = plan.network.size;
        let mut outputs = vec![0; runner.context.outputs.len()];
        runner.order.iter().zip(&tensors).for_each(|(&port, tensor)| outputs[port] = tensor.address);

        stages.queue_fetch(stream)?;
        // SAFETY: `new` sized every buffer for at least this batch, the engine's shapes were checked against the plan,
        // and the lane keeps the buffers, the plan and the frames until the work has run.
        unsafe {
            stages.queue_letterbox(
                stream,
                slots,
                picture,
                [width, height, plan.network.model.channels as u32],
                packing,
            )?;
            if let Some(stem) = &plan.stem {
                stem.queue(stream, stages.batch(), slots, scratch, self.input.address())?;
            }
            runner.context.enqueue(self.input.address(), &outputs, (scratch, self.scratch.size()), stream)?;
            stages.queue_candidates(stream, slots, &head)?;
            if let Some(sparse) = &plan.sparse {
                sparse.queue(stream, stages.batch(), &features, &stages.cell_lists(), scratch)?;
            }
            stages.queue_selection(stream, slots, &head)
        }
    }
}

/// One batch size.
struct Recording {
    /// With none, the work is launched step by step.
    graph: Option<Graph>,
    runner: Runner,
}

pub struct Lane {
    recordings: Vec<Recording>,
    workspace: Option<Workspace>,
    stream: Stream,
    plan: Arc<Plan>,
}

impl Lane {
    pub fn new(device: &Device, plan: Arc<Plan>) -> Result<Self> {
        Ok(Self { recordings: Vec::new(), workspace: None, stream: Stream::new(&device.gpu)?, plan })
    }

    /// The workspace that `add` needs for a runner, if the present one is too small.
    pub fn needed_for(&self, runner: &Runner) -> Option<Room> {
        let (slots, scratch_bytes) =
            self.workspace.as_ref().map_or((0, 0), |present| (present.stages.slots, present.scratch.size()));
        (slots < runner.batch() || scratch_bytes < runner.scratch_bytes)
            .then(|| Room { slots: slots.max(runner.batch()), scratch_bytes: scratch_bytes.max(runner.scratch_bytes) })
    }

    /// Adds a runner's batch size. With a `larger` workspace all sizes move to it, and the old one is returned. A
    /// failure leaves the lane as it was.
    pub fn add(&mut self, mut runner: Runner, mut larger: Option<Workspace>) -> Result<Option<Workspace>> {
        let workspace = larger.as_mut().or(self.workspace.as_mut()).context("the lane has no workspace")?;
        workspace.stages.describe(&[])?;
        // TensorRT finishes setting itself up in its first run, which cannot be recorded.
        secluded(self.stream.gpu(), |stream| {
            let queued = workspace.queue(stream, &self.plan, &mut runner);
            stream.wait(Wait::Sleep).and(queued)
        })??;
        if larger.is_some() {
            self.recordings.iter_mut().for_each(|recording| recording.graph = None);
        }
        let outgrown = larger.and_then(|larger| self.workspace.replace(larger));
        self.recordings.push(Recording { graph: None, runner });
        self.record();
        Ok(outgrown)
    }

    /// Records the missing graphs. An engine whose shapes depend on its data, as with NMS inside, gets none.
    fn record(&mut self) {
        let Some(workspace) = &self.workspace else { return };
        for Recording { graph, runner } in self.recordings.iter_mut().filter(|each| each.graph.is_none()) {
            *graph = Graph::record(self.stream.gpu(), |stream| workspace.queue(stream, &self.plan, runner))
                .inspect(|_| log::info!("recorded a CUDA graph for batches of {}", runner.batch()))
                .inspect_err(|error| log::warn!("running with no CUDA graph, which is slower: {error:#}"))
                .ok();
        }
    }

    /// Calls `meanwhile` when the work has been queued.
    pub fn run(&mut self, batch: usize, requests: &[Request], meanwhile: &dyn Fn()) -> Result<Vec<Findings>> {
        let recording = self.recordings.iter_mut().find(|each| each.runner.batch() == batch && requests.len() <= batch);
        let (Recording { graph, runner }, workspace) =
            recording.zip(self.workspace.as_mut()).context("that batch size is not prepared")?;
        loop {
            workspace.stages.describe(requests)?;
            let queued = match graph {
                // SAFETY: the lane holds all that the graph reaches, and the requests hold the frames past the wait.
                Some(graph) => unsafe { graph.launch(&self.stream) },
                None => workspace.queue(&self.stream, &self.plan, runner),
            };
            meanwhile();
            self.stream.wait(if batch <= SPINS_UP_TO { Wait::Spin } else { Wait::Sleep }).and(queued)?;
            if let Some(answers) = workspace.stages.answers(&self.stream, requests)? {
                return Ok(answers);
            }
        }
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        super::spares::keep(self.recordings.drain(..).map(|recording| recording.runner));
    }
}

//! The GPU backend: our kernels around a TensorRT engine, as one CUDA graph for each batch size.

pub mod arguments;
pub mod conv;
pub mod engine;
pub mod kernels;
mod lane;
mod library;
mod machine;
pub mod plan;
mod spares;
mod sparse;
pub mod stages;
mod stem;
mod stem_plan;
mod upload;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context as _, Result, ensure};
pub use kernels::Device;
pub use library::{Library, shims};
use parking_lot::Mutex;
pub use upload::Uploader;

use self::engine::{Context, Engine};
use self::lane::{Lane, Runner, Workspace};
use self::machine::Machine;
use self::plan::Plan;
use super::{Backend, Findings, Request};
use crate::cache::Key;
use crate::model::{Network, Program, Signature};

/// While one lane's results are read and another is filled, the third keeps the GPU busy.
const LANES: usize = 3;
pub const BATCH_SIZES: [usize; 5] = [1, 4, 16, 32, 64];
/// The most GPU memory that a lane takes for a batch size that nobody asked for.
const LANE_BYTES: usize = 768 << 20;
/// About what a lane needs for each input pixel of a model with `SMALL_MODEL_BYTES` of FP32 weights.
const BYTES_A_PIXEL: f64 = 28.0;
const SMALL_MODEL_BYTES: f64 = 13e6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Precision {
    #[default]
    Fp16,
    Fp32,
}

pub struct TensorRt {
    device: Device,
    library: &'static Library,
    lanes: Vec<Mutex<Lane>>,
    plan: Arc<Plan>,
    largest_batch: usize,
}

impl TensorRt {
    pub fn new(device: Device, network: Network, precision: Precision, max_batch: Option<usize>) -> Result<Self> {
        let largest_batch = max_batch.map_or_else(|| affordable_batch(&device, &network, precision), Ok)?;
        let plan = std::thread::scope(|scope| {
            // Compiled meanwhile. A failure comes again, and is reported, when a lane loads them.
            scope.spawn(|| {
                device.kernels(&[(kernels::LETTERBOX, vec![], c"fetch"), (kernels::DECODE, vec![], c"select_boxes")])
            });
            Plan::new(network, precision, Some(&device)).map(Arc::new)
        })?;
        let lanes = (0..LANES).map(|_| Lane::new(&device, plan.clone()).map(Mutex::new)).collect::<Result<_>>()?;
        Ok(Self { device, library: Library::get()?, lanes, plan, largest_batch })
    }

    /// The plan of a batch size's engine, built if it is not in the cache, and the names of its outputs.
    fn engine_plan(&self, batch: usize, cancel: &AtomicBool) -> Result<(bytes::Bytes, Option<Vec<String>>)> {
        if let Program::Engine(plan) = &self.plan.network.model.program {
            return Ok((plan.clone(), None));
        }
        let (onnx, names) = self.plan.onnx(batch)?;
        let plan =
            self.device.cache.get_or_make(Machine::new(&self.device.gpu, self.library)?.key("engine", &onnx), || {
                log::info!(
                    "building an engine for {:?} with {}",
                    self.plan.network.input_shape(batch),
                    self.library.name
                );
                engine::build(self.library, Some(&self.device.gpu), &onnx, cancel)
            });
        Ok((self.blame_quantisation(plan)?.into(), Some(names)))
    }

    /// Adds the likely cause and its remedy to a failure on a quantised model.
    fn blame_quantisation<T>(&self, result: Result<T>) -> Result<T> {
        match &self.plan.network.model.program {
            Program::Onnx { graph, .. } if graph.is_quantised() => result.with_context(|| {
                let name = &self.library.name;
                format!("{name} cannot build this quantised model; use its FP32 or FP16 export, or another TensorRT")
            }),
            _ => result,
        }
    }

    fn runner(&self, key: Key, engine: &Arc<Engine>, batch: usize, names: Option<&[String]>) -> Result<Runner> {
        let (network, context) = (&self.plan.network, Context::new(engine, Some(self.plan.network.size))?);
        let find = |name: &String| context.outputs.iter().position(|port| port.name.as_bytes() == name.as_bytes());
        let order: Vec<usize> = match names {
            Some(names) => names.iter().map(find).collect::<Option<_>>().context("the engine lacks an output")?,
            None => (0..context.outputs.len()).collect(),
        };
        let input =
            self.plan.stem.as_ref().map_or(network.input_shape(batch)[1..].to_vec(), |stem| stem.output_shape.to_vec());
        network.check_output(&context.input.shape, batch, &input)?;
        ensure!(
            order.len() == self.plan.outputs.len() && order.len() == context.outputs.len(),
            "the engine has other outputs"
        );
        for (&port, output) in order.iter().zip(&self.plan.outputs) {
            network.check_output(&context.outputs[port].shape, batch, &output.engine_shape())?;
        }
        Ok(Runner { key, context, order, scratch_bytes: engine.scratch_bytes()? })
    }
}

impl Backend for TensorRt {
    fn lanes(&self) -> usize {
        self.lanes.len()
    }

    fn batch_sizes(&self) -> Vec<usize> {
        match self.plan.network.model.fixed_batch {
            Some(batch) => vec![batch],
            None => {
                BATCH_SIZES.into_iter().filter(|&size| size < self.largest_batch).chain([self.largest_batch]).collect()
            }
        }
    }

    fn prepare(&self, batch: usize, cancel: &AtomicBool) -> Result<()> {
        ensure!(!cancel.load(Ordering::Relaxed), "the build was cancelled");
        let (plan, names) = self.engine_plan(batch, cancel)?;
        ensure!(!cancel.load(Ordering::Relaxed), "the build was cancelled");
        let key = Key::new(&[&plan, &self.device.gpu.ordinal.to_le_bytes()]);
        let spares: Vec<Runner> = self.lanes.iter().map_while(|_| spares::take(key)).collect();
        let runners = match LANES - spares.len() {
            0 => Ok(Vec::new()),
            missing => with_engine(&self.device, &plan, |engine| {
                (0..missing).map(|_| self.runner(key, engine, batch, names.as_deref())).collect()
            }),
        };
        let runners = self.blame_quantisation(runners)?;
        for (lane, runner) in self.lanes.iter().zip(spares.into_iter().chain(runners)) {
            let needed = lane.lock().needed_for(&runner);
            let workspace = needed.map(|room| Workspace::new(&self.device, &self.plan, &runner, room)).transpose()?;
            // Freeing waits for the GPU, so the lane is unlocked first.
            let outgrown = lane.lock().add(runner, workspace)?;
            drop(outgrown);
        }
        Ok(())
    }

    fn run(&self, batch: usize, requests: &[Request]) -> Result<Vec<Findings>> {
        self.run_and(batch, requests, &|| {})
    }

    fn run_and(&self, batch: usize, requests: &[Request], meanwhile: &dyn Fn()) -> Result<Vec<Findings>> {
        // The first lanes ran last, so their memory is still in the caches. One may be busy adding a batch size.
        let free = self.lanes.iter().find_map(Mutex::try_lock);
        free.unwrap_or_else(|| self.lanes[0].lock()).run(batch, requests, meanwhile)
    }
}

/// The shapes of an engine file.
pub fn inspect(device: &Device, plan: &[u8], size: Option<[u32; 2]>) -> Result<Signature> {
    let context = with_engine(device, plan, |engine| Context::new(engine, size)).context(
        "an engine file runs only on the TensorRT release and the kind of GPU that built it; use the ONNX file instead",
    )?;
    Ok(Signature {
        input: context.input.shape.clone(),
        outputs: context.outputs.iter().map(|port| port.shape.clone()).collect(),
    })
}

/// Opens an engine for `make_contexts`, and keeps the kernels that TensorRT-RTX compiles meanwhile in the cache.
pub fn with_engine<T>(
    device: &Device,
    plan: &[u8],
    make_contexts: impl FnOnce(&Arc<Engine>) -> Result<T>,
) -> Result<T> {
    let library = Library::get()?;
    let key = Machine::new(&device.gpu, library)?.key("kernels", plan);
    let engine = Engine::open(library, &device.gpu, plan)?;
    let loaded = device.cache.get(key).map_or(Ok(false), |kernels| engine.load_kernels(&kernels))?;
    let contexts = make_contexts(&engine)?;
    if !loaded && let Some(kernels) = engine.save_kernels()? {
        device.cache.put(key, &kernels);
    }
    Ok(contexts)
}

/// The largest of the usual batch sizes that leaves most of the GPU's memory to others.
fn affordable_batch(device: &Device, network: &Network, precision: Precision) -> Result<usize> {
    let weights: usize = match &network.model.program {
        Program::Onnx { graph, .. } => graph.constants.iter().map(|tensor| tensor.raw.len()).sum(),
        Program::Engine(plan) => plan.len(),
    };
    // A model's maps widen with the square root of its weights.
    let width =
        (weights as f64 / SMALL_MODEL_BYTES).sqrt().max(1.0) * if precision == Precision::Fp32 { 2.0 } else { 1.0 };
    let frame_bytes = (f64::from(network.size[0] * network.size[1]) * BYTES_A_PIXEL * width) as usize;
    let budget = LANE_BYTES.min(device.gpu.memory()?.0 / (4 * LANES));
    Ok(BATCH_SIZES.into_iter().rfind(|size| size * frame_bytes <= budget).unwrap_or(1))
}

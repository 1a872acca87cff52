//! Shared detectors. Streams that run the same network on the same device share one, and are batched by it.
//!
//! A detector has a thread for each of its backend's lanes. A lane that is free takes whatever is waiting, first come
//! first served, and never waits for a batch to fill. Each stream has only a few frames in flight, so none starves.

mod background;
mod batching;
mod lanes;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use once_cell::sync::Lazy;
use parking_lot::Mutex;

use self::lanes::Shared;
pub use self::lanes::guarded;
use crate::backend::cpu::Cpu;
use crate::backend::tensorrt::{Device, Precision, TensorRt};
use crate::backend::{Backend, Findings, Request};
use crate::model::{Model, Network};

/// Where a network runs.
#[derive(Clone)]
pub enum Target {
    Cpu,
    Gpu { device: Device, precision: Precision, max_batch: Option<usize> },
}

impl Target {
    pub fn backend(&self, network: Network) -> Result<Arc<dyn Backend>> {
        Ok(match self {
            Self::Cpu => Arc::new(Cpu::new(network)?),
            Self::Gpu { device, precision, max_batch } => {
                Arc::new(TensorRt::new(device.clone(), network, *precision, *max_batch)?)
            }
        })
    }
}

/// An error that many frames share.
pub type Failure = Arc<anyhow::Error>;

pub struct Outcome {
    pub findings: Result<Findings, Failure>,
    /// How many frames ran together with this one, itself included.
    pub batch: usize,
    pub finished: Instant,
}

/// Takes a stream's outcomes. It is called on a lane's thread, so it must not block.
pub trait Receiver: Send + Sync {
    fn receive(&self, ticket: u64, outcome: Outcome);

    /// Says that an outcome is due within this time, so that whoever will take it can be awake.
    fn expect(&self, _within: Duration) {}
}

pub struct Job {
    /// Dropped before the outcome is received.
    pub request: Request,
    pub receiver: Arc<dyn Receiver>,
    pub ticket: u64,
}

pub struct Detector(Arc<Shared>);

#[derive(PartialEq, Eq, Hash)]
struct Key {
    model: blake3::Hash,
    size: [u32; 2],
    /// The GPU, the precision and the largest batch.
    gpu: Option<(u32, Precision, Option<usize>)>,
}

impl Detector {
    /// The detector for a model at an input size. A new one gets ready in the background.
    pub fn shared(model: &Arc<Model>, size: [u32; 2], target: &Target) -> Arc<Self> {
        static DETECTORS: Lazy<Mutex<HashMap<Key, Weak<Detector>>>> = Lazy::new(Mutex::default);
        let gpu = match target {
            Target::Cpu => None,
            Target::Gpu { device, precision, max_batch } => Some((device.gpu.ordinal, *precision, *max_batch)),
        };
        let mut detectors = DETECTORS.lock();
        detectors.retain(|_, detector| detector.strong_count() > 0);
        let known = detectors.entry(Key { model: model.identity, size, gpu }).or_default();
        known.upgrade().filter(|detector| detector.is_ready().is_ok()).unwrap_or_else(|| {
            let (model, target) = (model.clone(), target.clone());
            let detector = Self::new(move || target.backend(Network::new(model, size)?));
            *known = Arc::downgrade(&detector);
            detector
        })
    }

    /// A detector that nobody else finds.
    pub fn new(make_backend: impl FnOnce() -> Result<Arc<dyn Backend>> + Send + 'static) -> Arc<Self> {
        Arc::new(Self(Shared::start(make_backend)))
    }

    /// Whether frames run at once, rather than after a build; or why they never will.
    pub fn is_ready(&self) -> Result<bool, Failure> {
        self.0.is_ready()
    }

    /// How many frames each stream should have in flight so that together they keep every lane full.
    pub fn depth(&self) -> usize {
        self.0.share().clamp(3, 32)
    }

    /// Queues a frame. Its receiver gets exactly one outcome, unless it withdraws first.
    pub fn submit(&self, job: Job) {
        self.0.submit(job, false);
    }

    /// Like `submit`, for a live frame. If the detector is idle and quick, this thread runs it, sparing a wake-up.
    pub fn submit_urgent(&self, job: Job) {
        self.0.submit(job, true);
    }

    /// Drops a receiver's frames that have not started.
    pub fn withdraw(&self, receiver: &Arc<dyn Receiver>) {
        self.0.withdraw(receiver);
    }
}

impl Drop for Detector {
    fn drop(&mut self) {
        self.0.close();
    }
}

//! A detector's queue and the threads that work on it.

use std::collections::{HashSet, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::{Condvar, Mutex};

use super::batching::Batching;
use super::{Failure, Job, Outcome, Receiver, background};
use crate::backend::Backend;

/// A stream counts as active until this many frames have come from others.
const WINDOW_FRAMES: usize = 1024;

#[derive(Default)]
struct State {
    waiting: VecDeque<Job>,
    batching: Batching,
    failure: Option<Failure>,
    lanes: Vec<JoinHandle<()>>,
    builder: Option<JoinHandle<()>>,
    is_building: bool,
    /// The streams that sent the frames of the last window, and those of this one so far with their number.
    earlier_streams: usize,
    streams: HashSet<usize>,
    window_frames: usize,
}

#[derive(Default)]
pub struct Shared {
    state: Mutex<State>,
    work: Condvar,
    closed: AtomicBool,
    /// Frames that the lanes hold at their fullest, and one batch more; 0 until they run, and after a failure.
    capacity: AtomicUsize,
    /// Streams that have sent frames lately. A silent one takes no share of the capacity.
    active_streams: AtomicUsize,
}

/// Runs `work`, and turns a panic into an error that reaches the pipelines.
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        Err(anyhow!("internal error, please report it: {}", cause.unwrap_or("a worker panicked")))
    })
}

impl Shared {
    pub fn start(make_backend: impl FnOnce() -> Result<Arc<dyn Backend>> + Send + 'static) -> Arc<Self> {
        let this = Arc::new(Self::default());
        let prepare = |this: &Arc<Self>| {
            let backend = make_backend()?;
            backend.prepare(backend.batch_sizes()[0], &this.closed)?;
            Ok(backend)
        };
        let started =
            this.build(&mut this.state.lock(), prepare, |this, state, backend| this.start_lanes(state, &backend?));
        started.unwrap_or_else(|error| this.fail(error.into()));
        this
    }

    /// Runs `work` on a thread of its own, then `finish` with the state locked, unless the detector has closed.
    fn build<T>(
        self: &Arc<Self>,
        state: &mut State,
        work: impl FnOnce(&Arc<Self>) -> Result<T> + Send + 'static,
        finish: impl FnOnce(&Arc<Self>, &mut State, Result<T>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let this = self.clone();
        let builder = thread::Builder::new().name("yolov8trt-build".into()).spawn(move || {
            let built = guarded(|| work(&this));
            let mut state = this.state.lock();
            state.is_building = false;
            if !this.closed.load(Ordering::Relaxed) {
                let finished = finish(&this, &mut state, built);
                drop(state);
                finished.unwrap_or_else(|error| this.fail(error.into()));
            }
        });
        (state.builder, state.is_building) = (Some(builder.context("cannot start a thread")?), true);
        Ok(())
    }

    fn start_lanes(self: &Arc<Self>, state: &mut State, backend: &Arc<dyn Backend>) -> Result<()> {
        let sizes = backend.batch_sizes();
        let capacity = (backend.lanes() + 1) * sizes[sizes.len() - 1];
        state.batching = Batching::new(sizes);
        for lane in 0..backend.lanes() {
            let (this, backend) = (self.clone(), backend.clone());
            let thread = thread::Builder::new().name("yolov8trt-lane".into()).spawn(move || this.serve(&backend, lane));
            state.lanes.push(thread.context("cannot start a thread")?);
        }
        self.capacity.store(capacity, Ordering::Release);
        Ok(())
    }

    fn serve(self: &Arc<Self>, backend: &Arc<dyn Backend>, lane: usize) {
        let (mut requests, mut receivers) = (Vec::new(), Vec::new());
        loop {
            let mut state = self.state.lock();
            self.work.wait_while(&mut state, |state| state.waiting.is_empty() && !self.closed.load(Ordering::Relaxed));
            if self.closed.load(Ordering::Relaxed) {
                return;
            }
            let waiting = state.waiting.len();
            let (size, to_build) = state.batching.choose(waiting);
            for job in state.waiting.drain(..waiting.min(size)) {
                requests.push(job.request);
                receivers.push((job.receiver, job.ticket));
            }
            if let Some(size) = to_build {
                self.build_size(&mut state, backend.clone(), size);
            }
            drop(state);
            if waiting > size {
                self.work.notify_one();
            }

            let batch = requests.len();
            let answers = guarded(|| {
                let answers = backend.run(lane, size, &requests)?;
                ensure!(answers.len() == batch, "internal error, please report it: a frame has no answer");
                Ok(answers)
            });
            // The frames are released first, so that their buffers are writable when the metadata is attached.
            requests.clear();
            let finished = Instant::now();
            match answers.map_err(Arc::new) {
                Ok(answers) => (receivers.drain(..).zip(answers)).for_each(|((receiver, ticket), answer)| {
                    receiver.receive(ticket, Outcome { answer: Ok(answer), batch, finished })
                }),
                Err(failure) => {
                    self.fail(failure.clone());
                    for (receiver, ticket) in receivers.drain(..) {
                        receiver.receive(ticket, Outcome { answer: Err(failure.clone()), batch, finished });
                    }
                }
            }
        }
    }

    /// A larger batch is only ever quicker, so failing to build one is no failure of the detector.
    fn build_size(self: &Arc<Self>, state: &mut State, backend: Arc<dyn Backend>, size: usize) {
        let finish = move |state: &mut State, built: Result<()>| {
            state
                .batching
                .finish_build(built.inspect_err(|error| log::warn!("no batches of {size}: {error:#}")).is_ok());
        };
        let prepare = move |this: &Arc<Self>| backend.prepare(size, &this.closed);
        let finish_built = move |_: &Arc<Self>, state: &mut State, built| {
            finish(state, built);
            Ok(())
        };
        if let Err(error) = self.build(state, prepare, finish_built) {
            finish(state, Err(error));
        }
    }

    /// Fails the waiting frames and all later ones.
    fn fail(&self, failure: Failure) {
        let mut state = self.state.lock();
        state.failure.get_or_insert(failure);
        self.capacity.store(0, Ordering::Release);
        let waiting = std::mem::take(&mut state.waiting);
        drop(state);
        waiting.into_iter().for_each(|job| self.submit(job));
    }

    /// Each active stream's share of the capacity.
    pub fn share(&self) -> usize {
        self.capacity() / self.active_streams.load(Ordering::Relaxed).max(1)
    }

    fn capacity(&self) -> usize {
        self.capacity.load(Ordering::Acquire)
    }

    pub fn is_ready(&self) -> Result<bool, Failure> {
        if self.capacity() > 0 { Ok(true) } else { self.state.lock().failure.clone().map_or(Ok(false), Err) }
    }

    pub fn submit(&self, job: Job) {
        let mut state = self.state.lock();
        if let Some(failure) = state.failure.clone() {
            drop((state, job.request));
            return job
                .receiver
                .receive(job.ticket, Outcome { answer: Err(failure), batch: 0, finished: Instant::now() });
        }
        state.streams.insert(Arc::as_ptr(&job.receiver).addr());
        self.active_streams.store(state.earlier_streams.max(state.streams.len()), Ordering::Relaxed);
        state.window_frames += 1;
        if state.window_frames >= WINDOW_FRAMES {
            (state.earlier_streams, state.window_frames) = (state.streams.drain().count(), 0);
        }
        state.waiting.push_back(job);
        drop(state);
        self.work.notify_one();
    }

    pub fn withdraw(&self, receiver: &Arc<dyn Receiver>) {
        let mut state = self.state.lock();
        let (withdrawn, others): (VecDeque<_>, _) =
            state.waiting.drain(..).partition(|job| Arc::ptr_eq(&job.receiver, receiver));
        state.waiting = others;
        // Releasing a frame can run a buffer pool's code, which is not for under the lock.
        drop((state, withdrawn));
    }

    /// Ends the threads. A build that is under way is told to stop, and not waited for.
    pub fn close(&self) {
        let mut state = self.state.lock();
        self.closed.store(true, Ordering::Relaxed);
        let (mut threads, builder, is_building) =
            (std::mem::take(&mut state.lanes), state.builder.take(), state.is_building);
        drop(state);
        self.work.notify_all();
        match builder {
            Some(builder) if is_building => background::abandon(builder),
            finished => threads.extend(finished),
        }
        for thread in threads {
            // Their work is guarded, so there is no panic to pass on.
            let _ = thread.join();
        }
    }
}

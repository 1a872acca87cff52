//! A detector's queue and the threads that work on it.

use std::collections::{HashSet, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::batching::Batching;
use super::{Failure, Job, Outcome, Receiver, background};
use crate::backend::Backend;

/// A run this short takes about as long as waking two threads on an idle machine.
const BRIEF_RUN: Duration = Duration::from_millis(2);
/// A stream counts as active until this many frames have come from others.
const WINDOW_FRAMES: usize = 1024;

#[derive(Default)]
struct State {
    waiting: VecDeque<Job>,
    batching: Batching,
    failure: Option<Failure>,
    backend: Option<Arc<dyn Backend>>,
    busy_lanes: usize,
    /// How long the last batch took, if it was one frame.
    single_run: Option<Duration>,
    threads: Vec<JoinHandle<()>>,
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
        state.backend = Some(backend.clone());
        for _ in 0..backend.lanes() {
            let this = self.clone();
            let thread = thread::Builder::new().name("yolov8trt-lane".into()).spawn(move || this.serve());
            state.threads.push(thread.context("cannot start a thread")?);
        }
        self.capacity.store(capacity, Ordering::Release);
        Ok(())
    }

    fn serve(self: &Arc<Self>) {
        let mut state = self.state.lock();
        while !self.closed.load(Ordering::Relaxed) {
            if !self.run_batch(&mut state, false) {
                self.work.wait(&mut state);
            }
        }
    }

    /// Runs what is waiting on a free lane, with the state unlocked meanwhile. False if there is no work or no lane.
    fn run_batch(self: &Arc<Self>, state: &mut MutexGuard<State>, is_urgent: bool) -> bool {
        let waiting = state.waiting.len();
        let Some(backend) = state.backend.clone().filter(|backend| waiting > 0 && state.busy_lanes < backend.lanes())
        else {
            return false;
        };
        state.busy_lanes += 1;
        let (size, to_build) = state.batching.choose(waiting);
        let jobs = state.waiting.drain(..waiting.min(size));
        let (requests, receivers): (Vec<_>, Vec<_>) = jobs.map(|job| (job.request, (job.receiver, job.ticket))).unzip();
        if let Some(size) = to_build {
            self.build_size(state, backend.clone(), size);
        }
        let took = MutexGuard::unlocked(state, || {
            if waiting > size {
                self.work.notify_one();
            }
            let (batch, start) = (requests.len(), Instant::now());
            let answers = guarded(|| {
                let alert =
                    || receivers.iter().filter(|_| is_urgent).for_each(|(receiver, _)| receiver.expect(BRIEF_RUN));
                let answers = backend.run_and(size, &requests, &alert)?;
                ensure!(answers.len() == batch, "internal error, please report it: a frame has no answer");
                Ok(answers)
            });
            // The frames are released first, so that their buffers are writable when the metadata is attached.
            drop(requests);
            let finished = Instant::now();
            let answers = match answers.map_err(Arc::new).inspect_err(|failure| self.fail(failure.clone())) {
                Ok(answers) => answers.into_iter().map(Ok).collect(),
                Err(failure) => vec![Err(failure); batch],
            };
            for ((receiver, ticket), findings) in receivers.into_iter().zip(answers) {
                receiver.receive(ticket, Outcome { findings, batch, finished });
            }
            finished - start
        });
        state.busy_lanes -= 1;
        state.single_run = (size == 1).then_some(took);
        true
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
    fn fail(self: &Arc<Self>, failure: Failure) {
        let mut state = self.state.lock();
        state.failure.get_or_insert(failure);
        self.capacity.store(0, Ordering::Release);
        let waiting = std::mem::take(&mut state.waiting);
        drop(state);
        waiting.into_iter().for_each(|job| self.submit(job, false));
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

    pub fn submit(self: &Arc<Self>, job: Job, is_urgent: bool) {
        let mut state = self.state.lock();
        if let Some(failure) = state.failure.clone() {
            drop((state, job.request));
            return job
                .receiver
                .receive(job.ticket, Outcome { findings: Err(failure), batch: 0, finished: Instant::now() });
        }
        state.streams.insert(Arc::as_ptr(&job.receiver).addr());
        self.active_streams.store(state.earlier_streams.max(state.streams.len()), Ordering::Relaxed);
        state.window_frames += 1;
        if state.window_frames >= WINDOW_FRAMES {
            (state.earlier_streams, state.window_frames) = (state.streams.drain().count(), 0);
        }
        let is_idle = state.waiting.is_empty() && state.busy_lanes == 0;
        let runs_here = is_urgent && is_idle && state.single_run.is_some_and(|took| took < BRIEF_RUN);
        state.waiting.push_back(job);
        if runs_here {
            self.run_batch(&mut state, true);
        }
        if !state.waiting.is_empty() {
            drop(state);
            self.work.notify_one();
        }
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
            (std::mem::take(&mut state.threads), state.builder.take(), state.is_building);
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

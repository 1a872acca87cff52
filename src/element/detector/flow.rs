//! Keeps a stream's frames and events in order while their results are on the way, and hands them to the outputs' threads.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use gst::{FlowError, FlowSuccess};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::finisher::{Finished, Frame};
use super::outlets::{FlowResult, Item, Kind, Outlets, Parcel, Room};
use crate::scheduler::{Outcome, Receiver};

/// The most items that wait behind a frame whose result is on the way.
const MOST_PENDING: usize = 64;

/// Nothing tells an element that its pipeline has begun to preroll, so a thread that a backlog holds up looks again.
const LOOK_AGAIN: Duration = Duration::from_millis(50);

struct Pending {
    item: Item<Frame>,
    /// Set while the frame's result is on the way.
    ticket: Option<u64>,
}

#[derive(Default)]
struct State {
    pending: VecDeque<Pending>,
    next_ticket: u64,
    outlets: Outlets,
    finishing: bool,
    flushing: bool,
    failed: bool,
    ended: bool,
    is_live: bool,
    has_warned_of_stall: bool,
    has_rehearsed: bool,
    /// Until when a result is worth waiting for awake.
    expected_by: Option<Instant>,
}

/// What an output's thread does next.
#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
pub enum Work {
    Push(Parcel),
    /// Complete this frame, and give the result to `deliver`.
    Finish(Frame),
    /// A result is about to come, after a time of idleness.
    Rehearse,
    /// Say that a preroll cannot end.
    WarnOfStall,
}

/// The frames whose results are on the way.
pub struct Load {
    pub in_flight: usize,
    pub longest_wait: Duration,
}

#[derive(Default)]
pub struct Flow {
    state: Mutex<State>,
    /// Wakes the outputs' threads.
    work: Condvar,
    /// Wakes the sink pad's thread.
    room: Condvar,
    /// Set while `expected_by` has not been met, for a thread that waits with the state unlocked.
    is_expecting: AtomicBool,
}

impl State {
    fn in_flight(&self) -> usize {
        self.pending.iter().filter(|pending| pending.ticket.is_some()).count()
    }

    fn front_is_ready(&self) -> bool {
        self.pending.front().is_some_and(|pending| pending.ticket.is_none())
    }

    fn refusal(&self) -> Result<(), FlowError> {
        match (self.flushing, self.failed, self.ended) {
            (true, ..) => Err(FlowError::Flushing),
            (_, true, _) => Err(FlowError::Error),
            (.., true) => Err(FlowError::Eos),
            _ => Ok(()),
        }
    }
}

/// The sink pad's side.
impl Flow {
    /// Waits until another frame may come in. With `depth` frames here, only one that is skipped may.
    pub fn admit(&self, depth: usize, may_skip: bool) -> Result<Load, FlowError> {
        let mut state = self.state.lock();
        self.room.wait_while(&mut state, |state| {
            let stalled = state.pending.len() >= if state.front_is_ready() { depth } else { MOST_PENDING };
            state.refusal().is_ok() && (stalled || (!may_skip && state.in_flight() >= depth))
        });
        state.refusal()?;
        if let Err(flow) = state.outlets.combined_flow() {
            // Upstream knows now. If it goes on, each output is tried again.
            state.outlets.forget_flows();
            return Err(flow);
        }
        let oldest = state.pending.iter().find_map(|pending| match &pending.item {
            Item::Frame(frame) if pending.ticket.is_some() => Some(frame.arrived),
            _ => None,
        });
        Ok(Load {
            in_flight: state.in_flight(),
            longest_wait: oldest.as_ref().map_or(Duration::ZERO, Instant::elapsed),
        })
    }

    /// Queues a frame. With `awaits_result`, it and all behind it stay until the ticket's outcome is received.
    pub fn push_frame(&self, frame: Frame, awaits_result: bool) -> u64 {
        let mut state = self.state.lock();
        state.next_ticket += 1;
        let ticket = state.next_ticket;
        self.enqueue(state, Pending { item: Item::Frame(frame), ticket: awaits_result.then_some(ticket) });
        ticket
    }

    pub fn push_event(&self, event: gst::Event) -> FlowResult {
        let mut state = self.state.lock();
        self.room.wait_while(&mut state, |state| !state.flushing && state.pending.len() >= 2 * MOST_PENDING);
        let flow = if state.flushing { Err(FlowError::Flushing) } else { Ok(FlowSuccess::Ok) };
        match event.type_() {
            gst::EventType::Eos => state.ended = true,
            gst::EventType::StreamStart => state.ended = false,
            _ => {}
        }
        // What comes in during a flush is sorted out with the rest when it stops.
        self.enqueue(state, Pending { item: Item::Event(event), ticket: None });
        flow
    }

    fn enqueue(&self, mut state: MutexGuard<State>, pending: Pending) {
        state.pending.push_back(pending);
        if state.pending.len() == 1 && state.front_is_ready() {
            drop(state);
            self.work.notify_one();
        }
    }

    pub fn is_live(&self) -> bool {
        self.state.lock().is_live
    }

    pub fn set_live(&self, is_live: bool) {
        self.state.lock().is_live = is_live;
    }

    /// Waits until everything has left by the `src` pad, so that a query can follow it. False if the pad stays
    /// blocked in a preroll that needs more frames to end.
    pub fn drain(&self) -> Result<bool, FlowError> {
        let mut state = self.state.lock();
        while !state.flushing && (!state.pending.is_empty() || state.finishing || state.outlets.src_is_busy()) {
            let stands_still = self.room.wait_for(&mut state, LOOK_AGAIN).timed_out();
            if stands_still && state.pending.is_empty() && state.outlets.one_needs_frames_to_preroll() {
                return Ok(false);
            }
        }
        if state.flushing { Err(FlowError::Flushing) } else { Ok(true) }
    }

    /// Waits until no result is on the way, or for a flush.
    pub fn await_results(&self) {
        self.room.wait_while(&mut self.state.lock(), |state| !state.flushing && state.in_flight() > 0);
    }

    pub fn start_flush(&self) {
        self.state.lock().flushing = true;
        self.room.notify_all();
    }

    /// Waits for the outputs' threads to rest, and drops all that a flush ends. The flow stays shut until `resume`.
    pub fn discard(&self) {
        let mut state = self.state.lock();
        state.flushing = true;
        self.room.wait_while(&mut state, |state| state.finishing || state.outlets.any_is_pushing());
        state.pending.retain(|pending| pending.item.outlasts_flush());
        state.outlets.flush();
        (state.failed, state.ended) = (false, false);
    }

    pub fn resume(&self) {
        self.state.lock().flushing = false;
        self.work.notify_all();
    }
}

/// The outputs' side.
impl Flow {
    pub fn open(&self, pad: &gst::Pad, kind: Kind) {
        self.state.lock().outlets.open(pad, kind);
    }

    /// Ends an output's thread, as soon as it is back from any push.
    pub fn close(&self, pad: &gst::Pad) {
        self.state.lock().outlets.close(pad);
        self.work.notify_all();
        self.room.notify_all();
    }

    /// Waits for something for this output's thread to do; `None` once it is closed.
    pub fn next(&self, pad: &gst::Pad) -> Option<Work> {
        let mut state = self.state.lock();
        loop {
            let flushing = state.flushing;
            let output = state.outlets.get(pad)?;
            if let Some(parcel) = (!flushing).then(|| output.backlog.pop_front()).flatten() {
                output.pushing = true;
                // While this thread pushes, another may finish the next frame.
                if state.front_is_ready() && state.outlets.are_several() {
                    self.work.notify_one();
                }
                return Some(Work::Push(parcel));
            }
            if flushing || state.finishing || !state.front_is_ready() {
                if state.expected_by.is_some() && !std::mem::replace(&mut state.has_rehearsed, true) {
                    return Some(Work::Rehearse);
                }
                self.await_work(&mut state);
                continue;
            }
            let room = state.outlets.room(state.is_live);
            if room == Room::NoneToPreroll && !std::mem::replace(&mut state.has_warned_of_stall, true) {
                return Some(Work::WarnOfStall);
            }
            if room != Room::Some {
                self.work.wait_for(&mut state, LOOK_AGAIN);
                continue;
            }
            match state.pending.pop_front()?.item {
                Item::Frame(_) if state.failed => {}
                Item::Frame(mut frame) => {
                    frame.outstays_its_pool = state.outlets.may_hold_a_frame();
                    state.finishing = true;
                    drop(state);
                    self.room.notify_all();
                    return Some(Work::Finish(frame));
                }
                Item::Event(event) => state.outlets.queue_event(event),
            }
            self.work.notify_all();
            self.room.notify_all();
        }
    }

    fn await_work(&self, state: &mut MutexGuard<State>) {
        let Some(deadline) = state.expected_by.take() else { return self.work.wait(state) };
        MutexGuard::unlocked(state, || {
            while self.is_expecting.load(Ordering::Relaxed) && Instant::now() < deadline {
                // The thread that makes the result may have no other core.
                std::thread::yield_now();
            }
        });
    }

    /// Ends a `Work::Finish`. With no result the stream has failed, and no later frame leaves.
    pub fn deliver(&self, finished: Option<(gst::Buffer, Finished)>) {
        let mut state = self.state.lock();
        state.finishing = false;
        match finished {
            Some((buffer, finished)) => state.outlets.queue_frame(buffer, finished),
            None => state.failed = true,
        }
        drop(state);
        self.work.notify_all();
        self.room.notify_all();
    }

    /// Ends a `Work::Push` of a frame.
    pub fn pushed(&self, pad: &gst::Pad, flow: FlowResult) {
        if let Some(output) = self.state.lock().outlets.get(pad) {
            (output.pushing, output.last_flow) = (false, flow);
        }
        self.room.notify_all();
    }

    /// Ends a `Work::Push` of an event. One that a flush swallowed is tried again after it.
    pub fn pushed_event(&self, pad: &gst::Pad, event: gst::Event, accepted: bool) {
        let mut state = self.state.lock();
        let swallowed = !accepted && state.flushing;
        if let Some(output) = state.outlets.get(pad) {
            output.pushing = false;
            if swallowed {
                output.backlog.push_front(Item::Event(event));
            }
        }
        self.room.notify_all();
    }

    /// The failure that upstream has not heard of, since it has sent its last frame. It is given only once.
    pub fn take_unreported_failure(&self) -> Option<FlowError> {
        let mut state = self.state.lock();
        let failure = state
            .outlets
            .combined_flow()
            .err()
            .filter(|flow| !state.failed && !matches!(flow, FlowError::Eos | FlowError::Flushing));
        state.failed |= failure.is_some();
        failure
    }
}

impl Receiver for Flow {
    fn expect(&self, within: Duration) {
        self.is_expecting.store(true, Ordering::Relaxed);
        let mut state = self.state.lock();
        (state.expected_by, state.has_rehearsed) = (Some(Instant::now() + within), false);
        drop(state);
        self.work.notify_one();
    }

    fn receive(&self, ticket: u64, outcome: Outcome) {
        let mut state = self.state.lock();
        // A frame that was flushed meanwhile is gone.
        let Some(position) = state.pending.iter().position(|pending| pending.ticket == Some(ticket)) else { return };
        if let Pending { item: Item::Frame(frame), ticket } = &mut state.pending[position] {
            (frame.outcome, *ticket) = (Some(outcome), None);
        }
        drop(state);
        self.is_expecting.store(false, Ordering::Relaxed);
        // Room is made, and the sink pad woken, as the frames leave.
        if position == 0 {
            self.work.notify_one();
        }
    }
}

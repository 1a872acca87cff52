//! Tells a file that was cut short from a whole one, since demuxers say nothing of it.

use std::sync::Arc;
use std::time::Duration;

use gst::ClockTime;
use gst::prelude::*;
use parking_lot::{Condvar, Mutex};

/// How long the other streams get to reach their end, once the video has.
const PATIENCE: Duration = Duration::from_secs(5);

/// How far a file's streams have come. The duration in its header is the longest one's, which may be the audio.
#[derive(Default)]
pub struct Reach {
    state: Mutex<State>,
    stream_ended: Condvar,
}

#[derive(Default)]
struct State {
    furthest: Option<ClockTime>,
    open_streams: usize,
}

impl Reach {
    pub fn follow(self: &Arc<Self>, pad: &gst::Pad) {
        self.state.lock().open_streams += 1;
        let (this, previous) = (self.clone(), Mutex::new(None));
        pad.add_probe(gst::PadProbeType::BUFFER | gst::PadProbeType::EVENT_DOWNSTREAM, move |pad, info| {
            let (reached, mut state) = (
                info.buffer().and_then(|buffer| furthest_reading(pad, buffer, &mut previous.lock())),
                this.state.lock(),
            );
            state.furthest = state.furthest.max(reached);
            if info.event().is_none_or(|event| event.type_() != gst::EventType::Eos) {
                return gst::PadProbeReturn::Ok;
            }
            state.open_streams -= 1;
            this.stream_ended.notify_all();
            gst::PadProbeReturn::Remove
        });
    }

    /// A warning if every stream has ended far from the file's duration.
    pub fn shortfall(&self, duration: ClockTime) -> Option<String> {
        let whole = duration.seconds_f64();
        let short_end = |state: &State| {
            state.furthest.map(ClockTime::seconds_f64).filter(|reached| whole - reached > (whole / 10.0).max(1.0))
        };
        let mut state = self.state.lock();
        self.stream_ended.wait_while_for(
            &mut state,
            |state| state.open_streams > 0 && short_end(state).is_some(),
            PATIENCE,
        );
        let reached = short_end(&state).filter(|_| state.open_streams == 0)?;
        Some(format!("it ended at {reached:.1} s of the {whole:.1} s that its header gives; it may be cut short"))
    }
}

/// Where a buffer ends. Some headers count from the first timestamp and some from zero, so the later reading is taken.
fn furthest_reading(pad: &gst::Pad, buffer: &gst::Buffer, previous: &mut Option<ClockTime>) -> Option<ClockTime> {
    let pts = buffer.pts()?;
    // Not every decoder gives a duration.
    let step = previous.replace(pts).map(|previous| pts.saturating_sub(previous));
    let end = Some(pts.saturating_add(buffer.duration().max(step).unwrap_or_default()));
    stream_time(pad, end).max(end)
}

/// A timestamp on this pad as a time in the file.
pub fn stream_time(pad: &gst::Pad, time: Option<ClockTime>) -> Option<ClockTime> {
    pad.sticky_event::<gst::event::Segment>(0)?.segment().downcast_ref::<ClockTime>()?.to_stream_time(time)
}

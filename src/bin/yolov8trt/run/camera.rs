//! Keeps a camera connected. Each connection is a pipeline of its own, so the outputs never see one end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gst::ClockTime;
use gst::prelude::*;
use parking_lot::Mutex;

use super::console::Voice;
use super::decode::{Decoding, Inlet};
use super::input::Address;
use crate::elements::{Failure, sink_pad};

/// A slow output makes the inlet drop old frames, rather than fall behind the camera.
pub const INLET: &[(&str, &str)] = &[("is-live", "true"), ("min-latency", "0"), ("leaky-type", "downstream")];

const FIRST_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RETRY: Duration = Duration::from_secs(2);
/// Long enough for rtspsrc to give up on UDP, and then for a camera's next keyframe.
const FIRST_FRAME_PATIENCE: Duration = Duration::from_secs(20);
const NEXT_FRAME_PATIENCE: Duration = Duration::from_secs(5);

pub struct Camera<'a> {
    pub uri: &'a str,
    pub latency_ms: u32,
    pub inlet: Inlet,
    /// Has the CUDA context that a hardware decoder should share.
    pub detector: &'a gst::Element,
    pub voice: &'a Voice,
}

/// What lasts from one connection to the next.
#[derive(Default)]
struct History {
    timeline: Arc<Mutex<Timeline>>,
    /// The first connection's frame rate. A change would restart the encoder, which not every container survives.
    rate: Option<gst::Fraction>,
    retry_after: Duration,
    /// Why the camera is away, as last reported.
    complaint: Option<String>,
}

impl Camera<'_> {
    /// Feeds the inlet until `halt` is set. It fails only where trying again cannot help.
    pub fn feed(&self, halt: &AtomicBool) -> Result<()> {
        let mut history = History::default();
        while let Err(error) = self.watch(&mut history, halt) {
            let failure = error.downcast_ref::<Failure>().map(|failure| &failure.error);
            if history.rate.is_none() && failure.is_some_and(is_permanent) {
                return Err(error);
            }
            let complaint = format!("{error:#}; trying again until it answers");
            if history.complaint.as_ref() != Some(&complaint) {
                self.voice.warn(history.complaint.insert(complaint));
            }
            history.retry_after = (history.retry_after * 2).clamp(FIRST_RETRY, SLOWEST_RETRY);
            let retry = Instant::now() + history.retry_after;
            while Instant::now() < retry && !halt.load(Ordering::Relaxed) {
                thread::sleep(Duration::from_millis(50));
            }
        }
        Ok(())
    }

    /// Passes one connection's frames on, until it fails or `halt` is set.
    fn watch(&self, history: &mut History, halt: &AtomicBool) -> Result<()> {
        if halt.load(Ordering::Relaxed) {
            return Ok(());
        }
        let connection = self.connect(history.timeline.clone())?;
        let (mut heard, mut patience) = (Instant::now(), FIRST_FRAME_PATIENCE);
        while !halt.load(Ordering::Relaxed) {
            let Some(sample) = connection.poll()? else {
                ensure!(heard.elapsed() < patience, "no frame came for {} s", patience.as_secs());
                continue;
            };
            if history.complaint.take().is_some() || history.rate.is_none() {
                self.voice.tell("connected");
            }
            (heard, patience, history.retry_after) = (Instant::now(), NEXT_FRAME_PATIENCE, Duration::ZERO);
            let rate = || sample.caps()?.structure(0)?.get("framerate").ok();
            let rate = *history.rate.get_or_insert_with(|| rate().unwrap_or(gst::Fraction::new(0, 1)));
            if !sample
                .caps()
                .zip(sample.buffer_owned())
                .is_some_and(|(caps, buffer)| self.inlet.push(caps, buffer, rate))
            {
                break;
            }
        }
        Ok(())
    }

    fn connect(&self, timeline: Arc<Mutex<Timeline>>) -> Result<Decoding> {
        // An RTSP password goes in a property, because GStreamer's debug log quotes the URI.
        let rtsp = Address::parse(self.uri).filter(|address| address.scheme.starts_with("rtsp"));
        let connection =
            Decoding::new(&rtsp.as_ref().map_or(self.uri.into(), Address::without_login), &self.inlet.caps)?;
        let (login, latency_ms) = (rtsp.and_then(|address| address.login()), self.latency_ms);
        connection.decoder.connect("source-setup", false, move |values| {
            let source = values[1].get::<gst::Element>().ok().filter(|source| source.type_().name() == "GstRTSPSrc")?;
            source.set_property("latency", latency_ms);
            source.set_property("tcp-timeout", NEXT_FRAME_PATIENCE.as_micros() as u64);
            if let Some([user, password]) = &login {
                source.set_properties(&[("user-id", user), ("user-pw", password)]);
            }
            None
        });
        self.detector.contexts().iter().for_each(|context| connection.pipeline.set_context(context));

        timeline.lock().offset = None;
        // Here the buffer is still writable, so the decoder gets it back for its pool.
        sink_pad(&connection.sink).add_probe(gst::PadProbeType::BUFFER, move |_, info| {
            if let Some(buffer) = info.buffer_mut().map(gst::Buffer::make_mut) {
                buffer.set_pts(timeline.lock().place(buffer.pts(), Instant::now()));
                buffer.set_dts(None);
            }
            gst::PadProbeReturn::Ok
        });
        connection.pipeline.play()?;
        Ok(connection)
    }
}

/// A wrong password must not be repeated, since many cameras lock the account.
fn is_permanent(error: &glib::Error) -> bool {
    error.matches(gst::ResourceError::NotAuthorized)
        || error.matches(gst::CoreError::MissingPlugin)
        || error.matches(gst::StreamError::CodecNotFound)
}

/// Rising timestamps from the first frame on, with the camera's own spacing, and gaps as long as it was away.
#[derive(Default)]
struct Timeline {
    /// When the first frame came, and the latest timestamp.
    past: Option<(Instant, i64)>,
    /// From this connection's timestamps to ours.
    offset: Option<i64>,
}

impl Timeline {
    /// A camera's timestamps that stray this far from the time of arrival have jumped.
    const MOST_DRIFT: i64 = 5_000_000_000;
    const LEAST_STEP: i64 = 1_000_000;

    fn place(&mut self, pts: Option<ClockTime>, arrived: Instant) -> ClockTime {
        let (start, latest) = self.past.unwrap_or((arrived, -Self::LEAST_STEP));
        let now = (arrived - start).as_nanos() as i64;
        let time = pts.map(|pts| pts.nseconds() as i64).map_or(now, |pts| {
            let kept = self.offset.filter(|offset| (pts + offset - now).abs() < Self::MOST_DRIFT);
            pts + *self.offset.insert(kept.unwrap_or(now - pts))
        });
        let time = time.max(latest + Self::LEAST_STEP);
        self.past = Some((start, time));
        ClockTime::from_nseconds(time as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_keep_their_spacing_and_rise_through_repeats_gaps_and_jumps() {
        let (mut timeline, start) = (Timeline::default(), Instant::now());
        let frames =
            [(Some(9000), 0), (Some(9040), 55), (Some(9040), 60), (None, 120), (Some(0), 3000), (Some(40), 3001)];
        let placed = frames.map(|(pts, arrived)| {
            timeline.place(pts.map(ClockTime::from_mseconds), start + Duration::from_millis(arrived)).mseconds()
        });
        assert_eq!(placed, [0, 40, 41, 120, 3000, 3040]);
    }
}

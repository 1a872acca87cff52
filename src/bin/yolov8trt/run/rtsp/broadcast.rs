//! Hands one encoded stream to many viewers. Each has a queue of its own, and nothing here waits for one.

use std::time::{Duration, Instant};

use gst::ClockTime;
use gst::prelude::*;
use gst_app::AppSrc;

/// A viewer with this many frames waiting misses the rest until it has caught up.
const MOST_BACKLOG: u64 = 60;
/// Keyframes that viewers ask for are at least this far apart, so that no viewer can spoil the others' picture.
const LEAST_KEYFRAME_GAP: Duration = Duration::from_millis(500);
/// An input whose frame is this late is away. Its last keyframe is then repeated, as players hang up on silence.
const AWAY_AFTER: Duration = Duration::from_secs(1);

struct Viewer {
    source: glib::WeakRef<AppSrc>,
    /// Whether it has every frame since a keyframe.
    is_in_step: bool,
    /// From the stream's timestamps to this viewer's.
    offset: Option<i64>,
    latest: ClockTime,
}

impl Viewer {
    /// Says whether the viewer is ready, and waits for a keyframe.
    fn offer(&mut self, caps: Option<&gst::Caps>, frame: &gst::BufferRef) -> bool {
        // On its way to PLAYING, an element has a clock before it has a base time, and its running time is hours out.
        let source = self.source.upgrade().filter(|source| source.current_state() == gst::State::Playing);
        let Some((now, source)) = source.as_ref().and_then(|source| source.current_running_time()).zip(source) else {
            return false;
        };
        let backlog = source.current_level_buffers();
        let is_ready = if self.is_in_step { backlog < MOST_BACKLOG } else { backlog == 0 };
        self.is_in_step = is_ready && (self.is_in_step || is_keyframe(frame));
        if !self.is_in_step {
            return is_ready;
        }
        // The frames keep their spacing, but none is stamped in the future, where it would wait for the clock.
        let (pts, now) = (frame.pts().unwrap_or(now).nseconds() as i64, now.nseconds() as i64);
        let offset = *self.offset.insert(self.offset.unwrap_or(i64::MAX).min(now - pts));
        self.latest = ClockTime::from_nseconds((pts + offset).max(0) as u64).max(self.latest + ClockTime::MSECOND);
        let mut copy = frame.copy();
        copy.make_mut().set_pts(self.latest);
        copy.make_mut().set_dts(self.latest);
        copy.make_mut().set_duration(None);
        source.set_caps(caps);
        self.is_in_step = source.push_buffer(copy).is_ok();
        false
    }

    fn start_afresh(&mut self) {
        (self.is_in_step, self.offset) = (false, None);
    }
}

fn is_keyframe(frame: &gst::BufferRef) -> bool {
    !frame.flags().contains(gst::BufferFlags::DELTA_UNIT)
}

#[derive(Default)]
pub struct Broadcast {
    viewers: Vec<Viewer>,
    keyframe: Option<gst::Sample>,
    keyframe_asked: Option<Instant>,
    /// When the latest frame came, and how long after the one before.
    heard: Option<(Instant, Duration)>,
}

impl Broadcast {
    pub fn join(&mut self, source: &AppSrc) {
        self.viewers.push(Viewer {
            source: source.downgrade(),
            is_in_step: false,
            offset: None,
            latest: ClockTime::ZERO,
        });
    }

    /// Says whether the encoder should make a keyframe.
    pub fn send(&mut self, sample: &gst::Sample, frame: &gst::BufferRef) -> bool {
        let now = Instant::now();
        self.heard = Some((now, self.heard.map_or(Duration::ZERO, |(earlier, _)| now - earlier)));
        if is_keyframe(frame) {
            self.keyframe = Some(sample.copy());
        }
        let (caps, mut is_wanted) = (sample.caps_owned(), false);
        for viewer in &mut self.viewers {
            is_wanted |= viewer.offer(caps.as_ref(), frame);
        }
        let asks = is_wanted && self.keyframe_asked.is_none_or(|asked| now - asked > LEAST_KEYFRAME_GAP);
        self.keyframe_asked = if asks { Some(now) } else { self.keyframe_asked };
        asks
    }

    /// Forgets the viewers that have left, and keeps the others while the input is away. Call it a few times a second.
    pub fn tend(&mut self) {
        self.viewers.retain(|viewer| viewer.source.upgrade().is_some());
        // A slow input is not an absent one.
        let is_away = self.heard.is_some_and(|(time, gap)| time.elapsed() > AWAY_AFTER + gap.min(AWAY_AFTER));
        let Some(sample) = self.keyframe.as_ref().filter(|_| is_away) else { return };
        for viewer in &mut self.viewers {
            viewer.start_afresh();
            sample.buffer().inspect(|frame| _ = viewer.offer(sample.caps_owned().as_ref(), frame));
            // The encoder's next frames do not follow from this one.
            viewer.start_afresh();
        }
    }

    /// Ends every viewer's stream. Says whether there were any.
    pub fn end(&mut self) -> bool {
        let sources = self.viewers.drain(..).filter_map(|viewer| viewer.source.upgrade());
        sources.filter(|source| source.end_of_stream().is_ok()).count() > 0
    }
}

//! One input's progress bar or status line, and its summary.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use gst::prelude::*;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use super::shortfall::stream_time;
use crate::elements::sink_pad;

/// The rate that is shown is the mean over this long.
const RATE_WINDOW: Duration = Duration::from_secs(2);

pub struct Progress {
    detector: gst::Element,
    bar: ProgressBar,
    is_camera: bool,
    /// The timestamp of the latest frame that went in.
    position: Arc<Mutex<Option<gst::ClockTime>>>,
    started: Instant,
    /// Recent times, each with the count of frames.
    counts: VecDeque<(Instant, u64)>,
}

impl Progress {
    pub fn new(detector: &gst::Element, bar: &ProgressBar, is_camera: bool) -> Result<Self> {
        bar.set_style(ProgressStyle::with_template("{prefix}  {wide_msg}")?);
        let position = Arc::new(Mutex::new(None));
        let latest = position.clone();
        sink_pad(detector).add_probe(gst::PadProbeType::BUFFER, move |_, info| {
            *latest.lock() = info.buffer().and_then(|buffer| buffer.pts());
            gst::PadProbeReturn::Ok
        });
        let (detector, bar) = (detector.clone(), bar.clone());
        Ok(Self { detector, bar, is_camera, position, started: Instant::now(), counts: VecDeque::new() })
    }

    fn stats(&self) -> gst::Structure {
        self.detector.property("stats")
    }

    pub fn frames(&self) -> u64 {
        self.stats().get("frames").unwrap_or(0)
    }

    /// The count of frames, and how many of them were not inferred.
    fn count_text(&self) -> String {
        let (frames, skipped) = (self.frames(), self.stats().get("skipped").unwrap_or(0));
        let skipped = if skipped > 0 { format!(" ({} not inferred)", HumanCount(skipped)) } else { String::new() };
        format!("{} frame{}{skipped}", HumanCount(frames), if frames == 1 { "" } else { "s" })
    }

    pub fn show(&mut self) -> Result<()> {
        let (now, frames) = (Instant::now(), self.frames());
        if frames == 0 {
            let waits_for = if self.position.lock().is_some() { "getting the model ready" } else { "opening" };
            self.bar.set_message(format!("{waits_for}, {} s", self.started.elapsed().as_secs()));
            return Ok(());
        }
        self.counts.retain(|(time, _)| now - *time < RATE_WINDOW);
        self.counts.push_back((now, frames));
        let (then, earlier) = self.counts[0];
        let rate = (frames - earlier) as f64 / (now - then).as_secs_f64().max(0.001);
        let is_silent = self.is_camera && rate == 0.0 && now - then > RATE_WINDOW / 2;
        let pace = if is_silent { "no signal".into() } else { format!("{rate:.1} frames/s") };
        self.bar.set_message(format!("{}, {pace}", self.count_text()));

        let position = *self.position.lock();
        self.bar.set_position(
            stream_time(&sink_pad(&self.detector), position).map_or(self.bar.position(), gst::ClockTime::mseconds),
        );
        if self.bar.length().is_none()
            && let Some(duration) = self.duration()
        {
            self.bar.set_style(ProgressStyle::with_template("{prefix}  {wide_bar} {percent:>3}%  {msg}, {eta} left")?);
            self.bar.set_length(duration.mseconds());
            self.bar.reset_eta();
        }
        Ok(())
    }

    pub fn duration(&self) -> Option<gst::ClockTime> {
        let duration = sink_pad(&self.detector).peer_query_duration::<gst::ClockTime>();
        duration.filter(|duration| !self.is_camera && !duration.is_zero())
    }

    pub fn summary(&self) -> String {
        let (stats, seconds) = (self.stats(), self.started.elapsed().as_secs_f64());
        let [width, height] = ["input-width", "input-height"].map(|side| stats.get(side).unwrap_or(0u32));
        let (backend, rate) = (stats.get("backend").unwrap_or(""), self.frames() as f64 / seconds);
        format!("{} in {seconds:.1} s, {rate:.1} frames/s ({backend}, {width}x{height})", self.count_text())
    }
}

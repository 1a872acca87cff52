//! Completes each frame once its result is in: tracks, counts, and attaches the metas.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use gst::prelude::*;
use gst_video::VideoInfo;
use once_cell::sync::OnceCell;

use super::plausibility::Plausibility;
use super::settings::{self, Metas, Settings};
use crate::backend::{Answer, Findings};
use crate::detection::{Detection, FrameResult};
use crate::frame::Rect;
use crate::model::Model;
use crate::orientation::Orientation;
use crate::publish::json::{self, Times};
use crate::publish::{self, analytics, meta, roi};
use crate::scheduler::Outcome;
use crate::track::Tracker;

/// A stream's negotiated video format.
pub struct Format {
    pub caps: gst::Caps,
    pub info: VideoInfo,
}

/// A frame on its way through the element.
pub struct Frame {
    pub buffer: gst::Buffer,
    pub format: Arc<Format>,
    /// As they were when it came in.
    pub settings: Arc<Settings>,
    pub times: Times,
    pub orientation: Orientation,
    /// The part that was analysed.
    pub region: Rect,
    /// The first after a flush, or of a new stream.
    pub is_first: bool,
    pub arrived: Instant,
    /// Its delay says nothing about the next frame's.
    pub waited_for_build: bool,
    /// It may wait in a backlog for frames that upstream, with its few buffers, cannot give until it is back.
    pub outstays_its_pool: bool,
    /// `None` for a skipped frame.
    pub outcome: Option<Outcome>,
}

/// What the outputs need of a frame, besides its buffer.
pub struct Finished {
    pub format: Arc<Format>,
    pub settings: Arc<Settings>,
    pub times: Times,
    pub duration: Option<gst::ClockTime>,
    pub is_first: bool,
    result: FrameResult,
    line: OnceCell<String>,
}

impl Finished {
    /// The frame's JSON, made when it is first asked for.
    pub fn line(&self) -> Result<&str> {
        Ok(self.line.get_or_try_init(|| json::line(&self.result, self.times))?)
    }
}

#[derive(Clone, Default)]
pub struct Stats {
    pub backend: &'static str,
    pub input_size: [u32; 2],
    frames: u64,
    inferred: u64,
    total_latency: Duration,
    total_batch: u64,
    /// What the latency query answers when the property leaves it to us.
    pub declared_latency: Duration,
}

impl Stats {
    pub fn new(backend: &'static str, declared_latency: Duration) -> Self {
        Self { backend, declared_latency, ..Self::default() }
    }

    pub fn to_structure(&self) -> gst::Structure {
        let inferred = self.inferred.max(1);
        gst::Structure::builder("yolov8trt-stats")
            .field("backend", self.backend)
            .field("input-width", self.input_size[0])
            .field("input-height", self.input_size[1])
            .field("frames", self.frames)
            .field("inferred", self.inferred)
            .field("skipped", self.frames - self.inferred)
            .field("mean-latency", (self.total_latency.as_nanos() / u128::from(inferred)) as u64)
            .field("mean-batch-size", self.total_batch as f64 / inferred as f64)
            .build()
    }

    /// Counts a frame and returns its number, and whether the declared latency has had to rise.
    fn count(&mut self, batch: Option<usize>, delay: Duration, is_typical: bool) -> (u64, bool) {
        const MOST_DECLARED: Duration = Duration::from_secs(2);
        self.frames += 1;
        if let Some(batch) = batch {
            (self.inferred, self.total_latency, self.total_batch) =
                (self.inferred + 1, self.total_latency + delay, self.total_batch + batch as u64);
        }
        let rises = is_typical && delay > self.declared_latency && self.declared_latency < MOST_DECLARED;
        if rises {
            self.declared_latency = (delay * 3 / 2).min(MOST_DECLARED);
        }
        (self.frames - 1, rises)
    }
}

pub struct Finisher {
    stream: Arc<str>,
    stats: Arc<parking_lot::Mutex<Stats>>,
    tracker: Option<Tracker>,
    metas: Metas,
    analytics: analytics::Writer,
    plausibility: Plausibility,
}

impl Finisher {
    pub fn new(
        element: &gst::Element,
        settings: &Settings,
        model: &Model,
        stats: Arc<parking_lot::Mutex<Stats>>,
    ) -> Self {
        Self {
            stream: element.name().as_str().into(),
            stats,
            tracker: (settings.tracker == settings::Tracker::ByteTrack).then(Tracker::default),
            metas: settings.meta,
            analytics: analytics::Writer::default(),
            plausibility: Plausibility::new(model),
        }
    }

    pub fn finish(&mut self, element: &gst::Element, frame: Frame, is_live: bool) -> Result<(gst::Buffer, Finished)> {
        let Frame { mut buffer, format, settings, times, orientation, region, is_first, outcome, .. } = frame;
        let (size, batch) =
            ([format.info.width(), format.info.height()], outcome.as_ref().map(|outcome| outcome.batch));
        let answered = outcome.as_ref().map_or(frame.arrived, |outcome| outcome.finished);
        let answer = outcome
            .map(|outcome| outcome.findings.map(Findings::answer))
            .transpose()
            .map_err(|failure| anyhow!("{failure:#}"))?;
        answer.iter().try_for_each(|answer| self.plausibility.check(element, answer))?;
        let Answer { mut detections, classes, .. } = answer.unwrap_or_default();

        if (region.x, region.y) != (0, 0) {
            detections.iter_mut().for_each(|each| each.transform([1.0; 2], [region.x as f32, region.y as f32], size));
        }
        if let Some(tracker) = &mut self.tracker {
            if is_first {
                tracker.reset();
            }
            detections = match batch {
                Some(_) => tracker.update(detections, settings.conf_threshold as f32),
                None => tracker.predict(size),
            };
        }
        let is_typical = is_live && settings.latency == 0 && !frame.waited_for_build;
        let (number, latency_rose) = self.stats.lock().count(batch, answered - frame.arrived, is_typical);
        let [width, height] = size;
        let result = FrameResult {
            stream: self.stream.clone(),
            frame: number,
            width,
            height,
            orientation,
            inferred: batch.is_some(),
            detections,
            classes,
        };

        if frame.outstays_its_pool || !buffer.is_writable() {
            let mut copy = if frame.outstays_its_pool { buffer.copy_deep()? } else { buffer.copy() };
            analytics::restore(copy.make_mut(), &buffer, &format.info)?;
            buffer = copy;
        }
        attach(buffer.make_mut(), &result, meta::aspect(&format.info), self.metas, &mut self.analytics, times)?;
        let finished =
            Finished { format, settings, times, duration: buffer.duration(), is_first, result, line: OnceCell::new() };
        // An element with no bus has nobody to tell.
        if latency_rose {
            let _ = element.post_message(gst::message::Latency::builder().src(element).build());
        }
        if finished.settings.post_messages {
            let _ = element
                .post_message(gst::message::Element::builder(publish::message(finished.line()?)).src(element).build());
        }
        Ok((buffer, finished))
    }

    /// Attaches a made-up result to a buffer of its own, while the GPU works on a live frame. That brings the code back
    /// into the caches of a core that has slept, where it takes twice as long.
    pub fn rehearse(&self) -> Result<()> {
        let result =
            FrameResult { width: 1, height: 1, detections: vec![Detection::default(); 2], ..FrameResult::default() };
        attach(
            gst::Buffer::new().make_mut(),
            &result,
            1.0,
            self.metas,
            &mut analytics::Writer::default(),
            Times::default(),
        )
    }
}

fn attach(
    buffer: &mut gst::BufferRef,
    result: &FrameResult,
    aspect: f64,
    metas: Metas,
    analytics: &mut analytics::Writer,
    times: Times,
) -> Result<()> {
    meta::attach(buffer, result, aspect)?;
    if metas.contains(Metas::ANALYTICS) {
        analytics.attach(buffer, result, times.running_time)?;
    }
    if metas.contains(Metas::ROI) {
        roi::attach(buffer, result);
    }
    Ok(())
}

//! Makes the annotated frames fit for encoders and players: upright, 4:2:0, and of one even size.

use std::sync::OnceLock;

use anyhow::{Context, Result};
use gst::prelude::*;
use gst_video::VideoInfo;
use parking_lot::Mutex;

use crate::elements::{bin_of, extend, filter, make, post_error, sink_pad, src_pad};
use crate::encoder::{self, Encoder};

/// The viewers of one input. They are sent away when this is dropped.
pub trait Audience: Send {
    /// A sink for the H.264 that they all get.
    fn sink(&self) -> Result<gst::Element>;
}

/// Turns frames as the detector does. RTSP and most muxers cannot carry the turn as a tag.
pub fn upright(detector: &gst::Element) -> Result<gst::Element> {
    let flip = make("videoflip", &[])?;
    flip.set_property_from_value("video-direction", &detector.property_value("video-direction"));
    // The input's tags no longer describe the frames, and a player would turn them again.
    src_pad(&flip).add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, |_, info| {
        let is_tag = info.event().is_some_and(|event| event.type_() == gst::EventType::Tag);
        if is_tag { gst::PadProbeReturn::Handled } else { gst::PadProbeReturn::Ok }
    });
    Ok(flip)
}

/// Calls a function before the first frame leaves a pad.
fn before_first_frame(pad: &gst::Pad, act: impl FnOnce(&gst::Pad, VideoInfo) -> Result<()> + Send + 'static) {
    let act = Mutex::new(Some(act));
    pad.add_probe(gst::PadProbeType::BUFFER, move |pad, _| {
        let format = || anyhow::Ok(VideoInfo::from_caps(&*pad.current_caps().context("a frame has no caps")?)?);
        if let Some(act) = act.lock().take()
            && let Err(error) = format().and_then(|format| act(pad, format))
            && let Some(element) = pad.parent_element()
        {
            post_error(&element, &error);
        }
        gst::PadProbeReturn::Remove
    });
}

/// A `tee` whose every branch has a thread.
pub struct Fork(gst::Element);

impl Fork {
    pub fn after(from: &gst::Pad, chain: Vec<gst::Element>) -> Result<Self> {
        let tee = make("tee", &[])?;
        extend(from, &[chain, vec![tee.clone()]].concat(), None)?;
        Ok(Self(tee))
    }

    pub fn branch(&self) -> Result<gst::Pad> {
        let queue = make("queue", &[("max-size-buffers", "3"), ("max-size-bytes", "0"), ("max-size-time", "0")])?;
        extend(
            &self.0.request_pad_simple("src_%u").context("the tee has no pad")?,
            std::slice::from_ref(&queue),
            None,
        )?;
        Ok(src_pad(&queue))
    }
}

/// The elements that fit every frame to the first one's size and colours.
pub fn conform(detector: &gst::Element) -> Result<Vec<gst::Element>> {
    let (scaler, fixed) = (make("videoscale", &[])?, filter(&encoder::input_caps())?);
    let chain = vec![make("videoconvert", &[])?, upright(detector)?, scaler.clone(), fixed.clone()];
    keep_time(&src_pad(&fixed));
    // Not at the first caps: the tag that turns them comes later.
    before_first_frame(&sink_pad(&scaler), move |pad, format| {
        // 4:2:0 needs even sides, and H.264 at least one macroblock.
        let [width, height] = [format.width(), format.height()].map(|side| side.next_multiple_of(2).max(16) as i32);
        let caps = gst_video::VideoCapsBuilder::new().format(format.format()).width(width).height(height);
        let colorimetry = pad.current_caps().and_then(|caps| caps.structure(0)?.get::<String>("colorimetry").ok());
        let caps = caps.pixel_aspect_ratio(format.par()).field_if_some("colorimetry", colorimetry);
        fixed.set_property("caps", caps.build());
        Ok(())
    });
    Ok(chain)
}

/// Muxers need a timestamp on every frame and one frame rate, which a bare MJPEG or H.264 stream may not have.
fn keep_time(pad: &gst::Pad) {
    const USUAL_RATE: i32 = 25;
    let (next, first_rate) = (Mutex::new(gst::ClockTime::ZERO), OnceLock::new());
    pad.add_probe(gst::PadProbeType::BUFFER, move |_, info| {
        if let Some(buffer) = info.buffer_mut() {
            let mut next = next.lock();
            let pts = buffer.pts().unwrap_or(*next);
            *next = pts.saturating_add(buffer.duration().unwrap_or(gst::ClockTime::SECOND / USUAL_RATE as u64));
            if buffer.pts().is_none() {
                let buffer = buffer.make_mut();
                buffer.set_pts(pts);
                buffer.set_duration(*next - pts);
            }
        }
        gst::PadProbeReturn::Ok
    });
    pad.add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, move |_, info| {
        if let Some(event) = info.event_mut()
            && let gst::EventView::Caps(change) = event.view()
            && let Ok(format) = VideoInfo::from_caps(change.caps())
        {
            let (mut caps, rate) = (change.caps_owned(), Some(format.fps()).filter(|rate| rate.numer() > 0));
            caps.make_mut().set("framerate", *first_rate.get_or_init(|| rate.unwrap_or(USUAL_RATE.into())));
            *event = gst::event::Caps::new(&caps);
        }
        gst::PadProbeReturn::Ok
    });
}

#[derive(Clone, Copy)]
pub struct Encoding {
    pub kilobits: Option<u32>,
    pub is_live: bool,
}

impl Encoding {
    /// Puts an encoder between two pads at the first frame, when the size is known. `ready` is called just before.
    pub fn add(self, from: &gst::Pad, to: gst::Pad, ready: impl FnOnce() -> Result<()> + Send + 'static) {
        before_first_frame(from, move |from, format| {
            let size = [format.width(), format.height()];
            let chain = Encoder::choose(size)?.chain(size, self.kilobits, self.is_live)?;
            ready()?;
            extend(from, &chain, Some(&to))
        });
    }
}

pub fn add_audience(from: &gst::Pad, audience: &dyn Audience, kilobits: Option<u32>) -> Result<()> {
    let sink = audience.sink()?;
    bin_of(from)?.add(&sink)?;
    Encoding { kilobits, is_live: true }.add(from, sink_pad(&sink), || Ok(()));
    Ok(())
}

pub fn add_window(from: &gst::Pad) -> Result<()> {
    let window = make("autovideosink", &[("sync", "false"), ("async-handling", "true")])?;
    extend(from, &[make("videoconvert", &[])?, make("videoscale", &[])?, window], None)
}

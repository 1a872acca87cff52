//! Decodes the first video stream at a URI.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use gst::prelude::*;

use super::audio::Soundtracks;
use super::shortfall::Reach;
use crate::elements::{self, Pipeline, extend, make, post_error, sink_pad};

fn is_kind(caps: &gst::CapsRef, prefix: &str) -> bool {
    caps.structure(0).is_some_and(|structure| structure.name().starts_with(prefix))
}

/// Adds a decoder that gives its frames to `target`, and its audio to `soundtracks`. `reach` follows every stream.
pub fn add(
    pipeline: &Pipeline,
    uri: &str,
    target: &gst::Pad,
    soundtracks: Option<Arc<Soundtracks>>,
    reach: Option<Arc<Reach>>,
) -> Result<gst::Element> {
    let decoder = make("uridecodebin", &[])?;
    decoder.set_property("uri", uri);
    pipeline.add(&decoder)?;

    let audio = soundtracks.clone();
    decoder.connect("autoplug-continue", false, move |values| {
        let caps = values[2].get::<gst::Caps>().ok()?;
        let must_decode = !is_kind(&caps, "audio/") || audio.as_ref().is_some_and(|audio| !audio.can_copy(&caps));
        Some(must_decode.to_value())
    });
    let video = target.clone();
    decoder.connect_pad_added(move |decoder, pad| {
        reach.iter().for_each(|reach| reach.follow(pad));
        let caps = pad.current_caps().unwrap_or_else(|| pad.query_caps(None));
        let linked = if is_kind(&caps, "video/x-raw") && !video.is_linked() {
            link_video(pad, &caps, &video)
        } else if let Some(soundtracks) = soundtracks.as_ref().filter(|_| is_kind(&caps, "audio/")) {
            soundtracks.add(pad, &caps)
        } else {
            Ok(())
        };
        if !pad.is_linked() {
            // A stream with nowhere to go could end the others.
            pad.add_probe(gst::PadProbeType::BUFFER | gst::PadProbeType::BUFFER_LIST, |_, _| {
                gst::PadProbeReturn::Handled
            });
        }
        linked.unwrap_or_else(|error| post_error(decoder, &error));
    });
    let video = target.clone();
    decoder.connect_no_more_pads(move |decoder| {
        if !video.is_linked() {
            post_error(decoder, &anyhow!("it has no video that can be decoded; `yolov8trt doctor` lists the decoders"));
        }
    });
    Ok(decoder)
}

/// A converter goes in only where it must, so that a hardware decoder sees that its frames may stay on the GPU.
fn link_video(pad: &gst::Pad, caps: &gst::Caps, target: &gst::Pad) -> Result<()> {
    let converter = (!target.query_caps(None).can_intersect(caps)).then(|| make("videoconvert", &[])).transpose()?;
    extend(pad, converter.as_slice(), Some(target))
}

/// A pipeline that only decodes, for a camera that is opened many times while the detector's pipeline plays on.
pub struct Decoding {
    pub pipeline: Pipeline,
    pub decoder: gst::Element,
    pub sink: gst_app::AppSink,
}

impl Decoding {
    /// Its frames will have some of these caps.
    pub fn new(uri: &str, caps: &gst::Caps) -> Result<Self> {
        let (pipeline, sink) = (Pipeline::default(), elements::eager_appsink()?);
        sink.set_caps(Some(caps));
        sink.set_wait_on_eos(true);
        pipeline.add(&sink)?;
        Ok(Self { decoder: add(&pipeline, uri, &sink_pad(&sink), None, None)?, pipeline, sink })
    }

    /// The next frame, if one comes within a moment.
    pub fn poll(&self) -> Result<Option<gst::Sample>> {
        let sample = self.sink.try_pull_sample(gst::ClockTime::from_mseconds(50));
        self.pipeline.check()?;
        anyhow::ensure!(sample.is_some() || !self.sink.is_eos(), "the stream ended");
        Ok(sample)
    }
}

/// Where frames that were decoded apart enter the detector's pipeline.
pub struct Inlet {
    pub source: gst_app::AppSrc,
    /// What the detector takes.
    pub caps: gst::Caps,
}

impl Inlet {
    pub fn add(pipeline: &Pipeline, detector: &gst::Element, properties: &[(&str, &str)]) -> Result<Self> {
        let queue = [("format", "time"), ("max-bytes", "0"), ("max-buffers", "3")];
        let source = make("appsrc", &[&queue, properties].concat())?;
        pipeline.add(&source)?;
        source.link(detector)?;
        Ok(Self { source: source.downcast().expect("it is an appsrc"), caps: sink_pad(detector).query_caps(None) })
    }

    /// Sends a frame on at a nominal rate. False once the pipeline takes no more.
    pub fn push(&self, caps: &gst::CapsRef, buffer: gst::Buffer, rate: gst::Fraction) -> bool {
        let mut caps = caps.to_owned();
        caps.make_mut().set("framerate", rate);
        self.source.set_caps(Some(&caps));
        self.source.push_buffer(buffer).is_ok()
    }

    /// Ends the stream, however the feeding went.
    pub fn end_after(&self, fed: Result<()>) -> Result<()> {
        // This fails only once the pipeline has stopped.
        let _ = self.source.end_of_stream();
        fed
    }
}

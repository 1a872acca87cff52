//! Writes the annotated frames to a video file, or to pictures.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use gst::prelude::*;

use super::paths::Destination;
use super::pictures::Album;
use super::video::{Encoding, upright};
use crate::elements::{EAGER, bin_of, extend, make, sink_into};

/// Records what leaves a pad. Returns the muxer, which takes audio until the first frame.
pub fn add_video(from: &gst::Pad, file: &Destination, muxer: &str, encoding: Encoding) -> Result<gst::Element> {
    // A fragmented file is playable up to its last second even after a power cut.
    let is_fragmented = encoding.is_live && muxer != "matroskamux";
    let muxer = make(muxer, if is_fragmented { &[("fragment-duration", "1000")] } else { &[] })?;
    let track = muxer.request_pad_simple("video_%u").context("the muxer takes no video")?;
    let sink = make("filesink", EAGER)?;
    sink.set_property("location", file.path.to_str());
    if encoding.is_live {
        sink.set_property_from_str("buffer-mode", "unbuffered");
    }
    // The sink starts at the first frame, so that a bad input leaves an earlier file as it was.
    sink.set_locked_state(true);
    bin_of(from)?.add_many([&muxer, &sink])?;
    muxer.link(&sink)?;
    let file = file.clone();
    encoding.add(from, track, move || {
        file.create()?;
        sink.set_locked_state(false);
        sink.set_state(gst::State::Playing).map(drop).with_context(|| file.failure())
    });
    Ok(muxer)
}

/// Writes each of an album's pictures, at its own size, to its own file.
pub fn add_pictures(
    from: &gst::Pad,
    detector: &gst::Element,
    album: Arc<Album>,
    files: Vec<Destination>,
    encoder: &str,
) -> Result<()> {
    let sink = sink_into(move |_, _, buffer| {
        let file = &files[album.index(buffer)?];
        file.create()?.write_all(&buffer.map_readable()?).with_context(|| file.failure())
    })?;
    let convert = || make("videoconvert", &[]);
    extend(from, &[convert()?, upright(detector)?, convert()?, make(encoder, &[])?, sink], None)
}

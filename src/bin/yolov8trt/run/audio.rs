//! Carries an input's audio into its recording: untouched where the container can hold it, and otherwise as AAC.

use anyhow::{Context, Result};
use gst::prelude::*;
use parking_lot::Mutex;

use super::console::Voice;
use crate::elements::{extend, is_installed, make, sink_pad};

const MUXER_PAD: &str = "audio_%u";
const AAC_ENCODERS: [&str; 3] = ["fdkaacenc", "avenc_aac", "voaacenc"];

pub struct Soundtracks {
    muxer: gst::Element,
    voice: Voice,
    entries: Mutex<Vec<gst::Pad>>,
}

impl Soundtracks {
    pub fn new(muxer: gst::Element, voice: Voice) -> Self {
        Self { muxer, voice, entries: Mutex::default() }
    }

    pub fn can_copy(&self, caps: &gst::Caps) -> bool {
        self.muxer.pad_template(MUXER_PAD).is_some_and(|template| caps.is_subset(template.caps()))
    }

    pub fn add(&self, pad: &gst::Pad, caps: &gst::Caps) -> Result<()> {
        // The muxer holds audio back for as long as the video is in the detector and the encoder.
        let mut chain =
            vec![make("queue", &[("max-size-buffers", "0"), ("max-size-bytes", "0"), ("max-size-time", "0")])?];
        if !self.can_copy(caps) {
            let Some(encoder) = AAC_ENCODERS.into_iter().find(|encoder| is_installed(encoder)) else {
                self.voice.warn("the audio is left out; install gstreamer1.0-libav to convert it, or write an .mkv");
                return Ok(());
            };
            chain.extend([make("audioconvert", &[])?, make("audioresample", &[])?, make(encoder, &[])?]);
        }
        let track = self.muxer.request_pad_simple(MUXER_PAD).context("an audio track began after the video did")?;
        self.entries.lock().push(sink_pad(&chain[0]));
        extend(pad, &chain, Some(&track))
    }

    /// The pads that must each get an end of stream before the recording can finish.
    pub fn entries(&self) -> Vec<gst::Pad> {
        self.entries.lock().clone()
    }
}

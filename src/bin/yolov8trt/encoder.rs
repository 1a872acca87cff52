//! Chooses an H.264 encoder that works on this machine.

use anyhow::{Context, Result};
use gst::prelude::*;
use gst_video::{VideoCapsBuilder, VideoFormat};

use crate::elements::{self, Pipeline, extend, filter, make, src_pad};

/// The default bit rate's bits for each pixel and second: 6 Mbit/s for 1080p.
const BITS_PER_PIXEL_SECOND: u64 = 3;
const LEAST_DEFAULT_KILOBITS: u64 = 500;
const TRIAL_PATIENCE: gst::ClockTime = gst::ClockTime::from_seconds(10);

type Settings = &'static [(&'static str, &'static str)];

pub struct Encoder {
    pub factory: &'static str,
    pub is_hardware: bool,
    bitrate_units_per_kilobit: u32,
    always: Settings,
    /// Makes each frame leave at once.
    live: Settings,
}

/// In order of preference.
const ENCODERS: [Encoder; 4] = [
    Encoder {
        factory: "nvh264enc",
        is_hardware: true,
        bitrate_units_per_kilobit: 1,
        always: &[],
        live: &[("zerolatency", "true"), ("gop-size", "60")],
    },
    Encoder {
        factory: "vah264enc",
        is_hardware: true,
        bitrate_units_per_kilobit: 1,
        always: &[],
        live: &[("b-frames", "0"), ("key-int-max", "60")],
    },
    Encoder {
        factory: "x264enc",
        is_hardware: false,
        bitrate_units_per_kilobit: 1,
        always: &[("speed-preset", "veryfast")],
        live: &[("tune", "zerolatency"), ("key-int-max", "60")],
    },
    Encoder {
        factory: "openh264enc",
        is_hardware: false,
        bitrate_units_per_kilobit: 1000,
        always: &[("rate-control", "bitrate")],
        live: &[("gop-size", "60")],
    },
];

/// 8-bit 4:2:0, which every player shows.
pub fn input_caps() -> gst::Caps {
    VideoCapsBuilder::new().format_list([VideoFormat::I420, VideoFormat::Nv12]).build()
}

impl Encoder {
    /// The best encoder for frames of this size.
    ///
    /// Hardware is tried for real: it may be listed and yet be absent, out of sessions or unable to take the size.
    pub fn choose(size: [u32; 2]) -> Result<&'static Self> {
        Self::first_that_works(&ENCODERS, size)
    }

    fn first_that_works(encoders: &[Self], size: [u32; 2]) -> Result<&Self> {
        let works = |encoder: &&Self| {
            elements::is_installed(encoder.factory) && (!encoder.is_hardware || encoder.try_out(size).is_ok())
        };
        let remedy = "there is no H.264 encoder; install GStreamer's x264 plugin (gstreamer1.0-plugins-ugly)";
        encoders.iter().find(works).context(remedy)
    }

    /// The elements from raw frames to parsed H.264.
    pub fn chain(&self, [width, height]: [u32; 2], kilobits: Option<u32>, is_live: bool) -> Result<Vec<gst::Element>> {
        let encoder = make(self.factory, &[self.always, if is_live { self.live } else { &[] }].concat())?;
        let by_size = (u64::from(width) * u64::from(height) * BITS_PER_PIXEL_SECOND / 1000).max(LEAST_DEFAULT_KILOBITS);
        let range = encoder
            .find_property("bitrate")
            .and_then(|spec| spec.downcast::<glib::ParamSpecUInt>().ok())
            .context("the encoder has no bit rate")?;
        let bitrate = kilobits.map_or(by_size, u64::from) * u64::from(self.bitrate_units_per_kilobit);
        encoder.set_property("bitrate", bitrate.min(range.maximum().into()) as u32);
        let parser = make("h264parse", &[("config-interval", if is_live { "-1" } else { "0" })])?;
        Ok(vec![make("videoconvert", &[])?, filter(&input_caps())?, encoder, parser])
    }

    fn try_out(&self, size @ [width, height]: [u32; 2]) -> Result<()> {
        let (pipeline, sink) = (Pipeline::default(), make("fakesink", &[])?);
        let source = make("videotestsrc", &[("pattern", "black"), ("num-buffers", "1")])?;
        pipeline.add(&source)?;
        let caps = VideoCapsBuilder::new().format(VideoFormat::Nv12).width(width as i32).height(height as i32).build();
        let chain = [vec![filter(&caps)?], self.chain(size, None, true)?, vec![sink.clone()]].concat();
        extend(&src_pad(&source), &chain, None)?;
        pipeline.play()?;
        pipeline.bus().timed_pop_filtered(TRIAL_PATIENCE, &[gst::MessageType::Eos, gst::MessageType::Error]);
        sink.property::<Option<gst::Sample>>("last-sample").map(drop).context("the encoder gave nothing")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trial_tells_an_encoder_that_works_from_one_that_is_only_installed() {
        gst::init().unwrap();
        let x264 = ENCODERS.iter().find(|encoder| encoder.factory == "x264enc").unwrap();
        x264.try_out([320, 240]).unwrap();
        // H.264 in 4:2:0 cannot have an odd side.
        x264.try_out([321, 241]).unwrap_err();
        let encoders = [Encoder { is_hardware: true, ..*x264 }, Encoder { ..*x264 }];
        let takes_hardware = |size| Encoder::first_that_works(&encoders, size).unwrap().is_hardware;
        assert_eq!([[320, 240], [321, 241]].map(takes_hardware), [true, false]);
    }
}

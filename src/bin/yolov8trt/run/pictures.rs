//! Plays pictures as the frames of one stream. Each is decoded by itself, so formats and sizes may be mixed.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;

use anyhow::{Context, Result, ensure};
use gst::ClockTime;
use gst::prelude::*;
use gst_video::{VideoFormat, VideoInfo};
use gstyolov8trt::frame::MAX_SIDE;
use image::{DynamicImage, ImageDecoder, ImageReader};
use parking_lot::Mutex;

use super::console::Voice;
use super::decode::Inlet;
use crate::elements::src_pad;

pub const INLET: &[(&str, &str)] = &[("block", "true")];

/// GStreamer's names for the EXIF orientations 1 to 8.
const ORIENTATIONS: [&str; 8] = [
    "rotate-0",
    "flip-rotate-0",
    "rotate-180",
    "flip-rotate-180",
    "flip-rotate-270",
    "rotate-90",
    "flip-rotate-90",
    "rotate-270",
];

pub struct Album {
    pub files: Vec<PathBuf>,
    /// Pictures a second.
    pub rate: u16,
}

impl Album {
    fn period(&self) -> ClockTime {
        ClockTime::SECOND / u64::from(self.rate)
    }

    /// Which picture a buffer was made from.
    pub fn index(&self, buffer: &gst::BufferRef) -> Result<usize> {
        let index = buffer.pts().map(|pts| (pts.nseconds() / self.period().nseconds()) as usize);
        index.filter(|&index| index < self.files.len()).context("a picture lost its timestamp")
    }

    /// Feeds the inlet until `halt` is set. A bad picture is reported and left out, and fails the input at the end.
    pub fn feed(&self, inlet: &Inlet, voice: &Voice, halt: &AtomicBool) -> Result<()> {
        inlet.source.set_duration(self.period() * self.files.len() as u64);
        let orientations = tag_orientations(&src_pad(&inlet.source));
        let mut failures = 0;
        for (index, file) in (0..).zip(&self.files).take_while(|_| !halt.load(Ordering::Relaxed)) {
            let Decoded { caps, mut buffer, orientation } = match decode(file) {
                Ok(decoded) => decoded,
                Err(error) if self.files.len() == 1 => return Err(error),
                Err(error) => {
                    voice.warn(&format!("{} is left out: {error:#}", file.display()));
                    failures += 1;
                    continue;
                }
            };
            let stamped = buffer.make_mut();
            stamped.set_pts(self.period() * index);
            stamped.set_dts(None);
            stamped.set_duration(self.period());
            orientations.send(orientation)?;
            if !inlet.push(&caps, buffer, i32::from(self.rate).into()) {
                break;
            }
        }
        ensure!(failures == 0, "{failures} of {} pictures could not be read", self.files.len());
        Ok(())
    }
}

/// Takes an orientation for each picture, and sends it just ahead. An `appsrc` would send the first before the caps.
fn tag_orientations(pad: &gst::Pad) -> mpsc::Sender<&'static str> {
    let (sender, waiting) = mpsc::channel();
    let waiting = Mutex::new(waiting);
    pad.add_probe(gst::PadProbeType::BUFFER, move |pad, _| {
        let next = waiting.lock().try_recv();
        if let Ok(orientation) = next {
            let mut tags = gst::TagList::new();
            tags.make_mut().add::<gst::tags::ImageOrientation>(&orientation, gst::TagMergeMode::Replace);
            pad.push_event(gst::event::Tag::new(tags));
        }
        gst::PadProbeReturn::Ok
    });
    sender
}

struct Decoded {
    caps: gst::Caps,
    buffer: gst::Buffer,
    orientation: &'static str,
}

/// GStreamer's decoders refuse BMP and TIFF files, and give some JPEG and PNG files wrong colours.
fn decode(file: &Path) -> Result<Decoded> {
    let mut reader = ImageReader::open(file)?.with_guessed_format()?;
    // Our own limit is checked below, where it can be named.
    reader.no_limits();
    let mut decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    ensure!(width.max(height) <= MAX_SIDE, "it is {width}x{height}, and the limit is {MAX_SIDE} a side; scale it down");
    let caps = VideoInfo::builder(VideoFormat::Rgbx, width, height).build()?.to_caps()?;
    let orientation = ORIENTATIONS[usize::from(decoder.orientation().map_or(1, |turn| turn.to_exif())) - 1];
    let pixels = DynamicImage::from_decoder(decoder)?.into_rgba8().into_raw();
    // The decoder fills in what a JPEG lacks with grey, and says nothing.
    let ends_grey = pixels.chunks(4).rev().take(width as usize).all(|pixel| pixel[..3] == [128; 3]);
    let is_unfinished_jpeg = |bytes: Vec<u8>| bytes.starts_with(b"\xff\xd8") && !bytes.ends_with(b"\xff\xd9");
    ensure!(!ends_grey || !is_unfinished_jpeg(std::fs::read(file)?), "the file is cut short");
    Ok(Decoded { caps, buffer: gst::Buffer::from_mut_slice(pixels), orientation })
}

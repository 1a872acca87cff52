//! Plays pictures as the frames of one stream. Each is decoded by itself, so formats and sizes may be mixed.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use gst::ClockTime;
use gst::prelude::*;

use super::console::Voice;
use super::decode::{Decoding, Inlet};
use super::input::file_uri;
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
    pub fn feed(self: &Arc<Self>, inlet: &Inlet, voice: &Voice, halt: &AtomicBool) -> Result<()> {
        inlet.source.set_duration(self.period() * self.files.len() as u64);
        self.clone().tag_orientations(&src_pad(&inlet.source));
        let mut failures = 0;
        for (index, file) in (0..).zip(&self.files).take_while(|_| !halt.load(Ordering::Relaxed)) {
            let (sample, mut buffer) = match decode(file, &inlet.caps) {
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
            if !inlet.push(&sample, buffer, i32::from(self.rate).into()) {
                break;
            }
        }
        ensure!(failures == 0, "{failures} of {} pictures could not be read", self.files.len());
        Ok(())
    }

    /// Sends each picture's orientation just ahead of it. An `appsrc` would send the first before the caps.
    fn tag_orientations(self: Arc<Self>, pad: &gst::Pad) {
        pad.add_probe(gst::PadProbeType::BUFFER, move |pad, info| {
            if let Some(index) = info.buffer().and_then(|buffer| self.index(buffer).ok()) {
                let mut tags = gst::TagList::new();
                let orientation = orientation(&self.files[index]);
                tags.make_mut().add::<gst::tags::ImageOrientation>(&orientation, gst::TagMergeMode::Replace);
                pad.push_event(gst::event::Tag::new(tags));
            }
            gst::PadProbeReturn::Ok
        });
    }
}

fn decode(file: &Path, caps: &gst::Caps) -> Result<(gst::Sample, gst::Buffer)> {
    let decoding = Decoding::new(&file_uri(file)?, caps)?;
    // A hardware decoder takes longer to open than one picture takes in software.
    decoding.decoder.set_property("force-sw-decoders", true);
    decoding.pipeline.play()?;
    loop {
        if let Some(sample) = decoding.poll()? {
            return sample.buffer_owned().map(|buffer| (sample, buffer)).context("it has no picture");
        }
    }
}

/// Not every GStreamer reads this from EXIF, and none does for every format.
fn orientation(file: &Path) -> &'static str {
    let tagged = || {
        let exif = exif::Reader::new().read_from_container(&mut BufReader::new(File::open(file).ok()?)).ok()?;
        let number = exif.get_field(exif::Tag::Orientation, exif::In::PRIMARY)?.value.get_uint(0)?;
        ORIENTATIONS.get((number as usize).checked_sub(1)?)
    };
    tagged().unwrap_or(&ORIENTATIONS[0])
}

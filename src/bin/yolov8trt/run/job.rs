//! One input's pipeline, from building it to leaving its files whole.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use gst::prelude::*;

use super::audio::Soundtracks;
use super::camera::{self, Camera};
use super::console::Voice;
use super::decode::{self, Inlet};
use super::input::{Input, Source};
use super::paths::{Annotated, Outputs};
use super::pictures::{self, Album};
use super::progress::Progress;
use super::shortfall::Reach;
use super::video::{self, Audience, Encoding, Fork};
use super::{Args, recording};
use crate::elements::{self, EAGER, Failure, Pipeline, extend, make, sink_pad, src_pad};

const TICK: Duration = Duration::from_millis(100);
/// How long the outputs get to finish. One that has failed never does, so the wait is then short.
const PATIENCE: Duration = Duration::from_secs(60);
const PATIENCE_AFTER_OUTPUT_FAILED: Duration = Duration::from_secs(5);
/// Posted when the input ends before its first frame. Outputs that start at that frame would never end.
const NO_FRAMES: &str = "no-frames";

pub struct Job<'a> {
    pub args: &'a Args,
    pub input: &'a Input,
    pub outputs: Outputs,
    pub audience: Option<Box<dyn Audience>>,
    pub voice: Voice,
    /// Set by Ctrl-C and SIGTERM.
    pub stop: &'a AtomicBool,
}

/// Feeds a pipeline from another thread until the flag is set.
type Feeder<'a> = Box<dyn FnOnce(&AtomicBool) -> Result<()> + Send + 'a>;

struct Running {
    pipeline: Pipeline,
    detector: gst::Element,
    soundtracks: Option<Arc<Soundtracks>>,
    /// It follows only a video input.
    reach: Arc<Reach>,
}

impl Job<'_> {
    /// Whether it succeeded. It has said why not.
    pub fn run(self) -> bool {
        let outcome = self.process();
        self.voice.bar.finish_and_clear();
        outcome.inspect_err(|error| self.voice.fail(error)).is_ok()
    }

    fn process(&self) -> Result<()> {
        let source = self.input.source.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        let album =
            self.input.pictures().map(|files| Arc::new(Album { files: files.into(), rate: self.args.folder_rate }));
        let pipeline = Pipeline::default();
        let detector: gst::Element =
            self.args.properties.detector(&self.input.number.to_string(), &self.args.model)?.upcast();
        pipeline.add(&detector)?;
        let muxer = self.add_outputs(&detector, album.as_ref())?;
        let soundtracks = muxer.map(|muxer| Arc::new(Soundtracks::new(muxer, self.voice.clone())));
        let running = Running { pipeline, detector, soundtracks, reach: Arc::default() };
        let feeder = self.add_source(source, album, &running)?;
        announce_an_empty_stream(&running.detector);

        let mut progress = Progress::new(&running.detector, &self.voice.bar, self.input.is_camera())?;
        running.pipeline.play()?;
        let halt = AtomicBool::new(false);
        let outcome = thread::scope(|scope| {
            let feeding = feeder.map(|feeder| scope.spawn(|| feeder(&halt)));
            let outcome = self.supervise(&running, &mut progress);
            if progress.frames() > 0 {
                self.voice.tell(&format!("{}{}", progress.summary(), self.written(outcome.is_ok())));
            }
            halt.store(true, Ordering::Relaxed);
            let had_frames = progress.frames() > 0;
            running.pipeline.stop();
            let fed = feeding.map_or(Ok(()), |feeding| feeding.join().unwrap_or_else(|_| Err(anyhow!("it panicked"))));
            outcome.and(fed).map(|()| had_frames)
        });
        ensure!(outcome?, "it gave no frames");
        Ok(())
    }

    /// Returns the recording's muxer, if there is one.
    fn add_outputs(&self, detector: &gst::Element, album: Option<&Arc<Album>>) -> Result<Option<gst::Element>> {
        let request = |name| detector.request_pad_simple(name).context("the detector refused a pad");
        let (Outputs { annotated, json }, is_live) = (&self.outputs, self.input.is_camera());
        if let Some(lines) = json {
            extend(&request("json")?, &[lines.clone().sink(album.cloned())?], None)?;
        }
        let is_watched = self.audience.is_some() || self.args.show;
        if annotated.is_none() && !is_watched {
            if json.is_none() {
                extend(&src_pad(detector), &[make("fakesink", EAGER)?], None)?;
            }
            return Ok(None);
        }

        let pace = (is_watched && !is_live).then(|| make("clocksync", &[("sync-to-first", "true")])).transpose()?;
        let (mut overlay, mut chain) = (request("overlay")?, Vec::from_iter(pace));
        if let (Some(Annotated::Pictures { files, encoder }), Some(album)) = (annotated, album) {
            let own_sizes = Fork::after(&overlay, std::mem::take(&mut chain))?;
            recording::add_pictures(&own_sizes.branch()?, detector, album.clone(), files.clone(), encoder)?;
            if !is_watched {
                return Ok(None);
            }
            overlay = own_sizes.branch()?;
        }
        let frames = Fork::after(&overlay, [chain, video::conform(detector)?].concat())?;
        if let Some(audience) = &self.audience {
            video::add_audience(&frames.branch()?, &**audience, self.args.bitrate)?;
        }
        if self.args.show {
            video::add_window(&frames.branch()?)?;
        }
        let Some(Annotated::Video { file, muxer }) = annotated else { return Ok(None) };
        recording::add_video(&frames.branch()?, file, muxer, Encoding { kilobits: self.args.bitrate, is_live })
            .map(Some)
    }

    fn add_source<'a>(
        &'a self,
        source: &'a Source,
        album: Option<Arc<Album>>,
        running: &'a Running,
    ) -> Result<Option<Feeder<'a>>> {
        let (Running { pipeline, detector, soundtracks, reach }, voice) = (running, &self.voice);
        Ok(match (source, album) {
            (Source::Video(uri), _) => {
                decode::add(pipeline, uri, &sink_pad(detector), soundtracks.clone(), Some(reach.clone()))
                    .map(|_| None)?
            }
            (Source::Camera(uri), _) => {
                let inlet = Inlet::add(pipeline, detector, camera::INLET)?;
                let camera = Camera { uri, latency_ms: self.args.camera_latency.into(), inlet, detector, voice };
                Some(Box::new(move |halt| camera.inlet.end_after(camera.feed(halt))))
            }
            (Source::Pictures(_), album) => {
                let (album, inlet) =
                    (album.context("there are no pictures")?, Inlet::add(pipeline, detector, pictures::INLET)?);
                Some(Box::new(move |halt| inlet.end_after(album.feed(&inlet, voice, halt))))
            }
        })
    }

    /// Follows the pipeline until it has ended, by itself or because of a signal or an error.
    fn supervise(&self, running: &Running, progress: &mut Progress) -> Result<()> {
        let (bus, mut shown) = (running.pipeline.bus(), Instant::now());
        let (mut failure, mut deadline) = (None, None);
        loop {
            let mut patience = (deadline.is_none() && self.stop.load(Ordering::Relaxed)).then_some(PATIENCE);
            let message = bus.timed_pop(gst::ClockTime::try_from(TICK)?);
            match message.as_deref().map(gst::MessageRef::view) {
                Some(gst::MessageView::Eos(_)) => {
                    let duration = progress.duration().filter(|_| deadline.is_none());
                    duration
                        .and_then(|duration| running.reach.shortfall(duration))
                        .inspect(|warning| self.voice.warn(warning));
                    break;
                }
                Some(gst::MessageView::Application(note)) if note.has_name(NO_FRAMES) => break,
                Some(gst::MessageView::Error(error)) => {
                    failure.get_or_insert(Failure::of(error).into());
                    let is_input = error.src().is_some_and(|element| running.is_upstream(element));
                    patience = Some(if is_input { PATIENCE } else { PATIENCE_AFTER_OUTPUT_FAILED });
                    if !is_input {
                        running.end_outputs();
                    }
                }
                Some(gst::MessageView::Warning(warning)) => {
                    self.voice.warn_once(&elements::explain(&warning.error(), warning.debug()));
                }
                _ => {}
            }
            if let Some(limit) = patience.map(|patience| Instant::now() + patience) {
                // Nothing has been written, and an engine build need not be waited for.
                if progress.frames() == 0 {
                    break;
                }
                running.end_input();
                deadline = Some(deadline.map_or(limit, |earlier: Instant| earlier.min(limit)));
            }
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return Err(failure.unwrap_or_else(|| anyhow!("the outputs did not finish, and may be incomplete")));
            }
            if shown.elapsed() >= TICK {
                progress.show()?;
                shown = Instant::now();
            }
        }
        failure.map_or(Ok(()), Err)
    }

    /// The end of the summary.
    fn written(&self, succeeded: bool) -> String {
        let annotated = self.outputs.annotated.as_ref().map(|annotated| match annotated {
            Annotated::Pictures { files, .. } if files.len() > 1 => format!("{} and others", files[0].path.display()),
            Annotated::Pictures { files, .. } => files[0].path.display().to_string(),
            Annotated::Video { file, .. } => file.path.display().to_string(),
        });
        let json = self
            .outputs
            .json
            .as_ref()
            .and_then(|lines| lines.destination())
            .map(|file| file.path.display().to_string());
        let files: Vec<_> = annotated.into_iter().chain(json).collect();
        if succeeded && !files.is_empty() { format!("; wrote {}", files.join(", ")) } else { String::new() }
    }
}

impl Running {
    fn is_upstream(&self, element: &gst::Object) -> bool {
        let sources: Vec<_> = self.pipeline.iterate_sources().into_iter().flatten().collect();
        sources.iter().any(|source| element.has_as_ancestor(source))
    }

    /// Ends the stream after the frames that the detector has taken, so that all outputs have the same frames.
    fn end_input(&self) {
        let audio = self.soundtracks.iter().flat_map(|soundtracks| soundtracks.entries());
        audio.chain([sink_pad(&self.detector)]).for_each(end);
    }

    /// Ends the outputs directly, for when the detector may pass nothing more on.
    fn end_outputs(&self) {
        self.detector.src_pads().iter().filter_map(gst::Pad::peer).for_each(end);
    }
}

/// Sends an end of stream from another thread, as it waits for any frame that is on its way through the pad.
fn end(pad: gst::Pad) {
    if let Some(element) = pad.parent_element() {
        element.call_async(move |_| _ = pad.send_event(gst::event::Eos::new()));
    }
}

fn announce_an_empty_stream(detector: &gst::Element) {
    sink_pad(detector).add_probe(gst::PadProbeType::BUFFER | gst::PadProbeType::EVENT_DOWNSTREAM, |pad, info| {
        let Some(event) = info.event() else { return gst::PadProbeReturn::Remove };
        if let Some(detector) = pad.parent_element().filter(|_| event.type_() == gst::EventType::Eos) {
            // This fails only once the pipeline has stopped.
            let _ = detector.post_message(gst::message::Application::new(gst::Structure::new_empty(NO_FRAMES)));
        }
        gst::PadProbeReturn::Ok
    });
}

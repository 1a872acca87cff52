//! Drives a pipeline, with a time limit on everything so that a hang is a failure.

use std::path::Path;
use std::time::Instant;

use gst::prelude::*;
use gst_app::{AppSink, AppSrc};
use serde_json::Value;

/// Long enough for engines to build while every other test does the same.
pub const PATIENCE: gst::ClockTime = gst::ClockTime::from_seconds(180);

pub struct Rig {
    pub pipeline: gst::Pipeline,
}

/// A path as a pipeline description takes it.
pub fn quoted(path: impl AsRef<Path>) -> String {
    format!("\"{}\"", path.as_ref().to_str().unwrap().replace('\\', "\\\\").replace('"', "\\\""))
}

impl Rig {
    /// A pipeline in NULL. Its `appsrc` elements are in time, and its `appsink` elements do not wait for the clock.
    pub fn new(description: &str) -> Self {
        let description =
            description.replace("appsrc ", "appsrc format=time ").replace("appsink ", "appsink sync=false ");
        Self { pipeline: gst::parse::launch(&description).unwrap().downcast().unwrap() }
    }

    pub fn playing(description: &str) -> Self {
        let rig = Self::new(description);
        if rig.pipeline.set_state(gst::State::Playing).is_err() {
            panic!("{}", rig.error());
        }
        rig
    }

    pub fn element<T: IsA<gst::Element>>(&self, name: &str) -> T {
        self.pipeline.by_name(name).unwrap().dynamic_cast().unwrap()
    }

    /// Sends samples to the `appsrc` called `in`, then its end.
    pub fn feed(&self, samples: impl IntoIterator<Item = gst::Sample>) {
        let source: AppSrc = self.element("in");
        // A failure downstream is read from the bus.
        let _ = samples.into_iter().try_for_each(|sample| source.push_sample(&sample).map(drop));
        let _ = source.end_of_stream();
    }

    /// The next sample of an `appsink`; `None` at its end. Panics on an error.
    pub fn pull(&self, name: &str) -> Option<gst::Sample> {
        let (sink, step) = (self.element::<AppSink>(name), gst::ClockTime::from_mseconds(50));
        for _ in 0..PATIENCE / step {
            let sample = sink.try_pull_sample(step);
            if let Some(message) = self.pipeline.bus().unwrap().pop_filtered(&[gst::MessageType::Error]) {
                panic!("{}", text_of(&message));
            }
            if sample.is_some() || sink.is_eos() {
                return sample;
            }
        }
        panic!("nothing came out of {name}");
    }

    /// Every line that the `appsink` called `json` gets until its end.
    pub fn lines(&self) -> Vec<Value> {
        self.samples("json").iter().map(parse_line).collect()
    }

    /// Every sample that an `appsink` gets until its end.
    pub fn samples(&self, name: &str) -> Vec<gst::Sample> {
        std::iter::from_fn(|| self.pull(name)).collect()
    }

    /// Sends one sample to the `appsrc` called `in`.
    pub fn push(&self, sample: &gst::Sample) {
        self.element::<AppSrc>("in").push_sample(sample).unwrap();
    }

    /// The line of JSON for one more frame.
    pub fn ask(&self, sample: &gst::Sample) -> Value {
        self.push(sample);
        parse_line(&self.pull("json").unwrap())
    }

    /// The element called `y`.
    pub fn detector(&self) -> gst::Element {
        self.element("y")
    }

    pub fn pad(&self, element: &str, pad: &str) -> gst::Pad {
        self.element::<gst::Element>(element).static_pad(pad).unwrap()
    }

    pub fn stat<T: for<'a> glib::value::FromValue<'a> + 'static>(&self, field: &str) -> T {
        self.detector().property::<gst::Structure>("stats").get(field).unwrap()
    }

    /// Changes state, and waits for any preroll.
    pub fn reach(&self, state: gst::State) {
        self.head_for(state);
        self.settle();
    }

    /// Starts to change state. Only a stop interrupts a preroll: a bin can lose any other change that races with one.
    pub fn head_for(&self, state: gst::State) {
        if state >= gst::State::Paused {
            self.settle();
        }
        if self.pipeline.set_state(state).is_err() {
            panic!("{}", self.error());
        }
    }

    fn settle(&self) {
        self.wait_until(|| self.pipeline.state(gst::ClockTime::ZERO).0 != Ok(gst::StateChangeSuccess::Async));
    }

    /// Panics on an error.
    #[track_caller]
    pub fn wait_until(&self, mut is_done: impl FnMut() -> bool) {
        let (start, bus) = (Instant::now(), self.pipeline.bus().unwrap());
        while !is_done() {
            assert!(start.elapsed() < PATIENCE.into(), "it never happened");
            if let Some(message) = bus.timed_pop_filtered(gst::ClockTime::MSECOND, &[gst::MessageType::Error]) {
                panic!("{}", text_of(&message));
            }
        }
    }

    /// The messages until the pipeline's end. Panics on an error. The other waits discard messages, so they come after.
    pub fn finish(&self) -> Vec<gst::Message> {
        let (bus, mut messages) = (self.pipeline.bus().unwrap(), Vec::new());
        loop {
            let message = bus.timed_pop(PATIENCE).expect("the pipeline ends");
            match message.type_() {
                gst::MessageType::Eos => return messages,
                gst::MessageType::Error => panic!("{}", text_of(&message)),
                _ => messages.push(message),
            }
        }
    }

    /// The text of the error that ends the pipeline.
    pub fn error(&self) -> String {
        let message = self
            .pipeline
            .bus()
            .unwrap()
            .timed_pop_filtered(PATIENCE, &[gst::MessageType::Error, gst::MessageType::Eos]);
        text_of(&message.expect("an error"))
    }
}

pub fn parse_line(sample: &gst::Sample) -> Value {
    serde_json::from_slice(&sample.buffer().unwrap().map_readable().unwrap()).unwrap()
}

fn text_of(message: &gst::Message) -> String {
    match message.view() {
        gst::MessageView::Error(error) => format!("{} ({:?})", error.error(), error.debug()),
        _ => panic!("the stream ended with no error"),
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.pipeline.set_state(gst::State::Null).unwrap();
    }
}

/// The description of `in ! y ! json`, with these properties on `y`.
pub fn to_json(properties: &str) -> String {
    format!("appsrc name=in ! yolov8trt name=y {properties} y.json ! appsink name=json")
}

/// The lines of JSON for these frames, from an element with these properties.
pub fn detect(properties: &str, samples: impl IntoIterator<Item = gst::Sample>) -> Vec<Value> {
    let rig = Rig::playing(&to_json(properties));
    rig.feed(samples);
    rig.lines()
}

/// What comes out of a chain of elements.
pub fn through(chain: &str, samples: impl IntoIterator<Item = gst::Sample>) -> Vec<gst::Sample> {
    let rig = Rig::playing(&format!("appsrc name=in ! {chain} ! appsink name=out"));
    rig.feed(samples);
    rig.samples("out")
}

/// The error from an element with these properties, as it starts or on this frame.
pub fn refusal(properties: &str, sample: gst::Sample) -> String {
    let rig = Rig::new(&to_json(properties));
    if rig.pipeline.set_state(gst::State::Playing).is_ok() {
        rig.feed([sample]);
    }
    rig.error()
}

//! Drives a pipeline, with a time limit on everything so that a hang is a failure.

use std::path::Path;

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
        let parse =
            |sample: gst::Sample| serde_json::from_slice(&sample.buffer().unwrap().map_readable().unwrap()).unwrap();
        std::iter::from_fn(|| self.pull("json")).map(parse).collect()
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

/// The lines of JSON for these frames, from an element with these properties.
pub fn detect(properties: &str, samples: impl IntoIterator<Item = gst::Sample>) -> Vec<Value> {
    let rig = Rig::playing(&format!("appsrc name=in ! yolov8trt name=y {properties} y.json ! appsink name=json"));
    rig.feed(samples);
    rig.lines()
}

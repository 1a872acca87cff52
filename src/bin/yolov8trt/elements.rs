//! Making, linking and running GStreamer elements.

use std::ops::Deref;

use anyhow::{Context, Result, anyhow};
use gst::prelude::*;

/// An element with properties that the program chose. Users' text is set as a value afterwards.
pub fn make(factory: &str, properties: &[(&str, &str)]) -> Result<gst::Element> {
    let builder = gst::ElementFactory::make(factory);
    let builder = properties.iter().fold(builder, |builder, (name, value)| builder.property_from_str(name, value));
    builder
        .build()
        .map_err(|_| anyhow!("GStreamer's {factory} element is missing; `yolov8trt doctor` says what to install"))
}

pub fn filter(caps: &gst::Caps) -> Result<gst::Element> {
    make("capsfilter", &[]).inspect(|filter| filter.set_property("caps", caps))
}

pub fn is_installed(factory: &str) -> bool {
    gst::ElementFactory::find(factory).is_some()
}

pub fn sink_pad(element: &impl IsA<gst::Element>) -> gst::Pad {
    element.static_pad("sink").expect("the element has a sink pad")
}

pub fn src_pad(element: &impl IsA<gst::Element>) -> gst::Pad {
    element.static_pad("src").expect("the element has a source pad")
}

/// The bin that a pad's element is in.
pub fn bin_of(pad: &gst::Pad) -> Result<gst::Bin> {
    pad.parent().and_then(|element| element.parent()).and_downcast().context("the pipeline has stopped")
}

/// Adds a chain of elements after a pad, in that pad's bin and in its state. It may end at a pad that is there already.
pub fn extend(from: &gst::Pad, chain: &[gst::Element], to: Option<&gst::Pad>) -> Result<()> {
    bin_of(from)?.add_many(chain)?;
    let sources = [from.clone()].into_iter().chain(chain.iter().filter_map(|element| element.static_pad("src")));
    let links: Vec<_> = sources.zip(chain.iter().map(sink_pad).chain(to.cloned())).collect();
    for (source, sink) in links.iter().rev() {
        // The caps are settled when frames come, and a queue or a converter cannot tell before.
        source.link_full(sink, gst::PadLinkCheck::HIERARCHY)?;
    }
    Ok(chain.iter().rev().try_for_each(|element| element.sync_state_with_parent())?)
}

/// Fails the pipeline that an element is in.
pub fn post_error(element: &gst::Element, error: &anyhow::Error) {
    gst::element_error!(element, gst::StreamError::Failed, ("{error:#}"));
}

/// An error or a warning in words. Its debug text starts with a place in GStreamer's source, and ends with the cause.
pub fn explain(error: &glib::Error, debug: Option<glib::GString>) -> String {
    let details = debug.as_deref().unwrap_or_default().trim_end().lines().skip(1).last().unwrap_or_default();
    let summary = error.message().trim_end_matches('.');
    if details.is_empty() || details.contains(summary) { summary.into() } else { format!("{summary} ({details})") }
}

/// A sink that hands each sample to a function as soon as it comes.
pub fn sink_into(
    mut take: impl FnMut(&gst_app::AppSink, &gst::Sample, &gst::BufferRef) -> Result<()> + Send + 'static,
) -> Result<gst::Element> {
    let sink = eager_appsink()?;
    let callbacks = gst_app::AppSinkCallbacks::builder().new_sample(move |sink| {
        let sample = sink.pull_sample().map_err(|_| gst::FlowError::Flushing)?;
        let taken = take(sink, &sample, sample.buffer().ok_or(gst::FlowError::Error)?);
        taken.inspect_err(|error| post_error(sink.upcast_ref(), error)).map_err(|_| gst::FlowError::Error)?;
        Ok(gst::FlowSuccess::Ok)
    });
    sink.set_callbacks(callbacks.build());
    Ok(sink.upcast())
}

/// The properties of a sink that waits neither for the clock nor for the other sinks.
pub const EAGER: &[(&str, &str)] = &[("sync", "false"), ("async", "false"), ("enable-last-sample", "false")];

pub fn eager_appsink() -> Result<gst_app::AppSink> {
    let sink = make("appsink", &[EAGER, &[("max-buffers", "2"), ("wait-on-eos", "false")]].concat())?;
    Ok(sink.downcast().expect("it is an appsink"))
}

/// A pipeline that is stopped when it is dropped.
#[derive(Default)]
pub struct Pipeline(gst::Pipeline);

impl Pipeline {
    pub fn bus(&self) -> gst::Bus {
        self.0.bus().expect("a pipeline has a bus")
    }

    pub fn play(&self) -> Result<()> {
        let started = self.set_state(gst::State::Playing);
        started.map(drop).or_else(|_| self.check().and(Err(anyhow!("the pipeline cannot start"))))
    }

    /// The first error on the bus, if there is one. It is a [`Failure`].
    pub fn check(&self) -> Result<()> {
        match self.bus().pop_filtered(&[gst::MessageType::Error]).as_deref().map(gst::MessageRef::view) {
            Some(gst::MessageView::Error(failure)) => Err(Failure::of(failure).into()),
            _ => Ok(()),
        }
    }

    pub fn stop(&self) {
        // Going down to NULL does not fail.
        let _ = self.set_state(gst::State::Null);
    }
}

/// An error from a pipeline's bus.
#[derive(Debug)]
pub struct Failure {
    pub error: glib::Error,
    text: String,
}

impl Failure {
    pub fn of(message: &gst::message::Error) -> Self {
        Self { text: explain(&message.error(), message.debug()), error: message.error() }
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl std::error::Error for Failure {}

impl Deref for Pipeline {
    type Target = gst::Pipeline;

    fn deref(&self) -> &gst::Pipeline {
        &self.0
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.stop();
    }
}

//! Adds and removes cameras while the pipeline plays, and prints a line of JSON for each frame of each.
//!
//! `cargo run --example cameras -- yolov8n.onnx`, then type `add NAME URI` or `remove NAME`. Ctrl-D ends it.

use anyhow::{Context, Result, bail};
use gst::prelude::*;

/// Each camera is a bin with a detector of its own. Detectors with the same model share one network.
fn add(pipeline: &gst::Pipeline, model: &str, name: &str, uri: &str) -> Result<()> {
    let make = gst::ElementFactory::make;
    let source = make("uridecodebin").property("uri", uri).build()?;
    let detector = make("yolov8trt").name(name).property("model", model).property("post-messages", true).build()?;
    let sink = make("fakesink").build()?;
    // With async-handling the other cameras play on while this one starts.
    let camera = gst::Bin::builder().name(name).async_handling(true).build();
    camera.add_many([&source, &detector, &sink])?;
    detector.link(&sink)?;
    let input = detector.static_pad("sink").context("sink pad")?;
    source.connect_pad_added(move |_, pad| {
        // Only the first video stream can link.
        let _ = pad.link(&input);
    });

    pipeline.add(&camera).with_context(|| format!("there is already a camera {name}"))?;
    if camera.sync_state_with_parent().is_err() {
        remove(pipeline, name)?;
        bail!("camera {name} did not start");
    }
    Ok(())
}

fn remove(pipeline: &gst::Pipeline, name: &str) -> Result<()> {
    let camera = pipeline.children().into_iter().find(|camera| camera.name() == name);
    let camera = camera.with_context(|| format!("there is no camera {name}"))?;
    camera.set_state(gst::State::Null)?;
    Ok(pipeline.remove(&camera)?)
}

fn print_message(message: &gst::Message) {
    if let gst::MessageView::Error(error) = message.view() {
        eprintln!("{}: {}", message.src().map(|source| source.path_string()).unwrap_or_default(), error.error());
    } else if let Some(fields) = message.structure().filter(|fields| fields.has_name("yolov8trt"))
        && let Ok(json) = fields.get::<&str>("json")
    {
        println!("{json}");
    }
}

fn main() -> Result<()> {
    let model = std::env::args().nth(1).context("usage: cameras MODEL")?;
    gst::init()?;
    gstyolov8trt::register()?;
    let pipeline = gst::Pipeline::new();
    let bus = pipeline.bus().context("bus")?;
    std::thread::spawn(move || bus.iter_timed(None).for_each(|message| print_message(&message)));
    pipeline.set_state(gst::State::Playing)?;

    for line in std::io::stdin().lines() {
        let outcome = match line?.split_whitespace().collect::<Vec<_>>()[..] {
            ["add", name, uri] => add(&pipeline, &model, name, uri),
            ["remove", name] => remove(&pipeline, name),
            _ => Err(anyhow::anyhow!("type `add NAME URI` or `remove NAME`")),
        };
        if let Err(error) = outcome {
            eprintln!("{error}");
        }
    }
    pipeline.set_state(gst::State::Null)?;
    Ok(())
}

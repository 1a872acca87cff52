//! Reads typed detections and keypoints from the buffers of a pipeline.
//!
//! `cargo run --example detections -- yolov8n-pose.onnx file:///path/to/video.mp4`

use anyhow::{Context, Result, bail};
use gst::prelude::*;

fn print_results(buffer: &gst::BufferRef) -> Result<()> {
    for result in gstyolov8trt::results(buffer)? {
        for found in &result.detections {
            let [left, top, right, bottom] = found.bbox;
            println!("{} {:.2} box {left:.0} {top:.0} {right:.0} {bottom:.0}", found.label, found.score);
            for point in &found.keypoints {
                println!("  keypoint {:.0} {:.0} {:.2}", point.x, point.y, point.visibility);
            }
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, uri] = &arguments[..] else { bail!("usage: detections MODEL URI") };
    gst::init()?;
    gstyolov8trt::register()?;

    let pipeline = gst::parse::launch("uridecodebin name=source ! yolov8trt name=detector ! fakesink")?;
    let named = |name| pipeline.downcast_ref::<gst::Bin>().and_then(|bin| bin.by_name(name)).context(name);
    named("source")?.set_property("uri", uri);
    let detector = named("detector")?;
    detector.set_property("model", model);
    detector.static_pad("src").context("src pad")?.add_probe(gst::PadProbeType::BUFFER, |_, info| {
        if let Some(Err(error)) = info.buffer().map(|buffer| print_results(buffer)) {
            eprintln!("{error}");
        }
        gst::PadProbeReturn::Ok
    });

    // A failure to start is on the bus too, with its cause.
    let _ = pipeline.set_state(gst::State::Playing);
    let bus = pipeline.bus().context("bus")?;
    let end = bus.timed_pop_filtered(None, &[gst::MessageType::Eos, gst::MessageType::Error]).context("no message")?;
    pipeline.set_state(gst::State::Null)?;
    match end.view() {
        gst::MessageView::Error(error) => Err(error.error().into()),
        _ => Ok(()),
    }
}

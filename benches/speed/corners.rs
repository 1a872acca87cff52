//! Inputs, settings and models that nothing was tuned to, each beside its floor.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use gst::prelude::*;

use crate::load::{CUDA_NV12, Frames, Pipeline, SETTLE, saturated};
use crate::{Inputs, bare, row};

/// Frames that give yolov8n another input shape than 1080p does.
pub const OTHER_SHAPES: [[u32; 2]; 2] = [[320, 240], [1080, 1920]];
const CROWDED: &str = "conf-threshold=0.001";
/// Enough for a detector that is running already.
const BRIEF: Duration = Duration::from_millis(200);

/// The most frames a second that a case could reach, and what sets that.
#[derive(Clone, Copy)]
pub struct Floor(pub f64, pub &'static str);

impl Floor {
    fn of_engine(model: &Path, frame: [u32; 2]) -> Result<Self> {
        Ok(Self(bare::throughput(&bare::ours(model, frame, false)?)?, "the bare engine"))
    }

    pub fn report(self, case: &str, rate: f64) {
        let Self(most, cause) = self;
        row(case, format!("{rate:.0} frames/s"), &format!("{:.2} times the time of {cause} ({most:.0})", most / rate));
    }
}

fn converted(inputs: &Inputs, caps: &str) -> Result<Frames> {
    let scale = "nvh264dec ! cudaconvertscale add-borders=false ! video/x-raw(memory:CUDAMemory)";
    Frames::read(&inputs.clip, &format!("{scale},{caps}"), 16, 4)
}

/// Holds yolov8n's detector, so that the cases that share it need not wait for its engines.
fn hold(model: &Path, frames: &Frames) -> Result<Pipeline> {
    let holder = saturated(model, &[frames], 32, "", "src")?;
    holder.rate(SETTLE)?;
    holder.stall();
    Ok(holder)
}

pub fn segments(inputs: &Inputs) -> Result<()> {
    let (model, usual) = (inputs.model("yolov8n-seg"), Frames::decoded(&inputs.clip, CUDA_NV12)?);
    let (floor, _holder) = (Floor::of_engine(&model, bare::FULL_HD)?, hold(&model, &usual)?);
    for (properties, pad) in [("", "json"), ("", "overlay"), (CROWDED, "src"), (CROWDED, "json")] {
        let rate = saturated(&model, &[&usual], 32, properties, pad)?.rate(BRIEF)?;
        floor.report(&format!("yolov8n-seg {properties} to the `{pad}` pad"), rate);
    }
    Ok(())
}

pub fn settings(inputs: &Inputs) -> Result<()> {
    let (model, usual) = (&inputs.model("yolov8n"), &Frames::decoded(&inputs.clip, CUDA_NV12)?);
    let (floor, _holder) = (Floor::of_engine(model, bare::FULL_HD)?, hold(model, usual)?);
    for (properties, pad) in [
        (CROWDED, "src"),
        ("conf-threshold=0.001 tracker=bytetrack", "json"),
        ("conf-threshold=0.999", "src"),
        ("tracker=bytetrack", "src"),
        ("meta=roi", "src"),
        ("", "json"),
        ("", "overlay"),
    ] {
        let rate = saturated(model, &[usual], 32, properties, pad)?.rate(BRIEF)?;
        floor.report(&format!("yolov8n {properties} to the `{pad}` pad"), rate);
    }
    let pipeline = saturated(model, &[usual], 32, "", "src")?;
    for pad in pipeline.all("yolov8trt").iter().flat_map(|detector| detector.src_pads()) {
        pad.add_probe(gst::PadProbeType::BUFFER, |_, info| {
            assert!(info.buffer().is_some_and(|buffer| gstyolov8trt::results(buffer).is_ok_and(|all| all.len() == 1)));
            gst::PadProbeReturn::Ok
        });
    }
    floor.report("Each result read in Rust", pipeline.rate(BRIEF)?);
    Ok(())
}

pub fn streams(inputs: &Inputs) -> Result<()> {
    let (model, usual) = (inputs.model("yolov8n"), Frames::decoded(&inputs.clip, CUDA_NV12)?);
    let (floor, _holder) = (Floor::of_engine(&model, bare::FULL_HD)?, hold(&model, &usual)?);
    for streams in [1, 4, 256] {
        floor.report(&format!("{streams} streams"), saturated(&model, &[&usual], streams, "", "src")?.rate(SETTLE)?);
    }
    formats(inputs, floor)?;
    system_memory(inputs, floor)?;
    for frame @ [width, height] in OTHER_SHAPES {
        let frames = converted(inputs, &format!("format=NV12,width={width},height={height}"))?;
        let rate = saturated(&model, &[&frames], 32, "", "src")?.rate(SETTLE)?;
        Floor::of_engine(&model, frame)?.report(&format!("{width}x{height}"), rate);
    }
    Ok(())
}

fn formats(inputs: &Inputs, floor: Floor) -> Result<()> {
    let model = inputs.model("yolov8n");
    let formats = [
        "format=NV12,width=3840,height=2160",
        "format=NV12,width=7680,height=4320",
        "format=P010_10LE",
        "format=I420",
        "format=Y444_16LE",
        "format=Y42B",
        "format=BGRA",
        "format=RGB",
    ];
    let all = formats.iter().map(|caps| converted(inputs, caps)).collect::<Result<Vec<_>>>()?;
    for (caps, frames) in formats.iter().zip(&all) {
        floor.report(&format!("`{caps}`"), saturated(&model, &[frames], 32, "", "src")?.rate(BRIEF)?);
    }
    floor.report("All of those mixed", saturated(&model, &all.iter().collect::<Vec<_>>(), 32, "", "src")?.rate(BRIEF)?);
    let portrait = converted(inputs, "format=NV12,width=1080,height=1920")?;
    let turned = saturated(&model, &[&portrait], 32, "video-direction=90r", "src")?;
    floor.report("1080x1920 with `video-direction=90r`", turned.rate(BRIEF)?);
    Ok(())
}

fn system_memory(inputs: &Inputs, engine: Floor) -> Result<()> {
    let [pinned, pageable] = bare::upload_rates()?;
    for (caps, streams) in [
        ("format=NV12,width=640,height=360", 16),
        ("format=NV12", 16),
        ("format=YUY2", 16),
        ("format=BGRA", 16),
        ("format=NV12,width=7680,height=4320", 16),
        ("format=NV12", 1),
    ] {
        let frames = Frames::read(
            &inputs.clip,
            &format!("nvh264dec ! video/x-raw ! videoconvertscale n-threads=0 ! video/x-raw,{caps}"),
            16,
            4,
        )?;
        let (bytes, cause) = if streams > 1 { (pinned, "a pinned upload") } else { (pageable, "a pageable upload") };
        let upload = Floor(bytes / frames.buffers[0].size() as f64, cause);
        let rate = saturated(&inputs.model("yolov8n"), &[&frames], streams, "", "src")?.rate(SETTLE)?;
        let floor = if upload.0 < engine.0 { upload } else { engine };
        floor.report(&format!("{streams} streams of `{caps}` in system memory"), rate);
    }
    Ok(())
}

/// Every other model in the folder.
pub fn models(inputs: &Inputs) -> Result<()> {
    let frames = Frames::decoded(&inputs.clip, CUDA_NV12)?;
    for model in inputs.other_models()? {
        let rate = saturated(&model, &[&frames], 32, "", "src")?.rate(SETTLE * 2)?;
        let name = model.file_stem().unwrap_or_default().to_string_lossy();
        Floor::of_engine(&model, bare::FULL_HD)?.report(&name, rate);
    }
    Ok(())
}

//! The work that stays on the CPU. This group needs no GPU.

use anyhow::{Context, Result};
use gst_video::{VideoFormat, VideoInfo};
use gstyolov8trt::draw::{Painter, Style};
use gstyolov8trt::element::picture::Picture;
use gstyolov8trt::frame::FrameLayout;
use gstyolov8trt::model::interpreter::Interpreter;
use gstyolov8trt::publish::{analytics, json, meta};
use gstyolov8trt::track::Tracker;
use gstyolov8trt::{Detection, FrameResult};

use crate::bare::{FULL_HD, median_seconds, network};
use crate::corners::Floor;
use crate::load::{Frames, SETTLE, saturated};
use crate::{Inputs, row};

fn person(bbox: [f32; 4]) -> Detection {
    Detection { label: "person".into(), score: 0.87, bbox, ..Detection::default() }
}

/// A tracked result, and the layout of its 1080p NV12 frame.
pub fn twenty_people() -> Result<(FrameResult, FrameLayout)> {
    let tracked = |number: u32| {
        let (x, y) = ((number % 10) as f32 * 185.0 + 20.0, (number / 10) as f32 * 500.0 + 60.0);
        Detection { track: Some(number.into()), ..person([x, y, x + 150.0, y + 400.0]) }
    };
    let info = VideoInfo::builder(VideoFormat::Nv12, 1920, 1080).build()?;
    let result =
        FrameResult { width: 1920, height: 1080, detections: (0..20).map(tracked).collect(), ..FrameResult::default() };
    Ok((result, Picture::of(&gst::Buffer::new(), &info)?.layout))
}

pub fn all(inputs: &Inputs) -> Result<()> {
    let ((result, layout), mut painter) = (twenty_people()?, Painter::default());
    let mut planes = [0, 1, 2].map(|plane| vec![128u8; layout.plane_len(plane)]);
    let paint = || painter.paint(&[&result], Style::default(), &layout, planes.each_mut().map(Vec::as_mut_slice));
    row("Drawing 20 labelled boxes at 1080p on the CPU", format!("{:.0} µs", median_seconds(200, paint)? * 1e6), "");
    [20, 300].into_iter().try_for_each(track)?;
    ["yolov8n", "yolov8n-seg"].into_iter().try_for_each(|model| crowded(inputs, model))?;
    backend(inputs)
}

fn backend(inputs: &Inputs) -> Result<()> {
    let (model, frames) = (inputs.model("yolov8n"), Frames::read(&inputs.clip, "decodebin ! video/x-raw", 16, 4)?);
    let network = network(&model, FULL_HD)?;
    let ((file, graph), shape) = (network.graph(1).context("no graph")?, network.input_shape(1));
    let (interpreter, input) = (Interpreter::new(file, graph)?, vec![0.5; shape.iter().product()]);
    let floor = Floor(1.0 / median_seconds(30, || interpreter.run(&[(&shape, &input)]).map(drop))?, "the bare network");
    floor
        .report("One stream with `backend=cpu`", saturated(&model, &[&frames], 1, "backend=cpu", "src")?.rate(SETTLE)?);
    Ok(())
}

/// People who wander over a 1080p frame, and overlap as they meet.
fn track(objects: usize) -> Result<()> {
    const FRAMES: usize = 500;
    let (mut random, mut tracker) = (fastrand::Rng::with_seed(1), Tracker::default());
    let mut places: Vec<[f32; 2]> = (0..objects).map(|_| [random.f32() * 1860.0, random.f32() * 930.0]).collect();
    let mut step = |_| {
        places.iter_mut().flatten().for_each(|at| *at += random.f32() * 6.0 - 3.0);
        places.iter().map(|&[x, y]| person([x, y, x + 60.0, y + 150.0])).collect::<Vec<_>>()
    };
    let mut frames = (0..FRAMES).map(&mut step).collect::<Vec<_>>().into_iter();
    let seconds =
        median_seconds(FRAMES, || frames.next().map(|found| drop(tracker.update(found, 0.25))).context("no frame"))?;
    row(&format!("Tracking {objects} objects"), format!("{:.1} µs a frame", seconds * 1e6), "");
    Ok(())
}

/// What a stream's own thread does with as many results as a frame can have.
fn crowded(inputs: &Inputs, model: &str) -> Result<()> {
    let frames =
        Frames::read_through(&inputs.clip, "decodebin ! yolov8trt conf-threshold=0.001", &inputs.model(model), 1, 1)?;
    let result = gstyolov8trt::results(&frames.buffers[0])?.pop().context("no result")?;
    let time = |case: &str, work: &mut dyn FnMut(&mut gst::BufferRef) -> Result<()>, size: &str| {
        let seconds = median_seconds(300, || work(gst::Buffer::new().make_mut()))?;
        row(
            &format!("{} results of {model} {case}", result.detections.len()),
            format!("{:.0} µs", seconds * 1e6),
            size,
        );
        anyhow::Ok(())
    };
    let size = format!("{:.2} MB", meta::to_bytes(&result)?.len() as f64 / 1e6);
    time("in `Yolov8TrtMeta`", &mut |buffer| meta::attach(buffer, &result, 1.0), &size)?;
    time("as JSON", &mut |_| Ok(json::line(&result, json::Times::default()).map(drop)?), "")?;
    if analytics::is_available() {
        let mut writer = analytics::Writer::default();
        time("in the analytics meta", &mut |buffer| writer.attach(buffer, &result, None), "")?;
    }
    Ok(())
}

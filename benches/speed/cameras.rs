//! The element behind hardware decoders.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gst::prelude::*;
use gst_app::AppSrc;
use parking_lot::Mutex;

use crate::load::{Frames, Pipeline};
use crate::{Inputs, device, percentile, row};

/// Enough frames for a decoder to give its first.
const PRIMING: u64 = 8;
const SINK: &str = "fakesink sync=false async=false enable-last-sample=false";

fn compressed(inputs: &Inputs) -> Result<Frames> {
    Frames::read(&inputs.clip, "video/x-h264,stream-format=byte-stream,alignment=au", usize::MAX, 1)
}

/// The clip in a loop on each stream, so that the rate is steady while it is measured.
pub fn files(inputs: &Inputs) -> Result<()> {
    let (clip, model) = (compressed(inputs)?, inputs.model("yolov8n"));
    let rate = |streams: usize, middle: &str| {
        let branch = |stream| {
            format!(
                "appsrc ! nvh264dec ! {} video/x-raw(memory:CUDAMemory) ! {SINK} ",
                middle.replace('#', &format!("y{stream}"))
            )
        };
        let pipeline = Pipeline::new(&(0..streams).map(branch).collect::<String>(), &model, &model)?;
        pipeline
            .all("appsrc")
            .iter()
            .filter_map(|source| source.downcast_ref())
            .for_each(|source| clip.feed(source, 0));
        pipeline.rate(Duration::from_millis(if streams > 1 { 2000 } else { 500 }))
    };
    for (streams, cases) in [
        (1, &[("", "yolov8trt !")][..]),
        (32, &[("", "yolov8trt !"), (", with the overlay", "yolov8trt name=# #.overlay !")]),
    ] {
        let alone = rate(streams, "")?;
        for (case, middle) in cases {
            let rate = rate(streams, middle)?;
            row(
                &format!("{streams} of `nvh264dec ! yolov8trt`{case}"),
                format!("{rate:.0} frames/s"),
                &format!("{:.0}% of the decoders alone ({alone:.0})", 100.0 * rate / alone),
            );
        }
    }
    Ok(())
}

pub fn live(inputs: &Inputs) -> Result<()> {
    time_cameras(inputs, None, "")
}

/// The same where the decoders have a CUDA context of their own, so that the GPU takes turns between two.
pub fn in_another_context(inputs: &Inputs) -> Result<()> {
    let (gpu, uploader) = (device()?.gpu, gst::parse::launch("appsrc ! cudaupload ! fakesink")?);
    let free = gpu.memory()?.0;
    uploader.set_state(gst::State::Paused)?;
    let context = uploader.context("gst.cuda.context").context("cudaupload made no context")?;
    uploader.set_state(gst::State::Null)?;
    row("Another CUDA context", format!("{:.0} MB on the GPU", free.saturating_sub(gpu.memory()?.0) as f64 / 1e6), "");
    time_cameras(inputs, Some(context), ", in that context")
}

fn time_cameras(inputs: &Inputs, context: Option<gst::Context>, case: &str) -> Result<()> {
    let (clip, model) = (compressed(inputs)?, inputs.model("yolov8n"));
    let camera = format!("appsrc is-live=true format=time max-bytes=0 ! nvh264dec ! yolov8trt ! {SINK} ");
    let pipeline = Pipeline::in_context(&camera.repeat(128), &model, &model, context)?;
    let (mut delays, skipped) = play_live(&pipeline, &clip, 30, Duration::from_secs(4), Duration::from_secs(8))?;
    let [median, worst] = [0.5, 0.99].map(|share| percentile(&mut delays, share));
    row(
        &format!("128 live cameras at 30 frames/s through `nvh264dec`{case}"),
        format!("median {median:.2} ms, p99 {worst:.2} ms"),
        &format!("{skipped} of {} frames skipped", delays.len()),
    );
    Ok(())
}

/// Paces frames into every `appsrc`, out of step with each other. After `settle`, gives each frame's milliseconds in
/// its detector, and how many frames were skipped.
pub fn play_live(
    pipeline: &Pipeline,
    frames: &Frames,
    rate: u32,
    settle: Duration,
    length: Duration,
) -> Result<(Vec<f64>, u64)> {
    let delays = Arc::new(Mutex::new(Vec::new()));
    for detector in pipeline.all("yolov8trt") {
        let arrivals = Arc::new(Mutex::new(VecDeque::new()));
        let (departures, delays) = (arrivals.clone(), delays.clone());
        detector.static_pad("sink").context("no pad")?.add_probe(gst::PadProbeType::BUFFER, move |_, _| {
            arrivals.lock().push_back(Instant::now());
            gst::PadProbeReturn::Ok
        });
        detector.static_pad("src").context("no pad")?.add_probe(gst::PadProbeType::BUFFER, move |_, _| {
            let delay = departures.lock().pop_front().map(|arrival| arrival.elapsed().as_secs_f64() * 1e3);
            delays.lock().extend(delay);
            gst::PadProbeReturn::Ok
        });
    }
    let sources: Vec<AppSrc> = pipeline.all("appsrc").into_iter().filter_map(|source| source.downcast().ok()).collect();
    sources.iter().for_each(|source| source.set_caps(Some(&frames.caps)));
    pipeline.play()?;
    // The clock starts once every decoder is up, or the first seconds would be spent catching up.
    for (number, source) in (0..PRIMING).flat_map(|number| sources.iter().map(move |source| (number, source))) {
        source.push_buffer(frames.get(number))?;
    }
    while pipeline
        .all("yolov8trt")
        .iter()
        .any(|detector| detector.property::<gst::Structure>("stats").get::<u64>("frames") == Ok(0))
    {
        pipeline.check()?;
        sleep(Duration::from_millis(50));
    }
    let (start, gap) = (Instant::now(), Duration::from_secs(1) / (rate * sources.len() as u32));
    let mut turns = (0..).zip(sources.iter().cycle());
    let mut play_until = |end: Duration| {
        for (turn, source) in turns.by_ref() {
            sleep((gap * turn).saturating_sub(start.elapsed()));
            source.push_buffer(frames.get(PRIMING + u64::from(turn) / sources.len() as u64))?;
            if gap * turn >= end {
                break;
            }
        }
        pipeline.check().and_then(|()| pipeline.total("skipped"))
    };
    let skipped_before = play_until(settle)?;
    delays.lock().clear();
    let skipped = play_until(settle + length)? - skipped_before;
    Ok((std::mem::take(&mut delays.lock()), skipped))
}

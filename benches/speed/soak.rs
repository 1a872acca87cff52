//! Five million frames over 32 streams, of which one leaves and another joins four times a second.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gst::prelude::*;

use crate::load::{CUDA_NV12, Frames, Pipeline, SETTLE, resident, saturated};
use crate::{Inputs, device, row};

const FRAMES: u64 = 5_000_000;
const WARM_UP: u64 = 1_000_000;

#[derive(Default)]
struct Counts {
    entered: AtomicU64,
    left: AtomicU64,
    misplaced: AtomicU64,
}

fn join(inputs: &Inputs, frames: &Frames, counts: &Arc<Counts>) -> Result<Pipeline> {
    let pipeline = saturated(&inputs.model("yolov8n"), &[frames], 1, "tracker=bytetrack", "src")?;
    let (detector, entering, leaving, next) =
        (pipeline.all("yolov8trt").remove(0), counts.clone(), counts.clone(), AtomicU64::new(0));
    detector.static_pad("sink").context("no pad")?.add_probe(gst::PadProbeType::BUFFER, move |_, _| {
        entering.entered.fetch_add(1, Ordering::Relaxed);
        gst::PadProbeReturn::Ok
    });
    detector.static_pad("src").context("no pad")?.add_probe(gst::PadProbeType::BUFFER, move |_, info| {
        let number = next.fetch_add(1, Ordering::Relaxed);
        let in_place = info.buffer().is_some_and(|buffer| {
            let numbered = |results: Vec<gstyolov8trt::FrameResult>| matches!(&results[..], [only] if only.frame == number && only.inferred);
            buffer.pts() == Some(gst::ClockTime::SECOND * number / 30) && gstyolov8trt::results(buffer).is_ok_and(numbered)
        });
        leaving.misplaced.fetch_add((!in_place).into(), Ordering::Relaxed);
        leaving.left.fetch_add(1, Ordering::Relaxed);
        gst::PadProbeReturn::Ok
    });
    pipeline.play().map(|()| pipeline)
}

fn leave(pipeline: Pipeline) -> Result<()> {
    pipeline.stall();
    let ends = [gst::MessageType::Eos, gst::MessageType::Error];
    let end = pipeline.0.bus().and_then(|bus| bus.timed_pop_filtered(gst::ClockTime::from_seconds(60), &ends));
    ensure!(end.as_ref().is_some_and(|end| end.type_() == gst::MessageType::Eos), "a stream ended with {end:?}");
    Ok(())
}

pub fn run(inputs: &Inputs) -> Result<()> {
    let (frames, counts, gpu) = (Frames::decoded(&inputs.clip, CUDA_NV12)?, Arc::new(Counts::default()), device()?.gpu);
    let mut streams = std::collections::VecDeque::from([join(inputs, &frames, &counts)?]);
    // A batch size takes its memory when a load first calls for it, so the warm-up begins with light loads.
    while streams.len() < 32 {
        if streams.len() <= 4 {
            std::thread::sleep(SETTLE * 2);
        }
        streams.push_back(join(inputs, &frames, &counts)?);
    }
    let mut changes = 0;
    let mut used_after = |total: u64| {
        while counts.left.load(Ordering::Relaxed) < total {
            std::thread::sleep(Duration::from_millis(250));
            streams.pop_front().map_or(Ok(()), leave)?;
            streams.push_back(join(inputs, &frames, &counts)?);
            changes += 1;
        }
        anyhow::Ok([resident()?, -(gpu.memory()?.0 as f64)])
    };
    let (warm, end) = (used_after(WARM_UP)?, used_after(FRAMES)?);
    streams.into_iter().try_for_each(leave)?;
    let [entered, left, misplaced] =
        [&counts.entered, &counts.left, &counts.misplaced].map(|count| count.load(Ordering::Relaxed));
    let [host, device] = [0, 1].map(|side| (end[side] - warm[side]) / 1e6);
    let growth = format!("grew by {host:.1} MB on the host and {device:.1} MB on the GPU");
    row(
        &format!("{left} frames, with {changes} streams replaced"),
        format!("{} lost, {misplaced} out of order", entered - left),
        &growth,
    );
    Ok(())
}

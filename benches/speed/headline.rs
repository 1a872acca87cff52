//! Throughput, latency and memory with default settings.

use std::time::Duration;

use anyhow::Result;

use crate::load::{CUDA_NV12, Frames, Pipeline, SETTLE, resident, saturated};
use crate::{Inputs, bare, cameras, device, percentile, row};

pub const MODELS: [&str; 3] = ["yolov8n", "yolov8n-pose", "yolov8n-seg"];

pub fn throughput(inputs: &Inputs) -> Result<()> {
    let frames = Frames::decoded(&inputs.clip, CUDA_NV12)?;
    for name in MODELS {
        let model = inputs.model(name);
        let baseline = bare::throughput(&bare::stock(&model, bare::BATCH)?)?;
        let compared = |case: &str, rate: f64, base: f64, what: &str| {
            row(case, format!("{rate:.0} frames/s"), &format!("{:.2} times {what} ({base:.0})", rate / base))
        };
        let rate = saturated(&model, &[&frames], 32, "", "src")?.rate(SETTLE)?;
        compared(&format!("{name}, 32 streams in CUDA memory"), rate, baseline, "the stock engine");
        if name == MODELS[0] {
            compared(
                "The same",
                rate,
                bare::graph_rate(&model, &frames, 64, true)?,
                "our CUDA graph with no GStreamer",
            );
            compared(
                "The same",
                rate,
                bare::throughput(&bare::ours(&model, bare::FULL_HD, false)?)?,
                "TensorRT on the whole cut network",
            );
            compared(
                "The same",
                rate,
                bare::throughput(&bare::ours(&model, bare::FULL_HD, true)?)?,
                "TensorRT on its share alone",
            );
            let square = saturated(&model, &[&frames], 32, "letterbox=square", "src")?.rate(SETTLE)?;
            compared("The same with `letterbox=square`", square, baseline, "the stock engine");
            let uploaded = Frames::decoded(&inputs.clip, "video/x-raw,format=NV12")?;
            let rate = saturated(&model, &[&uploaded], 16, "", "src")?.rate(SETTLE)?;
            row("yolov8n, 16 streams in system memory", format!("{rate:.0} frames/s"), "");
        }
    }
    Ok(())
}

pub fn latency(inputs: &Inputs) -> Result<()> {
    let (frames, model) = (Frames::decoded(&inputs.clip, CUDA_NV12)?, inputs.model("yolov8n"));
    let baseline = bare::latency(&bare::stock(&model, 1)?)? * 1e3;
    for (rate, seconds) in [(30, 5), (500, 1)] {
        let pipeline =
            Pipeline::new("appsrc is-live=true format=time ! yolov8trt ! fakesink sync=false", &model, &model)?;
        let (mut delays, _) =
            cameras::play_live(&pipeline, &frames, rate, Duration::from_millis(1500), Duration::from_secs(seconds))?;
        let [median, worst] = [0.5, 0.99].map(|share| percentile(&mut delays, share));
        let against = format!("{:.2} times the stock engine's graph ({baseline:.3} ms)", median / baseline);
        row(
            &format!("One live stream at {rate} frames/s, pad to pad"),
            format!("median {median:.3} ms, p99 {worst:.3} ms"),
            &against,
        );
    }
    Ok(())
}

/// The second set of streams joins a detector that the first has brought to its full size.
pub fn memory(inputs: &Inputs) -> Result<()> {
    let (gpu, model) = (device()?.gpu, inputs.model("yolov8n"));
    let used =
        || anyhow::Ok([resident()?, gpu.memory().map(|(free, total)| (total - free) as f64)?].map(|bytes| bytes / 1e6));
    for (memory, caps) in [("CUDA", CUDA_NV12), ("system", "video/x-raw,format=NV12")] {
        let frames = Frames::decoded(&inputs.clip, caps)?;
        let [first, second] = [0; 2].map(|_| saturated(&model, &[&frames], 32, "", "src"));
        let (first, second) = (first?, second?);
        let with_first = first.rate(SETTLE).and_then(|_| used())?;
        let with_both = second.rate(Duration::ZERO).and_then(|_| used())?;
        let [host, device] = [0, 1].map(|side| (with_both[side] - with_first[side]) / 32.0);
        row(
            &format!("Each added stream in {memory} memory"),
            format!("{host:.1} MB on the host, {device:.1} MB on the GPU"),
            "",
        );
        row(
            &format!("32 streams in {memory} memory"),
            format!("{:.0} MB in use on the GPU", with_first[1]),
            "with the context and the test's frames",
        );
    }
    Ok(())
}

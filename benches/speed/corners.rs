//! Inputs and settings that nothing was tuned to, each beside the usual case.

use std::time::Duration;

use anyhow::Result;

use crate::load::{CUDA_NV12, Frames, SETTLE, saturated};
use crate::{Inputs, row};

pub fn all(inputs: &Inputs) -> Result<()> {
    let converted = |caps: &str| {
        Frames::read(
            &inputs.clip,
            &format!("nvh264dec ! cudaconvertscale add-borders=false ! video/x-raw(memory:CUDAMemory),{caps}"),
            16,
            4,
        )
    };
    let usual = Frames::decoded(&inputs.clip, CUDA_NV12)?;
    let time =
        |case: &str, model: &str, frames: &[&Frames], streams: usize, properties: &str, pad: &str, settle: Duration| {
            let rate = saturated(&inputs.model(model), frames, streams, properties, pad)?.rate(settle)?;
            row(case, format!("{rate:.0} frames/s"), &format!("{:.1} µs a frame", 1e6 / rate));
            anyhow::Ok(())
        };
    for streams in [1, 4, 256] {
        time(&format!("{streams} streams"), "yolov8n", &[&usual], streams, "", "src", SETTLE)?;
    }
    // While this one holds the detector, the cases that share it need not wait for its engines.
    let holder = saturated(&inputs.model("yolov8n"), &[&usual], 32, "", "src")?;
    holder.rate(SETTLE)?;
    holder.stall();
    let brief = Duration::from_millis(200);
    for (properties, pad) in [
        ("conf-threshold=0.001", "src"),
        ("conf-threshold=0.999", "src"),
        ("tracker=bytetrack", "src"),
        ("meta=roi", "src"),
        ("", "json"),
        ("", "overlay"),
    ] {
        time(
            &format!("32 streams, `{properties}` from the `{pad}` pad").replace("`` ", ""),
            "yolov8n",
            &[&usual],
            32,
            properties,
            pad,
            brief,
        )?;
    }
    let formats = [
        "format=NV12,width=320,height=180",
        "format=NV12,width=3840,height=2160",
        "format=NV12,width=7680,height=4320",
        "format=P010_10LE",
        "format=I420",
        "format=BGRA",
        "format=RGB",
    ];
    let all = formats.map(converted).into_iter().collect::<Result<Vec<_>>>()?;
    for (caps, frames) in formats.iter().zip(&all) {
        time(&format!("32 streams, `{caps}`"), "yolov8n", &[frames], 32, "", "src", brief)?;
    }
    time("32 streams, all of those mixed", "yolov8n", &all.iter().collect::<Vec<_>>(), 32, "", "src", brief)?;
    let portrait = converted("format=NV12,width=1080,height=1920")?;
    time("32 streams, 1080x1920 turned upright", "yolov8n", &[&portrait], 32, "video-direction=90r", "src", brief)?;
    drop((holder, all));
    time("32 streams of yolov8n-seg, from the `json` pad", "yolov8n-seg", &[&usual], 32, "", "json", SETTLE)
}

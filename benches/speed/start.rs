//! Building engines, and the time to the first result.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use gst::prelude::*;
use gstyolov8trt::backend::Backend;
use gstyolov8trt::backend::tensorrt::{Precision, TensorRt};

use crate::bare::{self, RECT};
use crate::headline::MODELS;
use crate::load::Pipeline;
use crate::{Inputs, device, row};

/// Builds every engine that the other groups use, side by side, so that they time no build.
pub fn fill_cache(inputs: &Inputs) -> Result<()> {
    let ours = |name: &str, size, batch| {
        TensorRt::new(device()?, bare::network(&inputs.model(name), size)?, Precision::Fp16, None)?
            .prepare(batch, &AtomicBool::new(false))
    };
    let plain = |onnx: Result<Vec<u8>>| bare::contexts(&onnx?, 1).map(drop);
    let (ours, plain, first) = (&ours, &plain, &inputs.model(MODELS[0]));
    std::thread::scope(|scope| {
        let mut builds = Vec::new();
        for (name, size) in MODELS.map(|name| (name, RECT)).into_iter().chain([(MODELS[0], [640; 2])]) {
            let batches: &[usize] = if (name, size) == (MODELS[0], RECT) { &[1, 4, 16, 32, 64] } else { &[1, 64] };
            builds.extend(batches.iter().map(|&batch| scope.spawn(move || ours(name, size, batch))));
        }
        builds.extend(MODELS.map(|name| scope.spawn(move || plain(bare::stock(&inputs.model(name), 64)))));
        builds.push(scope.spawn(|| plain(bare::stock(first, 1))));
        builds
            .extend([false, true].map(|with_kernels| scope.spawn(move || plain(bare::ours(first, 64, with_kernels)))));
        builds.into_iter().try_for_each(|build| build.join().expect("a build does not panic"))
    })
}

/// Each start is a new process.
pub fn times(inputs: &Inputs) -> Result<()> {
    let cache = tempfile::tempdir()?;
    for case in ["an empty cache", "a warm cache"] {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(&inputs.models).arg(&inputs.clip).arg("first-result");
        // The driver has a cache of its own for what TensorRT-RTX compiles.
        command.env("XDG_CACHE_HOME", cache.path()).env("CUDA_CACHE_PATH", cache.path().join("driver"));
        command.env("GST_REGISTRY", std::env::var_os("GST_REGISTRY").unwrap_or(registry()?.into()));
        let start = now()?;
        let output = command.env("GST_DEBUG", "yolov8trt:4").output()?;
        let log = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{log}");
        let seconds = String::from_utf8(output.stdout)?.trim().parse::<f64>()? - start;
        let builds = log.matches("building an engine for [1,").count();
        row(
            &format!("Start of 32 streams to the first result, {case}"),
            format!("{seconds:.2} s"),
            &format!("{builds} first engines built"),
        );
    }
    Ok(())
}

/// GStreamer's list of plugins is not part of our cache, so the new process keeps this one's.
fn registry() -> Result<std::path::PathBuf> {
    let folder = glib::user_cache_dir().join("gstreamer-1.0");
    Ok(folder.join(format!("registry.{}.bin", std::env::consts::ARCH)))
}

fn now() -> Result<f64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64())
}

/// Prints the time of day at which a result first comes out.
pub fn first_result(inputs: &Inputs) -> Result<()> {
    let stream = "filesrc ! qtdemux ! h264parse ! nvh264dec ! yolov8trt ! fakesink async=false ";
    let pipeline = Pipeline::new(&stream.repeat(32), &inputs.clip, &inputs.model(MODELS[0]))?;
    let (count, start) = (pipeline.count_frames(), Instant::now());
    pipeline.play()?;
    while count.load(Ordering::Relaxed) == 0 && start.elapsed() < Duration::from_secs(600) {
        pipeline.check()?;
        std::thread::sleep(Duration::from_millis(2));
    }
    println!("{}", now()?);
    Ok(pipeline.0.set_state(gst::State::Null).map(drop)?)
}

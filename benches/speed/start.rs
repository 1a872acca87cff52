//! Building engines, and the time to the first result.

use std::path::Path;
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

/// Tells the new process how many streams to start.
const STREAMS: &str = "SPEED_STREAMS";

type Build<'a> = Box<dyn Fn() -> Result<()> + 'a>;

/// Every engine that the other groups use.
fn builds(inputs: &Inputs) -> Vec<Build<'_>> {
    let ours = |name: &'static str, size, batch| -> Build {
        let network = move || bare::network(&inputs.model(name), size);
        Box::new(move || {
            TensorRt::new(device()?, network()?, Precision::Fp16, None)?.prepare(batch, &AtomicBool::new(false))
        })
    };
    let plain = |name: &'static str, make: fn(&Path) -> Result<Vec<u8>>| -> Build {
        Box::new(move || bare::contexts(&make(&inputs.model(name))?, 1).map(drop))
    };
    let mut builds: Vec<Build> = [4, 16, 32].map(|batch| ours(MODELS[0], RECT, batch)).into();
    for (name, size) in MODELS.map(|name| (name, RECT)).into_iter().chain([(MODELS[0], [640; 2])]) {
        builds.extend([1, 64].map(|batch| ours(name, size, batch)));
    }
    builds.extend(MODELS.map(|name| plain(name, |model| bare::stock(model, 64))));
    builds.push(plain(MODELS[0], |model| bare::stock(model, 1)));
    builds.push(plain(MODELS[0], |model| bare::ours(model, 64, false)));
    builds.push(plain(MODELS[0], |model| bare::ours(model, 64, true)));
    builds
}

/// Runs a group in a new process.
fn child(inputs: &Inputs, group: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(&inputs.models).arg(&inputs.clip).arg(group);
    Ok(command)
}

/// Builds the engines ahead, so that no group times a build. A process compiles only one at a time, so each has its own.
pub fn fill_cache(inputs: &Inputs) -> Result<()> {
    const VARIABLE: &str = "SPEED_BUILD";
    if let Ok(number) = std::env::var(VARIABLE) {
        return builds(inputs)[number.parse::<usize>()?]();
    }
    let start = |number: usize| anyhow::Ok(child(inputs, "build")?.env(VARIABLE, number.to_string()).spawn()?);
    for mut child in (0..builds(inputs).len()).map(start).collect::<Result<Vec<_>>>()? {
        ensure!(child.wait()?.success(), "a build failed");
    }
    Ok(())
}

/// Each start is a new process.
pub fn times(inputs: &Inputs) -> Result<()> {
    let cache = tempfile::tempdir()?;
    for (streams, case) in [(32, "an empty cache"), (32, "a warm cache"), (1, "a warm cache")] {
        let mut command = child(inputs, "first-result")?;
        // The driver has a cache of its own for what TensorRT-RTX compiles.
        command.env("XDG_CACHE_HOME", cache.path()).env("CUDA_CACHE_PATH", cache.path().join("driver"));
        command.env("GST_REGISTRY", std::env::var_os("GST_REGISTRY").unwrap_or(registry()?.into()));
        let start = now()?;
        let output = command.env(STREAMS, streams.to_string()).env("GST_DEBUG", "yolov8trt:4").output()?;
        let log = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{log}");
        let seconds = String::from_utf8(output.stdout)?.trim().parse::<f64>()? - start;
        let builds = log.matches("building an engine for [1,").count();
        row(
            &format!("Start of {streams} streams to the first result, {case}"),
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
    let pipeline =
        Pipeline::new(&stream.repeat(std::env::var(STREAMS)?.parse()?), &inputs.clip, &inputs.model(MODELS[0]))?;
    let (count, start) = (pipeline.count_frames(), Instant::now());
    pipeline.play()?;
    while count.load(Ordering::Relaxed) == 0 && start.elapsed() < Duration::from_secs(600) {
        pipeline.check()?;
        std::thread::sleep(Duration::from_millis(2));
    }
    println!("{}", now()?);
    Ok(pipeline.0.set_state(gst::State::Null).map(drop)?)
}

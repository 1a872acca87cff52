//! Building engines, and the time to the first result.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use gst::prelude::*;
use gstyolov8trt::backend::Backend;
use gstyolov8trt::backend::tensorrt::{BATCH_SIZES, Precision, TensorRt};

use crate::bare::{self, BATCH, FULL_HD};
use crate::corners::OTHER_SHAPES;
use crate::headline::MODELS;
use crate::load::Pipeline;
use crate::{Inputs, device, row};

/// Tells the new process what to start.
const PIPELINE: &str = "SPEED_PIPELINE";

type Build = Box<dyn Fn() -> Result<()>>;

/// Every engine that the other groups use.
fn builds(inputs: &Inputs) -> Result<Vec<Build>> {
    // A detector's largest size stands in for any that is larger.
    let ours = |model: &Path, frame, most: usize| -> Build {
        let model = model.to_owned();
        Box::new(move || {
            let backend = TensorRt::new(device()?, bare::network(&model, frame)?, Precision::Fp16, None)?;
            let sizes = backend.batch_sizes();
            backend.prepare(*sizes.iter().rfind(|&&size| size <= most).unwrap_or(&sizes[0]), &AtomicBool::new(false))
        })
    };
    fn plain(model: &Path, make: impl Fn(&Path) -> Result<Vec<u8>> + 'static) -> Build {
        let model = model.to_owned();
        Box::new(move || bare::contexts(&make(&model)?, 1).map(drop))
    }
    let usual @ [nano, ..] = &MODELS.map(|name| inputs.model(name));
    let others = inputs.other_models()?;
    let models = others.iter().chain(usual).map(|model| (model, FULL_HD));
    let mut builds = Vec::new();
    for (model, frame) in models.chain(OTHER_SHAPES.map(|frame| (nano, frame))) {
        builds.extend(BATCH_SIZES.map(|batch| ours(model, frame, batch)));
        builds.push(plain(model, move |model| bare::ours(model, frame, false)));
    }
    builds.extend(BATCH_SIZES.map(|batch| ours(nano, [640; 2], batch)));
    builds.extend(usual.iter().map(|model| plain(model, |model| bare::stock(model, BATCH))));
    builds.extend([plain(nano, |model| bare::stock(model, 1)), plain(nano, |model| bare::ours(model, FULL_HD, true))]);
    Ok(builds)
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
        return builds(inputs)?[number.parse::<usize>()?]();
    }
    let (count, next) = (builds(inputs)?.len(), AtomicUsize::new(0));
    let work = || {
        let mut numbers =
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&number| number < count);
        numbers.try_for_each(|number| {
            ensure!(child(inputs, "build")?.env(VARIABLE, number.to_string()).status()?.success(), "a build failed");
            Ok(())
        })
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..std::thread::available_parallelism()?.get()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("starting a process does not panic"))
    })
}

/// Each start is a new process.
pub fn times(inputs: &Inputs) -> Result<()> {
    let cache = tempfile::tempdir()?;
    let time = |streams: usize, middle: &str| {
        let mut command = child(inputs, "first-result")?;
        // The driver has a cache of its own for what TensorRT-RTX compiles.
        command.env("XDG_CACHE_HOME", cache.path()).env("CUDA_CACHE_PATH", cache.path().join("driver"));
        command.env("GST_REGISTRY", std::env::var_os("GST_REGISTRY").unwrap_or(registry()?.into()));
        let stream = format!("filesrc ! qtdemux ! h264parse ! nvh264dec ! {middle} ! fakesink async=false ");
        let start = now()?;
        let output = command.env(PIPELINE, stream.repeat(streams)).env("GST_DEBUG", "yolov8trt:4").output()?;
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        ensure!(output.status.success(), "{log}");
        Ok((String::from_utf8(output.stdout)?.trim().parse::<f64>()? - start, log))
    };
    for (streams, case) in [(32, "an empty cache"), (32, "a warm cache"), (1, "a warm cache")] {
        let ((seconds, log), (alone, _)) = (time(streams, "yolov8trt")?, time(streams, "identity")?);
        let builds = log.matches("building an engine for [1,").count();
        row(
            &format!("Start of {streams} streams to the first result, {case}"),
            format!("{seconds:.2} s"),
            &format!("{builds} first engines built; the decoders alone take {alone:.2} s"),
        );
    }
    Ok(())
}

/// GStreamer's list of plugins is not part of our cache, so the new process keeps this one's.
fn registry() -> Result<PathBuf> {
    let folder = glib::user_cache_dir().join("gstreamer-1.0");
    Ok(folder.join(format!("registry.{}.bin", std::env::consts::ARCH)))
}

fn now() -> Result<f64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64())
}

/// Prints the time of day at which a result first comes out.
pub fn first_result(inputs: &Inputs) -> Result<()> {
    let pipeline = Pipeline::new(&std::env::var(PIPELINE)?, &inputs.clip, &inputs.model(MODELS[0]))?;
    let (count, start) = (pipeline.count_frames(), Instant::now());
    pipeline.play()?;
    while count.load(Ordering::Relaxed) == 0 && start.elapsed() < Duration::from_secs(600) {
        pipeline.check()?;
        std::thread::sleep(Duration::from_millis(2));
    }
    println!("{}", now()?);
    Ok(pipeline.0.set_state(gst::State::Null).map(drop)?)
}

//! `yolov8trt build`.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use gstyolov8trt::model::Network;
use gstyolov8trt::scheduler::Target;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::properties::Properties;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// An .onnx file or a TensorRT engine
    model: String,
    /// The upright size of the frames to expect; give several with commas
    #[arg(long, value_name = "WxH", default_value = "1920x1080", value_delimiter = ',', value_parser = parse_size)]
    frame_size: Vec<[u32; 2]>,
    #[command(flatten)]
    properties: Properties,
}

fn parse_size(text: &str) -> Result<[u32; 2], &'static str> {
    let side = |text: &str| text.parse::<u16>().ok().filter(|&side| side > 0).map(u32::from);
    let size = text.split_once(['x', 'X']).and_then(|(width, height)| Some([side(width)?, side(height)?]));
    size.ok_or("it must be a width and a height, as in 1920x1080")
}

pub fn build(args: &Args) -> Result<()> {
    let setup = args.properties.detector("build", &args.model)?.setup()?;
    let Target::Gpu { device, .. } = &setup.target else {
        bail!("engines are built for an NVIDIA GPU, and the model would run on the CPU, which needs none");
    };
    let folder = device.cache.folder().context("there is no cache folder to keep engines in; give --cache-dir")?;
    // The cache passes over a folder that it cannot write to, which would waste the whole build.
    let writable = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    writable.with_context(|| format!("cannot write to {}; give another --cache-dir", folder.display()))?;

    let sizes: BTreeSet<_> = args.frame_size.iter().map(|&frame| setup.input_size(frame)).collect();
    for size @ [width, height] in sizes {
        let backend = setup.target.backend(Network::new(setup.model.clone(), size)?)?;
        let batches = backend.batch_sizes();
        let bar = ProgressBar::new(batches.len() as u64)
            .with_style(ProgressStyle::with_template("{spinner} {msg} {wide_bar} {pos}/{len} {elapsed}")?)
            .with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(100));
        for batch in batches {
            let (name, started) = (format!("{width}x{height}, batch {batch}"), Instant::now());
            bar.set_message(format!("building {name}"));
            backend.prepare(batch, &AtomicBool::new(false)).with_context(|| format!("cannot build {name}"))?;
            bar.suspend(|| eprintln!("{name}: ready in {:.1} s", started.elapsed().as_secs_f64()));
            bar.inc(1);
        }
    }
    eprintln!("The engines for {} are in {}", device.gpu.name, folder.display());
    Ok(())
}

//! Times the real element in real pipelines on real frames, beside the bare stock engine. See docs/performance.md.
//!
//! Usage: speed MODELS_FOLDER CLIP.mp4 [GROUP...]

mod bare;
mod cameras;
mod corners;
mod headline;
mod host;
mod interfaces;
mod kernels;
mod load;
mod soak;
mod start;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use gstyolov8trt::backend::tensorrt::Device;
use gstyolov8trt::cache::Cache;
use gstyolov8trt::gpu::Gpu;

type Group = fn(&Inputs) -> Result<()>;

/// With no group named, these run.
const USUAL: [(&str, Group); 15] = [
    ("build", start::fill_cache),
    ("throughput", headline::throughput),
    ("latency", headline::latency),
    ("decoders", cameras::files),
    ("cameras", cameras::live),
    ("context", cameras::in_another_context),
    ("memory", headline::memory),
    ("kernels", kernels::all),
    ("host", host::all),
    ("streams", corners::streams),
    ("settings", corners::settings),
    ("segments", corners::segments),
    ("models", corners::models),
    ("interfaces", interfaces::all),
    ("start", start::times),
];
const ON_REQUEST: [(&str, Group); 3] =
    [("soak", soak::run), ("graph", bare::graphs), ("first-result", start::first_result)];

pub struct Inputs {
    models: PathBuf,
    /// H.264 in MP4, at 1080p.
    pub clip: PathBuf,
}

impl Inputs {
    pub fn model(&self, name: &str) -> PathBuf {
        self.models.join(format!("{name}.onnx"))
    }

    /// The folder's ONNX files besides the three that have a baseline.
    pub fn other_models(&self) -> Result<Vec<PathBuf>> {
        let usual = headline::MODELS.map(|name| self.model(name));
        let mut paths = std::fs::read_dir(&self.models)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "onnx") && !usual.contains(path));
        paths.sort();
        Ok(paths)
    }
}

pub fn device() -> Result<Device> {
    Ok(Device { gpu: Gpu::primary(0)?, cache: Cache::default() })
}

/// A line of the Markdown table.
pub fn row(case: &str, measured: String, against: &str) {
    println!("| {case} | {measured} | {against} |");
}

/// The value that `share` of the sorted values are at or below.
pub fn percentile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * share).ceil() as usize).clamp(1, values.len()) - 1]
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let names = || USUAL.iter().chain(&ON_REQUEST);
    let [models, clip, chosen @ ..] = &arguments[..] else {
        bail!(
            "usage: speed MODELS_FOLDER CLIP.mp4 [GROUP...]; the groups are {:?}",
            names().map(|(name, _)| name).collect::<Vec<_>>()
        );
    };
    gst::init()?;
    gstyolov8trt::register()?;
    gstyolov8trt::element::log_to_gstreamer();
    let inputs = Inputs { models: models.into(), clip: clip.into() };
    if chosen.is_empty() {
        println!("{}\n\n| Case | Measured | Against |\n|---|---|---|", device()?.gpu.name);
        return USUAL.iter().try_for_each(|(_, group)| group(&inputs));
    }
    chosen.iter().try_for_each(|chosen| {
        names().find(|(name, _)| name == chosen).with_context(|| format!("no group {chosen}"))?.1(&inputs)
    })
}

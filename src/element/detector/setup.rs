//! What the element's properties choose when it starts: the model, and where it runs.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::settings::{self, Backend, ChannelOrder, Metas, Settings};
use super::shapes::Shapes;
use crate::backend::tensorrt::{self, Device, Library, Precision};
use crate::cache::Cache;
use crate::gpu::Gpu;
use crate::letterbox::Normalisation;
use crate::model::labels::ClassSet;
use crate::model::{self, Layout, Model, Program};
use crate::publish::analytics;
use crate::scheduler::Target;

/// A `mean` or `std` above this was meant for levels from 0 to 255.
const MOST_IN_UNITS: f32 = 10.0;

pub struct Setup {
    pub model: Arc<Model>,
    pub target: Target,
    pub(super) normalisation: Normalisation,
    pub(super) shapes: Shapes,
}

/// A path as a property holds it. `gst-launch-1.0 ... model=~/x` reaches us unexpanded from most shells.
fn path(text: &Option<String>) -> Option<PathBuf> {
    let text = text.as_deref().filter(|text| !text.is_empty())?;
    Some(text.strip_prefix("~/").zip(dirs::home_dir()).map_or(text.into(), |(rest, home)| home.join(rest)))
}

impl Settings {
    pub fn cache(&self) -> Cache {
        Cache::new(path(&self.cache_dir))
    }

    pub fn device(&self) -> Option<u32> {
        self.cuda_device_id.try_into().ok()
    }

    /// Whether the network runs on a GPU.
    pub fn wants_gpu(&self) -> Result<bool> {
        Ok(match self.backend {
            Backend::Auto => Gpu::count()? > 0,
            Backend::TensorRt => true,
            Backend::Cpu => false,
        })
    }

    pub fn class_set(&self, model: &Model) -> Result<ClassSet> {
        ClassSet::parse(self.classes.as_deref().unwrap_or_default(), &model.names)
    }
}

impl Setup {
    /// `device` is the GPU to start on, if one is used.
    pub(super) fn new(settings: &Settings, device: u32) -> Result<Self> {
        let options = model::Options {
            path: path(&settings.model)
                .context("the model property is not set; set it to an .onnx file, as in model=yolov8n.onnx")?,
            label_file: path(&settings.label_file),
            layout: match settings.layout {
                settings::Layout::Auto => Layout::Auto,
                settings::Layout::ChannelsFirst => Layout::ChannelsFirst,
                settings::Layout::AnchorsFirst => Layout::AnchorsFirst,
                settings::Layout::Objectness => Layout::Objectness,
                settings::Layout::EndToEnd => Layout::EndToEnd,
            },
            anchors: settings.anchors.clone().unwrap_or_default(),
        };
        ensure!(
            !settings.meta.contains(Metas::ANALYTICS) || analytics::is_available(),
            "meta=analytics needs GStreamer 1.24 or later with its analytics library; use meta=roi"
        );
        let target = target(settings, device)?;
        const NO_GPU: &str =
            "it is a TensorRT engine, which needs an NVIDIA GPU and backend=tensorrt; use the ONNX file on the CPU";
        let model = Model::load(&options, &|plan, size| match &target {
            Target::Gpu { device, .. } => tensorrt::inspect(device, plan, size),
            Target::Cpu => bail!(NO_GPU),
        })?;
        match (&target, &model.program) {
            (Target::Gpu { .. }, Program::Onnx { .. }) => Library::get()?.check_builder()?,
            (Target::Cpu, Program::Engine(_)) => bail!("cannot use the model {}: {NO_GPU}", options.path.display()),
            _ => {}
        }
        settings.class_set(&model)?;
        let (mean, std) = (per_channel("mean", &settings.mean, 0.0)?, per_channel("std", &settings.std, 1.0)?);
        ensure!(
            std.iter().all(|&std| std.is_normal() && std > 0.0),
            "std must be above 0 for every channel, as in std=0.229,0.224,0.225"
        );
        ensure!(
            mean.iter().chain(&std).all(|value| value.abs() <= MOST_IN_UNITS),
            "mean and std apply after dividing by 255; divide yours by 255 too, as in mean=0.485,0.456,0.406"
        );
        let normalisation = Normalisation::new(model.channels, settings.channel_order == ChannelOrder::Bgr, mean, std);
        Ok(Self { shapes: Shapes::new(&model, settings)?, model, target, normalisation })
    }

    /// The network's input for a stream whose upright frames have this width and height.
    pub fn input_size(&self, upright: [u32; 2]) -> [u32; 2] {
        self.shapes.clone().choose(upright)
    }
}

fn target(settings: &Settings, device: u32) -> Result<Target> {
    if !settings.wants_gpu()? {
        return Ok(Target::Cpu);
    }
    let gpu = Gpu::primary(device)?;
    Library::get()?;
    crate::gpu::nvrtc_version()?;
    Ok(Target::Gpu {
        device: Device { gpu, cache: settings.cache() },
        precision: if settings.precision == settings::Precision::Fp16 { Precision::Fp16 } else { Precision::Fp32 },
        max_batch: Some(settings.max_batch_size as usize).filter(|&size| size > 0),
    })
}

fn per_channel(name: &str, text: &Option<String>, default: f32) -> Result<[f32; 3]> {
    let remedy = || format!("{name} must be three numbers, or one for all channels, as in {name}=0.5,0.5,0.5");
    match model::numbers(&text.as_deref().unwrap_or_default().replace(';', " ")).with_context(remedy)?[..] {
        [] => Ok([default; 3]),
        [all] => Ok([all; 3]),
        [first, second, third] => Ok([first, second, third]),
        _ => bail!(remedy()),
    }
}

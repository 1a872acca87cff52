//! `yolov8trt doctor`: what this machine has, and the remedy for each gap.

use anyhow::{Context, Result, anyhow, ensure};
use gst::prelude::*;
use gstyolov8trt::backend::tensorrt::{Library, shims};
use gstyolov8trt::cache::Cache;
use gstyolov8trt::gpu::{Gpu, Graph, nvrtc_version};
use gstyolov8trt::{element, publish};

use crate::elements::is_installed;
use crate::encoder::Encoder;
use crate::run::NO_RTSP_SERVER;

/// What a gap means.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    /// Models cannot run on a file.
    Essential,
    /// Something is slower, or one feature is out.
    Optional,
}
use Need::{Essential, Optional};

/// A purpose, and the elements that it needs, by the set of plugins that has them.
type Purpose = (&'static str, Need, &'static [(&'static str, &'static [&'static str])]);

const PURPOSES: [Purpose; 8] = [
    ("reading files", Essential, &[("base", &["uridecodebin", "videoconvert", "appsink"])]),
    ("MP4", Optional, &[("good", &["qtdemux", "mp4mux"]), ("bad", &["h264parse"])]),
    ("Matroska", Optional, &[("good", &["matroskademux", "matroskamux"])]),
    ("pictures", Optional, &[("good", &["jpegdec", "jpegenc", "pngdec", "pngenc"])]),
    ("video output", Optional, &[("base", &["videoscale", "videotestsrc"]), ("good", &["videoflip"])]),
    ("RTSP elements", Optional, &[("good", &["rtspsrc", "rtpbin", "rtph264depay", "rtph264pay", "udpsrc"])]),
    ("USB cameras", Optional, &[("good", &["v4l2src"])]),
    ("--show", Optional, &[("good", &["autovideosink"])]),
];

pub struct Report {
    pub text: String,
    pub is_healthy: bool,
}

impl Report {
    fn add(&mut self, subject: &str, need: Need, finding: Result<String>) {
        let (mark, words) = match finding {
            Ok(words) => ("ok", words),
            Err(gap) => (if need == Essential { "PROBLEM" } else { "absent" }, format!("{gap:#}")),
        };
        self.is_healthy &= mark != "PROBLEM";
        self.text += &format!("{mark:<8}{subject:<19}{words}\n");
    }
}

pub fn examine() -> Report {
    let mut report = Report { text: String::new(), is_healthy: true };
    // With no GPU at all the CPU takes over, but a GPU that cannot be used is an error.
    let for_gpu = if matches!(Gpu::count(), Ok(0)) { Optional } else { Essential };
    report.add("NVIDIA GPU", for_gpu, gpus());
    if let Ok(gpu) = Gpu::primary(0) {
        let recorded = Graph::record(&gpu, |_| Ok(())).map(|_| "available".into());
        report.add("CUDA graphs", Optional, recorded.context("a live frame is slower; they need driver 550 or later"));
    }
    report.add("TensorRT support", for_gpu, built_shims());
    report.add("TensorRT", for_gpu, Library::get().map(|library| library.name.clone()));
    if let Ok(library) = Library::get() {
        report.add("engine builder", Optional, library.check_builder().map(|_| "ONNX files can be built".into()));
    }
    report.add("NVRTC", for_gpu, nvrtc_version().map(|(major, minor)| format!("{major}.{minor}")));
    let cache = Cache::new(None).folder().map(|folder| folder.display().to_string());
    report.add("engine cache", Optional, cache.context("engines are built at every start; set XDG_CACHE_HOME"));

    report.add("GStreamer", Essential, Ok(gst::version_string().into()));
    let remedy = "it needs NVIDIA's driver, and GStreamer 1.24 or later with gstreamer1.0-plugins-bad";
    report.add("CUDA memory", Optional, given(element::cuda::is_available(), "frames can stay on the GPU", remedy));
    let remedy = "meta=roi takes its place; install GStreamer 1.24 or later with gstreamer1.0-plugins-bad";
    report.add("analytics meta", Optional, given(publish::analytics::is_available(), "available", remedy));
    for (purpose, need, plugins) in PURPOSES {
        report.add(purpose, need, installed(plugins));
    }
    report.add("H.264 decoder", Optional, decoder("video/x-h264"));
    report.add("H.265 decoder", Optional, decoder("video/x-h265"));
    let encoder = Encoder::choose([1920, 1080]).map(|encoder| codec_text(encoder.factory, encoder.is_hardware));
    report.add("H.264 encoder", Optional, encoder);
    report.add("RTSP server", Optional, given(cfg!(feature = "rtsp"), "built in", NO_RTSP_SERVER));
    report
}

fn given(is_there: bool, words: &str, remedy: &'static str) -> Result<String> {
    is_there.then(|| words.into()).context(remedy)
}

fn gpus() -> Result<String> {
    let count = Gpu::count()?;
    ensure!(count > 0, "models run on the CPU; install NVIDIA's driver, or start the container with --gpus all");
    let describe = |ordinal| {
        let gpu = Gpu::primary(ordinal)?;
        Ok(format!("{ordinal}: {} (compute capability {}.{})", gpu.name, gpu.capability / 10, gpu.capability % 10))
    };
    let (names, cuda) = ((0..count).map(describe).collect::<Result<Vec<_>>>()?, Gpu::primary(0)?.driver_version()?);
    Ok(format!("{}; the driver runs CUDA {}.{}", names.join(", "), cuda / 1000, cuda % 1000 / 10))
}

fn built_shims() -> Result<String> {
    let built: Vec<_> = shims().into_iter().filter_map(|(name, is_built)| is_built.then_some(name)).collect();
    ensure!(!built.is_empty(), "this build has none; build again with TENSORRT_INCLUDE_DIR set to TensorRT's headers");
    Ok(format!("built for {}", built.join(", ")))
}

fn installed(plugins: &[(&str, &[&str])]) -> Result<String> {
    let gap = |(set, elements): &(&str, &[&str])| {
        let missing: Vec<_> = elements.iter().copied().filter(|element| !is_installed(element)).collect();
        (!missing.is_empty()).then(|| format!("install gstreamer1.0-plugins-{set} for {}", missing.join(", ")))
    };
    let gaps: Vec<_> = plugins.iter().filter_map(gap).collect();
    if gaps.is_empty() { Ok("available".into()) } else { Err(anyhow!(gaps.join("; "))) }
}

/// The decoder that `decodebin` tries first.
fn decoder(media_type: &str) -> Result<String> {
    let caps = gst::Caps::new_empty_simple(media_type);
    let decoders = gst::ElementFactory::factories_with_type(gst::ElementFactoryType::DECODER, gst::Rank::MARGINAL);
    let best =
        decoders.into_iter().filter(|factory| factory.can_sink_any_caps(&caps)).max_by_key(|factory| factory.rank());
    let best = best.context("install gstreamer1.0-libav, or gstreamer1.0-plugins-bad for NVIDIA's decoders")?;
    Ok(codec_text(&best.name(), best.has_type(gst::ElementFactoryType::HARDWARE)))
}

fn codec_text(factory: &str, is_hardware: bool) -> String {
    format!("{factory} ({})", if is_hardware { "hardware" } else { "software" })
}

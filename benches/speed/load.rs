//! Pipelines that push decoded frames through the element as fast as it takes them.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use gst::prelude::*;
use gst_app::{AppSink, AppSrc, AppSrcCallbacks};
use gstyolov8trt::element::cuda;

pub const CUDA_NV12: &str = "video/x-raw(memory:CUDAMemory),format=NV12";

/// Stops when it is dropped.
pub struct Pipeline(pub gst::Pipeline);

impl Pipeline {
    /// Each `filesrc` reads `file`, and each `yolov8trt` runs `model`.
    pub fn new(description: &str, file: &Path, model: &Path) -> Result<Self> {
        Self::in_context(description, file, model, None)
    }

    /// The same in a CUDA context other than the primary one.
    pub fn in_context(description: &str, file: &Path, model: &Path, other: Option<gst::Context>) -> Result<Self> {
        let pipeline = Self(gst::parse::launch(description)?.downcast().ok().context("not a pipeline")?);
        pipeline.all("filesrc").iter().for_each(|source| source.set_property("location", file.to_str()));
        pipeline.all("yolov8trt").iter().for_each(|detector| detector.set_property("model", model.to_str()));
        // Frames that one pipeline decodes are fed to others.
        if let Some(context) = other.or(cuda::Context::primary(0)?.map(|primary| primary.to_shared())) {
            pipeline.0.set_context(&context);
        }
        Ok(pipeline)
    }

    pub fn all(&self, factory: &str) -> Vec<gst::Element> {
        self.0.iterate_all_by_element_factory_name(factory).into_iter().flatten().collect()
    }

    pub fn play(&self) -> Result<()> {
        let started = self.0.set_state(gst::State::Playing);
        self.check()?;
        Ok(started.map(drop)?)
    }

    pub fn check(&self) -> Result<()> {
        match self.0.bus().and_then(|bus| bus.pop_filtered(&[gst::MessageType::Error])) {
            Some(message) => bail!("{message:?}"),
            None => Ok(()),
        }
    }

    /// Counts the buffers that reach the `fakesink` elements.
    pub fn count_frames(&self) -> Arc<AtomicU64> {
        let count = Arc::new(AtomicU64::new(0));
        for pad in self.all("fakesink").iter().flat_map(|sink| sink.sink_pads()) {
            let count = count.clone();
            pad.add_probe(gst::PadProbeType::BUFFER, move |_, _| {
                count.fetch_add(1, Ordering::Relaxed);
                gst::PadProbeReturn::Ok
            });
        }
        count
    }

    /// Plays, waits for frames and then for `settle`, and gives the frames a second over the next second and a half.
    pub fn rate(&self, settle: Duration) -> Result<f64> {
        let count = self.count_frames();
        self.play()?;
        while count.load(Ordering::Relaxed) == 0 {
            self.check()?;
            sleep(Duration::from_millis(5));
        }
        sleep(settle);
        let (before, start) = (count.load(Ordering::Relaxed), Instant::now());
        sleep(Duration::from_millis(1500));
        let rate = (count.load(Ordering::Relaxed) - before) as f64 / start.elapsed().as_secs_f64();
        self.check().map(|()| rate)
    }

    /// Stops the sources from giving frames, and leaves the rest as it is.
    pub fn stall(&self) {
        for source in self.all("appsrc").iter().filter_map(|source| source.downcast_ref::<AppSrc>()) {
            // It fails only for a source that has stopped already.
            let _ = source.end_of_stream();
        }
    }

    /// The sum over the detectors of a field of `stats`.
    pub fn total(&self, field: &str) -> Result<u64> {
        self.all("yolov8trt")
            .iter()
            .map(|detector| Ok(detector.property::<gst::Structure>("stats").get::<u64>(field)?))
            .sum()
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        let _ = self.0.set_state(gst::State::Null);
    }
}

/// Buffers, and their caps.
#[derive(Clone)]
pub struct Frames {
    pub caps: gst::Caps,
    pub buffers: Arc<[gst::Buffer]>,
}

impl Frames {
    /// Up to `count` buffers of a clip, every `step`th, after the elements in `conversion`.
    pub fn read(clip: &Path, conversion: &str, count: usize, step: usize) -> Result<Self> {
        Self::read_through(clip, conversion, Path::new(""), count, step)
    }

    /// The same, where `conversion` has a detector for `model`.
    pub fn read_through(clip: &Path, conversion: &str, model: &Path, count: usize, step: usize) -> Result<Self> {
        let description = format!(
            "filesrc ! qtdemux ! h264parse config-interval=-1 ! {conversion} ! appsink name=out sync=false max-buffers=2"
        );
        let pipeline = Pipeline::new(&description, clip, model)?;
        let sink: AppSink = pipeline.0.by_name("out").and_downcast().context("no sink")?;
        pipeline.play()?;
        let samples: Vec<_> = std::iter::from_fn(|| sink.try_pull_sample(gst::ClockTime::from_seconds(20)))
            .step_by(step)
            .take(count)
            .collect();
        pipeline.check()?;
        let caps = samples.first().and_then(|sample| sample.caps_owned()).context("the clip has no frames")?;
        Ok(Self { caps, buffers: samples.iter().filter_map(|sample| sample.buffer_owned()).collect() })
    }

    /// Frames from all through the clip, which together are several times the GPU's cache.
    pub fn decoded(clip: &Path, conversion: &str) -> Result<Self> {
        Self::read(clip, &format!("nvh264dec ! {conversion}"), 64, 4)
    }

    /// Frame `number` of an endless loop, as a buffer of its own that shares the pixels.
    pub fn get(&self, number: u64) -> gst::Buffer {
        let mut buffer = self.buffers[number as usize % self.buffers.len()].copy();
        let writable = buffer.make_mut();
        writable.set_pts(gst::ClockTime::SECOND * number / 30);
        writable.set_dts(None);
        buffer
    }

    /// Makes an `appsrc` give frames from `first` on, for as long as it is asked.
    pub fn feed(&self, source: &AppSrc, first: u64) {
        let (frames, mut numbers) = (self.clone(), first..);
        source.set_caps(Some(&self.caps));
        source.set_format(gst::Format::Time);
        // It fails only while the pipeline stops.
        let push = move |source: &AppSrc, _| {
            numbers.next().into_iter().for_each(|number| _ = source.push_buffer(frames.get(number)))
        };
        source.set_callbacks(AppSrcCallbacks::builder().need_data(push).build());
    }
}

/// `streams` of `appsrc ! yolov8trt`, with `properties`, from whose `pad` a `fakesink` takes the results.
pub fn saturated(model: &Path, frames: &[&Frames], streams: usize, properties: &str, pad: &str) -> Result<Pipeline> {
    let keep = if pad == "overlay" && frames[0].caps.to_string().contains("CUDA") {
        "video/x-raw(memory:CUDAMemory) !"
    } else {
        ""
    };
    let branch = |stream| {
        format!(
            "appsrc ! yolov8trt name=y{stream} {properties} y{stream}.{pad} ! {keep} fakesink sync=false async=false enable-last-sample=false "
        )
    };
    let pipeline = Pipeline::new(&(0..streams).map(branch).collect::<String>(), model, model)?;
    for (stream, source) in pipeline.all("appsrc").iter().enumerate() {
        frames[stream % frames.len()].feed(source.downcast_ref().context("not an appsrc")?, stream as u64 * 7);
    }
    Ok(pipeline)
}

/// Long enough for the larger batch sizes to come from the cache.
pub const SETTLE: Duration = Duration::from_millis(1500);

/// The process's resident bytes.
pub fn resident() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
    Ok(kilobytes.context("no VmRSS")?.parse::<f64>()? * 1024.0)
}

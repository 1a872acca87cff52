//! The sink pad's work: follows the stream's events, and submits each frame to its detector.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow};
use gst_video::{VideoInfo, VideoOrientationMethod};
use once_cell::unsync::OnceCell;

use super::direction;
use super::finisher::{Format, Frame};
use super::flow::Flow;
use super::outlets::FlowResult;
use super::settings::{self, Overload, Settings};
use super::setup::Setup;
use crate::backend::tensorrt::Uploader;
use crate::backend::{Filter, Pixels, Request};
use crate::element::mapping::{Mapping, Space};
use crate::element::picture::Picture;
use crate::element::{cuda, post_error};
use crate::gpu::Gpu;
use crate::letterbox::Letterbox;
use crate::model::head::Task;
use crate::model::labels::Names;
use crate::orientation::Orientation;
use crate::publish::json::Times;
use crate::scheduler::{Detector, Job, Receiver, Target};
use crate::track;

/// With `overload=skip`, frames are skipped while an earlier one has waited this long, or the `latency` property's time.
const SKIP_AFTER: Duration = Duration::from_millis(50);
/// Each uploaded frame takes GPU memory, and the copies limit the speed before the batch size does.
const UPLOAD_DEPTHS: [usize; 2] = [2, 6];
/// A camera's decoder gives frames in bursts after a stall in the network, and those are not worth skipping.
const BURST_DEPTH: usize = 32;
/// Detectors that a stream keeps for when its frames change back to an earlier shape.
const KEPT_DETECTORS: usize = 8;

/// Why a frame did not go in.
enum Refusal {
    Flow(gst::FlowError),
    Failure(anyhow::Error),
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self::Failure(error)
    }
}

pub struct Intake {
    setup: Setup,
    /// A copy of the model's, so that streams do not contend for the count of references to a common name.
    names: Names,
    flow: Arc<Flow>,
    /// The GPU that the settings fix, and whether there is a tracker, as they were at the start.
    device: Option<u32>,
    tracks: bool,
    format: Option<Arc<Format>>,
    segment: Option<gst::FormattedSegment<gst::ClockTime>>,
    tagged_direction: VideoOrientationMethod,
    is_first: bool,
    /// Frames since the last that was inferred; `None` if the next must be.
    since_inferred: Option<u32>,
    filter: Option<(Arc<Settings>, Filter)>,
    /// The latest first, each with its input size.
    detectors: Vec<([u32; 2], Arc<Detector>)>,
    frames_context: Option<cuda::Context>,
    /// Detectors run in the primary context. Whether that can read another's frames is up to the platform.
    reaches_other_contexts: OnceCell<bool>,
    uploader: Option<Uploader>,
}

impl Intake {
    pub fn new(setup: Setup, settings: &Settings, flow: Arc<Flow>) -> Self {
        Self {
            names: setup.model.names.iter().map(|name| Arc::from(&**name)).collect(),
            setup,
            flow,
            device: settings.device(),
            tracks: settings.tracker != settings::Tracker::None,
            format: None,
            segment: None,
            tagged_direction: VideoOrientationMethod::Identity,
            is_first: true,
            since_inferred: None,
            filter: None,
            detectors: Vec::new(),
            frames_context: None,
            reaches_other_contexts: OnceCell::new(),
            uploader: None,
        }
    }

    /// The network's input for the latest frame.
    pub fn input_size(&self) -> [u32; 2] {
        self.detectors.first().map_or([0; 2], |(size, _)| *size)
    }

    /// Notes what a serialized event says about the frames after it. Refuses caps that cannot be read.
    pub fn observe(&mut self, sink: &gst::Pad, event: &gst::Event) -> Result<(), gst::FlowError> {
        match event.view() {
            gst::EventView::Caps(caps) => {
                let format = VideoInfo::from_caps(caps.caps()).map(|info| Format { caps: caps.caps_owned(), info });
                self.format = format.ok().map(Arc::new);
                self.format.as_ref().ok_or(gst::FlowError::NotNegotiated)?;
            }
            gst::EventView::Segment(segment) => self.segment = segment.segment().downcast_ref().cloned(),
            gst::EventView::Tag(tags) => {
                self.tagged_direction = direction::tagged(tags.tag(), sink).unwrap_or(self.tagged_direction)
            }
            gst::EventView::StreamStart(_) => {
                (self.tagged_direction, self.is_first, self.since_inferred) =
                    (VideoOrientationMethod::Identity, true, None);
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes back the frames that have not started, for a flush or a stop.
    pub fn withdraw(&mut self) {
        let receiver: Arc<dyn Receiver> = self.flow.clone();
        self.detectors.iter().for_each(|(_, detector)| detector.withdraw(&receiver));
        (self.segment, self.is_first, self.since_inferred) = (None, true, None);
    }

    pub fn take(
        &mut self,
        element: &gst::Element,
        buffer: gst::Buffer,
        settings: Arc<Settings>,
        is_live: bool,
    ) -> FlowResult {
        match self.submit(buffer, settings, is_live) {
            Ok(()) => Ok(gst::FlowSuccess::Ok),
            Err(Refusal::Flow(flow)) => Err(flow),
            Err(Refusal::Failure(error)) => Err(post_error(element, gst::StreamError::Failed, &error)),
        }
    }

    fn submit(&mut self, buffer: gst::Buffer, settings: Arc<Settings>, is_live: bool) -> Result<(), Refusal> {
        let format = self.format.clone().ok_or(Refusal::Flow(gst::FlowError::NotNegotiated))?;
        let picture = Picture::of(&buffer, &format.info)?;
        let (region, orientation) = (picture.region, self.orientation(&settings)?);
        let space = self.follow_frames(&buffer, &picture)?;
        let size = self.setup.shapes.choose(orientation.swap([region.width, region.height]));
        self.choose_detector(size);

        let detector = &self.detectors[0].1;
        let on_gpu = matches!(self.setup.target, Target::Gpu { .. });
        let may_skip = settings.overload == Overload::Skip || (settings.overload == Overload::Auto && is_live);
        let depth = match space {
            Space::Host if on_gpu && may_skip => UPLOAD_DEPTHS[1],
            Space::Host if on_gpu => (detector.depth() / 3).clamp(UPLOAD_DEPTHS[0], UPLOAD_DEPTHS[1]),
            Space::Device if may_skip => BURST_DEPTH,
            _ => detector.depth(),
        };
        let load = self.flow.admit(depth, may_skip).map_err(Refusal::Flow)?;
        let (arrived, is_ready) = (Instant::now(), detector.is_ready().map_err(|failure| anyhow!("{failure:#}"))?);
        let patience = if settings.latency == 0 { SKIP_AFTER } else { Duration::from_nanos(settings.latency) };
        // The CPU backend is ready within moments, so its first frame waits for it.
        let is_behind = load.in_flight >= depth || load.longest_wait > patience || (on_gpu && !is_ready);
        let is_due = self.since_inferred.is_none_or(|frames| frames + 1 >= settings.inference_interval);
        let infers = is_due && !(may_skip && is_behind);
        self.since_inferred = if infers { Some(0) } else { self.since_inferred.map(|frames| frames.saturating_add(1)) };

        self.uploader.iter_mut().for_each(|uploader| uploader.trim(depth));
        let request = infers.then(|| self.request(&buffer, &picture, space, orientation, &settings)).transpose()?;
        let times = Times {
            pts: buffer.pts(),
            running_time: self.segment.as_ref().and_then(|segment| segment.to_running_time(buffer.pts())),
        };
        let is_first = std::mem::take(&mut self.is_first);
        let frame = Frame {
            buffer,
            format,
            settings,
            times,
            orientation,
            region,
            is_first,
            arrived,
            waited_for_build: !is_ready,
            outstays_its_pool: false,
            outcome: None,
        };
        let ticket = self.flow.push_frame(frame, infers);
        if let Some(request) = request {
            let submit = if is_live { Detector::submit_urgent } else { Detector::submit };
            submit(&self.detectors[0].1, Job { request, receiver: self.flow.clone(), ticket });
        }
        Ok(())
    }

    fn orientation(&self, settings: &Settings) -> Result<Orientation> {
        let follows_tags = settings.video_direction == VideoOrientationMethod::Auto;
        direction::orientation(if follows_tags { self.tagged_direction } else { settings.video_direction })
    }

    /// Moves to the GPU that a frame is on, where the settings allow. Says where the frame is to be read.
    fn follow_frames(&mut self, buffer: &gst::Buffer, picture: &Picture) -> Result<Space> {
        let Target::Gpu { device, .. } = &self.setup.target else { return Ok(Space::Host) };
        let context = cuda::Context::of_buffer(buffer, &mut self.frames_context)?;
        let Some(context) = context.filter(|context| self.device.is_none_or(|device| device == context.gpu.ordinal))
        else {
            return Ok(Space::Host);
        };
        let ordinal = context.gpu.ordinal;
        let moved_to = (ordinal != device.gpu.ordinal).then(|| Gpu::primary(ordinal)).transpose()?;
        let primary = moved_to.as_ref().unwrap_or(&device.gpu);
        let ask = || anyhow::Ok(primary.reaches(Mapping::read(buffer, picture, Space::Device)?.addresses()[0]));
        let is_in_reach = Arc::ptr_eq(&context.gpu, primary) || *self.reaches_other_contexts.get_or_try_init(ask)?;
        if let Some(gpu) = moved_to {
            self.retire_detectors(0);
            if let Target::Gpu { device, .. } = &mut self.setup.target {
                device.gpu = gpu;
            }
        }
        Ok(if is_in_reach { Space::Device } else { Space::Host })
    }

    fn choose_detector(&mut self, size: [u32; 2]) {
        match self.detectors.iter().position(|(known, _)| *known == size) {
            Some(position) => self.detectors[..=position].rotate_right(1),
            None => {
                self.retire_detectors(KEPT_DETECTORS - 1);
                self.detectors.insert(0, (size, Detector::shared(&self.setup.model, size, &self.setup.target)));
            }
        }
    }

    /// Lets go of all but the latest detectors, once they have answered.
    fn retire_detectors(&mut self, kept: usize) {
        if self.detectors.len() > kept {
            self.flow.await_results();
            let receiver: Arc<dyn Receiver> = self.flow.clone();
            self.detectors.drain(kept..).for_each(|(_, detector)| detector.withdraw(&receiver));
        }
    }

    fn request(
        &mut self,
        buffer: &gst::Buffer,
        picture: &Picture,
        space: Space,
        orientation: Orientation,
        settings: &Arc<Settings>,
    ) -> Result<Request> {
        let mapping = Mapping::read(buffer, picture, space)?;
        let pixels: Box<dyn Pixels> = match &self.setup.target {
            Target::Gpu { device, .. } if space == Space::Host => {
                let uploader = self.uploader.take().filter(|uploader| Arc::ptr_eq(uploader.gpu(), &device.gpu));
                let uploader = self.uploader.insert(uploader.map_or_else(|| Uploader::new(&device.gpu), Ok)?);
                Box::new(uploader.upload(mapping.host()?, &picture.layout).context("cannot upload a frame")?)
            }
            _ => Box::new(mapping),
        };
        let (model, layout) = (&self.setup.model, picture.layout.cropped(picture.region));
        let place = if model.task == Task::Classify { Letterbox::fill } else { Letterbox::fit };
        let letterbox = place([layout.width, layout.height], orientation, self.input_size());
        let (names, normalisation) = (self.names.clone(), self.setup.normalisation);
        Ok(Request { pixels, layout, letterbox, normalisation, filter: self.filter(settings)?, names })
    }

    /// The filter for these settings, worked out again only when they have changed.
    fn filter(&mut self, settings: &Arc<Settings>) -> Result<Filter> {
        if let Some((_, filter)) = self.filter.as_ref().filter(|(known, _)| Arc::ptr_eq(known, settings)) {
            return Ok(filter.clone());
        }
        let (model, confidence) = (&self.setup.model, settings.conf_threshold as f32);
        let filter = match model.task {
            Task::Classify => Filter::best_five(model.names.len()),
            _ => Filter {
                conf_threshold: if self.tracks { track::detection_threshold(confidence) } else { confidence },
                iou_threshold: settings.iou_threshold as f32,
                max_detections: settings.max_detections as usize,
                agnostic: settings.agnostic_nms,
                classes: settings.class_set(model)?,
            },
        };
        self.filter = Some((settings.clone(), filter.clone()));
        Ok(filter)
    }
}

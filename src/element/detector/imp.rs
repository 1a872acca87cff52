use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use gst::prelude::*;
use gst::subclass::prelude::*;
use once_cell::sync::Lazy;
use parking_lot::Mutex;

use super::finisher::{Finisher, Stats};
use super::flow::Flow;
use super::intake::Intake;
use super::outlets::{FlowResult, Kind};
use super::output::{self, Run};
use super::settings::{Backend, Settings};
use super::setup::Setup;
use super::{context, negotiation};
use crate::element::{picture, post_error};
use crate::scheduler::{Target, guarded};

/// The latency that is declared until a frame takes longer.
const GPU_LATENCY: Duration = Duration::from_millis(10);
const CPU_LATENCY: Duration = Duration::from_millis(100);

struct OutputPad {
    pad: gst::Pad,
    kind: Kind,
    thread: Option<JoinHandle<()>>,
}

/// The source pads, and while the element runs, what their threads share.
struct Outputs {
    pads: Vec<OutputPad>,
    run: Option<Arc<Run>>,
}

/// What the sink pad's thread works with while the element runs.
struct Streaming {
    run: Arc<Run>,
    intake: Intake,
    has_asked_liveness: bool,
}

pub struct Yolov8Trt {
    sink: gst::Pad,
    src: gst::Pad,
    settings: Mutex<Arc<Settings>>,
    stats: Arc<Mutex<Stats>>,
    outputs: Mutex<Outputs>,
    streaming: Mutex<Option<Streaming>>,
    /// The last seek that went upstream, and its result. Each linked output brings the same one.
    last_seek: Mutex<Option<(gst::Seqnum, bool)>>,
}

impl Yolov8Trt {
    fn element(&self) -> gst::Element {
        self.obj().clone().upcast()
    }

    fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    fn run(&self) -> Option<Arc<Run>> {
        self.outputs.lock().run.clone()
    }

    fn pad(&self, kind: Kind) -> Option<gst::Pad> {
        self.outputs.lock().pads.iter().find(|output| output.kind == kind).map(|output| output.pad.clone())
    }

    pub(super) fn setup(&self) -> Result<Setup> {
        let settings = self.settings();
        guarded(|| Setup::new(&settings, context::device(&self.element(), &settings)?))
    }

    fn start(&self) -> Result<()> {
        let (element, settings, setup) = (self.element(), self.settings(), self.setup()?);
        let on_cpu = matches!(setup.target, Target::Cpu);
        if on_cpu && settings.backend == Backend::Auto {
            gst::element_imp_warning!(
                self,
                gst::ResourceError::NotFound,
                ("no NVIDIA GPU was found, so the model runs on the CPU; set backend=cpu to choose that")
            );
        }
        *self.stats.lock() = if on_cpu { Stats::new("cpu", CPU_LATENCY) } else { Stats::new("tensorrt", GPU_LATENCY) };
        let (flow, finisher) =
            (Arc::new(Flow::default()), Finisher::new(&element, &settings, &setup.model, self.stats.clone()).into());
        let intake = Intake::new(setup, &settings, flow.clone());
        let run = Arc::new(Run { flow, finisher, cache: settings.cache() });
        *self.streaming.lock() = Some(Streaming { run: run.clone(), intake, has_asked_liveness: false });
        *self.last_seek.lock() = None;
        let mut outputs = self.outputs.lock();
        outputs.run = Some(run.clone());
        outputs.pads.iter_mut().try_for_each(|each| {
            output::start(&element, &run, &each.pad, each.kind).map(|thread| each.thread = Some(thread))
        })
    }

    /// Ends the outputs' threads and wakes the sink pad's, so that the pads can be deactivated.
    fn halt(&self) -> Vec<JoinHandle<()>> {
        let mut outputs = self.outputs.lock();
        let Some(run) = outputs.run.take() else { return Vec::new() };
        run.flow.start_flush();
        outputs
            .pads
            .iter_mut()
            .inspect(|output| run.flow.close(&output.pad))
            .filter_map(|output| output.thread.take())
            .collect()
    }

    fn stop(&self, threads: Vec<JoinHandle<()>>) {
        for thread in threads.into_iter().filter(|thread| thread.thread().id() != thread::current().id()) {
            // Their work is guarded, so there is no panic to pass on.
            let _ = thread.join();
        }
        if let Some(mut streaming) = self.streaming.lock().take() {
            streaming.intake.withdraw();
            streaming.run.flow.discard();
        }
        // glibc keeps what a thread has freed for the next one, so streams that come and go make a process creep up.
        #[cfg(target_env = "gnu")]
        // SAFETY: it may be called at any time, and frees only what is unused.
        unsafe {
            libc::malloc_trim(0);
        }
    }

    fn chain(&self, buffer: gst::Buffer) -> FlowResult {
        let mut streaming = self.streaming.lock();
        let Streaming { run, intake, has_asked_liveness } = streaming.as_mut().ok_or(gst::FlowError::Flushing)?;
        if !*has_asked_liveness {
            *has_asked_liveness = self.ask_latency(&mut gst::query::Latency::new());
        }
        let earlier_size = intake.input_size();
        let flow = intake.take(self.obj().upcast_ref(), buffer, self.settings(), run.flow.is_live());
        if intake.input_size() != earlier_size {
            self.stats.lock().input_size = intake.input_size();
        }
        flow
    }

    fn ask_latency(&self, query: &mut gst::query::Latency) -> bool {
        let answered = self.sink.peer_query(query);
        if let Some(run) = self.run().filter(|_| answered) {
            run.flow.set_live(query.result().0);
        }
        answered
    }

    fn forward(&self, event: gst::Event) -> FlowResult {
        let forwarded = gst::Pad::event_default(&self.sink, Some(&*self.obj()), event);
        forwarded.then_some(gst::FlowSuccess::Ok).ok_or(gst::FlowError::Error)
    }

    /// A plain "no" during a flush or a stop would reach upstream as an error, so this gives a flow return.
    fn sink_event(&self, event: gst::Event) -> FlowResult {
        let run = self.run().ok_or(gst::FlowError::Flushing)?;
        match event.type_() {
            gst::EventType::FlushStart => {
                run.flow.start_flush();
                self.forward(event)
            }
            gst::EventType::FlushStop => {
                self.streaming.lock().iter_mut().for_each(|streaming| streaming.intake.withdraw());
                run.flow.discard();
                let forwarded = self.forward(event);
                run.flow.resume();
                forwarded
            }
            _ if event.is_serialized() => {
                self.streaming.lock().as_mut().ok_or(gst::FlowError::Flushing)?.intake.observe(&self.sink, &event)?;
                run.flow.push_event(event)
            }
            _ => self.forward(event),
        }
    }

    fn sink_query(&self, query: &mut gst::QueryRef) -> bool {
        let drained = query.is_serialized().then(|| self.run().ok_or(gst::FlowError::Flushing)?.flow.drain());
        let Ok(can_pass) = drained.unwrap_or(Ok(true)) else { return false };
        match query.view_mut() {
            gst::QueryViewMut::Caps(query) => {
                let caps = negotiation::sink_caps(&self.src, self.pad(Kind::Overlay).as_ref());
                query.set_result(&picture::filtered(caps, query.filter()));
                true
            }
            gst::QueryViewMut::Allocation(query) => negotiation::propose_allocation(&self.src, can_pass, query),
            _ if !can_pass => false,
            gst::QueryViewMut::Drain(query) => self.src.peer_query(query) || !self.src.is_linked(),
            _ => self.common_query(&self.sink, query),
        }
    }

    fn common_query(&self, pad: &gst::Pad, query: &mut gst::QueryRef) -> bool {
        context::answer(&self.element(), query) || gst::Pad::query_default(pad, Some(&*self.obj()), query)
    }

    fn source_event(&self, event: gst::Event) -> bool {
        match event.type_() {
            gst::EventType::Seek => {
                let seqnum = event.seqnum();
                let repeated = self.last_seek.lock().filter(|&(last, _)| last == seqnum);
                let result = repeated.map_or_else(|| self.sink.push_event(event), |(_, result)| result);
                *self.last_seek.lock() = Some((seqnum, result));
                result
            }
            // A late display would make the decoder drop frames, and their lines with them.
            gst::EventType::Qos if self.pad(Kind::Json).is_some() => true,
            _ => self.sink.push_event(event),
        }
    }

    fn source_query(&self, pad: &gst::Pad, kind: Kind, query: &mut gst::QueryRef) -> bool {
        match query.view_mut() {
            gst::QueryViewMut::Caps(query) => {
                let caps = if kind == Kind::Json {
                    negotiation::json_caps()
                } else {
                    negotiation::source_caps(&self.sink, kind == Kind::Overlay)
                };
                query.set_result(&picture::filtered(caps, query.filter()));
                true
            }
            gst::QueryViewMut::Latency(query) => {
                let answered = self.ask_latency(query);
                let ((live, least, most), chosen) = (query.result(), self.settings().latency);
                let own = gst::ClockTime::from_nseconds(if chosen > 0 {
                    chosen
                } else {
                    self.stats.lock().declared_latency.as_nanos() as u64
                });
                query.set(live, least + own, most.map(|most| most.saturating_add(own)));
                answered
            }
            _ => self.common_query(pad, query),
        }
    }

    fn source_pad(template: &gst::PadTemplate, kind: Kind) -> gst::Pad {
        gst::Pad::builder_from_template(template)
            .event_function(|_, parent, event| {
                Self::catch_panic_pad_function(parent, || false, |this| this.source_event(event))
            })
            .query_function(move |pad, parent, query| {
                Self::catch_panic_pad_function(parent, || false, |this| this.source_query(pad, kind, query))
            })
            .build()
    }
}

#[glib::object_subclass]
impl ObjectSubclass for Yolov8Trt {
    const NAME: &str = "GstYolov8Trt";
    type Type = super::Yolov8Trt;
    type ParentType = gst::Element;

    fn with_class(class: &Self::Class) -> Self {
        let template = |name| class.pad_template(name).expect("the class has this template");
        let sink = gst::Pad::builder_from_template(&template("sink"))
            .chain_function(|_, parent, buffer| {
                Self::catch_panic_pad_function(parent, || Err(gst::FlowError::Error), |this| this.chain(buffer))
            })
            .event_full_function(|_, parent, event| {
                Self::catch_panic_pad_function(parent, || Err(gst::FlowError::Error), |this| this.sink_event(event))
            })
            .query_function(|_, parent, query| {
                Self::catch_panic_pad_function(parent, || false, |this| this.sink_query(query))
            })
            .build();
        let src = Self::source_pad(&template("src"), Kind::Src);
        let outputs = Outputs { pads: vec![OutputPad { pad: src.clone(), kind: Kind::Src, thread: None }], run: None };
        Self {
            sink,
            src,
            outputs: outputs.into(),
            settings: Mutex::default(),
            stats: Arc::default(),
            streaming: Mutex::default(),
            last_seek: Mutex::default(),
        }
    }
}

impl ObjectImpl for Yolov8Trt {
    fn properties() -> &'static [glib::ParamSpec] {
        static SPECS: Lazy<Vec<glib::ParamSpec>> = Lazy::new(|| {
            let stats = glib::ParamSpecBoxed::builder::<gst::Structure>("stats")
                .blurb("Counts and means since the element left READY");
            Settings::specs().into_iter().chain([stats.read_only().build()]).collect()
        });
        &SPECS
    }

    fn set_property(&self, _id: usize, value: &glib::Value, spec: &glib::ParamSpec) {
        // Always a new `Arc`, since frames in flight keep the settings that they came in with.
        let mut current = self.settings.lock();
        let mut changed = Settings::clone(&current);
        changed.set(spec, value);
        *current = Arc::new(changed);
    }

    fn property(&self, _id: usize, spec: &glib::ParamSpec) -> glib::Value {
        if spec.name() == "stats" { self.stats.lock().to_structure().to_value() } else { self.settings().get(spec) }
    }

    fn constructed(&self) {
        self.parent_constructed();
        for pad in [&self.sink, &self.src] {
            self.obj().add_pad(pad).expect("the pads have different names");
        }
    }
}

impl GstObjectImpl for Yolov8Trt {}

impl ElementImpl for Yolov8Trt {
    fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
        static METADATA: Lazy<gst::subclass::ElementMetadata> = Lazy::new(|| {
            let description = "Runs a YOLO model on TensorRT or the CPU, and attaches the results";
            gst::subclass::ElementMetadata::new(
                "YOLO inference",
                "Filter/Analyzer/Video",
                description,
                "The yolov8trt developers",
            )
        });
        Some(&METADATA)
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: Lazy<[gst::PadTemplate; 4]> = Lazy::new(|| {
            use gst::PadDirection::{Sink, Src};
            use gst::PadPresence::{Always, Request};
            let (video, json) = (picture::template_caps(), negotiation::json_caps());
            [
                ("sink", Sink, Always, &video),
                ("src", Src, Always, &video),
                ("overlay", Src, Request, &video),
                ("json", Src, Request, &json),
            ]
            .map(|(name, direction, presence, caps)| {
                gst::PadTemplate::new(name, direction, presence, caps).expect("the template is valid")
            })
        });
        &*TEMPLATES
    }

    fn change_state(&self, transition: gst::StateChange) -> Result<gst::StateChangeSuccess, gst::StateChangeError> {
        let prepared = match transition {
            gst::StateChange::NullToReady => context::share(&self.element(), &self.settings()),
            gst::StateChange::ReadyToPaused => self.start().inspect_err(|_| self.stop(self.halt())),
            _ => Ok(()),
        };
        if let Err(error) = prepared {
            _ = post_error(&self.element(), gst::ResourceError::Settings, &error);
            return Err(gst::StateChangeError);
        }
        let halted = (transition == gst::StateChange::PausedToReady).then(|| self.halt());
        let changed = self.parent_change_state(transition);
        halted.into_iter().for_each(|threads| self.stop(threads));
        changed
    }

    fn request_new_pad(
        &self,
        template: &gst::PadTemplate,
        _name: Option<&str>,
        _caps: Option<&gst::Caps>,
    ) -> Option<gst::Pad> {
        let kind = if template.name_template() == "json" { Kind::Json } else { Kind::Overlay };
        let pad = Self::source_pad(template, kind);
        if self.pad(kind).is_some() {
            return None;
        }
        self.obj().add_pad(&pad).ok()?;
        let mut outputs = self.outputs.lock();
        let started = outputs.run.as_ref().map(|run| {
            pad.set_active(true).map_err(Into::into).and_then(|()| output::start(&self.element(), run, &pad, kind))
        });
        let (thread, failure) = started.transpose().map_or_else(|error| (None, Some(error)), |thread| (thread, None));
        outputs.pads.push(OutputPad { pad: pad.clone(), kind, thread });
        drop(outputs);
        failure.inspect(|error| _ = post_error(&self.element(), gst::CoreError::Pad, error));
        Some(pad)
    }

    fn release_pad(&self, pad: &gst::Pad) {
        let mut outputs = self.outputs.lock();
        outputs.pads.retain(|output| output.pad != *pad);
        outputs.run.iter().for_each(|run| run.flow.close(pad));
        drop(outputs);
        // This fails only for a pad that has been released already.
        let _ = self.obj().remove_pad(pad);
        // Now unlinked, it flushes only itself. Deactivating it would wait for a push that downstream blocks.
        pad.push_event(gst::event::FlushStart::new());
    }
}

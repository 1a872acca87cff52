use gst::prelude::*;
use gst_base::subclass::prelude::*;
use gst_video::VideoInfo;
use once_cell::sync::Lazy;
use parking_lot::Mutex;

use crate::element::annotator::Annotator;
use crate::element::properties::{Draw, draw_spec, line_width_spec, settings, style};
use crate::element::{CAT, picture, post_error};

settings! {
    struct Settings {
        draw: Draw = draw_spec(),
        line_width: u32 = line_width_spec(),
    }
}

#[derive(Default)]
struct State {
    info: Option<VideoInfo>,
    annotator: Annotator,
}

#[derive(Default)]
pub struct Yolov8Overlay {
    settings: Mutex<Settings>,
    state: Mutex<State>,
}

#[glib::object_subclass]
impl ObjectSubclass for Yolov8Overlay {
    const NAME: &str = "GstYolov8Overlay";
    type Type = super::Yolov8Overlay;
    type ParentType = gst_base::BaseTransform;
}

impl ObjectImpl for Yolov8Overlay {
    fn properties() -> &'static [glib::ParamSpec] {
        static SPECS: Lazy<Vec<glib::ParamSpec>> = Lazy::new(Settings::specs);
        &SPECS
    }

    fn set_property(&self, _id: usize, value: &glib::Value, spec: &glib::ParamSpec) {
        self.settings.lock().set(spec, value);
    }

    fn property(&self, _id: usize, spec: &glib::ParamSpec) -> glib::Value {
        self.settings.lock().get(spec)
    }
}

impl GstObjectImpl for Yolov8Overlay {}

impl ElementImpl for Yolov8Overlay {
    fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
        static METADATA: Lazy<gst::subclass::ElementMetadata> = Lazy::new(|| {
            let description = "Draws the results that yolov8trt attached";
            gst::subclass::ElementMetadata::new(
                "YOLO overlay",
                "Filter/Effect/Video",
                description,
                "The yolov8trt developers",
            )
        });
        Some(&METADATA)
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: Lazy<[gst::PadTemplate; 2]> = Lazy::new(|| {
            [("sink", gst::PadDirection::Sink), ("src", gst::PadDirection::Src)].map(|(name, direction)| {
                gst::PadTemplate::new(name, direction, gst::PadPresence::Always, &picture::template_caps())
                    .expect("the template is valid")
            })
        });
        &*TEMPLATES
    }
}

impl BaseTransformImpl for Yolov8Overlay {
    const MODE: gst_base::subclass::BaseTransformMode = gst_base::subclass::BaseTransformMode::AlwaysInPlace;
    const PASSTHROUGH_ON_SAME_CAPS: bool = false;
    const TRANSFORM_IP_ON_PASSTHROUGH: bool = false;

    fn transform_caps(
        &self,
        _direction: gst::PadDirection,
        caps: &gst::Caps,
        filter: Option<&gst::Caps>,
    ) -> Option<gst::Caps> {
        Some(picture::filtered(
            caps.intersect_with_mode(&picture::usable_caps(), gst::CapsIntersectMode::First),
            filter.map(|filter| &**filter),
        ))
    }

    fn set_caps(&self, caps: &gst::Caps, _output: &gst::Caps) -> Result<(), gst::LoggableError> {
        let info = VideoInfo::from_caps(caps).map_err(|error| gst::loggable_error!(CAT, "{error}"))?;
        self.state.lock().info = Some(info);
        Ok(())
    }

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        *self.state.lock() = State::default();
        Ok(())
    }

    fn sink_event(&self, event: gst::Event) -> bool {
        if matches!(event.type_(), gst::EventType::FlushStop | gst::EventType::StreamStart) {
            self.state.lock().annotator.forget();
        }
        self.parent_sink_event(event)
    }

    fn transform_ip(&self, buffer: &mut gst::BufferRef) -> Result<gst::FlowSuccess, gst::FlowError> {
        let style = {
            let settings = self.settings.lock();
            style(settings.draw, settings.line_width)
        };
        let mut state = self.state.lock();
        let State { info, annotator } = &mut *state;
        let drawn = annotator.draw(buffer, None, info.as_ref().ok_or(gst::FlowError::NotNegotiated)?, style);
        drop(state);
        drawn
            .map(|()| gst::FlowSuccess::Ok)
            .map_err(|error| post_error(self.obj().upcast_ref(), gst::StreamError::Failed, &error))
    }
}

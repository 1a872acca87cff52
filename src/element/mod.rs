//! The GStreamer elements `yolov8trt` and `yolov8overlay`.

mod annotator;
pub mod cuda;
pub mod detector;
pub mod mapping;
mod overlay;
pub mod picture;
mod properties;

use glib::object::ObjectSubclassIs;
use glib::prelude::*;
use glib::subclass::prelude::*;
use once_cell::sync::Lazy;

static CAT: Lazy<gst::DebugCategory> =
    Lazy::new(|| gst::DebugCategory::new("yolov8trt", gst::DebugColorFlags::empty(), Some("YOLO inference")));

pub(crate) fn register(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    crate::publish::meta::register();
    register_element::<detector::Yolov8Trt>(plugin, "yolov8trt")?;
    register_element::<overlay::Yolov8Overlay>(plugin, "yolov8overlay")
}

/// A program may link the crate and also load the plugin. The types of whichever came first serve both.
fn register_element<T: ObjectSubclassIs + StaticType>(plugin: &gst::Plugin, name: &str) -> Result<(), glib::BoolError> {
    let kind = glib::Type::from_name(T::Subclass::NAME).unwrap_or_else(T::static_type);
    gst::Element::register(Some(plugin), name, gst::Rank::NONE, kind)
}

/// Sends the log of this crate's lower layers, TensorRT's included, to the `yolov8trt` debug category.
///
/// The plugin does this for itself. A program that links the crate may, if it has no other use for the `log` crate.
pub fn log_to_gstreamer() {
    struct Bridge;

    impl log::Log for Bridge {
        fn enabled(&self, metadata: &log::Metadata) -> bool {
            metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
        }

        fn log(&self, record: &log::Record) {
            let level = match record.level() {
                log::Level::Error => gst::DebugLevel::Error,
                log::Level::Warn => gst::DebugLevel::Warning,
                log::Level::Info => gst::DebugLevel::Info,
                log::Level::Debug => gst::DebugLevel::Debug,
                log::Level::Trace => gst::DebugLevel::Trace,
            };
            if self.enabled(record.metadata()) {
                gst::log_with_level!(CAT, level, "{}", record.args());
            }
        }

        fn flush(&self) {}
    }

    if log::set_logger(&Bridge).is_ok() {
        log::set_max_level(log::LevelFilter::Trace);
    }
}

/// Posts an error whose message is its whole chain of causes, and gives the flow return that goes with it.
fn post_error(element: &gst::Element, domain: impl gst::MessageErrorDomain, error: &anyhow::Error) -> gst::FlowError {
    // A damaged file can put a NUL in a name, and a C string cannot hold one.
    gst::element_error!(element, domain, ("{}", format!("{error:#}").replace('\0', " ")));
    gst::FlowError::Error
}

//! GStreamer elements that run YOLO models on TensorRT.
//!
//! Call [`register`] once, use `yolov8trt` and `yolov8overlay` in any pipeline, and read a buffer's [`results`]:
//!
//! ```no_run
//! use gst::prelude::*;
//!
//! gst::init()?;
//! gstyolov8trt::register()?;
//! let pipeline = gst::parse::launch("v4l2src ! videoconvert ! yolov8trt name=y model=yolov8n.onnx ! fakesink")?;
//! let detector = pipeline.downcast_ref::<gst::Bin>().unwrap().by_name("y").unwrap();
//! detector.static_pad("src").unwrap().add_probe(gst::PadProbeType::BUFFER, |_, info| {
//!     for result in gstyolov8trt::results(info.buffer().unwrap()).unwrap() {
//!         for found in &result.detections {
//!             println!("{} at {:?}", found.label, found.bbox);
//!         }
//!     }
//!     gst::PadProbeReturn::Ok
//! });
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! What is documented here is the API. The hidden modules serve this package's own program, tests and benchmarks, and
//! may change in any release.

// Each module imports only from those after it.
#[doc(hidden)]
pub mod element;

#[doc(hidden)]
pub mod publish;

#[doc(hidden)]
pub mod draw;

#[doc(hidden)]
pub mod track;

#[doc(hidden)]
pub mod scheduler;

#[doc(hidden)]
pub mod backend;

#[doc(hidden)]
pub mod gpu;

#[doc(hidden)]
pub mod model;

#[doc(hidden)]
pub mod cache;
mod detection;
#[doc(hidden)]
pub mod frame;
#[doc(hidden)]
pub mod letterbox;
mod mask;
mod orientation;

use std::sync::atomic::{AtomicBool, Ordering};

pub use detection::{Classification, Detection, FrameResult, Keypoint, RotatedBox};
pub use frame::Rect;
pub use mask::{Mask, Span};
pub use orientation::Orientation;
pub use publish::meta::{from_bytes as result_from_bytes, results, results_in};

/// A program that links the crate owns the `log` crate's logger. The plugin has its own copy of both.
static IS_LINKED: AtomicBool = AtomicBool::new(false);

/// Registers the elements in this process, so that no plugin needs to be installed. Call it after `gst::init`.
pub fn register() -> Result<(), glib::BoolError> {
    static REGISTERED: once_cell::sync::OnceCell<()> = once_cell::sync::OnceCell::new();
    IS_LINKED.store(true, Ordering::Relaxed);
    REGISTERED.get_or_try_init(plugin_register_static).copied()
}

fn plugin_init(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    if !IS_LINKED.load(Ordering::Relaxed) {
        element::log_to_gstreamer();
    }
    element::register(plugin)
}

gst::plugin_define!(
    yolov8trt,
    env!("CARGO_PKG_DESCRIPTION"),
    plugin_init,
    env!("CARGO_PKG_VERSION"),
    // GStreamer knows only a few names for licences, and the crate's has a choice of this one.
    "MIT/X11",
    env!("CARGO_PKG_NAME"),
    env!("CARGO_PKG_NAME"),
    "Unknown package origin"
);

//! `yolov8trt` runs a YOLO model on each frame, and passes the results on as metadata, JSON and a drawn copy.
//!
//! ```sh
//! gst-launch-1.0 filesrc location=in.mp4 ! decodebin ! yolov8trt name=y model=yolov8n.onnx \
//!   y.overlay ! videoconvert ! video/x-raw,format=I420 ! x264enc ! mp4mux ! filesink location=out.mp4 \
//!   y.json ! filesink location=out.jsonl
//! ```
//!
//! The sink pad's thread submits a frame (`intake`) and returns. The frame waits in `flow` for its result. An output's
//! thread then completes it (`finisher`) and hands it to every output's backlog, from which `output` pushes it.

mod context;
mod direction;
mod finisher;
mod flow;
mod imp;
mod intake;
mod negotiation;
mod outlets;
mod output;
mod overlay_pad;
mod plausibility;
mod settings;
mod setup;
mod shapes;

use anyhow::Result;
use glib::subclass::prelude::*;
pub use setup::Setup;

glib::wrapper! {
    pub struct Yolov8Trt(ObjectSubclass<imp::Yolov8Trt>) @extends gst::Element, gst::Object;
}

impl Yolov8Trt {
    /// The model and the device that this element's properties choose, as starting it would load them.
    pub fn setup(&self) -> Result<Setup> {
        self.imp().setup()
    }
}

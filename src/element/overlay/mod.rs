//! `yolov8overlay` draws the results that upstream detectors attached, in place, at the frame's present size.
//!
//! ```sh
//! gst-launch-1.0 filesrc location=in.mp4 ! decodebin ! yolov8trt model=yolov8n.onnx ! videoscale ! \
//!   video/x-raw,width=640,height=360 ! yolov8overlay ! videoconvert ! autovideosink
//! ```

mod imp;

glib::wrapper! {
    pub struct Yolov8Overlay(ObjectSubclass<imp::Yolov8Overlay>) @extends gst_base::BaseTransform, gst::Element, gst::Object;
}

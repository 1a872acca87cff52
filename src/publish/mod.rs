//! Results to and from the forms that leave the element: metas, JSON and bus messages.

pub mod analytics;
pub mod json;
mod mask_picture;
pub mod meta;
mod rle;
pub mod roi;
pub mod sibling;

use crate::detection::Detection;

/// The name of the element message, whose field `json` is a frame's line.
pub const MESSAGE_NAME: &str = "yolov8trt";

pub fn message(line: &str) -> gst::Structure {
    gst::Structure::builder(MESSAGE_NAME).field("json", line).build()
}

/// A detection's box in whole pixels inside the frame: left, top, width, height.
fn pixel_box(detection: &Detection, [width, height]: [u32; 2]) -> [u32; 4] {
    let [left, top, right, bottom] = detection.bbox.map(|edge| (edge + 0.5) as u32);
    let (left, top) = (left.min(width), top.min(height));
    [left, top, right.clamp(left, width) - left, bottom.clamp(top, height) - top]
}

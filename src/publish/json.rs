//! A frame's line of JSON.

use serde::Serialize;

use super::rle;
use crate::detection::{Classification, FrameResult};

/// When a frame is, in its stream and on the pipeline's clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    pub pts: Option<gst::ClockTime>,
    pub running_time: Option<gst::ClockTime>,
}

#[derive(Serialize)]
struct Line<'a> {
    stream: &'a str,
    frame: u64,
    pts: Option<u64>,
    running_time: Option<u64>,
    width: u32,
    height: u32,
    inferred: bool,
    detections: Vec<Object<'a>>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    classes: &'a [Classification],
}

#[derive(Serialize)]
struct Object<'a> {
    class: u32,
    label: &'a str,
    score: f32,
    r#box: [f32; 4],
    #[serde(skip_serializing_if = "Option::is_none")]
    track: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    keypoints: Vec<[f32; 3]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mask: Option<Rle>,
    #[serde(skip_serializing_if = "Option::is_none")]
    obb: Option<[f32; 5]>,
}

#[derive(Serialize)]
struct Rle {
    size: [u32; 2],
    counts: String,
}

/// The line, without its newline.
pub fn line(result: &FrameResult, times: Times) -> serde_json::Result<String> {
    let (width, height) = (result.width, result.height);
    let objects = result.detections.iter().map(|detection| Object {
        class: detection.class,
        label: &detection.label,
        score: detection.score,
        r#box: detection.bbox,
        track: detection.track,
        keypoints: detection.keypoints.iter().map(|point| [point.x, point.y, point.visibility]).collect(),
        mask: detection
            .mask
            .as_ref()
            .map(|mask| Rle { size: [height, width], counts: rle::encode(mask, width, height) }),
        obb: detection.obb.map(|obb| [obb.cx, obb.cy, obb.width, obb.height, obb.angle]),
    });
    serde_json::to_string(&Line {
        stream: &result.stream,
        frame: result.frame,
        pts: times.pts.map(gst::ClockTime::nseconds),
        running_time: times.running_time.map(gst::ClockTime::nseconds),
        width,
        height,
        inferred: result.inferred,
        detections: objects.collect(),
        classes: &result.classes,
    })
}

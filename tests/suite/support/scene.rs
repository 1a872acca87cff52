//! Frames of coloured rectangles, and checks on what was found in them.

use gst_video::{VideoFormat, VideoFrame, VideoInfo};
use serde_json::Value;

use super::process;
use super::rig::quoted;

/// The built-in model at 128x128 sees a frame of this size unscaled.
pub const SIZE: [u32; 2] = [128, 96];
pub const FRAME_TIME: gst::ClockTime = gst::ClockTime::from_mseconds(40);

/// A class (red, green or blue), and its left, top, right and bottom.
pub type Object = (u32, [f32; 4]);
pub const THREE: [Object; 3] = [(0, [8., 8., 40., 40.]), (1, [64., 16., 120., 48.]), (2, [24., 56., 88., 88.])];

pub fn info(format: VideoFormat, [width, height]: [u32; 2]) -> VideoInfo {
    VideoInfo::builder(format, width, height).fps((25, 1)).build().unwrap()
}

pub fn sample(buffer: gst::Buffer, caps: &gst::Caps) -> gst::Sample {
    gst::Sample::builder().buffer(&buffer).caps(caps).build()
}

/// A copy with something changed about its buffer.
pub fn edited(original: &gst::Sample, edit: impl FnOnce(&mut gst::BufferRef)) -> gst::Sample {
    let mut buffer = original.buffer_owned().unwrap();
    edit(buffer.make_mut());
    sample(buffer, &original.caps_owned().unwrap())
}

pub fn pixels(sample: &gst::Sample) -> Vec<u8> {
    sample.buffer().unwrap().map_readable().unwrap().to_vec()
}

/// An RGB frame of objects on black.
pub fn frame(size: [u32; 2], objects: &[Object]) -> gst::Sample {
    let info = info(VideoFormat::Rgb, size);
    let mut bytes = vec![0; info.size()];
    for &(class, edges) in objects {
        let [left, top, right, bottom] = edges.map(|edge| edge.round() as usize);
        for row in bytes.chunks_mut(info.stride()[0] as usize).take(bottom).skip(top) {
            row[left * 3..right * 3].chunks_mut(3).for_each(|pixel| pixel[class as usize] = 255);
        }
    }
    let mut buffer = gst::Buffer::from_mut_slice(bytes);
    buffer.make_mut().set_pts(gst::ClockTime::ZERO);
    sample(buffer, &info.to_caps().unwrap())
}

pub fn three() -> gst::Sample {
    frame(SIZE, &THREE)
}

/// An object that tells a frame from the thousands around it.
pub fn marker(number: u32) -> Object {
    let [x, y] = [number % 40, number / 40 % 29].map(|step| (4 + 2 * step) as f32);
    (number % 3, [x, y, x + 32.0, y + 28.0])
}

pub fn at(number: u32, sample: &gst::Sample) -> gst::Sample {
    edited(sample, |buffer| {
        buffer.set_pts(FRAME_TIME * u64::from(number));
        buffer.set_duration(FRAME_TIME);
    })
}

pub fn numbered(number: u32) -> gst::Sample {
    at(number, &frame(SIZE, &[marker(number)]))
}

/// The description of a seekable source of numbered frames.
pub fn clip(frames: u32) -> String {
    let file = process::save("clip.rgb", (0..frames).flat_map(|number| pixels(&numbered(number))).collect::<Vec<_>>());
    let [width, height] = SIZE;
    format!("filesrc location={} ! rawvideoparse format=rgb width={width} height={height} framerate=25/1", quoted(file))
}

/// A frame in another format, by GStreamer's converter.
pub fn converted(original: &gst::Sample, format: VideoFormat) -> gst::Sample {
    let from = VideoInfo::from_caps(original.caps().unwrap()).unwrap();
    let to = info(format, [from.width(), from.height()]);
    let source = VideoFrame::from_buffer_readable(original.buffer_owned().unwrap(), &from).unwrap();
    let mut target = VideoFrame::from_buffer_writable(gst::Buffer::from_mut_slice(vec![0; to.size()]), &to).unwrap();
    gst_video::VideoConverter::new(&from, &to, None).unwrap().frame(&source, &mut target);
    let mut buffer = target.into_buffer();
    buffer.make_mut().set_pts(original.buffer().unwrap().pts());
    sample(buffer, &to.to_caps().unwrap())
}

pub fn numbers<const N: usize>(array: &Value) -> [f32; N] {
    serde_json::from_value::<Vec<f32>>(array.clone()).unwrap().try_into().unwrap()
}

pub fn detections(line: &Value) -> &[Value] {
    line["detections"].as_array().unwrap()
}

pub fn objects(line: &Value) -> Vec<Object> {
    detections(line).iter().map(|found| (found["class"].as_u64().unwrap() as u32, numbers(&found["box"]))).collect()
}

/// The only result on a sample's buffer.
pub fn result(sample: &gst::Sample) -> gstyolov8trt::FrameResult {
    let [result] = gstyolov8trt::results(sample.buffer().unwrap()).unwrap().try_into().unwrap();
    result
}

pub fn objects_in(result: &gstyolov8trt::FrameResult) -> Vec<Object> {
    result.detections.iter().map(|found| (found.class, found.bbox)).collect()
}

pub fn is_near(found: &[f32], expected: &[f32], tolerance: f32) -> bool {
    found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance)
}

/// Whether these are the same objects in any order.
pub fn are_same(found: &[Object], expected: &[Object], tolerance: f32) -> bool {
    let is_found =
        |wanted: &Object| found.iter().any(|each| each.0 == wanted.0 && is_near(&each.1, &wanted.1, tolerance));
    found.len() == expected.len() && expected.iter().all(is_found)
}

#[track_caller]
pub fn assert_within(found: &[Object], expected: &[Object], tolerance: f32) {
    assert!(are_same(found, expected, tolerance), "found {found:?}, not {expected:?}");
}

/// To the half pixel that FP16 keeps.
#[track_caller]
pub fn assert_finds(line: &Value, expected: &[Object]) {
    assert_within(&objects(line), expected, 0.5);
}

/// The lines are those of the first `count` numbered frames.
#[track_caller]
pub fn assert_numbered(lines: &[Value], count: u32) {
    assert_eq!(lines.len(), count as usize);
    (0..).zip(lines).for_each(|(number, line)| assert_finds(line, &[marker(number)]));
}

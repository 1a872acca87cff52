//! One `GstVideoRegionOfInterestMeta` for each object.

use glib::value::ToSendValue;

use crate::detection::FrameResult;

pub fn attach(buffer: &mut gst::BufferRef, result: &FrameResult) {
    let earlier = buffer.iter_meta::<gst_video::VideoRegionOfInterestMeta>().count();
    for (number, detection) in (earlier..).zip(&result.detections) {
        let [x, y, width, height] = super::pixel_box(detection, [result.width, result.height]);
        let values = detection.keypoints.iter().flat_map(|point| [point.x, point.y, point.visibility]);
        let keypoints = || gst::Array::from_values(values.map(|value| f64::from(value).to_send_value()));
        let parameter = gst::Structure::builder("detection")
            .field("class", detection.class as i32)
            .field("score", f64::from(detection.score))
            .field_if_some("track", detection.track)
            .field_if_some("keypoints", (!detection.keypoints.is_empty()).then(keypoints));
        let mut meta = gst_video::VideoRegionOfInterestMeta::add(buffer, &detection.label, (x, y, width, height));
        meta.set_id(number as i32);
        meta.add_param(parameter.build());
    }
}

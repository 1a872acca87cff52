//! The standard metas, as the elements downstream read them.

use gst_video::VideoRegionOfInterestMeta;

use crate::support::models::{self, colours, using};
use crate::support::rig::{refusal, through};
use crate::support::scene::{self, Object, THREE, assert_within};
use crate::support::{Backend, Need, Suite, analytics, assert_mentions, tests};

pub fn add(suite: &mut Suite) {
    let has_analytics = Need::Other(analytics::is_complete());
    tests!(suite.both(): regions_carry_class_score_track_and_keypoints, no_flags_attach_only_our_own);
    tests!(suite.both(Need::Elements(&["videoconvert", "videoscale"])): results_survive_conversion_and_scaling);
    tests!(suite.both(has_analytics): analytics_has_boxes_and_tracks, a_second_detector_keeps_the_boxes_of_a_shared_buffer, analytics_has_masks_rotated_boxes_and_classes);
    tests!(suite.both(has_analytics, Need::Elements(&["ioutracker"])): ioutracker_follows_our_boxes);
    tests!(suite.once(Need::Other(!gstyolov8trt::publish::analytics::is_available())): missing_analytics_is_an_error);
}

fn object(label: &str, [x, y, width, height]: [i32; 4]) -> Object {
    let class = gstyolov8trt::model::builtin::NAMES.iter().position(|&name| name == label).unwrap();
    (class as u32, [x, y, x + width, y + height].map(|edge| edge as f32))
}

fn regions(sample: &gst::Sample) -> Vec<Object> {
    let read = |region: gst::MetaRef<VideoRegionOfInterestMeta>| {
        object(region.roi_type(), <[u32; 4]>::from(region.rect()).map(|value| value as i32))
    };
    sample.buffer().unwrap().iter_meta().map(read).collect()
}

fn analytics_objects(sample: &gst::Sample) -> Vec<Object> {
    analytics::objects(sample.buffer().unwrap()).iter().map(|found| object(&found.label, found.place)).collect()
}

fn regions_carry_class_score_track_and_keypoints(backend: Backend) {
    let chain = format!("yolov8trt {} meta=roi tracker=bytetrack", using(&models::poser(5, 3), backend));
    let out = through(&chain, [scene::frame([128; 2], &[])]).remove(0);
    let region = out.buffer().unwrap().meta::<VideoRegionOfInterestMeta>().unwrap();
    let fields = region.param("detection").unwrap();
    assert_eq!((region.roi_type(), region.rect(), fields.get("class")), ("dog", (16, 32, 64, 64), Ok(1)));
    assert_eq!(fields.get::<f64>("score").unwrap() as f32, 0.9);
    assert_eq!(fields.get("track"), Ok(scene::result(&out).detections[0].track.unwrap()));
    let points: Vec<f64> =
        fields.get::<gst::Array>("keypoints").unwrap().iter().map(|value| value.get().unwrap()).collect();
    assert_eq!((points.len(), &points[3..6]), (15, &[21.0, 42.0, 0.75][..]));
}

fn no_flags_attach_only_our_own(backend: Backend) {
    let out = through(&format!("yolov8trt name=y {} meta=0", colours(backend)), [scene::three()]).remove(0);
    assert_eq!(out.buffer().unwrap().iter_meta::<gst::Meta>().count(), 1);
    let meta = gst::meta::CustomMeta::from_buffer(out.buffer().unwrap(), "Yolov8TrtMeta").unwrap();
    let fields = meta.structure();
    assert_eq!((fields.get("producer"), fields.get("width"), fields.get("height")), (Ok("y"), Ok(128u32), Ok(96u32)));
}

fn results_survive_conversion_and_scaling(backend: Backend) {
    let (metas, doubled) = (
        if analytics::is_complete() { "roi+analytics" } else { "roi" },
        THREE.map(|(class, edges)| (class, edges.map(|edge| edge * 2.0))),
    );
    for output in ["src", "overlay"] {
        let changes = "tee ! videoconvert ! video/x-raw,format=I420 ! videoscale ! video/x-raw,width=256,height=192";
        let out = through(
            &format!("yolov8trt name=y {} meta={metas} y.{output} ! {changes}", colours(backend)),
            [scene::three()],
        )
        .remove(0);
        let mut result = scene::result(&out);
        result.rescale(256, 192);
        let standard = analytics::is_complete().then(|| analytics_objects(&out));
        for found in [scene::objects_in(&result), regions(&out)].into_iter().chain(standard) {
            assert_within(&found, &doubled, 1.0);
        }
    }
}

fn analytics_has_boxes_and_tracks(backend: Backend) {
    for out in through(
        &format!("yolov8trt {} tracker=bytetrack", colours(backend)),
        (0..3).map(|n| scene::at(n, &scene::three())),
    ) {
        assert_within(&analytics_objects(&out), &THREE, 0.0);
        for (theirs, ours) in analytics::objects(out.buffer().unwrap()).iter().zip(scene::result(&out).detections) {
            assert_eq!((theirs.track, theirs.score), (Some(ours.track.unwrap()), ours.score));
        }
    }
}

fn a_second_detector_keeps_the_boxes_of_a_shared_buffer(backend: Backend) {
    let (model, holder) = (colours(backend), "queue ! appsink wait-on-eos=false");
    let chain =
        format!("yolov8trt {model} classes=red ! tee name=t ! {holder} t. ! yolov8trt {model} classes=green,blue");
    assert_within(&analytics_objects(&through(&chain, [scene::three()])[0]), &THREE, 0.0);
}

fn analytics_has_masks_rotated_boxes_and_classes(backend: Backend) {
    let run = |model| {
        through(&format!("yolov8trt name=y {} y.overlay", using(&model, backend)), [scene::frame([128; 2], &[])])[0]
            .buffer_owned()
            .unwrap()
    };
    let (picture, place) =
        analytics::objects(&run(models::segmenter(&[([20., 20., 110., 110.], true)]))).remove(0).mask.unwrap();
    let set = picture.map_readable().unwrap().iter().filter(|&&level| level == 1).count();
    assert!(place == [32, 32, 64, 64] && (64 * 64 - 16..=64 * 64).contains(&set), "{place:?} {set}");

    let ship = analytics::objects(&run(models::rotator())).remove(0);
    assert_eq!((&ship.label[..], ship.place, ship.angle), ("ship", [44, 50, 40, 20], 0.5));

    let classes = analytics::classes(&run(models::classifier()));
    assert_eq!((classes.len(), &classes[..2]), (5, &[("f".into(), 0.5), ("b".into(), 0.25)][..]));
}

fn ioutracker_follows_our_boxes(backend: Backend) {
    let frames = (0..6).map(|step| {
        scene::at(step, &scene::frame(scene::SIZE, &[(0, [8., 8., 48., 48.].map(|edge| edge + step as f32))]))
    });
    let track = |out: &gst::Sample| analytics::objects(out.buffer().unwrap())[0].track.unwrap();
    let tracks: Vec<_> =
        through(&format!("yolov8trt {} ! ioutracker", colours(backend)), frames).iter().map(track).collect();
    assert_eq!(tracks, [tracks[0]; 6]);
}

fn missing_analytics_is_an_error() {
    assert_mentions(
        &refusal(&format!("{} meta=analytics", colours(Backend::Cpu)), scene::three()),
        &["1.24", "meta=roi"],
    );
}

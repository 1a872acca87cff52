use super::*;
use crate::detection::{Keypoint, Mask, RotatedBox, Span};

const CONF: f32 = 0.25;
const FRAME: [u32; 2] = [1920, 1080];

fn at(x: f32, y: f32, score: f32) -> Detection {
    Detection { score, bbox: [x, y, x + 40.0, y + 100.0], ..Detection::default() }
}

fn ids(detections: &[Detection]) -> Vec<u64> {
    detections.iter().map(|detection| detection.track.unwrap()).collect()
}

fn step(tracker: &mut Tracker, detections: &[Detection]) -> Vec<u64> {
    ids(&tracker.update(detections.to_vec(), CONF))
}

/// A tracker that has seen `detections` for ten frames.
fn following(detections: &[Detection]) -> Tracker {
    let mut tracker = Tracker::default();
    for _ in 0..10 {
        step(&mut tracker, detections);
    }
    tracker
}

#[test]
fn confident_boxes_are_published_at_once_and_unchanged() {
    let (best, second) = (at(100.0, 0.0, 0.9), at(0.0, 0.0, 0.26));
    let published = Tracker::default().update(vec![second.clone(), at(200.0, 0.0, CONF), best.clone()], CONF);
    assert_eq!(published, [Detection { track: Some(1), ..best }, Detection { track: Some(2), ..second }]);
    assert_eq!([detection_threshold(0.25), detection_threshold(0.01)], [0.1, 0.01]);
}

#[test]
fn only_a_weak_second_box_of_the_same_class_starts_no_track() {
    let beside = |second: Detection| step(&mut Tracker::default(), &[at(0.0, 0.0, 0.9), second]);
    assert_eq!(beside(at(10.0, 0.0, 0.4)), [1]);
    assert_eq!(beside(at(10.0, 0.0, 0.5)), [1, 2]);
    assert_eq!(beside(at(15.0, 0.0, 0.4)), [1, 2]);
    assert_eq!(beside(Detection { class: 1, ..at(10.0, 0.0, 0.4) }), [1, 2]);
}

#[test]
fn faint_boxes_are_shown_for_a_while_and_keep_the_id_for_good() {
    let mut tracker = following(&[at(0.0, 0.0, 0.9)]);
    for frame in 0..100 {
        let expected: &[u64] = if frame < 8 { &[1] } else { &[] };
        assert_eq!(step(&mut tracker, &[at(0.0, 0.0, 0.15), at(500.0, 0.0, 0.2)]), expected, "{frame}");
        assert_eq!(ids(&tracker.predict(FRAME)), expected);
    }
    assert_eq!(step(&mut tracker, &[at(0.0, 0.0, 0.9)]), [1]);
}

#[test]
fn an_id_lasts_through_30_hidden_frames_and_no_more() {
    for (hidden, id) in [(30, 1), (31, 2)] {
        let mut tracker = Tracker::default();
        for frame in 0..20 {
            assert_eq!(step(&mut tracker, &[at(frame as f32 * 8.0, 0.0, 0.9)]), [1]);
        }
        for _ in 0..hidden {
            assert!(step(&mut tracker, &[]).is_empty());
        }
        assert_eq!(step(&mut tracker, &[at((20 + hidden) as f32 * 8.0, 0.0, 0.9)]), [id]);
    }
}

#[test]
fn crossing_objects_keep_their_ids_at_any_interval() {
    let mut random = fastrand::Rng::with_seed(1);
    for (interval, speed) in [(1, 5.0), (1, 30.0), (3, 5.0), (30, 2.0), (100, 0.5)] {
        let mut tracker = Tracker::default();
        for frame in 0..(900.0 / speed) as u32 {
            let mut walker = |x: f32, y: f32, score| at(x + random.f32() * 2.0, y + random.f32() * 2.0, score);
            let walked = frame as f32 * speed;
            let published = match frame % interval {
                0 => {
                    tracker.update(vec![walker(100.0 + walked, 500.0, 0.9), walker(1000.0 - walked, 510.0, 0.8)], CONF)
                }
                _ => tracker.predict(FRAME),
            };
            assert_eq!(ids(&published), [1, 2], "frame {frame} at interval {interval}");
        }
    }
}

#[test]
fn a_flickering_class_keeps_its_id_but_another_object_does_not_take_it() {
    let mut tracker = Tracker::default();
    for class in [2, 7, 2, 2, 7, 7, 2] {
        let published = tracker.update(vec![Detection { class, ..at(0.0, 0.0, 0.9) }], CONF);
        assert_eq!((published[0].class, published[0].track), (class, Some(1)));
    }
    assert_eq!(step(&mut tracker, &[at(0.0, 40.0, 0.9)]), [2]);
}

#[test]
fn slanted_neighbours_are_told_apart_by_their_rotated_boxes() {
    let bus = |along: f32, across: f32| {
        let (cx, cy) = (500.0 + along - across, 500.0 + along + across);
        let obb = RotatedBox { cx, cy, width: 200.0, height: 10.0, angle: std::f32::consts::FRAC_PI_4 };
        Detection { score: 0.4, bbox: obb.bounds(), obb: Some(obb), ..Detection::default() }
    };
    let mut tracker = following(&[bus(0.0, 0.0)]);
    assert_eq!(step(&mut tracker, &[bus(0.0, 10.0), bus(15.0, 0.0)]), [2, 1]);
}

#[test]
fn a_prediction_moves_all_of_an_object_until_it_has_left() {
    let object = |x: u16| Detection {
        keypoints: vec![Keypoint { x: f32::from(x) + 5.0, y: 5.0, visibility: 1.0 }],
        mask: Some(Mask { spans: vec![Span { y: 5, left: x, right: x + 9 }] }),
        track: Some(1),
        ..at(x.into(), 0.0, 0.9)
    };
    let mut tracker = Tracker::default();
    for frame in 0..=100 {
        step(&mut tracker, &[object(frame * 10)]);
    }
    let mut next = || tracker.predict([1055, 100]).pop();
    let first = next().unwrap();
    assert_eq!(first.bbox.map(f32::round), object(1010).bbox);
    assert_eq!((first.keypoints[0].x.round(), first.mask), (1015.0, object(1010).mask));
    let rights: Vec<_> = (0..5).map(|_| next().map(|detection| detection.bbox[2])).collect();
    assert_eq!(rights, [Some(1055.0), Some(1055.0), Some(1055.0), Some(1055.0), None]);
}

#[test]
fn a_reset_ends_tracks_and_ids_go_on() {
    let mut tracker = following(&[at(0.0, 0.0, 0.9)]);
    tracker.reset();
    assert!(tracker.predict(FRAME).is_empty());
    assert_eq!(step(&mut tracker, &[at(0.0, 0.0, 0.9)]), [2]);
}

#[test]
fn boxes_with_no_area_are_followed() {
    let boxes = [[5.0, 5.0, 5.0, 5.0], [1920.0, 0.0, 1920.0, 90.0], [300.0, 300.0, 290.0, 290.0]];
    let detections = boxes.map(|bbox| Detection { bbox, score: 0.9, ..Detection::default() });
    let mut tracker = following(&detections);
    assert_eq!(step(&mut tracker, &detections), [1, 2, 3]);
    assert_eq!(ids(&tracker.predict(FRAME)), [1, 2, 3]);
}

#[test]
fn noise_leaves_ids_unique_and_the_state_bounded() {
    let (mut random, mut tracker) = (fastrand::Rng::with_seed(2), Tracker::default());
    let mut last_published = std::collections::HashMap::new();
    for frame in 0..3000 {
        let mut number = |range: f32| match random.u8(..50) {
            0 => random.choice([f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN]).unwrap(),
            _ => random.f32() * range,
        };
        let detections = (0..10).map(|_| at(number(900.0), number(900.0), CONF + number(0.75))).collect();
        let published = tracker.update(detections, CONF);
        assert!(published.is_sorted_by(|a, b| a.score >= b.score));
        for id in ids(&published) {
            let previous = last_published.insert(id, frame);
            assert!(previous.is_none_or(|previous| (1..=16).contains(&(frame - previous))), "id {id} in {frame}");
        }
        assert!(tracker.predict(FRAME).iter().flat_map(|detection| detection.bbox).all(f32::is_finite));
        assert!(tracker.tracks.len() <= 160);
    }
}

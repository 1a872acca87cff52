//! The forms in which a result is stored: the meta's bytes, and COCO's run lengths.

use gstyolov8trt::publish::{json, meta};
use gstyolov8trt::{Classification, Detection, FrameResult, Keypoint, Mask, Orientation, RotatedBox, Span};

use crate::support::rle::unpack_mask;
use crate::support::{Suite, assert_mentions, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite.once():
        bytes_round_trip_and_damage_is_refused, version_1_always_opens, a_later_version_asks_for_an_upgrade,
        a_mask_outside_its_frame_is_refused, run_lengths_round_trip,
    );
}

/// A random mask, and its pixels row by row.
fn random_mask(random: &mut fastrand::Rng, [width, height]: [u16; 2]) -> (Mask, Vec<Vec<bool>>) {
    let density = random.choice([0.0, 0.02, 0.5, 0.98, 1.0]).unwrap();
    let rows: Vec<Vec<bool>> = (0..height).map(|_| (0..width).map(|_| random.f32() < density).collect()).collect();
    let mut spans = Vec::new();
    for (y, row) in (0..).zip(&rows) {
        let mut left = 0;
        for run in row.chunk_by(|a, b| a == b) {
            let right = left + run.len() as u16;
            spans.extend(run[0].then_some(Span { y, left, right }));
            left = right;
        }
    }
    (Mask { spans }, rows)
}

fn with_mask(mask: Mask, [width, height]: [u16; 2]) -> FrameResult {
    let detections = vec![Detection { mask: Some(mask), ..Detection::default() }];
    FrameResult { width: width.into(), height: height.into(), detections, ..FrameResult::default() }
}

fn bytes_round_trip_and_damage_is_refused() {
    for seed in 0..200 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let detection = |_| Detection {
            class: random.u32(..),
            label: (0..random.u8(..9)).map(|_| random.char(..)).collect::<String>().into(),
            score: random.f32(),
            bbox: [(); 4].map(|()| random.f32() * 9.0),
            track: random.bool().then(|| random.u64(..)),
            keypoints: vec![Keypoint { x: random.f32(), y: random.f32(), visibility: 1.0 }; random.usize(..4)],
            mask: random.bool().then(|| random_mask(random, [9, 7]).0),
            obb: random.bool().then(|| RotatedBox { angle: random.f32(), ..RotatedBox::default() }),
        };
        let detections = (0..seed % 5).map(detection).collect();
        let result = FrameResult { frame: random.u64(..), width: 9, height: 7, detections, ..FrameResult::default() };
        let bytes = meta::to_bytes(&result).unwrap();
        assert_eq!(meta::from_bytes(&bytes).unwrap(), result);
        assert!((0..bytes.len()).all(|length| meta::from_bytes(&bytes[..length]).is_err()));
        assert!(meta::from_bytes(&[&bytes[..], &[0]].concat()).is_err());
    }
}

fn version_1_always_opens() {
    const FROZEN: &[u8] = b"\x01\x01y\x07\x80\x05\xe0\x03\x01\x00\x01\x01\
        \x01\x02\x03car\0\0\0\x3f\0\0\x80\x3f\0\0\0\x40\0\0\x40\x40\0\0\x80\x40\x01\x09\
        \x01\0\0\x80\x3f\0\0\0\x40\0\0\0\x3f\
        \x01\x06\x02\0\x01\0\x03\0\
        \x01\0\0\x80\x3f\0\0\0\x40\0\0\x40\x40\0\0\x80\x40\0\0\0\x3f\
        \x01\x05\x03cat\0\0\x80\x3e";
    let detection = Detection {
        class: 2,
        label: "car".into(),
        score: 0.5,
        bbox: [1.0, 2.0, 3.0, 4.0],
        track: Some(9),
        keypoints: vec![Keypoint { x: 1.0, y: 2.0, visibility: 0.5 }],
        mask: Some(Mask { spans: vec![Span { y: 2, left: 1, right: 3 }] }),
        obb: Some(RotatedBox { cx: 1.0, cy: 2.0, width: 3.0, height: 4.0, angle: 0.5 }),
    };
    let expected = FrameResult {
        stream: "y".into(),
        frame: 7,
        width: 640,
        height: 480,
        orientation: Orientation { transposed: true, mirror_x: false, mirror_y: true },
        inferred: true,
        detections: vec![detection],
        classes: vec![Classification { class: 5, label: "cat".into(), score: 0.25 }],
    };
    assert_eq!(gstyolov8trt::result_from_bytes(FROZEN).unwrap(), expected);
}

fn a_later_version_asks_for_an_upgrade() {
    assert_mentions(&meta::from_bytes(&[200, 0]).unwrap_err().to_string(), &["version 200", "upgrade"]);
}

fn a_mask_outside_its_frame_is_refused() {
    for span in [Span { y: 7, left: 0, right: 1 }, Span { y: 0, left: 0, right: 10 }] {
        assert!(meta::from_bytes(&meta::to_bytes(&with_mask(Mask { spans: vec![span] }, [9, 7])).unwrap()).is_err());
    }
}

fn run_lengths_round_trip() {
    for seed in 0..500 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let size = [random.u16(1..40), random.u16(1..40)];
        let (mask, rows) = random_mask(random, size);
        let line: serde_json::Value =
            json::line(&with_mask(mask, size), json::Times::default()).unwrap().parse().unwrap();
        let written = &line["detections"][0]["mask"];
        let columns: Vec<bool> = (0..size[0].into()).flat_map(|x: usize| rows.iter().map(move |row| row[x])).collect();
        assert_eq!(written["size"], serde_json::json!([size[1], size[0]]));
        assert_eq!(unpack_mask(written), columns, "seed {seed}");
    }
}

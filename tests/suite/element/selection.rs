//! Which candidates become detections.

use gst::prelude::*;
use gstyolov8trt::model::limits;

use crate::support::models::{self, channels_first, row, using};
use crate::support::rig::{Rig, detect, to_json};
use crate::support::scene::{self, Object, objects};
use crate::support::{Backend, Suite, assert_mentions, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite.both():
        a_suppressed_box_suppresses_nothing_and_ties_go_to_the_lowest_anchor, a_crowd_keeps_every_object,
        nms_equals_a_naive_one, what_is_not_finite_is_left_out_with_one_warning,
    );
}

fn a_suppressed_box_suppresses_nothing_and_ties_go_to_the_lowest_anchor(backend: Backend) {
    let square = |x: f32, y: f32| [x, y, x + 100.0, y + 100.0];
    let chain = [(square(0., 0.), 0.9), (square(12., 0.), 0.8), (square(24., 0.), 0.7)];
    let ties = [2., 0., 4., 1.].map(|x| (square(x, 120.), 0.5));
    let model = using(&models::boxes([256; 2], &[&chain[..], &ties].concat()), backend);
    let lines = detect(&model, vec![scene::frame([256; 2], &[]); 50]);
    assert_eq!(lines.iter().map(objects).collect::<Vec<_>>(), [[(0, chain[0].0), (0, chain[2].0), (0, ties[0].0)]; 50]);
}

fn a_crowd_keeps_every_object(backend: Backend) {
    let candidate = |anchor: usize| {
        let (object, copy) = (anchor / 30, (anchor % 30) as f32);
        let [x, y] = [object % 10, object / 10].map(|cell| cell as f32 * 12.0 + copy / 64.0);
        ([x, y, x + 10.0, y + 10.0], 0.3 + object as f32 / 200.0 + copy / 10_000.0)
    };
    let model = using(&models::boxes([128; 2], &(0..3000).map(candidate).collect::<Vec<_>>()), backend);
    let best: Vec<_> = (0..100).rev().map(|object| (0, candidate(object * 30 + 29).0)).collect();
    assert_eq!(objects(&detect(&model, [scene::frame([128; 2], &[])])[0]), best);
}

fn iou(a: [f32; 4], b: [f32; 4]) -> f32 {
    let area = |edges: [f32; 4]| (edges[2] - edges[0]).max(0.0) * (edges[3] - edges[1]).max(0.0);
    let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    shared / (area(a) + area(b) - shared)
}

/// Takes the best that is left, and strikes out what it covers.
fn naive(mut left: Vec<(Object, f32)>, overlap: f32, agnostic: bool, most: usize) -> Vec<Object> {
    left.sort_by(|a, b| b.1.total_cmp(&a.1));
    left.truncate(limits::CANDIDATES);
    let mut kept = Vec::new();
    while !left.is_empty() && kept.len() < most {
        let (best, _) = left.remove(0);
        left.retain(|(other, _)| (!agnostic && other.0 != best.0) || iou(best.1, other.1) <= overlap);
        kept.push(best);
    }
    kept
}

fn nms_equals_a_naive_one(backend: Backend) {
    for anchors in [200, 8400, 33_600] {
        let mut random = fastrand::Rng::with_seed(anchors);
        // Whole pixels keep the arithmetic exact, and few scores make many ties.
        let candidate = |_| {
            let [x, y, width, height] = [0..80, 0..80, 16..48, 16..48].map(|range| random.u8(range) as f32);
            ((random.u32(..3), [x, y, x + width, y + height]), random.u8(17..64) as f32 / 64.0)
        };
        let candidates: Vec<(Object, f32)> = (0..anchors).map(candidate).collect();
        let columns = |&((class, edges), score): &(Object, f32)| {
            row(edges, &[0, 1, 2].map(|each| if each == class { score } else { 0.125 }))
        };
        let table = channels_first(&candidates.iter().map(columns).collect::<Vec<_>>(), anchors as usize);
        let rig = Rig::playing(&to_json(&using(
            &models::constant([128; 2], &[table], &[("names", "['a', 'b', 'c']")]),
            backend,
        )));
        for round in 0..10 {
            let least = if round < 3 { 0.25 } else { f64::from(random.u8(16..64)) / 64.0 };
            let (overlap, agnostic, most) = (f64::from(random.u8(..=8)) / 8.0, random.bool(), random.u32(1..600));
            let settings: [(_, &dyn ToValue); 4] = [
                ("conf-threshold", &least),
                ("iou-threshold", &overlap),
                ("agnostic-nms", &agnostic),
                ("max-detections", &most),
            ];
            rig.detector().set_properties(&settings);
            let passing = candidates.iter().copied().filter(|&(_, score)| score > least as f32).collect();
            let expected = naive(passing, overlap as f32, agnostic, most as usize);
            assert!(objects(&rig.ask(&scene::frame([128; 2], &[]))) == expected, "{anchors} anchors, round {round}");
        }
    }
}

fn what_is_not_finite_is_left_out_with_one_warning(backend: Backend) {
    let good = [8., 8., 40., 40.];
    let bad = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY].map(|value| [(good, value), ([8., 8., value, 40.], 0.95)]);
    let model = using(&models::boxes([128; 2], &[bad.as_flattened(), &[(good, 0.5)]].concat()), backend);
    let rig = Rig::playing(&to_json(&model));
    rig.element::<gst::Element>("json").set_property("wait-on-eos", false);
    rig.feed(vec![scene::frame([128; 2], &[]); 5]);
    let warning = |message: &gst::Message| match message.view() {
        gst::MessageView::Warning(warning) => Some(warning.error().to_string()),
        _ => None,
    };
    let [warning] = rig.finish().iter().filter_map(warning).collect::<Vec<_>>().try_into().unwrap();
    assert_mentions(&warning, &["precision=fp32"]);
    assert_eq!(rig.lines().iter().map(objects).collect::<Vec<_>>(), [[(0, good)]; 5]);
}

//! Models that differ from a stock export, each with no setting that its file could have told.

use gstyolov8trt::model::builtin;
use gstyolov8trt::model::onnx::{Entry, FLOAT, HALF, Port, Tensor};
use prost::Message;
use serde_json::{Value, json};

use crate::support::models::{self, POSED, ROTATED, anchors_first, channels_first, row, using};
use crate::support::rig::{detect, quoted, refusal};
use crate::support::scene::{self, THREE, assert_finds, detections, is_near, numbers};
use crate::support::{Backend, Suite, assert_mentions, process, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite.both():
        any_number_of_classes, any_shape_of_keypoints, any_input_size, a_dynamic_export, an_fp16_export,
        one_channel_takes_the_luma, external_weights, no_metadata_gives_numbers_for_names,
        an_ambiguous_table_needs_the_layout, a_wrong_layout_is_an_error_not_wrong_boxes, another_kind_of_model_is_an_error_not_wrong_boxes, other_layouts_need_no_setting,
        raw_heads_take_anchors, a_rotated_box, a_classifier_gives_its_best_five,
    );
}

const EDGES: [f32; 4] = [20., 30., 60., 90.];

/// The line for a blank frame that the network sees unscaled.
fn line(properties: &str, side: u32) -> Value {
    detect(properties, [scene::frame([side; 2], &[])]).remove(0)
}

fn any_number_of_classes(backend: Backend) {
    for classes in [1, 2, 1000] {
        let names: Vec<_> = (0..classes).map(|class| format!("name {class}")).collect();
        let scores: Vec<_> = (0..classes).map(|class| if class + 1 == classes { 0.9 } else { 0.3 }).collect();
        let table = channels_first(&[row(EDGES, &scores)], 336);
        let line =
            line(&using(&models::constant([128; 2], &[table], &[("names", &format!("{names:?}"))]), backend), 128);
        assert_finds(&line, &[(classes - 1, EDGES)]);
        assert_eq!(detections(&line)[0]["label"], *names.last().unwrap());
    }
}

fn any_shape_of_keypoints(backend: Backend) {
    for (points, values, visibility) in [(5, 3, 0.75), (4, 2, 1.0)] {
        let line = line(&using(&models::poser(points, values), backend), 128);
        assert_finds(&line, &[(1, POSED)]);
        let expected: Vec<_> = (0..points).map(|n| [20.0 + n as f64, 40.0 + 2.0 * n as f64, visibility]).collect();
        assert_eq!(detections(&line)[0]["keypoints"], json!(expected));
    }
}

fn any_input_size(backend: Backend) {
    for size in [[320, 320], [1280, 1280], [640, 384], [384, 640]] {
        let [width, height] = size.map(|side| side as f32);
        let object = [(2, [width - 64.0, height - 48.0, width - 8.0, height - 8.0])];
        let frame = scene::frame(size.map(|side| side as u32), &object);
        assert_finds(&detect(&using(&builtin::file(size), backend), [frame])[0], &object);
    }
}

fn a_dynamic_export(backend: Backend) {
    let mut file = builtin::file([128; 2]);
    file.graph.as_mut().unwrap().inputs = vec![Port::with_shape("images", FLOAT, &[0, 3, 0, 0])];
    file.metadata.push(Entry { key: "imgsz".into(), value: "[128, 128]".into() });
    assert_finds(&detect(&using(&file, backend), [scene::three()])[0], &THREE);
}

fn an_fp16_export(backend: Backend) {
    // The area of these boxes is more than a half can hold.
    let candidates = [([0., 0., 400., 400.], 0.9), ([8., 0., 408., 400.], 0.8), ([200., 200., 600., 600.], 0.7)];
    let mut file = models::boxes([640; 2], &candidates);
    let graph = file.graph.as_mut().unwrap();
    for tensor in &mut graph.constants {
        *tensor = tensor.to_half(&tensor.name).unwrap_or(tensor.clone());
    }
    for port in graph.inputs.iter_mut().chain(&mut graph.outputs) {
        port.kind.as_mut().unwrap().tensor.as_mut().unwrap().element = HALF;
    }
    assert_finds(&line(&using(&file, backend), 640), &[(0, candidates[0].0), (0, candidates[2].0)]);
}

fn one_channel_takes_the_luma(backend: Backend) {
    let mut file = models::meter(32);
    let graph = file.graph.as_mut().unwrap();
    graph.inputs = vec![Port::with_shape("images", FLOAT, &[1, 1, 32, 32])];
    graph.constants[0] = Tensor::from_ints(&graph.constants[0].name, &[1, 1, 1]);
    let lines = detect(&using(&file, backend), [scene::frame([32; 2], &[(1, [0., 0., 32., 32.])])]);
    assert!(is_near(&models::reading(&lines[0]), &[0.587 * 255.0; 3], 0.5), "{}", lines[0]);
}

fn external_weights(backend: Backend) {
    let folder = process::folder().join("model");
    std::fs::create_dir(&folder).unwrap();
    let naming = |location: &str| {
        let mut file = builtin::file([128; 2]);
        let tensor = &mut file.graph.as_mut().unwrap().constants[0];
        std::fs::write(folder.join(location), std::mem::take(&mut tensor.raw)).unwrap();
        tensor.external = vec![Entry { key: "location".into(), value: location.into() }];
        std::fs::write(folder.join("model.onnx"), file.encode_to_vec()).unwrap();
        format!("model={} backend={backend}", quoted(folder.join("model.onnx")))
    };
    assert_finds(&detect(&naming("weights.bin"), [scene::three()])[0], &THREE);
    assert_mentions(&refusal(&naming("../outside.bin"), scene::three()), &["outside.bin", "outside its folder"]);
    std::os::unix::fs::symlink("../outside.bin", folder.join("link.bin")).unwrap();
    assert_mentions(&refusal(&naming("link.bin"), scene::three()), &["outside its folder"]);
}

fn no_metadata_gives_numbers_for_names(backend: Backend) {
    let mut file = builtin::file([128; 2]);
    file.metadata.clear();
    let lines = detect(&using(&file, backend), [scene::three()]);
    assert_finds(&lines[0], &THREE);
    assert!(detections(&lines[0]).iter().all(|found| found["label"].as_str() == Some(&found["class"].to_string())));
}

fn an_ambiguous_table_needs_the_layout(backend: Backend) {
    let table = anchors_first(&[vec![100., 100., 160., 140., 0.5, 1.0]], 8400);
    let model = using(&models::constant([640; 2], &[table], &[]), backend);
    assert_mentions(&refusal(&model, scene::three()), &["[1,8400,6]", "layout"]);
    for (layout, object) in [
        ("anchors-first", (1, [20., 30., 180., 170.])),
        ("objectness", (0, [20., 30., 180., 170.])),
        ("end-to-end", (1, [100., 100., 160., 140.])),
    ] {
        assert_finds(&line(&format!("{model} layout={layout}"), 640), &[object]);
    }
}

fn a_wrong_layout_is_an_error_not_wrong_boxes(backend: Backend) {
    let model = models::constant([128; 2], &[anchors_first(&[[&EDGES[..], &[0.9, 17.0]].concat()], 300)], &[]);
    assert_mentions(&refusal(&format!("{} layout=anchors-first", using(&model, backend)), scene::three()), &["layout"]);
}

fn another_kind_of_model_is_an_error_not_wrong_boxes(backend: Backend) {
    for (row, metadata, phrases) in [
        (row([0.1, 0.2, 0.6, 0.9], &[0.9, 0.0]), &[][..], &["[1,6,336]", "not in pixels"][..]),
        // An angle, with no metadata to say so.
        (row(EDGES, &[0.9, -0.3]), &[], &["[1,6,336]", "outside 0 to 1", "metadata"]),
        (row(EDGES, &[0.9, 0.0]), &[("head", "RTDETRDecoder")], &["RT-DETR"]),
        (row(EDGES, &[0.9, 0.0]), &[("task", "depth")], &["depth", "detect, pose"]),
    ] {
        let model = models::constant([128; 2], &[channels_first(&[row], 336)], metadata);
        assert_mentions(&refusal(&using(&model, backend), scene::three()), phrases);
    }
}

fn other_layouts_need_no_setting(backend: Backend) {
    let (names, finished) = (("names", "['a', 'b', 'c']"), [&EDGES[..], &[0.9, 2.0]].concat());
    for (table, metadata, count) in [
        (anchors_first(&[row(EDGES, &[0.1, 0.2, 0.9])], 336), &[names][..], 1),
        (anchors_first(&[row(EDGES, &[0.9, 0.1, 0.2, 0.9]), row([0., 0., 9., 9.], &[0.2, 0.9, 0., 0.])], 1008), &[], 1),
        // Finished detections do not suppress each other.
        (anchors_first(&[finished.clone(), finished], 300), &[names, ("end2end", "True")], 2),
    ] {
        assert_finds(
            &line(&using(&models::constant([128; 2], &[table], metadata), backend), 128),
            &vec![(2, EDGES); count],
        );
    }
}

fn raw_heads_take_anchors(backend: Backend) {
    let mut cells = vec![vec![0., 0., 0., 0., -10., -10.]; 16];
    cells[2 * 4 + 1] = vec![0., 0., 0., 2f32.ln(), 5., 5.];
    let model = using(&models::constant([128; 2], &[(vec![6, 4, 4], channels_first(&cells, 16).1)], &[]), backend);
    assert_mentions(&refusal(&model, scene::three()), &["[1,6,4,4]", "anchors="]);
    assert_finds(&line(&format!("{model} anchors=\"20,10\""), 128), &[(0, [38., 70., 58., 90.])]);
}

fn a_rotated_box(backend: Backend) {
    let line = line(&using(&models::rotator(), backend), 256);
    let [cx, cy, width, height, angle] = ROTATED;
    assert!(is_near(
        &numbers::<5>(&detections(&line)[0]["obb"]),
        &[cx * 2., cy * 2., width * 2., height * 2., angle],
        0.01
    ));
}

fn a_classifier_gives_its_best_five(backend: Backend) {
    let line = line(&using(&models::classifier(), backend), 50);
    let labels: String =
        line["classes"].as_array().unwrap().iter().map(|each| each["label"].as_str().unwrap()).collect();
    assert_eq!((&labels[..], &line["classes"][0]), ("fbdca", &json!({"class": 5, "label": "f", "score": 0.5})));
}

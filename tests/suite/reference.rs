//! Agreement with Ultralytics' own predictions on real models and pictures.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use gstyolov8trt::backend::tensorrt::{Precision, TensorRt, Uploader};
use gstyolov8trt::backend::{Backend as _, Filter, Findings, Request};
use gstyolov8trt::element::mapping::{Mapping, Space};
use gstyolov8trt::element::picture::Picture;
use gstyolov8trt::letterbox::{Letterbox, Normalisation, rect_input};
use gstyolov8trt::model::{Model, Network, Options};
use gstyolov8trt::publish::json;
use gstyolov8trt::{FrameResult, Orientation, RotatedBox};
use serde_json::Value;

use crate::support::rig::{detect, quoted};
use crate::support::rle::unpack_mask;
use crate::support::{Backend, Need, Suite, data, device};

pub const FASTEST_ANCHORS: &str = "12,18,37,49,52,132;115,73,119,199,242,238";
/// Other exports of a model are checked on this many of its pictures.
const FEW: usize = 8;

pub fn add(suite: &mut Suite) {
    let mut agrees = |model: &'static str, reference: &'static str, letterbox: &'static str, pictures: usize| {
        suite.on_both(&format!("reference::{model}::{letterbox}"), &[Need::Data], move |backend| {
            let mut expected = read(reference, letterbox);
            expected.truncate(pictures);
            let anchors =
                if model == "yolo-fastest" { format!("anchors=\"{FASTEST_ANCHORS}\"") } else { String::new() };
            let properties =
                format!("model={} letterbox={letterbox} backend={backend} {anchors}", quoted(data::model(model)));
            let found = by_shape(&expected, letterbox, |_, samples| detect(&properties, samples));
            let target = match (model, backend) {
                ("yolo26n-cls", _) => 0.95,
                ("yolov8n", Backend::Cpu) => 0.995,
                ("yolov8n", Backend::TensorRt) => 0.98,
                (_, Backend::Cpu) => 0.99,
                (_, Backend::TensorRt) => 0.97,
            };
            check(&format!("{model} {letterbox} {backend}"), &found, &expected, target);
        });
    };
    for letterbox in ["square", "rect"] {
        for model in ["yolov8n", "yolov8n-pose", "yolov8n-seg", "yolo11n", "yolo26n", "yolo26n-obb"] {
            agrees(model, model, letterbox, usize::MAX);
        }
        for model in
            ["yolov8n-dynamic", "yolov8n-nms", "yolov8n-opset12-nosimplify", "yolov8n-fp16-weights", "yolov8n-fp16-io"]
        {
            agrees(model, "yolov8n", letterbox, FEW);
        }
    }
    for model in ["yolo26n-cls", "yolo-fastest"] {
        agrees(model, model, "square", usize::MAX);
    }
    for model in ["yolov8n-pose", "yolo11n", "yolo26n"] {
        suite.test(&format!("reference::{model}::fp32::tensorrt"), &[Need::Data, Need::Gpu], move || {
            let (expected, path) = (read(model, "square"), quoted(data::model(model)));
            let properties = format!("model={path} letterbox=square precision=fp32");
            let found = by_shape(&expected, "square", |_, samples| detect(&properties, samples));
            check(&format!("{model} in FP32"), &found, &expected, 0.97);
        });
    }
    for batch in [4, 16, 32, 64] {
        suite.test(&format!("reference::batches_of_{batch}::tensorrt"), &[Need::Data, Need::Gpu], move || {
            let expected = read("yolov8n", "rect");
            let found = by_shape(&expected, "rect", |size, samples| detect_in_batches(size, &samples, batch));
            check(&format!("yolov8n rect in batches of {batch}"), &found, &expected, 0.98);
        });
    }
}

fn read(model: &str, letterbox: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(data::file(&format!("reference/{model}.{letterbox}.jsonl"))).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The pixels that the reference saw. `jpegdec` would not do: it drops three quarters of these files' chroma.
pub fn decode(image: &str) -> gst::Sample {
    let mut decoder = mozjpeg::Decompress::new_path(data::image(image)).unwrap().rgb().unwrap();
    let (width, height) = (decoder.width() as u32, decoder.height() as u32);
    let pixels: Vec<[u8; 3]> = decoder.read_scanlines().unwrap();
    let padded: Vec<u8> = pixels.into_iter().flat_map(|[red, green, blue]| [red, green, blue, 0]).collect();
    let caps =
        gst_video::VideoInfo::builder(gst_video::VideoFormat::Rgbx, width, height).build().unwrap().to_caps().unwrap();
    gst::Sample::builder().buffer(&gst::Buffer::from_mut_slice(padded)).caps(&caps).build()
}

/// Runs the pictures of each network shape on a thread of their own, so that the engines build side by side.
fn by_shape(
    expected: &[Value],
    letterbox: &str,
    run: impl Fn([u32; 2], Vec<gst::Sample>) -> Vec<Value> + Sync,
) -> Vec<Value> {
    let mut groups: BTreeMap<[u32; 2], Vec<usize>> = BTreeMap::new();
    for (number, line) in expected.iter().enumerate() {
        let size = ["width", "height"].map(|key| line[key].as_u64().unwrap() as u32);
        groups
            .entry(if letterbox == "rect" { rect_input(size, [640; 2], 32) } else { [640; 2] })
            .or_default()
            .push(number);
    }
    let found = parking_lot::Mutex::new(vec![Value::Null; expected.len()]);
    std::thread::scope(|scope| {
        for (&size, numbers) in &groups {
            let (run, found) = (&run, &found);
            scope.spawn(move || {
                let lines = run(
                    size,
                    numbers.iter().map(|&number| decode(expected[number]["image"].as_str().unwrap())).collect(),
                );
                assert_eq!(lines.len(), numbers.len());
                numbers.iter().zip(lines).for_each(|(&number, line)| found.lock()[number] = line);
            });
        }
    });
    found.into_inner()
}

/// The element chooses its own batch sizes, so this drives the backend. Every batch is full.
fn detect_in_batches(size: [u32; 2], samples: &[gst::Sample], batch: usize) -> Vec<Value> {
    let model =
        Model::load(&Options { path: data::model("yolov8n"), ..Options::default() }, &|_, _| unreachable!()).unwrap();
    let backend =
        TensorRt::new(device(), Network::new(Arc::clone(&model), size).unwrap(), Precision::Fp16, None).unwrap();
    backend.prepare(batch, &AtomicBool::new(false)).unwrap();
    let mut uploader = Uploader::new(&device().gpu).unwrap();
    let mut request = |sample: &gst::Sample| {
        let buffer = sample.buffer_owned().unwrap();
        let picture = Picture::of(&buffer, &gst_video::VideoInfo::from_caps(sample.caps().unwrap()).unwrap()).unwrap();
        let (layout, mapping) = (picture.layout, Mapping::read(&buffer, &picture, Space::Host).unwrap());
        Request {
            pixels: Box::new(uploader.upload(mapping.host().unwrap(), &layout).unwrap()),
            layout,
            letterbox: Letterbox::fit([layout.width, layout.height], Orientation::UPRIGHT, size),
            normalisation: Normalisation::new(3, false, [0.0; 3], [1.0; 3]),
            filter: Filter::usual(80),
            names: model.names.clone(),
        }
    };
    let mut lines = Vec::new();
    for chunk in samples.chunks(batch) {
        let requests: Vec<Request> = chunk.iter().cycle().take(batch).map(&mut request).collect();
        let answers: Vec<_> = backend.run(batch, &requests).unwrap().into_iter().map(Findings::answer).collect();
        assert!(
            answers.iter().zip(&answers[chunk.len()..]).all(|(a, b)| a == b),
            "a frame's result depends on its slot"
        );
        for answer in answers.into_iter().take(chunk.len()) {
            let result = FrameResult { detections: answer.detections, ..FrameResult::default() };
            lines.push(serde_json::from_str(&json::line(&result, json::Times::default()).unwrap()).unwrap());
        }
    }
    lines
}

/// Checks the share of confident detections, on either side, that have a twin on the other.
fn check(name: &str, found: &[Value], expected: &[Value], target: f64) {
    let (mut matched, mut total, mut odd_ones) = (0, 0, Vec::new());
    for (found, expected) in found.iter().zip(expected) {
        if expected.get("classes").is_some() {
            (matched, total) =
                (matched + usize::from(found["classes"][0]["class"] == expected["classes"][0]["class"]), total + 1);
            continue;
        }
        for (these, those) in [(found, expected), (expected, found)] {
            for this in these["detections"].as_array().unwrap().iter().filter(|this| number(&this["score"]) > 0.28) {
                let has_twin = those["detections"].as_array().unwrap().iter().any(|that| are_twins(this, that));
                if has_twin {
                    matched += 1;
                } else {
                    odd_ones.push(format!(
                        "{}: {} {} {}",
                        expected["image"], this["score"], this["box"], this["keypoints"]
                    ));
                }
                total += 1;
            }
        }
    }
    let share = matched as f64 / total as f64;
    println!("agreement of {name}: {:.2}% of {total}, target {}%", share * 100.0, target * 100.0);
    assert!(share >= target, "these have no twin:\n{}", odd_ones.join("\n"));
}

fn number(value: &Value) -> f32 {
    value.as_f64().unwrap() as f32
}

fn numbers(value: &Value) -> Vec<f32> {
    value.as_array().unwrap().iter().map(number).collect()
}

fn are_twins(a: &Value, b: &Value) -> bool {
    if a["class"] != b["class"] || (number(&a["score"]) - number(&b["score"])).abs() > 0.03 {
        return false;
    }
    if a.get("obb").is_some() {
        return rotated_iou(&numbers(&a["obb"]), &numbers(&b["obb"])) >= 0.95;
    }
    let (p, q) = (numbers(&a["box"]), numbers(&b["box"]));
    let shared = (p[2].min(q[2]) - p[0].max(q[0])).max(0.0) * (p[3].min(q[3]) - p[1].max(q[1])).max(0.0);
    let area = |corners: &[f32]| (corners[2] - corners[0]) * (corners[3] - corners[1]);
    let reach = ((p[2] - p[0]).hypot(p[3] - p[1]) * 0.01).max(2.0);
    let points = |value: &Value| value["keypoints"].as_array().into_iter().flatten().map(numbers).collect::<Vec<_>>();
    shared / (area(&p) + area(&q) - shared) >= 0.95
        && points(a).len() == points(b).len()
        && points(a).iter().zip(points(b)).all(|(p, q)| p[2] < 0.5 || (p[0] - q[0]).hypot(p[1] - q[1]) <= reach)
        && (a.get("mask").is_none()
            || share_in_common(unpack_mask(&a["mask"]).into_iter().zip(unpack_mask(&b["mask"]))) >= 0.9)
}

fn share_in_common(pixels: impl Iterator<Item = (bool, bool)>) -> f32 {
    let (both, either) =
        pixels.fold((0, 0), |(both, either), (a, b)| (both + u32::from(a && b), either + u32::from(a || b)));
    both as f32 / either as f32
}

/// By sampling a fine grid around the first box.
fn rotated_iou(a: &[f32], b: &[f32]) -> f32 {
    let [left, top, right, bottom] =
        RotatedBox { cx: a[0], cy: a[1], width: a[2] * 1.5, height: a[3] * 1.5, angle: a[4] }.bounds();
    let holds = |obb: &[f32], x: f32, y: f32| {
        let ((sin, cos), dx, dy) = (obb[4].sin_cos(), x - obb[0], y - obb[1]);
        (dx * cos + dy * sin).abs() <= obb[2] / 2.0 && (dy * cos - dx * sin).abs() <= obb[3] / 2.0
    };
    if !holds(b, a[0], a[1]) {
        return 0.0;
    }
    let grid = (0..400 * 400).map(|at| {
        (left + (right - left) * (at % 400) as f32 / 400.0, top + (bottom - top) * (at / 400) as f32 / 400.0)
    });
    share_in_common(grid.map(|(x, y)| (holds(a, x, y), holds(b, x, y))))
}

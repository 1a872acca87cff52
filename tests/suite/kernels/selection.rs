//! Decoding, NMS and masks, for every coding and task.

use fastrand::Rng;
use gst_video::VideoFormat;
use gstyolov8trt::backend::tensorrt::arguments::Tensor;
use gstyolov8trt::backend::tensorrt::stages::Stages;
use gstyolov8trt::backend::{Answer, Filter, Findings, Request, cpu};
use gstyolov8trt::gpu::{DeviceBuffer, Stream, Wait};
use gstyolov8trt::letterbox::Letterbox;
use gstyolov8trt::model::head::{Coding, Head, Level, Prototypes, Selection, Task, View};
use gstyolov8trt::model::labels::ClassSet;
use gstyolov8trt::{Detection, Mask};
use half::f16;

use super::{Noise, any_orientation};
use crate::support::device;

const INPUT: [u32; 2] = [256, 192];

/// A head as a stock export has it.
pub fn table_head(anchors: usize, classes: usize) -> Head {
    let boxes = View::channels_first(0, anchors);
    let levels = vec![Level { grid: [anchors, 1], boxes, scores: boxes.skip(4), extras: boxes, ..Level::default() }];
    let shapes = vec![vec![4 + classes, anchors]];
    Head {
        task: Task::Detect,
        classes,
        coding: Coding::Centres,
        selection: Selection::Suppress,
        levels,
        prototypes: None,
        shapes,
    }
}

/// Three levels, each with an output for its boxes, its scores and its extras.
fn random_head(random: &mut Rng, task: Task, coding: Coding, selection: Selection) -> Head {
    let classes = if task == Task::Classify { 1000 } else { [1, 3, 16, 37][random.usize(..4)] };
    let box_columns = if let Coding::Distances { bins, .. } = coding { 4 * bins } else { 5 };
    let (channels_last, mut shapes) = (random.bool(), Vec::new());
    let mut output = |channels: usize, [width, height]: [usize; 2]| {
        shapes.push(vec![channels, height, width]);
        let last = shapes.len() - 1;
        if channels_last { View::channels_last(last, channels) } else { View::channels_first(last, width * height) }
    };
    let strides: &[usize] = if task == Task::Classify { &[192] } else { &[8, 16, 32] };
    let levels = strides.iter().map(|&stride| {
        let grid = INPUT.map(|side| side as usize / stride);
        let [boxes, scores, extras] =
            [box_columns, classes.max(2), task.extras().max(1)].map(|channels| output(channels, grid));
        Level { grid, stride: stride as f32, prior: [stride as f32 * 2.0, stride as f32 * 3.0], boxes, scores, extras }
    });
    let levels = levels.collect();
    let grid = INPUT.map(|side| side as usize / 4);
    let prototypes =
        matches!(task, Task::Segment { .. }).then(|| Prototypes { grid, stride: 4, view: output(task.extras(), grid) });
    Head { task, classes, coding, selection, levels, prototypes, shapes }
}

/// One frame's outputs, in values that FP16 holds exactly. About `density` of the anchors are candidates.
fn random_outputs(random: &mut Rng, head: &Head, density: f32) -> Vec<Vec<f32>> {
    let mut outputs: Vec<Vec<f32>> = (0..head.shapes.len())
        .map(|output| (0..head.output_len(output)).map(|_| random.f32() * 4.0 - 2.0).collect())
        .collect();
    let logits = matches!(head.coding, Coding::Distances { .. } | Coding::Priors);
    for level in &head.levels {
        for anchor in 0..level.anchors() {
            let mut set = |view: View, channel: usize, value| {
                outputs[view.output][view.start + anchor * view.anchor_step + channel * view.channel_step] = value
            };
            let is_candidate = random.f32() < density;
            for class in 0..head.classes {
                // Few distinct scores, so that many tie.
                let score = if is_candidate { random.u8(1..64) as f32 / 64.0 } else { 0.01 };
                set(level.scores, class, if logits { (score - 0.5) * 8.0 } else { score });
            }
            let (x, y, size) = (random.f32() * 280.0 - 12.0, random.f32() * 200.0, 20.0 + random.f32() * 60.0);
            match head.coding {
                Coding::Distances { bins: 1, .. } => {
                    (0..4).for_each(|side| set(level.boxes, side, 1.0 + random.f32() * 3.0))
                }
                Coding::Distances { .. } | Coding::Scores => {}
                Coding::Priors => set(level.boxes, 4, 3.0),
                Coding::Centres | Coding::Objectness => {
                    (0..5).for_each(|column| set(level.boxes, column, [x, y, size, 90.0 - size, 0.75][column]))
                }
                Coding::Final => {
                    (0..4).for_each(|column| set(level.boxes, column, [x, y, x + size, y + size][column].abs()));
                    set(level.scores, 1, random.usize(..head.classes) as f32);
                }
            }
        }
    }
    for values in &mut outputs {
        if random.u8(..8) == 0 {
            let at = random.usize(..values.len());
            values[at] = [f32::NAN, f32::INFINITY][at % 2];
        }
        values.iter_mut().for_each(|value| *value = f16::from_f32(*value).to_f32());
    }
    outputs
}

fn answers_on_gpu(head: &Head, frames: &[Vec<Vec<f32>>], requests: &[Request], half: bool) -> Vec<Answer> {
    let (device, slots) = (device(), frames.len() + 1);
    let stream = Stream::new(&device.gpu).unwrap();
    let mut stages = Stages::new(&device, &stream, head, slots).unwrap();
    let upload = |output: usize| {
        let values = frames.iter().flat_map(|frame| frame[output].iter().copied());
        if half {
            stream.upload(&values.map(f16::from_f32).collect::<Vec<_>>())
        } else {
            stream.upload(&values.collect::<Vec<_>>())
        }
    };
    let outputs: Vec<DeviceBuffer> = (0..head.shapes.len()).map(|output| upload(output).unwrap()).collect();
    let locate = |view: View| {
        (
            view,
            Tensor {
                address: outputs[view.output].address(),
                frame_bytes: outputs[view.output].size() / frames.len(),
                half,
            },
        )
    };
    let logits = DeviceBuffer::new(&device.gpu, slots * Stages::mask_bytes(head)).unwrap();
    let arguments = stages.head_arguments(locate, false, logits.address());
    loop {
        stages.describe(requests).unwrap();
        stages.queue_fetch(&stream).unwrap();
        // SAFETY: the outputs hold every described frame, and outlive the wait.
        unsafe {
            stages
                .queue_candidates(&stream, slots, &arguments)
                .and_then(|()| stages.queue_selection(&stream, slots, &arguments))
                .unwrap()
        };
        stream.wait(Wait::Spin).unwrap();
        if let Some(answers) = stages.answers(&stream, requests).unwrap() {
            return answers.into_iter().map(Findings::answer).collect();
        }
    }
}

fn compare(random: &mut Rng, head: &Head, densities: &[f32], filter: impl Fn(&mut Rng, &mut Filter)) {
    let frames: Vec<_> = densities.iter().map(|&density| random_outputs(random, head, density)).collect();
    let requests = frames.iter().map(|_| {
        let size = [[1920, 1080], [97, 333], [2048, 2400], [256, 192]][random.usize(..4)];
        let letterbox = Letterbox::fit(size, any_orientation(random), INPUT);
        let mut request = Noise::new(random, VideoFormat::Gray8, [1, 1]).request(letterbox, head.classes);
        filter(random, &mut request.filter);
        request
    });
    let requests: Vec<Request> = requests.collect();
    let found = answers_on_gpu(head, &frames, &requests, random.bool());
    for ((frame, request), found) in frames.iter().zip(&requests).zip(found) {
        let outputs: Vec<&[f32]> = frame.iter().map(Vec::as_slice).collect();
        let expected = cpu::find(head, &outputs, request).answer();
        let case = format!("{:?} {:?} {:?} {:?}", head.task, head.coding, head.selection, request.filter);
        assert_eq!((&found.classes, found.detections.len()), (&expected.classes, expected.detections.len()), "{case}");
        // The GPU decodes a whole chunk of boxes, so it may meet a bad one past the last that the CPU needed.
        assert_eq!(found.faults.0 & expected.faults.0, expected.faults.0, "{case}");
        for (found, expected) in found.detections.iter().zip(&expected.detections) {
            let close = values(found).iter().zip(values(expected)).all(|(a, b)| (a - b).abs() < 0.02);
            assert!(close && found.class == expected.class, "{case}: {:?}, not {:?}", values(found), values(expected));
            if let Some((found, expected)) = found.mask.as_ref().zip(expected.mask.as_ref()) {
                assert!(differing_pixels(found, expected) <= 2 + expected.area() / 200, "{case}: the masks differ");
            }
        }
    }
}

fn values(detection: &Detection) -> Vec<f32> {
    let points = detection.keypoints.iter().flat_map(|point| [point.x, point.y, point.visibility]);
    let obb = detection.obb.iter().flat_map(|obb| [obb.cx, obb.cy, obb.width, obb.height, obb.angle]);
    [detection.score * 1000.0].into_iter().chain(detection.bbox).chain(points).chain(obb).collect()
}

fn differing_pixels(a: &Mask, b: &Mask) -> u64 {
    assert!(
        a.spans.is_sorted_by(|a, b| (a.y, a.right) < (b.y, b.left))
            && a.spans.iter().all(|span| span.left < span.right)
    );
    let edges = a
        .spans
        .iter()
        .chain(&b.spans)
        .flat_map(|span| [span.left, span.right].map(|x| u64::from(span.y) << 16 | u64::from(x)));
    let mut edges: Vec<u64> = edges.collect();
    edges.sort_unstable();
    edges.chunks(2).map(|pair| pair[1] - pair[0]).sum()
}

pub fn equals_the_cpu() {
    let mut random = Rng::with_seed(2);
    let tasks = [
        Task::Detect,
        Task::Pose { points: 5, values: 3 },
        Task::Pose { points: 4, values: 2 },
        Task::Segment { coefficients: 16 },
        Task::Rotated,
    ];
    let heads = [
        (Coding::Distances { bins: 16, plain_extras: false }, Selection::Suppress),
        (Coding::Distances { bins: 1, plain_extras: true }, Selection::Pairs),
        (Coding::Centres, Selection::Suppress),
        (Coding::Objectness, Selection::Suppress),
        (Coding::Priors, Selection::Suppress),
        (Coding::Final, Selection::Keep),
    ];
    for (task, (coding, selection)) in tasks.into_iter().flat_map(|task| heads.map(|head| (task, head))) {
        let head = random_head(&mut random, task, coding, selection);
        let names: Vec<_> = (0..head.classes).map(|class| class.to_string().into()).collect();
        compare(&mut random, &head, &[0.05, 0.0, 1.0, 0.4], |random, filter| {
            filter.conf_threshold = [0.25, 0.6, 0.001][random.usize(..3)];
            filter.iou_threshold = [0.7, 0.3][random.usize(..2)];
            filter.max_detections = if head.prototypes.is_some() { 40 } else { [7, 300, 2000][random.usize(..3)] };
            filter.agnostic = random.bool();
            filter.classes = ClassSet::parse(["", "", "0"][random.usize(..3)], &names).unwrap();
        });
    }
    let classifier = random_head(&mut random, Task::Classify, Coding::Scores, Selection::Pairs);
    compare(&mut random, &classifier, &[1.0, 1.0], |_, filter| *filter = Filter::best_five(1000));
}

pub fn equals_the_cpu_when_crowded() {
    let mut random = Rng::with_seed(3);
    for (anchors, task) in [(8400, Task::Detect), (33_600, Task::Detect), (8400, Task::Rotated)] {
        let head = Head { task, ..table_head(anchors, 3) };
        compare(&mut random, &head, &[1.0; 4], |random, filter| {
            (filter.conf_threshold, filter.iou_threshold, filter.max_detections) =
                (0.001, [0.2, 0.7][random.usize(..2)], [300, 5000][random.usize(..2)]);
        });
    }
}

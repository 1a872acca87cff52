//! The stem and the sparse branches, inside a small random network of YOLOv8's form.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use fastrand::Rng;
use gst_video::VideoFormat;
use gstyolov8trt::Orientation;
use gstyolov8trt::backend::cpu::Cpu;
use gstyolov8trt::backend::tensorrt::plan::Plan;
use gstyolov8trt::backend::tensorrt::{Precision, TensorRt};
use gstyolov8trt::backend::{Backend, Findings, Request};
use gstyolov8trt::letterbox::Letterbox;
use gstyolov8trt::model::builtin::Builder;
use gstyolov8trt::model::onnx::{File, Tensor};
use gstyolov8trt::model::{Model, Network, Options};
use prost::Message;

use super::Noise;
use crate::support::device;

const INPUT: [u32; 2] = [160, 96];

struct RandomNet {
    net: Builder,
    random: Rng,
}

impl RandomNet {
    fn plain(&mut self, input: &str, [channels, filters]: [usize; 2], side: usize, stride: i64, bias: f32) -> String {
        let reach = (10.0 / (channels * side * side) as f32).sqrt();
        let mut values = |count: usize, middle: f32| {
            (0..count).map(|_| middle + (self.random.f32() * 2.0 - 1.0) * reach).collect::<Vec<_>>()
        };
        let (weights, bias) = (values(filters * channels * side * side, 0.0), values(filters, bias));
        self.net.conv(
            input,
            [filters, channels, side, side],
            &weights,
            &bias,
            &[("strides", &[stride; 2]), ("pads", &[side as i64 / 2; 4])],
        )
    }

    fn activated(&mut self, input: &str, channels: [usize; 2], side: usize, stride: i64) -> String {
        let sums = self.plain(input, channels, side, stride, 0.0);
        let gates = self.net.op("Sigmoid", &[&sums]);
        self.net.op("Mul", &[&sums, &gates])
    }

    fn file(mut self) -> File {
        let map = self.activated("images", [3, 16], 3, 2);
        let map = self.activated(&map, [16, 32], 3, 2);
        let map = self.activated(&map, [32, 32], 1, 1);
        self.net.graph.constants.push(Tensor::from_ints("halves", &[16, 16]));
        let kept = self.net.op_with("Split", &[&map, "halves"], |mut node| {
            node.outputs.push("worked".into());
            node.with_int("axis", 1)
        });
        let narrow = self.activated("worked", [16, 8], 3, 1);
        let change = self.activated(&narrow, [8, 16], 3, 1);
        let sum = self.net.op("Add", &["worked", &change]);
        let map = self.net.concat(&[kept, "worked".into(), sum], 1);
        let map = self.activated(&map, [48, 48], 1, 1);
        let features = self.activated(&map, [48, 40], 3, 2);
        let branch = self.activated(&features, [40, 51], 3, 1);
        let branch = self.activated(&branch, [51, 16], 3, 1);
        let distances = self.plain(&branch, [16, 4], 1, 1, 0.0);
        let logits = self.plain(&features, [40, 1], 1, 1, 0.0);
        self.net.finish(&distances, &logits, &["thing"], INPUT.map(|side| side as usize))
    }
}

pub fn equals_the_cpu() {
    let file = RandomNet { net: Builder::default(), random: Rng::with_seed(5) }.file();
    let model =
        Arc::new(Model::from_bytes(file.encode_to_vec().into(), &Options::default(), &|_, _| unreachable!()).unwrap());
    let network = || Network::new(model.clone(), INPUT).unwrap();
    let plan = Plan::new(network(), Precision::Fp16, Some(&device())).unwrap();
    assert_eq!((plan.stem.unwrap().output_shape, plan.sparse.unwrap().branches.len()), ([24, 40, 48], 1));
    let (cpu, gpu) = (Cpu::new(network()).unwrap(), TensorRt::new(device(), network(), Precision::Fp16, None).unwrap());
    [1, 4].into_iter().for_each(|batch| gpu.prepare(batch, &AtomicBool::new(false)).unwrap());

    let mut random = Rng::with_seed(6);
    // From all the cells down to a few lone ones, so that a cell left over from an earlier run would show.
    for share in [1.0, 0.3, 0.02] {
        let frames = [0; 3].map(|_| Noise::new(&mut random, VideoFormat::Rgb, INPUT));
        let mut requests =
            frames.each_ref().map(|frame| frame.request(Letterbox::fit(INPUT, Orientation::UPRIGHT, INPUT), 1));
        let mut expected = Vec::new();
        for (request, frame) in requests.iter_mut().zip(&frames) {
            (request.filter.conf_threshold, request.filter.iou_threshold) = (0.0, 1.0);
            let (filter, names) = (request.filter.clone(), request.names.clone());
            let all = cpu
                .run(1, &[Request { pixels: Box::new(frame.planes.clone()), filter, names, ..*request }])
                .unwrap()
                .remove(0)
                .answer()
                .detections;
            request.filter.conf_threshold = all[((all.len() - 1) as f32 * share) as usize].score - 0.005;
            expected.push(all);
        }
        let answers = [gpu.run(4, &requests).unwrap(), gpu.run(1, &requests[..1]).unwrap()].concat();
        for (answer, all) in answers.into_iter().map(Findings::answer).zip(expected.iter().cycle()) {
            assert!(answer.detections.len() as f32 >= all.len() as f32 * share * 0.95);
            for found in &answer.detections {
                let is_twin = |twin: &&gstyolov8trt::Detection| {
                    (twin.score - found.score).abs() < 0.005
                        && (0..4).all(|side| (twin.bbox[side] - found.bbox[side]).abs() < 0.25)
                };
                assert!(all.iter().any(|twin| is_twin(&twin)), "{found:?} has no twin");
            }
        }
    }
}

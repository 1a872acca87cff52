use fastrand::Rng;
use gstyolov8trt::backend::cpu;
use gstyolov8trt::backend::tensorrt::arguments::Tensor;
use gstyolov8trt::backend::tensorrt::stages::{Packing, Stages};
use gstyolov8trt::element::picture::FORMATS;
use gstyolov8trt::gpu::Stream;
use gstyolov8trt::letterbox::{Letterbox, Normalisation};
use gstyolov8trt::model::head::{Head, Task};
use half::f16;

use super::selection::table_head;
use super::{Noise, any_orientation};
use crate::support::device;

pub fn equals_the_cpu() {
    let (mut random, device) = (Rng::with_seed(1), device());
    let stream = Stream::new(&device.gpu).unwrap();
    let sizes = [[1, 1], [4096, 2], [641, 481], [1279, 719], [16, 16], [1920, 1080], [333, 777]];
    for (round, format) in FORMATS.into_iter().enumerate() {
        let (input, channels) = ([[640, 384], [224, 224], [130, 75]][round % 3], if round % 7 == 3 { 1 } else { 3 });
        let packing = [Packing::FloatPlanes, Packing::HalfPlanes, Packing::HalfQuads][round / 3 % 3];
        let (task, place) = if round % 4 == 2 {
            (Task::Classify, Letterbox::fill as fn(_, _, _) -> _)
        } else {
            (Task::Detect, Letterbox::fit as _)
        };
        let mut stages = Stages::new(&device, &stream, &Head { task, ..table_head(1, 1) }, 3).unwrap();
        let frames = [0, 1].map(|frame| Noise::new(&mut random, format, sizes[(round + frame * 3) % sizes.len()]));
        let requests = frames.each_ref().map(|frame| {
            let mut request =
                frame.request(place([frame.layout.width, frame.layout.height], any_orientation(&mut random), input), 1);
            request.normalisation = Normalisation::new(channels, random.bool(), [0.1, 0.2, 0.3], [1.0, 0.9, 1.1]);
            request
        });
        let pixels = (input[0] * input[1]) as usize;
        let frame_bytes = pixels * 12 + 8;
        let poisoned = stream.upload(&vec![0xffu8; 3 * frame_bytes]).unwrap();
        let tensor = Tensor { address: poisoned.address(), frame_bytes: frame_bytes / 8 * 8, half: false };
        stages.describe(&requests).unwrap();
        stages.queue_fetch(&stream).unwrap();
        // SAFETY: the buffer holds three inputs of any packing, and the download waits while the requests live.
        unsafe { stages.queue_letterbox(&stream, 3, tensor, [input[0], input[1], channels as u32], packing).unwrap() };
        let bytes: Vec<u8> = stream.download(&poisoned).unwrap();
        assert!(bytes[2 * tensor.frame_bytes..].iter().all(|&byte| byte == 0xff), "an empty slot was written");

        for ((frame, request), bytes) in frames.iter().zip(&requests).zip(bytes.chunks(tensor.frame_bytes)) {
            let mut expected = vec![0.0; pixels * channels];
            cpu::letterbox::fill(
                &mut expected,
                input,
                frame.planes(),
                &frame.layout,
                &request.letterbox,
                &request.normalisation,
            );
            let half = |at: usize| bytemuck::pod_read_unaligned::<f16>(&bytes[at * 2..][..2]).to_f32();
            let mut off_by_a_level = 0;
            for (at, expected) in expected.iter().enumerate() {
                let found = match packing {
                    Packing::FloatPlanes => bytemuck::pod_read_unaligned(&bytes[at * 4..][..4]),
                    Packing::HalfPlanes => half(at),
                    Packing::HalfQuads => half(at % pixels * 4 + at / pixels),
                };
                // A sample at a half may round either way, and a level of chroma is two of blue.
                assert!(
                    (found - expected).abs() < 3.5 / 255.0,
                    "{format:?} {:?} at {at}: {found}, not {expected}",
                    request.letterbox
                );
                off_by_a_level += usize::from((found - expected).abs() > 0.25 / 255.0);
            }
            assert!(off_by_a_level < expected.len() / 100, "{format:?}: {off_by_a_level} values differ");
        }
    }
}

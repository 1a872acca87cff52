use fastrand::Rng;
use gstyolov8trt::draw::{Painter, Style};
use gstyolov8trt::element::picture::FORMATS;
use gstyolov8trt::gpu::Stream;
use gstyolov8trt::{Detection, FrameResult, Keypoint, Mask, RotatedBox, Span};

use super::{Noise, any_orientation};
use crate::support::device;

fn random_detection(random: &mut Rng, [width, height]: [u32; 2]) -> Detection {
    let (class, track, turned) = (random.u32(..80), random.bool().then(|| random.u64(..999)), random.u8(..4) == 0);
    let mut point = || [random.f32() * width as f32, random.f32() * height as f32];
    let ([cx, cy], [w, h]) = (point(), point().map(|side| side / 3.0));
    let span = |y| Span { y, left: cx as u16 / 2, right: cx as u16 + 1 };
    Detection {
        class,
        label: "traffic light".into(),
        score: 0.5,
        bbox: [cx - w, cy - h, cx + w, cy + h],
        track,
        keypoints: (0..17).map(|_| point()).map(|[x, y]| Keypoint { x, y, visibility: x.fract() }).collect(),
        mask: Some(Mask { spans: (cy as u16 / 2..=cy as u16).map(span).collect() }),
        obb: turned.then_some(RotatedBox { cx, cy, width: w, height: h, angle: w }),
    }
}

pub fn equals_the_cpu() {
    let (mut random, device, mut painter) = (Rng::with_seed(4), device(), Painter::default());
    let stream = Stream::new(&device.gpu).unwrap();
    for (round, format) in FORMATS.into_iter().enumerate() {
        let size @ [width, height] = [[641, 481], [320, 240], [3, 5], [1920, 1080]][round % 4];
        let mut frame = Noise::new(&mut random, format, size);
        let detections = (0..8).map(|_| random_detection(&mut random, size)).collect();
        let result = FrameResult {
            width,
            height,
            orientation: any_orientation(&mut random),
            detections,
            ..FrameResult::default()
        };
        let planes = frame.planes().map(|plane| stream.upload(plane).unwrap());
        let addresses = planes.each_ref().map(|plane| plane.address());
        // SAFETY: the buffers are the frame's planes, and nothing else uses them.
        unsafe {
            painter.paint_cuda(&[&result], Style::default(), &frame.layout, addresses, &stream, &device.cache).unwrap()
        };
        let before = frame.planes.clone();
        painter
            .paint(&[&result], Style::default(), &frame.layout, frame.planes.each_mut().map(Vec::as_mut_slice))
            .unwrap();
        assert!(before != frame.planes);
        for (plane, expected) in planes.iter().zip(&frame.planes) {
            let found: Vec<u8> = stream.download(plane).unwrap();
            let differing: Vec<_> =
                found.iter().zip(expected).enumerate().filter(|(_, (a, b))| a != b).take(8).collect();
            assert!(differing.is_empty(), "{format:?} {size:?}: {differing:?}");
        }
    }
}

//! Each kernel against the CPU code, on seeded random inputs.

mod conv;
mod draw;
mod letterbox;
mod selection;

use fastrand::Rng;
use gst_video::{VideoFormat, VideoInfo};
use gstyolov8trt::Orientation;
use gstyolov8trt::backend::tensorrt::conv::Tiling;
use gstyolov8trt::backend::tensorrt::{Uploader, kernels};
use gstyolov8trt::backend::{Filter, Request};
use gstyolov8trt::element::picture::Picture;
use gstyolov8trt::frame::FrameLayout;
use gstyolov8trt::gpu;
use gstyolov8trt::letterbox::{Letterbox, Normalisation};

use crate::support::{Need, Suite, device};

pub fn add(suite: &mut Suite) {
    suite.test("kernels::compile", &[Need::Nvrtc], || {
        let conv = |steps| kernels::defines(&Tiling { tiles: 2, groups: 2, burst: 2, blocks: 2 }.defines(steps));
        let general = [kernels::LETTERBOX, kernels::DECODE, gstyolov8trt::draw::KERNELS];
        let sources = [75, 90]
            .into_iter()
            .flat_map(|capability| general.map(|source| (source, kernels::defines(&[]), capability)));
        for (source, defines, capability) in sources.chain([(kernels::CONV, conv(0), 80), (kernels::CONV, conv(5), 90)])
        {
            assert!(gpu::compile(source, &defines, capability).unwrap().starts_with(b"\x7fELF"));
        }
    });
    suite.test("kernels::letterbox", &[Need::Gpu], letterbox::equals_the_cpu);
    suite.test("kernels::selection", &[Need::Gpu], selection::equals_the_cpu);
    suite.test("kernels::selection_of_every_anchor", &[Need::Gpu], selection::equals_the_cpu_when_crowded);
    suite.test("kernels::draw", &[Need::Gpu], draw::equals_the_cpu);
    suite.test("kernels::conv", &[Need::Gpu], conv::equals_the_cpu);
}

/// A frame of noise in system memory.
struct Noise {
    layout: FrameLayout,
    planes: [Vec<u8>; 3],
}

impl Noise {
    fn new(random: &mut Rng, format: VideoFormat, [width, height]: [u32; 2]) -> Self {
        let info = VideoInfo::builder(format, width, height).build().unwrap();
        let Picture { layout, planes, .. } = Picture::of(&gst::Buffer::new(), &info).unwrap();
        let mut planes = planes.map(|plane| (0..plane.size()).map(|_| random.u8(..)).collect::<Vec<u8>>());
        if layout.depth > 8 {
            let significant = (((1u32 << layout.depth) - 1) << layout.padding_bits).to_le_bytes();
            planes
                .iter_mut()
                .for_each(|plane| plane.iter_mut().enumerate().for_each(|(at, byte)| *byte &= significant[at % 2]));
        }
        Self { layout, planes }
    }

    fn planes(&self) -> [&[u8]; 3] {
        self.planes.each_ref().map(Vec::as_slice)
    }

    fn request(&self, letterbox: Letterbox, classes: usize) -> Request {
        Request {
            pixels: Box::new(Uploader::new(&device().gpu).unwrap().upload(self.planes(), &self.layout).unwrap()),
            layout: self.layout,
            letterbox,
            normalisation: Normalisation::new(3, false, [0.0; 3], [1.0; 3]),
            filter: Filter::usual(classes),
            names: (0..classes).map(|class| class.to_string().into()).collect(),
        }
    }
}

fn any_orientation(random: &mut Rng) -> Orientation {
    Orientation { transposed: random.bool(), mirror_x: random.bool(), mirror_y: random.bool() }
}

//! How a frame is fitted into a network's input, and how results find their way back.

use bytemuck::{Pod, Zeroable};

use crate::detection::RotatedBox;
use crate::orientation::Orientation;

/// The level, of 255, of the padding.
pub const PAD_LEVEL: f32 = 114.0;

/// One axis of the network's input. The kernels read this layout.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
pub struct Axis {
    /// Frame pixels along this axis.
    pub frame: u32,
    /// Input pixels that they are resized to.
    pub content: u32,
    /// Input pixels before the content; negative where the content is cropped.
    pub pad: i32,
    /// Frame pixels per input pixel.
    pub scale: f32,
    /// 1 if the frame's stored axis runs against this one.
    pub mirrored: u32,
    /// Frame pixels from a position at which a sample stops counting, for an antialiased resize; otherwise 0.
    pub reach: f32,
}

impl Axis {
    /// The frame position, with pixel centres at whole numbers, that input pixel `at` shows; `None` in the padding.
    pub fn source(&self, at: u32) -> Option<f32> {
        let inside = u32::try_from(at as i32 - self.pad).ok().filter(|&inside| inside < self.content)?;
        let position = (inside as f32 + 0.5) * self.scale - 0.5;
        Some(if self.mirrored == 1 { (self.frame - 1) as f32 - position } else { position })
    }

    /// The frame coordinate of an input coordinate, not clipped.
    pub fn to_frame(&self, at: f32) -> f32 {
        let position = (at - self.pad as f32) * self.scale;
        if self.mirrored == 1 { self.frame as f32 - position } else { position }
    }

    fn to_frame_clipped(self, at: f32) -> f32 {
        self.to_frame(at).clamp(0.0, self.frame as f32)
    }
}

/// The kernels read this layout.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
pub struct Letterbox {
    /// The input's x and y axes.
    pub axes: [Axis; 2],
    /// 1 if the input's x axis is the frame's stored y axis.
    pub transposed: u32,
}

impl Letterbox {
    /// The whole upright frame, centred and padded. Sizes are width and height.
    pub fn fit(stored: [u32; 2], orientation: Orientation, input: [u32; 2]) -> Self {
        let content = fitted(orientation.swap(stored), input);
        Self::new(stored, orientation, content, [0, 1].map(|axis| ((input[axis] - content[axis]) / 2) as i32))
    }

    /// The centre of the upright frame, filling the input and antialiased, as classifiers take it.
    pub fn fill(stored: [u32; 2], orientation: Orientation, input: [u32; 2]) -> Self {
        let upright = orientation.swap(stored);
        let gain = gains(upright, input).into_iter().fold(0.0, f64::max);
        let content = [0, 1].map(|axis| ((f64::from(upright[axis]) * gain) as u32).max(input[axis]));
        let cropped = [0, 1].map(|axis| (f64::from(content[axis] - input[axis]) / 2.0).round_ties_even() as i32);
        let filled = Self::new(stored, orientation, content, cropped.map(|cropped| -cropped));
        Self { axes: filled.axes.map(|axis| Axis { reach: axis.scale.max(1.0), ..axis }), ..filled }
    }

    fn new(stored: [u32; 2], orientation: Orientation, content: [u32; 2], pad: [i32; 2]) -> Self {
        let (upright, mirrored) =
            (orientation.swap(stored), orientation.swap([orientation.mirror_x, orientation.mirror_y]));
        let axes = [0, 1].map(|axis| Axis {
            frame: upright[axis],
            content: content[axis],
            pad: pad[axis],
            scale: upright[axis] as f32 / content[axis] as f32,
            mirrored: mirrored[axis].into(),
            reach: 0.0,
        });
        Self { axes, transposed: orientation.transposed.into() }
    }

    /// Swaps a pair of per-axis values between the input's axes and the stored frame's.
    pub fn swap<T>(&self, pair: [T; 2]) -> [T; 2] {
        Orientation { transposed: self.transposed == 1, ..Orientation::UPRIGHT }.swap(pair)
    }

    /// A point of the input in the stored frame, clipped to it.
    pub fn point_to_frame(&self, [x, y]: [f32; 2]) -> [f32; 2] {
        self.swap([self.axes[0].to_frame_clipped(x), self.axes[1].to_frame_clipped(y)])
    }

    /// The corners of a box of the input in the stored frame, clipped to it.
    pub fn box_to_frame(&self, [left, top, right, bottom]: [f32; 4]) -> [f32; 4] {
        let ([x1, y1], [x2, y2]) = (self.point_to_frame([left, top]), self.point_to_frame([right, bottom]));
        [x1.min(x2), y1.min(y2), x1.max(x2), y1.max(y2)]
    }

    /// A rotated box of the input in the stored frame, not clipped.
    pub fn rotated_to_frame(&self, obb: RotatedBox) -> RotatedBox {
        let [x, y] = self.axes;
        let [cx, cy] = self.swap([x.to_frame(obb.cx), y.to_frame(obb.cy)]);
        let angle = if x.mirrored == y.mirrored { obb.angle } else { -obb.angle };
        let angle = if self.transposed == 1 { std::f32::consts::FRAC_PI_2 - angle } else { angle };
        RotatedBox { cx, cy, width: obb.width * x.scale, height: obb.height * y.scale, angle }
    }
}

/// The smallest input of whole strides that holds an upright frame as `full` would.
pub fn rect_input(upright: [u32; 2], full: [u32; 2], stride: u32) -> [u32; 2] {
    fitted(upright, full).map(|side| side.next_multiple_of(stride))
}

fn gains(frame: [u32; 2], input: [u32; 2]) -> [f64; 2] {
    [0, 1].map(|axis| f64::from(input[axis]) / f64::from(frame[axis]))
}

fn fitted(frame: [u32; 2], input: [u32; 2]) -> [u32; 2] {
    let gain = gains(frame, input).into_iter().fold(f64::INFINITY, f64::min);
    frame.map(|side| ((f64::from(side) * gain).round_ties_even() as u32).max(1))
}

/// Turns RGB levels of 0 to 255 into the input's channels. The kernels read this layout.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
pub struct Normalisation {
    /// For each channel, the weights of R, G and B, and a constant.
    pub rows: [[f32; 4]; 3],
}

impl Normalisation {
    /// `mean` and `std` are in the order of the input's channels. A one-channel input takes the luma.
    pub fn new(channels: usize, bgr: bool, mean: [f32; 3], std: [f32; 3]) -> Self {
        let rows = [0, 1, 2].map(|channel| {
            let mut weights = [0.0; 3];
            weights[if bgr { 2 - channel } else { channel }] = 1.0;
            let [r, g, b] = if channels == 1 { [0.299, 0.587, 0.114] } else { weights };
            [r / 255.0, g / 255.0, b / 255.0, -mean[channel]].map(|weight| weight / std[channel])
        });
        Self { rows }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn content_and_pad(frame: [u32; 2]) -> [(u32, i32); 2] {
        Letterbox::fit(frame, Orientation::UPRIGHT, [640; 2]).axes.map(|axis| (axis.content, axis.pad))
    }

    #[test]
    fn sizes_round_half_to_even_and_the_odd_pixel_goes_below() {
        assert_eq!(content_and_pad([1280, 722]), [(640, 0), (361, 139)]);
        assert_eq!(content_and_pad([1280, 721]), [(640, 0), (360, 140)]);
        assert_eq!(content_and_pad([1080, 1920]), [(360, 140), (640, 0)]);
        assert_eq!(content_and_pad([1279, 719]), [(640, 0), (360, 140)]);
        assert_eq!(content_and_pad([320, 240]), [(640, 0), (480, 80)]);
        assert_eq!(content_and_pad([4096, 2]), [(640, 0), (1, 319)]);
        assert_eq!(content_and_pad([1, 1]), [(640, 0), (640, 0)]);
        assert_eq!(rect_input([1920, 1080], [640; 2], 32), [640, 384]);
    }

    #[test]
    fn a_box_that_reaches_into_the_padding_is_clipped() {
        let wide = Letterbox::fit([1280, 720], Orientation::UPRIGHT, [640; 2]);
        assert_eq!(wide.box_to_frame([-0.4, 139.6, 640.4, 500.4]), [0.0, 0.0, 1280.0, 720.0]);
    }

    #[test]
    fn sampling_and_mapping_back_agree_in_every_orientation() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let stored = [random.u32(1..8000), random.u32(1..8000)];
            let input = [random.u32(1..40) * 32, random.u32(1..40) * 32];
            let orientation =
                Orientation { transposed: random.bool(), mirror_x: random.bool(), mirror_y: random.bool() };
            let letterbox = Letterbox::fit(stored, orientation, input);
            let pixel = letterbox.axes.map(|axis| axis.pad as u32 + random.u32(..axis.content));
            let sampled = letterbox.swap([0, 1].map(|axis| letterbox.axes[axis].source(pixel[axis]).unwrap() + 0.5));
            let mapped = letterbox.point_to_frame(pixel.map(|at| at as f32 + 0.5));
            let upright =
                [0, 1].map(|i| (pixel[i] as f32 + 0.5 - letterbox.axes[i].pad as f32) * letterbox.axes[i].scale);
            let expected = orientation.to_stored(upright, stored.map(|side| side as f32));
            for axis in 0..2 {
                assert!((sampled[axis] - expected[axis]).abs() < 0.01 && (mapped[axis] - expected[axis]).abs() < 0.01);
                assert!(letterbox.axes[axis].pad as u32 + letterbox.axes[axis].content <= input[axis]);
            }
        }
    }
}

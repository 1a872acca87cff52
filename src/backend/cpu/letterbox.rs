//! A frame to the network's input. `kernels/letterbox.cu` does the same on the GPU.

use crate::frame::{Component, FrameLayout};
use crate::letterbox::{Letterbox, Normalisation, PAD_LEVEL};

/// The samples around a position on one axis, as byte offsets with weights that add up to 1.
type Taps = Vec<(usize, f32)>;

/// One component's taps for each input pixel along `direction` that is not padding.
fn taps(component: Component, letterbox: &Letterbox, direction: usize, length: u32) -> Vec<Taps> {
    let axis = letterbox.axes[direction];
    let step = letterbox.swap([component.step, component.row_stride])[direction];
    let shift = letterbox.swap([component.shift_x, component.shift_y])[direction];
    let (spacing, last) = ((1 << shift) as f32, (axis.frame - 1) >> shift);
    let around = |position: f32| {
        let position = if shift > 0 { (position + 0.5) / spacing - 0.5 } else { position };
        let (position, reach) = (position.clamp(0.0, last as f32), (axis.reach / spacing).max(1.0));
        let near = (position - reach).ceil() as u32..=((position + reach) as u32).min(last);
        let weighted =
            near.map(|at| (at as usize * step, reach - (at as f32 - position).abs())).filter(|tap| tap.1 > 0.0);
        let total: f32 = weighted.clone().map(|(_, weight)| weight).sum();
        weighted.map(|(offset, weight)| (offset, weight / total)).collect()
    };
    (0..length).filter_map(|at| axis.source(at)).map(around).collect()
}

/// Bilinear taps as a near and a far one, with weights in 2048ths.
fn fixed_point(taps: &Taps) -> [(usize, u64); 2] {
    let (far, weight) = taps.get(1).map_or((taps[0].0, 0), |&(far, weight)| (far, (weight * 2048.0 + 0.5) as u64));
    [(taps[0].0, 2048 - weight), (far, weight)]
}

/// Resizes one component, a row at a time.
struct Resizer<'a> {
    samples: &'a [u8],
    columns: Vec<Taps>,
    rows: Vec<Taps>,
    /// The columns again, unless the resize is antialiased.
    bilinear: Option<Vec<[(usize, u64); 2]>>,
    line: Vec<f32>,
}

impl Resizer<'_> {
    fn make_line(&mut self, row: usize, sample: impl Fn(&[u8], usize) -> u16) {
        let (sample, down) = (|at: usize| sample(self.samples, at), &self.rows[row]);
        let Some(columns) = &self.bilinear else {
            for (value, across) in self.line.iter_mut().zip(&self.columns) {
                let blended = |start: usize| {
                    across.iter().map(|&(at, weight)| weight * f32::from(sample(start + at))).sum::<f32>()
                };
                *value = down.iter().map(|&(start, weight)| weight * blended(start)).sum();
            }
            return;
        };
        // Rounded as OpenCV rounds, so that RGB frames give the very input that Ultralytics makes.
        let [near_row, far_row] = fixed_point(down);
        for (value, [near, far]) in self.line.iter_mut().zip(columns) {
            let quarters = |(start, weight): (usize, u64)| {
                let blended = u64::from(sample(start + near.0)) * near.1 + u64::from(sample(start + far.0)) * far.1;
                (weight * (blended >> 4)) >> 16
            };
            *value = ((quarters(near_row) + quarters(far_row) + 2) >> 2) as u32 as f32;
        }
    }
}

fn affine(weights: [f32; 4], [a, b, c]: [f32; 3]) -> f32 {
    weights[0] * a + (weights[1] * b + (weights[2] * c + weights[3]))
}

/// Fills `input`, which is one or three planes of `size`.
pub fn fill(
    input: &mut [f32],
    size: [u32; 2],
    planes: [&[u8]; 3],
    layout: &FrameLayout,
    letterbox: &Letterbox,
    normalisation: &Normalisation,
) {
    let mut resizers = layout.components.map(|component| {
        let [columns, rows] = [0, 1].map(|direction| taps(component, letterbox, direction, size[direction]));
        let bilinear = (letterbox.axes[0].reach == 0.0).then(|| columns.iter().map(fixed_point).collect());
        Resizer {
            samples: &planes[component.plane][component.offset..],
            line: vec![0.0; columns.len()],
            columns,
            rows,
            bilinear,
        }
    });
    let ([width, height], [left, top]) =
        (size.map(|side| side as usize), letterbox.axes.map(|axis| axis.pad.max(0) as usize));
    let mut channels: Vec<_> = input.chunks_exact_mut(width * height).zip(normalisation.rows).collect();
    channels.iter_mut().for_each(|(plane, weights)| plane.fill(affine(*weights, [PAD_LEVEL; 3])));

    let to_rgb = layout.to_rgb();
    for row in 0..resizers[0].rows.len() {
        for resizer in &mut resizers {
            match layout.sample_bytes() {
                1 => resizer.make_line(row, |samples, at| samples[at].into()),
                _ => resizer.make_line(row, |samples, at| u16::from_le_bytes([samples[at], samples[at + 1]])),
            }
        }
        let [first, second, third] = resizers.each_mut().map(|resizer| &mut resizer.line);
        for ((a, b), c) in first.iter_mut().zip(second.iter_mut()).zip(third.iter_mut()) {
            // Whole levels, as an 8-bit resize gives. Adding 1.5 * 2^23 rounds to even with no library call.
            let level = |weights| (affine(weights, [*a, *b, *c]).clamp(0.0, 255.0) + 12_582_912.0) - 12_582_912.0;
            (*a, *b, *c) = (level(to_rgb[0]), level(to_rgb[1]), level(to_rgb[2]));
        }
        for (plane, weights) in &mut channels {
            let pixels = first.iter().zip(second.iter()).zip(third.iter());
            for (value, ((&red, &green), &blue)) in plane[(top + row) * width + left..].iter_mut().zip(pixels) {
                *value = affine(*weights, [red, green, blue]);
            }
        }
    }
}

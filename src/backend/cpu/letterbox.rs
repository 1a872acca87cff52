//! A frame to the network's input. `kernels/letterbox.cu` does the same on the GPU.

use crate::frame::{Component, FrameLayout};
use crate::letterbox::{Letterbox, Normalisation, PAD_LEVEL};

/// The samples around a position on one axis, as byte offsets with weights that add up to 1.
type Taps = Vec<(usize, f32)>;

/// For each input pixel along `direction`, each component's taps; `None` in the padding.
fn taps(layout: &FrameLayout, letterbox: &Letterbox, direction: usize, length: u32) -> Vec<Option<[Taps; 3]>> {
    let axis = letterbox.axes[direction];
    let around = |component: Component, position: f32| {
        let step = letterbox.swap([component.step, component.row_stride])[direction];
        let shift = letterbox.swap([component.shift_x, component.shift_y])[direction];
        let (spacing, last) = ((1 << shift) as f32, (axis.frame - 1) >> shift);
        let position = if shift > 0 { (position + 0.5) / spacing - 0.5 } else { position };
        let (position, reach) = (position.clamp(0.0, last as f32), (axis.reach / spacing).max(1.0));
        let near = (position - reach).ceil() as u32..=((position + reach) as u32).min(last);
        let weighted =
            near.map(|at| (at as usize * step, reach - (at as f32 - position).abs())).filter(|tap| tap.1 > 0.0);
        let total: f32 = weighted.clone().map(|(_, weight)| weight).sum();
        weighted.map(|(offset, weight)| (offset, weight / total)).collect()
    };
    (0..length).map(|at| axis.source(at).map(|position| layout.components.map(|each| around(each, position)))).collect()
}

fn weighted_mean(sample: impl Fn(usize) -> u16, across: &Taps, down: &Taps) -> f32 {
    let row =
        |start: usize| across.iter().map(|&(offset, weight)| weight * f32::from(sample(start + offset))).sum::<f32>();
    down.iter().map(|&(start, weight)| weight * row(start)).sum()
}

/// In fixed point, and rounded as OpenCV rounds, so that RGB frames give the very input that Ultralytics makes.
fn bilinear(sample: impl Fn(usize) -> u16, across: &Taps, down: &Taps) -> f32 {
    let pair = |taps: &Taps| {
        let (far, weight) = taps.get(1).map_or((taps[0].0, 0), |&(far, weight)| (far, (weight * 2048.0 + 0.5) as u64));
        [(taps[0].0, 2048 - weight), (far, weight)]
    };
    let blended = |start: usize| {
        pair(across).iter().map(|&(offset, weight)| u64::from(sample(start + offset)) * weight).sum::<u64>()
    };
    let quarters: u64 = pair(down).iter().map(|&(start, weight)| (weight * (blended(start) >> 4)) >> 16).sum();
    ((quarters + 2) >> 2) as f32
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
    let samples = layout.components.map(|component| &planes[component.plane][component.offset..]);
    let [columns, rows] = [0, 1].map(|direction| taps(layout, letterbox, direction, size[direction]));
    let (to_rgb, wide) = (layout.to_rgb(), layout.sample_bytes() == 2);
    let affine =
        |weights: [f32; 4], [a, b, c]: [f32; 3]| weights[0] * a + (weights[1] * b + (weights[2] * c + weights[3]));
    let is_antialiased = letterbox.axes[0].reach > 0.0;
    let interpolate = |samples: &[u8], across: &Taps, down: &Taps| {
        let sample = |at: usize| u16::from_le_bytes([samples[at], if wide { samples[at + 1] } else { 0 }]);
        if is_antialiased { weighted_mean(sample, across, down) } else { bilinear(sample, across, down) }
    };
    let plane = columns.len() * rows.len();
    for (y, down) in rows.iter().enumerate() {
        for (x, across) in columns.iter().enumerate() {
            let rgb = match (across, down) {
                (Some(across), Some(down)) => {
                    let stored = [0, 1, 2].map(|c| interpolate(samples[c], &across[c], &down[c]));
                    // Whole levels, as an 8-bit resize gives. Adding 1.5 * 2^23 rounds to even with no library call.
                    to_rgb.map(|weights| (affine(weights, stored).clamp(0.0, 255.0) + 12_582_912.0) - 12_582_912.0)
                }
                _ => [PAD_LEVEL; 3],
            };
            for (channel, weights) in normalisation.rows.into_iter().enumerate() {
                if let Some(value) = input.get_mut(channel * plane + y * columns.len() + x) {
                    *value = affine(weights, rgb);
                }
            }
        }
    }
}

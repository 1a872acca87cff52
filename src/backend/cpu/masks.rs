//! A kept box's mask, pixel by pixel. `kernels/masks.cu` gives the same on the GPU.

use crate::backend::mask_grid::MaskAxis;
use crate::detection::{Mask, Span};
use crate::model::head::Prototypes;

/// The pixels inside `bbox` whose logit is above 0; `None` if a logit is not finite.
pub fn make(
    prototypes: &Prototypes,
    outputs: &[&[f32]],
    coefficients: &[f32],
    axes: &[MaskAxis; 2],
    bbox: [f32; 4],
) -> Option<Mask> {
    let [left, top, right, bottom] = bbox.map(|edge| edge.ceil() as u32);
    let mut mask = Mask::default();
    if left >= right || top >= bottom {
        return Some(mask);
    }
    let [across, down] = axes;
    let cells = |axis: &MaskAxis, first: u32, end: u32| axis.locate(first).0..axis.locate(end - 1).0 + 2;
    let (columns, rows) = (cells(across, left, right), cells(down, top, bottom));
    let logit = |row: usize, column: usize| {
        let cell = across.index(column) + down.index(row);
        coefficients
            .iter()
            .enumerate()
            .map(|(channel, weight)| weight * prototypes.view.read(outputs, cell, channel))
            .sum()
    };
    let logits: Vec<Vec<f32>> =
        rows.clone().map(|row| columns.clone().map(|column| logit(row, column)).collect()).collect();
    if !logits.iter().flatten().all(|logit| logit.is_finite()) {
        return None;
    }

    let blend = |near: f32, far: f32, weight: f32| near + weight * (far - near);
    let taps: Vec<(usize, f32)> =
        (left..right).map(|x| across.locate(x)).map(|(cell, weight)| (cell - columns.start, weight)).collect();
    let mut line = Vec::new();
    for y in top..bottom {
        let (row, weight) = down.locate(y);
        let (near, far) = (&logits[row - rows.start], &logits[row - rows.start + 1]);
        line.clear();
        line.extend(near.iter().zip(far).map(|(&near, &far)| blend(near, far, weight)));
        let mut start = None;
        let inside = taps.iter().map(|&(cell, weight)| blend(line[cell], line[cell + 1], weight) > 0.0);
        for (x, inside) in (left..).zip(inside.chain([false])) {
            match (inside, start) {
                (true, None) => start = Some(x),
                (false, Some(first)) => {
                    mask.spans.push(Span { y: y as u16, left: first as u16, right: x as u16 });
                    start = None;
                }
                _ => {}
            }
        }
    }
    Some(mask)
}

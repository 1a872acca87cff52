//! Candidates and NMS. `kernels/decode.cu` and `kernels/nms.cu` do the same on the GPU.

use crate::backend::{Filter, Kept};
use crate::model::decode::{Anchor, Faults};
use crate::model::head::{Head, Selection, Task};
use crate::model::limits;

/// The candidates to keep, best first.
pub fn select<'a>(head: &'a Head, outputs: &'a [&'a [f32]], filter: &Filter) -> (Vec<(Kept, Anchor<'a>)>, Faults) {
    let (mut candidates, mut faults) = (Vec::new(), Faults::default());
    let passes = |&(class, score): &(usize, f32)| score > filter.conf_threshold && filter.classes.contains(class);
    let mut listed = |index: usize, anchor: Anchor<'a>, (class, score): (usize, f32)| {
        candidates
            .push((Kept { shape: [0.0; 5], score: score.abs(), class: class as u32, anchor: index as u32 }, anchor));
        // Pairs can be a thousand times more than are ever looked at.
        if candidates.len() >= 4 * limits::CANDIDATES {
            keep_best(&mut candidates);
        }
    };
    for (index, anchor) in head.read(outputs).enumerate() {
        match anchor.best() {
            Err(fault) => faults.0 |= fault,
            Ok((_, score)) if head.selection == Selection::Pairs && score > filter.conf_threshold => {
                let pairs = (0..head.classes).map(|class| (class, anchor.score(class)));
                pairs.filter(passes).for_each(|pair| listed(index, anchor, pair));
            }
            Ok(best) if passes(&best) => listed(index, anchor, best),
            Ok(_) => {}
        }
    }
    keep_best(&mut candidates);

    let rotated = head.task == Task::Rotated;
    let (mut kept, mut suppressors) = (Vec::new(), Vec::<(u32, [f32; 5])>::new());
    for (mut candidate, anchor) in candidates {
        if kept.len() >= filter.max_detections {
            break;
        }
        candidate.shape = anchor.shape();
        if !candidate.shape.iter().all(|value| value.is_finite()) {
            faults.0 |= Faults::NOT_FINITE;
            continue;
        }
        let compared = if rotated { gaussian(candidate.shape) } else { candidate.shape };
        let overlap = |a, b| if rotated { probabilistic_iou(a, b) } else { iou(a, b) };
        let suppressed = suppressors.iter().any(|&(class, shape)| {
            (filter.agnostic || class == candidate.class) && overlap(shape, compared) > filter.iou_threshold
        });
        if head.selection == Selection::Suppress && (rotated || !suppressed) {
            suppressors.push((candidate.class, compared));
        }
        if !suppressed {
            kept.push((candidate, anchor));
        }
    }
    (kept, faults)
}

/// The sort is stable, so ties stay in the order of their anchors and classes.
fn keep_best(candidates: &mut Vec<(Kept, Anchor)>) {
    candidates.sort_by(|(a, _), (b, _)| b.score.total_cmp(&a.score));
    candidates.truncate(limits::CANDIDATES);
}

fn iou(a: [f32; 5], b: [f32; 5]) -> f32 {
    let (width, height) = (a[2].min(b[2]) - a[0].max(b[0]), a[3].min(b[3]) - a[1].max(b[1]));
    if width <= 0.0 || height <= 0.0 {
        return 0.0;
    }
    let area = |corners: [f32; 5]| (corners[2] - corners[0]) * (corners[3] - corners[1]);
    width * height / (area(a) + area(b) - width * height)
}

/// A rotated box's centre, and the variances and covariance of a uniform spread over it.
fn gaussian([x, y, width, height, angle]: [f32; 5]) -> [f32; 5] {
    let (along, across, (sin, cos)) = (width * width / 12.0, height * height / 12.0, angle.sin_cos());
    [x, y, along * cos * cos + across * sin * sin, along * sin * sin + across * cos * cos, (along - across) * cos * sin]
}

/// One less the Hellinger distance between two Gaussians (Llerena et al., 2021).
fn probabilistic_iou(p: [f32; 5], q: [f32; 5]) -> f32 {
    const EPSILON: f32 = 1e-7;
    let (dx, dy, xx, yy, xy) = (p[0] - q[0], p[1] - q[1], p[2] + q[2], p[3] + q[3], p[4] + q[4]);
    let determinant = xx * yy - xy * xy;
    let apart = (xx * dy * dy + yy * dx * dx - 2.0 * xy * dx * dy) / (4.0 * (determinant + EPSILON));
    // Most pairs are so far apart that the rest would round to nothing.
    if apart > 26.0 {
        return 0.0;
    }
    let own = (p[2] * p[3] - p[4] * p[4]).max(0.0) * (q[2] * q[3] - q[4] * q[4]).max(0.0);
    let distance = apart + (determinant / (4.0 * own.sqrt() + EPSILON) + EPSILON).ln() / 2.0;
    1.0 - (1.0 - (-distance.clamp(EPSILON, 100.0)).exp() + EPSILON).sqrt()
}

//! What results look like: turns them into shapes.

use super::label::{Label, Labeller};
use super::scene::{Edges, Samples, Scene};
use super::{MAX_LINE_WIDTH, Style, palette};
use crate::detection::{Detection, FrameResult, Keypoint};
use crate::frame::{FrameLayout, MAX_SIDE};
use crate::orientation::Orientation;

const MIN_VISIBILITY: f32 = 0.5;
const COCO_KEYPOINTS: usize = 17;
#[rustfmt::skip]
const COCO_SKELETON: [[usize; 2]; 19] = [
    [0, 1], [0, 2], [1, 2], [1, 3], [2, 4], [3, 5], [4, 6], // head
    [5, 6], [5, 11], [6, 12], [11, 12], // trunk
    [5, 7], [7, 9], [6, 8], [8, 10], // arms
    [11, 13], [13, 15], [12, 14], [14, 16], // legs
];

/// Adds masks, then lines, then labels, so that no text is hidden by a line. In each layer the best score is on top.
pub fn compose(
    scene: &mut Scene,
    labeller: &mut Labeller,
    results: &[&FrameResult],
    style: Style,
    layout: &FrameLayout,
) {
    // 1440 for 1080p, which gets lines of 3 pixels and text of 22.
    let scale = (layout.width * layout.height).isqrt();
    let line_width = if style.line_width == 0 { scale.div_ceil(480) } else { style.line_width.min(MAX_LINE_WIDTH) };
    let objects =
        || results.iter().flat_map(|result| result.detections.iter().rev().map(|each| (each, result.orientation)));
    let colour_of = |detection: &Detection| palette::colour(detection.track.unwrap_or(detection.class.into()));

    for (detection, _) in objects().filter(|_| style.masks) {
        if let Some(mask) = &detection.mask {
            scene.mask(mask, layout.encode(colour_of(detection)));
        }
    }
    let white = layout.encode(palette::WHITE);
    for (detection, _) in objects() {
        let colour = layout.encode(colour_of(detection));
        if style.boxes {
            add_box(scene, detection, line_width, colour);
        }
        if style.keypoints {
            add_pose(scene, &detection.keypoints, line_width as f32, colour, white);
        }
    }
    if !style.labels {
        return;
    }
    labeller.restart((scale / 64).clamp(11, 128), scene.size);
    for (detection, orientation) in objects() {
        if let Some(anchor) = label_anchor(scene, detection, line_width, orientation) {
            let Detection { label: name, track, score, .. } = detection;
            let label = Label { name, track: *track, score: *score, colour: colour_of(detection), orientation };
            // With no room above its object, a label goes inside it.
            let top = if anchor[1] >= labeller.height() { anchor[1] - labeller.height() } else { anchor[1] };
            labeller.add(scene, layout, &label, [anchor[0], top]);
        }
    }
    add_class_list(scene, labeller, results, layout);
}

fn add_box(scene: &mut Scene, detection: &Detection, line_width: u32, colour: Samples) {
    if let Some(obb) = detection.obb {
        let corners = obb.corners();
        for side in 0..4 {
            scene.stroke(corners[side], corners[(side + 1) % 4], line_width as f32, colour);
        }
    } else if let Some(edges) = outer_edges(scene, detection.bbox, line_width) {
        scene.outline(edges, line_width as i32, colour);
    }
}

/// The outside of a line that straddles a box, if any of the box is in the frame.
fn outer_edges(scene: &Scene, bbox: [f32; 4], line_width: u32) -> Option<Edges> {
    const FAR: f32 = 2.0 * MAX_SIDE as f32;
    if !(bbox[0] <= bbox[2] && bbox[1] <= bbox[3]) {
        return None;
    }
    let (width, mut edges) = (line_width as i32, [0; 4]);
    for axis in 0..2 {
        let side = scene.size[axis] as i32;
        let [near, far] = [bbox[axis], bbox[axis + 2]].map(|at| at.clamp(-FAR, FAR).round() as i32);
        // A box that was clipped to the frame keeps the whole width of its line there.
        let start = if near >= 0 { (near - width / 2).max(0) } else { near - width / 2 };
        let end = if far <= side { (far + width / 2).min(side) } else { far + width / 2 };
        (edges[axis], edges[axis + 2]) = (start, end.max(start + width));
    }
    scene.visible(edges).map(|_| edges)
}

fn add_pose(scene: &mut Scene, points: &[Keypoint], line_width: f32, colour: Samples, white: Samples) {
    let seen = |point: &Keypoint| (point.visibility >= MIN_VISIBILITY).then_some([point.x, point.y]);
    if points.len() == COCO_KEYPOINTS {
        for [from, to] in COCO_SKELETON {
            if let Some((from, to)) = seen(&points[from]).zip(seen(&points[to])) {
                scene.stroke(from, to, line_width, colour);
            }
        }
    }
    for point in points.iter().filter_map(seen) {
        scene.stroke(point, point, 2.0 * line_width + 3.0, colour);
        scene.stroke(point, point, line_width + 1.0, white);
    }
}

/// The point of the upright picture that an object's label stands on, unless the object is out of sight.
fn label_anchor(scene: &Scene, detection: &Detection, line_width: u32, orientation: Orientation) -> Option<[i32; 2]> {
    let upright = |point| orientation.to_upright(point, scene.size.map(|side| side as f32));
    let edges = outer_edges(scene, detection.obb.map_or(detection.bbox, |obb| obb.bounds()), line_width)?;
    let anchor = match detection.obb {
        Some(obb) => {
            // The left end of the highest side: the highest corner would jump from end to end of a level box.
            let mut corners = obb.corners().map(upright);
            corners.sort_by(|a, b| a[1].total_cmp(&b[1]));
            if corners[0][0] < corners[1][0] { corners[0] } else { corners[1] }
        }
        None => {
            let [left, top, right, bottom] = edges.map(|edge| edge as f32);
            let (a, b) = (upright([left, top]), upright([right, bottom]));
            [a[0].min(b[0]), a[1].min(b[1])]
        }
    };
    Some(anchor.map(|value| value as i32))
}

/// Lists the classes of all classifiers down from the upright top left corner, as far as there is room.
fn add_class_list(scene: &mut Scene, labeller: &mut Labeller, results: &[&FrameResult], layout: &FrameLayout) {
    let margin = labeller.height() / 3;
    let mut top = margin;
    for FrameResult { classes, orientation, .. } in results {
        for class in classes {
            if top > margin && top + labeller.height() > orientation.swap(scene.size)[1] as i32 {
                return;
            }
            let colour = palette::colour(class.class.into());
            let label =
                Label { name: &class.label, track: None, score: class.score, colour, orientation: *orientation };
            labeller.add(scene, layout, &label, [margin, top]);
            top += labeller.height() + margin / 2;
        }
    }
}

//! Proves a cut: the part that is cut off must give, on made-up values, what our own decoding gives.

use anyhow::Result;

use super::Cut;
use crate::model::exported::{self, Hints};
use crate::model::head::{Head, Task};
use crate::model::interpreter::{Array, Interpreter};
use crate::model::onnx::{FLOAT, File, Index, Port};

/// Above any threshold that an exporter embeds in practice.
const PLANTED_LOGIT: f32 = 4.0;
const EMPTY_LOGIT: f32 = -20.0;

/// The exported head, if it and the cut agree. `hints` are completed with what the cut implies.
pub fn verify(
    file: &File,
    index: &Index,
    cut: &Cut,
    batch: usize,
    input: [u32; 2],
    hints: &Hints,
) -> Result<Option<Head>> {
    let head = cut.head(input);
    let mut tensors = planted_outputs(&head);
    let ours = findings(&head, &tensors);

    let mut names: Vec<&str> = cut.branches.maps().map(|map| map.name.as_str()).collect();
    // A dynamic export measures feature maps to lay out its anchors; their values do not matter.
    let body = index.graph.between(index.graph.inputs.clone(), cut.branches.ports());
    let in_body = |name: &str| {
        body.inputs.iter().any(|port| port.name == name) || body.nodes.iter().any(|node| node.output() == name)
    };
    for measured in index.graph.nodes.iter().filter(|node| node.op == "Shape").map(|node| node.input(0)) {
        if let Some(stride) = index.stride(measured).filter(|_| !names.contains(&measured) && in_body(measured)) {
            let [width, height] = input.map(|side| side.div_ceil(stride) as usize);
            names.push(measured);
            tensors.push((vec![1, height, width], vec![0.0; width * height]));
        }
    }
    let tensors: Vec<Array> =
        tensors.into_iter().map(|(shape, values)| ([&[batch], &shape[..]].concat(), values.repeat(batch))).collect();
    let ports = names.iter().zip(&tensors).map(|(name, (shape, _))| Port::with_shape(name, FLOAT, shape)).collect();
    let tail =
        index.graph.between(ports, index.graph.outputs.iter().map(|port| Port::new(&port.name, FLOAT)).collect());
    let inputs: Vec<_> = tensors.iter().map(|(shape, values)| (&shape[..], &values[..])).collect();
    let outputs = Interpreter::new(file, tail)?.run(&inputs)?;

    let shapes: Vec<_> = outputs.iter().map(|(shape, _)| shape.clone()).collect();
    let exported = exported::describe(&shapes, input, &implied(cut, hints))?;
    let theirs = findings(&exported, &outputs);
    // Anchor tables that were exported in FP16 are this coarse.
    let close = |a: &Vec<f32>, b: &Vec<f32>| {
        a.len() == b.len() && a.iter().zip(b).all(|(a, b)| (a - b).abs() < 0.02 + a.abs() * 1e-3)
    };
    let agree = ours.len() == theirs.len() && ours.iter().zip(&theirs).all(|(a, b)| close(a, b));
    Ok((agree && exported.task == cut.task && exported.classes == cut.classes()).then_some(exported))
}

fn implied(cut: &Cut, hints: &Hints) -> Hints {
    let (task, keypoints) = match cut.task {
        Task::Pose { points, values } => (None, Some([points, values])),
        Task::Rotated => (Some("obb".to_owned()), None),
        _ => (None, None),
    };
    let (task, keypoints) = (hints.task.clone().or(task), hints.keypoints.or(keypoints));
    Hints { task, keypoints, classes: hints.classes.or(Some(cut.classes())), ..hints.clone() }
}

/// Outputs of the cut graph with one object on each level, far enough apart to pass any NMS.
fn planted_outputs(head: &Head) -> Vec<Array> {
    let mut outputs: Vec<Array> = head
        .shapes
        .iter()
        .enumerate()
        .map(|(output, shape)| (shape.clone(), vec![0.0; head.output_len(output)]))
        .collect();
    for (number, level) in head.levels.iter().enumerate() {
        let (anchors, [width, height]) = (level.anchors(), level.grid);
        let along = |side: usize, place: usize| side * (place + 1) / (head.levels.len() + 2);
        let cell = along(height, number) * width + along(width, head.levels.len() - number);
        for view in [level.extras, level.boxes] {
            for (channel, plane) in outputs[view.output].1.chunks_mut(anchors).enumerate() {
                plane[cell] = 0.3 + (channel as f32 * 0.618 + number as f32 * 0.3).fract();
            }
        }
        let scores = &mut outputs[level.scores.output].1;
        scores.fill(EMPTY_LOGIT);
        scores[(head.classes - 1 - number % head.classes) * anchors + cell] = PLANTED_LOGIT - number as f32 * 0.25;
    }
    outputs
}

/// The first frame's confident anchors, best first, each as its score, class, shape and extras.
fn findings(head: &Head, outputs: &[Array]) -> Vec<Vec<f32>> {
    let outputs: Vec<&[f32]> = outputs.iter().map(|(_, values)| &values[..]).collect();
    let mut rows: Vec<Vec<f32>> = Vec::new();
    for anchor in head.read(&outputs) {
        if let Ok((class, score @ 0.25..)) = anchor.best() {
            let extras = (0..head.task.extras()).map(|index| anchor.extra(index));
            rows.push([score * 10.0, class as f32 * 100.0].into_iter().chain(anchor.shape()).chain(extras).collect());
        }
    }
    rows.sort_by(|a, b| b[0].total_cmp(&a[0]));
    rows
}

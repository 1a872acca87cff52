//! Gives a graph another batch or input size than it was exported with.

use crate::model::onnx::{FLOAT, Graph, Index, Node, Port, Tensor};

/// What may change about a graph's input without changing what it computes for a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Freedom {
    None,
    Batch,
    BatchAndSize,
}

/// `exported` is the input's shape in the file: batch, channels, height, width.
pub fn freedom(graph: &Graph, exported: [usize; 4]) -> Freedom {
    let index = Index::new(graph);
    let nodes = graph.nodes.iter().filter(|node| index.has_pixels(node.output()));
    nodes.map(|node| node_freedom(&index, node, exported)).min().unwrap_or(Freedom::None)
}

fn node_freedom(index: &Index, node: &Node, exported: [usize; 4]) -> Freedom {
    let free_if = |keeps_frames_apart: bool| if keeps_frames_apart { Freedom::BatchAndSize } else { Freedom::None };
    let constants = || node.inputs.iter().filter_map(|name| index.constant(name));
    match node.op.as_str() {
        "Conv" | "ConvTranspose" | "MaxPool" | "AveragePool" | "GlobalAveragePool" | "BatchNormalization"
        | "Sigmoid" | "Relu" | "LeakyRelu" | "PRelu" | "HardSwish" | "HardSigmoid" | "Softplus" | "Mish" | "Tanh"
        | "Erf" | "Gelu" | "Clip" | "Abs" | "Identity" | "Cast" | "QuantizeLinear" | "DequantizeLinear" => {
            Freedom::BatchAndSize
        }
        "Add" | "Sub" | "Mul" | "Div" | "Pow" | "MatMul" => {
            let has_positions = |tensor: &Tensor| tensor.dims.iter().rev().take(2).any(|&dim| dim > 1);
            let has_frames = |tensor: &Tensor| tensor.dims.len() > 2 && tensor.dims[0] > 1 && exported[0] > 1;
            let computed = node.inputs.iter().any(|name| !index.has_pixels(name) && index.constant(name).is_none());
            match (computed || constants().any(has_frames), constants().any(has_positions)) {
                (true, _) => Freedom::None,
                (false, true) => Freedom::Batch,
                (false, false) => Freedom::BatchAndSize,
            }
        }
        "Concat" => free_if(node.int("axis") != Some(0) && node.inputs.iter().all(|name| index.has_pixels(name))),
        "Split" => free_if(node.int("axis").is_some_and(|axis| axis != 0)),
        "Softmax" => free_if(node.int("axis") != Some(0)),
        "Transpose" => free_if(node.ints("perm").is_some_and(|order| order.first() == Some(&0))),
        "Slice" => match index.constant(node.input(3)).and_then(Tensor::ints).as_deref() {
            Some([1]) => Freedom::BatchAndSize,
            Some(axes) if !axes.contains(&0) => Freedom::Batch,
            _ => Freedom::None,
        },
        "Resize" | "Upsample" => free_if(node.input(3).is_empty()),
        "Flatten" if node.int("axis").is_none_or(|axis| axis == 1) => Freedom::Batch,
        "Gemm" if node.int("transA") != Some(1) => Freedom::Batch,
        "Reshape" => match index.constant(node.input(1)).and_then(Tensor::ints) {
            None => Freedom::BatchAndSize,
            Some(target) if !target.first().is_some_and(|&first| first == 0 || first == exported[0] as i64) => {
                Freedom::None
            }
            Some(target) if resized(index, node, &target, exported, exported).is_some() => Freedom::BatchAndSize,
            Some(_) => Freedom::Batch,
        },
        _ => Freedom::None,
    }
}

/// A Reshape's target for another input size. Attention flattens a feature map's cells, and later restores them.
fn resized(index: &Index, node: &Node, target: &[i64], from: [usize; 4], to: [usize; 4]) -> Option<Vec<i64>> {
    let stride = index.stride(node.input(0))? as usize;
    let grid = |shape: [usize; 4]| [shape[2], shape[3]].map(|side| side.div_ceil(stride) as i64);
    let ([height, width], [new_height, new_width]) = (grid(from), grid(to));
    match target {
        [front @ .., down, across] if [*down, *across] == [height, width] => {
            Some([front, &[new_height, new_width]].concat())
        }
        [front @ .., cells] if *cells == height * width => Some([front, &[new_height * new_width]].concat()),
        [_, .., -1] => Some(target.to_vec()),
        _ => None,
    }
}

/// The graph for an input of shape `to`, which its `freedom` or its own dynamic dimensions must allow.
pub fn reshape(graph: &Graph, from: [usize; 4], to: [usize; 4]) -> Graph {
    let (index, declared) = (Index::new(graph), graph.inputs[0].dims());
    let mut reshaped = graph.clone();
    for node in reshaped.nodes.iter_mut().filter(|node| node.op == "Reshape" && index.has_pixels(node.input(0))) {
        let Some(mut target) = index.constant(node.input(1)).and_then(Tensor::ints) else { continue };
        if declared[2].is_some() {
            target = resized(&index, node, &target, from, to).unwrap_or(target);
        }
        if declared[0].is_some() && target.first() == Some(&(from[0] as i64)) {
            target[0] = to[0] as i64;
        }
        node.inputs[1] = format!("{}/target", node.output());
        reshaped.constants.push(Tensor::from_ints(&node.inputs[1], &target));
    }
    let outputs = graph.outputs.iter().map(|port| Port::new(&port.name, FLOAT)).collect();
    reshaped.between(vec![Port::with_shape(&graph.inputs[0].name, FLOAT, &to)], outputs)
}

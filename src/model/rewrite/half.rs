//! Puts FP16 into the graph itself, since TensorRT 11 and TensorRT-RTX have no flag for it.

use std::collections::HashSet;

use crate::model::onnx::{FLOAT, Graph, HALF, Index, Node, Port};

/// How many of an operator's first inputs hold data, if it may run in FP16. Scales and shapes come after them.
fn data_inputs(node: &Node) -> Option<usize> {
    match node.op.as_str() {
        "Conv" | "ConvTranspose" | "Add" | "Sub" | "Mul" | "Concat" | "MatMul" | "Gemm" | "Clip" | "PRelu" => {
            Some(usize::MAX)
        }
        "Sigmoid" | "Relu" | "LeakyRelu" | "HardSwish" | "HardSigmoid" | "Tanh" | "Softmax" | "Abs" | "Split"
        | "Slice" | "Reshape" | "Transpose" | "Resize" | "AveragePool" | "Identity" => Some(1),
        "MaxPool" if node.outputs.len() == 1 => Some(1),
        _ => None,
    }
}

fn half_name(name: &str) -> String {
    format!("{name}/half")
}

/// The graph with its input, and the nodes that make `tensors`, in FP16. The rest stays in FP32.
///
/// Ports keep their order but not their names.
pub fn to_half(graph: &Graph, tensors: Vec<Port>) -> Graph {
    let index = Index::new(graph);
    let body = graph.between(graph.inputs.clone(), tensors);
    let body: HashSet<&str> = body.nodes.iter().map(Node::output).collect();
    let cast = |from: &str, to: &str, element: i32| Node::new("Cast", &[from], to).with_int("to", element.into());
    let mut result = Graph { nodes: Vec::new(), ..graph.clone() };
    // Each of these exists in both precisions; the casts that nothing reads are pruned at the end.
    let (mut halved, mut made_in_half) = (HashSet::new(), HashSet::new());
    for port in &mut result.inputs {
        result.nodes.push(cast(&half_name(&port.name), &port.name, FLOAT));
        halved.insert(port.name.clone());
        *port = Port::with_shape(&half_name(&port.name), HALF, &port.dims().into_iter().flatten().collect::<Vec<_>>());
    }
    for original in &graph.nodes {
        let mut node = original.clone();
        let is_float =
            node.op == "Conv" || node.inputs.iter().any(|name| halved.contains(name) && index.has_pixels(name));
        let Some(count) = data_inputs(&node).filter(|_| is_float && body.contains(node.output())) else {
            result.nodes.push(node);
            continue;
        };
        for name in node.inputs.iter_mut().take(count).filter(|name| !name.is_empty()) {
            let half = half_name(name);
            if halved.insert(name.clone()) {
                match index.constant(name).and_then(|tensor| tensor.to_half(&half)) {
                    Some(tensor) => result.constants.push(tensor),
                    None => result.nodes.push(cast(name, &half, HALF)),
                }
            }
            *name = half;
        }
        node.outputs = original.outputs.iter().map(|name| half_name(name)).collect();
        node.name = half_name(&node.name);
        result.nodes.push(node);
        for name in &original.outputs {
            result.nodes.push(cast(&half_name(name), name, FLOAT));
            halved.insert(name.clone());
            made_in_half.insert(name);
        }
    }
    for port in result.outputs.iter_mut().filter(|port| made_in_half.contains(&port.name)) {
        *port = Port::new(&half_name(&port.name), HALF);
    }
    result.pruned()
}

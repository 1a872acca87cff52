//! Brings any exporter's graph into the one form that the rest of the code reads.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use anyhow::{Context, Result, ensure};

use super::{FLOAT, Graph, HALF, Node, Port, Tensor};

/// The same computation with its nodes sorted, in FP32, with constants as initialisers, and with no idle node.
pub fn tidy(mut graph: Graph) -> Result<Graph> {
    hoist_constants(&mut graph);
    widen(&mut graph)?;
    state_strides(&mut graph);
    sort(&mut graph)?;
    bypass_copies(&mut graph);
    Ok(graph.pruned())
}

fn hoist_constants(graph: &mut Graph) {
    graph.nodes.retain(|node| match node.attribute("value").and_then(|value| value.tensor.as_deref()) {
        Some(value) if node.op == "Constant" => {
            graph.constants.push(Tensor { name: node.output().into(), ..value.clone() });
            false
        }
        _ => true,
    });
    // Old exporters list the weights as inputs too.
    let constants: HashSet<&String> = graph.constants.iter().map(|tensor| &tensor.name).collect();
    graph.inputs.retain(|port| !constants.contains(&port.name));
}

fn widen(graph: &mut Graph) -> Result<()> {
    let widen_tensor = |tensor: &mut Tensor| {
        if tensor.element == HALF {
            let values = tensor.floats().with_context(|| format!("the weights {:?} are cut short", tensor.name))?;
            *tensor = Tensor::from_floats(&tensor.name, &tensor.shape(), &values);
        }
        anyhow::Ok(())
    };
    graph.constants.iter_mut().try_for_each(widen_tensor)?;
    for attribute in graph.nodes.iter_mut().flat_map(|node| &mut node.attributes) {
        if attribute.name == "to" && attribute.int == Some(HALF.into()) {
            attribute.int = Some(FLOAT.into());
        }
        attribute.tensor.as_deref_mut().map(widen_tensor).transpose()?;
        attribute.graph.as_deref_mut().map(widen).transpose()?;
    }
    let ports = graph.inputs.iter_mut().chain(&mut graph.outputs);
    for tensor in ports.filter_map(|port| port.kind.as_mut()?.tensor.as_mut()).filter(|tensor| tensor.element == HALF) {
        tensor.element = FLOAT;
    }
    Ok(())
}

/// ONNX lets a pooling leave out strides of 1, and the CPU runtime does not.
fn state_strides(graph: &mut Graph) {
    for node in graph.nodes.iter_mut().filter(|node| node.op.ends_with("Pool") && node.attribute("strides").is_none()) {
        if let Some(axes) = node.ints("kernel_shape").map(<[_]>::len) {
            *node = std::mem::take(node).with_ints("strides", &vec![1; axes]);
        }
    }
}

/// Puts each node after those it reads from, and otherwise keeps the order.
fn sort(graph: &mut Graph) -> Result<()> {
    let mut producers = HashMap::new();
    for (position, node) in graph.nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            ensure!(producers.insert(name.as_str(), position).is_none(), "two nodes both write {name:?}");
        }
    }
    let (mut waiting_for, mut readers) = (vec![0usize; graph.nodes.len()], vec![Vec::new(); graph.nodes.len()]);
    for (position, node) in graph.nodes.iter().enumerate() {
        for &producer in node.reads().iter().filter_map(|name| producers.get(name)) {
            waiting_for[position] += 1;
            readers[producer].push(position);
        }
    }
    let mut ready: BinaryHeap<_> = (0..graph.nodes.len()).filter(|&node| waiting_for[node] == 0).map(Reverse).collect();
    let mut sorted = Vec::with_capacity(graph.nodes.len());
    while let Some(Reverse(position)) = ready.pop() {
        sorted.push(std::mem::take(&mut graph.nodes[position]));
        for &reader in &readers[position] {
            waiting_for[reader] -= 1;
            if waiting_for[reader] == 0 {
                ready.push(Reverse(reader));
            }
        }
    }
    ensure!(sorted.len() == graph.nodes.len(), "the graph has a cycle");
    graph.nodes = sorted;
    Ok(())
}

/// Lets nodes read past Identity nodes, and past the casts that `widen` left with nothing to do.
fn bypass_copies(graph: &mut Graph) {
    const KEEPS_TYPE: [&str; 7] = ["Conv", "Sigmoid", "Mul", "Add", "Concat", "Resize", "MaxPool"];
    let is_float = |port: &&Port| port.element() == FLOAT;
    let mut floats: HashSet<String> = graph.inputs.iter().filter(is_float).map(|port| port.name.clone()).collect();
    let mut originals: HashMap<String, String> = HashMap::new();
    for node in &mut graph.nodes {
        for input in &mut node.inputs {
            if let Some(original) = originals.get(input) {
                input.clone_from(original);
            }
        }
        let reads_float = floats.contains(node.input(0));
        let casts_to_float = |node: &Node| node.op == "Cast" && node.int("to") == Some(FLOAT.into());
        if node.op == "Identity" || (reads_float && casts_to_float(node)) {
            originals.insert(node.output().into(), node.input(0).into());
        } else if reads_float && KEEPS_TYPE.contains(&node.op.as_str()) {
            floats.insert(node.output().into());
        }
    }
}

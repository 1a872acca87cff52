//! Looks up a sorted graph's tensors by name.

use std::collections::HashMap;

use super::{Graph, Node, Tensor};

pub struct Index<'a> {
    pub graph: &'a Graph,
    constants: HashMap<&'a str, &'a Tensor>,
    producers: HashMap<&'a str, &'a Node>,
    consumers: HashMap<&'a str, Vec<&'a Node>>,
    /// For each tensor made from the picture's pixels, the input pixels per cell, across and down.
    strides: HashMap<&'a str, [f64; 2]>,
}

impl<'a> Index<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let mut index = Self {
            graph,
            constants: graph.constants.iter().map(|tensor| (tensor.name.as_str(), tensor)).collect(),
            producers: HashMap::new(),
            consumers: HashMap::new(),
            strides: graph.inputs.iter().map(|port| (port.name.as_str(), [1.0; 2])).collect(),
        };
        for node in &graph.nodes {
            let stride = index.stride_after(node);
            for name in node.reads() {
                index.consumers.entry(name).or_default().push(node);
            }
            for name in &node.outputs {
                index.producers.insert(name, node);
                index.strides.extend(stride.map(|stride| (name.as_str(), stride)));
            }
        }
        index
    }

    pub fn constant(&self, name: &str) -> Option<&'a Tensor> {
        self.constants.get(name).copied()
    }

    pub fn producer(&self, name: &str) -> Option<&'a Node> {
        self.producers.get(name).copied()
    }

    pub fn consumers(&self, name: &str) -> &[&'a Node] {
        self.consumers.get(name).map_or(&[], Vec::as_slice)
    }

    /// Whether a tensor's values depend on the picture's pixels, not only on constants and shapes.
    pub fn has_pixels(&self, name: &str) -> bool {
        self.strides.contains_key(name)
    }

    /// Input pixels per cell of a feature map, if that is one whole number for both axes.
    pub fn stride(&self, name: &str) -> Option<u32> {
        let &[across, down] = self.strides.get(name)?;
        (across == down && across.fract() == 0.0 && (1.0..=256.0).contains(&across)).then_some(across as u32)
    }

    /// The channels that a convolution makes, also when its weights are quantised.
    pub fn filters(&self, conv: &Node) -> Option<usize> {
        let mut weights = conv.input(1);
        while let Some(node) = self.producer(weights).filter(|node| node.op.ends_with("uantizeLinear")) {
            weights = node.input(0);
        }
        self.constant(weights)?.dims.first().and_then(|&filters| filters.try_into().ok())
    }

    fn stride_after(&self, node: &Node) -> Option<[f64; 2]> {
        let [across, down] = *node.reads().iter().find_map(|name| self.strides.get(name))?;
        let steps = match node.ints("strides") {
            Some(&[down, across]) => [across as f64, down as f64],
            _ => [1.0; 2],
        };
        let factor = match node.op.as_str() {
            "Shape" | "Size" => return None,
            "ConvTranspose" => steps.map(f64::recip),
            "Resize" | "Upsample" => self.enlargement(node).map_or([f64::NAN; 2], |scale| scale.map(f64::recip)),
            _ => steps,
        };
        Some([across * factor[0], down * factor[1]])
    }

    /// A Resize's scales, whose position depends on the opset.
    fn enlargement(&self, resize: &Node) -> Option<[f64; 2]> {
        resize.inputs.iter().skip(1).take(2).find_map(|name| match self.constant(name)?.floats()?[..] {
            [1.0, 1.0, down, across] => Some([across.into(), down.into()]),
            _ => None,
        })
    }
}

//! Divides a network between TensorRT and our own kernels.

use anyhow::{Context, Result};

use super::Precision;
use super::conv::CHUNK;
use super::kernels::Device;
use super::sparse::Sparse;
use super::stem::Stem;
use crate::gpu::Stream;
use crate::model::onnx::{FLOAT, Graph, Index, Node, Port};
use crate::model::{Network, rewrite};

/// An output of the engine.
#[derive(Clone, Debug, PartialEq)]
pub struct Output {
    /// The graph's tensor; empty for an engine file.
    pub tensor: String,
    /// One frame's shape, as the graph has it.
    pub shape: Vec<usize>,
    /// A map's channels come last, so that a kernel reads a cell in a few wide loads.
    pub channels_last: bool,
}

impl Output {
    pub fn engine_shape(&self) -> Vec<usize> {
        let mut shape = self.shape.clone();
        shape.rotate_left(self.channels_last.into());
        shape
    }
}

pub struct Plan {
    pub network: Network,
    pub stem: Option<Stem>,
    pub sparse: Option<Sparse>,
    /// The head's outputs that no sparse branch makes, in order, then the maps that those branches start from.
    pub outputs: Vec<Output>,
    half: bool,
}

impl Plan {
    /// With no `device`, TensorRT is given everything.
    pub fn new(network: Network, precision: Precision, device: Option<&Device>) -> Result<Self> {
        let graph = network.graph(network.model.fixed_batch.unwrap_or(1)).map(|(_, graph)| graph);
        let half = precision == Precision::Fp16 && graph.as_ref().is_some_and(|graph| !graph.is_quantised());
        let ours = half && network.model.is_cut();
        let (mut stem, mut sparse) = (None, None);
        // The convolution kernel needs Ampere's tensor-core instructions.
        if let (Some(graph), Some(device)) = (&graph, device.filter(|device| ours && device.gpu.capability >= 80)) {
            let (index, stream) = (Index::new(graph), Stream::new(&device.gpu)?);
            if network.model.channels == 3 && network.size.iter().all(|side| side % 32 == 0) {
                stem = Stem::new(device, &stream, &index, network.size)?;
            }
            sparse = Sparse::new(device, &stream, &index, &network.head)?;
        }

        let branches = sparse.as_ref().map_or(&[][..], |sparse: &Sparse| &sparse.branches);
        let mut outputs = Vec::new();
        for (output, shape) in network.head.shapes.iter().enumerate() {
            if branches.iter().all(|branch| branch.output != output) {
                let tensor = graph.as_ref().map_or(String::new(), |graph| graph.outputs[output].name.clone());
                outputs.push(Output { tensor, shape: shape.clone(), channels_last: ours && shape[0] % CHUNK == 0 });
            }
        }
        for branch in branches {
            let ((tensor, channels), grid) = (branch.features.clone(), &network.head.shapes[branch.output][1..]);
            let output = Output { tensor, shape: [&[channels], grid].concat(), channels_last: true };
            if !outputs.contains(&output) {
                outputs.push(output);
            }
        }
        Ok(Self { network, stem, sparse, outputs, half })
    }

    /// The ONNX file that TensorRT builds for a batch, and the names in it of `self.outputs`.
    pub fn onnx(&self, batch: usize) -> Result<(Vec<u8>, Vec<String>)> {
        let (file, graph) = self.network.graph(batch).context("an engine file has no graph")?;
        let ports = self.outputs.iter().map(|output| Port::new(&output.tensor, FLOAT)).collect();
        let mut graph = match &self.stem {
            None => graph.between(graph.inputs.clone(), ports),
            Some(stem) => {
                let mut graph = graph.between(vec![Port::new(&stem.output, FLOAT)], ports);
                let name = channels_last(&stem.output);
                graph.nodes.insert(0, Node::new("Transpose", &[&name], &stem.output).with_ints("perm", &[0, 3, 1, 2]));
                graph.inputs = vec![Port::with_shape(&name, FLOAT, &[&[batch], &stem.output_shape[..]].concat())];
                graph
            }
        };
        for (port, output) in graph.outputs.iter_mut().zip(&self.outputs).filter(|(_, output)| output.channels_last) {
            port.name = channels_last(&output.tensor);
            graph.nodes.push(Node::new("Transpose", &[&output.tensor], &port.name).with_ints("perm", &[0, 2, 3, 1]));
        }
        if self.half {
            graph = rewrite::to_half(&graph, self.half_tensors(&graph));
        }
        let names = graph.outputs.iter().map(|port| port.name.clone()).collect();
        Ok((file.encode_with(graph), names))
    }

    /// All of a cut graph. Otherwise decoding stays in FP32, since FP16 cannot hold a box's position to the pixel.
    fn half_tensors(&self, graph: &Graph) -> Vec<Port> {
        if self.network.model.is_cut() {
            return graph.outputs.clone();
        }
        graph.nodes.iter().filter(|node| node.op == "Conv").map(|node| Port::new(node.output(), FLOAT)).collect()
    }
}

fn channels_last(tensor: &str) -> String {
    format!("{tensor}/channels-last")
}

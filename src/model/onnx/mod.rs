//! ONNX graphs: reading their parts and making new ones.

mod extent;
mod index;
mod proto;
mod tidy;

use std::collections::HashSet;

pub use extent::{check_extent, check_outline};
use half::f16;
use half::slice::HalfFloatSliceExt;
pub use index::Index;
pub use proto::*;
pub use tidy::tidy;

pub const FLOAT: i32 = 1;
pub const INT32: i32 = 6;
pub const INT64: i32 = 7;
pub const HALF: i32 = 10;

impl Tensor {
    fn new(name: &str, element: i32, dims: &[usize], raw: &[u8]) -> Self {
        let dims = dims.iter().map(|&dim| dim as i64).collect();
        Self { name: name.into(), element, dims, raw: raw.to_vec().into(), ..Self::default() }
    }

    pub fn from_floats(name: &str, dims: &[usize], values: &[f32]) -> Self {
        Self::new(name, FLOAT, dims, bytemuck::cast_slice(values))
    }

    pub fn from_ints(name: &str, values: &[i64]) -> Self {
        Self::new(name, INT64, &[values.len()], bytemuck::cast_slice(values))
    }

    pub fn shape(&self) -> Vec<usize> {
        self.dims.iter().map(|&dim| dim as usize).collect()
    }

    /// How many values the dimensions call for, if that is a number at all.
    pub fn count(&self) -> Option<usize> {
        self.dims.iter().try_fold(1usize, |count, &dim| count.checked_mul(dim.try_into().ok()?))
    }

    /// The values of an FP32 or FP16 tensor that has as many as its dimensions say.
    pub fn floats(&self) -> Option<Vec<f32>> {
        let values = match (self.element, self.raw.is_empty()) {
            (FLOAT, true) => self.float_data.clone(),
            (FLOAT, false) => bytemuck::pod_collect_to_vec(&self.raw),
            (HALF, true) => self.int32_data.iter().map(|&bits| f16::from_bits(bits as u16).to_f32()).collect(),
            (HALF, false) => bytemuck::pod_collect_to_vec::<u8, f16>(&self.raw).to_f32_vec(),
            _ => return None,
        };
        (Some(values.len()) == self.count()).then_some(values)
    }

    pub fn ints(&self) -> Option<Vec<i64>> {
        match (self.element, self.raw.is_empty()) {
            (INT64, true) => Some(self.int64_data.clone()),
            (INT64, false) => Some(bytemuck::pod_collect_to_vec(&self.raw)),
            _ => None,
        }
    }

    /// This floating-point tensor in FP16, under another name.
    pub fn to_half(&self, name: &str) -> Option<Self> {
        let floats = self.floats()?;
        let mut halves = vec![f16::ZERO; floats.len()];
        halves.convert_from_f32_slice(&floats);
        Some(Self::new(name, HALF, &self.shape(), bytemuck::cast_slice(&halves)))
    }
}

impl Node {
    pub fn new(op: &str, inputs: &[&str], output: &str) -> Self {
        let inputs = inputs.iter().map(|&input| input.into()).collect();
        Self { op: op.into(), inputs, outputs: vec![output.into()], name: output.into(), ..Self::default() }
    }

    pub fn with_int(mut self, name: &str, value: i64) -> Self {
        self.attributes.push(Attribute { name: name.into(), int: Some(value), kind: 2, ..Attribute::default() });
        self
    }

    pub fn with_ints(mut self, name: &str, values: &[i64]) -> Self {
        self.attributes.push(Attribute { name: name.into(), ints: values.into(), kind: 7, ..Attribute::default() });
        self
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        Some(self.attribute(name)?.int.unwrap_or(0))
    }

    pub fn ints(&self, name: &str) -> Option<&[i64]> {
        Some(&self.attribute(name)?.ints)
    }

    /// An input's name, which is empty where it is left out.
    pub fn input(&self, position: usize) -> &str {
        self.inputs.get(position).map_or("", String::as_str)
    }

    pub fn output(&self) -> &str {
        self.outputs.first().map_or("", String::as_str)
    }

    /// Every tensor that this node reads, also from inside its branches and loops.
    pub fn reads(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.inputs.iter().map(String::as_str).filter(|name| !name.is_empty()).collect();
        for graph in self.attributes.iter().filter_map(|attribute| attribute.graph.as_deref()) {
            names.extend(graph.nodes.iter().flat_map(Node::reads));
            names.extend(graph.outputs.iter().map(|port| port.name.as_str()));
        }
        names
    }
}

impl Port {
    /// A port whose shape is left to be inferred.
    pub fn new(name: &str, element: i32) -> Self {
        Self { name: name.into(), kind: Some(PortType { tensor: Some(TensorType { element, shape: None }) }) }
    }

    pub fn with_shape(name: &str, element: i32, shape: &[usize]) -> Self {
        let dims = shape.iter().map(|&size| Dim { size: Some(size as i64), symbol: None }).collect();
        let tensor = Some(TensorType { element, shape: Some(Shape { dims }) });
        Self { name: name.into(), kind: Some(PortType { tensor }) }
    }

    fn tensor(&self) -> Option<&TensorType> {
        self.kind.as_ref()?.tensor.as_ref()
    }

    pub fn element(&self) -> i32 {
        self.tensor().map_or(0, |tensor| tensor.element)
    }

    /// The declared dimensions, `None` for each that is dynamic.
    pub fn dims(&self) -> Vec<Option<usize>> {
        let dims = self.tensor().and_then(|tensor| tensor.shape.as_ref()).map_or(&[][..], |shape| &shape.dims);
        dims.iter().map(|dim| dim.size.and_then(|size| size.try_into().ok()).filter(|&size| size > 0)).collect()
    }
}

impl Graph {
    /// The part of this sorted graph that computes `outputs` from `inputs`, which may be any of its tensors.
    pub fn between(&self, inputs: Vec<Port>, outputs: Vec<Port>) -> Self {
        let given: HashSet<&str> = inputs.iter().map(|port| port.name.as_str()).collect();
        let mut needed: HashSet<&str> = outputs.iter().map(|port| port.name.as_str()).collect();
        let mut nodes = Vec::new();
        for node in self.nodes.iter().rev() {
            if node.outputs.iter().any(|name| needed.contains(name.as_str()) && !given.contains(name.as_str())) {
                needed.extend(node.reads());
                nodes.push(node.clone());
            }
        }
        nodes.reverse();
        let constants = self.constants.iter().filter(|tensor| needed.contains(tensor.name.as_str())).cloned().collect();
        Self { nodes, name: "network".into(), constants, inputs, outputs }
    }

    /// This graph without what its outputs do not need.
    pub fn pruned(&self) -> Self {
        self.between(self.inputs.clone(), self.outputs.clone())
    }

    pub fn has_op(&self, op: &str) -> bool {
        self.nodes.iter().any(|node| node.op == op)
    }

    pub fn is_quantised(&self) -> bool {
        ["QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv"].iter().any(|op| self.has_op(op))
    }
}

impl File {
    /// The bytes of a file that holds `graph`, in this file's version of the format.
    pub fn encode_with(&self, graph: Graph) -> Vec<u8> {
        let (opsets, functions) = (self.opsets.clone(), self.functions.clone());
        prost::Message::encode_to_vec(&Self { graph: Some(graph), opsets, functions, metadata: Vec::new(), ..*self })
    }
}

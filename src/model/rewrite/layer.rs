//! A plain convolution and its activation, lifted out of a graph so that a kernel of ours can run it.

use crate::model::onnx::{Index, Node};

/// A 1x1 or 3x3 convolution that is padded to keep its size, with a stride of 1 or 2.
#[derive(Clone, Debug)]
pub struct Layer {
    pub input: String,
    /// After the activation, if there is one.
    pub output: String,
    pub filters: usize,
    pub channels: usize,
    pub side: usize,
    pub stride: usize,
    pub weights: Vec<f32>,
    pub bias: Vec<f32>,
    pub silu: bool,
}

impl Layer {
    pub fn of_conv(index: &Index, conv: &Node) -> Option<Self> {
        let weights = index.constant(conv.input(1)).filter(|_| conv.op == "Conv")?;
        let [filters @ (1..), channels @ (1..), side @ (1 | 3), other_side] = weights.shape()[..] else { return None };
        let all = |name: &str, default: i64, expected: i64| {
            conv.ints(name).unwrap_or(&[default]).iter().all(|&each| each == expected)
        };
        let stride = [1, 2].into_iter().find(|&stride| all("strides", 1, stride))? as usize;
        let pads_itself = conv.attribute("auto_pad").is_some_and(|mode| mode.text.as_deref() != Some(b"NOTSET"));
        let plain = side == other_side && conv.int("group").unwrap_or(1) == 1 && all("dilations", 1, 1);
        if !plain || pads_itself || !all("pads", 0, side as i64 / 2) {
            return None;
        }
        let weights = weights.floats()?;
        let bias = match conv.input(2) {
            "" => vec![0.0; filters],
            name => index.constant(name)?.floats().filter(|bias| bias.len() == filters)?,
        };
        let activated = match index.consumers(conv.output()) {
            [sigmoid, product] if sigmoid.op == "Sigmoid" && product.op == "Mul" => {
                matches!(index.consumers(sigmoid.output()), [only] if std::ptr::eq(*only, *product))
                    .then(|| product.output())
            }
            _ => None,
        };
        let (input, output) = (conv.input(0).into(), activated.unwrap_or(conv.output()).into());
        Some(Self { input, output, filters, channels, side, stride, weights, bias, silu: activated.is_some() })
    }

    /// The layer whose result is `tensor`.
    pub fn making(index: &Index, tensor: &str) -> Option<Self> {
        let last = index.producer(tensor)?;
        let conv = match last.op.as_str() {
            "Mul" => last.inputs.iter().find_map(|name| index.producer(name).filter(|node| node.op == "Conv"))?,
            _ => last,
        };
        Self::of_conv(index, conv).filter(|layer| layer.output == tensor)
    }

    pub fn weight(&self, filter: usize, channel: usize, row: usize, column: usize) -> f32 {
        self.weights[((filter * self.channels + channel) * self.side + row) * self.side + column]
    }
}

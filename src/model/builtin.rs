//! A small network in YOLOv8's layout that finds red, green and blue objects, for the demo and the tests.
//!
//! It marks strongly coloured pixels, and measures from the middle of each cell how far the marks run in the four
//! directions. Every cell near an object's centre is a candidate, and for a rectangle each gives the exact box.

use prost::Message;

use super::onnx::{Entry, FLOAT, File, Graph, Node, Opset, Port, Tensor};

pub const NAMES: [&str; 3] = ["red", "green", "blue"];
const STRIDE: usize = 8;

/// The bytes of an `.onnx` file whose input has this width and height, both multiples of 32.
pub fn onnx(size: [usize; 2]) -> Vec<u8> {
    file(size).encode_to_vec()
}

/// The same, for changing before it is written.
pub fn file([width, height]: [usize; 2]) -> File {
    let mut net = Builder::default();
    // A pixel is marked where one channel exceeds the other two together by half the range.
    let excess: Vec<f32> = (0..9).map(|at| if at % 4 == 0 { 512.0 } else { -512.0 }).collect();
    let excess = net.conv("images", [3, 3, 1, 1], &excess, &[-255.0; 3], &[]);
    let (zero, one) = (net.constant(&[], &[0.0]), net.constant(&[], &[1.0]));
    let colours = net.op("Clip", &[&excess, &zero, &one]);
    let marks = net.conv(&colours, [2, 3, 1, 1], &[1.0; 6], &[0.0; 2], &[]);
    let runs = [0, 1].map(|axis| net.runs(&marks, axis));
    let runs = net.concat(&runs, 1);

    // From the runs left, right, up and down, which all count the middle pixel, to the distances in cells.
    let sides = [1, 0, 0, 0, 0, 0, 1, 0, 0, 1, 0, 0, 0, 0, 0, 1].map(|weight| weight as f32 / STRIDE as f32);
    let own_pixel = -1.0 / STRIDE as f32;
    let distances = net.conv(&runs, [4, 4, 1, 1], &sides, &[own_pixel, own_pixel, 0.0, 0.0], &[]);
    let off_centre = net.off_centre(&runs);
    let rows = net.middle(&colours, 3, 1);
    let features = [net.middle(&rows, 3, 0), off_centre];
    let features = net.concat(&features, 1);
    let weights: Vec<f32> = (0..15)
        .map(|at| {
            if at % 5 >= 3 {
                -20.0
            } else if at % 6 == 0 {
                20.0
            } else {
                0.0
            }
        })
        .collect();
    let logits = net.conv(&features, [3, 5, 1, 1], &weights, &[-17.0; 3], &[]);

    net.finish(&distances, &logits, &NAMES, [width, height])
}

/// Adds nodes to a graph. Each method returns the name of the tensor that it made.
#[derive(Default)]
pub struct Builder {
    pub graph: Graph,
}

impl Builder {
    pub fn constant(&mut self, dims: &[usize], values: &[f32]) -> String {
        let name = format!("constant{}", self.graph.constants.len());
        self.graph.constants.push(Tensor::from_floats(&name, dims, values));
        name
    }

    pub fn op(&mut self, op: &str, inputs: &[&str]) -> String {
        self.op_with(op, inputs, |node| node)
    }

    pub fn op_with(&mut self, op: &str, inputs: &[&str], attributes: impl FnOnce(Node) -> Node) -> String {
        let name = format!("{op}{}", self.graph.nodes.len());
        self.graph.nodes.push(attributes(Node::new(op, inputs, &name)));
        name
    }

    pub fn conv(
        &mut self,
        input: &str,
        dims: [usize; 4],
        weights: &[f32],
        bias: &[f32],
        options: &[(&str, &[i64])],
    ) -> String {
        let (weights, bias) = (self.constant(&dims, weights), self.constant(&dims[..1], bias));
        self.op_with("Conv", &[input, &weights, &bias], |node| {
            let node = node.with_ints("kernel_shape", &[dims[2] as i64, dims[3] as i64]);
            options.iter().fold(node, |node, (name, values)| node.with_ints(name, values))
        })
    }

    pub fn concat(&mut self, inputs: &[String], axis: i64) -> String {
        self.op_with("Concat", &inputs.iter().map(String::as_str).collect::<Vec<_>>(), |node| {
            node.with_int("axis", axis)
        })
    }

    pub fn reshape(&mut self, input: &str, target: &[i64]) -> String {
        let name = format!("{input}/shape");
        self.graph.constants.push(Tensor::from_ints(&name, target));
        self.op("Reshape", &[input, &name])
    }

    /// Takes `taps[channel]` of every `length` pixels along an axis (0 is x) for each channel.
    fn pick(&mut self, input: &str, taps: &[usize], length: usize, axis: usize, options: &[(&str, &[i64])]) -> String {
        let channels = taps.len();
        let mut weights = vec![0.0; channels * channels * length];
        for (channel, tap) in taps.iter().enumerate() {
            weights[(channel * channels + channel) * length + tap] = 1.0;
        }
        let [height, width] = along(axis, length, 1);
        self.conv(input, [channels, channels, height, width], &weights, &vec![0.0; channels], options)
    }

    /// The middle pixel of each cell along an axis.
    fn middle(&mut self, input: &str, channels: usize, axis: usize) -> String {
        self.pick(input, &vec![STRIDE / 2; channels], STRIDE, axis, &[("strides", &along(axis, STRIDE as i64, 1))])
    }

    /// For each cell, how far the marks run backwards and forwards along an axis. Each round doubles the reach.
    fn runs(&mut self, marks: &str, axis: usize) -> String {
        let mut runs = self.middle(marks, 2, 1 - axis);
        for reach in (0..10).map(|round| 1i64 << round) {
            let pads = along(axis, reach, 0).repeat(2);
            let further = self.pick(&runs, &[0, 2], 3, axis, &[("dilations", &along(axis, reach, 1)), ("pads", &pads)]);
            let almost = self.constant(&[], &[(reach - 1) as f32]);
            let beyond = self.op("Sub", &[&runs, &almost]);
            let unbroken = self.op("Relu", &[&beyond]);
            let added = self.op("Mul", &[&unbroken, &further]);
            runs = self.op("Add", &[&runs, &added]);
        }
        self.middle(&runs, 2, axis)
    }

    /// For each axis, 0 in the cells at an object's centre, rising to about 1 at its edge.
    fn off_centre(&mut self, runs: &str) -> String {
        let differences = self.conv(runs, [2, 4, 1, 1], &[1.0, -1.0, 0.0, 0.0, 0.0, 0.0, 1.0, -1.0], &[0.0; 2], &[]);
        let sizes = self.conv(runs, [2, 4, 1, 1], &[1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 1.0], &[1.0; 2], &[]);
        let (offsets, cell) = (self.op("Abs", &[&differences]), self.constant(&[], &[STRIDE as f32]));
        let beyond = self.op("Sub", &[&offsets, &cell]);
        let beyond = self.op("Relu", &[&beyond]);
        self.op("Div", &[&beyond, &sizes])
    }

    /// The file of a network that starts from `images`, and ends in these maps with a stride of 8.
    pub fn finish(mut self, distances: &str, logits: &str, names: &[&str], [width, height]: [usize; 2]) -> File {
        self.decode(distances, logits, names.len(), [width / STRIDE, height / STRIDE]);
        self.graph.inputs = vec![Port::with_shape("images", FLOAT, &[1, 3, height, width])];
        self.graph.outputs =
            vec![Port::with_shape("output0", FLOAT, &[1, 4 + names.len(), width * height / (STRIDE * STRIDE)])];
        self.graph.name = "colours".into();
        let metadata = [("task", "detect".into()), ("stride", "32".into()), ("names", format!("{names:?}"))];
        File {
            ir_version: 8,
            graph: Some(self.graph),
            opsets: vec![Opset { domain: String::new(), version: 17 }],
            metadata: metadata.map(|(key, value)| Entry { key: key.into(), value }).into(),
            functions: Vec::new(),
        }
    }

    /// The table of centres, sizes and scores that a YOLOv8 export ends with.
    fn decode(&mut self, distances: &str, logits: &str, classes: usize, [width, height]: [usize; 2]) {
        let anchors = width * height;
        let (half, whole) = (STRIDE as f32 / 2.0, STRIDE as f32);
        let mixing = [-half, 0.0, half, 0.0, 0.0, -half, 0.0, half, whole, 0.0, whole, 0.0, 0.0, whole, 0.0, whole];
        let centre = |at: usize| {
            [at % width, at % anchors / width].get(at / anchors).map_or(0.0, |&cell| cell as f32 * whole + half)
        };
        let mixing = self.constant(&[4, 4], &mixing);
        let centres = self.constant(&[1, 4, anchors], &(0..4 * anchors).map(centre).collect::<Vec<_>>());
        let (distances, logits) =
            (self.reshape(distances, &[1, 4, -1]), self.reshape(logits, &[1, classes as i64, -1]));
        let offsets = self.op("MatMul", &[&mixing, &distances]);
        let (boxes, scores) = (self.op("Add", &[&offsets, &centres]), self.op("Sigmoid", &[&logits]));
        self.graph.nodes.push(Node::new("Concat", &[&boxes, &scores], "output0").with_int("axis", 1));
    }
}

/// An ONNX pair, which is height first, with `value` on one axis (0 is x).
fn along<T>(axis: usize, value: T, other: T) -> [T; 2] {
    if axis == 0 { [other, value] } else { [value, other] }
}

//! Small ONNX files whose right answers are known.

use std::sync::LazyLock;

use gstyolov8trt::model::builtin::{self, Builder};
use gstyolov8trt::model::onnx::{Entry, FLOAT, File, Node, Opset, Port};
use prost::Message;

use super::rig::{Rig, quoted, to_json};
use super::{Backend, process, scene};

/// The side of most of these models' inputs.
pub const SIDE: usize = 128;
pub type Metadata<'a> = &'a [(&'a str, &'a str)];
/// One frame's shape and values.
pub type Output = (Vec<usize>, Vec<f32>);

/// The properties that run a file on a backend.
pub fn using(file: &File, backend: Backend) -> String {
    format!("model={} backend={backend}", quoted(process::save("model.onnx", file.encode_to_vec())))
}

/// The properties that run the built-in model.
pub fn colours(backend: Backend) -> String {
    static PATH: LazyLock<String> = LazyLock::new(|| quoted(process::save("colours.onnx", builtin::onnx([SIDE; 2]))));
    format!("model={} backend={backend}", *PATH)
}

/// A pipeline that keeps the built-in model's detector ready for others.
pub fn warm(backend: Backend) -> Rig {
    let rig = Rig::playing(&to_json(&colours(backend)));
    scene::assert_finds(&rig.ask(&scene::three()), &scene::THREE);
    rig
}

fn finish(mut net: Builder, [width, height]: [usize; 2], metadata: Metadata) -> File {
    net.graph.inputs = vec![Port::with_shape("images", FLOAT, &[1, 3, height, width])];
    net.graph.name = "test".into();
    File {
        ir_version: 8,
        graph: Some(net.graph),
        opsets: vec![Opset { domain: String::new(), version: 17 }],
        metadata: metadata.iter().map(|&(key, value)| Entry { key: key.into(), value: value.into() }).collect(),
        functions: Vec::new(),
    }
}

fn add_output(net: &mut Builder, varying: &str, (shape, values): &Output) {
    let (name, shape) = (format!("output{}", net.graph.outputs.len()), [&[1], &shape[..]].concat());
    let values = net.constant(&shape, values);
    net.graph.nodes.push(Node::new("Add", &[varying, &values], &name));
    net.graph.outputs.push(Port::with_shape(&name, FLOAT, &shape));
}

/// A model that gives these outputs whatever it sees.
pub fn constant(size: [usize; 2], outputs: &[Output], metadata: Metadata) -> File {
    let mut net = Builder::default();
    let (mean, nothing) =
        (net.op_with("ReduceMean", &["images"], |node| node.with_int("keepdims", 0)), net.constant(&[], &[0.0]));
    let zero = net.op("Mul", &[&mean, &nothing]);
    outputs.iter().for_each(|output| add_output(&mut net, &zero, output));
    finish(net, size, metadata)
}

/// `[anchors, columns]`: these rows, then rows of zeros.
pub fn anchors_first(rows: &[Vec<f32>], anchors: usize) -> Output {
    let mut values = rows.concat();
    values.resize(anchors * rows[0].len(), 0.0);
    (vec![anchors, rows[0].len()], values)
}

/// The transpose of `anchors_first`, as YOLOv8 gives it.
pub fn channels_first(rows: &[Vec<f32>], anchors: usize) -> Output {
    let value = |at: usize| rows.get(at % anchors).map_or(0.0, |row| row[at / anchors]);
    (vec![rows[0].len(), anchors], (0..anchors * rows[0].len()).map(value).collect())
}

/// A box as centre and size, then the other columns.
pub fn row([left, top, right, bottom]: [f32; 4], rest: &[f32]) -> Vec<f32> {
    [&[(left + right) / 2.0, (top + bottom) / 2.0, right - left, bottom - top], rest].concat()
}

/// A detector of one class that always has these candidates.
pub fn boxes(size: [usize; 2], candidates: &[([f32; 4], f32)]) -> File {
    let rows: Vec<_> = candidates.iter().map(|&(edges, score)| row(edges, &[score])).collect();
    constant(size, &[channels_first(&rows, rows.len().max(16))], &[("names", "['thing']")])
}

/// A detector whose three classes score the means of its input's channels.
pub fn meter(side: usize) -> File {
    let mut net = Builder::default();
    let means = net.op("GlobalAveragePool", &["images"]);
    let means = net.reshape(&means, &[1, 1, 3]);
    let choice = |class| row([0.0; 4], &[0, 1, 2].map(|each| f32::from(each == class)));
    let choices = net.constant(&[1, 7, 3], &channels_first(&[0, 1, 2].map(choice), 3).1);
    let scores = net.op("Mul", &[&means, &choices]);
    add_output(&mut net, &scores, &channels_first(&vec![row([4., 4., 12., 12.], &[0.0; 3]); 3], 3));
    finish(net, [side; 2], &[("names", "['first', 'second', 'third']")])
}

/// What a `meter` read, in levels of 255.
pub fn reading(line: &serde_json::Value) -> [f32; 3] {
    let score = |class| scene::detections(line).iter().find(|found| found["class"] == class)?["score"].as_f64();
    [0, 1, 2].map(|class| score(class).unwrap_or(0.0) as f32 * 255.0)
}

/// A segmenter of one class. Each candidate's mask fills its box, or if `true` only the input's middle square.
pub fn segmenter(candidates: &[([f32; 4], bool)]) -> File {
    let weights = |(rank, &(edges, middle)): (usize, &([f32; 4], bool))| {
        row(edges, &[0.9 - 0.01 * rank as f32, f32::from(!middle), f32::from(middle)])
    };
    let (rows, side): (Vec<_>, _) = (candidates.iter().enumerate().map(weights).collect(), SIDE / 4);
    let is_middle = |cell: usize| [cell % side, cell / side].iter().all(|at| (side / 4..side * 3 / 4).contains(at));
    let middle = (0..side * side).map(|cell| if is_middle(cell) { 1.0 } else { -1.0 });
    let prototypes = (vec![2, side, side], std::iter::repeat_n(1.0, side * side).chain(middle).collect());
    constant([SIDE; 2], &[channels_first(&rows, 16), prototypes], &[("names", "['thing']"), ("task", "segment")])
}

pub const POSED: [f32; 4] = [16., 32., 80., 96.];

/// A pose model of two classes that finds one of class 1 at `POSED`, with point `n` at (20 + n, 40 + 2n).
pub fn poser(points: usize, values: usize) -> File {
    let point = |n: usize| [20.0 + n as f32, 40.0 + 2.0 * n as f32, 0.75].into_iter().take(values);
    let columns: Vec<f32> = [0.1, 0.9].into_iter().chain((0..points).flat_map(point)).collect();
    let metadata =
        [("names", "{0: 'cat', 1: 'dog'}"), ("task", "pose"), ("kpt_shape", &format!("[{points}, {values}]"))];
    constant([SIDE; 2], &[channels_first(&[row(POSED, &columns)], 336)], &metadata)
}

/// Centre, size and angle.
pub const ROTATED: [f32; 5] = [64., 60., 40., 20., 0.5];

pub fn rotator() -> File {
    let columns = [&ROTATED[..4], &[0.9], &ROTATED[4..]].concat();
    constant([SIDE; 2], &[channels_first(&[columns], 16)], &[("names", "['ship']"), ("task", "obb")])
}

/// A classifier whose best five are f, b, d, c and a.
pub fn classifier() -> File {
    let metadata = [("names", "['a', 'b', 'c', 'd', 'e', 'f']"), ("task", "classify")];
    constant([32; 2], &[(vec![6], vec![0.04, 0.25, 0.08, 0.12, 0.01, 0.5])], &metadata)
}

/// The built-in model, exported with a batch that cannot be changed.
pub fn fixed_batch(batch: usize) -> File {
    let mut file = builtin::file([SIDE; 2]);
    let graph = file.graph.as_mut().unwrap();
    graph.inputs = vec![Port::with_shape("fixed", FLOAT, &[batch, 3, SIDE, SIDE])];
    graph.outputs = vec![Port::with_shape("output0", FLOAT, &[batch, 7, SIDE * SIDE / 64])];
    // The rewrite leaves the batch alone where it meets an operator that it does not know.
    graph.nodes.splice(..0, [Node::new("Neg", &["fixed"], "negative"), Node::new("Neg", &["negative"], "images")]);
    for tensor in graph.constants.iter_mut().filter(|tensor| tensor.name.ends_with("/shape")) {
        tensor.raw = [&(batch as i64).to_le_bytes(), &tensor.raw[8..]].concat().into();
    }
    file
}

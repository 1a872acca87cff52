//! Model files: reading one, describing it, and rewriting its graph for a stream.

pub mod builtin;
pub mod decode;
mod exported;
mod file;
pub mod head;
pub mod interpreter;
pub mod labels;
pub mod limits;
mod literal;
mod load;
mod metadata;
pub mod onnx;
pub mod rewrite;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
pub use exported::{Layout, shapes_text};
pub use load::{Inspect, Signature};

use self::exported::Hints;
use self::head::{Head, Task};
use self::interpreter::Interpreter;
use self::labels::Names;
use self::onnx::Graph;
use self::rewrite::Cut;

/// The settings that bear on how a file is read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    pub path: PathBuf,
    pub label_file: Option<PathBuf>,
    pub layout: Layout,
    pub anchors: String,
}

/// What a model runs from.
#[expect(clippy::large_enum_variant, reason = "there is one for each model")]
pub enum Program {
    /// The graph is cut where the model has a cut. The file holds its versions.
    Onnx {
        file: onnx::File,
        graph: Graph,
    },
    Engine(Bytes),
}

pub struct Model {
    /// Equal for equal bytes that are read in the same way.
    pub identity: blake3::Hash,
    pub program: Program,
    pub task: Task,
    pub names: Names,
    pub channels: usize,
    /// The exported input's width and height.
    pub size: [u32; 2],
    /// The input's sides may be any multiples of this; `None` if they cannot change.
    pub stride: Option<u32>,
    /// The batch, if it cannot change.
    pub fixed_batch: Option<usize>,
    /// The outputs at the exported size, with the batch.
    pub output_shapes: Vec<Vec<usize>>,
    exported_batch: usize,
    cut: Option<Cut>,
    hints: Hints,
}

impl Model {
    /// Whether the head is cut off and decoded by our own code.
    pub fn is_cut(&self) -> bool {
        self.cut.is_some()
    }

    /// The whole input, with its longer side changed to `longer_side` if that is given.
    pub fn full_input(&self, longer_side: Option<u32>) -> Result<[u32; 2]> {
        let exported = self.size[0].max(self.size[1]);
        let Some(side) = longer_side.filter(|&side| side != exported) else { return Ok(self.size) };
        let stride = self.resizable(&format!("input-size={side}"))?;
        Ok(self.size.map(|each| (each * side).div_ceil(exported).next_multiple_of(stride)))
    }

    /// The stride, or an error about the `setting` that needs one.
    pub fn resizable(&self, setting: &str) -> Result<u32> {
        let [width, height] = self.size;
        self.stride.with_context(|| {
            format!(
                "{setting} needs a model that can be reshaped, and this one runs only at {width}x{height}; remove the \
                 setting, or use a stock or dynamic ONNX export"
            )
        })
    }

    fn input_shape(&self, batch: usize, [width, height]: [u32; 2]) -> [usize; 4] {
        [batch, self.channels, height as usize, width as usize]
    }

    fn reshaped(&self, graph: &Graph, batch: usize, size: [u32; 2]) -> Graph {
        rewrite::reshape(graph, self.input_shape(self.exported_batch, self.size), self.input_shape(batch, size))
    }
}

/// A model at one input size.
pub struct Network {
    pub model: Arc<Model>,
    /// Width and height.
    pub size: [u32; 2],
    pub head: Head,
}

impl Network {
    pub fn new(model: Arc<Model>, size: [u32; 2]) -> Result<Self> {
        check_input(model.input_shape(model.fixed_batch.unwrap_or(1), size))?;
        let head = match (&model.cut, &model.program) {
            (Some(cut), _) => cut.head(size),
            (None, Program::Onnx { file, graph }) if size != model.size => {
                let batch = model.exported_batch;
                let shapes = measure(file, model.reshaped(graph, batch, size), model.input_shape(batch, size))?;
                exported::describe(&shapes, size, &model.hints)?
            }
            (None, _) => exported::describe(&model.output_shapes, size, &model.hints)?,
        };
        exported::check_limits(&head)?;
        Ok(Self { model, size, head })
    }

    pub fn input_shape(&self, batch: usize) -> [usize; 4] {
        self.model.input_shape(batch, self.size)
    }

    /// The FP32 graph for this size and a batch, with the file that holds its versions; `None` for an engine.
    pub fn graph(&self, batch: usize) -> Option<(&onnx::File, Graph)> {
        let Program::Onnx { file, graph } = &self.model.program else { return None };
        Some((file, self.model.reshaped(graph, batch, self.size)))
    }

    /// Refuses an output that is not the size that the head reads.
    pub fn check_output(&self, shape: &[usize], batch: usize, frame_shape: &[usize]) -> Result<()> {
        let expected = [&[batch], frame_shape].concat();
        ensure!(shape == expected, "the network gave an output of shape {shape:?}, not {expected:?}; export it again");
        Ok(())
    }
}

fn check_input(shape: [usize; 4]) -> Result<()> {
    let limit = limits::INPUT_VALUES;
    ensure!(shape.iter().product::<usize>() <= limit, "an input of {shape:?} is over the limit of {limit} values");
    Ok(())
}

/// The shapes of a graph's outputs, found by running it once.
fn measure(file: &onnx::File, graph: Graph, input: [usize; 4]) -> Result<Vec<Vec<usize>>> {
    let outputs = Interpreter::new(file, graph)?.run(&[(&input, &vec![0.5; input.iter().product()])])?;
    Ok(outputs.into_iter().map(|(shape, _)| shape).collect())
}

/// The finite numbers in a list as people type one: with commas or spaces, in brackets or not.
pub fn numbers(text: &str) -> Result<Vec<f32>> {
    let words =
        text.split(|next: char| next.is_whitespace() || ",[]()<>".contains(next)).filter(|word| !word.is_empty());
    let number = |word: &str| word.parse().ok().filter(|number: &f32| number.is_finite());
    words.map(|word| number(word).with_context(|| format!("{word:?} is not a number"))).collect()
}

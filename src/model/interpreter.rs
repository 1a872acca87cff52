//! Runs an ONNX graph on the CPU.

use anyhow::{Context, Result, anyhow, bail};

use super::onnx::{File, Graph};

/// A tensor's shape and values.
pub type Array = (Vec<usize>, Vec<f32>);

pub struct Interpreter(rten::Model);

impl Interpreter {
    pub fn new(file: &File, graph: Graph) -> Result<Self> {
        let bytes = file.encode_with(graph);
        // rten's shape inference overflows on absurd dimensions.
        let model =
            std::panic::catch_unwind(|| rten::ModelOptions::with_all_ops().prepack_weights(true).load(bytes))
                .map_err(|_| anyhow!("the CPU backend cannot load this graph, which looks damaged; export it again"))?;
        model.map(Self).map_err(|error| anyhow!("the CPU backend cannot load this graph: {error}"))
    }

    /// Takes and gives tensors in the order of the graph's ports.
    pub fn run(&self, inputs: &[(&[usize], &[f32])]) -> Result<Vec<Array>> {
        let views = inputs.iter().map(|&(shape, values)| rten::ValueView::from_shape(shape, values).map(Into::into));
        let views = views.collect::<Result<Vec<_>, _>>().context("an input does not fill its shape")?;
        let outputs = self.0.run(self.0.input_ids().iter().copied().zip(views).collect(), self.0.output_ids(), None);
        let outputs = outputs.map_err(|error| anyhow!("the CPU backend cannot run this graph: {error}"))?;
        outputs.into_iter().map(into_array).collect()
    }
}

fn into_array(value: rten::Value) -> Result<Array> {
    use rten_tensor::Layout;
    match value {
        rten::Value::FloatTensor(tensor) => Ok((tensor.shape().to_vec(), tensor.into_data())),
        _ => bail!("an output is not floating-point"),
    }
}

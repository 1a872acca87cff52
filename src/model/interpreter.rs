//! Runs an ONNX graph on the CPU.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::limits;
use super::onnx::{File, Graph, Index, Tensor};
use super::rewrite::without_integer_products;

/// A tensor's shape and values.
pub type Array = (Vec<usize>, Vec<f32>);

pub struct Interpreter(rten::Model);

impl Interpreter {
    pub fn new(file: &File, graph: Graph) -> Result<Self> {
        // rten makes these as it loads, so they cannot wait for the shapes that it infers.
        let index = Index::new(&graph);
        for node in &graph.nodes {
            let shape = match node.op.as_str() {
                "ConstantOfShape" => index.constant(node.input(0)),
                "Expand" | "Tile" => index.constant(node.input(1)),
                _ => None,
            };
            let sizes = shape.and_then(Tensor::ints).unwrap_or_default();
            check_size(node.output(), sizes.into_iter().filter_map(|size| size.try_into().ok()).collect())?;
        }
        let tensors: Vec<String> = graph.nodes.iter().flat_map(|node| node.outputs.clone()).collect();
        let bytes = file.encode_with(without_integer_products(graph));
        // rten's shape inference overflows on absurd dimensions.
        let model =
            std::panic::catch_unwind(|| rten::ModelOptions::with_all_ops().prepack_weights(true).load(bytes))
                .map_err(|_| anyhow!("the CPU backend cannot load this graph, which looks damaged; export it again"))?;
        let model = model.map_err(|error| anyhow!("the CPU backend cannot load this graph: {error}"))?;
        for name in tensors {
            let shape = model.find_node(&name).and_then(|node| model.node_info(node)?.shape()).unwrap_or_default();
            let fixed = |side| if let rten::Dimension::Fixed(size) = side { Some(size) } else { None };
            check_size(&name, shape.into_iter().filter_map(fixed).collect())?;
        }
        Ok(Self(model))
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

fn check_size(name: &str, shape: Vec<usize>) -> Result<()> {
    let limit = limits::TENSOR_VALUES;
    ensure!(
        shape.iter().copied().fold(1, usize::saturating_mul) <= limit,
        "the tensor {name:?} of {shape:?} is over the CPU's limit of {limit} values; use a smaller input or batch"
    );
    Ok(())
}

fn into_array(value: rten::Value) -> Result<Array> {
    use rten_tensor::Layout;
    match value {
        rten::Value::FloatTensor(tensor) => Ok((tensor.shape().to_vec(), tensor.into_data())),
        _ => bail!("an output is not floating-point"),
    }
}

//! Finds the first layers of a graph that `kernels/conv.cu` runs faster than TensorRT, and places their maps.

use std::collections::{HashMap, HashSet};

use super::conv::GROUP;
use crate::model::onnx::{Index, Node, Tensor};
use crate::model::rewrite::Layer;

/// TensorRT's kernels are as good as ours once a 3x3 convolution has more inputs than this.
const THIN_CHANNELS: usize = 32;
const MOST_FILTERS: usize = 128;
const MOST_CHANNELS: usize = 256;
const MOST_LAYERS: usize = 32;

/// A channel of a map. Map 0 is the picture, and map n is the result of layer n - 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Channel {
    pub map: usize,
    pub index: usize,
}

pub struct Step {
    pub layer: Layer,
    pub inputs: Vec<Channel>,
    /// The first of the channels that are added to the result.
    pub residual: Option<Channel>,
}

/// The steps up to the last point at which one layer's result is all that the rest of the graph needs.
pub fn find(index: &Index) -> Vec<Step> {
    let picture = (0..3).map(|index| Channel { map: 0, index }).collect();
    let mut tensors: HashMap<String, Vec<Channel>> = HashMap::from([(index.graph.inputs[0].name.clone(), picture)]);
    let (mut steps, mut complete, mut done) = (Vec::new(), 0, HashSet::new());
    for node in index.graph.nodes.iter().filter(|node| index.has_pixels(node.output())) {
        if done.contains(node.output()) {
            continue;
        }
        let inputs = || node.inputs.iter().map(|name| tensors.get(name).cloned()).collect::<Option<Vec<_>>>();
        let results = match node.op.as_str() {
            "Conv" if steps.len() < MOST_LAYERS => step(index, node, &tensors, steps.is_empty()).map(|(step, name)| {
                done.extend(
                    index.consumers(node.output()).iter().filter(|_| step.layer.silu).map(|node| node.output()),
                );
                done.extend(index.producer(&name).map(Node::output));
                let channels = (0..step.layer.filters).map(|index| Channel { map: steps.len() + 1, index }).collect();
                steps.push(step);
                vec![(name, channels)]
            }),
            "Concat" if node.int("axis") == Some(1) => {
                inputs().map(|parts| vec![(node.output().into(), parts.concat())])
            }
            "Split" if node.int("axis") == Some(1) => {
                tensors.get(node.input(0)).and_then(|whole| split(index, node, whole))
            }
            _ => None,
        };
        let Some(results) = results else { break };
        done.insert(node.output());
        tensors.extend(results);
        let is_output = |name: &str| index.graph.outputs.iter().any(|port| port.name == name);
        if tensors.keys().any(|name| is_output(name)) {
            break;
        }
        let mut needed =
            tensors.keys().filter(|name| index.consumers(name).iter().any(|node| !done.contains(node.output())));
        if let (Some(only), None, Some(last)) = (needed.next(), needed.next(), steps.last())
            && *only == last.layer.output
            && last.layer.filters.is_multiple_of(GROUP)
        {
            complete = steps.len();
        }
    }
    steps.truncate(complete);
    steps
}

/// A convolution with its activation and the addition after it, and the name of their result.
fn step(index: &Index, conv: &Node, tensors: &HashMap<String, Vec<Channel>>, is_first: bool) -> Option<(Step, String)> {
    let layer = Layer::of_conv(index, conv)?;
    let inputs = tensors.get(&layer.input).filter(|inputs| inputs.len() == layer.channels)?.clone();
    let most_channels = if layer.side == 3 { THIN_CHANNELS } else { MOST_CHANNELS };
    // The picture's pixels lie in pairs, which suits only a stride of 2.
    let readable =
        if is_first { layer.side == 3 && layer.stride == 2 } else { inputs.iter().all(|channel| channel.map > 0) };
    if !readable || layer.channels > most_channels || layer.filters > MOST_FILTERS {
        return None;
    }
    index.stride(&layer.output).filter(|&stride| stride <= 32)?;
    let (mut name, mut residual) = (layer.output.clone(), None);
    if let [sum] = index.consumers(&layer.output)
        && sum.op == "Add"
    {
        let other = sum.inputs.iter().find(|&name| *name != layer.output)?;
        let added = tensors.get(other).filter(|_| index.stride(other) == index.stride(&layer.output))?;
        let first = *added.first().filter(|first| first.map > 0 && first.index.is_multiple_of(GROUP))?;
        let whole = (0..layer.filters).map(|offset| Channel { index: first.index + offset, ..first });
        whole.eq(added.iter().copied()).then_some(())?;
        (name, residual) = (sum.output().into(), Some(first));
    }
    Some((Step { layer, inputs, residual }, name))
}

fn split(index: &Index, node: &Node, whole: &[Channel]) -> Option<Vec<(String, Vec<Channel>)>> {
    let sizes = match (node.ints("split"), node.input(1)) {
        (Some(sizes), _) => sizes.to_vec(),
        (None, "") => vec![(whole.len() / node.outputs.len()) as i64; node.outputs.len()],
        (None, sizes) => index.constant(sizes).and_then(Tensor::ints)?,
    };
    let mut rest = whole;
    let parts = node
        .outputs
        .iter()
        .zip(sizes)
        .map(|(name, size)| Some((name.clone(), rest.split_off(..usize::try_from(size).ok()?)?.to_vec())));
    parts.collect::<Option<_>>().filter(|_| rest.is_empty())
}

/// An offset for each map of these sizes, sharing memory between maps that are not needed at once, and the total.
pub fn place(steps: &[Step], sizes: &[usize]) -> (Vec<usize>, usize) {
    let reads = |step: &Step, map: usize| step.inputs.iter().chain(&step.residual).any(|channel| channel.map == map);
    let mut offsets: Vec<usize> = Vec::new();
    for (map, size) in sizes.iter().enumerate() {
        let is_needed = |earlier: &usize| steps[map.saturating_sub(1)..].iter().any(|step| reads(step, *earlier));
        let mut taken: Vec<(usize, usize)> =
            (0..map).filter(is_needed).map(|earlier| (offsets[earlier], sizes[earlier])).collect();
        taken.sort_unstable();
        offsets.push(
            taken
                .iter()
                .fold(0, |offset, &(start, length)| if offset + size <= start { offset } else { start + length }),
        );
    }
    let total = offsets.iter().zip(sizes).map(|(offset, size)| offset + size).max().unwrap_or(0);
    (offsets, total)
}

//! Takes the integer products of a dynamically quantised graph in floating point.
//!
//! On a CPU without VNNI, rten's 8-bit products saturate and give other answers.

use crate::model::onnx::{FLOAT, Graph, INT32, Node, Tensor};

pub fn without_integer_products(mut graph: Graph) -> Graph {
    for node in std::mem::take(&mut graph.nodes) {
        let Some(op) = node.op.strip_suffix("Integer").filter(|op| ["Conv", "MatMul"].contains(op)) else {
            graph.nodes.push(node);
            continue;
        };
        let mut add = |step: Node| {
            let output = step.output().to_owned();
            graph.nodes.push(step);
            output
        };
        let inputs = [0, 1].map(|side| {
            let name = |what: &str| format!("{}/{side}/{what}", node.output());
            let cast = |input: &str, what: &str| Node::new("Cast", &[input], &name(what)).with_int("to", FLOAT.into());
            let values = add(cast(node.input(side), "float"));
            if node.input(2 + side).is_empty() {
                return values;
            }
            // A vector of zero points has one for each filter of a convolution, or each row of the left matrix.
            let shape: &[i64] = match (op, side) {
                ("Conv", 1) => &[-1, 1, 1, 1],
                ("MatMul", 0) => &[-1, 1],
                _ => &[-1],
            };
            graph.constants.push(Tensor::from_ints(&name("shape"), shape));
            let zero = add(cast(node.input(2 + side), "zero"));
            let zero = add(Node::new("Reshape", &[&zero, &name("shape")], &name("zeros")));
            add(Node::new("Sub", &[&values, &zero], &name("centred")))
        });
        let product = Node::new(op, &[&inputs[0], &inputs[1]], &format!("{}/float", node.output()));
        let product = add(Node { attributes: node.attributes.clone(), ..product });
        add(Node::new("Cast", &[&product], node.output()).with_int("to", INT32.into()));
    }
    graph
}

#[cfg(test)]
mod tests {
    use crate::model::builtin::{self, Builder};
    use crate::model::interpreter::Interpreter;
    use crate::model::onnx::{FLOAT, Port, Tensor};

    #[test]
    fn products_of_the_largest_values_are_exact() {
        const UINT8: i32 = 2;
        const INT8: i32 = 3;
        for (op, weight_dims, expected) in [
            ("ConvInteger", vec![2, 4, 1, 1], [[4 * 250 * 127; 16], [4 * 250 * 100; 16]].concat()),
            ("MatMulInteger", vec![4, 2], [4 * 250 * 127, 4 * 250 * 100].repeat(16)),
        ] {
            let mut net = Builder::default();
            let mut bytes = |name: &str, element, dims: Vec<i64>, raw: Vec<u8>| {
                net.graph.constants.push(Tensor {
                    name: name.into(),
                    element,
                    dims,
                    raw: raw.into(),
                    ..Tensor::default()
                });
            };
            bytes("weights", INT8, weight_dims, vec![127; 8]);
            bytes("input zero", UINT8, vec![], vec![5]);
            bytes("weight zeros", INT8, vec![2], vec![0, 27]);
            let levels = net.op_with("Cast", &["input"], |node| node.with_int("to", UINT8.into()));
            let product = net.op_with(op, &[&levels, "weights", "input zero", "weight zeros"], |node| {
                if op == "ConvInteger" { node.with_ints("kernel_shape", &[1, 1]) } else { node }
            });
            let output = net.op_with("Cast", &[&product], |node| node.with_int("to", FLOAT.into()));
            net.graph.inputs.push(Port::with_shape("input", FLOAT, &[1, 4, 4, 4]));
            net.graph.outputs.push(Port::new(&output, FLOAT));
            let interpreter = Interpreter::new(&builtin::file([32; 2]), net.graph).unwrap();
            let values = interpreter.run(&[(&[1, 4, 4, 4], &[255.0; 64])]).unwrap().remove(0).1;
            assert_eq!(values.iter().map(|&value| value as i32).collect::<Vec<_>>(), expected, "{op}");
        }
    }
}

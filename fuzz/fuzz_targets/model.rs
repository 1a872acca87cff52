//! Any bytes as a model file: its metadata, the engine prefix, and the graph's rewrite.
#![no_main]

use std::sync::Arc;

use gstyolov8trt::model::{Model, Network, Options, Signature, rewrite};

// libFuzzer's hook aborts even on a panic that is caught, as rten's are. One that is not caught aborts without it.
libfuzzer_sys::fuzz_target!(init: drop(std::panic::take_hook()), |bytes: &[u8]| {
    let inspect = |_: &[u8], _| Ok(Signature { input: vec![1, 3, 64, 64], outputs: vec![vec![1, 7, 84]] });
    let Ok(model) = Model::from_bytes(bytes.to_vec().into(), &Options::default(), &inspect) else { return };
    let size = model.full_input(Some(96)).unwrap_or(model.size);
    let Ok(network) = Network::new(Arc::new(model), size) else { return };
    assert_eq!(network.model.task, network.head.task);
    if let Some((file, graph)) = network.graph(network.model.fixed_batch.unwrap_or(2)) {
        file.encode_with(rewrite::to_half(&graph, graph.outputs.clone()));
    }
});

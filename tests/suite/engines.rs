//! TensorRT as far as it goes with no GPU.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use gstyolov8trt::backend::tensorrt::plan::Plan;
use gstyolov8trt::backend::tensorrt::{self, Library, Precision, engine};
use gstyolov8trt::model::{Model, Network, Options, builtin};

use crate::support::{Need, Suite, data};

pub fn add(suite: &mut Suite) {
    suite
        .test("engines::all_three_shims_are_built", &[], || assert!(tensorrt::shims().iter().all(|(_, built)| *built)));
    suite.test("engines::rtx_builds_the_builtin_model", &[Need::Rtx], || {
        let plan = build(builtin::onnx([320, 320]), "");
        let error =
            Model::from_bytes(plan.into(), &Options::default(), &|_, _| anyhow::bail!("taken for an engine")).err();
        assert_eq!(error.unwrap().to_string(), "taken for an engine");
    });
    for name in ["yolov8n-nms", "yolov8n-opset12-nosimplify", "yolov8n-seg", "yolo26n", "yolo26n-cls", "yolo-fastest"] {
        suite.test(&format!("reference::rtx_builds::{name}"), &[Need::Rtx, Need::Data], move || {
            let anchors = if name == "yolo-fastest" { crate::reference::FASTEST_ANCHORS } else { "" };
            assert!(build(std::fs::read(data::model(name)).unwrap(), anchors).len() > 500_000);
        });
    }
    suite.test("engines::rtx_says_why_it_cannot_build", &[Need::Rtx], || {
        let mut file = builtin::file([64, 64]);
        let mut graph = file.graph.take().unwrap();
        graph.nodes[1].op = "NoSuchOperator".into();
        let built = engine::build(Library::get().unwrap(), None, &file.encode_with(graph), &AtomicBool::new(false));
        assert!(built.unwrap_err().to_string().contains("NoSuchOperator"));
    });
    let lean = Library::get().is_ok_and(|library| library.check_builder().is_err());
    suite.test("engines::a_lean_runtime_loads_and_refuses_what_is_no_engine", &[Need::Other(lean)], || {
        let library = Library::get().unwrap();
        assert!(library.check_builder().unwrap_err().to_string().contains("only engine files"));
        let refusal = engine::check_plan(library, &[7; 4096]).unwrap_err().to_string();
        // The words after the colon are the runtime's own, and came through the shim's logger.
        assert!(
            refusal.split_once("could not load the engine: ").is_some_and(|(_, cause)| !cause.is_empty()),
            "{refusal}"
        );
    });
}

/// An engine for a batch of 4 at another shape, where the model allows one.
fn build(onnx: Vec<u8>, anchors: &str) -> Vec<u8> {
    let options = Options { anchors: anchors.into(), ..Options::default() };
    let model = Arc::new(Model::from_bytes(onnx.into(), &options, &|_, _| unreachable!()).unwrap());
    let size = if model.stride.is_some() { [320, 192] } else { model.size };
    let plan = Plan::new(Network::new(model, size).unwrap(), Precision::Fp16, None).unwrap();
    engine::build(Library::get().unwrap(), None, &plan.onnx(4).unwrap().0, &AtomicBool::new(false)).unwrap()
}

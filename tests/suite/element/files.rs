//! Model and label files as people really have them, and those past a limit.

use std::path::Path;

use gstyolov8trt::model::onnx::{FLOAT, Graph, Node, Port, Tensor};
use gstyolov8trt::model::{builtin, limits};

use crate::support::models::{self, colours, using};
use crate::support::rig::{Rig, detect, parse_line, quoted, refusal, to_json};
use crate::support::scene::{self, THREE};
use crate::support::{Backend, Suite, assert_mentions, process, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite.both():
        what_is_no_model_is_named_with_the_remedy, a_model_that_fails_to_run_fails_each_stream_and_publishes_nothing,
        a_file_that_is_replaced_is_read_again, labels_are_exact_however_saved, too_few_labels_give_both_counts,
    );
    tests!(suite.once():
        absurd_numbers_in_a_graph_are_an_error,
        what_is_past_a_limit_is_refused_in_little_memory, an_engine_file_cannot_run_on_the_cpu,
    );
}

fn what_is_no_model_is_named_with_the_remedy(backend: Backend) {
    let whole = builtin::onnx([128; 2]);
    for (path, remedy) in [
        (process::save("empty.onnx", ""), "yolo export"),
        (process::save("truncated.onnx", &whole[..whole.len() / 2]), "download it again"),
        (process::save("page.onnx", "<!DOCTYPE html><title>Not found</title>"), "download it again"),
        (process::save("yolov8n.pt", b"PK\x03\x04\0\0\x08\x08"), "yolo export model=FILE.pt format=onnx"),
        (process::save("cut.engine", b"ftrt\0\0\0\0"), "ONNX file"),
        (process::folder().join("missing.onnx"), "no such file"),
        (process::folder(), "folder"),
    ] {
        let error = refusal(&format!("model={} backend={backend}", quoted(&path)), scene::three());
        assert_mentions(&error, &[path.to_str().unwrap(), remedy]);
    }
}

fn absurd_numbers_in_a_graph_are_an_error() {
    for number in [i64::MIN, 1 << 40, i64::MAX] {
        let mut file = builtin::file([128; 2]);
        let target = file.graph.as_mut().unwrap().constants.iter_mut().rfind(|tensor| tensor.ints().is_some()).unwrap();
        *target = Tensor::from_ints(&target.name, &[1, number, -1]);
        assert_mentions(&refusal(&using(&file, Backend::Cpu), scene::three()), &["the CPU backend cannot"]);
    }
}

fn an_engine_file_cannot_run_on_the_cpu() {
    let path = process::save("model.engine", [&2u32.to_le_bytes()[..], b"{}ftrt"].concat());
    assert_mentions(&refusal(&format!("model={} backend=cpu", quoted(path)), scene::three()), &["NVIDIA GPU", "ONNX"]);
}

/// The properties for a model of constant boxes with something changed about its graph.
fn altered(backend: Backend, change: impl FnOnce(&mut Graph)) -> String {
    let mut file = models::boxes([128; 2], &[([0.0; 4], 0.0)]);
    file.metadata.clear();
    change(file.graph.as_mut().unwrap());
    using(&file, backend)
}

fn a_model_that_fails_to_run_fails_each_stream_and_publishes_nothing(backend: Backend) {
    let model = altered(backend, |graph| graph.outputs = vec![Port::with_shape("output0", FLOAT, &[1, 5, 336])]);
    let rigs = [(); 3].map(|()| Rig::playing(&to_json(&model)));
    rigs.iter().for_each(|rig| rig.feed((0..20).map(scene::numbered)));
    for rig in &rigs {
        assert_mentions(&rig.error(), &["336", "export it again"]);
        assert_eq!(rig.stat::<u64>("frames"), 0);
    }
}

fn a_file_that_is_replaced_is_read_again(backend: Backend) {
    let path = process::save("model.onnx", builtin::onnx([128; 2]));
    let properties = format!("model={} backend={backend}", quoted(&path));
    let running = Rig::playing(&to_json(&properties));
    std::fs::write(&path, prost::Message::encode_to_vec(&models::rotator())).unwrap();
    assert_eq!(scene::detections(&detect(&properties, [scene::three()])[0])[0]["label"], "ship");
    scene::assert_finds(&running.ask(&scene::three()), &THREE);
}

fn labelled(backend: Backend, file: &Path) -> String {
    format!("{} label-file={}", colours(backend), quoted(file))
}

fn labels_are_exact_however_saved(backend: Backend) {
    let names = ["交通 信号", "say \"hi\", \\ok", "<b>&amp;</b> %s"];
    for text in [names.join("\n"), format!("\u{feff}{}\r\n\r\n", names.join("\r\n"))] {
        let properties = format!("{} meta=roi", labelled(backend, &process::save("labels.txt", text)));
        let rig = Rig::playing(&format!("{} y.overlay ! appsink name=out", to_json(&properties)));
        rig.push(&scene::three());
        let (line, drawn) = (parse_line(&rig.pull("json").unwrap()), rig.pull("out").unwrap());
        scene::assert_finds(&line, &THREE);
        let regions = drawn.buffer().unwrap().iter_meta::<gst_video::VideoRegionOfInterestMeta>();
        for ((written, attached), region) in
            scene::detections(&line).iter().zip(scene::result(&drawn).detections).zip(regions)
        {
            let name = names[attached.class as usize];
            assert_eq!([written["label"].as_str().unwrap(), &attached.label, region.roi_type()], [name; 3]);
        }
        gst::prelude::ObjectExt::set_property(&rig.detector(), "classes", format!("{},{}", names[1], names[0]));
        scene::assert_finds(&rig.ask(&scene::three()), &THREE[..2]);
    }
}

fn too_few_labels_give_both_counts(backend: Backend) {
    let error = refusal(&labelled(backend, &process::save("labels.txt", "one\ntwo\n")), scene::three());
    assert_mentions(&error, &["3 classes", "2 names", "labels.txt"]);
}

fn what_is_past_a_limit_is_refused_in_little_memory() {
    process::alone(|| {
        process::limit(libc::RLIMIT_DATA, 768 << 20);
        let sparse = |size: u64| {
            let path = process::folder().join("large");
            std::fs::File::create(&path).and_then(|file| file.set_len(size)).unwrap();
            path
        };
        let input = |shape: [usize; 4]| {
            altered(Backend::Cpu, |graph| graph.inputs = vec![Port::with_shape("images", FLOAT, &shape)])
        };
        let output = |shape: [usize; 3]| {
            let model = altered(Backend::Cpu, |graph| graph.outputs = vec![Port::with_shape("output0", FLOAT, &shape)]);
            format!("{model} layout=channels-first")
        };
        let chain = |length: usize| {
            let link = |at: usize| Node::new("Relu", &[&format!("link{at}")], &format!("link{}", at + 1));
            altered(Backend::Cpu, |graph| {
                graph.nodes.push(Node::new("Relu", &["output0"], "link0"));
                graph.nodes.extend((0..length).map(link));
                graph.outputs[0].name = format!("link{length}");
            })
        };
        // Only the mean of the large tensor reaches the output.
        let inner = |op: &str, inputs: &[&str], constant: Tensor| {
            altered(Backend::Cpu, |graph| {
                let mean = Node::new("ReduceMean", &["large"], "mean").with_int("keepdims", 0);
                graph.constants.push(constant);
                graph.nodes.extend([
                    Node::new(op, inputs, "large"),
                    mean,
                    Node::new("Add", &["output0", "mean"], "sum"),
                ]);
                graph.outputs[0].name = "sum".into();
            })
        };
        let sizes = Tensor::from_ints("sizes", &[1, 3, 1 << 16, 1 << 16]);
        let scales = Tensor::from_floats("scales", &[4], &[1.0, 1.0, 1024.0, 1024.0]);
        assert_eq!(detect(&chain(limits::DEPTH - 20), [scene::three()]).len(), 1);
        let wide = altered(Backend::Cpu, |graph| graph.nodes.resize(limits::NODES + 1, Node::default()));
        for (properties, limit) in [
            (format!("model={} backend=cpu", quoted(sparse(limits::MODEL_BYTES + 1))), limits::MODEL_BYTES as usize),
            (labelled(Backend::Cpu, &sparse(limits::LABEL_FILE_BYTES + 1)), limits::LABEL_FILE_BYTES as usize),
            (wide, limits::NODES),
            (inner("ConstantOfShape", &["sizes"], sizes.clone()), limits::TENSOR_VALUES),
            (inner("Resize", &["images", "", "", "sizes"], sizes), limits::TENSOR_VALUES),
            (inner("Resize", &["images", "", "scales"], scales), limits::TENSOR_VALUES),
            (chain(limits::DEPTH), limits::DEPTH),
            (input([limits::BATCH, 3, 4096, 4096]), limits::INPUT_VALUES),
            (input([1, 3, 32, limits::INPUT_SIDE as usize + 1]), limits::INPUT_SIDE as usize),
            (input([limits::BATCH + 1, 3, 32, 32]), limits::BATCH),
            (output([1, 5 + limits::CLASSES, 16]), limits::CLASSES),
            (output([1, 5, 1 << 40]), limits::OUTPUT_VALUES),
            (using(&models::poser(limits::EXTRAS / 2 + 1, 2), Backend::Cpu), limits::EXTRAS),
        ] {
            assert_mentions(&refusal(&properties, scene::three()), &[&limit.to_string()]);
        }
        let wide = scene::frame([gstyolov8trt::frame::MAX_SIDE + 1, 1], &[]);
        assert_mentions(&refusal(&colours(Backend::Cpu), wide), &["16385x1", "16384"]);
    });
}

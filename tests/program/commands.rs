//! The flags, and the subcommands other than `run`.

use std::fs;

use gst::prelude::*;
use gstyolov8trt::element::detector::Yolov8Trt;
use libtest_mimic::Trial;

use crate::support::Scratch;
use crate::trials;

pub fn all() -> Vec<Trial> {
    let mut all = trials!(true =>
        every_property_is_a_flag,
        a_bad_value_is_refused_with_the_right_ones,
        inspect_describes_a_model_without_tensorrt,
        build_refuses_the_cpu_and_a_bad_size,
        doctor_gives_the_remedy_for_missing_plugins,
        sample_model_keeps_another_file,
    );
    all.extend(trials!(!cfg!(feature = "rtsp") => a_build_without_the_server_says_how_to_get_it));
    all
}

fn every_property_is_a_flag(scratch: &Scratch) {
    let help = scratch.start(scratch.program(&["run", "--help"])).succeeds().output();
    let specs = glib::Object::new::<Yolov8Trt>().list_properties();
    for name in specs.iter().map(|spec| spec.name()).filter(|name| !["name", "parent", "stats"].contains(name)) {
        assert!(help.contains(&format!("--{name}")), "{name}");
    }
    assert!(help.contains("[default: 0.7]") && help.contains("{number}"), "{help}");
}

fn a_bad_value_is_refused_with_the_right_ones(scratch: &Scratch) {
    for (flag, words) in [
        ("--conf-threshold 25", "from 0 to 1"),
        ("--conf-threshold nan", "from 0 to 1"),
        ("--max-detections -1", "from 1 to"),
        ("--tracker sort", "bytetrack"),
        ("--draw boxes+lables", "boxes+labels+masks+keypoints"),
        ("--agnostic-nms=maybe", "true or false"),
        ("--classes purple", "green"),
    ] {
        scratch.run(&format!("in.mp4 {flag}")).fails_with(words);
    }
}

fn inspect_describes_a_model_without_tensorrt(scratch: &Scratch) {
    let text = scratch.start(scratch.program(&["inspect", "model.onnx", "--backend", "tensorrt"])).succeeds().output();
    assert!(["detection", "640x640", "rewrite", "2  blue"].iter().all(|words| text.contains(words)), "{text}");
    scratch.start(scratch.program(&["inspect", "absent.onnx"])).fails_with("absent.onnx");
}

fn build_refuses_the_cpu_and_a_bad_size(scratch: &Scratch) {
    scratch.start(scratch.program(&["build", "model.onnx", "--backend", "cpu"])).fails_with("NVIDIA GPU");
    scratch.start(scratch.program(&["build", "model.onnx", "--frame-size", "1920x0"])).fails_with("1920x1080");
}

fn doctor_gives_the_remedy_for_missing_plugins(scratch: &Scratch) {
    let mut doctor = scratch.program(&["doctor"]);
    for variable in ["GST_PLUGIN_SYSTEM_PATH_1_0", "GST_PLUGIN_PATH_1_0", "GST_REGISTRY_1_0"] {
        doctor.env(variable, scratch.path(variable));
    }
    let mut doctor = scratch.start(doctor);
    assert_eq!(doctor.wait().code(), Some(1));
    assert!(doctor.output().contains("install gstreamer1.0-plugins-base for uridecodebin"), "{}", doctor.output());
}

fn sample_model_keeps_another_file(scratch: &Scratch) {
    scratch.start(scratch.program(&["sample-model", "model.onnx"])).succeeds();
    fs::write(scratch.path("mine.onnx"), "mine").unwrap();
    scratch.start(scratch.program(&["sample-model", "mine.onnx"])).fails_with("--overwrite");
    assert_eq!(fs::read(scratch.path("mine.onnx")).unwrap(), b"mine");
}

fn a_build_without_the_server_says_how_to_get_it(scratch: &Scratch) {
    scratch.run("in.mp4 --rtsp 0").fails_with("--features rtsp");
}

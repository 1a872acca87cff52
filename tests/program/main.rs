//! The `yolov8trt` program, run as its users run it: on the CPU, with the built-in model, and on loopback only.

mod checks;
mod commands;
mod files;
mod rtsp;
mod support;

use std::process::Command;

use libtest_mimic::{Arguments, Trial};

/// Trials named after their functions, each given a scratch folder, and ignored unless they can run.
macro_rules! trials {
    ($can_run:expr => $($test:ident),* $(,)?) => {
        vec![$(crate::trial(concat!(module_path!(), "::", stringify!($test)), $test, $can_run)),*]
    };
}
use trials;

fn trial(name: &str, test: fn(&support::Scratch), can_run: bool) -> Trial {
    let run = move || {
        test(&support::Scratch::new());
        Ok(())
    };
    Trial::test(name.trim_start_matches("program::"), run).with_ignored_flag(!can_run)
}

fn has_elements(names: &str) -> bool {
    names.split(' ').all(|name| gst::ElementFactory::find(name).is_some())
}

fn has_codecs() -> bool {
    has_elements("x264enc avdec_h264 h264parse mp4mux videobox")
}

fn has_program(name: &str) -> bool {
    Command::new(name).arg("--help").output().is_ok()
}

fn main() {
    gst::init().unwrap();
    let trials = [commands::all(), files::all(), rtsp::all()].into_iter().flatten().collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

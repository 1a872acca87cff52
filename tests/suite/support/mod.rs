//! Registers tests with what they need, and holds what they share.

pub mod analytics;
pub mod data;
pub mod models;
pub mod monitor;
pub mod process;
pub mod rig;
pub mod rle;
pub mod scene;

use std::sync::Arc;

use gstyolov8trt::backend::tensorrt::{Device, Library};
use gstyolov8trt::cache::Cache;
use gstyolov8trt::gpu::{self, Gpu};
use libtest_mimic::{Arguments, Trial};

#[derive(Clone, Copy)]
pub enum Need {
    /// `YOLOV8TRT_DATA` and `YOLOV8TRT_MODELS`.
    Data,
    Gpu,
    Nvrtc,
    /// TensorRT-RTX, which builds engines with no GPU.
    Rtx,
    /// GStreamer elements, by their factories' names.
    Elements(&'static [&'static str]),
    Other(bool),
}

impl Need {
    fn is_met(self) -> bool {
        match self {
            Self::Data => data::is_present(),
            Self::Gpu => Gpu::count().is_ok_and(|count| count > 0),
            Self::Nvrtc => gpu::nvrtc_version().is_ok(),
            Self::Rtx => Library::get().is_ok_and(|library| library.name.contains("RTX")),
            Self::Elements(names) => names.iter().all(|name| gst::ElementFactory::find(name).is_some()),
            Self::Other(is_met) => is_met,
        }
    }
}

/// A value of the `backend` property.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Cpu,
    TensorRt,
}

impl std::fmt::Display for Backend {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(if *self == Self::Cpu { "cpu" } else { "tensorrt" })
    }
}

#[derive(Default)]
pub struct Suite(Vec<Trial>);

impl Suite {
    pub fn test(&mut self, name: &str, needs: &[Need], test: impl FnOnce() + Send + 'static) {
        let trial = Trial::test(name, || {
            test();
            Ok(())
        });
        self.0.push(trial.with_ignored_flag(!needs.iter().all(|need| need.is_met())));
    }

    /// Registers `name::cpu` and `name::tensorrt`.
    pub fn on_both(&mut self, name: &str, needs: &[Need], test: impl Fn(Backend) + Send + Sync + 'static) {
        let test = Arc::new(test);
        for (backend, more) in [(Backend::Cpu, &[][..]), (Backend::TensorRt, &[Need::Gpu])] {
            let test = test.clone();
            self.test(&format!("{name}::{backend}"), &[needs, more].concat(), move || test(backend));
        }
    }

    pub fn run(self) -> std::process::ExitCode {
        let conclusion = libtest_mimic::run(&Arguments::from_args(), self.0);
        process::remove_scratch();
        conclusion.exit_code()
    }
}

/// Registers functions under their own paths, each with a watchdog: `both` on each backend, `once` with no argument.
macro_rules! tests {
    ($suite:ident.both($($need:expr),*): $($test:ident),+ $(,)?) => {
        let needs = [$($need),*];
        $(let name = $crate::support::tests!(@name $test);
        $suite.on_both(name, &needs, move |backend| {
            $crate::support::process::watched(format!("{name}::{backend}"), move || $test(backend))
        });)+
    };
    ($suite:ident.once($($need:expr),*): $($test:ident),+ $(,)?) => {
        let needs = [$($need),*];
        $(let name = $crate::support::tests!(@name $test);
        $suite.test(name, &needs, move || $crate::support::process::watched(name.into(), $test));)+
    };
    (@name $test:ident) => {
        concat!(module_path!(), "::", stringify!($test)).trim_start_matches("suite::")
    };
}
pub(crate) use tests;

#[track_caller]
pub fn assert_mentions(text: &str, phrases: &[&str]) {
    assert!(phrases.iter().all(|phrase| text.contains(phrase)), "{text:?} lacks one of {phrases:?}");
}

pub fn device() -> Device {
    Device { gpu: Gpu::primary(0).unwrap(), cache: Cache::default() }
}

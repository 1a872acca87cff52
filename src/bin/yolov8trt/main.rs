//! The `yolov8trt` program. It builds pipelines from the crate's elements, and holds no detection logic of its own.

mod doctor;
mod elements;
mod encoder;
mod engines;
mod inspect;
mod properties;
mod run;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use gstyolov8trt::model::builtin;

/// Runs YOLO models on videos, pictures and cameras.
#[derive(Parser)]
#[command(name = "yolov8trt", bin_name = "yolov8trt", version, max_term_width = 120)]
enum Command {
    /// Run a model on files, folders of pictures and cameras
    Run(Box<run::Args>),
    /// Describe a model: its task, classes and shapes
    Inspect(inspect::Args),
    /// Build a model's TensorRT engines ahead of time
    Build(engines::Args),
    /// Check the driver, TensorRT, GStreamer and the codecs
    Doctor,
    /// Write a small model that finds pure red, green and blue objects
    SampleModel {
        /// The .onnx file to write
        path: PathBuf,
        /// Replace a different file that is there
        #[arg(long)]
        overwrite: bool,
    },
}

fn main() -> ExitCode {
    execute().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn execute() -> Result<ExitCode> {
    // The flags come from the element's properties, so it must exist before they are parsed.
    gst::init().context("cannot start GStreamer")?;
    gstyolov8trt::register()?;
    gstyolov8trt::element::log_to_gstreamer();
    let succeeded = match Command::parse() {
        Command::Run(args) => run::run(&args)?,
        Command::Inspect(args) => print(&inspect::describe(&args)?).map(|()| true)?,
        Command::Build(args) => engines::build(&args).map(|()| true)?,
        Command::Doctor => {
            let report = doctor::examine();
            print(&report.text).map(|()| report.is_healthy)?
        }
        Command::SampleModel { path, overwrite } => write_sample_model(&path, overwrite).map(|()| true)?,
    };
    Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Unlike `print!`, this does not panic when the reader has gone.
fn print(text: &str) -> Result<()> {
    std::io::stdout().write_all(text.as_bytes()).context("cannot write to standard output")
}

fn write_sample_model(path: &Path, overwrite: bool) -> Result<()> {
    let model = builtin::onnx([640, 640]);
    let would_lose = path.is_file() && !std::fs::read(path).is_ok_and(|old| old.is_empty() || old == model);
    ensure!(overwrite || !would_lose, "{} exists; choose another path, or add --overwrite", path.display());
    std::fs::write(path, model).with_context(|| format!("cannot write {}", path.display()))
}

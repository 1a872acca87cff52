//! The `yolov8trt` program.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;

#[derive(Parser)]
#[command(name = "yolov8trt", version)]
enum Command {
    /// Write a small model that finds pure red, green and blue objects
    SampleModel { path: PathBuf },
}

fn main() -> Result<()> {
    let Command::SampleModel { path } = Command::parse();
    std::fs::write(&path, gstyolov8trt::model::builtin::onnx([640, 640]))
        .with_context(|| format!("cannot write {}", path.display()))
}

//! `yolov8trt inspect`.

use std::fmt::Write;

use anyhow::Result;
use gst::prelude::*;
use gstyolov8trt::model::{Program, shapes_text};

use crate::properties::Properties;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// An .onnx file or a TensorRT engine
    model: String,
    #[command(flatten)]
    properties: Properties,
}

pub fn describe(args: &Args) -> Result<String> {
    let detector = args.properties.detector("inspect", &args.model)?;
    // Only an engine needs TensorRT to be read.
    if args.model.to_lowercase().ends_with(".onnx") {
        detector.set_property_from_str("backend", "cpu");
    }
    let setup = detector.setup()?;
    let (model, [width, height]) = (&setup.model, setup.input_size([1920, 1080]));
    let is_engine = matches!(model.program, Program::Engine(_));
    let sizes = model.stride.map_or("fixed".into(), |stride| format!("any multiple of {stride}"));
    let rewrite = match (model.is_cut(), is_engine) {
        (true, _) => "applies: the head is cut off, and decoded only above the threshold",
        (false, true) => "does not apply: an engine runs as it was built",
        (false, false) => "does not apply: the head runs as exported",
    };
    let rows = [
        ("model", args.model.clone()),
        ("format", if is_engine { "TensorRT engine" } else { "ONNX" }.into()),
        ("task", model.task.to_string()),
        ("input", format!("{}x{}, {} channels", model.size[0], model.size[1], model.channels)),
        ("input sizes", format!("{sizes}; 1920x1080 video runs at {width}x{height}")),
        ("batch", model.fixed_batch.map_or("any".into(), |batch| format!("fixed at {batch}"))),
        ("outputs", shapes_text(&model.output_shapes)),
        ("rewrite", rewrite.into()),
        ("classes", model.names.len().to_string()),
    ];
    let mut text = String::new();
    for (name, value) in rows {
        writeln!(text, "{name:<12} {value}")?;
    }
    for (class, name) in model.names.iter().enumerate() {
        writeln!(text, "{class:>11}  {name}")?;
    }
    Ok(text)
}

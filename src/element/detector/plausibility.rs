//! Stops a stream whose model's answers show that its outputs are not what they were taken for.

use anyhow::{Result, ensure};

use crate::backend::Answer;
use crate::model::decode::Faults;
use crate::model::{Model, shapes_text};

/// Boxes that are fractions of the input, or offsets in a cell, stay below this.
const LEAST_REACH_IN_PIXELS: f32 = 4.0;

pub struct Plausibility {
    /// The model's outputs, for a message.
    shapes: String,
    has_seen_pixels: bool,
    has_warned: bool,
}

impl Plausibility {
    pub fn new(model: &Model) -> Self {
        // We decode a cut head ourselves.
        Self { shapes: shapes_text(&model.output_shapes), has_seen_pixels: model.is_cut(), has_warned: false }
    }

    pub fn check(&mut self, element: &gst::Element, answer: &Answer) -> Result<()> {
        let shapes = &self.shapes;
        ensure!(
            !answer.faults.has(Faults::MISREAD),
            "the model's output {shapes} has scores outside 0 to 1, or classes that it does not have; check layout and \
             label-file, or export it again with `yolo export`, which keeps its metadata and its last sigmoid or softmax"
        );
        self.has_seen_pixels |= answer.reach >= LEAST_REACH_IN_PIXELS;
        ensure!(
            self.has_seen_pixels || answer.reach <= 0.0,
            "the model's output {shapes} has boxes that are not in pixels; export it again with `yolo export format=onnx`"
        );
        if answer.faults.has(Faults::NOT_FINITE) && !std::mem::replace(&mut self.has_warned, true) {
            gst::element_warning!(
                element,
                gst::StreamError::Failed,
                ("the model gave NaN or infinite values, which were left out; try precision=fp32")
            );
        }
        Ok(())
    }
}

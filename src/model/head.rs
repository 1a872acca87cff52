//! Where a network's answers lie in its outputs, and how they are coded. Both backends work from this.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Detect,
    /// `values` is 2, or 3 with a visibility.
    Pose {
        points: usize,
        values: usize,
    },
    Segment {
        coefficients: usize,
    },
    Rotated,
    Classify,
}

impl Task {
    /// The columns that a detection has beyond its box and scores.
    pub fn extras(self) -> usize {
        match self {
            Self::Detect | Self::Classify => 0,
            Self::Pose { points, values } => points * values,
            Self::Segment { coefficients } => coefficients,
            Self::Rotated => 1,
        }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Detect => write!(formatter, "detection"),
            Self::Pose { points, values } => write!(formatter, "pose ({points} points of {values} values)"),
            Self::Segment { .. } => write!(formatter, "segmentation"),
            Self::Rotated => write!(formatter, "rotated boxes"),
            Self::Classify => write!(formatter, "classification"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coding {
    /// A cut head: logits, and each side's distance from the cell's centre as a distribution over `bins` cells.
    /// With `plain_extras`, keypoints are offsets from that centre and angles are radians, as in YOLO26.
    Distances { bins: usize, plain_extras: bool },
    /// Centre and size in pixels, and probabilities.
    Centres,
    /// As `Centres`, with a fifth box column that multiplies the probabilities.
    Objectness,
    /// Corners (centre and size if rotated), then a score and a class in place of the scores.
    Final,
    /// Logits relative to a cell and a prior size, with an objectness logit as the fifth box column.
    Priors,
    /// Probabilities and no boxes.
    Scores,
}

/// Which candidates become detections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selection {
    /// Each anchor's best class, through NMS.
    Suppress,
    /// Each anchor's best class.
    Keep,
    /// Every pair of an anchor and a class.
    Pairs,
}

/// A table of anchors by channels inside one frame's share of an output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct View {
    pub output: usize,
    pub start: usize,
    pub channel_step: usize,
    pub anchor_step: usize,
}

impl View {
    pub fn channels_first(output: usize, anchors: usize) -> Self {
        Self { output, start: 0, channel_step: anchors, anchor_step: 1 }
    }

    pub fn channels_last(output: usize, channels: usize) -> Self {
        Self { output, start: 0, channel_step: 1, anchor_step: channels }
    }

    /// This view without its first `channels` channels.
    pub fn skip(self, channels: usize) -> Self {
        Self { start: self.start + channels * self.channel_step, ..self }
    }

    pub fn read(&self, outputs: &[&[f32]], anchor: usize, channel: usize) -> f32 {
        outputs[self.output][self.start + anchor * self.anchor_step + channel * self.channel_step]
    }
}

/// A grid of anchors, row by row. Outputs that are decoded already are one row.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Level {
    pub grid: [usize; 2],
    /// Input pixels per cell.
    pub stride: f32,
    /// The size that `Coding::Priors` scales.
    pub prior: [f32; 2],
    pub boxes: View,
    pub scores: View,
    pub extras: View,
}

impl Level {
    pub fn anchors(&self) -> usize {
        self.grid[0] * self.grid[1]
    }
}

/// The maps that mask coefficients weigh. A cell is an anchor of the view.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prototypes {
    pub grid: [usize; 2],
    /// Input pixels per cell.
    pub stride: u32,
    pub view: View,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    pub task: Task,
    pub classes: usize,
    pub coding: Coding,
    pub selection: Selection,
    pub levels: Vec<Level>,
    pub prototypes: Option<Prototypes>,
    /// Each output's shape for one frame, without the batch.
    pub shapes: Vec<Vec<usize>>,
}

impl Head {
    /// The most levels that the kernels take.
    pub const MAX_LEVELS: usize = 16;

    pub fn anchors(&self) -> usize {
        self.levels.iter().map(Level::anchors).sum()
    }

    /// The values in one frame's share of an output.
    pub fn output_len(&self, output: usize) -> usize {
        self.shapes[output].iter().product()
    }
}

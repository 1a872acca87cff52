//! Reads one frame's outputs on the CPU. `kernels/decode.cu` does the same on the GPU.

use std::f32::consts::PI;

use super::head::{Coding, Head, Level, Task};

/// Probabilities that came through FP16 can be a little over 1.
const HIGHEST_SCORE: f32 = 1.01;
/// A quantised one can be a little under 0.
const LOWEST_SCORE: f32 = -0.01;

/// Outputs that cannot be what the head says they are. The kernels set the same bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Faults(pub u32);

impl Faults {
    pub const NOT_FINITE: u32 = 1;
    /// A score that is no probability, or a class that is no class.
    pub const MISREAD: u32 = 2;

    pub fn has(self, fault: u32) -> bool {
        self.0 & fault != 0
    }
}

fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

/// One anchor of one frame.
#[derive(Clone, Copy)]
pub struct Anchor<'a> {
    head: &'a Head,
    outputs: &'a [&'a [f32]],
    level: &'a Level,
    cell: usize,
}

impl Head {
    /// Every anchor, in order. `outputs` are one frame's share of each output.
    pub fn read<'a>(&'a self, outputs: &'a [&'a [f32]]) -> impl Iterator<Item = Anchor<'a>> {
        let cells =
            move |level: &'a Level| (0..level.anchors()).map(move |cell| Anchor { head: self, outputs, level, cell });
        self.levels.iter().flat_map(cells)
    }
}

impl Anchor<'_> {
    /// The first of the best classes, and its score; or the fault that rules this anchor out.
    pub fn best(&self) -> Result<(usize, f32), u32> {
        let columns = if self.head.coding == Coding::Final { 1 } else { self.head.classes };
        let (mut class, mut highest, mut lowest, mut finite) = (0, f32::NEG_INFINITY, f32::INFINITY, true);
        for column in 0..columns {
            let value = self.score_column(column);
            finite &= value.is_finite();
            lowest = lowest.min(value);
            if value > highest {
                (class, highest) = (column, value);
            }
        }
        let score = self.to_score(highest);
        let stated = if self.head.coding == Coding::Final { self.score_column(1) } else { class as f32 };
        if !(finite && score.is_finite() && stated.is_finite()) {
            return Err(Faults::NOT_FINITE);
        }
        let is_class = stated.fract() == 0.0 && (0.0..self.head.classes as f32).contains(&stated);
        // An exporter may fill unused rows of finished detections with any number below 0.
        let is_negative =
            lowest < LOWEST_SCORE && matches!(self.head.coding, Coding::Centres | Coding::Objectness | Coding::Scores);
        if score > HIGHEST_SCORE || is_negative || (score > 0.0 && !is_class) {
            return Err(Faults::MISREAD);
        }
        Ok((if is_class { stated as usize } else { 0 }, score))
    }

    /// One class's score, for the codings that have a column for each.
    pub fn score(&self, class: usize) -> f32 {
        self.to_score(self.score_column(class))
    }

    /// In input pixels: left, top, right, bottom and 0; or, if rotated, centre, size and angle.
    pub fn shape(&self) -> [f32; 5] {
        let rotated = self.head.task == Task::Rotated;
        let angle = if rotated { self.extra(0) } else { 0.0 };
        let ([column, row], stride) = (self.position(), self.level.stride);
        let stored = || [0, 1, 2, 3].map(|side| self.box_column(side));
        let [cx, cy, width, height] = match self.head.coding {
            Coding::Scores => return [0.0; 5],
            Coding::Final => {
                let [a, b, c, d] = stored();
                return [a, b, c, d, angle];
            }
            Coding::Centres | Coding::Objectness => stored(),
            Coding::Priors => {
                let ([x, y, width, height], prior) = (stored(), self.level.prior);
                [
                    (column + sigmoid(x)) * stride,
                    (row + sigmoid(y)) * stride,
                    width.exp() * prior[0],
                    height.exp() * prior[1],
                ]
            }
            Coding::Distances { bins, .. } => {
                let [left, top, right, bottom] = [0, 1, 2, 3].map(|side| self.distance(side, bins));
                let (along, across, (sin, cos)) = ((right - left) / 2.0, (bottom - top) / 2.0, angle.sin_cos());
                let centre = [column + 0.5 + along * cos - across * sin, row + 0.5 + along * sin + across * cos];
                [centre[0], centre[1], left + right, top + bottom].map(|cells| cells * stride)
            }
        };
        if rotated {
            [cx, cy, width, height, angle]
        } else {
            [cx - width / 2.0, cy - height / 2.0, cx + width / 2.0, cy + height / 2.0, 0.0]
        }
    }

    /// A keypoint's value (in input pixels, or a visibility), a mask coefficient, or the angle.
    pub fn extra(&self, index: usize) -> f32 {
        let stored = self.level.extras.read(self.outputs, self.cell, index);
        let Coding::Distances { plain_extras, .. } = self.head.coding else { return stored };
        match self.head.task {
            Task::Pose { values, .. } if index % values == 2 => sigmoid(stored),
            Task::Pose { values, .. } => {
                let offset = if plain_extras { stored + 0.5 } else { stored * 2.0 };
                (self.position()[index % values] + offset) * self.level.stride
            }
            Task::Rotated if !plain_extras => (sigmoid(stored) - 0.25) * PI,
            _ => stored,
        }
    }

    fn position(&self) -> [f32; 2] {
        [(self.cell % self.level.grid[0]) as f32, (self.cell / self.level.grid[0]) as f32]
    }

    fn box_column(&self, column: usize) -> f32 {
        self.level.boxes.read(self.outputs, self.cell, column)
    }

    fn score_column(&self, column: usize) -> f32 {
        self.level.scores.read(self.outputs, self.cell, column)
    }

    fn to_score(self, stored: f32) -> f32 {
        match self.head.coding {
            Coding::Distances { .. } => sigmoid(stored),
            Coding::Priors => sigmoid(stored) * sigmoid(self.box_column(4)),
            Coding::Objectness => stored * self.box_column(4),
            Coding::Centres | Coding::Final | Coding::Scores => stored,
        }
    }

    /// The mean of one side's distribution, in cells.
    fn distance(&self, side: usize, bins: usize) -> f32 {
        let logit = |bin: usize| self.box_column(side * bins + bin);
        if bins == 1 {
            return logit(0);
        }
        let highest = (0..bins).map(logit).fold(f32::NEG_INFINITY, f32::max);
        let (total, moment) = (0..bins).fold((0.0, 0.0), |(total, moment), bin| {
            let weight = (logit(bin) - highest).exp();
            (total + weight, moment + weight * bin as f32)
        });
        moment / total
    }
}

//! The shapes of one frame, in drawing order and cut to the frame. Rasterisers rely on that, and check nothing.

use std::ops::Range;

use crate::detection::Mask;

/// A colour as the frame's three stored samples.
pub type Samples = [u16; 3];

/// Left, top, right and bottom in whole pixels, which may lie outside the frame.
pub type Edges = [i32; 4];

/// A mask's coverage, out of 255: an opacity of 0.4.
pub const MASK_COVERAGE: u8 = 102;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Left, top, right and bottom: inside the frame, and never empty. Nothing outside them is covered.
    pub bounds: [u32; 4],
    pub colour: Samples,
    pub form: Form,
}

/// How much of each pixel inside its bounds a shape covers.
#[derive(Clone, Copy, Debug)]
pub enum Form {
    Fill,
    Stroke(Stroke),
    /// Pixel (x, y) has the coverage `Scene::stencils[origin + x * steps[0] + y * steps[1]]`, counting from the top
    /// left of the bounds.
    Stencil {
        origin: i32,
        steps: [i32; 2],
    },
    /// Row y, counting from the top of the bounds, has the spans `Scene::row_starts[first_row + y]` up to the next
    /// row's start.
    Mask {
        first_row: u32,
    },
}

/// An anti-aliased line with round ends. With no length it is a disc.
#[derive(Clone, Copy, Debug)]
pub struct Stroke {
    pub from: [f32; 2],
    /// From `from` to the other end.
    pub along: [f32; 2],
    /// The distance from the centre line at which coverage ends.
    pub reach: f32,
}

impl Stroke {
    /// The same operations, in the same order, as in `kernels/draw.cu`.
    pub fn coverage(&self, x: i32, y: i32) -> u8 {
        let (x, y) = (x as f32 + 0.5 - self.from[0], y as f32 + 0.5 - self.from[1]);
        let [dx, dy] = self.along;
        let nearest = ((x * dx + y * dy) * (1.0 / (dx * dx + dy * dy).max(1e-6))).clamp(0.0, 1.0);
        let (x, y) = (x - nearest * dx, y - nearest * dy);
        ((self.reach - (x * x + y * y).sqrt()).clamp(0.0, 1.0) * 255.0 + 0.5) as u8
    }
}

impl Shape {
    /// The columns that the shape may cover in `rows`: for a slanted line, far fewer than its bounds have.
    pub fn columns(&self, rows: Range<u32>) -> Range<u32> {
        let [left, _, right, _] = self.bounds;
        match self.form {
            Form::Stroke(Stroke { from, along, reach }) if along[1].abs() >= 1.0 => {
                let x_at = |y: f32| from[0] + along[0] * ((y - from[1]) / along[1]).clamp(0.0, 1.0);
                let (first, last) = (x_at(rows.start as f32 - reach), x_at(rows.end as f32 + reach));
                let start = ((first.min(last) - reach) as u32).clamp(left, right - 1);
                start..((first.max(last) + reach + 1.0) as u32).clamp(start + 1, right)
            }
            _ => left..right,
        }
    }
}

#[derive(Default)]
pub struct Scene {
    /// The frame's width and height.
    pub size: [u32; 2],
    pub shapes: Vec<Shape>,
    /// The coverage of the pieces of text, each once.
    pub stencils: Vec<u8>,
    /// Indices into `spans`.
    pub row_starts: Vec<u32>,
    /// The left and right of each span of each mask, from the left within a row.
    pub spans: Vec<[u16; 2]>,
}

impl Scene {
    pub fn restart(&mut self, size: [u32; 2]) {
        self.size = size;
        self.shapes.clear();
        self.stencils.clear();
        self.row_starts.clear();
        self.spans.clear();
    }

    pub fn fill(&mut self, edges: Edges, colour: Samples) {
        if let Some(bounds) = self.visible(edges) {
            self.shapes.push(Shape { bounds, colour, form: Form::Fill });
        }
    }

    /// A border of `width` pixels just inside `edges`.
    pub fn outline(&mut self, [left, top, right, bottom]: Edges, width: i32, colour: Samples) {
        self.fill([left, top, right, top + width], colour);
        self.fill([left, bottom - width, right, bottom], colour);
        // The sides overlap the corners, so that a chroma sample on a joint is wholly covered by one of them.
        self.fill([left, top, left + width, bottom], colour);
        self.fill([right - width, top, right, bottom], colour);
    }

    pub fn stroke(&mut self, from: [f32; 2], to: [f32; 2], width: f32, colour: Samples) {
        let reach = width / 2.0 + 0.5;
        let Some([from, to]) = self.shortened([from, to], reach) else { return };
        let low = |axis: usize| (from[axis].min(to[axis]) - reach) as i32;
        let high = |axis: usize| (from[axis].max(to[axis]) + reach + 1.0) as i32;
        if let Some(bounds) = self.visible([low(0), low(1), high(0), high(1)]) {
            let stroke = Stroke { from, along: [to[0] - from[0], to[1] - from[1]], reach };
            self.shapes.push(Shape { bounds, colour, form: Form::Stroke(stroke) });
        }
    }

    /// Coverage from `stencils`, where `origin` is the index for the top left pixel of `edges`.
    pub fn stencil(&mut self, edges: Edges, origin: i32, steps: [i32; 2], colour: Samples) {
        if let Some(bounds) = self.visible(edges) {
            let origin = origin + (bounds[0] as i32 - edges[0]) * steps[0] + (bounds[1] as i32 - edges[1]) * steps[1];
            self.shapes.push(Shape { bounds, colour, form: Form::Stencil { origin, steps } });
        }
    }

    pub fn mask(&mut self, mask: &Mask, colour: Samples) {
        let edges = mask.bounds().map(|rect| [rect.x, rect.y, rect.x + rect.width, rect.y + rect.height]);
        let Some(bounds) = edges.and_then(|edges| self.visible(edges.map(|edge| edge as i32))) else { return };
        let (first_row, right) = (self.row_starts.len() as u32, bounds[2] as u16);
        let mut spans = mask.spans.iter().peekable();
        for y in bounds[1]..bounds[3] {
            self.row_starts.push(self.spans.len() as u32);
            while let Some(span) = spans.next_if(|span| u32::from(span.y) == y) {
                if span.left < right {
                    self.spans.push([span.left, span.right.min(right)]);
                }
            }
        }
        self.row_starts.push(self.spans.len() as u32);
        self.shapes.push(Shape { bounds, colour, form: Form::Mask { first_row } });
    }

    /// The part of `edges` inside the frame, if there is one.
    pub fn visible(&self, edges: Edges) -> Option<[u32; 4]> {
        let bounds: [u32; 4] = std::array::from_fn(|side| edges[side].clamp(0, self.size[side % 2] as i32) as u32);
        (bounds[0] < bounds[2] && bounds[1] < bounds[3]).then_some(bounds)
    }

    /// The part of a line within `margin` of the frame, where `f32` is precise enough to rasterise it.
    fn shortened(&self, ends: [[f32; 2]; 2], margin: f32) -> Option<[[f32; 2]; 2]> {
        if !ends.as_flattened().iter().all(|value| value.is_finite()) {
            return None;
        }
        let mut ends = ends.map(|end| end.map(f64::from));
        for (axis, other) in [(0, 1), (1, 0)] {
            let (low, high) = (f64::from(-margin), f64::from(self.size[axis] as f32 + margin));
            let [a, b] = ends;
            if a[axis].max(b[axis]) < low || a[axis].min(b[axis]) > high {
                return None;
            }
            // Measuring from the nearer end keeps its precision when the other is very far away.
            let near = if a[axis].abs() < b[axis].abs() { a } else { b };
            for end in ends.iter_mut().filter(|end| !(low..=high).contains(&end[axis])) {
                end[axis] = end[axis].clamp(low, high);
                end[other] = near[other] + (end[axis] - near[axis]) * (b[other] - a[other]) / (b[axis] - a[axis]);
            }
        }
        Some(ends.map(|end| end.map(|value| value as f32)))
    }
}

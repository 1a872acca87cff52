//! Rasterises a scene in system memory: works out a shape's coverage for a band of rows, then blends each component.

use std::ops::Range;

use super::distinct_components;
use super::scene::{Form, MASK_COVERAGE, Scene, Shape};
use crate::frame::{Component, FrameLayout};

/// Slanted lines waste less in low bands, and text is quicker in high ones.
const STROKE_BAND_ROWS: u32 = 8;
const BAND_ROWS: u32 = 32;

#[derive(Default)]
pub struct Rasteriser {
    /// Of each pixel of the band, row after row.
    coverage: Vec<u8>,
    /// The same for each sample of a subsampled component.
    subsampled: Vec<u8>,
}

/// Pixels with even edges, so that no chroma sample is partly inside. It may end one pixel outside an odd frame.
struct Band {
    columns: Range<u32>,
    rows: Range<u32>,
    /// All rows have the same coverage, so only two are worked out.
    uniform: bool,
}

impl Rasteriser {
    /// `planes` are long enough for `layout`.
    pub fn draw(&mut self, scene: &Scene, layout: &FrameLayout, mut planes: [&mut [u8]; 3]) {
        for shape in &scene.shapes {
            let [_, top, _, bottom] = shape.bounds;
            let mut y = top & !1;
            while y < bottom {
                let (end, uniform) = match shape.form {
                    Form::Fill if y >= top && y + 2 <= bottom => (bottom & !1, true),
                    Form::Fill => (y + 2, false),
                    Form::Stroke(_) => (y + STROKE_BAND_ROWS, false),
                    Form::Stencil { .. } | Form::Mask { .. } => (y + BAND_ROWS, false),
                };
                let rows = y..end.min(bottom.next_multiple_of(2));
                let columns = shape.columns(rows.clone());
                let band = Band { columns: columns.start & !1..columns.end.next_multiple_of(2), rows, uniform };
                self.cover(scene, shape, &band);
                self.blend(shape, &band, layout, &mut planes);
                y = end;
            }
        }
    }

    fn cover(&mut self, scene: &Scene, shape: &Shape, band: &Band) {
        let [left, top, right, bottom] = shape.bounds;
        let (width, height) = (band.columns.len(), if band.uniform { 2 } else { band.rows.len() });
        self.coverage.clear();
        self.coverage.resize(width * height, 0);
        let (start, end) = (band.columns.start.max(left), band.columns.end.min(right));
        for (y, row) in band.rows.clone().zip(self.coverage.chunks_exact_mut(width)) {
            // Past an odd frame the edge is repeated, or the last chroma samples would be half covered at most.
            let y = y.min(scene.size[1] - 1);
            if (top..bottom).contains(&y) {
                let inside = (start - band.columns.start) as usize..(end - band.columns.start) as usize;
                cover_row(scene, shape, start, y, &mut row[inside]);
                if band.columns.end > scene.size[0] {
                    row[width - 1] = row[width - 2];
                }
            }
        }
    }

    fn blend(&mut self, shape: &Shape, band: &Band, layout: &FrameLayout, planes: &mut [&mut [u8]; 3]) {
        let mut subsampled_by = None;
        for (component, colour) in distinct_components(layout).iter().zip(shape.colour) {
            let Component { shift_x, shift_y, .. } = *component;
            let coverage = if (shift_x, shift_y) == (0, 0) {
                &self.coverage
            } else {
                if subsampled_by.replace((shift_x, shift_y)) != Some((shift_x, shift_y)) {
                    subsample(&self.coverage, band.columns.len(), component, &mut self.subsampled);
                }
                &self.subsampled
            };
            let count = |pixels: &Range<u32>, side: u32, shift: u32| {
                (((pixels.end.min(side) - pixels.start - 1) >> shift) + 1) as usize
            };
            let area = Area {
                samples: &mut planes[component.plane][component.position(band.columns.start, band.rows.start)..],
                row_stride: component.row_stride,
                columns: count(&band.columns, layout.width, shift_x),
                rows: count(&band.rows, layout.height, shift_y),
                coverage,
                coverage_stride: if band.uniform { 0 } else { band.columns.len() >> shift_x },
            };
            // A constant step lets the compiler vectorise.
            match (layout.sample_bytes(), component.step) {
                (1, 1) => area.blend_bytes(1, colour),
                (1, 2) => area.blend_bytes(2, colour),
                (1, 3) => area.blend_bytes(3, colour),
                (1, 4) => area.blend_bytes(4, colour),
                (1, step) => area.blend_bytes(step, colour),
                (_, step) => area.blend_words(step, colour, layout.padding_bits),
            }
        }
    }
}

/// Writes the coverage of the pixels from (`x`, `y`) rightwards, all inside the shape's bounds, over zeros.
fn cover_row(scene: &Scene, shape: &Shape, x: u32, y: u32, row: &mut [u8]) {
    let [left, top, ..] = shape.bounds;
    match shape.form {
        Form::Fill => row.fill(255),
        Form::Stroke(stroke) => {
            for (index, pixel) in row.iter_mut().enumerate() {
                *pixel = stroke.coverage(x as i32 + index as i32, y as i32);
            }
        }
        Form::Stencil { origin, steps } => {
            let first = origin + (x - left) as i32 * steps[0] + (y - top) as i32 * steps[1];
            if steps[0] == 1 {
                row.copy_from_slice(&scene.stencils[first as usize..][..row.len()]);
            } else {
                for (index, pixel) in row.iter_mut().enumerate() {
                    *pixel = scene.stencils[(first + index as i32 * steps[0]) as usize];
                }
            }
        }
        Form::Mask { first_row } => {
            let starts = &scene.row_starts[(first_row + y - top) as usize..];
            for &[start, end] in &scene.spans[starts[0] as usize..starts[1] as usize] {
                row[usize::from(start) - x as usize..usize::from(end) - x as usize].fill(MASK_COVERAGE);
            }
        }
    }
}

/// The mean coverage of the pixels of each of the component's samples.
fn subsample(coverage: &[u8], width: usize, component: &Component, means: &mut Vec<u8>) {
    let mean = |pixels: [u8; 4]| ((pixels.map(u16::from).iter().sum::<u16>() + 2) >> 2) as u8;
    means.clear();
    for rows in coverage.chunks_exact(width << component.shift_y) {
        // Without vertical subsampling these are the same row.
        let (upper, lower) = (&rows[..width], &rows[rows.len() - width..]);
        if component.shift_x == 0 {
            means.extend(upper.iter().zip(lower).map(|(&a, &b)| mean([a, a, b, b])));
        } else {
            let pairs = upper.as_chunks::<2>().0.iter().zip(lower.as_chunks::<2>().0);
            means.extend(pairs.map(|(&[a, b], &[c, d])| mean([a, b, c, d])));
        }
    }
}

/// A rectangle of one component's samples, and their coverage.
struct Area<'a> {
    samples: &'a mut [u8],
    row_stride: usize,
    columns: usize,
    rows: usize,
    coverage: &'a [u8],
    coverage_stride: usize,
}

impl Area<'_> {
    #[inline(always)]
    fn blend_bytes(self, step: usize, colour: u16) {
        self.for_each(step, |[sample], coverage| [mix(sample.into(), colour & 255, coverage) as u8]);
    }

    fn blend_words(self, step: usize, colour: u16, padding_bits: u32) {
        self.for_each(step, |sample, coverage| match coverage {
            0 => sample,
            _ => (mix(u16::from_le_bytes(sample) >> padding_bits, colour >> padding_bits, coverage) << padding_bits)
                .to_le_bytes(),
        });
    }

    #[inline(always)]
    fn for_each<const BYTES: usize>(self, step: usize, blended: impl Fn([u8; BYTES], u8) -> [u8; BYTES]) {
        let blend = |bytes: &mut [u8], coverage: u8| {
            if let Some(sample) = bytes.first_chunk_mut() {
                *sample = blended(*sample, coverage);
            }
        };
        for row in 0..self.rows {
            let coverage = &self.coverage[row * self.coverage_stride..][..self.columns];
            // The last sample may have less than a step of the plane after it.
            let (samples, last) = self.samples[row * self.row_stride..].split_at_mut((self.columns - 1) * step);
            for (sample, &coverage) in samples.chunks_exact_mut(step).zip(coverage) {
                blend(sample, coverage);
            }
            blend(last, coverage[self.columns - 1]);
        }
    }
}

/// The same arithmetic as in `kernels/draw.cu`. A coverage of 0 gives exactly `sample`, and 255 exactly `colour`.
#[inline(always)]
fn mix(sample: u16, colour: u16, coverage: u8) -> u16 {
    let weight = u32::from(coverage) + u32::from(coverage >> 7);
    ((u32::from(sample) * (256 - weight) + u32::from(colour) * weight + 128) >> 8) as u16
}

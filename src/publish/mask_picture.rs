//! A mask as the small picture that the analytics meta holds.

use anyhow::Result;

use crate::detection::{Mask, Span};
use crate::frame::Rect;

/// Pixels along a side, shared out evenly among fewer cells.
struct Cells {
    count: u32,
    /// Cells for each pixel, with 32 bits of fraction.
    step: u64,
}

impl Cells {
    fn new(pixels: u32, cell: u32) -> Self {
        let count = pixels.div_ceil(cell);
        Self { count, step: (u64::from(count) << 32) / u64::from(pixels) }
    }

    /// How many have their centres before this pixel.
    fn before(&self, pixel: u32) -> usize {
        ((u64::from(pixel) * self.step + (1 << 31) - 1) >> 32) as usize
    }
}

/// A GRAY8 picture that stretches over `area`, the mask's bounds, in cells of about `cell` pixels. A cell is 1 if the
/// pixel at its centre belongs to the object.
pub fn make(mask: &Mask, area: Rect, cell: u32) -> Result<gst::Buffer> {
    let (columns, rows) = (Cells::new(area.width, cell), Cells::new(area.height, cell));
    let stride = columns.count.next_multiple_of(4) as usize;
    let mut levels = vec![0u8; stride * rows.count as usize];
    let mut sampled = [Span::default(); 128];
    for spans in mask.spans.chunks(sampled.len()) {
        // The spans that cross a cell's centre are picked with no branch, since it could not be predicted.
        let mut count = 0;
        for span in spans {
            let y = u32::from(span.y) - area.y;
            sampled[count] = *span;
            count += rows.before(y + 1) - rows.before(y);
        }
        for span in &sampled[..count] {
            let start = rows.before(u32::from(span.y) - area.y) * stride;
            let [left, right] = [span.left, span.right].map(|x| start + columns.before(u32::from(x) - area.x));
            levels[left..right].fill(1);
        }
    }
    let mut picture = gst::Buffer::from_mut_slice(levels);
    let (flags, format) = (gst_video::VideoFrameFlags::empty(), gst_video::VideoFormat::Gray8);
    gst_video::VideoMeta::add(picture.make_mut(), flags, format, columns.count, rows.count)?;
    Ok(picture)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cell_has_the_pixel_at_its_centre() {
        gst::init().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for case in 0..200 {
            let (width, cell) = if case % 10 == 0 { (16_000, 25) } else { (random.u16(2..60), random.u32(1..7)) };
            let mut mask = Mask::default();
            for y in 7..random.u16(8..200) {
                let mut edges: Vec<u16> = (0..random.usize(..7)).map(|_| 5 + random.u16(..width)).collect();
                edges.sort_unstable();
                edges.dedup();
                mask.spans.extend(edges.chunks_exact(2).map(|pair| Span { y, left: pair[0], right: pair[1] }));
            }
            let Some(area) = mask.bounds() else { continue };
            let picture = make(&mask, area, cell).unwrap();
            let (meta, levels) = (picture.meta::<gst_video::VideoMeta>().unwrap(), picture.map_readable().unwrap());
            let centre = |at: u32, cells: u32, pixels: u32| (2 * at + 1) * pixels / (2 * cells);
            assert_eq!([meta.width(), meta.height()], [area.width, area.height].map(|side| side.div_ceil(cell)));
            for (row, levels) in (0..).zip(levels.chunks(meta.stride()[0] as usize)) {
                let y = (area.y + centre(row, meta.height(), area.height)) as u16;
                let spans: Vec<_> = mask.spans.iter().filter(|span| span.y == y).collect();
                let expected = (0..meta.width())
                    .map(|column| (area.x + centre(column, meta.width(), area.width)) as u16)
                    .map(|x| u8::from(spans.iter().any(|span| (span.left..span.right).contains(&x))));
                assert!(expected.eq(levels[..meta.width() as usize].iter().copied()), "case {case}, row {row}");
            }
        }
    }
}

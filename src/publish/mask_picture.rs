//! A mask as the small picture that the analytics meta holds.

use std::collections::VecDeque;

use anyhow::Result;
use gst_video::{VideoFormat, VideoFrameFlags, VideoMeta};

use crate::detection::{Mask, Span};
use crate::frame::Rect;

/// The most that a stream keeps of pictures of one size.
const KEPT_BYTES: usize = 1 << 20;
const LEAST_ROOM: usize = 1 << 10;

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

/// One stream's pictures. Each is used again once its frame is gone, since for new memory all streams would contend
/// for GStreamer's one allocator. A `BufferPool` would not do: it makes a system call for each buffer.
#[derive(Default)]
pub struct Pictures {
    /// By the logarithm of their room, the oldest first.
    made: [VecDeque<gst::Buffer>; 32],
}

impl Pictures {
    /// A GRAY8 picture that stretches over `area`, the mask's bounds, in cells of about `cell` pixels. A cell is 1 if
    /// the pixel at its centre belongs to the object.
    pub fn make(&mut self, mask: &Mask, area: Rect, cell: u32) -> Result<gst::Buffer> {
        let (columns, rows) = (Cells::new(area.width, cell), Cells::new(area.height, cell));
        let stride = columns.count.next_multiple_of(4) as usize;
        let size = stride * rows.count as usize;
        let room = size.next_power_of_two().max(LEAST_ROOM);
        let made = &mut self.made[room.ilog2() as usize];
        let is_full = made.len() * room >= KEPT_BYTES;
        let oldest = made.pop_front_if(|oldest| is_full || oldest.is_writable());
        // A copy of a picture shares its memory.
        let unused = oldest.filter(|oldest| oldest.is_writable() && oldest.is_all_memory_writable());
        let mut picture = unused.map_or_else(|| gst::Buffer::with_size(room), Ok)?;

        let writable = picture.make_mut();
        writable.set_size(size);
        paint(&mut writable.map_writable()?, stride, mask, area, [&columns, &rows]);
        if let Some(mut meta) = writable.meta_mut::<VideoMeta>() {
            // SAFETY: the meta is borrowed exclusively, these fields are public, and the picture has this layout.
            let fields = unsafe { &mut *meta.as_mut_ptr() };
            (fields.width, fields.height, fields.stride[0]) = (columns.count, rows.count, stride as i32);
        } else {
            VideoMeta::add(writable, VideoFrameFlags::empty(), VideoFormat::Gray8, columns.count, rows.count)?;
        }
        made.push_back(picture.clone());
        Ok(picture)
    }
}

fn paint(levels: &mut [u8], stride: usize, mask: &Mask, area: Rect, [columns, rows]: [&Cells; 2]) {
    levels.fill(0);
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cell_has_the_pixel_at_its_centre() {
        gst::init().unwrap();
        let (mut random, mut pictures) = (fastrand::Rng::with_seed(1), Pictures::default());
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
            let sides = |side: fn(&Span) -> u16| mask.spans.iter().map(side).map(u32::from);
            let extremes = [sides(|span| span.left).min(), sides(|span| span.right).max()];
            assert_eq!(extremes, [area.x, area.x + area.width].map(Some));
            let picture = pictures.make(&mask, area, cell).unwrap();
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

    #[test]
    fn a_picture_is_used_again_only_when_nobody_has_it_or_a_copy() {
        gst::init().unwrap();
        let (mut pictures, area) = (Pictures::default(), Rect { x: 0, y: 0, width: 4, height: 1 });
        let mut make = |right| pictures.make(&Mask { spans: vec![Span { y: 0, left: 0, right }] }, area, 1).unwrap();
        let address = make(4).as_ptr();
        let again = make(1);
        assert_eq!(again.as_ptr(), address);
        let copy = again.copy();
        drop(again);
        let held = make(2);
        let later: Vec<_> = (0..2000).map(|_| make(3).map_readable().unwrap().to_vec()).collect();
        assert_eq!(later, vec![[1, 1, 1, 0]; 2000]);
        assert_eq!([copy, held].map(|each| each.map_readable().unwrap().to_vec()), [[1, 0, 0, 0], [1, 1, 0, 0]]);
        assert!(pictures.made.iter().map(VecDeque::len).sum::<usize>() <= KEPT_BYTES / LEAST_ROOM);
    }
}

//! An object's pixels, kept as runs along the rows of the frame.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::frame::Rect;

/// The pixels `left..right` of row `y`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Span {
    pub y: u16,
    pub left: u16,
    pub right: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mask {
    /// Sorted by row, then from the left. None is empty and none overlap.
    pub spans: Vec<Span>,
}

impl Mask {
    /// The number of pixels.
    pub fn area(&self) -> u64 {
        self.spans.iter().map(|span| u64::from(span.right - span.left)).sum()
    }

    /// The smallest rectangle around the pixels, if there are any.
    pub fn bounds(&self) -> Option<Rect> {
        let (top, bottom) = (self.spans.first()?.y, self.spans.last()?.y);
        // Eight spans at a time, as plain numbers, so that the compiler uses vectors.
        let (groups, rest) = self.spans.as_chunks::<8>();
        let (mut least, mut most) = ([u16::MAX; 24], [0; 24]);
        for numbers in bytemuck::cast_slice::<_, [u16; 24]>(groups) {
            least = std::array::from_fn(|at| least[at].min(numbers[at]));
            most = std::array::from_fn(|at| most[at].max(numbers[at]));
        }
        let [least, most]: [[Span; 8]; 2] = bytemuck::cast([least, most]);
        let left = least.iter().chain(rest).map(|span| span.left).min()?;
        let right = most.iter().chain(rest).map(|span| span.right).max()?;
        Some(Rect { x: left.into(), y: top.into(), width: (right - left).into(), height: u32::from(bottom - top) + 1 })
    }

    /// The spans of each row that has any, from the top.
    pub fn rows(&self) -> impl Iterator<Item = &[Span]> {
        self.spans.chunk_by(|a, b| a.y == b.y)
    }

    /// This mask at `coordinate * scale + shift`, by nearest pixel, cut to a frame of `frame_size`.
    pub fn transformed(&self, scale: [f32; 2], shift: [f32; 2], frame_size: [u32; 2]) -> Self {
        let edge = |at: f32, axis: usize| (at * scale[axis] + shift[axis] + 0.5).min(frame_size[axis] as f32) as u16;
        let mut spans = Vec::new();
        for row in self.rows() {
            let top = f32::from(row[0].y);
            for y in edge(top, 1)..edge(top + 1.0, 1) {
                let moved =
                    |span: &Span| Span { y, left: edge(span.left.into(), 0), right: edge(span.right.into(), 0) };
                spans.extend(row.iter().map(moved).filter(|span| span.left < span.right));
            }
        }
        Self { spans }
    }
}

// Spans are stored as one block of bytes, since a crowded frame has tens of thousands.
const _: () = assert!(cfg!(target_endian = "little"));

impl Serialize for Mask {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytemuck::cast_slice(&self.spans))
    }
}

impl<'de> Deserialize<'de> for Mask {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        let spans: Vec<Span> = bytemuck::pod_collect_to_vec(bytes);
        let well_formed = bytes.len() % size_of::<Span>() == 0
            && spans.iter().all(|span| span.left < span.right)
            && spans.is_sorted_by(|a, b| (a.y, a.right) <= (b.y, b.left));
        if well_formed { Ok(Self { spans }) } else { Err(D::Error::custom("a mask's spans are out of order")) }
    }
}

//! Where a frame's samples lie in memory, and which colours they mean.

/// The longest side of a frame, in pixels.
pub const MAX_SIDE: u32 = 16384;

/// A rectangle of whole pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rect {
    pub x: u32,
    pub y: u32,
    pub width: u32,
    pub height: u32,
}

/// One of Y, U and V, or of R, G and B. Every pixel format is three of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Component {
    pub plane: usize,
    /// Bytes from the start of the plane to the first sample.
    pub offset: usize,
    /// Bytes from one row of samples to the next.
    pub row_stride: usize,
    /// Bytes from one sample to the next in a row.
    pub step: usize,
    /// Log2 of the subsampling.
    pub shift_x: u32,
    pub shift_y: u32,
}

impl Component {
    /// The byte in its plane of the sample that covers pixel (`x`, `y`).
    pub fn position(&self, x: u32, y: u32) -> usize {
        self.offset + (y >> self.shift_y) as usize * self.row_stride + (x >> self.shift_x) as usize * self.step
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Colour {
    Rgb,
    /// All three components are the same samples.
    Gray,
    Yuv {
        kr: f32,
        kb: f32,
        full_range: bool,
    },
}

/// Describes a frame apart from its memory, which is up to three planes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FrameLayout {
    pub width: u32,
    pub height: u32,
    pub components: [Component; 3],
    pub colour: Colour,
    /// Significant bits of a sample. Over 8, a sample is a little-endian `u16`.
    pub depth: u32,
    /// Unused bits below the significant ones.
    pub padding_bits: u32,
}

impl FrameLayout {
    pub fn sample_bytes(&self) -> usize {
        if self.depth > 8 { 2 } else { 1 }
    }

    /// How many bytes of `plane` the frame reaches; 0 for a plane that the format lacks.
    pub fn plane_len(&self, plane: usize) -> usize {
        let end = |component: &Component| component.position(self.width - 1, self.height - 1) + self.sample_bytes();
        self.components.iter().filter(|component| component.plane == plane).map(end).max().unwrap_or(0)
    }

    /// The part of this frame inside `rect`, in the same planes.
    pub fn cropped(&self, rect: Rect) -> Self {
        let components = self.components.map(|each| Component { offset: each.position(rect.x, rect.y), ..each });
        Self { width: rect.width, height: rect.height, components, ..*self }
    }

    /// Rows R, G and B (0 to 255) as weights of the three stored samples and a constant.
    pub fn to_rgb(&self) -> [[f32; 4]; 3] {
        let [(luma_zero, luma_span), (chroma_zero, chroma_span)] = self.ranges();
        let y = 255.0 / luma_span;
        let Colour::Yuv { kr, kb, .. } = self.colour else {
            return [[y, 0.0, 0.0, 0.0], [0.0, y, 0.0, 0.0], [0.0, 0.0, y, 0.0]];
        };
        let (red, blue) = (510.0 * (1.0 - kr) / chroma_span, 510.0 * (1.0 - kb) / chroma_span);
        let kg = 1.0 - kr - kb;
        [[0.0, red], [-blue * kb / kg, -red * kr / kg], [blue, 0.0]]
            .map(|[u, v]| [y, u, v, -y * luma_zero - (u + v) * chroma_zero])
    }

    /// The stored samples that show an sRGB colour.
    pub fn encode(&self, rgb: [u8; 3]) -> [u16; 3] {
        let [(luma_zero, luma_span), (chroma_zero, chroma_span)] = self.ranges();
        let [r, g, b] = rgb.map(|level| f32::from(level) / 255.0);
        let luma = |kr: f32, kb: f32| kr * r + (1.0 - kr - kb) * g + kb * b;
        let samples = match self.colour {
            Colour::Rgb => [r, g, b].map(|level| level * luma_span),
            Colour::Gray => [luma(0.299, 0.114) * luma_span; 3],
            Colour::Yuv { kr, kb, .. } => {
                let y = luma(kr, kb);
                let chroma = |level: f32, k: f32| chroma_zero + chroma_span * (level - y) / (2.0 * (1.0 - k));
                [luma_zero + luma_span * y, chroma(b, kb), chroma(r, kr)]
            }
        };
        let unit = (1u32 << self.padding_bits) as f32;
        samples.map(|sample| ((sample / unit).round().min(((1u32 << self.depth) - 1) as f32) * unit) as u16)
    }

    /// The stored value of zero, and of the whole range, for luma and for chroma.
    fn ranges(&self) -> [(f32, f32); 2] {
        let level = (1u32 << (self.depth + self.padding_bits - 8)) as f32;
        let whole = (((1u32 << self.depth) - 1) << self.padding_bits) as f32;
        match self.colour {
            Colour::Yuv { full_range: false, .. } => [(16.0 * level, 219.0 * level), (128.0 * level, 224.0 * level)],
            _ => [(0.0, whole), (128.0 * level, whole)],
        }
    }
}

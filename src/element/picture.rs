//! The formats that the elements take, and where a buffer's picture lies.

use anyhow::{Context, Result, ensure};
use gst_video::{VideoColorRange, VideoFormat, VideoInfo, VideoInterlaceMode};

use super::cuda;
use crate::frame::{Colour, Component, FrameLayout, MAX_SIDE, Rect};

pub const FORMATS: [VideoFormat; 22] = {
    use VideoFormat::*;
    [
        Nv12, I420, Y42b, Y444, P01010le, P012Le, I42010le, Y44416le, Yuy2, Uyvy, Rgbx, Bgrx, Xrgb, Xbgr, Rgba, Bgra,
        Argb, Abgr, Rgb, Bgr, Gbr, Gray8,
    ]
};

/// Every format, in CUDA memory and then in system memory.
pub fn template_caps() -> gst::Caps {
    // Any size, so that a frame past the limit gets an error that names it instead of a failed negotiation.
    let formats = || gst_video::VideoCapsBuilder::new().format_list(FORMATS);
    let mut caps = formats().features([cuda::CAPS_FEATURE]).build();
    caps.make_mut().append(formats().build());
    caps
}

/// The template, less CUDA memory where this GStreamer cannot hand it over.
pub fn usable_caps() -> gst::Caps {
    let mut caps = template_caps();
    if !cuda::is_available() {
        caps.make_mut().remove_structure(0);
    }
    caps
}

/// One plane of the visible picture in a buffer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plane {
    pub offset: usize,
    pub row_stride: usize,
    pub row_size: usize,
    pub rows: usize,
}

impl Plane {
    pub fn size(&self) -> usize {
        self.rows.saturating_sub(1) * self.row_stride + self.row_size
    }
}

/// The frame that the caps describe, as it lies in one buffer.
#[derive(Clone, Debug)]
pub struct Picture {
    /// Relative to the starts of `planes`.
    pub layout: FrameLayout,
    /// Those that the format lacks have no rows.
    pub planes: [Plane; 3],
    /// The part of the frame that crop metadata leaves.
    pub region: Rect,
}

impl Picture {
    pub fn of(buffer: &gst::BufferRef, info: &VideoInfo) -> Result<Self> {
        ensure!(
            info.interlace_mode() != VideoInterlaceMode::Fields,
            "with interlace-mode=fields a buffer does not hold one whole picture; put deinterlace before this element"
        );
        ensure!(
            info.width().max(info.height()) <= MAX_SIDE,
            "the frames are {}x{}, and the limit is {MAX_SIDE} a side; scale them down first",
            info.width(),
            info.height()
        );
        let (format, meta) = (info.format_info(), buffer.meta::<gst_video::VideoMeta>());
        let (stored, offsets, strides) = match &meta {
            Some(meta) => ([meta.width(), meta.height()], meta.offset(), meta.stride()),
            None => ([info.width(), info.height()], info.offset(), info.stride()),
        };
        ensure!(
            meta.as_ref().is_none_or(|meta| meta.format() == info.format()),
            "a buffer's video meta has another format than its caps"
        );
        let whole = Rect { x: 0, y: 0, width: info.width(), height: info.height() };
        let crop = buffer
            .meta::<gst_video::VideoCropMeta>()
            .map(|crop| crop.rect())
            .map(|(x, y, width, height)| Rect { x, y, width, height });
        // Caps give either the size after cropping or the size before it.
        let (frame, region) = match crop.filter(|crop| crop.width > 0 && crop.height > 0) {
            Some(crop) if (crop.width, crop.height) == (whole.width, whole.height) => (crop, whole),
            crop => (whole, crop.unwrap_or(whole)),
        };
        let inside = |rect: Rect, [width, height]: [u32; 2]| {
            rect.x.saturating_add(rect.width) <= width && rect.y.saturating_add(rect.height) <= height
        };
        ensure!(
            inside(frame, stored) && inside(region, [whole.width, whole.height]),
            "a buffer's picture of {}x{} does not hold its caps ({}x{}) or its crop ({crop:?})",
            stored[0],
            stored[1],
            whole.width,
            whole.height
        );

        let (mut components, mut planes) = ([Component::default(); 3], [Plane::default(); 3]);
        for (number, component) in components.iter_mut().enumerate() {
            let number = number.min(format.n_components() as usize - 1);
            let (plane, step) = (format.plane()[number] as usize, format.pixel_stride()[number] as usize);
            let (shift_x, shift_y) = (format.w_sub()[number], format.h_sub()[number]);
            let row_stride = strides
                .get(plane)
                .and_then(|&stride| usize::try_from(stride).ok())
                .context("a buffer's stride is negative or missing")?;
            // For P010 and P012, GStreamer gives V's offset in samples instead of bytes.
            let offset = format.poffset()[number].next_multiple_of(format.depth()[0].div_ceil(8)) as usize;
            *component = Component { plane, offset, row_stride, step, shift_x, shift_y };
            // In a packed plane the subsampled components come later, and span whole groups of pixels.
            let corner = Component { offset: offsets[plane], ..*component }.position(frame.x, frame.y);
            let (row_size, rows) =
                (frame.width.div_ceil(1 << shift_x) as usize * step, frame.height.div_ceil(1 << shift_y) as usize);
            planes[plane] = Plane { offset: corner, row_stride, row_size, rows };
            ensure!(row_size <= row_stride, "a buffer's stride of {row_stride} bytes is shorter than its rows");
            let is_aligned = format.depth()[0] <= 8 || (corner | row_stride).is_multiple_of(2);
            ensure!(is_aligned, "a buffer's 16-bit samples start at an odd byte");
            ensure!(u32::try_from(planes[plane].size()).is_ok(), "a buffer's plane is over 4 GiB");
        }
        let (depth, padding_bits) = (format.depth()[0], format.shift()[0]);
        let layout = FrameLayout {
            width: frame.width,
            height: frame.height,
            components,
            colour: colour(info),
            depth,
            padding_bits,
        };
        Ok(Self { layout, planes, region })
    }
}

fn colour(info: &VideoInfo) -> Colour {
    if info.is_rgb() {
        return Colour::Rgb;
    }
    if info.is_gray() {
        return Colour::Gray;
    }
    // Caps that name no matrix get GStreamer's default: BT.709 above standard definition.
    let unknown = if info.height() > 576 { (0.2126, 0.0722) } else { (0.299, 0.114) };
    let (kr, kb) = info.colorimetry().matrix().kr_kb().unwrap_or(unknown);
    Colour::Yuv { kr: kr as f32, kb: kb as f32, full_range: info.colorimetry().range() == VideoColorRange::Range0_255 }
}

/// The answer to a caps query that has a filter.
pub fn filtered(caps: gst::Caps, filter: Option<&gst::CapsRef>) -> gst::Caps {
    filter.map(|filter| filter.intersect_with_mode(&caps, gst::CapsIntersectMode::First)).unwrap_or(caps)
}

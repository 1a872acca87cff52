//! Reads `GstAnalyticsRelationMeta` through its C API, as another element would.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;

use glib::ffi::{GQuark, gboolean};
use glib::translate::{from_glib, from_glib_full};
use gst::ffi::GstBuffer;
use gstyolov8trt::publish::sibling;
use libloading::Library;

static LIBRARY: LazyLock<Option<&Library>> = LazyLock::new(|| sibling::open("libgstanalytics-1.0.so.0"));
const ANY_RELATION: u32 = i32::MAX as u32;
type Pointer = *mut c_void;

/// Whether the library is there, in a release with masks and rotated boxes.
pub fn is_complete() -> bool {
    LIBRARY.is_some() && gst::version() >= (1, 26, 0, 0)
}

/// Calls a function of the library. The types must be those in its header.
macro_rules! call {
    ($name:expr, ($($argument:expr => $kind:ty),*) -> $result:ty) => {
        sibling::function::<unsafe extern "C" fn($($kind),*) -> $result>(LIBRARY.unwrap(), $name).unwrap()($($argument),*)
    };
}

/// `GstAnalyticsMtd`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Entry {
    id: u32,
    meta: Pointer,
}

#[derive(Debug)]
pub struct Object {
    pub label: String,
    pub score: f32,
    /// Left, top, width, height.
    pub place: [i32; 4],
    pub angle: f32,
    pub track: Option<u64>,
    /// A GRAY8 picture, and the place that it stretches over.
    pub mask: Option<(gst::Buffer, [i32; 4])>,
}

/// The entries of the kind that the function `kind` gives. They last as long as the buffer.
fn entries(buffer: &gst::BufferRef, kind: &CStr) -> Vec<Entry> {
    // SAFETY: the signatures are the headers', and the buffer keeps its meta alive.
    unsafe {
        let meta = call!(c"gst_buffer_get_analytics_relation_meta", (buffer.as_ptr() => *const GstBuffer) -> Pointer);
        let (kind, mut state, mut entry) = (call!(kind, () -> usize), null_mut(), Entry::default());
        let next = || {
            let found = !meta.is_null()
                && call!(c"gst_analytics_relation_meta_iterate",
                    (meta => Pointer, &mut state => &mut Pointer, kind => usize, &mut entry => &mut Entry) -> gboolean)
                    != 0;
            found.then_some(entry)
        };
        std::iter::from_fn(next).collect()
    }
}

pub fn objects(buffer: &gst::BufferRef) -> Vec<Object> {
    // SAFETY: the signatures are the headers', each entry is of the kind that its reader takes, and the mask is ours.
    let read = |object: &Entry| unsafe {
        let related = |kind: &CStr| {
            let mut entry = Entry::default();
            let found = call!(c"gst_analytics_relation_meta_get_direct_related",
                (object.meta => Pointer, object.id => u32, ANY_RELATION => u32, call!(kind, () -> usize) => usize,
                 &mut null_mut() => &mut Pointer, &mut entry => &mut Entry) -> gboolean);
            (found != 0).then_some(entry)
        };
        let ([mut x, mut y, mut width, mut height], mut angle, mut score) = ([0; 4], 0.0, 0.0);
        call!(c"gst_analytics_od_mtd_get_oriented_location",
            (object => &Entry, &mut x => &mut i32, &mut y => &mut i32, &mut width => &mut i32, &mut height => &mut i32,
             &mut angle => &mut f32, &mut score => &mut f32) -> gboolean);
        let place = [x, y, width, height];
        let track = related(c"gst_analytics_tracking_mtd_get_mtd_type").map(|track| {
            let mut id = 0;
            call!(c"gst_analytics_tracking_mtd_get_info",
                (&track => &Entry, &mut id => &mut u64, &mut 0 => &mut u64, &mut 0 => &mut u64, &mut 0 => &mut gboolean) -> gboolean);
            id
        });
        let mask = related(c"gst_analytics_segmentation_mtd_get_mtd_type").map(|mask| {
            let picture = call!(c"gst_analytics_segmentation_mtd_get_mask",
                (&mask => &Entry, &mut x => &mut i32, &mut y => &mut i32, &mut width => &mut i32, &mut height => &mut i32) -> *mut GstBuffer);
            (from_glib_full(picture), [x, y, width, height])
        });
        let label: glib::Quark = from_glib(call!(c"gst_analytics_od_mtd_get_obj_type", (object => &Entry) -> GQuark));
        Object { label: label.as_str().to_string(), score, place, angle, track, mask }
    };
    entries(buffer, c"gst_analytics_od_mtd_get_mtd_type").iter().map(read).collect()
}

/// The names and scores of a frame's classification.
pub fn classes(buffer: &gst::BufferRef) -> Vec<(String, f32)> {
    let entry = &entries(buffer, c"gst_analytics_cls_mtd_get_mtd_type")[0];
    // SAFETY: the signatures are the headers', and the indices are below the entry's length.
    unsafe {
        let read = |index| {
            let name: glib::Quark =
                from_glib(call!(c"gst_analytics_cls_mtd_get_quark", (entry => &Entry, index => usize) -> GQuark));
            (
                name.as_str().to_string(),
                call!(c"gst_analytics_cls_mtd_get_level", (entry => &Entry, index => usize) -> f32),
            )
        };
        (0..call!(c"gst_analytics_cls_mtd_get_length", (entry => &Entry) -> usize)).map(read).collect()
    }
}

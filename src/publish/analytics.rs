//! `GstAnalyticsRelationMeta`, where GStreamer has it: from 1.24, and with masks and rotated boxes from 1.26.

use std::collections::HashMap;
use std::ffi::c_void;

use anyhow::{Context, Result, ensure};
use glib::ffi::{GQuark, gboolean};
use glib::translate::{IntoGlib, IntoGlibPtr};
use gst::ffi::GstBuffer;
use gst_video::video_meta::VideoMetaTransformScale;
use once_cell::sync::Lazy;

use super::mask_picture::Pictures;
use super::sibling::{self, function};
use crate::detection::{Detection, FrameResult};

const RELATES_TO: u32 = 1 << 3;
const INSTANCE_SEGMENTATION: u32 = 1;
/// A mask is stored with about this many cells along the frame's longer side: four to each of the prototypes'.
const MASK_CELLS: u32 = 640;
/// A track that has been away for this many frames has ended.
const FORGET_AFTER: u64 = 10_000;

/// The meta grows by its first capacity when later elements add to it.
const LEAST_ENTRIES: usize = 16;
/// About what an entry takes in the meta.
const ENTRY_BYTES: usize = 96;

type Meta = *mut c_void;

/// `GstAnalyticsMtd`.
#[repr(C)]
#[derive(Default)]
struct Entry {
    id: u32,
    meta: Meta,
}

/// `GstAnalyticsRelationMetaInitParams`. Left to itself, the meta copies its table of relations every five entries.
#[repr(C)]
struct Capacity {
    entries: usize,
    bytes: usize,
}

type AddRotated = unsafe extern "C" fn(Meta, GQuark, i32, i32, i32, i32, f32, f32, &mut Entry) -> gboolean;
type AddMask =
    unsafe extern "C" fn(Meta, *mut GstBuffer, u32, usize, *const u32, i32, i32, u32, u32, &mut Entry) -> gboolean;

struct Api {
    get: unsafe extern "C" fn(*mut GstBuffer) -> Meta,
    add: unsafe extern "C" fn(*mut GstBuffer, &mut Capacity) -> Meta,
    relate: unsafe extern "C" fn(Meta, u32, u32, u32) -> gboolean,
    add_box: unsafe extern "C" fn(Meta, GQuark, i32, i32, i32, i32, f32, &mut Entry) -> gboolean,
    add_classes: unsafe extern "C" fn(Meta, usize, *const f32, *const GQuark, &mut Entry) -> gboolean,
    add_track: unsafe extern "C" fn(Meta, u64, u64, &mut Entry) -> gboolean,
    add_rotated: Option<AddRotated>,
    add_mask: Option<AddMask>,
}

static API: Lazy<Option<Api>> = Lazy::new(|| {
    let library = sibling::open("libgstanalytics-1.0.so.0")?;
    // SAFETY: the fields' types are the signatures in GStreamer's analytics headers.
    unsafe {
        Some(Api {
            get: function(library, c"gst_buffer_get_analytics_relation_meta")?,
            add: function(library, c"gst_buffer_add_analytics_relation_meta_full")?,
            relate: function(library, c"gst_analytics_relation_meta_set_relation")?,
            add_box: function(library, c"gst_analytics_relation_meta_add_od_mtd")?,
            add_classes: function(library, c"gst_analytics_relation_meta_add_cls_mtd")?,
            add_track: function(library, c"gst_analytics_relation_meta_add_tracking_mtd")?,
            add_rotated: function(library, c"gst_analytics_relation_meta_add_oriented_od_mtd"),
            add_mask: function(library, c"gst_analytics_relation_meta_add_segmentation_mtd"),
        })
    }
});

pub fn is_available() -> bool {
    API.is_some()
}

/// Gives a copy of `source` its boxes back. GStreamer 1.28.1 loses them when it copies a buffer, but not when it scales one.
pub fn restore(copy: &mut gst::BufferRef, source: &gst::BufferRef, info: &gst_video::VideoInfo) -> Result<()> {
    let is_relation = |api: glib::Type| api.name() == "GstAnalyticsRelationMetaAPI";
    let Some(meta) = source.iter_meta::<gst::Meta>().find(|meta| is_relation(meta.api())) else { return Ok(()) };
    copy.foreach_meta_mut(|copied| {
        use gst::buffer::BufferMetaForeachAction::{Keep, Remove};
        std::ops::ControlFlow::Continue(if is_relation(copied.api()) { Remove } else { Keep })
    });
    meta.transform(copy, &VideoMetaTransformScale::new(info, info)).context("cannot copy the analytics meta")
}

/// Attaches one stream's results.
#[derive(Default)]
pub struct Writer {
    /// By class, since making a quark takes a lock that all streams share.
    quarks: HashMap<u32, GQuark>,
    /// For each track, when it was first seen and in which frame last.
    tracks: HashMap<u64, (u64, u64)>,
    pictures: Pictures,
}

impl Writer {
    pub fn attach(
        &mut self,
        buffer: &mut gst::BufferRef,
        result: &FrameResult,
        running_time: Option<gst::ClockTime>,
    ) -> Result<()> {
        let api = API.as_ref().context("meta=analytics needs GStreamer 1.24 or later with its analytics library")?;
        let entries_of = |each: &Detection| 1 + usize::from(each.track.is_some()) + usize::from(each.mask.is_some());
        let entries = result.detections.iter().map(entries_of).sum::<usize>().max(LEAST_ENTRIES);
        // SAFETY: the buffer is writable. The meta lives as long as it does, which covers every use below.
        let meta = unsafe {
            Some((api.get)(buffer.as_mut_ptr())).filter(|meta| !meta.is_null()).unwrap_or_else(|| {
                (api.add)(buffer.as_mut_ptr(), &mut Capacity { entries, bytes: entries * ENTRY_BYTES })
            })
        };
        ensure!(!meta.is_null(), "cannot add the analytics meta");
        let add = |call: &dyn Fn(&mut Entry) -> gboolean| {
            let mut entry = Entry::default();
            (call(&mut entry) != 0).then_some(entry.id).context("cannot add to the analytics meta")
        };
        if !result.classes.is_empty() {
            let (scores, quarks): (Vec<f32>, Vec<GQuark>) =
                result.classes.iter().map(|each| (each.score, self.quark(each.class, &each.label))).unzip();
            // SAFETY: both arrays have this length, and are copied.
            add(&|entry| unsafe { (api.add_classes)(meta, scores.len(), scores.as_ptr(), quarks.as_ptr(), entry) })?;
        }
        for detection in &result.detections {
            let kind = self.quark(detection.class, &detection.label);
            // SAFETY: the meta is alive.
            let object = add(&|entry| unsafe { add_box(api, meta, kind, detection, result, entry) })?;
            let relate = |other: u32| {
                // SAFETY: the meta is alive and has both entries.
                (unsafe { (api.relate)(meta, RELATES_TO, object, other) } != 0)
                    .then_some(())
                    .context("cannot relate analytics entries")
            };
            if let Some(track) = detection.track {
                let seen = self.tracks.entry(track).or_insert((running_time.into_glib(), 0));
                seen.1 = result.frame;
                // SAFETY: the meta is alive.
                relate(add(&|entry| unsafe { (api.add_track)(meta, track, seen.0, entry) })?)?;
            }
            let cell = result.width.max(result.height).div_ceil(MASK_CELLS);
            if let Some((add_mask, mask)) = api.add_mask.zip(detection.mask.as_ref())
                && let Some(area) = mask.bounds()
            {
                let picture = self.pictures.make(mask, area, cell)?.into_glib_ptr();
                // SAFETY: the meta is alive and takes over the picture; the one region's id is copied.
                relate(add(&|entry| unsafe {
                    add_mask(
                        meta,
                        picture,
                        INSTANCE_SEGMENTATION,
                        1,
                        &1,
                        area.x as i32,
                        area.y as i32,
                        area.width,
                        area.height,
                        entry,
                    )
                })?)?;
            }
        }
        if result.frame.is_multiple_of(FORGET_AFTER) {
            self.tracks.retain(|_, (_, last)| *last + FORGET_AFTER > result.frame);
        }
        Ok(())
    }

    fn quark(&mut self, class: u32, label: &str) -> GQuark {
        *self.quarks.entry(class).or_insert_with(|| glib::Quark::from_str(label).into_glib())
    }
}

/// # Safety
/// `meta` is a live relation meta.
unsafe fn add_box(
    api: &Api,
    meta: Meta,
    kind: GQuark,
    detection: &Detection,
    result: &FrameResult,
    entry: &mut Entry,
) -> gboolean {
    if let Some((add_rotated, obb)) = api.add_rotated.zip(detection.obb) {
        let [x, y, width, height] = [obb.cx - obb.width / 2.0, obb.cy - obb.height / 2.0, obb.width, obb.height]
            .map(|value| value.round() as i32);
        // SAFETY: the caller's promise.
        return unsafe {
            add_rotated(
                meta,
                kind,
                x,
                y,
                width,
                height,
                obb.angle.rem_euclid(std::f32::consts::TAU),
                detection.score,
                entry,
            )
        };
    }
    let [x, y, width, height] = super::pixel_box(detection, [result.width, result.height]).map(|value| value as i32);
    // SAFETY: the caller's promise.
    unsafe { (api.add_box)(meta, kind, x, y, width, height, detection.score, entry) }
}

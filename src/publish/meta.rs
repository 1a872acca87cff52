//! `Yolov8TrtMeta`: the complete result, on the buffer.
//!
//! It is a `GstCustomMeta` that is found by name, so a program that links this crate reads what the plugin wrote.

use anyhow::{Context, Result, bail, ensure};
use gst::meta::CustomMeta;
use gst_video::VideoInfo;

use crate::detection::FrameResult;
use crate::frame::MAX_SIDE;

pub const NAME: &str = "Yolov8TrtMeta";
/// The first byte. Version 1 is followed by a `FrameResult` in postcard's wire format.
const VERSION: u8 = 1;

pub(crate) fn register() {
    if !CustomMeta::is_registered(NAME) {
        // With any other tag, converters and scalers would drop it.
        CustomMeta::register(NAME, &["video"]);
    }
}

pub fn to_bytes(result: &FrameResult) -> Result<Vec<u8>> {
    let spans = result.detections.iter().filter_map(|each| each.mask.as_ref()).map(|mask| size_of_val(&mask.spans[..]));
    let mut bytes = Vec::with_capacity(64 + result.detections.len() * 64 + spans.sum::<usize>());
    bytes.push(VERSION);
    Ok(postcard::to_io(result, bytes)?)
}

/// Reads the meta's `data`, as written by this or any earlier release.
pub fn from_bytes(bytes: &[u8]) -> Result<FrameResult> {
    let (result, rest): (FrameResult, _) = match bytes {
        [VERSION, body @ ..] => postcard::take_from_bytes(body).context("the result's bytes are damaged")?,
        [version, ..] => bail!("the result has format version {version}; upgrade yolov8trt to read it"),
        [] => bail!("the result's bytes are empty"),
    };
    let sized = [result.width, result.height].iter().all(|side| (1..=MAX_SIDE).contains(side));
    let mut spans = result.detections.iter().filter_map(|each| each.mask.as_ref()).flat_map(|mask| &mask.spans);
    let inside = spans.all(|span| u32::from(span.y) < result.height && u32::from(span.right) <= result.width);
    ensure!(rest.is_empty() && sized && inside, "the result's bytes are damaged");
    Ok(result)
}

/// A picture's width over its height, as it is displayed.
pub fn aspect(info: &VideoInfo) -> f64 {
    f64::from(info.width()) * f64::from(info.par().numer()) / (f64::from(info.height()) * f64::from(info.par().denom()))
}

pub fn attach(buffer: &mut gst::BufferRef, result: &FrameResult, aspect: f64) -> Result<()> {
    let data = glib::Bytes::from_owned(to_bytes(result)?);
    let mut meta = CustomMeta::add(buffer, NAME)?;
    let fields = meta.mut_structure();
    fields.set(glib::gstr!("producer"), &*result.stream);
    fields.set(glib::gstr!("width"), result.width);
    fields.set(glib::gstr!("height"), result.height);
    fields.set(glib::gstr!("aspect"), aspect);
    fields.set(glib::gstr!("data"), data);
    Ok(())
}

/// The results on a buffer, one for each detector that it passed, in that order.
///
/// Each is in the pixels of the frame that its detector saw. After a scaler, use [`results_in`].
pub fn results(buffer: &gst::BufferRef) -> Result<Vec<FrameResult>> {
    read(buffer, |_, _| {})
}

/// The same in the pixels of the buffer's present frame, whose caps `info` describes.
///
/// Where its displayed shape has changed, the picture is taken to lie between the borders that scalers add by default.
pub fn results_in(buffer: &gst::BufferRef, info: &VideoInfo) -> Result<Vec<FrameResult>> {
    read(buffer, |result, fields| {
        let widening = fields.get::<f64>("aspect").map_or(1.0, |seen| aspect(info) / seen);
        let content = |side: u32, share: f64| (f64::from(side) * share.min(1.0)).round() as u32;
        let content = [content(info.width(), 1.0 / widening), content(info.height(), widening)];
        result.centre([info.width(), info.height()], content);
    })
}

fn read(buffer: &gst::BufferRef, adjust: impl Fn(&mut FrameResult, &gst::StructureRef)) -> Result<Vec<FrameResult>> {
    let decode = |fields: &gst::StructureRef| {
        let mut result = from_bytes(&fields.get::<glib::Bytes>("data")?)?;
        adjust(&mut result, fields);
        Ok(result)
    };
    let ours = |meta: gst::MetaRef<gst::Meta>| {
        Some(decode(meta.try_as_custom_meta().filter(|meta| meta.has_name(NAME))?.structure()))
    };
    buffer.iter_meta::<gst::Meta>().filter_map(ours).collect()
}

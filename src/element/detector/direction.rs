//! Which way up a stream's frames are.

use anyhow::{Result, bail};
use gst::prelude::*;
use gst_video::VideoOrientationMethod as Method;

use crate::orientation::Orientation;

pub fn orientation(direction: Method) -> Result<Orientation> {
    let (transposed, mirror_x, mirror_y) = match direction {
        Method::Identity => (false, false, false),
        Method::_90r => (true, false, true),
        Method::_180 => (false, true, true),
        Method::_90l => (true, true, false),
        Method::Horiz => (false, true, false),
        Method::Vert => (false, false, true),
        Method::UlLr => (true, false, false),
        Method::UrLl => (true, true, true),
        _ => bail!("video-direction=custom is not supported; choose auto or one of the turns and flips"),
    };
    Ok(Orientation { transposed, mirror_x, mirror_y })
}

/// The turn that the frames on `sink` still need, if the tags name one.
pub fn tagged(tags: &gst::TagListRef, sink: &gst::Pad) -> Option<Method> {
    let direction = match tags.get::<gst::tags::ImageOrientation>()?.get() {
        "rotate-0" => Method::Identity,
        "rotate-90" => Method::_90r,
        "rotate-180" => Method::_180,
        "rotate-270" => Method::_90l,
        "flip-rotate-0" => Method::Horiz,
        "flip-rotate-90" => Method::UrLl,
        "flip-rotate-180" => Method::Vert,
        "flip-rotate-270" => Method::UlLr,
        _ => return None,
    };
    Some(if is_turned_upstream(sink, direction) { Method::Identity } else { direction })
}

/// `videoflip` can pass the tag on after it has made the turn.
fn is_turned_upstream(sink: &gst::Pad, direction: Method) -> bool {
    /// A pipeline may have a loop.
    const MOST_PADS: usize = 200;
    let Some(turner) = glib::Type::from_name("GstVideoDirection") else { return false };
    let before = |source: &gst::Pad| source.iterate_internal_links().next().ok()??.peer();
    std::iter::successors(sink.peer(), before)
        .take(MOST_PADS)
        .filter_map(|source| source.parent())
        .filter(|element| element.type_().is_a(turner))
        .any(|element| [Method::Auto, direction].contains(&element.property("video-direction")))
}

//! Caps and allocation queries.

use gst::CapsIntersectMode::First;
use gst::prelude::*;

use crate::element::{cuda, picture};

/// The frames that the element is sure to want at once. It uses more if upstream's pool has them.
const HELD_BUFFERS: u32 = 2;

pub fn json_caps() -> gst::Caps {
    gst::Caps::new_empty_simple("application/x-ndjson")
}

fn names_cuda(features: &gst::CapsFeaturesRef) -> bool {
    !features.is_any() && features.contains(cuda::CAPS_FEATURE)
}

fn takes_system_memory(features: &gst::CapsFeaturesRef) -> bool {
    features.is_any() || features.is_empty() || features.contains(gst::CAPS_FEATURE_MEMORY_SYSTEM_MEMORY)
}

/// The structures of `caps` whose features pass `keep`, in CUDA memory or in system memory.
fn moved(caps: &gst::CapsRef, keep: impl Fn(&gst::CapsFeaturesRef) -> bool, to_cuda: bool) -> gst::Caps {
    let features = || to_cuda.then(|| gst::CapsFeatures::new([cuda::CAPS_FEATURE]));
    caps.iter_with_features()
        .filter(|(_, features)| keep(features))
        .map(|(structure, _)| (structure.to_owned(), features()))
        .collect()
}

/// What the sink pad takes, given what the linked video outputs do.
pub fn sink_caps(src: &gst::Pad, overlay: Option<&gst::Pad>) -> gst::Caps {
    let caps = picture::usable_caps().intersect_with_mode(&src.peer_query_caps(None), First);
    let Some(peer) = overlay.map(|pad| pad.peer_query_caps(None)).filter(|peer| !peer.is_any()) else { return caps };
    // The overlay downloads where it must, but never uploads.
    let mut inputs = moved(&peer, |features| names_cuda(features) || takes_system_memory(features), true);
    inputs.merge(moved(&peer, takes_system_memory, false));
    caps.intersect_with_mode(&inputs, First)
}

/// What a video output can give.
pub fn source_caps(sink: &gst::Pad, may_download: bool) -> gst::Caps {
    let mut caps = sink.peer_query_caps(None).intersect_with_mode(&picture::usable_caps(), First);
    if may_download {
        caps.merge(moved(&caps, names_cuda, false));
    }
    caps
}

/// The overlay's caps for an input. An accept-caps query would not do: `videoconvert` accepts what it cannot convert.
pub fn overlay_caps(overlay: &gst::Pad, input: &gst::Caps) -> gst::Caps {
    let peer_takes_cuda = || moved(&overlay.peer_query_caps(None), names_cuda, true).can_intersect(input);
    if input.features(0).is_some_and(names_cuda) && !peer_takes_cuda() {
        moved(input, |_| true, false)
    } else {
        input.clone()
    }
}

/// Answers upstream's allocation query. Downstream is asked only if the frames before it have left.
pub fn propose_allocation(src: &gst::Pad, can_ask: bool, query: &mut gst::query::Allocation) -> bool {
    // The frames go on as they are, so only a reader of the `src` pad limits their layout.
    if !src.is_linked() {
        query.add_allocation_meta::<gst_video::VideoMeta>(None);
    } else if can_ask {
        src.peer_query(query);
    }
    let pools: Vec<_> = query.allocation_pools().collect();
    for (position, (pool, size, least, most)) in (0..).zip(&pools) {
        let wanted = least + HELD_BUFFERS;
        query.set_nth_allocation_pool(
            position,
            pool.as_ref(),
            *size,
            if *most == 0 { wanted } else { wanted.min(*most) },
            *most,
        );
    }
    let info = query.get().0.and_then(|caps| gst_video::VideoInfo::from_caps(caps).ok());
    if let Some(info) = info.filter(|_| pools.is_empty()) {
        query.add_allocation_pool(None::<&gst::BufferPool>, info.size() as u32, HELD_BUFFERS, 0);
    }
    true
}

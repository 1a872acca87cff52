//! What waits to leave by each output pad, and how much may.

use std::collections::VecDeque;
use std::sync::Arc;

use gst::prelude::*;
use gst::{FlowError, FlowSuccess};

use super::finisher::Finished;

/// Frames that a video output's backlog holds. They are upstream's buffers, which may be few.
const BACKLOG: usize = 2;
/// Lines that the JSON backlog holds.
const JSON_BACKLOG: usize = 512;
/// What they grow to while another output needs frames to preroll. A silent camera can hold a live pipeline there.
const PREROLL_BACKLOG: usize = 512;
const LIVE_PREROLL_BACKLOG: usize = 128;
const JSON_PREROLL_BACKLOG: usize = 16_384;

pub type FlowResult = Result<FlowSuccess, FlowError>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Src,
    Overlay,
    Json,
}

/// What passes through the element, with a frame before or after it is finished.
#[derive(Clone)]
pub enum Item<F> {
    Frame(F),
    Event(gst::Event),
}

pub type Parcel = Item<(Option<gst::Buffer>, Arc<Finished>)>;

impl<F> Item<F> {
    pub fn outlasts_flush(&self) -> bool {
        matches!(self, Self::Event(event) if outlasts_flush(event))
    }
}

pub struct Outlet {
    pad: gst::Pad,
    kind: Kind,
    pub backlog: VecDeque<Parcel>,
    pub pushing: bool,
    pub last_flow: FlowResult,
}

impl Outlet {
    fn is_busy(&self) -> bool {
        self.pushing || !self.backlog.is_empty()
    }
}

/// Whether the backlogs take another frame.
#[derive(PartialEq)]
pub enum Room {
    Some,
    None,
    /// And so a preroll cannot end.
    NoneToPreroll,
}

#[derive(Default)]
pub struct Outlets {
    all: Vec<Outlet>,
    /// The sticky events that have gone to the backlogs, for an output that is requested late.
    sticky: Vec<gst::Event>,
}

impl Outlets {
    pub fn open(&mut self, pad: &gst::Pad, kind: Kind) {
        let backlog = self.sticky.iter().cloned().map(Item::Event).collect();
        self.all.push(Outlet { pad: pad.clone(), kind, backlog, pushing: false, last_flow: Ok(FlowSuccess::Ok) });
    }

    pub fn close(&mut self, pad: &gst::Pad) {
        self.all.retain(|outlet| outlet.pad != *pad);
    }

    pub fn get(&mut self, pad: &gst::Pad) -> Option<&mut Outlet> {
        self.all.iter_mut().find(|outlet| outlet.pad == *pad)
    }

    pub fn are_several(&self) -> bool {
        self.all.len() > 1
    }

    pub fn any_is_pushing(&self) -> bool {
        self.all.iter().any(|outlet| outlet.pushing)
    }

    pub fn src_is_busy(&self) -> bool {
        self.all.iter().any(|outlet| outlet.kind == Kind::Src && outlet.is_busy())
    }

    pub fn room(&self, is_live: bool) -> Room {
        let are_under = |frames: usize, lines: usize| {
            self.all.iter().all(|outlet| outlet.backlog.len() < if outlet.kind == Kind::Json { lines } else { frames })
        };
        if are_under(BACKLOG, JSON_BACKLOG) {
            Room::Some
        } else if !self.one_needs_frames_to_preroll() {
            Room::None
        } else if are_under(if is_live { LIVE_PREROLL_BACKLOG } else { PREROLL_BACKLOG }, JSON_PREROLL_BACKLOG) {
            Room::Some
        } else {
            Room::NoneToPreroll
        }
    }

    /// An encoder may want dozens of frames before its sink prerolls, while another sink blocks on its first.
    pub fn one_needs_frames_to_preroll(&self) -> bool {
        self.all.iter().any(|outlet| !outlet.is_busy() && outlet.pad.is_linked() && is_prerolling(&outlet.pad))
    }

    /// Whether the next frame may be left in a backlog until a preroll ends.
    pub fn may_hold_a_frame(&self) -> bool {
        let is_held_up = |outlet: &Outlet| outlet.kind != Kind::Json && outlet.is_busy() && outlet.pad.is_linked();
        self.are_several() && self.all.iter().any(|outlet| is_held_up(outlet) && is_prerolling(&outlet.pad))
    }

    /// Any failure counts; being unlinked or ended counts only when every output is.
    pub fn combined_flow(&self) -> FlowResult {
        let flows = || self.all.iter().map(|outlet| outlet.last_flow);
        let failure = flows().find(|flow| !matches!(flow, Ok(_) | Err(FlowError::NotLinked | FlowError::Eos)));
        let best =
            || flows().find(Result::is_ok).or(flows().find(|flow| *flow == Err(FlowError::Eos))).or(flows().next());
        failure.or_else(best).unwrap_or(Ok(FlowSuccess::Ok))
    }

    pub fn forget_flows(&mut self) {
        self.all.iter_mut().for_each(|outlet| outlet.last_flow = Ok(FlowSuccess::Ok));
    }

    pub fn queue_frame(&mut self, buffer: gst::Buffer, finished: Finished) {
        let finished = Arc::new(finished);
        for outlet in &mut self.all {
            let buffer = (outlet.kind != Kind::Json).then(|| buffer.clone());
            outlet.backlog.push_back(Item::Frame((buffer, finished.clone())));
        }
    }

    pub fn queue_event(&mut self, event: gst::Event) {
        use gst::EventType::{Eos, StreamGroupDone, StreamStart, Tag};
        if event.is_sticky() {
            let name = |event: &gst::Event| {
                event.structure().filter(|_| event.is_sticky_multi()).map(|structure| structure.name().to_owned())
            };
            let ends = |earlier: &gst::Event| {
                event.type_() == StreamStart && matches!(earlier.type_(), Eos | StreamGroupDone | Tag)
            };
            self.sticky
                .retain(|earlier| !ends(earlier) && (earlier.type_(), name(earlier)) != (event.type_(), name(&event)));
            self.sticky.push(event.clone());
            self.sticky.sort_by_key(|event| glib::translate::IntoGlib::into_glib(event.type_()));
        }
        self.all.iter_mut().for_each(|outlet| outlet.backlog.push_back(Item::Event(event.clone())));
    }

    /// Drops all that a flush ends.
    pub fn flush(&mut self) {
        self.sticky.retain(outlasts_flush);
        self.all.iter_mut().for_each(|outlet| outlet.backlog.retain(Item::outlasts_flush));
        self.forget_flows();
    }
}

/// Pushes an event on a request pad, which the application may be linking at this moment.
///
/// GStreamer 1.28 loses a sticky event whose push meets the link. One that is only stored goes ahead of the next item.
pub fn push_or_store(pad: &gst::Pad, event: gst::Event) -> bool {
    if pad.is_linked() { pad.push_event(event) } else { event.is_sticky() && pad.store_sticky_event(&event).is_ok() }
}

/// After a flushing seek only the bins say so: the elements in them stay in PLAYING.
fn is_prerolling(pad: &gst::Pad) -> bool {
    let ancestors = std::iter::successors(pad.parent(), |object| object.parent());
    ancestors
        .filter_map(|object| object.downcast::<gst::Element>().ok())
        .any(|element| element.pending_state() != gst::State::VoidPending)
}

/// Whether an event still holds after a flush.
fn outlasts_flush(event: &gst::Event) -> bool {
    event.is_sticky()
        && !matches!(event.type_(), gst::EventType::Segment | gst::EventType::Eos | gst::EventType::StreamGroupDone)
}

//! Watches the outputs of an element that is fed numbered frames, through flushes and restarts.

use std::sync::Arc;

use gst::prelude::*;
use parking_lot::Mutex;

use super::scene::{self, FRAME_TIME};

#[derive(Default)]
struct Seen {
    frames: u32,
    has_segment: bool,
    /// The number of the frame that must come next, where that is known.
    next: Option<u32>,
    /// The latest number that a segment's first frame may have. A parser starts a little before a seek's target.
    start: Option<u32>,
    has_ended: bool,
    faults: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Monitor(Arc<Mutex<Seen>>);

impl Monitor {
    /// With `from_start`, no frame may be missing from the start of a segment.
    pub fn on(pad: &gst::Pad, from_start: bool) -> Self {
        let (this, kinds) = (Self::default(), gst::PadProbeType::DATA_DOWNSTREAM | gst::PadProbeType::EVENT_FLUSH);
        let seen = this.0.clone();
        pad.add_probe(kinds, move |pad, info| {
            let mut seen = seen.lock();
            match (info.buffer(), info.event().map(|event| event.view())) {
                (Some(buffer), _) => seen.frame(pad, buffer),
                (_, Some(gst::EventView::FlushStop(_))) => (seen.has_segment, seen.has_ended) = (false, false),
                (_, Some(gst::EventView::Eos(_))) => seen.has_ended = true,
                (_, Some(gst::EventView::Segment(segment))) => {
                    let start = segment.segment().downcast_ref::<gst::ClockTime>().and_then(|segment| segment.start());
                    (seen.has_segment, seen.has_ended) = (true, false);
                    seen.next = None;
                    seen.start = start.filter(|_| from_start).map(|start| (start / FRAME_TIME) as u32);
                }
                _ => {}
            }
            gst::PadProbeReturn::Ok
        });
        this
    }

    /// How many frames have passed. Panics if any was out of place or had another's result.
    #[track_caller]
    pub fn frames(&self) -> u32 {
        let seen = self.0.lock();
        assert!(seen.faults.is_empty(), "{:#?}", seen.faults);
        seen.frames
    }

    pub fn has_ended(&self) -> bool {
        self.0.lock().has_ended
    }
}

impl Seen {
    fn frame(&mut self, pad: &gst::Pad, buffer: &gst::Buffer) {
        let number = (buffer.pts().unwrap() / FRAME_TIME) as u32;
        let found = match &gstyolov8trt::results(buffer).unwrap()[..] {
            [.., result] => scene::objects_in(result),
            [] => scene::objects(&serde_json::from_slice(&buffer.map_readable().unwrap()).unwrap()),
        };
        let is_announced = pad.stream_id().is_some() && pad.has_current_caps() && self.has_segment && !self.has_ended;
        let is_late = self.start.take().is_some_and(|start| number > start);
        if !is_announced || is_late || self.next.is_some_and(|next| next != number) {
            self.faults.push(format!("frame {number} came for {:?}; announced: {is_announced}", self.next));
        }
        // Chroma subsampling moves an edge by up to a pixel.
        if !scene::are_same(&found, &[scene::marker(number)], 1.5) {
            self.faults.push(format!("frame {number} has {found:?}"));
        }
        (self.frames, self.next) = (self.frames + 1, Some(number + 1));
    }
}

/// A monitored sink on one of an element's outputs, added and removed in any state.
pub struct Tap {
    pub monitor: Monitor,
    pad: gst::Pad,
    sink: gst::Element,
}

impl Tap {
    pub fn request(detector: &gst::Element, name: &str) -> Self {
        let sink = gst::ElementFactory::make("fakesink").property("async", false).build().unwrap();
        let input = sink.static_pad("sink").unwrap();
        let monitor = Monitor::on(&input, false);
        detector.parent().and_downcast::<gst::Bin>().unwrap().add(&sink).unwrap();
        sink.sync_state_with_parent().unwrap();
        let pad = detector.request_pad_simple(name).unwrap();
        pad.link(&input).unwrap();
        Self { monitor, pad, sink }
    }

    /// Gives the number of frames that it got.
    pub fn release(self) -> u32 {
        self.pad.parent_element().unwrap().release_request_pad(&self.pad);
        self.sink.set_state(gst::State::Null).unwrap();
        self.sink.parent().and_downcast::<gst::Bin>().unwrap().remove(&self.sink).unwrap();
        self.monitor.frames()
    }
}

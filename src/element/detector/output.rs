//! An output pad's thread.
//!
//! It is a plain thread rather than a pad task, so that releasing a pad never waits for a push that downstream blocks.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use gst::prelude::*;
use parking_lot::Mutex;

use super::finisher::{Finished, Finisher};
use super::flow::{Flow, Work};
use super::negotiation;
use super::outlets::{FlowResult, Item, Kind, push_or_store};
use super::overlay_pad::OverlayPad;
use crate::cache::Cache;
use crate::element::post_error;
use crate::scheduler::guarded;

/// What the element's threads share from READY to READY.
pub struct Run {
    pub flow: Arc<Flow>,
    pub finisher: Mutex<Finisher>,
    pub cache: Cache,
}

struct Output {
    element: gst::Element,
    run: Arc<Run>,
    pad: gst::Pad,
    kind: Kind,
    overlay: OverlayPad,
}

/// Opens an output in the flow, and starts its thread.
pub fn start(element: &gst::Element, run: &Arc<Run>, pad: &gst::Pad, kind: Kind) -> Result<JoinHandle<()>> {
    let overlay = OverlayPad::new(run.cache.clone());
    let mut output = Output { element: element.clone(), run: run.clone(), pad: pad.clone(), kind, overlay };
    run.flow.open(pad, kind);
    let thread =
        thread::Builder::new().name(format!("{}:{}", element.name(), pad.name())).spawn(move || output.serve());
    thread.inspect_err(|_| run.flow.close(pad)).context("cannot start a thread")
}

impl Output {
    fn serve(&mut self) {
        let (flow, pad) = (self.run.flow.clone(), self.pad.clone());
        while let Some(work) = flow.next(&self.pad) {
            // Deactivating a pad clears its events, and without this lock could do so between them and a frame.
            let _streaming = matches!(work, Work::Push(_)).then(|| pad.stream_lock());
            match work {
                Work::Finish(frame) => {
                    let is_live = flow.is_live();
                    let finished = guarded(|| self.run.finisher.lock().finish(&self.element, frame, is_live));
                    flow.deliver(finished.map_err(|error| self.fail(&error)).ok());
                }
                // What fails here will fail for the frame, and be reported then.
                Work::Rehearse => _ = guarded(|| self.run.finisher.lock().rehearse()),
                Work::WarnOfStall => gst::element_warning!(
                    self.element,
                    gst::CoreError::Failed,
                    ("one output's sink is still waiting for its first data, and another output has queued all that it can; set async=false on the sinks, or put a larger queue after that output")
                ),
                Work::Push(Item::Frame((buffer, finished))) => {
                    let pushed = guarded(|| self.push_frame(buffer, &finished));
                    flow.pushed(&self.pad, pushed.unwrap_or_else(|error| Err(self.fail(&error))));
                }
                Work::Push(Item::Event(event)) => {
                    let accepted = self.push_event(&event);
                    flow.pushed_event(&self.pad, event, accepted);
                }
            }
        }
    }

    fn fail(&self, error: &anyhow::Error) -> gst::FlowError {
        post_error(&self.element, gst::StreamError::Failed, error)
    }

    fn push_frame(&mut self, buffer: Option<gst::Buffer>, finished: &Finished) -> Result<FlowResult> {
        let buffer = match (self.kind, buffer) {
            (Kind::Src, Some(buffer)) => buffer,
            _ if !self.pad.is_linked() => return Ok(Err(gst::FlowError::NotLinked)),
            (_, Some(buffer)) => {
                if self.pad.check_reconfigure() {
                    self.overlay.negotiate(&self.pad, &finished.format.caps);
                }
                self.overlay.annotate(buffer, finished)?
            }
            (_, None) => {
                let mut line = gst::Buffer::from_mut_slice([finished.line()?.as_bytes(), b"\n"].concat());
                line.make_mut().set_pts(finished.times.pts);
                line.make_mut().set_duration(finished.duration);
                line
            }
        };
        Ok(self.pad.push(buffer))
    }

    fn push_event(&mut self, event: &gst::Event) -> bool {
        match (self.kind, event.view()) {
            (_, gst::EventView::Eos(_)) => {
                if let Some(flow) = self.run.flow.take_unreported_failure() {
                    gst::element_error!(
                        self.element,
                        gst::StreamError::Failed,
                        ("Internal data stream error."),
                        ["streaming stopped, reason {flow:?}"]
                    );
                }
            }
            (Kind::Overlay, gst::EventView::Caps(caps)) => {
                return self.overlay.negotiate(&self.pad, &caps.caps_owned());
            }
            (Kind::Json, gst::EventView::Caps(_)) => {
                return self.pad.has_current_caps()
                    || push_or_store(&self.pad, gst::event::Caps::new(&negotiation::json_caps()));
            }
            // Each output is a stream of its own, or a muxer or a stream synchroniser would confuse them.
            (Kind::Overlay | Kind::Json, gst::EventView::StreamStart(start)) => {
                let id = format!("{}/{}", start.stream_id(), self.pad.name());
                let own = gst::event::StreamStart::builder(&id)
                    .flags(start.stream_flags())
                    .group_id_if_some(start.group_id());
                return push_or_store(&self.pad, own.seqnum(event.seqnum()).build());
            }
            _ => {}
        }
        // Probes on an unlinked `src` pad see its frames, and so its events too.
        if self.kind == Kind::Src {
            self.pad.push_event(event.clone())
        } else {
            push_or_store(&self.pad, event.clone())
        }
    }
}

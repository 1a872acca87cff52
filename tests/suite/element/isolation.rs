//! Streams that share a detector and nothing else.

use gst::prelude::*;
use gst_app::AppSrc;

use crate::support::models::{self, colours, using};
use crate::support::monitor::Monitor;
use crate::support::rig::{Rig, to_json};
use crate::support::scene::{self, assert_numbered, numbered};
use crate::support::{Backend, Need, Suite, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite.both():
        streams_come_and_go_among_live_ones, a_silent_camera_and_a_blocked_sink_hold_up_no_other,
        each_stream_gets_its_own_results_and_thresholds, one_streams_bad_frame_spares_the_others,
    );
    tests!(suite.both(Need::Elements(&["rawvideoparse"])): two_files_share_a_model_with_no_queues);
}

struct Camera {
    bin: gst::Bin,
    monitor: Monitor,
}

impl Camera {
    fn join(rig: &Rig, backend: Backend) -> Self {
        let chain = format!(
            "appsrc name=in format=time is-live=true ! yolov8trt overload=block {} ! fakesink name=out async=false",
            colours(backend)
        );
        let bin = gst::parse::bin_from_description(&chain, false).unwrap();
        let monitor = Monitor::on(&bin.by_name("out").unwrap().static_pad("sink").unwrap(), false);
        rig.pipeline.add(&bin).and_then(|()| bin.sync_state_with_parent()).unwrap();
        Self { bin, monitor }
    }

    fn source(&self) -> AppSrc {
        self.bin.by_name("in").and_downcast().unwrap()
    }
}

fn streams_come_and_go_among_live_ones(backend: Backend) {
    let rig = Rig { pipeline: gst::Pipeline::new() };
    let steady = [(); 8].map(|()| Camera::join(&rig, backend));
    rig.reach(gst::State::Playing);
    for round in 0..200 {
        let visitor = Camera::join(&rig, backend);
        for (offset, camera) in (0..).zip(&steady).filter(|_| round % 2 == 0) {
            camera.source().push_sample(&numbered(round / 2 + offset * 100)).unwrap();
        }
        (0..3).for_each(|number| _ = visitor.source().push_sample(&numbered(number)).unwrap());
        rig.wait_until(|| visitor.monitor.frames() >= round % 3);
        visitor.bin.set_state(gst::State::Null).unwrap();
        rig.pipeline.remove(&visitor.bin).unwrap();
    }
    steady.iter().for_each(|camera| _ = camera.source().end_of_stream().unwrap());
    rig.finish();
    assert_eq!(steady.map(|camera| camera.monitor.frames()), [100; 8]);
}

fn a_silent_camera_and_a_blocked_sink_hold_up_no_other(backend: Backend) {
    let _silent = models::warm(backend);
    let blocked =
        Rig::playing(&format!("appsrc name=in ! yolov8trt name=y {} ! appsink max-buffers=1", colours(backend)));
    blocked.feed((0..200).map(numbered));
    blocked.wait_until(|| blocked.stat::<u64>("frames") >= 2);
    assert_numbered(&crate::support::rig::detect(&colours(backend), (0..200).map(numbered)), 200);
    // The blocked stream's frames wait upstream, and not in the element.
    assert!(blocked.stat::<u64>("frames") < 10);
    assert!(blocked.element::<AppSrc>("in").current_level_buffers() > 100);
}

fn each_stream_gets_its_own_results_and_thresholds(backend: Backend) {
    for model in [colours(backend), using(&models::fixed_batch(3), backend)] {
        let rigs = ["red", "green", "blue", "0,1,2"]
            .map(|classes| Rig::playing(&to_json(&format!("{model} classes={classes}"))));
        let number = |stream: usize, frame: usize| (stream * 100 + frame) as u32;
        for (stream, rig) in rigs.iter().enumerate() {
            rig.feed((0..60).map(|frame| numbered(number(stream, frame))));
        }
        for (stream, lines) in rigs.iter().map(Rig::lines).enumerate() {
            assert_eq!(lines.len(), 60);
            for (frame, line) in lines.iter().enumerate() {
                let object = scene::marker(number(stream, frame));
                scene::assert_finds(line, [3, object.0 as usize].contains(&stream).then_some(object).as_slice());
            }
        }
    }
}

fn one_streams_bad_frame_spares_the_others(backend: Backend) {
    let good = models::warm(backend);
    let bad = Rig::playing(&to_json(&colours(backend)));
    bad.feed([numbered(0), scene::edited(&numbered(1), |buffer| buffer.set_size(100))]);
    crate::support::assert_mentions(&bad.error(), &["100 bytes"]);
    good.feed((0..20).map(numbered));
    assert_numbered(&good.lines(), 20);
}

fn two_files_share_a_model_with_no_queues(backend: Backend) {
    let branch =
        |frames| format!("{} ! yolov8trt {} ! fakesink name=out{frames} ", scene::clip(frames), colours(backend));
    let rig = Rig::new(&[7, 90].map(branch).concat());
    let monitors = ["out7", "out90"].map(|sink| Monitor::on(&rig.pad(sink, "sink"), true));
    rig.pipeline.set_state(gst::State::Playing).unwrap();
    rig.finish();
    assert_eq!(monitors.map(|monitor| monitor.frames()), [7, 90]);
}

//! What each pad carries, and the queries that they answer.

use std::sync::mpsc;
use std::thread::sleep;
use std::time::Duration;

use gst::prelude::*;
use serde_json::json;

use crate::support::models::colours;
use crate::support::monitor::{Monitor, Tap};
use crate::support::rig::{Rig, to_json};
use crate::support::scene::{self, FRAME_TIME, THREE, assert_numbered, numbered};
use crate::support::{Backend, Suite, assert_mentions, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite.both():
        src_carries_the_same_pixels_and_the_result, a_line_has_its_frames_times_and_size, any_one_output_is_enough,
        no_output_is_an_error, a_pad_requested_late_gets_its_events_first, the_latency_query_adds_ours,
        the_allocation_query_declares_held_buffers, events_keep_their_place, a_stream_with_no_frames_ends,
        a_refusal_downstream_is_an_error, one_output_may_end_before_another,
        a_release_sends_no_frame_without_its_events, a_stop_sends_no_frame_without_its_events,
        a_release_frees_a_thread_that_a_probe_blocks,
    );
    tests!(suite.once(): each_request_pad_exists_once);
}

fn src_carries_the_same_pixels_and_the_result(backend: Backend) {
    let rig = Rig::playing(&format!("appsrc name=in ! yolov8trt name=y {} ! appsink name=out", colours(backend)));
    let frame = scene::three();
    rig.feed([frame.clone()]);
    let [out] = rig.samples("out").try_into().unwrap();
    assert_eq!(out.caps(), frame.caps());
    assert_eq!(out.buffer().unwrap().peek_memory(0).as_ptr(), frame.buffer().unwrap().peek_memory(0).as_ptr());
    assert!(scene::pixels(&out) == scene::pixels(&scene::three()));
    scene::assert_within(&scene::objects_in(&scene::result(&out)), &THREE, 0.5);
}

fn a_line_has_its_frames_times_and_size(backend: Backend) {
    let rig = Rig::playing(&to_json(&colours(backend)));
    rig.pad("in", "src").set_offset(1000);
    rig.push(&scene::at(2, &scene::frame(scene::SIZE, &[])));
    let line = rig.pull("json").unwrap();
    assert_eq!(line.caps().unwrap().to_string(), "application/x-ndjson");
    assert_eq!(line.buffer().unwrap().pts(), Some(FRAME_TIME * 2));
    assert_eq!(
        String::from_utf8(scene::pixels(&line)).unwrap(),
        "{\"stream\":\"y\",\"frame\":0,\"pts\":80000000,\"running_time\":80001000,\"width\":128,\"height\":96,\
         \"inferred\":true,\"detections\":[]}\n"
    );
    let line = rig.ask(&numbered(4));
    let found = &scene::detections(&line)[0];
    assert_eq!(found.as_object().unwrap().keys().collect::<Vec<_>>(), ["box", "class", "label", "score"]);
    assert_eq!((&line["frame"], &found["label"]), (&json!(1), &json!("green")));
}

fn any_one_output_is_enough(backend: Backend) {
    for linked in ["src", "overlay", "json"] {
        let rig =
            Rig::new(&format!("appsrc name=in ! yolov8trt name=y {} y.{linked} ! appsink name=out", colours(backend)));
        for unlinked in ["overlay", "json"].into_iter().filter(|&name| name != linked) {
            rig.detector().request_pad_simple(unlinked).unwrap();
        }
        rig.pipeline.set_state(gst::State::Playing).unwrap();
        rig.feed((0..40).map(numbered));
        assert_eq!(rig.samples("out").len(), 40, "{linked}");
    }
}

fn no_output_is_an_error(backend: Backend) {
    for frames in [1, 200] {
        let rig = Rig::playing(&format!("appsrc name=in ! yolov8trt {}", colours(backend)));
        rig.feed((0..frames).map(numbered));
        assert_mentions(&rig.error().to_lowercase().replace('-', ""), &["notlinked"]);
    }
}

fn a_refusal_downstream_is_an_error(backend: Backend) {
    for frames in [2, 200] {
        let rig = Rig::playing(&format!("{} y.overlay ! identity name=gate ! fakesink", to_json(&colours(backend))));
        rig.ask(&numbered(0));
        rig.pad("gate", "sink").add_probe(gst::PadProbeType::BUFFER, |_, info| {
            info.flow_res = Err(gst::FlowError::NotNegotiated);
            gst::PadProbeReturn::Handled
        });
        rig.feed((1..frames).map(numbered));
        assert_mentions(&rig.error().to_lowercase().replace('-', ""), &["notnegotiated"]);
    }
}

fn one_output_may_end_before_another(backend: Backend) {
    let rig = Rig::playing(&format!("{} y.overlay ! identity eos-after=3 ! fakesink", to_json(&colours(backend))));
    rig.feed((0..50).map(numbered));
    assert_numbered(&rig.lines(), 50);
}

fn a_pad_requested_late_gets_its_events_first(backend: Backend) {
    let rig = Rig::playing(&format!("appsrc name=in ! yolov8trt name=y {} ! appsink name=out", colours(backend)));
    rig.push(&numbered(0));
    rig.pull("out").unwrap();
    let taps = ["overlay", "json"].map(|name| Tap::request(&rig.detector(), name));
    rig.feed((1..10).map(numbered));
    rig.wait_until(|| taps.iter().all(|tap| tap.monitor.has_ended()));
    assert_eq!(taps.map(Tap::release), [9, 9]);
}

/// A pad that is linked late sends its events from inside the next frame's push.
fn shut_a_pad_amid_its_events(backend: Backend, shut: fn(&gst::Element, &gst::Pad)) {
    let rig = Rig::playing(&format!("{} fakesink name=late async=false", to_json(&colours(backend))));
    let (pad, input) = (rig.detector().request_pad_simple("overlay").unwrap(), rig.pad("late", "sink"));
    rig.ask(&numbered(0));
    rig.wait_until(|| pad.sticky_event::<gst::event::Segment>(0).is_some());
    let (monitor, (sender, reached)) = (Monitor::on(&input, false), mpsc::channel());
    // The two sleeps let that push go on just after a deactivation has cleared the pad's events.
    input.add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, move |_, _| {
        sender.send(()).unwrap();
        sleep(Duration::from_millis(50));
        gst::PadProbeReturn::Remove
    });
    pad.link(&input).unwrap();
    rig.push(&numbered(1));
    rig.wait_until(|| reached.try_recv().is_ok());
    pad.connect_notify(Some("caps"), |_, _| sleep(Duration::from_millis(150)));
    shut(&rig.detector(), &pad);
    assert!(monitor.frames() <= 1);
}

fn a_release_sends_no_frame_without_its_events(backend: Backend) {
    shut_a_pad_amid_its_events(backend, |detector, pad| detector.release_request_pad(pad));
}

fn a_stop_sends_no_frame_without_its_events(backend: Backend) {
    shut_a_pad_amid_its_events(backend, |detector, _| {
        detector.set_state(gst::State::Ready).unwrap();
    });
}

fn a_release_frees_a_thread_that_a_probe_blocks(backend: Backend) {
    let rig = Rig::playing(&format!("{} y.overlay ! fakesink async=false", to_json(&colours(backend))));
    let (pad, (sender, reached)) = (rig.pad("y", "overlay"), mpsc::channel());
    pad.add_probe(gst::PadProbeType::BLOCK | gst::PadProbeType::BUFFER, move |_, _| {
        sender.send(()).unwrap();
        gst::PadProbeReturn::Ok
    });
    rig.feed((0..10).map(numbered));
    rig.wait_until(|| reached.try_recv().is_ok());
    rig.detector().release_request_pad(&pad);
    assert_numbered(&rig.lines(), 10);
    rig.wait_until(|| pad.ref_count() == 1);
}

fn each_request_pad_exists_once() {
    let element = gst::ElementFactory::make("yolov8trt").build().unwrap();
    for name in ["overlay", "json", "overlay"] {
        let pad = element.request_pad_simple(name).unwrap();
        assert_eq!(element.request_pad(&element.pad_template(name).unwrap(), None, None), None);
        element.release_request_pad(&pad);
        assert_eq!(element.num_src_pads(), 1);
    }
}

fn the_latency_query_adds_ours(backend: Backend) {
    let latency = |property: &str| {
        let source = "appsrc name=in is-live=true min-latency=5000000 max-latency=9000000";
        let rig =
            Rig::playing(&format!("{source} ! yolov8trt name=y {} {property} y.json ! fakesink", colours(backend)));
        let mut query = gst::query::Latency::new();
        assert!(rig.pad("y", "json").query(&mut query));
        let (live, least, most) = query.result();
        (live, least.mseconds(), most.unwrap().mseconds())
    };
    assert_eq!(latency("latency=70000000"), (true, 75, 79));
    let (_, least, most) = latency("");
    assert!(least > 5 && most == least + 4);
}

fn the_allocation_query_declares_held_buffers(backend: Backend) {
    for output in ["json", "src"] {
        let rig = Rig::playing(&format!(
            "appsrc name=in ! yolov8trt name=y {} y.{output} ! appsink name=out",
            colours(backend)
        ));
        rig.push(&scene::three());
        rig.pull("out").unwrap();
        let mut query = gst::query::Allocation::new(scene::three().caps_owned().as_ref(), true);
        assert!(rig.pad("in", "src").peer_query(&mut query));
        assert!(query.allocation_pools().next().is_some_and(|(_, _, least, _)| least >= 2));
        // A plain `appsink` would misread a frame with strides of its own.
        assert_eq!(query.find_allocation_meta::<gst_video::VideoMeta>().is_some(), output == "json");
    }
}

fn events_keep_their_place(backend: Backend) {
    let rig = Rig::new(&format!("appsrc name=in ! yolov8trt name=y {} ! fakesink name=out", colours(backend)));
    rig.pad("in", "src").add_probe(gst::PadProbeType::BUFFER, |pad, _| {
        pad.push_event(gst::event::CustomDownstream::new(gst::Structure::new_empty("mark")));
        gst::PadProbeReturn::Ok
    });
    let (sender, order) = mpsc::channel();
    rig.pad("out", "sink").add_probe(gst::PadProbeType::DATA_DOWNSTREAM, move |_, info| {
        if info.event().is_none_or(|event| event.has_name("mark")) {
            sender.send(if info.buffer().is_some() { 'f' } else { 'e' }).unwrap();
        }
        gst::PadProbeReturn::Ok
    });
    rig.pipeline.set_state(gst::State::Playing).unwrap();
    rig.feed((0..100).map(numbered));
    rig.finish();
    assert_eq!(order.try_iter().collect::<String>(), "ef".repeat(100));
}

fn a_stream_with_no_frames_ends(backend: Backend) {
    let rig = Rig::playing(&format!("{} y.overlay ! fakesink y.src ! fakesink", to_json(&colours(backend))));
    rig.feed([]);
    rig.finish();
    assert_eq!(rig.stat::<u64>("frames"), 0);
}

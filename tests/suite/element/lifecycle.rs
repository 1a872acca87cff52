//! One stream through state changes, seeks, odd timestamps and changing caps.

use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use gst::State::{Null, Paused, Playing, Ready};
use gst::prelude::*;
use gst_video::VideoFormat;

use crate::support::models::{self, colours, using};
use crate::support::monitor::{Monitor, Tap};
use crate::support::process::length;
use crate::support::rig::{Rig, detect, quoted, to_json};
use crate::support::scene::{self, FRAME_TIME, assert_numbered, marker, numbered};
use crate::support::{Backend, Need, Suite, process, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite.both():
        an_idle_or_blocked_pad_is_released_at_once, restarting_counts_from_zero, a_stop_during_a_build_leaves_it_usable,
        a_failed_start_can_be_mended, odd_timestamps_keep_order_and_results, caps_alternate_with_frames_in_flight,
        two_in_series_drain_a_pool_of_two, a_new_stream_may_follow_the_end, a_fast_camera_builds_no_backlog,
        an_event_that_a_stop_refuses_is_no_error, a_pad_linked_in_mid_stream_gets_every_event,
    );
    tests!(suite.both(Need::Elements(&["rawvideoparse", "videoconvert"])):
        nothing_from_before_a_seek_follows_it, a_seek_goes_upstream_once, random_operations_never_hang_or_mix_frames,
    );
}

fn an_idle_or_blocked_pad_is_released_at_once(backend: Backend) {
    let rig = Rig::playing(&format!("{} y.overlay ! appsink name=stuck max-buffers=1", to_json(&colours(backend))));
    let detector = rig.detector();
    (0..20).for_each(|number| rig.push(&numbered(number)));
    rig.wait_until(|| rig.stat::<u64>("frames") >= 4);
    // The sink never takes another frame, so a release that waited for it would never return.
    detector.release_request_pad(&rig.pad("y", "overlay"));
    detector.release_request_pad(&detector.request_pad_simple("overlay").unwrap());
    rig.feed((20..30).map(numbered));
    assert_numbered(&rig.lines(), 30);
}

fn restarting_counts_from_zero(backend: Backend) {
    let _warm = models::warm(backend);
    let rig = Rig::new(&format!("{} y.overlay ! fakesink", to_json(&colours(backend))));
    for round in 0..20 {
        rig.pipeline.set_state(Playing).unwrap();
        let line = rig.ask(&numbered(round));
        assert_eq!(line["frame"], 0);
        scene::assert_finds(&line, &[marker(round)]);
        (100..110).for_each(|number| rig.push(&numbered(number)));
        rig.reach(Ready);
        // An appsink keeps what it has until NULL.
        while rig.element::<gst_app::AppSink>("json").try_pull_sample(gst::ClockTime::ZERO).is_some() {}
    }
}

fn a_stop_during_a_build_leaves_it_usable(backend: Backend) {
    let edges = [1., 2., 33., 44.];
    let model = using(&models::boxes([128; 2], &[(edges, 0.9)]), backend);
    let rig = Rig::playing(&to_json(&format!("{model} cache-dir={}", quoted(process::folder()))));
    rig.push(&scene::frame([128; 2], &[]));
    rig.wait_until(|| rig.stat::<u32>("input-width") > 0);
    rig.reach(Null);
    rig.pipeline.set_state(Playing).unwrap();
    scene::assert_finds(&rig.ask(&scene::frame([128; 2], &[])), &[(0, edges)]);
}

fn a_failed_start_can_be_mended(backend: Backend) {
    let rig = Rig::new(&to_json(&format!("{} classes=purple", colours(backend))));
    assert!(rig.pipeline.set_state(Playing).is_err());
    rig.reach(Null);
    rig.detector().set_property("classes", "red");
    rig.pipeline.set_state(Playing).unwrap();
    scene::assert_finds(&rig.ask(&scene::three()), &scene::THREE[..1]);
}

fn odd_timestamps_keep_order_and_results(backend: Backend) {
    let times = [Some(5), Some(5), Some(5), Some(2), None, None, Some(9), Some(0), None, Some(1 << 62)].repeat(5);
    let stamped = |(number, time): (u32, &Option<u64>)| {
        scene::edited(&numbered(number), |buffer| buffer.set_pts(time.map(gst::ClockTime::from_nseconds)))
    };
    let lines = detect(&colours(backend), (0..).zip(&times).map(stamped));
    assert_numbered(&lines, 50);
    assert_eq!(lines.iter().map(|line| line["pts"].as_u64()).collect::<Vec<_>>(), times);
}

fn caps_alternate_with_frames_in_flight(backend: Backend) {
    let kinds = [([128, 96], VideoFormat::Rgb), ([128, 128], VideoFormat::Nv12), ([128, 90], VideoFormat::Bgrx)];
    let frame = |number: u32| {
        let (size, format) = kinds[number as usize % 3];
        scene::at(number, &scene::converted(&scene::frame(size, &[marker(number)]), format))
    };
    let rig = Rig::playing(&format!(
        "{} y.overlay ! appsink name=drawn y.src ! appsink name=out",
        to_json(&colours(backend))
    ));
    rig.feed((0..500).map(frame));
    let (lines, drawn, out) = (rig.lines(), rig.samples("drawn"), rig.samples("out"));
    assert_eq!([lines.len(), drawn.len(), out.len()], [500; 3]);
    for (number, line) in lines.iter().enumerate() {
        scene::assert_within(&scene::objects(line), &[marker(number as u32)], 1.5);
        let (size, format) = kinds[number % 3];
        for sample in [&drawn[number], &out[number]] {
            assert_eq!(sample.caps_owned(), scene::info(format, size).to_caps().ok());
            assert_eq!(scene::result(sample).height, size[1]);
        }
    }
}

fn two_in_series_drain_a_pool_of_two(backend: Backend) {
    let model = colours(backend);
    let rig = Rig::playing(&format!(
        "appsrc name=in ! yolov8trt name=first {model} ! yolov8trt name=y {model} ! fakesink name=out enable-last-sample=false"
    ));
    let (sender, producers) = std::sync::mpsc::channel();
    let monitor = Monitor::on(&rig.pad("out", "sink"), false);
    rig.pad("out", "sink").add_probe(gst::PadProbeType::BUFFER, move |_, info| {
        let results = gstyolov8trt::results(info.buffer().unwrap()).unwrap();
        sender.send(results.iter().map(|result| result.stream.to_string()).collect::<Vec<_>>()).unwrap();
        gst::PadProbeReturn::Ok
    });
    let (pool, caps) = (gst::BufferPool::new(), numbered(0).caps_owned().unwrap());
    let mut config = pool.config();
    config.set_params(Some(&caps), 128 * 96 * 3, 2, 2);
    pool.set_config(config).and_then(|()| pool.set_active(true)).unwrap();
    rig.feed((0..7).map(|number| {
        let mut buffer = pool.acquire_buffer(None).unwrap();
        buffer.make_mut().copy_from_slice(0, &scene::pixels(&numbered(number))).unwrap();
        buffer.make_mut().set_pts(FRAME_TIME * u64::from(number));
        scene::sample(buffer, &caps)
    }));
    rig.finish();
    assert_eq!(monitor.frames(), 7);
    assert_eq!(producers.try_iter().collect::<Vec<_>>(), [["first", "y"]; 7]);
}

fn a_new_stream_may_follow_the_end(backend: Backend) {
    let rig = Rig::playing(&to_json(&colours(backend)));
    let monitor = Monitor::on(&rig.pad("json", "sink"), false);
    // As a playlist does, this keeps the end from the sink, which would take nothing after it.
    rig.pad("json", "sink").add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, |_, info| {
        match info.event().unwrap().type_() {
            gst::EventType::Eos => gst::PadProbeReturn::Handled,
            _ => gst::PadProbeReturn::Ok,
        }
    });
    rig.feed((0..3).map(numbered));
    rig.wait_until(|| monitor.has_ended());
    let (input, frame) = (rig.pad("y", "sink"), numbered(7));
    let (start, caps) = (gst::event::StreamStart::new("next"), gst::event::Caps::new(&frame.caps_owned().unwrap()));
    let segment = gst::event::Segment::new(&gst::FormattedSegment::<gst::ClockTime>::new());
    assert!([start, caps, segment].into_iter().all(|event| input.send_event(event)));
    input.chain(frame.buffer_owned().unwrap()).unwrap();
    rig.wait_until(|| monitor.frames() == 4);
}

fn a_fast_camera_builds_no_backlog(backend: Backend) {
    let rig =
        Rig::new(&format!("appsrc name=in is-live=true ! yolov8trt name=y {} ! fakesink name=out", colours(backend)));
    let (inside, most) = (Arc::new(AtomicI32::new(0)), Arc::new(AtomicI32::new(0)));
    for (pad, change) in [(rig.pad("y", "sink"), 1), (rig.pad("out", "sink"), -1)] {
        let (inside, most) = (inside.clone(), most.clone());
        pad.add_probe(gst::PadProbeType::BUFFER, move |_, _| {
            most.fetch_max(inside.fetch_add(change, Relaxed), Relaxed);
            gst::PadProbeReturn::Ok
        });
    }
    rig.pipeline.set_state(Playing).unwrap();
    rig.feed(vec![scene::three(); 3000]);
    rig.finish();
    assert!(inside.load(Relaxed) == 0 && most.load(Relaxed) < 80, "{most:?} frames were inside at once");
}

fn an_event_that_a_stop_refuses_is_no_error(backend: Backend) {
    let rig = Rig::playing(&format!("yolov8trt name=y {} ! fakesink async=false", colours(backend)));
    let (upstream, (sender, flows)) = (gst::Pad::builder(gst::PadDirection::Src).build(), std::sync::mpsc::channel());
    upstream.set_active(true).unwrap();
    assert!(upstream.push_event(gst::event::StreamStart::new("camera")));
    upstream.link(&rig.pad("y", "sink")).unwrap();
    // Source pads are deactivated first, so this is when the element has stopped and its sink pad has not.
    rig.pad("y", "src").connect_notify(Some("caps"), move |pad, _| {
        if pad.current_caps().is_none() {
            upstream
                .store_sticky_event(&gst::event::Segment::new(&gst::FormattedSegment::<gst::ClockTime>::new()))
                .unwrap();
            let _ = sender.send(upstream.push(gst::Buffer::new()));
        }
    });
    rig.pad("y", "src").push_event(gst::event::StreamStart::new("earlier"));
    rig.pad("y", "src").push_event(gst::event::Caps::new(&scene::three().caps_owned().unwrap()));
    rig.reach(Ready);
    assert_eq!(flows.try_recv(), Ok(Err(gst::FlowError::Flushing)));
}

const CLIP: u32 = 60;

fn seek(rig: &Rig, frame: u32) {
    rig.pipeline.seek_simple(gst::SeekFlags::FLUSH, FRAME_TIME * u64::from(frame)).unwrap();
}

fn clip_to_three_sinks(backend: Backend) -> Rig {
    let outputs = "y.src ! fakesink name=a y.overlay ! fakesink name=b y.json ! fakesink name=c";
    Rig::new(&format!("{} ! yolov8trt name=y {} {outputs}", scene::clip(CLIP), colours(backend)))
}

fn nothing_from_before_a_seek_follows_it(backend: Backend) {
    let rig = clip_to_three_sinks(backend);
    let monitors = ["a", "b", "c"].map(|sink| Monitor::on(&rig.pad(sink, "sink"), true));
    for round in 0..30 {
        rig.reach(if round % 3 == 0 { Paused } else { Playing });
        if round % 3 == 2 {
            rig.wait_until(|| monitors.iter().all(Monitor::has_ended));
        }
        seek(&rig, round * 17 % CLIP);
    }
    rig.reach(Playing);
    rig.wait_until(|| monitors.iter().all(Monitor::has_ended));
    assert!(monitors.iter().all(|monitor| monitor.frames() > CLIP));
}

fn a_seek_goes_upstream_once(backend: Backend) {
    let (rig, (sender, seeks)) = (clip_to_three_sinks(backend), std::sync::mpsc::channel());
    rig.pad("y", "sink").add_probe(gst::PadProbeType::EVENT_UPSTREAM, move |_, info| {
        sender.send(info.event().unwrap().type_()).unwrap();
        gst::PadProbeReturn::Ok
    });
    rig.reach(Paused);
    seek(&rig, 10);
    assert_eq!(seeks.try_iter().filter(|&kind| kind == gst::EventType::Seek).count(), 1);
}

/// The link comes while the new pad's thread is passing on the stream's first events.
fn a_pad_linked_in_mid_stream_gets_every_event(backend: Backend) {
    let detector = format!("yolov8trt name=y {} inference-interval=1000000", colours(backend));
    let rig = Rig::playing(&format!("appsrc name=in ! {detector} ! fakesink async=false"));
    let (frame, mut random) = (numbered(0), fastrand::Rng::with_seed(0));
    for round in 0..length(3000, 40_000) {
        let (tell, told) = std::sync::mpsc::channel();
        let sink = gst::Pad::builder(gst::PadDirection::Sink)
            .event_function(|_, _, _| true)
            .query_function(|_, _, query| match query.view_mut() {
                gst::QueryViewMut::AcceptCaps(query) => {
                    query.set_result(true);
                    true
                }
                _ => false,
            })
            .chain_function(move |pad, _, _| {
                let has_segment = pad.sticky_event::<gst::event::Segment>(0).is_some();
                _ = tell.send([pad.stream_id().is_some(), pad.has_current_caps(), has_segment]);
                Ok(gst::FlowSuccess::Ok)
            })
            .build();
        sink.set_active(true).unwrap();
        let pad = rig.detector().request_pad_simple(["json", "overlay"][round as usize % 2]).unwrap();
        let link_at = std::time::Instant::now() + std::time::Duration::from_nanos(random.u64(..150_000));
        while std::time::Instant::now() < link_at {}
        pad.link_full(&sink, gst::PadLinkCheck::empty()).unwrap();
        rig.push(&frame);
        assert_eq!(told.recv().unwrap(), [true; 3], "stream-start, caps and segment in round {round}");
        rig.detector().release_request_pad(&pad);
    }
}

/// A stock filter that is half stopped refuses events, and the parser calls that an error. Those ahead of the detector
/// stop after it, so what the parser says until then still counts.
fn excuse_stopping_filters(rig: &Rig) {
    let detector = rig.detector().downgrade();
    rig.pipeline.bus().unwrap().set_sync_handler(move |_, message| {
        let is_from_parser = message.src().is_some_and(|source| source.is::<gst_base::BaseParse>());
        let has_stopped = || detector.upgrade().is_some_and(|detector| detector.current_state() <= Ready);
        if message.type_() == gst::MessageType::Error && is_from_parser && has_stopped() {
            gst::BusSyncReply::Drop
        } else {
            gst::BusSyncReply::Pass
        }
    });
}

fn random_operations_never_hang_or_mix_frames(backend: Backend) {
    let (_warm, clip) = (models::warm(backend), scene::clip(CLIP));
    for seed in 0..length(12, 500) {
        let mut random = fastrand::Rng::with_seed(seed.into());
        let rig = Rig::new(&format!(
            "{clip} ! videoconvert ! capsfilter name=format caps-change-mode=delayed ! yolov8trt name=y {} ! fakesink name=out",
            colours(backend)
        ));
        excuse_stopping_filters(&rig);
        let (monitor, mut taps) = (Monitor::on(&rig.pad("out", "sink"), true), [("overlay", None), ("json", None)]);
        for _ in 0..40 {
            match random.u32(..6) {
                0 => rig.reach(random.choice([Null, Ready, Paused, Playing]).unwrap()),
                1 => rig.head_for(random.choice([Ready, Paused, Playing]).unwrap()),
                2 => {
                    rig.reach(random.choice([Paused, Playing]).unwrap());
                    seek(&rig, random.u32(..CLIP));
                }
                3 => {
                    let caps =
                        format!("video/x-raw,format={}", random.choice(["RGB", "NV12", "BGRx", "Y444"]).unwrap());
                    rig.element::<gst::Element>("format").set_property_from_str("caps", &caps);
                }
                4 => {
                    let (name, tap) = &mut taps[random.usize(..2)];
                    if tap.take().map(Tap::release).is_none() {
                        *tap = Some(Tap::request(&rig.detector(), name));
                    }
                }
                _ => std::thread::sleep(std::time::Duration::from_micros(random.u64(..5000))),
            }
        }
        rig.reach(Playing);
        rig.wait_until(|| monitor.has_ended());
        taps.into_iter().filter_map(|(_, tap)| tap).for_each(|tap| _ = tap.release());
        assert!(monitor.frames() > 0, "seed {seed}");
    }
}

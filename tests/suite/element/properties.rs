//! What each property of `yolov8trt` does, and what it says about a value that it cannot use.

use gst::prelude::*;
use gstyolov8trt::gpu::Gpu;
use serde_json::Value;

use crate::support::models::{self, colours, using};
use crate::support::rig::{Rig, detect, refusal, to_json};
use crate::support::scene::{self, THREE, assert_finds, assert_numbered, numbered};
use crate::support::{Backend, Need, Suite, assert_mentions, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite.both():
        stats_count_frames, the_interval_infers_every_nth_frame, a_file_skips_nothing,
        a_live_source_that_is_too_fast_is_skipped_and_counted, messages_carry_the_lines, filters_change_while_playing,
        mean_std_and_channel_order_reach_the_input, letterbox_and_input_size_choose_the_input,
        tracks_last_through_skipped_frames_and_end_at_a_flush, a_bad_value_names_cause_and_remedy,
    );
    tests!(suite.once(Need::Other(Gpu::count().is_ok_and(|count| count == 0))):
        with_no_gpu_auto_warns_once_and_tensorrt_is_an_error,
    );
}

fn stats_count_frames(backend: Backend) {
    let rig = Rig::playing(&to_json(&format!("{} inference-interval=2", colours(backend))));
    rig.feed((0..9).map(numbered));
    assert_eq!(rig.lines().len(), 9);
    assert_eq!(rig.stat::<String>("backend"), backend.to_string());
    assert_eq!(["input-width", "input-height"].map(|field| rig.stat::<u32>(field)), [128, 96]);
    assert_eq!(["frames", "inferred", "skipped"].map(|field| rig.stat::<u64>(field)), [9, 5, 4]);
    assert!(rig.stat::<u64>("mean-latency") > 0 && rig.stat::<f64>("mean-batch-size") >= 1.0);
}

fn the_interval_infers_every_nth_frame(backend: Backend) {
    let lines = detect(&format!("{} inference-interval=3", colours(backend)), (0..10).map(numbered));
    assert_eq!(lines.len(), 10);
    for (number, line) in (0..).zip(&lines) {
        assert_eq!(line["inferred"], number % 3 == 0);
        assert_finds(line, (number % 3 == 0).then(|| scene::marker(number)).as_slice());
    }
}

fn a_file_skips_nothing(backend: Backend) {
    assert_numbered(&detect(&colours(backend), (0..200).map(numbered)), 200);
    let rig = Rig::playing(
        &to_json(&format!("{} overload=block", colours(backend))).replace("name=in", "name=in is-live=true"),
    );
    rig.feed((0..200).map(numbered));
    assert_numbered(&rig.lines(), 200);
}

fn a_live_source_that_is_too_fast_is_skipped_and_counted(backend: Backend) {
    let _warm = models::warm(backend);
    let frames: Vec<_> = (0..600).map(numbered).collect();
    for (source, overload) in [("name=in is-live=true", "auto"), ("name=in", "skip")] {
        // With this latency, any frame that finds another in flight is late.
        let properties = format!("{} overload={overload} latency=1", colours(backend));
        let rig = Rig::playing(&to_json(&properties).replace("name=in", source));
        rig.feed(frames.clone());
        let lines = rig.lines();
        for (number, line) in (0..).zip(&lines) {
            assert_eq!(line["pts"], (scene::FRAME_TIME * u64::from(number)).nseconds());
            assert_finds(line, (line["inferred"] == true).then(|| scene::marker(number)).as_slice());
        }
        let skipped = lines.iter().filter(|line| line["inferred"] == false).count();
        assert!(lines.len() == 600 && (1..600).contains(&skipped), "{skipped} of {}", lines.len());
        assert_eq!(rig.stat::<u64>("skipped"), skipped as u64);
    }
}

fn messages_carry_the_lines(backend: Backend) {
    for posts in [true, false] {
        let rig = Rig::playing(&to_json(&format!("{} post-messages={posts}", colours(backend))));
        let sink = rig.element::<gst::Element>("json");
        sink.set_property("wait-on-eos", false);
        rig.feed((0..5).map(numbered));
        let messages = rig.finish();
        let ours =
            messages.iter().filter_map(|message| message.structure()).filter(|fields| fields.has_name("yolov8trt"));
        let posted: Vec<Value> =
            ours.map(|fields| serde_json::from_str(fields.get("json").unwrap()).unwrap()).collect();
        assert_eq!(posted, if posts { rig.lines() } else { Vec::new() });
    }
}

fn filters_change_while_playing(backend: Backend) {
    let candidates =
        [([10., 10., 50., 50.], [0.9, 0.0]), ([12., 10., 52., 50.], [0.0, 0.8]), ([20., 10., 60., 50.], [0.5, 0.0])];
    let table = models::channels_first(&candidates.map(|(edges, scores)| models::row(edges, &scores)), 16);
    let model = models::constant([128; 2], &[table], &[("names", "['cat', 'dog']")]);
    let rig = Rig::playing(&to_json(&using(&model, backend)));
    for (property, value, usual, kept) in [
        ("conf-threshold", "0.49", "0.25", &[0, 1, 2][..]),
        ("conf-threshold", "0.5", "0.25", &[0, 1]),
        ("iou-threshold", "0.5", "0.7", &[0, 1]),
        ("max-detections", "1", "300", &[0]),
        ("classes", "dog", "", &[1]),
        ("classes", "0", "", &[0, 2]),
        ("agnostic-nms", "true", "false", &[0, 2]),
    ] {
        rig.detector().set_property_from_str(property, value);
        let expected: Vec<_> = kept.iter().map(|&at: &usize| (at as u32 % 2, candidates[at].0)).collect();
        assert_eq!(scene::objects(&rig.ask(&scene::frame([128; 2], &[]))), expected, "{property}={value}");
        rig.detector().set_property_from_str(property, usual);
    }
}

fn mean_std_and_channel_order_reach_the_input(backend: Backend) {
    let meter = using(&models::meter(32), backend);
    let caps = scene::info(gst_video::VideoFormat::Rgb, [32; 2]).to_caps().unwrap();
    let flat = scene::sample(gst::Buffer::from_slice([204, 153, 102].repeat(32 * 32)), &caps);
    for (properties, expected) in [
        ("", [204., 153., 102.]),
        ("channel-order=bgr", [102., 153., 204.]),
        ("mean=0.2,0.4,0 std=1,0.5,2", [153., 102., 51.]),
        ("mean=\"[0.2, 0.2, 0.2]\" std=2", [76.5, 51., 25.5]),
        ("mean=\"0.2 0 0\" channel-order=bgr", [51., 153., 204.]),
    ] {
        let read = models::reading(&detect(&format!("{meter} conf-threshold=0 {properties}"), [flat.clone()])[0]);
        assert!(scene::is_near(&read, &expected, 0.5), "{properties}: {read:?}");
    }
}

fn letterbox_and_input_size_choose_the_input(backend: Backend) {
    let (wide, tall) = ([128, 96], [96, 128]);
    for (properties, frames_and_inputs) in [
        ("letterbox=auto", &[(wide, wide), (tall, [128; 2]), (wide, wide)][..]),
        ("letterbox=rect", &[(wide, wide), (tall, tall)]),
        ("letterbox=square", &[(wide, [128; 2])]),
        ("input-size=256", &[([256, 192], [256, 192])]),
        ("input-size=250", &[([256, 192], [256, 192])]),
    ] {
        let rig = Rig::playing(&to_json(&format!("{} {properties}", colours(backend))));
        for &(size, input) in frames_and_inputs {
            assert_finds(&rig.ask(&scene::frame(size, &THREE[..1])), &THREE[..1]);
            rig.wait_until(|| ["input-width", "input-height"].map(|field| rig.stat::<u32>(field)) == input);
        }
    }
}

fn tracks_last_through_skipped_frames_and_end_at_a_flush(backend: Backend) {
    let rig = Rig::playing(&to_json(&format!("{} tracker=bytetrack inference-interval=2", colours(backend))));
    let moving = |step: u32| [(0, [0., 20., 40., 60.].map(|edge| edge + step as f32))];
    let track = |step: u32| {
        let line = rig.ask(&scene::at(step, &scene::frame(scene::SIZE, &moving(step))));
        scene::assert_within(&scene::objects(&line), &moving(step), 2.0);
        scene::detections(&line)[0]["track"].as_u64().unwrap()
    };
    let first = track(0);
    assert!((1..20).all(|step| track(step) == first));
    let source = rig.element::<gst::Element>("in");
    assert!(source.send_event(gst::event::FlushStart::new()) && source.send_event(gst::event::FlushStop::new(true)));
    assert!(track(20) > first);
}

fn a_bad_value_names_cause_and_remedy(backend: Backend) {
    assert_mentions(&refusal(&format!("backend={backend}"), scene::three()), &["model property is not set", ".onnx"]);
    let fixed = using(&models::boxes([128; 2], &[([0.0; 4], 0.0)]), backend);
    for (model, properties, phrases) in [
        (&colours(backend), "classes=red,purple", &["purple", "red, green, blue"][..]),
        (&colours(backend), "classes=3", &["0 to 2"]),
        (&colours(backend), "mean=1,2", &["mean", "three numbers"]),
        (&colours(backend), "mean=a,b,c", &["mean", "not a number"]),
        (&colours(backend), "mean=123.7,116.3,103.5", &["mean", "255"]),
        (&colours(backend), "std=1,0,1", &["std", "above 0"]),
        (&colours(backend), "anchors=1,2,3", &["anchors", "pairs"]),
        (&colours(backend), "label-file=no-such-labels.txt", &["label-file", "no-such-labels.txt"]),
        (&colours(backend), "video-direction=custom", &["video-direction", "auto"]),
        (&fixed, "letterbox=rect", &["letterbox=rect", "128x128", "dynamic"]),
        (&fixed, "input-size=256", &["input-size=256", "128x128", "dynamic"]),
    ] {
        assert_mentions(&refusal(&format!("{model} {properties}"), scene::three()), phrases);
    }
}

fn with_no_gpu_auto_warns_once_and_tensorrt_is_an_error() {
    let rig =
        Rig::playing(&format!("appsrc name=in ! yolov8trt name=y {} backend=auto ! fakesink", colours(Backend::Cpu)));
    rig.feed((0..3).map(numbered));
    assert_eq!(rig.finish().iter().filter(|message| message.type_() == gst::MessageType::Warning).count(), 1);
    assert_eq!(rig.stat::<String>("backend"), "cpu");
    assert_mentions(&refusal(&colours(Backend::TensorRt), scene::three()), &["no NVIDIA GPU", "backend=cpu"]);
}

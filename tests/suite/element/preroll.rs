//! Outputs whose sinks need different numbers of frames before the pipeline can play.

use gst::prelude::*;

use crate::support::models::colours;
use crate::support::rig::{PATIENCE, Rig, quoted};
use crate::support::scene::{self, marker};
use crate::support::{Backend, Need, Suite, assert_mentions, process, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite.both(Need::Elements(&["videotestsrc"])):
        a_pause_prerolls_an_output_that_is_ahead, a_finished_pause_reads_no_further,
        a_preroll_that_cannot_end_says_so,
    );
    tests!(suite.both(Need::Elements(&["x264enc", "mp4mux", "qtdemux", "videoconvert", "videotestsrc", "videorate"])):
        an_encoder_and_a_file_of_lines_preroll_with_no_queue, an_allocation_query_does_not_stop_a_preroll,
        a_camera_prerolls_an_encoder_beside_another_sink, a_small_pool_prerolls_an_encoder,
        a_slow_encoder_prerolls_beside_the_lines,
    );
}

fn an_encoder_and_a_file_of_lines_preroll_with_no_queue(backend: Backend) {
    let (folder, frames) = (process::folder(), 120);
    let [video, lines] = ["out.mp4", "out.jsonl"].map(|name| folder.join(name));
    let rig = Rig::new(&format!(
        "{} ! yolov8trt name=y {} y.overlay ! videoconvert ! video/x-raw,format=I420 ! x264enc ! mp4mux ! \
         filesink location={} y.json ! filesink location={} y.src ! fakesink",
        scene::clip(frames),
        colours(backend),
        quoted(&video),
        quoted(&lines)
    ));
    rig.reach(gst::State::Paused);
    rig.pipeline.set_state(gst::State::Playing).unwrap();
    rig.finish();
    drop(rig);
    let text = std::fs::read_to_string(lines).unwrap();
    assert_eq!(text.lines().count(), frames as usize);
    scene::assert_finds(&serde_json::from_str(text.lines().last().unwrap()).unwrap(), &[marker(frames - 1)]);
    let reader = Rig::playing(&format!("filesrc location={} ! qtdemux ! appsink name=out", quoted(video)));
    assert_eq!(reader.samples("out").len(), frames as usize);
}

fn a_pause_prerolls_an_output_that_is_ahead(backend: Backend) {
    let outputs = "y.overlay ! fakesink sync=true y.json ! fakesink";
    let rig = Rig::new(&format!("{} ! yolov8trt name=y {} {outputs}", scene::clip(200), colours(backend)));
    for round in 1..4 {
        rig.reach(gst::State::Playing);
        rig.wait_until(|| rig.stat::<u64>("frames") >= round * 10);
        rig.reach(gst::State::Paused);
        assert_eq!(rig.pipeline.current_state(), gst::State::Paused);
    }
}

fn an_allocation_query_does_not_stop_a_preroll(backend: Backend) {
    let source = "videotestsrc num-buffers=120 ! video/x-raw,format=I420,width=128,height=96";
    let outputs = "y.src ! fakesink y.overlay ! x264enc ! fakesink";
    let rig = Rig::new(&format!("{source} ! yolov8trt name=y {} {outputs}", colours(backend)));
    rig.pad("y", "sink").add_probe(gst::PadProbeType::BUFFER, |pad, info| {
        if info.buffer().unwrap().offset() == 5 {
            pad.push_event(gst::event::Reconfigure::new());
        }
        gst::PadProbeReturn::Ok
    });
    rig.reach(gst::State::Playing);
    rig.finish();
    assert_eq!(rig.stat::<u64>("frames"), 120);
}

const SMALL: &str = "video/x-raw,format=I420,width=128,height=96";

fn frames_to_the_end(source: &str, backend: Backend, outputs: &str) -> u64 {
    let rig = Rig::playing(&format!("{source} ! yolov8trt name=y {} {outputs}", colours(backend)));
    rig.finish();
    rig.stat("frames")
}

fn a_camera_prerolls_an_encoder_beside_another_sink(backend: Backend) {
    let source = format!("videotestsrc is-live=true num-buffers=100 ! {SMALL},framerate=200/1");
    assert_eq!(frames_to_the_end(&source, backend, "y.src ! fakesink y.overlay ! x264enc ! fakesink"), 100);
}

fn a_slow_encoder_prerolls_beside_the_lines(backend: Backend) {
    let outputs = "y.overlay ! videorate ! video/x-raw,framerate=1/1 ! x264enc ! fakesink y.json ! fakesink";
    let source = format!("videotestsrc num-buffers=900 ! {SMALL},framerate=30/1");
    assert_eq!(frames_to_the_end(&source, backend, &format!("inference-interval=100 {outputs}")), 900);
}

fn a_small_pool_prerolls_an_encoder(backend: Backend) {
    let outputs = "y.src ! fakesink y.overlay ! x264enc ! fakesink";
    let rig =
        Rig::new(&format!("videotestsrc num-buffers=100 ! {SMALL} ! yolov8trt name=y {} {outputs}", colours(backend)));
    rig.pad("y", "sink").add_probe(gst::PadProbeType::QUERY_DOWNSTREAM | gst::PadProbeType::PULL, |_, info| {
        if let gst::QueryViewMut::Allocation(query) = info.query_mut().unwrap().view_mut() {
            query.set_nth_allocation_pool(0, None::<&gst::BufferPool>, 128 * 96 * 3 / 2, 2, 2);
        }
        gst::PadProbeReturn::Ok
    });
    rig.head_for(gst::State::Playing);
    rig.finish();
    assert_eq!(rig.stat::<u64>("frames"), 100);
}

fn a_preroll_that_cannot_end_says_so(backend: Backend) {
    let outputs = "inference-interval=100 y.src ! fakesink y.json ! fakesink";
    let rig = Rig::new(&format!("videotestsrc ! {SMALL} ! yolov8trt name=y {} {outputs}", colours(backend)));
    rig.pad("y", "json").add_probe(gst::PadProbeType::BUFFER, |_, _| gst::PadProbeReturn::Drop);
    rig.head_for(gst::State::Playing);
    let warning = rig.pipeline.bus().unwrap().timed_pop_filtered(PATIENCE, &[gst::MessageType::Warning]).unwrap();
    let gst::MessageView::Warning(warning) = warning.view() else { unreachable!() };
    assert_mentions(warning.error().message(), &["async=false", "queue"]);
}

fn a_finished_pause_reads_no_further(backend: Backend) {
    let outputs = "y.overlay ! fakesink y.json ! queue leaky=downstream ! fakesink async=false";
    let rig = Rig::new(&format!(
        "videotestsrc ! {SMALL} ! yolov8trt name=y {} inference-interval=100 {outputs}",
        colours(backend)
    ));
    rig.reach(gst::State::Paused);
    let at_the_pause = rig.stat::<u64>("frames");
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert!(rig.stat::<u64>("frames") <= at_the_pause + 4);
}

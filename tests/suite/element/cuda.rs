//! Frames in CUDA memory, and contexts that are not ours.

use gst::prelude::*;
use gst_video::VideoFormat;
use gstyolov8trt::element::cuda::{CAPS_FEATURE, Context};
use gstyolov8trt::gpu::{Source, Stream, Wait, wait_for_default_stream};

use crate::support::Backend::{Cpu, TensorRt};
use crate::support::models::{self, colours, using};
use crate::support::rig::{Rig, detect, quoted, refusal, through, to_json};
use crate::support::scene::{self, THREE, assert_within, numbered};
use crate::support::{Need, Suite, assert_mentions, data, device, process, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite.once(Need::Gpu): a_device_that_does_not_exist_is_an_error, a_gpu_fault_reaches_every_pipeline);
    tests!(suite.once(Need::Gpu, Need::Data, Need::Elements(&["nvh264dec"])): capturing_a_graph_disturbs_no_decoder);
    tests!(suite.once(Need::Gpu, Need::Data):
        the_default_stream_spoils_no_recording, a_spoiled_recording_changes_no_result_and_is_made_again);
    tests!(suite.once(Need::Gpu, Need::Elements(&["cudaupload", "cudadownload", "cudaconvertscale", "videoconvert"])):
        formats_find_the_same_in_cuda_memory, frames_may_come_from_another_pipelines_context,
        three_threads_keep_their_own_context, results_survive_scaling_and_download,
        the_overlay_stays_in_cuda_memory_only_when_asked, another_branch_never_sees_the_drawing,
        capturing_a_graph_disturbs_no_neighbour,
    );
}

const LOGGING: &[(&str, &str)] = &[("GST_DEBUG", "yolov8trt:4")];
const UPLOAD: &str = "cudaupload ! video/x-raw(memory:CUDAMemory)";

fn nv12(sample: &gst::Sample) -> gst::Sample {
    scene::converted(sample, VideoFormat::Nv12)
}

fn is_in_cuda(sample: &gst::Sample) -> bool {
    let is_named = sample.caps().unwrap().features(0).unwrap().contains(CAPS_FEATURE);
    assert_eq!(Context::of_buffer(sample.buffer().unwrap(), &mut None).unwrap().is_some(), is_named);
    is_named
}

fn a_device_that_does_not_exist_is_an_error() {
    assert_mentions(
        &refusal(&format!("{} cuda-device-id=99", colours(TensorRt)), scene::three()),
        &["GPU 99", "cuda-device-id"],
    );
}

fn a_gpu_fault_reaches_every_pipeline() {
    // A fault ends its CUDA context, and so every later use of the GPU in that process.
    process::alone(|| {
        let overlaid = format!("{} y.overlay ! fakesink", to_json(&format!("{} max-batch-size=2", colours(TensorRt))));
        let rigs = [to_json(&colours(TensorRt)), to_json(&colours(TensorRt)), overlaid].map(|line| Rig::playing(&line));
        rigs.iter().for_each(|rig| scene::assert_finds(&rig.ask(&scene::three()), &THREE));

        let source = Source { name: "trap", parts: &[r#"extern "C" __global__ void give_up(int) { __trap(); }"#] };
        let (kernel, stream) = (device().kernel(source, &[], c"give_up").unwrap(), Stream::new(&device().gpu).unwrap());
        // SAFETY: the kernel takes one `int`, and touches no memory.
        unsafe { stream.launch(&kernel, [1; 3], 1, &0i32) }.unwrap();
        assert!(stream.wait(Wait::Spin).is_err());

        for rig in &rigs {
            rig.push(&scene::three());
            assert_mentions(&rig.error(), &["CUDA failed"]);
            assert_eq!(rig.stat::<u64>("frames"), 1);
        }
        assert_mentions(&refusal(&colours(TensorRt), scene::three()), &["CUDA failed"]);
    });
}

fn formats_find_the_same_in_cuda_memory() {
    use VideoFormat::*;
    let _warm = models::warm(TensorRt);
    for format in [Nv12, I420, Y42b, Y444, P01010le, I42010le, Y44416le, Yuy2, Uyvy, Rgb, Bgrx, Rgba, Gbr] {
        for backend in [TensorRt, Cpu] {
            let out = through(
                &format!("{UPLOAD} ! yolov8trt {}", colours(backend)),
                [scene::converted(&scene::three(), format)],
            );
            let found = scene::objects_in(&scene::result(&out[0]));
            assert!(is_in_cuda(&out[0]) && scene::are_same(&found, &THREE, 1.5), "{format} on {backend}: {found:?}");
        }
    }
}

fn frames_may_come_from_another_pipelines_context() {
    // With no detector in it, each of these pipelines makes a context of its own.
    let [first, second] = [0..5, 10..15].map(|numbers| through(UPLOAD, numbers.map(numbered)));
    assert!(is_in_cuda(&first[0]));
    let rig = Rig::playing(&format!("{} y.overlay ! fakesink", to_json(&colours(TensorRt))));
    rig.feed(first.into_iter().chain((5..10).map(numbered)).chain(second));
    scene::assert_numbered(&rig.lines(), 15);
}

fn three_threads_keep_their_own_context() {
    let foreign = through(UPLOAD, [scene::three()]).remove(0);
    let gpu = Context::of_buffer(foreign.buffer().unwrap(), &mut None).unwrap().unwrap().gpu.clone();
    let with_foreign_context = |work: &(dyn Fn() + Sync)| {
        let on_thread = || {
            let _current = gpu.enter().unwrap();
            work();
            assert_eq!(cudarc::driver::result::ctx::get_current().unwrap().unwrap().cast(), gpu.raw());
        };
        std::thread::scope(|scope| _ = scope.spawn(on_thread));
    };
    let rig =
        Rig::new(&format!("{} y.overlay ! fakesink", to_json(&format!("{} max-batch-size=2", colours(TensorRt)))));
    with_foreign_context(&|| _ = rig.pipeline.set_state(gst::State::Playing).unwrap());
    with_foreign_context(&|| {
        scene::assert_finds(&rig.ask(&scene::three()), &THREE);
        // This runs the sink pad's work on this very thread.
        rig.pad("y", "sink").chain(numbered(0).buffer_owned().unwrap()).unwrap();
        rig.feed([]);
        scene::assert_numbered(&rig.lines(), 1);
    });
    with_foreign_context(&|| rig.reach(gst::State::Null));
}

fn results_survive_scaling_and_download() {
    let changes = "cudaconvertscale ! video/x-raw(memory:CUDAMemory),format=RGBA,width=256,height=192 ! cudadownload ! video/x-raw";
    let out = through(&format!("{UPLOAD} ! yolov8trt {} ! {changes}", colours(TensorRt)), [nv12(&scene::three())]);
    let mut result = scene::result(&out[0]);
    result.rescale(256, 192);
    assert_within(&scene::objects_in(&result), &THREE.map(|(class, edges)| (class, edges.map(|edge| edge * 2.0))), 3.0);
}

fn the_overlay_stays_in_cuda_memory_only_when_asked() {
    let detector = format!("yolov8trt name=y {}", using(&models::poser(17, 3), TensorRt));
    let run = |chain: String| through(&chain, [nv12(&scene::three())]).remove(0);
    let on_host = run(format!("{detector} y.overlay"));
    for (after, in_cuda) in [
        ("y.overlay", false),
        ("y.overlay ! videoconvert", false),
        ("y.overlay ! video/x-raw(memory:CUDAMemory)", true),
        ("! yolov8overlay", true),
    ] {
        let drawn = run(format!("{UPLOAD} ! {detector} {after}"));
        assert_eq!(is_in_cuda(&drawn), in_cuda, "{after}");
        let [drawn, expected] = [&drawn, &on_host].map(|sample| scene::pixels(&nv12(sample)));
        assert!(drawn.iter().zip(expected).all(|(a, b)| a.abs_diff(b) <= 2), "{after}");
    }
}

fn another_branch_never_sees_the_drawing() {
    let rig = Rig::playing(&format!(
        "appsrc name=in ! {UPLOAD} ! tee name=t ! queue ! appsink name=other wait-on-eos=false t. ! queue ! yolov8trt name=y {} \
         y.overlay ! identity sleep-time=2000 ! fakesink y.src ! yolov8overlay ! fakesink",
        colours(TensorRt)
    ));
    rig.feed((0..10).map(|_| nv12(&scene::three())));
    rig.finish();
    let others = through("cudadownload ! video/x-raw", rig.samples("other"));
    assert!(
        others.len() == 10 && others.iter().all(|other| scene::pixels(other) == scene::pixels(&nv12(&scene::three())))
    );
}

fn capturing_a_graph_disturbs_no_neighbour() {
    let neighbour = Rig::playing(&format!(
        "appsrc name=in ! {UPLOAD} ! yolov8trt name=y {} ! cudadownload ! video/x-raw ! appsink name=out",
        colours(TensorRt)
    ));
    while_graphs_are_captured(&colours(TensorRt), 5..10, || {
        neighbour.push(&scene::three());
        assert_within(&scene::objects_in(&scene::result(&neighbour.pull("out").unwrap())), &THREE, 0.5);
    });
}

fn capturing_a_graph_disturbs_no_decoder() {
    let clip = quoted(data::file("video/adl-rundle-6-1080p.mp4"));
    // Each run makes a decoder in the detectors' context, allocates its frames, and frees them.
    let decode = || {
        let decoder = "qtdemux ! h264parse ! nvh264dec ! video/x-raw(memory:CUDAMemory) ! cudadownload ! video/x-raw";
        let rig = Rig::new(&format!("filesrc location={clip} ! {decoder} ! appsink name=out sync=false max-buffers=2"));
        rig.pipeline.set_context(&Context::primary(0).unwrap().unwrap().to_shared());
        rig.head_for(gst::State::Playing);
        (0..10).map(|_| blake3::hash(&scene::pixels(&rig.pull("out").unwrap()))).collect::<Vec<_>>()
    };
    process::alone(|| {
        let undisturbed = decode();
        let mut during = Vec::new();
        // The decoder spoils this recording, which lasts for its whole life.
        _ = Stream::new(&device().gpu).unwrap().record(|| {
            during = decode();
            Ok(())
        });
        assert_eq!(during, undisturbed);
        while_graphs_are_captured(&real_model(), 10..15, || assert_eq!(decode(), undisturbed));
    });
}

/// A real network is recorded on several streams.
fn real_model() -> String {
    format!("model={}", quoted(data::model("yolov8n")))
}

fn the_default_stream_spoils_no_recording() {
    // SAFETY: the primary context is never released.
    let wait = || unsafe { wait_for_default_stream(device().gpu.raw()) }.unwrap();
    process::alone_with(
        LOGGING,
        || while_graphs_are_captured(&real_model(), 15..20, wait),
        |log| assert!(log.contains("recorded a CUDA graph") && !log.contains("no CUDA graph"), "{log}"),
    );
}

fn a_spoiled_recording_changes_no_result_and_is_made_again() {
    let start = |batch: u32| {
        let model = real_model();
        let rig =
            Rig::playing(&format!("appsrc name=in ! yolov8trt {model} max-batch-size={batch} ! appsink name=out"));
        let picture = crate::reference::decode("bus.jpg");
        let infer = || {
            rig.push(&picture);
            scene::result(&rig.pull("out").unwrap()).detections
        };
        let disturbed = std::thread::scope(|scope| {
            let inferring = scope.spawn(|| (0..20).map(|_| infer()).collect::<Vec<_>>());
            let _current = device().gpu.enter().unwrap();
            while !inferring.is_finished() {
                // SAFETY: a context is current. The call fails during a recording.
                unsafe { cudarc::driver::sys::cuCtxSynchronize() };
            }
            inferring.join().unwrap()
        });
        let all: Vec<_> = disturbed.into_iter().chain((0..40).map(|_| infer())).collect();
        assert!(all[0].len() >= 4 && all.iter().all(|found| *found == all[0]), "{all:?}");
    };
    // A recording is brief, so it takes several detectors to be sure of spoiling one.
    process::alone_with(
        LOGGING,
        || (1..20).for_each(start),
        |log| assert!(log.contains("at a later attempt"), "{log}"),
    );
}

/// Repeats `work` while a detector for each batch limit starts in the primary context.
fn while_graphs_are_captured(model: &str, batches: std::ops::Range<u32>, work: impl Fn()) {
    std::thread::scope(|scope| {
        let start = |batch| detect(&format!("{model} max-batch-size={batch}"), (0..3).map(numbered));
        let starter = scope.spawn(move || batches.for_each(|batch| assert_eq!(start(batch).len(), 3)));
        while !starter.is_finished() {
            work();
        }
    });
}

//! Frames in CUDA memory, and contexts that are not ours.

use gst::prelude::*;
use gst_video::VideoFormat;
use gstyolov8trt::element::cuda::{CAPS_FEATURE, Context};
use gstyolov8trt::gpu::{Source, Stream, Wait};

use crate::support::Backend::{Cpu, TensorRt};
use crate::support::models::{self, colours, using};
use crate::support::rig::{Rig, refusal, through, to_json};
use crate::support::scene::{self, THREE, assert_within, numbered};
use crate::support::{Need, Suite, assert_mentions, device, process, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite.once(Need::Gpu): a_device_that_does_not_exist_is_an_error, a_gpu_fault_reaches_every_pipeline);
    tests!(suite.once(Need::Gpu, Need::Elements(&["cudaupload", "cudadownload", "cudaconvertscale", "videoconvert"])):
        formats_find_the_same_in_cuda_memory, frames_may_come_from_another_pipelines_context,
        three_threads_keep_their_own_context, results_survive_scaling_and_download,
        the_overlay_stays_in_cuda_memory_only_when_asked, another_branch_never_sees_the_drawing,
        pipelines_with_contexts_of_their_own_share_a_detector,
    );
}

pub const UPLOAD: &str = "cudaupload ! video/x-raw(memory:CUDAMemory)";

fn nv12(sample: &gst::Sample) -> gst::Sample {
    scene::converted(sample, VideoFormat::Nv12)
}

/// The scene of three objects in a CUDA context that is not the primary one, and that context.
pub fn in_a_new_context() -> (gst::Sample, Context) {
    let frame = through(UPLOAD, [scene::three()]).remove(0);
    let context = Context::of_buffer(frame.buffer().unwrap(), &mut None).unwrap().unwrap().clone();
    assert_ne!(context.gpu.raw(), device().gpu.raw());
    (frame, context)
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

fn pipelines_with_contexts_of_their_own_share_a_detector() {
    let start = |_| {
        let (frame, context) = in_a_new_context();
        let rig = Rig::new(&to_json(&format!("{} max-batch-size=1", colours(TensorRt))));
        rig.pipeline.set_context(&context.to_shared());
        rig.head_for(gst::State::Playing);
        scene::assert_finds(&rig.ask(&frame), &THREE);
        rig
    };
    // One graph for each lane.
    let is_one_detector = |log: &str| assert_eq!(log.matches("recorded a CUDA graph").count(), 3, "{log}");
    process::alone_with(process::LOGGING, || drop([0; 2].map(start)), is_one_detector);
}

fn three_threads_keep_their_own_context() {
    let gpu = in_a_new_context().1.gpu;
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

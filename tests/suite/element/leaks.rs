//! Long runs, each in a process of its own. `YOLOV8TRT_LONG` gives them their full length.

use std::path::Path;

use gst::prelude::*;

use crate::support::models::{self, colours, using};
use crate::support::process::{self, length};
use crate::support::rig::Rig;
use crate::support::scene::{self, numbered};
use crate::support::{Backend, Need, Suite, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite.both(): frames_leave_nothing_behind, pipelines_leave_nothing_behind);
    tests!(suite.once(Need::Gpu, Need::Elements(&["cudaupload"])): pipelines_in_another_context_leave_nothing_behind);
    let has_tracers = gst::Registry::get().find_plugin("coretracers").is_some();
    tests!(suite.both(Need::Other(has_tracers)): the_leaks_tracer_finds_nothing);
}

/// Every output in use. No larger batch is built meanwhile, which would take memory.
fn everything(model: &str) -> String {
    let outputs = "y.overlay ! fakesink y.src ! yolov8overlay ! fakesink y.json ! appsink name=json";
    format!("appsrc name=in ! yolov8trt name=y {model} max-batch-size=1 tracker=bytetrack {outputs}")
}

/// Does `work` to warm up, and then `rounds` times more.
fn assert_flat(backend: Backend, rounds: u32, mut work: impl FnMut()) {
    // Other processes share the GPU's memory, unless the run is exclusive.
    let gpu = (backend == Backend::TensorRt && process::is_exclusive()).then(|| crate::support::device().gpu);
    let usage = || {
        // SAFETY: it takes nothing and cannot fail.
        let heap = unsafe { libc::mallinfo2() };
        let [threads, descriptors] =
            ["/proc/self/task", "/proc/self/fd"].map(|list| process::files_in(Path::new(list)).len());
        let on_gpu = gpu.as_ref().map_or(0, |gpu| gpu.memory().map(|(free, total)| total - free).unwrap());
        [heap.uordblks + heap.hblkhd, on_gpu, threads, descriptors]
    };
    (0..10).for_each(|_| work());
    let before = usage();
    (0..rounds).for_each(|_| work());
    // Pools may hold a few more buffers than they did, and GLib a few idle threads.
    let (after, slack) = (usage(), [2 << 20, 8 << 20, 6, 2]);
    assert!(
        (0..4).all(|at| after[at] <= before[at] + slack[at]),
        "heap, GPU, threads, descriptors: {before:?} to {after:?}"
    );
}

fn frames_leave_nothing_behind(backend: Backend) {
    process::alone(|| {
        for model in [models::poser(17, 3), models::segmenter(&[([20., 20., 110., 110.], true)])] {
            let (rig, mut number) = (Rig::playing(&everything(&using(&model, backend))), 0);
            assert_flat(backend, length(15, 1000), || {
                for _ in 0..100 {
                    number += 1;
                    assert_eq!(scene::detections(&rig.ask(&numbered(number))).len(), 1);
                }
            });
        }
    });
}

fn run_once(backend: Backend) {
    let rig = Rig::playing(&everything(&colours(backend)));
    scene::assert_finds(&rig.ask(&scene::three()), &scene::THREE);
    // These are still on their way when it stops.
    (0..8).for_each(|number| rig.push(&numbered(number)));
}

fn pipelines_leave_nothing_behind(backend: Backend) {
    process::alone(|| assert_flat(backend, length(30, 200), || run_once(backend)));
}

fn pipelines_in_another_context_leave_nothing_behind() {
    process::alone(|| {
        let (frame, context) = super::cuda::in_a_new_context();
        assert_flat(Backend::TensorRt, length(30, 200), || {
            let rig = Rig::new(&everything(&colours(Backend::TensorRt)));
            rig.pipeline.set_context(&context.to_shared());
            rig.head_for(gst::State::Playing);
            scene::assert_finds(&rig.ask(&frame), &scene::THREE);
        });
    });
}

fn the_leaks_tracer_finds_nothing(backend: Backend) {
    process::alone_with(&[("GST_TRACERS", "leaks")], || count_traced_objects(backend), |_| {});
}

fn count_traced_objects(backend: Backend) {
    let tracer = gst::active_tracers().into_iter().find(|tracer| tracer.type_().name() == "GstLeaksTracer").unwrap();
    // The first run makes what lasts as long as the process.
    run_once(backend);
    tracer.emit_by_name::<()>("activity-start-tracking", &[]);
    (0..5).for_each(|_| run_once(backend));
    // A thread that is ending may free a last object late, even one of the first run's; a leak would be five.
    let activity = tracer.emit_by_name::<gst::Structure>("activity-get-checkpoint", &[]);
    let [created, removed] =
        ["objects-created-list", "objects-removed-list"].map(|list| activity.get::<gst::List>(list).unwrap().len());
    assert!(created > 250 && created.abs_diff(removed) < 3, "{created} objects were made, and {removed} freed");
}

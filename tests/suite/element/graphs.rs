//! CUDA graphs, ours and TensorRT's, that are recorded while others use the GPU.

use std::sync::atomic::AtomicBool;

use cudarc::driver::sys::cuCtxSynchronize;
use gst::prelude::*;
use gstyolov8trt::backend::tensorrt::{self, Library, engine};
use gstyolov8trt::element::cuda::Context;
use gstyolov8trt::gpu::{DeviceBuffer, Graph, Stream, Wait, secluded, wait_for_default_stream};

use super::cuda::UPLOAD;
use crate::support::Backend::TensorRt;
use crate::support::models::colours;
use crate::support::process::{self, length};
use crate::support::rig::{Rig, quoted};
use crate::support::scene::{self, THREE, assert_within};
use crate::support::{Need, Suite, data, device, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite.once(Need::Gpu): a_failed_recording_leaves_the_next_sound);
    tests!(suite.once(Need::Gpu, Need::Data):
        detectors_start_while_the_context_is_synchronised, an_engine_gives_the_same_with_no_graph);
    tests!(suite.once(Need::Gpu, Need::Data, Need::Elements(&["nvh264dec"])): detectors_start_beside_decoders);
    tests!(suite.once(Need::Gpu, Need::Data, Need::Elements(&["cudaupload", "cudadownload"])):
        detectors_start_beside_a_running_one);
}

fn a_failed_recording_leaves_the_next_sound() {
    process::alone(|| {
        let gpu = device().gpu;
        let stream = Stream::new(&gpu).unwrap();
        let buffer = stream.upload(&[7u8; 4]).unwrap();
        // A stream that is being recorded cannot be waited for.
        assert!(Graph::record(&gpu, |stream| stream.wait(Wait::Spin)).is_err());
        let graph = Graph::record(&gpu, |stream| stream.clear(&buffer)).unwrap();
        assert_eq!(stream.download::<u8>(&buffer).unwrap(), [7; 4]);
        // SAFETY: the buffer outlives the download, which waits.
        unsafe { graph.launch(&stream) }.unwrap();
        assert_eq!(stream.download::<u8>(&buffer).unwrap(), [0; 4]);
    });
}

/// An engine is set up in green contexts, and runs in the primary one when it cannot be recorded.
fn an_engine_gives_the_same_with_no_graph() {
    let (device, stream) = (device(), Stream::new(&device().gpu).unwrap());
    let onnx = std::fs::read(data::model("yolov8n")).unwrap();
    let plan = engine::build(Library::get().unwrap(), Some(&device.gpu), &onnx, &AtomicBool::new(false)).unwrap();
    let open = |engine: &_| Ok((engine::Context::new(engine, None)?, engine::Engine::scratch_bytes(engine)?));
    let (mut context, scratch_bytes) = tensorrt::with_engine(&device, &plan, open).unwrap();
    let ramp: Vec<f32> = (0..context.input.frame_bytes() / 4).map(|at| (at % 251) as f32 / 251.0).collect();
    let input = stream.upload(&ramp).unwrap();
    let [output, scratch] =
        [context.outputs[0].frame_bytes(), scratch_bytes].map(|size| DeviceBuffer::new(&device.gpu, size).unwrap());
    // SAFETY: the buffers have the engine's sizes, and outlive each download, which waits.
    let mut queue = |stream: &Stream| unsafe {
        stream.clear(&output)?;
        context.enqueue(input.address(), &[output.address()], (scratch.address(), scratch_bytes), stream)
    };
    let mut run = |stream: &Stream| queue(stream).and_then(|()| stream.download::<f32>(&output)).unwrap();
    let (first, direct) = (secluded(&device.gpu, &mut run).unwrap(), run(&stream));
    let spoiled = Graph::record(&device.gpu, |stream| queue(stream).and_then(|()| stream.wait(Wait::Spin)));
    assert!(spoiled.is_err());
    let after_failure = queue(&stream).and_then(|()| stream.download::<f32>(&output)).unwrap();
    let graph = Graph::record(&device.gpu, queue).unwrap();
    // SAFETY: as above.
    let recorded = stream.clear(&output).and_then(|()| unsafe { graph.launch(&stream) });
    let recorded = recorded.and_then(|()| stream.download::<f32>(&output)).unwrap();
    assert!(
        first.iter().any(|&value| value > 100.0) && [direct, after_failure, recorded].iter().all(|each| *each == first)
    );
}

fn detectors_start_while_the_context_is_synchronised() {
    detectors_start_beside(|| {
        let gpu = device().gpu;
        move || {
            let _current = gpu.enter().unwrap();
            // SAFETY: the primary context is current, and is never released.
            unsafe {
                cuCtxSynchronize().result().unwrap();
                wait_for_default_stream(gpu.raw()).unwrap();
            }
        }
    });
}

fn detectors_start_beside_decoders() {
    // Each run makes a decoder in the detectors' context, allocates its frames, and frees them.
    let decode = || {
        let clip = quoted(data::file("video/adl-rundle-6-1080p.mp4"));
        let decoder = "qtdemux ! h264parse ! nvh264dec ! video/x-raw(memory:CUDAMemory) ! cudadownload ! video/x-raw";
        let rig = Rig::new(&format!("filesrc location={clip} ! {decoder} ! appsink name=out max-buffers=2"));
        rig.pipeline.set_context(&Context::primary(0).unwrap().unwrap().to_shared());
        rig.head_for(gst::State::Playing);
        [0; 3].map(|_| blake3::hash(&scene::pixels(&rig.pull("out").unwrap())))
    };
    detectors_start_beside(|| {
        let undisturbed = decode();
        // A decoder's whole life fits in this recording.
        let during = |_: &Stream| {
            assert_eq!(std::thread::spawn(decode).join().unwrap(), undisturbed);
            Ok(())
        };
        Graph::record(&device().gpu, during).unwrap();
        move || assert_eq!(decode(), undisturbed)
    });
}

fn detectors_start_beside_a_running_one() {
    detectors_start_beside(|| {
        let detector = format!("yolov8trt {} max-batch-size=1", colours(TensorRt));
        let rig = Rig::playing(&format!(
            "appsrc name=in ! {UPLOAD} ! {detector} ! cudadownload ! video/x-raw ! appsink name=out"
        ));
        move || {
            rig.push(&scene::three());
            assert_within(&scene::objects_in(&scene::result(&rig.pull("out").unwrap())), &THREE, 0.5);
        }
    });
}

/// Repeats the work that `prepare` gives while detectors load. Each must get its graphs, and find the same.
fn detectors_start_beside<Work: Fn()>(prepare: impl FnOnce() -> Work) {
    let count = length(8, 60);
    // Each batch limit is another detector, and a live one lends nothing to the next.
    let start = |batch: u32| {
        let model = quoted(data::model("yolov8n"));
        let rig = Rig::playing(&format!(
            "appsrc name=in ! yolov8trt model={model} max-batch-size={batch} ! appsink name=out"
        ));
        rig.push(&crate::reference::decode("bus.jpg"));
        (scene::result(&rig.pull("out").unwrap()).detections, rig)
    };
    let test = || {
        let (work, (expected, _first)) = (prepare(), start(1));
        assert!(expected.len() >= 4);
        std::thread::scope(|scope| {
            let starter = scope.spawn(|| (2..=count).map(start).collect::<Vec<_>>());
            while !starter.is_finished() {
                work();
            }
            starter.join().unwrap().iter().for_each(|(found, _)| assert_eq!(*found, expected));
        });
    };
    process::alone_with(process::LOGGING, test, |log| {
        let is_quiet = !log.contains("no CUDA graph") && !log.contains("ERROR");
        assert!(is_quiet && log.matches("recorded a CUDA graph").count() >= 3 * count as usize, "{log}");
    });
}

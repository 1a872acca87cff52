//! Engines and CUDA graphs with no GStreamer around them.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use anyhow::{Context as _, Result};
use gstyolov8trt::Orientation;
use gstyolov8trt::backend::tensorrt::engine::{self, Context};
use gstyolov8trt::backend::tensorrt::plan::Plan;
use gstyolov8trt::backend::tensorrt::{self, Library, Precision, TensorRt};
use gstyolov8trt::backend::{Backend, Filter, Request};
use gstyolov8trt::cache::Key;
use gstyolov8trt::element::mapping::{Mapping, Space};
use gstyolov8trt::element::picture::Picture;
use gstyolov8trt::gpu::{DeviceBuffer, Graph, PinnedBuffer, Stream, Wait};
use gstyolov8trt::letterbox::{Letterbox, Normalisation, rect_input};
use gstyolov8trt::model::{Model, Network, Options, onnx, rewrite};
use half::f16;
use prost::Message;

use crate::load::{CUDA_NV12, Frames};
use crate::{Inputs, device, percentile, row};

pub const FULL_HD: [u32; 2] = [1920, 1080];
/// The batch of a bare engine whose throughput is timed.
pub const BATCH: usize = 64;

/// The network that a stream of such frames gets by default.
pub fn network(model: &Path, frame: [u32; 2]) -> Result<Network> {
    let model = Model::load(&Options { path: model.into(), ..Options::default() }, &|_, _| anyhow::bail!("not ONNX"))?;
    let size = model.stride.map_or(model.size, |stride| rect_input(frame, model.size, stride));
    Network::new(model, size)
}

/// The export as it is, in FP16, at another batch: what other products feed.
pub fn stock(model: &Path, batch: usize) -> Result<Vec<u8>> {
    let mut file = onnx::File::decode(&std::fs::read(model)?[..])?;
    let graph = onnx::tidy(file.graph.take().context("no graph")?)?;
    let graph = rewrite::reshape(&graph, [1, 3, 640, 640], [batch, 3, 640, 640]);
    Ok(file.encode_with(rewrite::to_half(&graph, graph.outputs.clone())))
}

/// What is left for TensorRT of a stream's network: beside our kernels' share, or with only the head cut.
pub fn ours(model: &Path, frame: [u32; 2], with_kernels: bool) -> Result<Vec<u8>> {
    let device = device()?;
    Ok(Plan::new(network(model, frame)?, Precision::Fp16, with_kernels.then_some(&device))?.onnx(BATCH)?.0)
}

/// Contexts for an ONNX file, and the scratch bytes that each needs.
pub fn contexts(onnx: &[u8], count: usize) -> Result<(Vec<Context>, usize)> {
    let (device, library) = (device()?, Library::get()?);
    let key = Key::new(&[onnx, library.name.as_bytes(), device.gpu.name.as_bytes()]);
    let plan =
        device.cache.get_or_make(key, || engine::build(library, Some(&device.gpu), onnx, &AtomicBool::new(false)))?;
    tensorrt::with_engine(&device, &plan, |engine| {
        Ok(((0..count).map(|_| Context::new(engine, None)).collect::<Result<_>>()?, engine.scratch_bytes()?))
    })
}

/// The median seconds to launch an engine's CUDA graph `launches` times on each of `lanes` streams, and wait.
fn seconds(onnx: &[u8], lanes: usize, launches: usize, repeats: usize) -> Result<f64> {
    let (gpu, (mut contexts, scratch_bytes)) = (device()?.gpu, contexts(onnx, lanes)?);
    let record = |context: &mut Context| {
        let (stream, batch) = (Stream::new(&gpu)?, context.input.shape[0]);
        let noise: Vec<f16> = (0..context.input.frame_bytes() / 2).map(|_| f16::from_f32(fastrand::f32())).collect();
        let (input, scratch) = (stream.upload(&noise.repeat(batch))?, DeviceBuffer::new(&gpu, scratch_bytes)?);
        let outputs = context
            .outputs
            .iter()
            .map(|port| DeviceBuffer::new(&gpu, batch * port.frame_bytes()))
            .collect::<Result<Vec<_>>>()?;
        let addresses: Vec<u64> = outputs.iter().map(DeviceBuffer::address).collect();
        // SAFETY: the buffers have the ports' sizes, and are kept with the graph.
        let mut enqueue = |stream: &Stream| unsafe {
            context.enqueue(input.address(), &addresses, (scratch.address(), scratch_bytes), stream)
        };
        enqueue(&stream).and_then(|()| stream.wait(Wait::Spin))?;
        let graph = Graph::record(&gpu, enqueue)?;
        anyhow::Ok((stream, graph, (input, scratch, outputs)))
    };
    let lanes = contexts.iter_mut().map(record).collect::<Result<Vec<_>>>()?;
    median_seconds(repeats, || {
        // SAFETY: each lane keeps its buffers.
        (0..launches).flat_map(|_| &lanes).try_for_each(|(stream, graph, _)| unsafe { graph.launch(stream) })?;
        lanes.iter().try_for_each(|(stream, ..)| stream.wait(Wait::Spin))
    })
}

pub fn median_seconds(repeats: usize, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let time = |_| {
        let start = Instant::now();
        work().map(|()| start.elapsed().as_secs_f64())
    };
    Ok(percentile(&mut (0..repeats).map(time).collect::<Result<Vec<_>>>()?, 0.5))
}

/// Frames a second of an engine with a batch of `BATCH`, on two streams.
pub fn throughput(onnx: &[u8]) -> Result<f64> {
    Ok(BATCH as f64 * 20.0 / seconds(onnx, 2, 10, 5)?)
}

/// Seconds to launch the graph of an engine with a batch of 1, and wait.
pub fn latency(onnx: &[u8]) -> Result<f64> {
    seconds(onnx, 1, 1, 300)
}

/// Bytes a second to the GPU, from pinned memory and from ordinary memory.
pub fn upload_rates() -> Result<[f64; 2]> {
    const BYTES: usize = 256 << 20;
    let gpu = device()?.gpu;
    let (stream, to, pageable) = (Stream::new(&gpu)?, DeviceBuffer::new(&gpu, BYTES)?, vec![1u8; BYTES]);
    let pinned = PinnedBuffer::<u8>::new(&gpu, BYTES)?;
    let rate = |from: u64| {
        // SAFETY: all three buffers have this size, CUDA's addresses are unified, and the copy is awaited.
        let copy = || unsafe { stream.copy(to.address(), from, BYTES) }.and_then(|()| stream.wait(Wait::Spin));
        median_seconds(5, copy).map(|seconds| BYTES as f64 / seconds)
    };
    Ok([rate(pinned.address())?, rate(pageable.as_ptr() as u64)?])
}

/// What the element would submit, with its default settings, for a frame in CUDA memory.
pub fn request(frames: &Frames, number: u64, network: &Network) -> Result<Request> {
    let (buffer, names) = (frames.get(number), network.model.names.clone());
    let picture = Picture::of(&buffer, &gst_video::VideoInfo::from_caps(&frames.caps)?)?;
    Ok(Request {
        pixels: Box::new(Mapping::read(&buffer, &picture, Space::Device)?),
        layout: picture.layout,
        letterbox: Letterbox::fit([picture.layout.width, picture.layout.height], Orientation::UPRIGHT, network.size),
        normalisation: Normalisation::new(3, false, [0.0; 3], [1.0; 3]),
        filter: Filter::usual(names.len()),
        names,
    })
}

/// Frames a second through our whole CUDA graph, on all lanes or on one.
pub fn graph_rate(model: &Path, frames: &Frames, batch: usize, all_lanes: bool) -> Result<f64> {
    const RUNS: usize = 20;
    let backend = TensorRt::new(device()?, network(model, FULL_HD)?, Precision::Fp16, None)?;
    backend.prepare(batch, &AtomicBool::new(false))?;
    let (network, lanes) = (network(model, FULL_HD)?, if all_lanes { backend.lanes() } else { 1 });
    let batch_of = |_| (0..batch as u64).map(|number| request(frames, number, &network)).collect::<Result<Vec<_>>>();
    let mut batches = (0..lanes).map(batch_of).collect::<Result<Vec<_>>>()?;
    let seconds = median_seconds(5, || {
        std::thread::scope(|scope| {
            let backend = &backend;
            let run = |requests: &mut Vec<Request>| (0..RUNS).try_for_each(|_| backend.run(batch, requests).map(drop));
            let threads: Vec<_> = batches.iter_mut().map(|requests| scope.spawn(move || run(requests))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("a lane does not panic"))
        })
    })?;
    Ok((RUNS * lanes * batch) as f64 / seconds)
}

/// The graph alone at each batch size. This is also what to run under a profiler.
pub fn graphs(inputs: &Inputs) -> Result<()> {
    let (frames, model) = (Frames::decoded(&inputs.clip, CUDA_NV12)?, inputs.model("yolov8n"));
    for (batch, all_lanes) in [(1, false), (64, true)] {
        let rate = graph_rate(&model, &frames, batch, all_lanes)?;
        row(
            &format!("Our CUDA graph, batches of {batch}"),
            format!("{rate:.0} frames/s"),
            &format!("{:.1} µs a frame", 1e6 / rate),
        );
    }
    Ok(())
}

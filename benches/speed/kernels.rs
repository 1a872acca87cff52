//! Single stages on one frame: GPU time from a graph of many launches, so that no launch or wait counts.

use anyhow::Result;
use gstyolov8trt::backend::tensorrt::arguments::Tensor;
use gstyolov8trt::backend::tensorrt::stages::{Packing, Stages};
use gstyolov8trt::backend::{Request, cpu};
use gstyolov8trt::draw::{Painter, Style};
use gstyolov8trt::element::mapping::{Mapping, Space};
use gstyolov8trt::element::picture::Picture;
use gstyolov8trt::gpu::{DeviceBuffer, Graph, Stream, Wait};
use gstyolov8trt::model::Network;
use gstyolov8trt::model::head::View;
use gstyolov8trt::model::interpreter::Interpreter;
use half::f16;

use crate::bare::{FULL_HD, median_seconds, network, request};
use crate::load::{CUDA_NV12, Frames};
use crate::{Inputs, device, host, row};

fn microseconds(stream: &Stream, queue: impl Fn(&Stream) -> Result<()>) -> Result<String> {
    const LAUNCHES: usize = 50;
    let graph = Graph::record(stream.gpu(), |stream| (0..LAUNCHES).try_for_each(|_| queue(stream)))?;
    // SAFETY: the caller's closure borrows what the graph reaches.
    let seconds = median_seconds(9, || unsafe { graph.launch(stream) }.and_then(|()| stream.wait(Wait::Spin)))?;
    Ok(format!("{:.1} µs", seconds * 1e6 / LAUNCHES as f64))
}

pub fn all(inputs: &Inputs) -> Result<()> {
    let (device, model) = (device()?, inputs.model("yolov8n"));
    let (stream, rect, square) = (Stream::new(&device.gpu)?, network(&model, FULL_HD)?, network(&model, [640; 2])?);
    let mut stages = Stages::new(&device, &stream, &square.head, 1)?;
    let large = Frames::read(
        &inputs.clip,
        &format!("nvh264dec ! cudaconvertscale ! {CUDA_NV12},width=3840,height=2160"),
        1,
        1,
    )?;
    let (requests, input) = ([request(&large, 0, &rect)?], DeviceBuffer::new(&device.gpu, 640 * 384 * 8)?);
    stages.describe(&requests)?;
    stages.queue_fetch(&stream)?;
    let tensor = Tensor { address: input.address(), frame_bytes: input.size(), half: true };
    // SAFETY: the input has this size, and the request lives on.
    let letterbox = |stream: &Stream| unsafe {
        stages.queue_letterbox(stream, 1, tensor, [rect.size[0], rect.size[1], 3], Packing::HalfQuads)
    };
    row("Letterbox of a 4K frame", microseconds(&stream, letterbox)?, "");

    let frames = Frames::read(&inputs.clip, &format!("nvh264dec ! {CUDA_NV12}"), 1, 1)?;
    let mut requests = [request(&frames, 0, &square)?];
    let outputs = real_outputs(&frames, &square, &requests[0])?;
    let outputs = outputs.iter().map(|values| stream.upload(values)).collect::<Result<Vec<_>>>()?;
    let locate = |view: View| {
        let tensor =
            Tensor { address: outputs[view.output].address(), frame_bytes: outputs[view.output].size(), half: true };
        (View::channels_last(0, square.head.shapes[view.output][0]), tensor)
    };
    let head = stages.head_arguments(locate, false, 0);
    for (case, threshold, most) in [("a street scene", 0.25, 300), ("all 8,400 anchors", 0.0, 300)] {
        (requests[0].filter.conf_threshold, requests[0].filter.max_detections) = (threshold, most);
        stages.describe(&requests)?;
        // SAFETY: the outputs are one frame's, and live on.
        let select = |stream: &Stream| unsafe {
            stages.queue_fetch(stream)?;
            stages.queue_candidates(stream, 1, &head)?;
            stages.queue_selection(stream, 1, &head)
        };
        let time = microseconds(&stream, select)?;
        let kept =
            stages.answers(&stream, &requests)?.map_or(0, |mut frames| frames.remove(0).answer().detections.len());
        row(&format!("Decode and NMS of {case}"), time, &format!("{kept} kept"));
    }
    draw(&stream)
}

/// The cut network's outputs for the first frame, in FP16 with the channels last, as an engine gives them.
fn real_outputs(frames: &Frames, network: &Network, request: &Request) -> Result<Vec<Vec<f16>>> {
    let (buffer, shape) = (frames.get(0), network.input_shape(1));
    let mapping =
        Mapping::read(&buffer, &Picture::of(&buffer, &gst_video::VideoInfo::from_caps(&frames.caps)?)?, Space::Host)?;
    let mut input = vec![0.0; shape.iter().product()];
    cpu::letterbox::fill(
        &mut input,
        network.size,
        mapping.host()?,
        &request.layout,
        &request.letterbox,
        &request.normalisation,
    );
    let outputs =
        network.graph(1).map(|(file, graph)| Interpreter::new(file, graph)?.run(&[(&shape, &input)])).transpose()?;
    let transposed = |(shape, values): (Vec<usize>, Vec<f32>)| {
        (0..values.len()).map(|at| f16::from_f32(values[at % shape[1] * shape[2] * shape[3] + at / shape[1]])).collect()
    };
    Ok(outputs.into_iter().flatten().map(transposed).collect())
}

fn draw(stream: &Stream) -> Result<()> {
    let ((result, layout), mut painter, cache) = (host::twenty_people()?, Painter::default(), device()?.cache);
    let planes =
        (0..3).map(|plane| stream.upload(&vec![128u8; layout.plane_len(plane)])).collect::<Result<Vec<_>>>()?;
    let addresses = [0, 1, 2].map(|plane| planes[plane].address());
    // SAFETY: the buffers are the planes, and nothing else uses them.
    let paint = || unsafe { painter.paint_cuda(&[&result], Style::default(), &layout, addresses, stream, &cache) };
    let time = format!("{:.0} µs", median_seconds(200, paint)? * 1e6);
    row("Drawing 20 labelled boxes at 1080p on the GPU", time, "with the host's share and the wait");
    Ok(())
}

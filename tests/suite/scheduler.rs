//! Batches, and a shared detector whose backend goes wrong.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};

use anyhow::{Result, bail, ensure};
use gstyolov8trt::backend::tensorrt::{Precision, Uploader};
use gstyolov8trt::backend::{self, Filter, Findings, Pixels, Request};
use gstyolov8trt::element::picture::Picture;
use gstyolov8trt::letterbox::{Letterbox, Normalisation};
use gstyolov8trt::model::head::Task;
use gstyolov8trt::model::{Model, Network, Options, builtin};
use gstyolov8trt::scheduler::{Detector, Job, Outcome, Receiver, Target};
use prost::Message;

use crate::support::rig::PATIENCE;
use crate::support::scene::{self, Object};
use crate::support::{Backend, Suite, assert_mentions, device, models, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite.both(): each_frame_equals_its_result_alone_in_every_slot);
    tests!(suite.once(): a_fault_reaches_every_frame_of_every_stream, a_stop_does_not_wait_for_a_build,
        a_larger_batch_that_fails_to_build_harms_nothing);
}

fn request(objects: &[Object], uploader: Option<&mut Uploader>) -> Request {
    let frame = scene::frame([128; 2], objects);
    let layout =
        Picture::of(frame.buffer().unwrap(), &scene::info(gst_video::VideoFormat::Rgb, [128; 2])).unwrap().layout;
    let planes = [scene::pixels(&frame), Vec::new(), Vec::new()];
    let pixels: Box<dyn Pixels> = match uploader {
        Some(uploader) => Box::new(uploader.upload(planes.each_ref().map(Vec::as_slice), &layout).unwrap()),
        None => Box::new(planes),
    };
    Request {
        pixels,
        layout,
        letterbox: Letterbox::fit([128; 2], Default::default(), [128; 2]),
        normalisation: Normalisation::new(3, false, [0.0; 3], [1.0; 3]),
        filter: Filter::usual(3),
        names: builtin::NAMES.map(Arc::from).into(),
    }
}

fn each_frame_equals_its_result_alone_in_every_slot(backend: Backend) {
    let (file, target, mut uploader) = match backend {
        Backend::Cpu => (models::fixed_batch(4), Target::Cpu, None),
        Backend::TensorRt => {
            let target = Target::Gpu { device: device(), precision: Precision::Fp16, max_batch: Some(4) };
            (builtin::file([128; 2]), target, Some(Uploader::new(&device().gpu).unwrap()))
        }
    };
    let model = Model::from_bytes(file.encode_to_vec().into(), &Options::default(), &|_, _| unreachable!()).unwrap();
    let runner = target.backend(Network::new(Arc::new(model), [128; 2]).unwrap()).unwrap();
    runner.prepare(4, &AtomicBool::new(false)).unwrap();
    let cell =
        |at: u32| (at % 3, [0., 0., 12., 12.].map(|edge| edge + 1.0), [at % 8, at / 8].map(|cell| cell as f32 * 16.0));
    let crowd: Vec<Object> = (0..64)
        .map(cell)
        .map(|(class, edges, corner)| (class, [0, 1, 2, 3].map(|side| edges[side] + corner[side % 2])))
        .collect();
    let scenes = [&crowd[..], &[], &scene::THREE, &[scene::marker(7)]];
    let mut run = |order: &[usize]| {
        let requests: Vec<_> = order.iter().map(|&at| request(scenes[at], uploader.as_mut())).collect();
        runner.run(4, &requests).unwrap().into_iter().map(Findings::answer).collect::<Vec<_>>()
    };
    let alone = [0, 1, 2, 3].map(|at| run(&[at]).remove(0));
    for (answer, objects) in alone.iter().zip(scenes) {
        scene::assert_within(
            &answer.detections.iter().map(|found| (found.class, found.bbox)).collect::<Vec<_>>(),
            objects,
            0.5,
        );
    }
    let orders = (0..256).map(|code: usize| [0, 2, 4, 6].map(|shift| code >> shift & 3));
    for order in orders.filter(|order| (0..4).all(|at| order.contains(&at))) {
        assert_eq!(run(&order), order.map(|at| alone[at].clone()), "{order:?}");
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Prepare,
    PrepareLarger,
    Error,
    Panic,
    NoAnswer,
}

impl backend::Backend for Fault {
    fn lanes(&self) -> usize {
        2
    }

    fn batch_sizes(&self) -> Vec<usize> {
        vec![1, 4]
    }

    fn prepare(&self, batch: usize, _cancel: &AtomicBool) -> Result<()> {
        ensure!(!matches!((self, batch), (Self::Prepare, _) | (Self::PrepareLarger, 4)), "no room");
        Ok(())
    }

    fn run(&self, batch: usize, requests: &[Request]) -> Result<Vec<Findings>> {
        match self {
            Self::Error => bail!("the GPU fell off the bus"),
            // Unlike `panic!`, this prints nothing.
            Self::Panic => std::panic::resume_unwind(Box::new("a broken promise")),
            Self::NoAnswer => Ok(Vec::new()),
            _ => {
                ensure!(batch == 1, "a batch that was never built");
                Ok(requests.iter().map(|request| Findings::new(Task::Detect, request, 0, 0)).collect())
            }
        }
    }
}

struct Stream(mpsc::Sender<(u64, Outcome)>);

impl Receiver for Stream {
    fn receive(&self, ticket: u64, outcome: Outcome) {
        self.0.send((ticket, outcome)).unwrap();
    }
}

/// The detector, and its one outcome for each of 300 frames from three streams. They all wait before it starts.
fn outcomes(fault: Fault) -> (Arc<Detector>, Vec<Outcome>) {
    let ((start, started), (sender, received)) = (mpsc::channel(), mpsc::channel());
    let detector = Detector::new(move || Ok(started.recv().map(|()| Arc::new(fault))?));
    let streams = [(); 3].map(|()| Arc::new(Stream(sender.clone())));
    for ticket in 0..300 {
        detector.submit(Job { request: request(&[], None), receiver: streams[ticket as usize % 3].clone(), ticket });
    }
    start.send(()).unwrap();
    let mut outcomes: Vec<_> = (0..300).map(|_| received.recv_timeout(PATIENCE.into()).unwrap()).collect();
    outcomes.sort_by_key(|(ticket, _)| *ticket);
    assert!(outcomes.iter().map(|(ticket, _)| *ticket).eq(0..300));
    (detector, outcomes.into_iter().map(|(_, outcome)| outcome).collect())
}

fn a_fault_reaches_every_frame_of_every_stream() {
    for (fault, cause) in [
        (Fault::Prepare, "no room"),
        (Fault::Error, "fell off"),
        (Fault::Panic, "broken promise"),
        (Fault::NoAnswer, "no answer"),
    ] {
        let (detector, outcomes) = outcomes(fault);
        for failure in
            outcomes.into_iter().map(|outcome| outcome.findings.unwrap_err()).chain([detector.is_ready().unwrap_err()])
        {
            assert_mentions(&failure.to_string(), &[cause]);
        }
    }
}

fn a_larger_batch_that_fails_to_build_harms_nothing() {
    let (detector, outcomes) = outcomes(Fault::PrepareLarger);
    assert!(outcomes.iter().all(|outcome| outcome.findings.is_ok()) && detector.is_ready().unwrap());
}

fn a_stop_does_not_wait_for_a_build() {
    let ((begin, begun), (end, ended)) = (mpsc::channel(), mpsc::channel());
    let detector = Detector::new(move || {
        begin.send(())?;
        Ok(ended.recv().map(|()| Arc::new(Fault::Error))?)
    });
    begun.recv().unwrap();
    drop(detector);
    end.send(()).expect("the build is still under way");
}

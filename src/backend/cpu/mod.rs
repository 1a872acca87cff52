//! The backend for machines with no GPU, and the oracle for the kernels.

pub mod letterbox;
mod masks;
pub mod select;

use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, bail};

use super::mask_grid::MaskAxis;
use super::{Backend, Findings, Planes, Request};
use crate::model::Network;
use crate::model::decode::Faults;
use crate::model::head::{Head, Task};
use crate::model::interpreter::Interpreter;

/// With two, the cores stay busy through each frame's serial stretches.
const LANES: usize = 2;

pub struct Cpu {
    network: Network,
    interpreter: Interpreter,
    batch: usize,
}

impl Cpu {
    pub fn new(network: Network) -> Result<Self> {
        let batch = network.model.fixed_batch.unwrap_or(1);
        let (file, graph) =
            network.graph(batch).context("a TensorRT engine cannot run on the CPU; use the ONNX file")?;
        Ok(Self { interpreter: Interpreter::new(file, graph)?, network, batch })
    }
}

impl Backend for Cpu {
    fn lanes(&self) -> usize {
        LANES
    }

    fn batch_sizes(&self) -> Vec<usize> {
        vec![self.batch]
    }

    fn prepare(&self, _batch: usize, _cancel: &AtomicBool) -> Result<()> {
        Ok(())
    }

    fn run(&self, batch: usize, requests: &[Request]) -> Result<Vec<Findings>> {
        let Network { size, head, .. } = &self.network;
        let shape = self.network.input_shape(batch);
        let mut input = vec![0.0; shape.iter().product()];
        for (request, frame) in requests.iter().zip(input.chunks_mut(shape[1..].iter().product())) {
            let Planes::Host(planes) = request.pixels.planes() else { bail!("the CPU backend was given GPU memory") };
            letterbox::fill(frame, *size, planes, &request.layout, &request.letterbox, &request.normalisation);
        }
        let outputs = self.interpreter.run(&[(&shape, &input)])?;
        for ((shape, _), expected) in outputs.iter().zip(&head.shapes) {
            self.network.check_output(shape, batch, expected)?;
        }
        let answer_slot = |(slot, request): (usize, &Request)| {
            let shares: Vec<&[f32]> =
                outputs.iter().map(|(_, values)| &values[slot * (values.len() / batch)..]).collect();
            find(head, &shares, request)
        };
        Ok(requests.iter().enumerate().map(answer_slot).collect())
    }
}

/// What one frame's share of the network's outputs holds.
pub fn find(head: &Head, outputs: &[&[f32]], request: &Request) -> Findings {
    let ((kept, faults), letterbox) = (select::select(head, outputs, &request.filter), &request.letterbox);
    let mut findings = Findings::new(head.task, request, kept.len(), 0);
    findings.faults = faults;
    for (kept, anchor) in kept {
        let extras: Vec<f32> = (0..head.task.extras()).map(|index| anchor.extra(index)).collect();
        let mut mask = None;
        if let Some(prototypes) = &head.prototypes {
            let [left, top, right, bottom, _] = kept.shape;
            let (axes, bbox) =
                (MaskAxis::pair(prototypes, letterbox), letterbox.box_to_frame([left, top, right, bottom]));
            mask = masks::make(prototypes, outputs, &extras, &axes, bbox);
            if mask.is_none() {
                findings.faults.0 |= Faults::NOT_FINITE;
                continue;
            }
        }
        let keypoints = if matches!(head.task, Task::Pose { .. }) { &extras[..] } else { &[] };
        findings.push(kept, keypoints, mask.as_ref().map(|mask| &mask.spans[..]));
    }
    findings
}

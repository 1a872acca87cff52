//! What the kernels are given. Each struct mirrors the one of the same name in `kernels/`, field for field.

use bytemuck::{Pod, Zeroable};

use crate::backend::mask_grid::MaskAxis;
use crate::letterbox::{Letterbox, Normalisation};
use crate::model::head;

pub const MAX_LEVELS: usize = head::Head::MAX_LEVELS;

macro_rules! mirrors {
    ($($definition:item)*) => {
        $(#[repr(C)] #[derive(Clone, Copy, Pod, Zeroable)] $definition)*
    };
}

mirrors! {
    pub struct Component {
        pub samples: u64,
        pub step: [u32; 2],
        pub shift: [u32; 2],
    }

    pub struct Slot {
        pub components: [Component; 3],
        pub to_rgb: [[f32; 4]; 3],
        pub normalisation: Normalisation,
        pub letterbox: Letterbox,
        pub mask_axes: [MaskAxis; 2],
        pub wide_samples: u32,
        pub conf_threshold: f32,
        pub iou_threshold: f32,
        pub max_detections: u32,
        pub agnostic: u32,
        pub first_row: u32,
        pub counters: [u32; 3],
    }

    pub struct Batch {
        pub run: u64,
        pub rows: u64,
        pub spans: u64,
        pub frames: u32,
        pub span_capacity: u32,
        pub cell_counts: [[u32; 2]; MAX_LEVELS],
        pub span_count: [u32; 4],
    }

    pub struct FetchArguments {
        pub to: u64,
        pub from: u64,
        pub count: u32,
        pub unused: u32,
    }

    pub struct LetterboxArguments {
        pub batch: u64,
        pub input: u64,
        pub frame_bytes: u64,
        pub size: [u32; 2],
        pub channels: u32,
        pub packing: u32,
    }

    pub struct View {
        pub values: u64,
        pub frame_bytes: u64,
        pub channel_step: u32,
        pub anchor_step: u32,
        pub half: u32,
        pub vectors: u32,
    }

    pub struct Level {
        pub boxes: View,
        pub scores: View,
        pub extras: View,
        pub cells: [u64; 2],
        pub grid: [u32; 2],
        pub first_anchor: u32,
        pub stride: f32,
        pub prior: [f32; 2],
    }

    pub struct Summary {
        pub kept: u32,
        pub faults: u32,
    }

    pub struct Head {
        pub batch: u64,
        pub class_sets: u64,
        pub keys: u64,
        pub last_listed: u64,
        pub kept: u64,
        pub suppressors: u64,
        pub summaries: u64,
        pub mask_logits: u64,
        pub levels: [Level; MAX_LEVELS],
        pub prototypes: View,
        pub level_count: u32,
        pub anchors: u32,
        pub classes: u32,
        pub box_capacity: u32,
        pub coding: u32,
        pub selection: u32,
        pub bins: u32,
        pub plain_extras: u32,
        pub rotated: u32,
        pub keypoint_values: u32,
        pub extras: u32,
        pub row_words: u32,
    }

    pub struct Conv {
        pub batch: u64,
        pub input: u64,
        pub output: u64,
        pub residual: u64,
        pub weights: u64,
        pub bias: u64,
        pub table: u64,
        pub cells: u64,
        pub cell_count: u64,
        pub input_frame: u32,
        pub input_pixel: u32,
        pub output_frame: u32,
        pub output_pixel: u32,
        pub output_group: u32,
        pub input_size: [u32; 2],
        pub output_size: [u32; 2],
        pub stride: [u32; 2],
        pub steps: u32,
        pub groups: u32,
        pub silu: u32,
    }
}

/// Each frame's share of a tensor on the GPU.
#[derive(Clone, Copy, Debug)]
pub struct Tensor {
    pub address: u64,
    pub frame_bytes: usize,
    pub half: bool,
}

impl View {
    pub fn new(view: head::View, tensor: Tensor) -> Self {
        let values = tensor.address + (view.start * if tensor.half { 2 } else { 4 }) as u64;
        let aligned = [values as usize, tensor.frame_bytes, view.anchor_step * 2].iter().all(|bytes| bytes % 16 == 0);
        Self {
            values,
            frame_bytes: tensor.frame_bytes as u64,
            channel_step: view.channel_step as u32,
            anchor_step: view.anchor_step as u32,
            half: tensor.half.into(),
            vectors: (tensor.half && view.channel_step == 1 && aligned).into(),
        }
    }
}

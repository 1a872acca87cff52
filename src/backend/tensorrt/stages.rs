//! The kernels before and after the network: what they are told about a batch, and what they answer.

use std::sync::Arc;

use anyhow::{Result, bail};
use bytemuck::{Zeroable, cast_slice, cast_slice_mut};

use super::arguments::{self, Batch, Component, FetchArguments, LetterboxArguments, Slot, Summary, Tensor, View};
use super::kernels::{self, Device};
use crate::backend::mask_grid::MaskAxis;
use crate::backend::{Filter, Findings, Kept, Planes, Request};
use crate::detection::Span;
use crate::gpu::{DeviceBuffer, Gpu, Kernel, PinnedBuffer, Stream, Wait};
use crate::model::decode::Faults;
use crate::model::head::{self, Coding, Head, Selection, Task};
use crate::model::limits;

const KEPT_WORDS: usize = size_of::<Kept>() / 4;
/// The mask kernel's count of spans for a mask whose logits are not finite.
const MASK_NOT_FINITE: u32 = u32::MAX;
/// Blocks that make one frame's masks.
const MASK_BLOCKS: usize = 32;
/// Room for a frame's masks at first: about twenty people at 1080p.
const FIRST_SPANS: usize = 16 << 10;

/// How the letterbox kernel writes the input.
#[derive(Clone, Copy)]
pub enum Packing {
    FloatPlanes,
    HalfPlanes,
    /// Red, green, blue and zero for each pixel, for the stem.
    HalfQuads,
}

/// One lane's kernels and memory for batches of up to `slots` frames, apart from the network's own.
pub struct Stages {
    gpu: Arc<Gpu>,
    head: Head,
    pub slots: usize,
    fetch: Kernel,
    /// With the rows that a block makes.
    letterbox: (Kernel, u32),
    find_candidates: Kernel,
    select_boxes: Kernel,
    make_masks: Kernel,
    /// A `Batch`, its slots and their sets of classes; and the GPU's copy, which the kernels count in.
    description: PinnedBuffer<u64>,
    batch: DeviceBuffer,
    keys: DeviceBuffer,
    last_listed: DeviceBuffer,
    cells: DeviceBuffer,
    kept: DeviceBuffer,
    suppressors: DeviceBuffer,
    summaries: PinnedBuffer<Summary>,
    rows: PinnedBuffer<f32>,
    spans: (DeviceBuffer, PinnedBuffer<Span>),
    runs: u64,
}

impl Stages {
    pub fn new(device: &Device, stream: &Stream, head: &Head, slots: usize) -> Result<Self> {
        let gpu = &device.gpu;
        let for_slots = |bytes: usize| DeviceBuffer::new(gpu, slots * bytes);
        let description_bytes =
            (Self::class_sets_offset(slots) + slots * head.classes.div_ceil(32) * 4).next_multiple_of(16);
        let (letterbox, rows) =
            if head.task == Task::Classify { (c"letterbox_antialiased", 1) } else { (c"letterbox", 8) };
        let last_listed = for_slots(head.anchors() * 8)?;
        stream.clear(&last_listed)?;
        stream.wait(Wait::Spin)?;
        Ok(Self {
            fetch: device.kernel(kernels::LETTERBOX, &[], c"fetch")?,
            letterbox: (device.kernel(kernels::LETTERBOX, &[], letterbox)?, rows),
            find_candidates: device.kernel(kernels::DECODE, &[], c"find_candidates")?,
            select_boxes: device.kernel(kernels::DECODE, &[], c"select_boxes")?,
            make_masks: device.kernel(kernels::DECODE, &[], c"make_masks")?,
            description: PinnedBuffer::new(gpu, description_bytes / 8)?,
            batch: DeviceBuffer::new(gpu, description_bytes)?,
            keys: for_slots(head.anchors() * 8)?,
            last_listed,
            cells: for_slots(head.anchors() * 8)?,
            kept: for_slots(box_capacity(head) * size_of::<Kept>())?,
            suppressors: for_slots(box_capacity(head) * size_of::<Kept>())?,
            summaries: PinnedBuffer::new(gpu, slots)?,
            rows: PinnedBuffer::new(gpu, slots * Filter::MAX_DETECTIONS as usize * row_words(head))?,
            spans: span_buffers(gpu, if head.prototypes.is_some() { slots * FIRST_SPANS } else { 0 })?,
            gpu: gpu.clone(),
            head: head.clone(),
            slots,
            runs: 0,
        })
    }

    fn class_sets_offset(slots: usize) -> usize {
        size_of::<Batch>() + slots * size_of::<Slot>()
    }

    /// The GPU's copy of the batch's description.
    pub fn batch(&self) -> u64 {
        self.batch.address()
    }

    /// For each level, where the candidates' cells are listed, and where those with their neighbours are.
    pub fn cell_lists(&self) -> Vec<[u64; 2]> {
        let mut next = self.cells.address();
        let mut list = |level: &head::Level| {
            let bytes = (level.anchors() * self.slots * 4) as u64;
            next += bytes;
            next - bytes
        };
        self.head.levels.iter().map(|level| [list(level), list(level)]).collect()
    }

    /// The working memory that each frame's masks need.
    pub fn mask_bytes(head: &Head) -> usize {
        head.prototypes.map_or(0, |prototypes| MASK_BLOCKS * prototypes.grid[0] * prototypes.grid[1] * 4)
    }

    /// The decoding kernels' argument. `locate` finds a view of the head's outputs in GPU memory.
    pub fn head_arguments(
        &self,
        locate: impl Fn(head::View) -> (head::View, Tensor),
        list_cells: bool,
        mask_logits: u64,
    ) -> arguments::Head {
        let head = &self.head;
        let view = |view| {
            let (view, tensor) = locate(view);
            View::new(view, tensor)
        };
        let (mut levels, mut first_anchor) = ([arguments::Level::zeroed(); arguments::MAX_LEVELS], 0);
        for ((packed, level), cells) in levels.iter_mut().zip(&head.levels).zip(self.cell_lists()) {
            *packed = arguments::Level {
                boxes: view(level.boxes),
                scores: view(level.scores),
                extras: view(level.extras),
                cells: if list_cells { cells } else { [0; 2] },
                grid: level.grid.map(|side| side as u32),
                first_anchor,
                stride: level.stride,
                prior: level.prior,
            };
            first_anchor += level.anchors() as u32;
        }
        let (coding, bins, plain_extras) = match head.coding {
            Coding::Distances { bins, plain_extras } => (0, bins as u32, plain_extras),
            Coding::Centres => (1, 0, false),
            Coding::Objectness => (2, 0, false),
            Coding::Final => (3, 0, false),
            Coding::Priors => (4, 0, false),
            Coding::Scores => (5, 0, false),
        };
        arguments::Head {
            batch: self.batch(),
            class_sets: self.batch() + Self::class_sets_offset(self.slots) as u64,
            keys: self.keys.address(),
            last_listed: self.last_listed.address(),
            kept: self.kept.address(),
            suppressors: self.suppressors.address(),
            summaries: self.summaries.address(),
            mask_logits,
            levels,
            prototypes: head.prototypes.map_or(View::zeroed(), |prototypes| view(prototypes.view)),
            level_count: head.levels.len() as u32,
            anchors: first_anchor,
            classes: head.classes as u32,
            box_capacity: box_capacity(head) as u32,
            coding,
            selection: head.selection as u32,
            bins,
            plain_extras: plain_extras.into(),
            rotated: (head.task == Task::Rotated).into(),
            keypoint_values: if let Task::Pose { values, .. } = head.task { values as u32 } else { 0 },
            extras: head.task.extras() as u32,
            row_words: row_words(head) as u32,
        }
    }

    /// Queues bringing the description to the GPU, which starts every run.
    pub fn queue_fetch(&self, stream: &Stream) -> Result<()> {
        let count = (self.batch.size() / 16) as u32;
        let arguments = FetchArguments { to: self.batch(), from: self.description.address(), count, unused: 0 };
        // SAFETY: both buffers are ours and have this size, and freeing them waits for queued work.
        unsafe { stream.launch(&self.fetch, [count.div_ceil(128), 1, 1], 128, &arguments) }
    }

    /// Queues making the input of a width, height and channels, for up to `slots` frames.
    ///
    /// # Safety
    /// `input` has room for that, and the described frames stay readable, until the work has run.
    pub unsafe fn queue_letterbox(
        &self,
        stream: &Stream,
        slots: usize,
        input: Tensor,
        shape: [u32; 3],
        packing: Packing,
    ) -> Result<()> {
        let [width, height, channels] = shape;
        let (batch, frame_bytes) = (self.batch(), input.frame_bytes as u64);
        let arguments = LetterboxArguments {
            batch,
            input: input.address,
            frame_bytes,
            size: [width, height],
            channels,
            packing: packing as u32,
        };
        // SAFETY: the caller's promise.
        unsafe {
            stream.launch_behind(
                &self.letterbox.0,
                [width.div_ceil(128), height.div_ceil(self.letterbox.1), slots as u32],
                128,
                &arguments,
            )
        }
    }

    /// Queues listing the anchors above the threshold.
    ///
    /// # Safety
    /// What `head` locates is valid for `slots` frames until the work has run.
    pub unsafe fn queue_candidates(&self, stream: &Stream, slots: usize, head: &arguments::Head) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { stream.launch(&self.find_candidates, [head.anchors.div_ceil(128), slots as u32, 1], 128, head) }
    }

    /// Queues NMS and the masks, whose results `answers` reads.
    ///
    /// # Safety
    /// As for `queue_candidates`.
    pub unsafe fn queue_selection(&self, stream: &Stream, slots: usize, head: &arguments::Head) -> Result<()> {
        // SAFETY: the caller's promise; `describe` makes room for the rows.
        unsafe {
            stream.launch_behind(&self.select_boxes, [slots as u32, 1, 1], 1024, head)?;
            if self.head.prototypes.is_some() {
                stream.launch_behind(&self.make_masks, [MASK_BLOCKS as u32, slots as u32, 1], 256, head)?;
            }
        }
        Ok(())
    }

    /// Describes the frames of the next run. The last run has finished.
    pub fn describe(&mut self, requests: &[Request]) -> Result<()> {
        let most = |request: &Request| request.filter.max_detections.min(box_capacity(&self.head));
        let words = requests.iter().map(most).sum::<usize>() * row_words(&self.head);
        if words > self.rows.len() {
            self.rows = PinnedBuffer::new(&self.gpu, words.next_power_of_two())?;
        }
        self.runs += 1;
        let (batch, rest) = cast_slice_mut::<u64, u8>(&mut self.description).split_at_mut(size_of::<Batch>());
        let (slots, class_sets) = rest.split_at_mut(self.slots * size_of::<Slot>());
        *bytemuck::from_bytes_mut(batch) = Batch {
            run: self.runs,
            rows: self.rows.address(),
            spans: self.spans.0.address(),
            frames: requests.len() as u32,
            span_capacity: self.spans.1.len() as u32,
            ..Batch::zeroed()
        };
        let class_sets = cast_slice_mut::<u8, u32>(class_sets).chunks_exact_mut(self.head.classes.div_ceil(32));
        let mut first_row = 0;
        for ((request, slot), class_set) in requests.iter().zip(cast_slice_mut::<u8, Slot>(slots)).zip(class_sets) {
            let Request { layout, letterbox, filter, .. } = request;
            let Planes::Device(planes) = request.pixels.planes() else { bail!("a frame was not uploaded to the GPU") };
            class_set.copy_from_slice(filter.classes.words());
            *slot = Slot {
                components: layout.components.map(|each| Component {
                    samples: planes[each.plane] + each.offset as u64,
                    step: letterbox.swap([each.step as u32, each.row_stride as u32]),
                    shift: letterbox.swap([each.shift_x, each.shift_y]),
                }),
                to_rgb: layout.to_rgb(),
                normalisation: request.normalisation,
                letterbox: *letterbox,
                mask_axes: self
                    .head
                    .prototypes
                    .map_or(Zeroable::zeroed(), |prototypes| MaskAxis::pair(&prototypes, letterbox)),
                wide_samples: (layout.sample_bytes() == 2).into(),
                conf_threshold: filter.conf_threshold,
                iou_threshold: filter.iou_threshold,
                max_detections: most(request) as u32,
                agnostic: filter.agnostic.into(),
                first_row,
                counters: [0; 3],
            };
            first_row += slot.max_detections;
        }
        Ok(())
    }

    /// Each frame's rows from the run that has finished.
    fn rows(&self, frames: usize) -> impl Iterator<Item = std::slice::ChunksExact<'_, f32>> {
        let slots = &cast_slice::<u64, u8>(&self.description)[size_of::<Batch>()..Self::class_sets_offset(frames)];
        let words = row_words(&self.head);
        cast_slice::<u8, Slot>(slots).iter().zip(self.summaries.iter()).map(move |(slot, summary)| {
            self.rows[slot.first_row as usize * words..][..summary.kept as usize * words].chunks_exact(words)
        })
    }

    /// The results of the run that has finished; or `None` if its masks needed more room, which the next run has.
    pub fn answers(&mut self, stream: &Stream, requests: &[Request]) -> Result<Option<Vec<Findings>>> {
        let spans_of = |row: &[f32]| {
            let [first, count] = [0, 1].map(|word| row[KEPT_WORDS + word].to_bits());
            (count != MASK_NOT_FINITE).then_some(first as usize..first as usize + count as usize)
        };
        let has_masks = self.head.prototypes.is_some();
        let ends =
            self.rows(requests.len()).filter(|_| has_masks).flatten().filter_map(spans_of).map(|spans| spans.end);
        match ends.max().unwrap_or(0) {
            0 => {}
            needed if needed > self.spans.1.len() => {
                self.spans = span_buffers(&self.gpu, needed.next_power_of_two())?;
                return Ok(None);
            }
            used => {
                // SAFETY: both buffers hold this many spans, and the copy is awaited.
                unsafe { stream.copy(self.spans.1.address(), self.spans.0.address(), used * size_of::<Span>())? };
                stream.wait(Wait::Spin)?;
            }
        }
        let frames = self.rows(requests.len()).zip(requests).zip(self.summaries.iter());
        let findings = frames.map(|((rows, request), summary)| {
            let spans = rows.clone().filter(|_| has_masks).filter_map(spans_of).map(|spans| spans.len()).sum();
            let mut findings = Findings::new(self.head.task, request, rows.len(), spans);
            findings.faults = Faults(summary.faults);
            for row in rows {
                let (kept, extras) = (cast_slice::<f32, Kept>(&row[..KEPT_WORDS])[0], &row[KEPT_WORDS..]);
                if !has_masks {
                    findings.push(kept, extras, None);
                } else if let Some(spans) = spans_of(row) {
                    findings.push(kept, &[], Some(&self.spans.1[spans]));
                } else {
                    findings.faults.0 |= Faults::NOT_FINITE;
                }
            }
            findings
        });
        Ok(Some(findings.collect()))
    }
}

fn span_buffers(gpu: &Arc<Gpu>, spans: usize) -> Result<(DeviceBuffer, PinnedBuffer<Span>)> {
    Ok((DeviceBuffer::new(gpu, spans * size_of::<Span>())?, PinnedBuffer::new(gpu, spans)?))
}

/// The most boxes that one frame can keep.
fn box_capacity(head: &Head) -> usize {
    (head.anchors() * if head.selection == Selection::Pairs { head.classes } else { 1 }).min(limits::CANDIDATES)
}

/// A kept box, then its keypoints, or where its spans are.
fn row_words(head: &Head) -> usize {
    KEPT_WORDS
        + match head.task {
            Task::Pose { .. } => head.task.extras(),
            Task::Segment { .. } => 2,
            _ => 0,
        }
}

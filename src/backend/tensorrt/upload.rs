//! Brings one stream's frames from system memory to the GPU, through pinned memory.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use crate::backend::{Pixels, Planes};
use crate::frame::FrameLayout;
use crate::gpu::{DeviceBuffer, Gpu, PinnedBuffer, Stream, Wait};

/// The copy to the GPU starts when this much is in pinned memory, and goes on beside the rest.
const PIECE_BYTES: usize = 1 << 20;

type Pool = Arc<Mutex<Vec<DeviceBuffer>>>;

pub struct Uploader {
    stream: Stream,
    staging: PinnedBuffer,
    pool: Pool,
    /// Those in the pool and those in use.
    buffers: usize,
}

/// A frame on the GPU, whose memory goes back to its stream's pool.
pub struct Uploaded {
    buffer: Option<DeviceBuffer>,
    planes: [u64; 3],
    pool: Pool,
}

impl Uploader {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        Ok(Self { stream: Stream::new(gpu)?, staging: PinnedBuffer::new(gpu, 0)?, pool: Pool::default(), buffers: 0 })
    }

    pub fn gpu(&self) -> &Arc<Gpu> {
        self.stream.gpu()
    }

    /// Frees idle buffers beyond `most` in all. The first stream of many has more frames in flight than it will later.
    pub fn trim(&mut self, most: usize) {
        while self.buffers > most && self.take_idle().is_some() {
            self.buffers -= 1;
        }
    }

    fn take_idle(&self) -> Option<DeviceBuffer> {
        self.pool.lock().pop()
    }

    /// A copy with the same layout. It is complete when this returns.
    pub fn upload(&mut self, planes: [&[u8]; 3], layout: &FrameLayout) -> Result<Uploaded> {
        let planes = [0, 1, 2].map(|plane| &planes[plane][..layout.plane_len(plane)]);
        let room = planes.map(|plane| plane.len().next_multiple_of(256));
        let (starts, size) = ([0, room[0], room[0] + room[1]], room.iter().sum());
        if self.staging.len() < size {
            self.staging = PinnedBuffer::new(self.gpu(), size)?;
        }
        let idle = self.take_idle();
        self.buffers += usize::from(idle.is_none());
        let pooled = idle.filter(|buffer| buffer.size() >= size);
        let buffer = pooled.map_or_else(|| DeviceBuffer::new(self.gpu(), self.staging.len()), Ok)?;
        let mut pieces = planes
            .iter()
            .zip(starts)
            .flat_map(|(plane, start)| plane.chunks(PIECE_BYTES).zip((start..).step_by(PIECE_BYTES)));
        let queued = pieces.try_for_each(|(piece, at)| {
            self.staging[at..][..piece.len()].copy_from_slice(piece);
            // SAFETY: both buffers have `size` bytes, and this range is left alone until the wait below.
            unsafe { self.stream.copy(buffer.address() + at as u64, self.staging.address() + at as u64, piece.len()) }
        });
        self.stream.wait(Wait::Spin).and(queued)?;
        Ok(Uploaded {
            planes: starts.map(|start| buffer.address() + start as u64),
            buffer: Some(buffer),
            pool: self.pool.clone(),
        })
    }
}

impl Pixels for Uploaded {
    fn planes(&self) -> Planes<'_> {
        Planes::Device(self.planes)
    }
}

impl Drop for Uploaded {
    fn drop(&mut self) {
        self.pool.lock().extend(self.buffer.take());
    }
}

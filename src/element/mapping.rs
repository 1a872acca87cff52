//! A picture's planes, mapped in system or CUDA memory.

use std::mem::MaybeUninit;

use anyhow::{Context, Result, ensure};
use gst::ffi::{GST_MAP_READ, GST_MAP_WRITE, GstMapFlags, GstMapInfo};

use super::cuda;
use super::picture::Picture;
use crate::backend::{Pixels, Planes};

#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    /// CUDA memory is downloaded.
    Host,
    /// The buffer's memory is CUDA memory.
    Device,
}

pub struct Mapping {
    maps: Vec<GstMapInfo>,
    /// Each plane's address and size. One that the format lacks is empty, and not null, so that it makes a slice.
    planes: [(usize, usize); 3],
    flags: GstMapFlags,
    /// Keeps the buffer from going back to its pool.
    _buffer: Option<gst::Buffer>,
}

// SAFETY: a mapping holds references to its memories, and GStreamer lets any thread unmap them.
unsafe impl Send for Mapping {}

impl Mapping {
    /// In device space, this also waits for the stream that wrote the frame.
    pub fn read(buffer: &gst::Buffer, picture: &Picture, space: Space) -> Result<Self> {
        let mut mapping = Self::new(buffer, picture, space, GST_MAP_READ)?;
        mapping._buffer = Some(buffer.clone());
        Ok(mapping)
    }

    pub fn write(buffer: &mut gst::BufferRef, picture: &Picture, space: Space) -> Result<Self> {
        Self::new(buffer, picture, space, GST_MAP_READ | GST_MAP_WRITE)
    }

    /// For filling a picture whose present content does not matter.
    pub fn overwrite(buffer: &mut gst::BufferRef, picture: &Picture, space: Space) -> Result<Self> {
        Self::new(buffer, picture, space, GST_MAP_WRITE)
    }

    fn new(buffer: &gst::BufferRef, picture: &Picture, space: Space, access: GstMapFlags) -> Result<Self> {
        let flags = access | if space == Space::Device { cuda::MAP_CUDA } else { 0 };
        let mut this = Self { maps: Vec::new(), planes: [(1, 0); 3], flags, _buffer: None };
        let mut last_mapped = None;
        for (plane, mapped) in picture.planes.iter().zip(&mut this.planes).filter(|(plane, _)| plane.rows > 0) {
            let end = plane.offset.saturating_add(plane.size());
            let short = || format!("a buffer has {} bytes, and its caps need at least {end}", buffer.size());
            ensure!(end <= buffer.size(), short());
            let (memories, skip) = buffer.find_memory(plane.offset..end).with_context(short)?;
            if last_mapped.as_ref() != Some(&memories) {
                let mut map = MaybeUninit::zeroed();
                // SAFETY: the memories are in the buffer, and the constructors that ask to write have it exclusively.
                let done = unsafe {
                    gst::ffi::gst_buffer_map_range(
                        buffer.as_mut_ptr(),
                        memories.start as u32,
                        memories.len() as i32,
                        map.as_mut_ptr(),
                        flags,
                    )
                };
                ensure!(done != 0, "cannot map a buffer's memory");
                // SAFETY: the call succeeded, so it filled this in.
                this.maps.push(unsafe { map.assume_init() });
                last_mapped = Some(memories);
            }
            *mapped = (this.maps[this.maps.len() - 1].data as usize + skip, plane.size());
        }
        if space == Space::Device {
            cuda::wait_for_other_users(buffer)?;
        }
        Ok(this)
    }

    /// The planes' addresses, in the space that was asked for.
    pub fn addresses(&self) -> [u64; 3] {
        self.planes.map(|(address, _)| address as u64)
    }

    pub fn host(&self) -> Result<[&[u8]; 3]> {
        let Planes::Host(planes) = self.planes() else { anyhow::bail!("the frame is in CUDA memory") };
        Ok(planes)
    }

    pub fn host_mut(&mut self) -> Result<[&mut [u8]; 3]> {
        ensure!(self.flags & (cuda::MAP_CUDA | GST_MAP_WRITE) == GST_MAP_WRITE, "the frame is not mapped for writing");
        let mut sorted = self.planes;
        sorted.sort_unstable();
        ensure!(sorted.is_sorted_by(|a, b| a.0 + a.1 <= b.0), "cannot draw on a buffer whose planes overlap");
        // SAFETY: the ranges are mapped for writing while `self` is borrowed, and do not overlap.
        Ok(self.planes.map(|(address, size)| unsafe { std::slice::from_raw_parts_mut(address as *mut u8, size) }))
    }
}

impl Pixels for Mapping {
    fn planes(&self) -> Planes<'_> {
        if self.flags & cuda::MAP_CUDA != 0 {
            return Planes::Device(self.addresses());
        }
        // SAFETY: the ranges are mapped in system memory while `self` is borrowed.
        Planes::Host(
            self.planes.map(|(address, size)| unsafe { std::slice::from_raw_parts(address as *const u8, size) }),
        )
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        for map in &mut self.maps {
            // SAFETY: mapping a buffer's range left one mapping of, and one reference to, this memory.
            unsafe {
                gst::ffi::gst_memory_unmap(map.memory, map);
                // From 1.28 on, unmapping drops the reference too, and clears the pointer.
                if !map.memory.is_null() {
                    gst::ffi::gst_mini_object_unref(map.memory.cast());
                }
            }
        }
    }
}

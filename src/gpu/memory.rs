//! Memory on the GPU, and pinned host memory that the GPU reaches directly.

use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use anyhow::{Context, Result};
use bytemuck::Pod;
use cudarc::driver::sys;

use super::Gpu;

/// Uninitialised device memory, aligned to 256 bytes. Freeing it waits for the work that uses it.
pub struct DeviceBuffer {
    gpu: Arc<Gpu>,
    address: u64,
    size: usize,
}

impl DeviceBuffer {
    pub fn new(gpu: &Arc<Gpu>, size: usize) -> Result<Self> {
        let mut address = 0;
        // SAFETY: the pointer is to a local.
        gpu.call("allocating memory", || unsafe { sys::cuMemAlloc_v2(&mut address, size.max(1)) })?;
        Ok(Self { gpu: gpu.clone(), address, size })
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.size
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        // SAFETY: this is the allocation's only owner.
        self.gpu.release(|| unsafe { sys::cuMemFree_v2(self.address) });
    }
}

/// Zeroed host memory that copies and kernels can read and write at `address`.
pub struct PinnedBuffer<T: Pod = u8> {
    gpu: Arc<Gpu>,
    items: NonNull<[T]>,
    address: u64,
}

// SAFETY: it owns plain data, as a `Box<[T]>` does.
unsafe impl<T: Pod> Send for PinnedBuffer<T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Sync for PinnedBuffer<T> {}

impl<T: Pod> PinnedBuffer<T> {
    pub fn new(gpu: &Arc<Gpu>, len: usize) -> Result<Self> {
        let (mut start, size) = (null_mut(), (len * size_of::<T>()).max(1));
        // SAFETY: the pointer is to a local.
        gpu.call("pinning host memory", || unsafe {
            sys::cuMemHostAlloc(&mut start, size, sys::CU_MEMHOSTALLOC_DEVICEMAP)
        })?;
        let items = NonNull::slice_from_raw_parts(NonNull::new(start.cast()).context("CUDA returned no memory")?, len);
        let mut buffer = Self { gpu: gpu.clone(), items, address: 0 };
        // SAFETY: `start` is the mapped allocation of `size` bytes that was just made.
        gpu.call("mapping host memory", || unsafe {
            start.write_bytes(0, size);
            sys::cuMemHostGetDevicePointer_v2(&mut buffer.address, start, 0)
        })?;
        Ok(buffer)
    }

    /// Where the GPU sees this memory.
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl<T: Pod> std::ops::Deref for PinnedBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the memory is owned, aligned and initialised. Whoever queues GPU work on it waits for that work.
        unsafe { self.items.as_ref() }
    }
}

impl<T: Pod> std::ops::DerefMut for PinnedBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and the borrow is exclusive.
        unsafe { self.items.as_mut() }
    }
}

impl<T: Pod> Drop for PinnedBuffer<T> {
    fn drop(&mut self) {
        // SAFETY: this is the allocation's only owner.
        self.gpu.release(|| unsafe { sys::cuMemFreeHost(self.items.as_ptr().cast()) });
    }
}

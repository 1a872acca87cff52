//! Queues of GPU work.

use std::cell::RefCell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::Pod;
use cudarc::driver::sys;

use super::{DeviceBuffer, Gpu, Kernel};

/// How a thread waits for the GPU.
#[derive(Clone, Copy)]
pub enum Wait {
    /// Wakes soonest, and keeps a core busy.
    Spin,
    Sleep,
}

/// A stream that does not synchronise with the default one, and so never holds up a decoder.
pub struct Stream {
    gpu: Arc<Gpu>,
    stream: sys::CUstream,
    sleeper: sys::CUevent,
    sides: RefCell<Vec<Stream>>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Stream {}

impl Stream {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let mut this = Self { gpu: gpu.clone(), stream: null_mut(), sleeper: null_mut(), sides: RefCell::default() };
        let sleeps =
            sys::CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32 | sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the pointer is to a local.
        gpu.call("creating a stream", || unsafe {
            sys::cuStreamCreate(&mut this.stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32)
        })?;
        // SAFETY: the pointer is to a local.
        gpu.call("creating an event", || unsafe { sys::cuEventCreate(&mut this.sleeper, sleeps) })?;
        Ok(this)
    }

    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.gpu
    }

    /// The `CUstream`.
    pub fn raw(&self) -> *mut c_void {
        self.stream.cast()
    }

    /// The `CUstream`s of `count` more streams, for work that branches off this one and joins it again.
    pub fn sides(&self, count: usize) -> Result<Vec<*mut c_void>> {
        let mut sides = self.sides.borrow_mut();
        while sides.len() < count {
            sides.push(Self::new(&self.gpu)?);
        }
        Ok(sides[..count].iter().map(Self::raw).collect())
    }

    /// Returns when all queued work is done. A fault in that work is reported here.
    pub fn wait(&self, wait: Wait) -> Result<()> {
        const ACTION: &str = "running work on the GPU";
        match wait {
            // SAFETY: the stream is alive.
            Wait::Spin => self.gpu.call(ACTION, || unsafe { sys::cuStreamSynchronize(self.stream) }),
            Wait::Sleep => {
                // SAFETY: the stream and the event are alive.
                self.gpu.call(ACTION, || unsafe { sys::cuEventRecord(self.sleeper, self.stream) })?;
                // SAFETY: the event is alive.
                self.gpu.call(ACTION, || unsafe { sys::cuEventSynchronize(self.sleeper) })
            }
        }
    }

    /// Queues a kernel whose one parameter is `arguments`.
    ///
    /// # Safety
    /// `T` is laid out as the kernel's parameter, and what the kernel reaches through it is valid until it has run.
    pub unsafe fn launch<T: Pod>(&self, kernel: &Kernel, grid: [u32; 3], threads: u32, arguments: &T) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.queue_kernel(kernel, grid, threads, arguments, false) }
    }

    /// Like `launch`, but the kernel may start before the one ahead of it has ended, which hides its launch.
    ///
    /// # Safety
    /// As for `launch`, and the kernel calls `await_frames` before it touches memory.
    pub unsafe fn launch_behind<T: Pod>(
        &self,
        kernel: &Kernel,
        grid: [u32; 3],
        threads: u32,
        arguments: &T,
    ) -> Result<()> {
        let overlaps = self.gpu.capability >= 90;
        // SAFETY: the caller's promise.
        unsafe { self.queue_kernel(kernel, grid, threads, arguments, overlaps) }
    }

    /// # Safety
    /// As for `launch_behind` if it `overlaps`, and otherwise as for `launch`.
    unsafe fn queue_kernel<T: Pod>(
        &self,
        kernel: &Kernel,
        grid: [u32; 3],
        threads: u32,
        arguments: &T,
        overlaps: bool,
    ) -> Result<()> {
        let mut parameters = [std::ptr::from_ref(arguments).cast_mut().cast::<c_void>()];
        let mut overlap = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
        };
        let launch = sys::CUlaunchConfig {
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            hStream: self.stream,
            attrs: &mut overlap,
            numAttrs: overlaps.into(),
        };
        // SAFETY: the driver copies the parameter before it returns; the rest is the caller's promise.
        self.gpu.call("launching a kernel", || unsafe {
            sys::cuLaunchKernelEx(&launch, kernel.raw(), parameters.as_mut_ptr(), null_mut())
        })
    }

    /// Queues a copy between addresses of device or pinned memory.
    ///
    /// # Safety
    /// Both ranges are valid, and left alone by the host, until the copy has run.
    pub unsafe fn copy(&self, to: u64, from: u64, size: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        self.gpu.call("copying memory", || unsafe { sys::cuMemcpyAsync(to, from, size, self.stream) })
    }

    /// Queues a copy of `rows` rows of `row_size` bytes, between device addresses that each have a row stride.
    ///
    /// # Safety
    /// As for `copy`.
    pub unsafe fn copy_rows(&self, to: (u64, usize), from: (u64, usize), row_size: usize, rows: usize) -> Result<()> {
        let copy = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcHost: std::ptr::null(),
            srcDevice: from.0,
            srcArray: null_mut(),
            srcPitch: from.1,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstHost: null_mut(),
            dstDevice: to.0,
            dstArray: null_mut(),
            dstPitch: to.1,
            WidthInBytes: row_size,
            Height: rows,
        };
        // SAFETY: the caller's promise.
        self.gpu.call("copying a picture", || unsafe { sys::cuMemcpy2DAsync_v2(&copy, self.stream) })
    }

    /// Queues zeroing a whole buffer.
    pub fn clear(&self, buffer: &DeviceBuffer) -> Result<()> {
        // SAFETY: the range is the buffer's own, and freeing it waits for queued work.
        self.gpu.call("clearing memory", || unsafe {
            sys::cuMemsetD8Async(buffer.address(), 0, buffer.size(), self.stream)
        })
    }

    /// A new buffer that holds `items` by the time this returns.
    pub fn upload<T: Pod>(&self, items: &[T]) -> Result<DeviceBuffer> {
        let buffer = DeviceBuffer::new(&self.gpu, size_of_val(items))?;
        // SAFETY: both ranges have this size, and the copy is awaited below.
        self.gpu.call("uploading", || unsafe {
            sys::cuMemcpyHtoDAsync_v2(buffer.address(), items.as_ptr().cast(), buffer.size(), self.stream)
        })?;
        self.wait(Wait::Spin)?;
        Ok(buffer)
    }

    /// The content of a buffer, once queued work is done.
    pub fn download<T: Pod>(&self, buffer: &DeviceBuffer) -> Result<Vec<T>> {
        let mut items = vec![T::zeroed(); buffer.size() / size_of::<T>()];
        let size = size_of_val(&items[..]);
        // SAFETY: both ranges have this size, and the copy is awaited below.
        self.gpu.call("downloading", || unsafe {
            sys::cuMemcpyDtoHAsync_v2(items.as_mut_ptr().cast(), buffer.address(), size, self.stream)
        })?;
        self.wait(Wait::Spin)?;
        Ok(items)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if !self.sleeper.is_null() {
            // SAFETY: this is the event's only owner.
            self.gpu.release(|| unsafe { sys::cuEventDestroy_v2(self.sleeper) });
        }
        if !self.stream.is_null() {
            // SAFETY: this is the stream's only owner; the driver lets queued work finish.
            self.gpu.release(|| unsafe { sys::cuStreamDestroy_v2(self.stream) });
        }
    }
}

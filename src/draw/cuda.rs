//! Rasterises a scene in CUDA memory, with one upload and one launch of `kernels/draw.cu`.

use std::sync::Arc;

use anyhow::Result;
use bytemuck::{Pod, Zeroable, cast_slice};

use super::distinct_components;
use super::scene::{Form, MASK_COVERAGE, Scene, Shape, Stroke};
use super::tiles::{TILE_SIDE, Tiles};
use crate::cache::Cache;
use crate::frame::FrameLayout;
use crate::gpu::{DeviceBuffer, Gpu, Kernel, PinnedBuffer, Source, Stream};

pub const KERNELS: Source = Source { name: "draw.cu", parts: &[include_str!("../../kernels/draw.cu")] };

/// One for each 2x2 pixels of a tile.
const THREADS: u32 = TILE_SIDE * TILE_SIDE / 4;
/// Holds about 50 labelled boxes. Growing is rare, because freeing memory waits for the whole GPU.
const FIRST_CAPACITY: usize = 128 << 10;
/// Of each array in the upload.
const ALIGNMENT: usize = 16;

/// `Shape` in the kernel.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct PackedShape {
    bounds: [u16; 4],
    colour: [u16; 3],
    form: u16,
    origin: i32,
    steps: [i32; 2],
    from: [f32; 2],
    along: [f32; 2],
    reach: f32,
}

impl From<&Shape> for PackedShape {
    fn from(shape: &Shape) -> Self {
        let fill = Self { bounds: shape.bounds.map(|edge| edge as u16), colour: shape.colour, ..Self::default() };
        match shape.form {
            Form::Fill => fill,
            Form::Stroke(Stroke { from, along, reach }) => Self { form: 1, from, along, reach, ..fill },
            Form::Stencil { origin, steps } => Self { form: 2, origin, steps, ..fill },
            Form::Mask { first_row } => Self { form: 3, origin: first_row as i32, ..fill },
        }
    }
}

/// `Component` in the kernel.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct PackedComponent {
    /// Null for a component that is not drawn.
    samples: u64,
    row_stride: u64,
    step: u64,
    shifts: [u32; 2],
}

/// `Arguments` in the kernel.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Arguments {
    /// The addresses of what `Upload::arrays` lists.
    arrays: [u64; 6],
    components: [PackedComponent; 3],
    size: [u32; 2],
    sample_bytes: u32,
    padding_bits: u16,
    mask_coverage: u16,
}

/// A scene in the form that the kernel reads.
#[derive(Default)]
struct Upload {
    tiles: Tiles,
    shapes: Vec<PackedShape>,
}

impl Upload {
    fn arrays<'a>(&'a mut self, scene: &'a Scene) -> [&'a [u8]; 6] {
        self.tiles.sort(scene);
        self.shapes.clear();
        self.shapes.extend(scene.shapes.iter().map(PackedShape::from));
        [
            cast_slice(&self.tiles.tiles),
            cast_slice(&self.tiles.shapes),
            cast_slice(&self.shapes),
            &scene.stencils,
            cast_slice(&scene.row_starts),
            cast_slice(&scene.spans),
        ]
    }
}

impl Arguments {
    fn new(arrays: [u64; 6], layout: &FrameLayout, planes: [u64; 3]) -> Self {
        let mut components = [PackedComponent::default(); 3];
        for (packed, component) in components.iter_mut().zip(distinct_components(layout)) {
            *packed = PackedComponent {
                samples: planes[component.plane] + component.offset as u64,
                row_stride: component.row_stride as u64,
                step: component.step as u64,
                shifts: [component.shift_x, component.shift_y],
            };
        }
        Self {
            arrays,
            components,
            size: [layout.width, layout.height],
            sample_bytes: layout.sample_bytes() as u32,
            padding_bits: layout.padding_bits as u16,
            mask_coverage: MASK_COVERAGE.into(),
        }
    }
}

pub struct Rasteriser {
    gpu: Arc<Gpu>,
    kernel: Kernel,
    upload: Upload,
    staging: PinnedBuffer,
    device: DeviceBuffer,
}

impl Rasteriser {
    pub fn new(gpu: &Arc<Gpu>, cache: &Cache) -> Result<Self> {
        let kernel = Kernel::load(gpu, cache, KERNELS, &[], c"draw")?;
        let (staging, device) = buffers(gpu, FIRST_CAPACITY)?;
        Ok(Self { gpu: gpu.clone(), kernel, upload: Upload::default(), staging, device })
    }

    pub fn runs_on(&self, gpu: &Arc<Gpu>) -> bool {
        Arc::ptr_eq(&self.gpu, gpu)
    }

    /// Queues the drawing of a scene that has shapes.
    ///
    /// # Safety
    /// `planes` hold a frame of `layout`, which has the scene's size. The caller waits for `stream` before it uses
    /// the frame or this rasteriser again, even after an error.
    pub unsafe fn queue(
        &mut self,
        scene: &Scene,
        layout: &FrameLayout,
        planes: [u64; 3],
        stream: &Stream,
    ) -> Result<()> {
        let arrays = self.upload.arrays(scene);
        let size: usize = arrays.iter().map(|array| array.len().next_multiple_of(ALIGNMENT)).sum();
        if size > self.staging.len() {
            (self.staging, self.device) = buffers(&self.gpu, size + size / 2)?;
        }
        let mut offset = 0;
        let addresses = arrays.map(|array| {
            let address = self.device.address() + offset as u64;
            self.staging[offset..][..array.len()].copy_from_slice(array);
            offset += array.len().next_multiple_of(ALIGNMENT);
            address
        });
        let grid = [self.upload.tiles.tiles.len() as u32, 1, 1];
        // SAFETY: both buffers hold `size` bytes and are left alone until the stream is awaited. The scene's shapes
        // lie inside the frame and its arrays, and `Arguments` matches the kernel's.
        unsafe {
            stream.copy(self.device.address(), self.staging.address(), size)?;
            stream.launch(&self.kernel, grid, THREADS, &Arguments::new(addresses, layout, planes))
        }
    }
}

fn buffers(gpu: &Arc<Gpu>, size: usize) -> Result<(PinnedBuffer, DeviceBuffer)> {
    Ok((PinnedBuffer::new(gpu, size)?, DeviceBuffer::new(gpu, size)?))
}

// The kernel asserts the same sizes.
const _: () = assert!(size_of::<PackedShape>() == 48 && size_of::<Arguments>() == 160);

//! Tests that take the whole GPU. They run only if `YOLOV8TRT_EXCLUSIVE` is set, and must run alone.

use gstyolov8trt::gpu::DeviceBuffer;

use crate::support::models::colours;
use crate::support::rig::{detect, refusal};
use crate::support::scene::{self, THREE};
use crate::support::{Backend, Need, Suite, assert_mentions, device, process, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite.once(Need::Gpu, Need::Other(process::is_exclusive())): no_gpu_memory_is_an_error_that_passes);
}

fn no_gpu_memory_is_an_error_that_passes() {
    process::alone(|| {
        let (gpu, model) = (device().gpu, colours(Backend::TensorRt));
        // Once with nothing loaded, and once with the engine in the cache.
        for _ in 0..2 {
            let fill = |size: usize| {
                std::iter::repeat_n(&gpu, usize::MAX).map_while(move |gpu| DeviceBuffer::new(gpu, size).ok())
            };
            let hoard: Vec<_> = [1 << 30, 32 << 20, 2 << 20, 64 << 10].into_iter().flat_map(fill).collect();
            assert_mentions(&refusal(&model, scene::three()).to_lowercase(), &["memory"]);
            drop(hoard);
            scene::assert_finds(&detect(&model, [scene::three()])[0], &THREE);
        }
    });
}

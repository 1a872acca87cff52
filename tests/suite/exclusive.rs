//! Tests that take the whole GPU. They run only if `YOLOV8TRT_EXCLUSIVE` is set, and must run alone.

use gstyolov8trt::gpu::DeviceBuffer;

use crate::support::models::colours;
use crate::support::rig::{Rig, detect, refusal, to_json};
use crate::support::scene::{self, THREE};
use crate::support::{Backend, Need, Suite, assert_mentions, device, process, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite.once(Need::Gpu, Need::Other(process::is_exclusive())): no_gpu_memory_is_an_error_that_passes);
}

fn all_memory() -> Vec<DeviceBuffer> {
    let fill = |size: usize| std::iter::from_fn(move || DeviceBuffer::new(&device().gpu, size).ok());
    [1 << 30, 32 << 20, 2 << 20, 64 << 10].into_iter().flat_map(fill).collect()
}

fn no_gpu_memory_is_an_error_that_passes() {
    process::alone(|| {
        let model = colours(Backend::TensorRt);
        // Once with nothing loaded, and once with the engine in the cache.
        for _ in 0..2 {
            let hoard = all_memory();
            assert_mentions(&refusal(&model, scene::three()).to_lowercase(), &["memory"]);
            drop(hoard);
            scene::assert_finds(&detect(&model, [scene::three()])[0], &THREE);
        }
        let rig = Rig::playing(&to_json(&format!("{model} letterbox=square")));
        scene::assert_finds(&rig.ask(&scene::three()), &THREE);
        let _hoard = all_memory();
        rig.push(&scene::frame([3840, 2160], &[]));
        assert_mentions(&rig.error(), &["out of GPU memory"]);
    });
}

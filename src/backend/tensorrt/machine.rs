//! What a cached engine is good for.

use anyhow::Result;

use super::Library;
use crate::cache::Key;
use crate::gpu::Gpu;

#[derive(Clone, Copy)]
pub struct Machine<'a> {
    tensorrt: &'a str,
    gpu: &'a str,
    capability: u32,
    driver: u32,
}

impl<'a> Machine<'a> {
    pub fn new(gpu: &'a Gpu, library: &'a Library) -> Result<Self> {
        Ok(Self { tensorrt: &library.name, gpu: &gpu.name, capability: gpu.capability, driver: gpu.driver_version()? })
    }

    /// Names what TensorRT makes from `source` here.
    pub fn key(self, kind: &str, source: &[u8]) -> Key {
        let Self { tensorrt, gpu, capability, driver } = self;
        Key::new(&[format!("{kind} {tensorrt} {gpu} {capability} {driver}").as_bytes(), source])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::Cache;

    #[test]
    fn another_gpu_driver_or_tensorrt_finds_no_engine() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(Some(folder.path().into()));
        let here = Machine { tensorrt: "TensorRT-RTX (1.5.0.114)", gpu: "NVIDIA H200", capability: 90, driver: 13_000 };
        cache.put(here.key("engine", b"model"), b"plan");
        let finds = |machine: Machine| cache.get(machine.key("engine", b"model")).is_some();
        let others = [
            Machine { tensorrt: "TensorRT-RTX (1.5.0.115)", ..here },
            Machine { gpu: "NVIDIA H100 80GB HBM3", ..here },
            Machine { driver: 13_010, ..here },
        ];
        assert!(finds(here) && !others.into_iter().any(finds));
    }
}

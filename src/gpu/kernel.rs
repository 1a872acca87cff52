//! Compiles the files of `kernels/` for the actual GPU with NVRTC, and loads them.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use cudarc::driver::sys;
use cudarc::nvrtc::{result as nvrtc, sys as nvrtc_sys};

use super::Gpu;
use crate::cache::{Cache, Key};

/// CUDA C++ that needs no header from the toolkit.
#[derive(Clone, Copy)]
pub struct Source {
    pub name: &'static str,
    /// Shared declarations, then the kernels; joined in order.
    pub parts: &'static [&'static str],
}

#[derive(Clone)]
pub struct Kernel {
    function: usize,
    _gpu: Arc<Gpu>,
}

impl Kernel {
    /// The `extern "C"` kernel called `name` in `source`, compiled with the macros `defines`.
    pub fn load(gpu: &Arc<Gpu>, cache: &Cache, source: Source, defines: &[(&str, u32)], name: &CStr) -> Result<Self> {
        let variant = format!("{}{defines:?}", source.name);
        let loaded = gpu.modules.lock().get(&variant).copied();
        let module = match loaded {
            Some(module) => module,
            None => {
                let text = source.parts.concat();
                let target = format!("{:?} {}", nvrtc_version()?, gpu.capability);
                let key = Key::new(&[text.as_bytes(), variant.as_bytes(), target.as_bytes()]);
                let cubin = cache.get_or_make(key, || compile(source, defines, gpu.capability))?;
                load_module(gpu, variant, &cubin)?
            }
        };
        let mut function = null_mut();
        // SAFETY: the module lives as long as `gpu`, and the name ends in a NUL.
        gpu.call("finding a kernel", || unsafe {
            sys::cuModuleGetFunction(&mut function, module as sys::CUmodule, name.as_ptr())
        })?;
        Ok(Self { function: function as usize, _gpu: gpu.clone() })
    }

    pub(super) fn raw(&self) -> sys::CUfunction {
        self.function as sys::CUfunction
    }
}

fn load_module(gpu: &Gpu, variant: String, cubin: &[u8]) -> Result<usize> {
    let mut modules = gpu.modules.lock();
    if let Some(&module) = modules.get(&variant) {
        return Ok(module);
    }
    let mut module = null_mut();
    // SAFETY: `cubin` is a whole image from NVRTC, which the cache has checked.
    gpu.call("loading kernels (is NVRTC newer than the driver?)", || unsafe {
        sys::cuModuleLoadData(&mut module, cubin.as_ptr().cast())
    })?;
    modules.insert(variant, module as usize);
    Ok(module as usize)
}

/// The major and minor version of NVRTC, or how to get it.
pub fn nvrtc_version() -> Result<(i32, i32)> {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the library is probed before any call into it, and the pointers are to locals.
    unsafe {
        ensure!(
            nvrtc_sys::is_culib_present(),
            "libnvrtc.so was not found; install CUDA's NVRTC (pip install nvidia-cuda-nvrtc) and add its folder to \
             LD_LIBRARY_PATH"
        );
        nvrtc_sys::nvrtcVersion(&mut major, &mut minor).result()?;
    }
    Ok((major, minor))
}

/// Machine code for GPUs of one compute capability. This needs no GPU.
pub fn compile(source: Source, defines: &[(&str, u32)], capability: u32) -> Result<Vec<u8>> {
    nvrtc_version()?;
    let (text, name) = (CString::new(source.parts.concat())?, CString::new(source.name)?);
    let mut options =
        vec![format!("--gpu-architecture=sm_{capability}"), "--std=c++17".into(), "--generate-line-info".into()];
    options.extend(defines.iter().map(|(name, value)| format!("-D{name}={value}")));
    let program = nvrtc::create_program(&text, Some(&name))?;
    // SAFETY: the program is alive until the last call, and the image's buffer has the size that NVRTC asked for.
    unsafe {
        let cubin = match nvrtc::compile_program(program, &options) {
            Ok(()) => (|| {
                let mut size = 0;
                nvrtc_sys::nvrtcGetCUBINSize(program, &mut size).result()?;
                let mut cubin = vec![0u8; size];
                nvrtc_sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result()?;
                Ok(cubin)
            })(),
            Err(error) => {
                let log = nvrtc::get_program_log(program).unwrap_or_default();
                let log = String::from_utf8_lossy(bytemuck::cast_slice(&log));
                Err(anyhow!(
                    "NVRTC cannot compile {} for sm_{capability}: {error}: {}",
                    source.name,
                    log.trim_matches('\0')
                ))
            }
        };
        nvrtc::destroy_program(program)?;
        cubin
    }
}

//! Finds a TensorRT at run time and pairs it with the shim that was compiled for its ABI.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_void};

use anyhow::{Context, Result, anyhow, bail, ensure};
use libloading::Library as SharedObject;
use once_cell::sync::OnceCell;

pub(super) type Handle = *mut c_void;
pub(super) type Receive = unsafe extern "C" fn(receiver: Handle, bytes: *const u8, size: usize);
pub(super) type Cancelled = unsafe extern "C" fn(flag: *const c_void) -> bool;

/// Mirrors `Shim` in `shim/shim.cpp`.
#[repr(C)]
pub(super) struct Shim {
    major: i32,
    minor: i32,
    set_log: unsafe extern "C" fn(unsafe extern "C" fn(i32, *const c_char)),
    pub build:
        unsafe extern "C" fn(&Factories, *const u8, usize, bool, Cancelled, *const c_void, Receive, Handle) -> bool,
    pub open_engine: unsafe extern "C" fn(&Factories, *const u8, usize) -> Handle,
    pub close_engine: unsafe extern "C" fn(Handle),
    pub load_kernels: unsafe extern "C" fn(Handle, *const u8, usize) -> bool,
    pub save_kernels: unsafe extern "C" fn(Handle, Receive, Handle) -> bool,
    pub scratch_bytes: unsafe extern "C" fn(Handle) -> i64,
    pub side_streams: unsafe extern "C" fn(Handle) -> i32,
    pub open_context: unsafe extern "C" fn(Handle) -> Handle,
    pub close_context: unsafe extern "C" fn(Handle),
    pub describe_port: unsafe extern "C" fn(Handle, i32, i32, &mut RawPort) -> bool,
    pub set_input_shape: unsafe extern "C" fn(Handle, *const c_char, &[i64; 4]) -> bool,
    pub set_address: unsafe extern "C" fn(Handle, *const c_char, u64) -> bool,
    pub enqueue: unsafe extern "C" fn(Handle, u64, i64, Handle, *mut Handle, i32) -> bool,
}

/// Mirrors `Library` in the shim.
#[repr(C)]
pub(super) struct Factories {
    builder: usize,
    runtime: usize,
    parser: usize,
    version: i32,
}

/// Mirrors `Port` in the shim.
#[repr(C)]
#[derive(Default)]
pub(super) struct RawPort {
    pub name: *const c_char,
    pub is_input: i32,
    pub element: i32,
    pub linear: i32,
    pub rank: i32,
    pub dims: [i64; 8],
}

macro_rules! shim {
    ($abi:literal, $symbol:ident) => {{
        #[cfg(shim = $abi)]
        let shim = {
            unsafe extern "C" {
                safe fn $symbol() -> &'static Shim;
            }
            Some($symbol())
        };
        #[cfg(not(shim = $abi))]
        let shim = None;
        shim
    }};
}

/// One ABI of TensorRT.
struct Flavour {
    name: &'static str,
    /// The whole library, then the runtime that only runs engine files.
    libraries: &'static [&'static str],
    parser: &'static str,
    /// The first minor release with every call that the shim makes.
    least_minor: i32,
    shim: Option<&'static Shim>,
}

/// In order of preference: RTX builds in seconds, and the others in minutes.
fn flavours() -> [Flavour; 3] {
    [
        Flavour {
            name: "TensorRT-RTX",
            libraries: &["libtensorrt_rtx.so.1"],
            parser: "libtensorrt_onnxparser_rtx.so.1",
            least_minor: 5,
            shim: shim!("rtx", yolov8trt_shim_rtx),
        },
        Flavour {
            name: "TensorRT 11",
            libraries: &["libnvinfer.so.11", "libnvinfer_lean.so.11"],
            parser: "libnvonnxparser.so.11",
            least_minor: 0,
            shim: shim!("11", yolov8trt_shim_11),
        },
        Flavour {
            name: "TensorRT 10",
            libraries: &["libnvinfer.so.10", "libnvinfer_lean.so.10"],
            parser: "libnvonnxparser.so.10",
            least_minor: 1,
            shim: shim!("10", yolov8trt_shim_10),
        },
    ]
}

/// Each TensorRT that the shim exists for, and whether this build has it.
pub fn shims() -> [(&'static str, bool); 3] {
    flavours().map(|flavour| (flavour.name, flavour.shim.is_some()))
}

/// A loaded TensorRT. It is never unloaded.
pub struct Library {
    /// Such as "TensorRT-RTX (1.5.0.114)".
    pub name: String,
    pub(super) shim: &'static Shim,
    pub(super) factories: Factories,
}

impl Library {
    /// The best TensorRT that is installed, or how to install one.
    pub fn get() -> Result<&'static Self> {
        static LIBRARY: OnceCell<Library> = OnceCell::new();
        LIBRARY.get_or_try_init(|| {
            let (flavours, mut problems) = (flavours(), Vec::new());
            let files =
                |rank: usize| flavours.iter().filter_map(move |flavour| Some((flavour, *flavour.libraries.get(rank)?)));
            for (flavour, file) in files(0).chain(files(1)) {
                match Self::load(flavour, file) {
                    Ok(library) => return Ok(library),
                    Err(error) => problems.push(format!("{error:#}")),
                }
            }
            bail!(
                "no usable TensorRT was found; install TensorRT 10, 11 or RTX (pip install \
                 tensorrt-rtx-cu13-libs==1.5.0.114) and add its folder to LD_LIBRARY_PATH, or set backend=cpu. \
                 Tried: {}",
                problems.join("; ")
            )
        })
    }

    fn load(flavour: &Flavour, file: &str) -> Result<Self> {
        let open = |file: &str| -> Result<&'static SharedObject> {
            // SAFETY: NVIDIA's libraries may be loaded at any time, and this one is never unloaded.
            let library = unsafe { SharedObject::new(file) };
            let library = library.map_err(|error| anyhow!("{}", anyhow::Error::new(error).root_cause()))?;
            Ok(Box::leak(Box::new(library)))
        };
        // SAFETY: only the symbol's address is taken.
        let address =
            |library: &SharedObject, name: &CStr| unsafe { library.get::<usize>(name).map_or(0, |symbol| *symbol) };
        let library = open(file)?;
        let number = |name: &CStr| {
            // SAFETY: these functions have this signature in every release that has them.
            unsafe { library.get::<extern "C" fn() -> i32>(name).ok().map(|function| function()) }
        };
        let version = number(c"getInferLibVersion").with_context(|| format!("{file} is not TensorRT"))?;
        let (major, minor, build) =
            (version / 10000, version / 100 % 100, number(c"getInferLibBuildVersion").unwrap_or(0));
        let name = format!("{} ({major}.{minor}.{}.{build})", flavour.name, version % 100);
        let shim = flavour.shim.with_context(|| {
            format!("{name} is installed, but its headers were missing when this was built; rebuild with TENSORRT_INCLUDE_DIR")
        })?;
        let least = flavour.least_minor;
        ensure!(
            major == shim.major && minor >= least,
            "{name} is installed, and {}.{least} or later is needed",
            shim.major
        );
        let builder = address(library, c"createInferBuilder_INTERNAL");
        let parser = open(flavour.parser).ok().filter(|_| builder != 0);
        let parser = parser.map_or(0, |parser| address(parser, c"createNvOnnxParser_INTERNAL"));
        let runtime = address(library, c"createInferRuntime_INTERNAL");
        ensure!(runtime != 0, "{file} has no runtime");
        // SAFETY: nothing of this shim has been called yet, so nothing is logging.
        unsafe { (shim.set_log)(forward_log) };
        Ok(Self { name, shim, factories: Factories { builder, runtime, parser, version } })
    }

    /// Fails, with the remedy, where this TensorRT only runs engine files.
    pub fn check_builder(&self) -> Result<()> {
        ensure!(
            self.factories.builder != 0 && self.factories.parser != 0,
            "{} is installed without its builder or ONNX parser, so it runs only engine files; install all of it",
            self.name
        );
        Ok(())
    }
}

thread_local! {
    static ERRORS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

unsafe extern "C" fn forward_log(severity: i32, message: *const c_char) {
    // SAFETY: TensorRT passes a C string that lasts for the call.
    let message = unsafe { CStr::from_ptr(message) }.to_string_lossy();
    match severity {
        ..=1 => {
            log::error!("TensorRT: {message}");
            // The first errors are the causes. TensorRT may log while a thread's locals are being destroyed.
            let _ = ERRORS.try_with(|errors| {
                let mut errors = errors.borrow_mut();
                if errors.len() < 3 {
                    errors.push(message.chars().take(500).collect());
                }
            });
        }
        2 => log::warn!("TensorRT: {message}"),
        3 => log::debug!("TensorRT: {message}"),
        _ => log::trace!("TensorRT: {message}"),
    }
}

/// Makes a call into TensorRT, and on failure gives what it logged meanwhile.
pub(super) fn attempt<T>(action: &str, call: impl FnOnce() -> Option<T>) -> Result<T> {
    ERRORS.take();
    call().with_context(|| format!("TensorRT could not {action}: {}", ERRORS.take().join("; ")))
}

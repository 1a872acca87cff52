//! Loads GStreamer's optional libraries at run time, so that one build serves every release from 1.20 on.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libloading::Library;

/// A library of GStreamer 1.24 or later, from the folder of the running GStreamer: another copy would not match it.
pub fn open(file: &str) -> Option<&'static Library> {
    if gst::version() < (1, 24, 0, 0) {
        return None;
    }
    // SAFETY: `dladdr` fills in a local, and names a loaded library by a C string that lasts. GStreamer's libraries
    // may be loaded at any time, and this one is never unloaded.
    let library = unsafe {
        let mut core: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(gst::ffi::gst_version as *const _, &mut core) == 0 {
            return None;
        }
        Library::new(Path::new(OsStr::from_bytes(CStr::from_ptr(core.dli_fname).to_bytes())).with_file_name(file))
    };
    Some(Box::leak(Box::new(library.inspect_err(|error| log::debug!("no {file}: {error:?}")).ok()?)))
}

/// A function of such a library.
///
/// # Safety
/// `F` is the function's signature.
pub unsafe fn function<F: Copy>(library: &'static Library, name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise, and the library is never unloaded.
    unsafe { library.get::<F>(name).ok().map(|symbol| *symbol) }
}

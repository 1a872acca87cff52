//! Threads for builds that nobody may be left to wait for.

use std::thread::JoinHandle;

use parking_lot::Mutex;

static ABANDONED: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

/// Lets a thread run on while the pipeline stops, but not while the process exits and destroys TensorRT under it.
pub fn abandon(thread: JoinHandle<()>) {
    extern "C" fn join_abandoned() {
        for thread in std::mem::take(&mut *ABANDONED.lock()) {
            // A panic in it has been printed already.
            let _ = thread.join();
        }
    }
    let mut abandoned = ABANDONED.lock();
    abandoned.retain(|thread| !thread.is_finished());
    abandoned.push(thread);
    // Registered anew each time: handlers run last to first, and this must come before all that TensorRT has added.
    // SAFETY: GStreamer never unloads a plugin, so the function is there at exit.
    unsafe { libc::atexit(join_abandoned) };
}

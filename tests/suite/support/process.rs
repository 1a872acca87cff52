//! Watchdogs, scratch files, and tests that need a process of their own.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use super::rig::PATIENCE;

/// Makes a child log what the detector does.
pub const LOGGING: &[(&str, &str)] = &[("GST_DEBUG", "yolov8trt:4")];
const ROLE: &str = "YOLOV8TRT_CHILD";
static SCRATCH: OnceLock<PathBuf> = OnceLock::new();

/// `quick`, or `full` if `YOLOV8TRT_LONG` is set.
pub fn length(quick: u32, full: u32) -> u32 {
    if std::env::var_os("YOLOV8TRT_LONG").is_some() { full } else { quick }
}

/// Whether nothing else uses the GPU, so that a test may measure or take all its memory.
pub fn is_exclusive() -> bool {
    std::env::var_os("YOLOV8TRT_EXCLUSIVE").is_some()
}

/// Lowers one of this process's limits for good.
pub fn limit(resource: libc::__rlimit_resource_t, most: u64) {
    // SAFETY: the pointer is to a local.
    assert_eq!(unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, rlim_max: most }) }, 0);
}

/// Runs a test on a thread that has its name, and fails it if it hangs.
pub fn watched(name: String, test: impl FnOnce() + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let thread = thread::Builder::new().name(name).spawn(move || {
        let _running = running;
        test();
    });
    let limit = Duration::from(PATIENCE) * length(2, 100);
    assert_eq!(ended.recv_timeout(limit), Err(mpsc::RecvTimeoutError::Disconnected), "the test hangs");
    thread.unwrap().join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// A new folder that lasts until the suite ends.
pub fn folder() -> PathBuf {
    tempfile::tempdir_in(SCRATCH.get_or_init(|| tempfile::tempdir().unwrap().keep())).unwrap().keep()
}

pub fn save(name: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = folder().join(name);
    std::fs::write(&path, content).unwrap();
    path
}

pub(super) fn remove_scratch() {
    SCRATCH.get().into_iter().for_each(|folder| std::fs::remove_dir_all(folder).unwrap());
}

pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

/// What the parent gave to `child`, in a process that it started.
pub fn role() -> Option<String> {
    std::env::var(ROLE).ok()
}

/// A command that runs the calling test again in a process of its own.
pub fn child(role: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap()]).env(ROLE, role).env("TMPDIR", folder());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The log of a child whose test has passed.
#[track_caller]
pub fn passed(output: std::io::Result<std::process::Output>) -> String {
    let output = output.unwrap();
    let [report, log] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && report.contains(" 1 passed"), "{}\n{report}\n{log}", output.status);
    log.into()
}

/// Runs `test` where no other test's threads, descriptors or memory are.
pub fn alone(test: impl FnOnce()) {
    alone_with(&[], test, |log| eprint!("{log}"));
}

/// The same with these environment variables. `read` gets the log of a test that has passed.
pub fn alone_with(variables: &[(&str, &str)], test: impl FnOnce(), read: impl FnOnce(&str)) {
    if role().is_some() { test() } else { read(&passed(child("alone").envs(variables.iter().copied()).output())) }
}

//! Engines on disk: the cache, as one process after another finds it, and engine files.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;

use gstyolov8trt::backend::tensorrt::{Library, engine};
use gstyolov8trt::model::builtin;

use crate::support::process::{self, passed};
use crate::support::rig::{detect, quoted, refusal};
use crate::support::scene::{self, THREE};
use crate::support::{Need, Suite, assert_mentions, device, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite.once(Need::Gpu):
        only_new_bytes_or_a_damaged_entry_rebuild, two_processes_build_at_once_after_one_was_killed,
        it_runs_where_nothing_can_be_stored, an_engine_file_runs_with_or_without_the_prefix,
    );
}

const BUILDING: &str = "building an engine";
const FULL_DISK: &str = "YOLOV8TRT_FULL_DISK";

/// In a child, runs a frame with the properties that it was given. False in the parent.
fn ran_as_child() -> bool {
    let Some(properties) = process::role() else { return false };
    if std::env::var_os(FULL_DISK).is_some() {
        // SAFETY: ignoring the signal only makes a write past the limit fail, as on a full disk.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
        process::limit(libc::RLIMIT_FSIZE, 4096);
    }
    scene::assert_finds(&detect(&properties, [scene::three()])[0], &THREE);
    true
}

fn model() -> PathBuf {
    process::save("model.onnx", builtin::onnx([128; 2]))
}

fn start(model: &Path, cache: &Path) -> Command {
    let mut child = process::child(&format!("model={} backend=tensorrt cache-dir={}", quoted(model), quoted(cache)));
    child.envs(process::LOGGING.iter().copied()).env_remove("GST_DEBUG_FILE");
    child
}

fn builds(child: &mut Command) -> usize {
    passed(child.output()).matches(BUILDING).count()
}

fn only_new_bytes_or_a_damaged_entry_rebuild() {
    if ran_as_child() {
        return;
    }
    let (path, cache) = (model(), process::folder());
    assert_eq!(builds(&mut start(&path, &cache)), 1);
    assert_eq!(builds(&mut start(&model(), &cache)), 0);

    for entry in process::files_in(&cache) {
        let mut bytes = std::fs::read(&entry).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        std::fs::write(entry, bytes).unwrap();
    }
    assert_eq!([(); 2].map(|()| builds(&mut start(&path, &cache))), [1, 0]);

    let mut retrained = builtin::file([128; 2]);
    let bias = &mut retrained.graph.as_mut().unwrap().constants[1];
    bias.raw = bytemuck::cast_slice(&[-250f32; 3]).to_vec().into();
    std::fs::write(&path, prost::Message::encode_to_vec(&retrained)).unwrap();
    assert_eq!(builds(&mut start(&path, &cache)), 1);
}

fn two_processes_build_at_once_after_one_was_killed() {
    if ran_as_child() {
        return;
    }
    let (path, cache) = (model(), process::folder());
    let mut doomed = start(&path, &cache).spawn().unwrap();
    let mut log = BufReader::new(doomed.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().contains(BUILDING)));
    doomed.kill().and_then(|()| doomed.wait()).unwrap();

    std::thread::scope(|scope| {
        for mut child in [(); 2].map(|()| start(&path, &cache)) {
            scope.spawn(move || builds(&mut child));
        }
    });
    assert_eq!(builds(&mut start(&path, &cache)), 0);
}

fn it_runs_where_nothing_can_be_stored() {
    if ran_as_child() {
        return;
    }
    let (path, full) = (model(), process::folder());
    // Nobody can write there, not even root.
    assert_mentions(&passed(start(&path, Path::new("/proc/self")).output()), &["set cache-dir"]);
    // Nobody can make a folder inside a file, not even root.
    assert_eq!(builds(start(&path, Path::new("")).env("HOME", path.join("home")).env_remove("XDG_CACHE_HOME")), 1);
    assert_mentions(&passed(start(&path, &full).env(FULL_DISK, "1").output()), &["set cache-dir"]);
    assert!(process::files_in(&full).iter().all(|file| file.extension().unwrap() == "yolov8trt"));
}

fn an_engine_file_runs_with_or_without_the_prefix() {
    let plan =
        engine::build(Library::get().unwrap(), Some(&device().gpu), &builtin::onnx([128; 2]), &AtomicBool::new(false))
            .unwrap();
    let metadata = r#"{"task": "detect", "imgsz": [128, 128], "names": {"0": "red", "1": "green", "2": "blue"}}"#;
    let prefixed = [&(metadata.len() as u32).to_le_bytes(), metadata.as_bytes(), &plan].concat();
    let properties = |bytes: &[u8]| format!("model={}", quoted(process::save("model.engine", bytes)));
    for (bytes, label) in [(&plan, "1"), (&prefixed, "green")] {
        let line = detect(&properties(bytes), [scene::three()]).remove(0);
        scene::assert_finds(&line, &THREE);
        assert!(scene::detections(&line).iter().any(|found| found["label"] == label), "{line}");
        assert_mentions(
            &refusal(&properties(&bytes[..bytes.len() / 2]), scene::three()),
            &["model.engine", "ONNX file"],
        );
    }
}

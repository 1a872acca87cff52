//! Whole runs of the launch line and the program on 32 files, from starting the process to its end.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::{Inputs, row};

const FILES: usize = 32;

fn seconds(command: &mut Command) -> Result<f64> {
    let start = Instant::now();
    let output = command.output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(start.elapsed().as_secs_f64())
}

pub fn all(inputs: &Inputs) -> Result<()> {
    let (folder, model) = (tempfile::tempdir()?, inputs.model("yolov8n"));
    // The names in the launch lines are our own, so they need no quoting.
    for (target, name) in [(&inputs.clip, "in.mp4"), (&model, "model.onnx")] {
        std::os::unix::fs::symlink(std::path::absolute(target)?, folder.path().join(name))?;
    }
    let run = |program: &str, words: String| {
        seconds(Command::new(program).current_dir(&folder).args(words.split_whitespace()))
    };
    let launch = |rest: &str| {
        let branch =
            |file: usize| format!("filesrc location=in.mp4 ! decodebin ! {} ", rest.replace('#', &file.to_string()));
        run("gst-launch-1.0", (0..FILES).map(branch).collect())
    };
    let alone = launch("video/x-raw(memory:CUDAMemory) ! fakesink")?;
    let line = launch("yolov8trt name=y# model=model.onnx y#.json ! filesink location=line-#.jsonl")?;
    let program = run("yolov8trt", format!("run {} -m model.onnx -j {{number}}.jsonl", "in.mp4 ".repeat(FILES)))?;
    for (case, seconds) in [("`gst-launch-1.0`", line), ("`yolov8trt run`", program)] {
        let against = format!("{:.2} times the decoders alone ({alone:.1} s)", seconds / alone);
        row(&format!("{FILES} files to JSON with {case}"), format!("{seconds:.1} s"), &against);
    }
    Ok(())
}

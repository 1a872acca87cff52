//! `yolov8trt run`. Each input has a thread and a pipeline of its own, so that none can hold up or fail another.
//!
//! ```text
//! file: decode ─┐            ┌ json ── json
//! camera ───────┼─ yolov8trt ┤                   ┌ recording (with audio)
//! pictures ─────┘            └ overlay ── video ─┼ rtsp
//!                                                └ window
//! ```

mod audio;
mod camera;
mod console;
mod decode;
mod input;
mod job;
mod json;
mod paths;
mod pictures;
mod progress;
mod recording;
#[cfg(feature = "rtsp")]
mod rtsp;
mod shortfall;
mod video;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gst::prelude::*;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use self::console::Console;
use self::input::Input;
use self::job::Job;
use crate::properties::Properties;

pub const NO_RTSP_SERVER: &str = "this build has no RTSP server; install GStreamer's RTSP server library \
    (libgstrtspserver-1.0-dev) and build or install again with `--features rtsp`";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Videos, pictures, folders of pictures, /dev/video* and URIs, numbered from 0
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// An .onnx file or a TensorRT engine
    #[arg(short, long)]
    model: String,
    /// Write the annotated video (.mp4, .mov, .mkv) or pictures (.jpg, .png). In PATH, {number} is the input's number
    /// and {name} its name
    #[arg(short, long, value_name = "PATH")]
    output: Option<String>,
    /// Write a line of JSON for each frame; - is standard output. With {number} or {name}, each input has its own file
    #[arg(short, long, value_name = "PATH")]
    json: Option<String>,
    /// Show the annotated video in a window
    #[arg(long)]
    show: bool,
    /// Replace outputs that exist
    #[arg(long)]
    overwrite: bool,
    /// The H.264 bit rate in kbit/s [default: by size, 6220 for 1080p]
    #[arg(long, value_name = "KBPS", value_parser = clap::value_parser!(u32).range(1..))]
    bitrate: Option<u32>,
    /// The pictures a second that a folder stands for
    #[arg(long, value_name = "FPS", default_value_t = 25, value_parser = clap::value_parser!(u16).range(1..=1000))]
    folder_rate: u16,
    /// How long to wait for an RTSP camera's late packets
    #[arg(long, value_name = "MS", default_value_t = 100)]
    camera_latency: u16,
    /// Print only warnings and errors
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    rtsp: RtspArgs,
    #[command(flatten)]
    properties: Properties,
}

#[derive(clap::Args)]
#[command(next_help_heading = "RTSP server")]
struct RtspArgs {
    /// Serve input N at rtsp://ADDRESS:PORT/N. A bare port is on loopback; any other address needs a password
    #[arg(long = "rtsp", value_name = "[ADDRESS:]PORT")]
    address: Option<String>,
    /// The user name that viewers must give
    #[arg(long = "rtsp-user", value_name = "NAME", env = "YOLOV8TRT_RTSP_USER")]
    user: Option<String>,
    /// A file with the password that viewers must give; otherwise it is taken from YOLOV8TRT_RTSP_PASSWORD
    #[arg(long = "rtsp-password-file", value_name = "PATH", requires = "address")]
    password_file: Option<PathBuf>,
    /// Let anyone who can reach the address watch
    #[arg(long = "rtsp-open", requires = "address", conflicts_with = "password_file")]
    open: bool,
}

/// Whether every input succeeded.
pub fn run(args: &Args) -> Result<bool> {
    let has_display = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
    ensure!(!args.show || has_display, "--show needs a desktop, and DISPLAY is not set; use --rtsp or --output");
    let inputs: Vec<_> = args.inputs.iter().enumerate().map(|(number, text)| Input::new(number, text)).collect();
    let detector = args.properties.detector("check", &args.model)?;
    let labels = detector.property::<Option<String>>("label-file");
    let read = [Some(args.model.as_str()), labels.as_deref()].into_iter().flatten().map(PathBuf::from);
    let outputs = paths::plan(args, &inputs, read.chain(args.rtsp.password_file.clone()))?;
    let console = Console::new(args);
    let audiences = match &args.rtsp.address {
        None => inputs.iter().map(|_| None).collect::<Vec<_>>(),
        #[cfg(feature = "rtsp")]
        Some(address) => rtsp::serve(address, &args.rtsp, &inputs, &console)?,
        #[cfg(not(feature = "rtsp"))]
        Some(_) => anyhow::bail!(NO_RTSP_SERVER),
    };
    // A bad model is reported once, and a good one stays loaded for all the inputs.
    let _setup = detector.setup()?;
    if args.output.is_none() && args.json.is_none() && args.rtsp.address.is_none() && !args.show {
        console.tell("The results are only counted; add --output, --json, --rtsp or --show to see them.");
    }

    let stop = stop_on_signal()?;
    Ok(thread::scope(|scope| {
        let jobs = inputs.iter().zip(outputs).zip(audiences).map(|((input, outputs), audience)| {
            let job = Job { args, input, outputs, audience, voice: console.voice(input), stop: &stop };
            scope.spawn(move || job.run())
        });
        let failures =
            jobs.collect::<Vec<_>>().into_iter().map(|job| job.join()).filter(|job| !matches!(job, Ok(true)));
        let failures = failures.count();
        if failures > 0 && inputs.len() > 1 {
            console.warn(&format!("error: {failures} of {} inputs failed", inputs.len()));
        }
        failures == 0
    }))
}

/// A flag that Ctrl-C and SIGTERM set. A later signal ends the program without waiting for its files.
fn stop_on_signal() -> Result<Arc<AtomicBool>> {
    let (stop, mut signals) = (Arc::new(AtomicBool::new(false)), Signals::new([SIGINT, SIGTERM])?);
    let (flag, mut first) = (stop.clone(), None);
    thread::spawn(move || {
        for signal in &mut signals {
            flag.store(true, Ordering::Relaxed);
            // `timeout` and other wrappers deliver one signal twice.
            if first.get_or_insert_with(Instant::now).elapsed() > Duration::from_secs(1) {
                signal_hook::low_level::exit(128 + signal);
            }
        }
    });
    Ok(stop)
}

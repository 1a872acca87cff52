//! Measures the program on loopback, with the built-in model on the CPU. The figures are in docs/rtsp.md and
//! docs/program.md.
//!
//! `cargo bench --features rtsp --bench program [-- delay join restart stall churn speed]`

mod camera;
#[path = "../../tests/program/support.rs"]
mod support;

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use self::camera::Camera;
use self::support::{Process, Scratch, Viewer, port};

type Measure = fn(&Scratch);

fn main() {
    gst::init().unwrap();
    let chosen: Vec<_> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let measures: [(&str, Measure); 6] =
        [("delay", delay), ("join", join), ("restart", restart), ("stall", stall), ("churn", churn), ("speed", speed)];
    for (name, measure) in
        measures.into_iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|word| word == name))
    {
        println!("{name}");
        measure(&Scratch::new());
    }
}

fn report(what: &str, mut values: Vec<f64>) {
    values.sort_by(f64::total_cmp);
    let [least, median, high, most] = [0, 50, 99, 100].map(|percent| values[(values.len() - 1) * percent / 100]);
    println!("  {what}: median {median:.1}, least {least:.1}, 99% {high:.1}, most {most:.1} (of {})", values.len());
}

fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1000.0
}

/// A line of `/proc/PID/status`.
fn status(process: &Process, name: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{}/status", process.child.id())).unwrap();
    text.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

fn resources(process: &Process) -> String {
    let files = fs::read_dir(format!("/proc/{}/fd", process.child.id())).unwrap().count();
    format!(
        "{:.1} MiB, {} threads, {files} descriptors",
        status(process, "VmRSS:") / 1024.0,
        status(process, "Threads:")
    )
}

fn relay(scratch: &Scratch, camera_url: &str, flags: &str) -> Process {
    let run = scratch.run(&format!("{camera_url} --rtsp 0 {flags}"));
    Viewer::join(&run.url(), "tcp").picture();
    run
}

/// Reports the age of each of 20 seconds' frames as a viewer has decoded it.
fn watch(what: &str, camera: &Camera, url: &str) {
    let (viewer, mut ages) = (Viewer::join(url, "tcp"), Vec::new());
    viewer.picture();
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(20) {
        ages.push(camera.age_ms(&viewer.picture()));
    }
    report(what, ages);
}

fn delay(scratch: &Scratch) {
    let camera = Camera::start("ball", [640, 360]);
    watch("camera to viewer directly, ms", &camera, &camera.url);
    watch("camera to viewer through the program, ms", &camera, &relay(scratch, &camera.url, "").url());
}

fn join(scratch: &Scratch) {
    let camera = Camera::start("ball", [640, 360]);
    let run = relay(scratch, &camera.url, "");
    let first_picture = |attempt: usize| {
        let (started, viewer) = (Instant::now(), Viewer::join(&run.url(), ["tcp", "udp"][attempt % 2]));
        viewer.picture();
        milliseconds(started)
    };
    report("connecting to first picture, ms", (0..20).map(first_picture).collect());
}

fn restart(scratch: &Scratch) {
    // Each restart shows the other clip, so that a repeated picture is not taken for a new one.
    scratch.clip("0.mp4", 2000, "identity");
    scratch.clip("1.mp4", 2000, "videoflip video-direction=horiz");
    let start =
        |clip: u64, port: &str| scratch.run(&format!("{clip}.mp4 --rtsp {port} --draw none --inference-interval 1000"));
    let mut camera = start(0, "0");
    let camera_url = camera.url();
    let run = relay(scratch, &camera_url, "");
    let (viewer, mut waits) = (Viewer::join(&run.url(), "udp"), Vec::new());
    for (round, away_ms) in (1..).zip([0, 1000, 2500, 4000, 5500, 8000, 15_000]) {
        drop(camera);
        let killed = Instant::now();
        viewer.sees(|_| killed.elapsed() >= Duration::from_millis(away_ms));
        let restarted = Instant::now();
        camera = start(round % 2, port(&camera_url));
        viewer.sees(|picture| picture.pixel([40, 120][round as usize % 2], 56)[0] > 180);
        waits.push(milliseconds(restarted));
    }
    report("camera restart to its picture at a viewer that stayed, ms", waits);
}

fn stall(scratch: &Scratch) {
    let camera = Camera::start("snow", [320, 240]);
    let run = relay(scratch, &camera.url, "--bitrate 10000");
    let mut other = Command::new("gst-launch-1.0");
    other.args(["rtspsrc", "protocols=tcp", &format!("location={}", run.url()), "!", "fakesink"]);
    let other = scratch.start(other);
    support::eventually("the other viewer", || other.output().contains("PLAYING").then_some(()));
    watch("delay beside a healthy viewer, ms", &camera, &run.url());
    println!("  {}", resources(&run));
    other.signal(libc::SIGSTOP);
    for _ in 0..2 {
        watch("delay beside a stopped viewer, ms", &camera, &run.url());
        println!("  {}", resources(&run));
    }
    drop(other);
    watch("delay after it has gone, ms", &camera, &run.url());
}

fn churn(scratch: &Scratch) {
    let camera = Camera::start("ball", [320, 240]);
    let run = relay(scratch, &camera.url, "--inference-interval 5");
    let (url, started) = (run.url(), Instant::now());
    let visits = |viewer: usize| {
        let visit = |_| {
            let viewing = Viewer::join(&url, ["tcp", "udp"][viewer % 2]);
            (0..60 + 15 * viewer).for_each(|_| _ = viewing.picture().size());
        };
        (0..).take_while(|_| started.elapsed() < Duration::from_secs(300)).map(visit).count()
    };
    println!("  before: {}", resources(&run));
    let visits: usize = thread::scope(|scope| {
        let viewers: Vec<_> = (0..8).map(|viewer| scope.spawn(move || visits(viewer))).collect();
        for _ in 0..10 {
            thread::sleep(Duration::from_secs(30));
            println!("  {} s: {}", started.elapsed().as_secs(), resources(&run));
        }
        viewers.into_iter().map(|viewer| viewer.join().unwrap()).sum()
    });
    thread::sleep(Duration::from_secs(5));
    println!("  after {visits} visits: {}", resources(&run));
}

/// The CPU time of the children that have ended. Linux counts it in hundredths of a second.
fn children_cpu_ms() -> f64 {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let fields = stat.rsplit_once(')').unwrap().1.split_whitespace();
    fields.skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() * 10.0).sum()
}

fn speed(scratch: &Scratch) {
    const LINE: &str = "-q filesrc location=in.mp4 ! decodebin ! yolov8trt name=y model=model.onnx backend=cpu \
        input-size=160 y.overlay ! queue ! videoconvert ! video/x-raw,format=I420 ! x264enc speed-preset=veryfast \
        bitrate=691 ! mp4mux ! filesink location=out.mp4 y.json ! filesink location=out.jsonl";
    scratch.clip("in.mp4", 600, "videoscale ! video/x-raw,width=640,height=360");
    let plugins = scratch.path("plugins");
    fs::create_dir(&plugins).unwrap();
    let plugin = env::current_exe().unwrap().with_file_name("libgstyolov8trt.so");
    std::os::unix::fs::symlink(plugin, plugins.join("libgstyolov8trt.so")).unwrap();
    let time = |mut command: Command| {
        command.env("GST_PLUGIN_PATH", &plugins).env("GST_REGISTRY", scratch.path("registry"));
        let (started, cpu) = (Instant::now(), children_cpu_ms());
        scratch.start(command).succeeds();
        [milliseconds(started), children_cpu_ms() - cpu]
    };
    let pair = |_| {
        let mut launch = Command::new("gst-launch-1.0");
        launch.args(LINE.split_whitespace());
        [time(scratch.run_command("in.mp4 --output out.mp4 --json out.jsonl --overwrite")), time(launch)]
    };
    // The first pair fills the registry.
    let pairs: Vec<_> = (0..16).map(pair).collect::<Vec<_>>().split_off(1);
    for (kind, name) in ["elapsed", "CPU"].into_iter().enumerate() {
        report(&format!("run, {name} ms"), pairs.iter().map(|[run, _]| run[kind]).collect());
        report(&format!("gst-launch-1.0, {name} ms"), pairs.iter().map(|[_, launch]| launch[kind]).collect());
    }
}

//! The RTSP server, and RTSP cameras. The program itself, serving a file undrawn, is the camera.

use std::fs;
use std::process::Command;

use libtest_mimic::Trial;

use crate::checks::{BOX, assert_finds};
use crate::support::{Picture, Process, Scratch, Viewer, port};
use crate::{has_codecs, has_elements, has_program, trials};

/// Longer than any test waits.
const FRAMES: u32 = 5000;
const CAMERA: &str = "--draw none --inference-interval 1000";

pub fn all() -> Vec<Trial> {
    let can_serve = cfg!(feature = "rtsp") && has_codecs() && has_elements("rtspsrc");
    let mut all = trials!(can_serve =>
        each_input_is_served_at_its_number,
        viewers_get_the_end_of_a_file,
        only_the_right_password_is_let_in,
        an_address_beyond_loopback_needs_a_password,
        a_port_in_use_is_named,
        a_restarted_camera_keeps_its_viewer_and_its_recording,
        a_camera_password_is_used_and_never_shown,
    );
    all.extend(trials!(can_serve && has_program("ffmpeg") => ffmpeg_plays_it_without_complaint));
    all.extend(trials!(can_serve && has_program("gst-launch-1.0") => a_stalled_viewer_holds_up_nobody));
    all
}

fn serve(scratch: &Scratch, flags: &str) -> Process {
    scratch.clip("in.mp4", FRAMES, "identity");
    scratch.run(&format!("in.mp4 --rtsp 0 {flags}"))
}

fn with_login(url: &str, login: &str) -> String {
    url.replace("://", &format!("://{login}@"))
}

fn each_input_is_served_at_its_number(scratch: &Scratch) {
    scratch.clip("wide.mp4", FRAMES, "videobox right=-32");
    let server = serve(scratch, "wide.mp4 --json out.jsonl");
    let url = server.url();
    assert!(url.starts_with("rtsp://127.0.0.1:"), "{url}");
    scratch.await_lines("out.jsonl", 20);
    let address = url.trim_end_matches('0');
    for (number, protocol, width) in [(0, "udp", 160), (0, "tcp", 160), (1, "tcp", 192)] {
        let picture = Viewer::join(&format!("{address}{number}"), protocol).picture();
        assert!(picture.size() == [width, 96] && picture.is_annotated() && picture.is_red(100, 56));
    }
    assert!(Viewer::join(&format!("{address}2"), "tcp").next().is_err());
}

fn viewers_get_the_end_of_a_file(scratch: &Scratch) {
    let server = serve(scratch, "");
    let viewer = Viewer::join(&server.url(), "tcp");
    viewer.picture();
    server.signal(libc::SIGTERM);
    while viewer.next().unwrap().is_some() {}
    server.succeeds();
}

fn ffmpeg_plays_it_without_complaint(scratch: &Scratch) {
    let server = serve(scratch, "");
    for transport in ["udp", "tcp"] {
        let mut ffmpeg = Command::new("ffmpeg");
        ffmpeg.args(["-v", "warning", "-rtsp_transport", transport, "-i", &server.url(), "-frames", "10"]);
        ffmpeg.arg(format!("{transport}.mp4"));
        let errors = scratch.start(ffmpeg).succeeds().errors();
        assert!(!errors.contains("corrupt") && !errors.contains("error"), "{errors}");
        assert!(scratch.frames(&format!("{transport}.mp4")).iter().all(Picture::is_annotated));
    }
}

fn only_the_right_password_is_let_in(scratch: &Scratch) {
    fs::write(scratch.path("password"), "\u{feff}s3cret\r\n").unwrap();
    let server = serve(scratch, "--rtsp-user ann --rtsp-password-file password");
    let url = server.url();
    for refused in [url.clone(), with_login(&url, "ann:wrong"), with_login(&url, "bob:s3cret")] {
        let error = Viewer::join(&refused, "tcp").next().err().expect("it is refused");
        assert!(error.contains("Unauthorized"), "{error}");
    }
    assert!(Viewer::join(&with_login(&url, "ann:s3cret"), "tcp").picture().is_annotated());
}

fn an_address_beyond_loopback_needs_a_password(scratch: &Scratch) {
    fs::write(scratch.path("blank"), "\u{feff}\r\n").unwrap();
    fs::write(scratch.path("password"), "s3cret").unwrap();
    for (flags, words) in [
        ("0.0.0.0:0", "--rtsp-open"),
        ("0 --rtsp-user ann", "needs a password"),
        ("0 --rtsp-password-file password", "needs a user"),
        ("0 --rtsp-user ann --rtsp-password-file blank", "not empty"),
        ("0 --rtsp-user ann --rtsp-password-file absent", "absent"),
        ("0 --rtsp-user ann --rtsp-open", "remove one"),
        ("99999", "8554"),
    ] {
        scratch.run(&format!("in.mp4 --rtsp {flags}")).fails_with(words);
    }
}

fn a_port_in_use_is_named(scratch: &Scratch) {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    scratch.run(&format!("in.mp4 --rtsp {address}")).fails_with(&format!("cannot listen on {address}"));
}

fn a_stalled_viewer_holds_up_nobody(scratch: &Scratch) {
    // Noise, so that the stalled viewer's socket fills.
    let noise =
        "videotestsrc pattern=snow num-buffers=2500 ! video/x-raw,format=I420,width=320,height=240,framerate=25/1";
    scratch.write(
        "in.mp4",
        &format!("{noise} ! x264enc speed-preset=ultrafast bitrate=4000 ! mp4mux ! filesink name=file"),
    );
    let server = scratch.run(&format!("in.mp4 --rtsp 0 --bitrate 20000 {CAMERA}"));
    let mut stalled = Command::new("gst-launch-1.0");
    stalled.args([
        "-v",
        "rtspsrc",
        "protocols=tcp",
        &format!("location={}", server.url()),
        "!",
        "fakesink",
        "silent=false",
    ]);
    let stalled = scratch.start(stalled);
    crate::support::eventually("the first viewer's packets", || stalled.output().contains("chain").then_some(()));
    stalled.signal(libc::SIGSTOP);
    let viewer = Viewer::join(&server.url(), "tcp");
    (0..200).for_each(|_| assert_eq!(viewer.picture().size(), [320, 240]));
    server.signal(libc::SIGTERM);
    server.succeeds();
}

fn a_restarted_camera_keeps_its_viewer_and_its_recording(scratch: &Scratch) {
    scratch.clip(
        "mirrored.mp4",
        FRAMES,
        "videoflip video-direction=horiz ! videoscale ! video/x-raw,width=320,height=192",
    );
    let camera = serve(scratch, CAMERA);
    let camera_url = camera.url();
    let run = scratch.run(&format!("{camera_url} --rtsp 0 --overload block --output out.mp4 --json out.jsonl"));
    let viewer = Viewer::join(&run.url(), "udp");
    viewer.sees(|picture| picture.is_red(40, 56));

    drop(camera);
    run.says("trying again");
    assert!(Viewer::join(&run.url(), "tcp").picture().is_red(40, 56), "a newcomer sees the last picture");
    let _camera = scratch.run(&format!("mirrored.mp4 --rtsp {} {CAMERA}", port(&camera_url)));
    viewer.sees(|picture| picture.is_red(120, 56));

    run.signal(libc::SIGINT);
    run.succeeds();
    let (lines, frames) = (scratch.lines("out.jsonl"), scratch.frames("out.mp4"));
    assert_finds(&lines[0], BOX);
    assert!(lines.is_sorted_by(|earlier, later| earlier["pts"].as_u64() < later["pts"].as_u64()));
    assert_eq!(frames.len(), lines.len());
    assert!(frames[0].is_red(40, 56) && frames[frames.len() - 1].is_red(120, 56));
}

fn a_camera_password_is_used_and_never_shown(scratch: &Scratch) {
    scratch.clip("in.mp4", FRAMES, "identity");
    let mut camera = scratch.run_command(&format!("in.mp4 --rtsp 0 {CAMERA}"));
    camera.env("YOLOV8TRT_RTSP_USER", "ann").env("YOLOV8TRT_RTSP_PASSWORD", "s3cret@/#");
    let camera = scratch.start(camera);
    let [right, wrong] = ["ann:s3cret@/#", "ann:s3cret"].map(|login| with_login(&camera.url(), login));
    let slip = right.replace("://", ":/");
    let mut run = scratch.run_command(&format!("{right} {wrong} {slip} --json out.jsonl"));
    run.env("GST_DEBUG", "3,uridecodebin:6");
    let run = scratch.start(run);
    scratch.await_lines("out.jsonl", 3);
    run.says("Unauthorized");
    run.signal(libc::SIGTERM);
    let errors = run.fails_with("2 of 3 inputs failed").errors();
    assert!(!(errors + &fs::read_to_string(scratch.path("out.jsonl")).unwrap()).contains("s3cret"));
}

//! `run` on videos and pictures.

use std::fs;
use std::process::Command;

use libtest_mimic::Trial;

use crate::checks::{BOX, assert_finds, parse_lines};
use crate::support::{Scratch, scene};
use crate::{has_codecs, has_elements, has_program, trials};

pub fn all() -> Vec<Trial> {
    let videos = trials!(has_codecs() =>
        a_video_with_an_awkward_name_is_annotated,
        properties_reach_the_element,
        a_bad_input_does_not_stop_the_others,
        nothing_is_overwritten_unasked,
        a_failed_run_leaves_earlier_outputs_as_they_were,
        a_signal_leaves_whole_files,
        a_full_disk_is_an_error_and_the_other_output_is_whole,
    );
    let pictures = trials!(has_codecs() && has_elements("jpegenc pngenc") =>
        a_folder_may_mix_sizes_formats_and_bad_files,
        a_photo_is_turned_by_its_exif,
        every_kind_of_picture_gives_the_same,
        a_picture_cut_short_or_too_large_is_refused,
    );
    let probed = trials!(has_codecs() && has_program("ffmpeg") && has_program("ffprobe") =>
        audio_and_timing_are_kept,
        a_rotated_video_plays_upright,
        an_odd_size_in_a_rare_format_is_converted,
        a_file_cut_short_is_reported_and_its_frames_are_kept,
        a_whole_file_is_not_called_short,
        a_bare_stream_is_recorded_whole,
    );
    [videos, pictures, probed].into_iter().flatten().collect()
}

fn a_video_with_an_awkward_name_is_annotated(scratch: &Scratch) {
    let name = "a \"b\" ! c's #1 100% é";
    scratch.clip(&format!("{name}.mp4"), 10, "identity");
    for extension in ["mp4", "mov", "mkv"] {
        let mut run = scratch.run_command(&format!("--output {{name}}-out.{extension} --json -"));
        run.arg(format!("{name}.mp4"));
        let run = scratch.start(run).succeeds();
        let (lines, frames) = (parse_lines(&run.output()), scratch.frames(&format!("{name}-out.{extension}")));
        assert_eq!((lines.len(), frames.len()), (10, 10));
        lines.iter().for_each(|line| assert_finds(line, BOX));
        assert!(frames.iter().all(|frame| frame.is_annotated() && frame.is_red(100, 56)));
        assert!(run.errors().contains("10 frames") && !run.errors().contains("warning"), "{}", run.errors());
    }
}

fn properties_reach_the_element(scratch: &Scratch) {
    scratch.clip("in.mp4", 4, "identity");
    let flags = "--tracker bytetrack --inference-interval 2 --draw none --cuda-device-id -1 --agnostic-nms";
    let run = scratch.run(&format!("{flags} in.mp4 --quiet --json out.jsonl --output out.mp4")).succeeds();
    let lines = scratch.lines("out.jsonl");
    assert!(lines[2]["detections"][0]["track"].is_u64() && lines[1]["inferred"] == false, "{lines:?}");
    assert!(!scratch.frames("out.mp4")[2].is_annotated());
    assert_eq!(run.errors(), "");
}

fn a_bad_input_does_not_stop_the_others(scratch: &Scratch) {
    scratch.clip("a.mp4", 7, "identity");
    scratch.clip("b.mp4", 9, "identity");
    fs::write(scratch.path("text.mp4"), "not a video\n".repeat(9)).unwrap();
    let run = scratch.run("a.mp4 absent.mp4 text.mp4 b.mp4 nonsense://x --json all.jsonl --output {number}.mp4");
    let errors = run.fails_with("3 of 5 inputs failed").errors();
    assert!(["[1] absent.mp4", "[2] text.mp4", "nonsense://"].iter().all(|words| errors.contains(words)), "{errors}");
    let count = |stream| scratch.lines("all.jsonl").iter().filter(|line| line["stream"] == stream).count();
    assert_eq!([count("0"), count("3"), scratch.frames("0.mp4").len(), scratch.frames("3.mp4").len()], [7, 9, 7, 9]);
    assert!(!scratch.path("2.mp4").exists());
}

fn nothing_is_overwritten_unasked(scratch: &Scratch) {
    scratch.clip("in.mp4", 2, "identity");
    let input = fs::read(scratch.path("in.mp4")).unwrap();
    fs::hard_link(scratch.path("in.mp4"), scratch.path("link.mp4")).unwrap();
    fs::write(scratch.path("old.mp4"), "old").unwrap();
    for (flags, words) in [
        ("--output ./in.mp4 --overwrite", "is an input"),
        ("--output link.mp4 --overwrite", "is an input"),
        ("--json model.onnx --overwrite", "is an input"),
        ("--output old.mp4", "--overwrite"),
        ("--json old.mp4", "--overwrite"),
        ("--output new.mp4 --json ./new.mp4", "written twice"),
        ("in.mp4 --output new.mp4", "{number}"),
        ("--output absent/new.mp4", "absent"),
        ("--output new.gif", ".mkv"),
        ("--output new.jpg", "is a video"),
    ] {
        scratch.run(&format!("in.mp4 {flags}")).fails_with(words);
    }
    assert_eq!([input, b"old".into()], ["in.mp4", "old.mp4"].map(|name| fs::read(scratch.path(name)).unwrap()));
    assert!(!scratch.path("new.mp4").exists());
    scratch.run("in.mp4 --output old.mp4 --overwrite").succeeds();
    assert_eq!(scratch.frames("old.mp4").len(), 2);
}

fn a_failed_run_leaves_earlier_outputs_as_they_were(scratch: &Scratch) {
    let names = ["text.mp4", "old.mp4", "old.jsonl"];
    names.iter().for_each(|name| fs::write(scratch.path(name), "old").unwrap());
    scratch.run("text.mp4 --output old.mp4 --json old.jsonl --overwrite").fails_with("text.mp4");
    assert!(names.iter().all(|name| fs::read(scratch.path(name)).unwrap() == b"old"));
}

fn a_signal_leaves_whole_files(scratch: &Scratch) {
    const FRAMES: u32 = 10_000;
    scratch.clip("long.mp4", FRAMES, "identity");
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let (json, video) = (format!("{signal}.jsonl"), format!("{signal}.mp4"));
        let run = scratch.run(&format!("long.mp4 --json {json} --output {video}"));
        scratch.await_lines(&json, 10);
        // Twice, as `timeout` sends it.
        run.signal(signal);
        std::thread::yield_now();
        run.signal(signal);
        run.succeeds();
        let lines = scratch.lines(&json).len();
        assert!(lines < FRAMES as usize);
        assert_eq!(scratch.frames(&video).len(), lines);
    }
}

fn a_full_disk_is_an_error_and_the_other_output_is_whole(scratch: &Scratch) {
    scratch.clip("in.mp4", 100, "identity");
    std::os::unix::fs::symlink("/dev/full", scratch.path("full.mp4")).unwrap();
    scratch.run("in.mp4 --output full.mp4 --json out.jsonl").fails_with("No space left");
    assert!(!scratch.lines("out.jsonl").is_empty());
    scratch.run("in.mp4 --json /dev/full --output out.mp4").fails_with("No space left");
    assert!(!scratch.path("out.mp4").exists() || !scratch.frames("out.mp4").is_empty());
}

fn a_folder_may_mix_sizes_formats_and_bad_files(scratch: &Scratch) {
    ["in", "out"].iter().for_each(|folder| fs::create_dir(scratch.path(folder)).unwrap());
    let odd = "videoconvert ! video/x-raw,format=RGB ! videobox right=-1 bottom=-41 ! pngenc";
    scratch.write("in/p2.png", &format!("{} ! {odd} ! filesink name=file", scene(1)));
    scratch.write("in/p10.JPG", &format!("{} ! jpegenc quality=98 ! filesink name=file", scene(1)));
    ["in/p3.jpg", "in/notes.txt", "in/._p2.png"].iter().for_each(|name| fs::write(scratch.path(name), "x").unwrap());

    scratch.run("in --output out/{name}.png --json out.jsonl").fails_with("p3.jpg").fails_with("1 of 3 pictures");
    let lines = scratch.lines("out.jsonl");
    assert_eq!(lines.iter().map(|line| &line["file"]).collect::<Vec<_>>(), ["in/p2.png", "in/p10.JPG"]);
    lines.iter().for_each(|line| assert_finds(line, BOX));
    assert_eq!(["out/p2.png", "out/p10.png"].map(|name| scratch.frames(name)[0].size()), [[161, 137], [160, 96]]);

    fs::remove_file(scratch.path("in/p3.jpg")).unwrap();
    scratch.run("in --output out.mp4").succeeds();
    assert_eq!(scratch.frames("out.mp4").iter().map(|frame| frame.size()).collect::<Vec<_>>(), [[162, 138]; 2]);
}

fn a_photo_is_turned_by_its_exif(scratch: &Scratch) {
    const TURN_RIGHT: &[u8] =
        b"\xff\xe1\0\x22Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    scratch.write("in.jpg", &format!("{} ! jpegenc quality=98 ! filesink name=file", scene(1)));
    let plain = fs::read(scratch.path("in.jpg")).unwrap();
    fs::write(scratch.path("in.jpg"), [&plain[..2], TURN_RIGHT, &plain[2..]].concat()).unwrap();
    scratch.run("in.jpg --output out.jpg --json out.jsonl").succeeds();
    assert_finds(&scratch.lines("out.jsonl")[0], BOX);
    let picture = &scratch.frames("out.jpg")[0];
    assert!(picture.size() == [96, 160] && picture.is_red(72, 100), "{:?}", picture.size());
}

fn every_kind_of_picture_gives_the_same(scratch: &Scratch) {
    fs::create_dir(scratch.path("in")).unwrap();
    scratch.write("first.png", &format!("{} ! videoconvert ! pngenc ! filesink name=file", scene(1)));
    let picture = image::open(scratch.path("first.png")).unwrap();
    let plain = picture.to_rgb8();
    ["a.bmp", "b.tiff", "c.webp"].iter().for_each(|name| plain.save(scratch.path(&format!("in/{name}"))).unwrap());
    picture.to_rgb16().save(scratch.path("in/deep.png")).unwrap();
    // A picture is known by its content.
    fs::copy(scratch.path("first.png"), scratch.path("in/renamed.jfif")).unwrap();
    scratch.run("in --json out.jsonl").succeeds();
    let lines = scratch.lines("out.jsonl");
    assert_finds(&lines[0], BOX);
    assert!(lines.len() == 5 && lines.iter().all(|line| line["detections"] == lines[0]["detections"]), "{lines:?}");
}

fn a_picture_cut_short_or_too_large_is_refused(scratch: &Scratch) {
    let noise = image::RgbImage::from_fn(256, 256, |x, y| [(x * y) as u8; 3].into());
    noise.save(scratch.path("in.jpg")).unwrap();
    let whole = fs::read(scratch.path("in.jpg")).unwrap();
    fs::write(scratch.path("in.jpg"), &whole[..whole.len() / 2]).unwrap();
    scratch.run("in.jpg").fails_with("cut short");
    image::RgbImage::from_pixel(64, 64, [128; 3].into()).save(scratch.path("grey.jpg")).unwrap();
    scratch.run("grey.jpg").succeeds();
    image::RgbImage::new(16_385, 1).save(scratch.path("wide.png")).unwrap();
    scratch.run("wide.png").fails_with("16384");
}

fn ffmpeg(scratch: &Scratch, program: &str, words: &str) -> String {
    let mut command = Command::new(program);
    command.args(["-v", "error"]).args(words.split_whitespace());
    scratch.start(command).succeeds().output()
}

fn audio_and_timing_are_kept(scratch: &Scratch) {
    scratch.clip("silent.mp4", 75, "identity");
    let uneven = "-i silent.mp4 -f lavfi -i sine=d=3 -vf select=mod(n\\,5) -vsync vfr";
    ffmpeg(scratch, "ffmpeg", &format!("{uneven} -c:a aac copied.mp4"));
    ffmpeg(scratch, "ffmpeg", &format!("{uneven} -c:a pcm_s16le converted.mkv"));
    scratch.run("copied.mp4 converted.mkv --output {name}-out.mp4").succeeds();

    let times = |name: &str| -> Vec<f64> {
        let words = format!("-select_streams v -show_entries frame=pts_time -of default=nw=1:nk=1 {name}");
        ffmpeg(scratch, "ffprobe", &words).lines().map(|time| time.parse().unwrap()).collect()
    };
    let (before, after) = (times("copied.mp4"), times("copied-out.mp4"));
    assert!(after.len() == 60 && before.iter().zip(&after).all(|(a, b)| (a - b).abs() < 0.002), "{before:?} {after:?}");
    let audio_bytes = |name: &str| {
        ffmpeg(scratch, "ffmpeg", &format!("-i {name} -vn -ar 8000 -f u8 {name}.raw"));
        fs::metadata(scratch.path(&format!("{name}.raw"))).unwrap().len()
    };
    assert!(["copied-out.mp4", "converted-out.mp4"].map(audio_bytes).iter().all(|bytes| bytes.abs_diff(24_000) < 800));
}

fn a_rotated_video_plays_upright(scratch: &Scratch) {
    scratch.clip("in.mp4", 5, "identity");
    // The track header's matrix, as a phone that is held upright writes it.
    let mut file = fs::read(scratch.path("in.mp4")).unwrap();
    let matrix = file.windows(4).rposition(|name| name == b"tkhd").unwrap() + 44;
    file[matrix..matrix + 20].copy_from_slice(&[0, 1 << 16, 0, -1 << 16, 0].map(i32::to_be_bytes).concat());
    fs::write(scratch.path("in.mp4"), file).unwrap();

    scratch.run("in.mp4 --output out.mp4 --json out.jsonl").succeeds();
    assert_finds(&scratch.lines("out.jsonl")[0], BOX);
    ffmpeg(scratch, "ffmpeg", "-i out.mp4 shown.mp4");
    let frames = scratch.frames("shown.mp4");
    assert!(frames.len() == 5 && frames.iter().all(|frame| frame.size() == [96, 160] && frame.is_red(72, 100)));
}

fn an_odd_size_in_a_rare_format_is_converted(scratch: &Scratch) {
    scratch.clip("plain.mp4", 5, "identity");
    ffmpeg(scratch, "ffmpeg", "-i plain.mp4 -s 161x97 -c:v ffv1 -pix_fmt yuv422p10le in.mkv");
    scratch.run("in.mkv --output out.mp4 --json out.jsonl").succeeds();
    assert_finds(&scratch.lines("out.jsonl")[0], BOX);
    let format = ffmpeg(scratch, "ffprobe", "-show_entries stream=width,height,pix_fmt,nb_frames -of csv out.mp4");
    assert_eq!(format.trim(), "stream,162,98,yuv420p,5");
}

fn a_file_cut_short_is_reported_and_its_frames_are_kept(scratch: &Scratch) {
    scratch.clip("plain.mp4", 200, "identity");
    ffmpeg(scratch, "ffmpeg", "-i plain.mp4 -c:v mjpeg -movflags faststart in.mov");
    let whole = fs::read(scratch.path("in.mov")).unwrap();
    fs::write(scratch.path("in.mov"), &whole[..whole.len() / 2]).unwrap();
    let mut run = scratch.run("in.mov --output out.mp4 --json out.jsonl");
    run.wait();
    assert!(["cut short", "corrupt"].iter().any(|words| run.errors().contains(words)), "{}", run.errors());
    assert_eq!(scratch.frames("out.mp4").len(), scratch.lines("out.jsonl").len());
}

fn a_whole_file_is_not_called_short(scratch: &Scratch) {
    scratch.clip("plain.mp4", 25, "identity");
    // qtdemux drops a video track that is under a fifth of its file.
    ffmpeg(scratch, "ffmpeg", "-i plain.mp4 -f lavfi -i sine=d=4 -c:v copy -c:a aac long-audio.mp4");
    ffmpeg(scratch, "ffmpeg", "-i plain.mp4 -f lavfi -i sine=d=60 -c:v copy -c:a aac long-audio.mkv");
    ffmpeg(scratch, "ffmpeg", "-r 0.2 -i plain.mp4 -frames:v 3 -c:v mjpeg slides.mov");
    ffmpeg(scratch, "ffmpeg", "-i plain.mp4 -c copy -output_ts_offset 3600 late.mkv");
    for line in ["late.mkv", "long-audio.mp4", "long-audio.mkv", "long-audio.mp4 --output out.mp4", "slides.mov"] {
        let run = scratch.run(line).succeeds();
        assert!(!run.errors().contains("cut short"), "{line}: {}", run.errors());
    }
}

fn a_bare_stream_is_recorded_whole(scratch: &Scratch) {
    scratch.clip("plain.mp4", 6, "identity");
    ffmpeg(scratch, "ffmpeg", "-i plain.mp4 -c:v mjpeg untimed.mjpeg");
    let parts = [25, 30].map(|rate| {
        ffmpeg(scratch, "ffmpeg", &format!("-r {rate} -i plain.mp4 -frames:v 3 {rate}.h264"));
        fs::read(scratch.path(&format!("{rate}.h264"))).unwrap()
    });
    fs::write(scratch.path("two-rates.h264"), parts.concat()).unwrap();
    for (input, output) in [("untimed.mjpeg", "a.mp4"), ("untimed.mjpeg", "b.mkv"), ("two-rates.h264", "c.mkv")] {
        scratch.run(&format!("{input} --output {output}")).succeeds();
        assert_eq!(scratch.frames(output).len(), 6, "{output}");
    }
}

//! Runs the program in a scratch folder, and watches what it serves. The benchmark uses this too.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use gst::prelude::*;
use gst_video::{VideoFrame, VideoFrameExt, VideoInfo};

const PATIENCE: Duration = Duration::from_secs(60);

/// The first thing that `look` finds.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A folder that has the built-in model as `model.onnx`.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        scratch.start(scratch.program(&["sample-model", "model.onnx"])).succeeds();
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn program(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_yolov8trt"));
        command.args(args).env_remove("YOLOV8TRT_RTSP_USER").env_remove("YOLOV8TRT_RTSP_PASSWORD");
        command.env("G_DEBUG", "fatal-criticals");
        command
    }

    /// `run` with the built-in model at a small size. `words` are split at spaces.
    pub fn run_command(&self, words: &str) -> Command {
        let mut command = self.program(&["run", "--model", "model.onnx", "--backend", "cpu", "--input-size", "160"]);
        command.args(words.split_whitespace());
        command
    }

    pub fn run(&self, words: &str) -> Process {
        self.start(self.run_command(words))
    }

    pub fn start(&self, mut command: Command) -> Process {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let number = STARTED.fetch_add(1, Ordering::Relaxed);
        let [output, errors] = ["out", "err"].map(|stream| self.path(&format!(".{number}.{stream}")));
        command.stdin(Stdio::null()).stdout(File::create(&output).unwrap()).stderr(File::create(&errors).unwrap());
        Process { child: command.current_dir(&self.0).spawn().unwrap(), output, errors }
    }

    /// Runs a pipeline to its end, with a file of this folder as the location of its element `file`.
    pub fn write(&self, name: &str, description: &str) {
        let pipeline =
            Playing::new(description, |bin| bin.by_name("file").unwrap().set_property("location", self.path(name)));
        let ends = [gst::MessageType::Eos, gst::MessageType::Error];
        let end = pipeline.0.bus().unwrap().timed_pop_filtered(gst::ClockTime::try_from(PATIENCE).unwrap(), &ends);
        assert!(end.as_ref().is_some_and(|end| end.type_() == gst::MessageType::Eos), "{end:?}");
    }

    /// An MP4 at 25 frames/s with an 80x48 red rectangle at 32,16 in a black 160x96 frame. `filter` may change that.
    pub fn clip(&self, name: &str, frames: u32, filter: &str) {
        let encode = "x264enc speed-preset=ultrafast ! h264parse ! mp4mux ! filesink name=file";
        self.write(name, &format!("{} ! {filter} ! {encode}", scene(frames)));
    }
}

pub fn scene(frames: u32) -> String {
    format!(
        "videotestsrc pattern=red num-buffers={frames} ! video/x-raw,format=I420,width=80,height=48,framerate=25/1 ! \
         videobox left=-32 top=-16 right=-48 bottom=-32 ! video/x-raw,format=I420"
    )
}

/// It is killed when dropped.
pub struct Process {
    pub child: Child,
    output: PathBuf,
    errors: PathBuf,
}

impl Process {
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output).unwrap()).into()
    }

    pub fn errors(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.errors).unwrap()).into()
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: this takes no pointers, and the id is of our own child.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("a process to end", || self.child.try_wait().unwrap())
    }

    #[track_caller]
    pub fn succeeds(mut self) -> Self {
        assert!(self.wait().success(), "{}", self.errors());
        self
    }

    /// Where input 0 is served.
    #[track_caller]
    pub fn url(&self) -> String {
        eventually("the server", || Some(self.errors().split_once("is served at ")?.1.split_once('\n')?.0.into()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only for a process that has ended.
        let _ = (self.child.kill(), self.child.wait());
    }
}

pub fn port(url: &str) -> &str {
    url.rsplit_once(':').unwrap().1.split_once('/').unwrap().0
}

/// A pipeline that is stopped when dropped.
pub struct Playing(gst::Bin);

impl Playing {
    fn new(description: &str, configure: impl FnOnce(&gst::Bin)) -> Self {
        let bin = gst::parse::launch(description).unwrap().downcast().unwrap();
        configure(&bin);
        // A failure is on the bus too.
        let _ = bin.set_state(gst::State::Playing);
        Self(bin)
    }
}

impl Drop for Playing {
    fn drop(&mut self) {
        self.0.set_state(gst::State::Null).unwrap();
    }
}

/// A frame in RGB.
pub struct Picture(VideoFrame<gst_video::video_frame::Readable>);

impl Picture {
    pub fn size(&self) -> [u32; 2] {
        [self.0.width(), self.0.height()]
    }

    pub fn pixel(&self, x: u32, y: u32) -> [u8; 3] {
        let at = (y * self.0.plane_stride()[0] as u32 + x * 3) as usize;
        self.0.plane_data(0).unwrap()[at..at + 3].try_into().unwrap()
    }
}

/// Decodes a file or a stream.
pub struct Viewer {
    pipeline: Playing,
    sink: gst_app::AppSink,
}

impl Viewer {
    /// `source` is a description of elements, of which `source` is given the location.
    pub fn of(source: &str, location: &str) -> Self {
        let decode = "decodebin ! videoconvert ! video/x-raw,format=RGB ! appsink name=sink sync=false max-buffers=4";
        let pipeline = Playing::new(&format!("{source} ! {decode}"), |bin| {
            bin.by_name("source").unwrap().set_property("location", location);
        });
        Self { sink: pipeline.0.by_name("sink").and_downcast().unwrap(), pipeline }
    }

    /// `protocol` is `tcp` or `udp`.
    pub fn join(url: &str, protocol: &str) -> Self {
        Self::of(&format!("rtspsrc name=source latency=0 protocols={protocol} ! application/x-rtp,media=video"), url)
    }

    /// The next frame, `None` at the end, or the pipeline's error.
    #[track_caller]
    pub fn next(&self) -> Result<Option<Picture>, String> {
        eventually("a frame", || {
            if let Some(sample) = self.sink.try_pull_sample(gst::ClockTime::from_mseconds(200)) {
                let format = VideoInfo::from_caps(sample.caps()?).unwrap();
                return Some(Ok(Some(Picture(
                    VideoFrame::from_buffer_readable(sample.buffer_owned()?, &format).ok()?,
                ))));
            }
            let message = self.pipeline.0.bus()?.pop_filtered(&[gst::MessageType::Error, gst::MessageType::Eos])?;
            let gst::MessageView::Error(failure) = message.view() else { return Some(Ok(None)) };
            Some(Err(format!("{}: {:?}", failure.error(), failure.debug())))
        })
    }

    #[track_caller]
    pub fn picture(&self) -> Picture {
        self.next().unwrap().expect("the stream goes on")
    }

    /// Waits for a frame that passes a test.
    #[track_caller]
    pub fn sees(&self, test: impl Fn(&Picture) -> bool) {
        let started = Instant::now();
        while !test(&self.picture()) {
            assert!(started.elapsed() < PATIENCE, "the awaited picture never came");
        }
    }
}

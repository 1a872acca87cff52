//! An RTSP camera that writes the time into each frame, as black and white squares along the bottom,
//! where no label is drawn.

use std::time::Instant;

use gst_rtsp_server::prelude::*;
use gst_rtsp_server::{RTSPMediaFactory, RTSPServer};

use crate::support::Picture;

const BITS: usize = 20;
const SQUARE: usize = 16;

pub struct Camera {
    pub url: String,
    started: Instant,
    main_loop: glib::MainLoop,
}

impl Camera {
    /// 30 frames/s of a `videotestsrc` pattern, and sound.
    pub fn start(pattern: &str, [width, height]: [usize; 2]) -> Self {
        let (factory, started) = (RTSPMediaFactory::new(), Instant::now());
        factory.set_launch(&format!(
            "videotestsrc name=sensor is-live=true pattern={pattern} foreground-color={} ! \
             video/x-raw,format=I420,width={width},height={height},framerate=30/1 ! \
             x264enc tune=zerolatency speed-preset=ultrafast key-int-max=30 bitrate=4000 ! rtph264pay name=pay0 \
             audiotestsrc is-live=true samplesperbuffer=160 ! alawenc ! rtppcmapay name=pay1",
            if pattern == "ball" { "0xffff0000" } else { "0xffffffff" }
        ));
        factory.connect_media_configure(move |_, media| {
            let sensor = media.element().downcast::<gst::Bin>().unwrap().by_name("sensor").unwrap();
            sensor.static_pad("src").unwrap().add_probe(gst::PadProbeType::BUFFER, move |_, info| {
                let (time, mut pixels) =
                    (started.elapsed().as_millis(), info.buffer_mut().unwrap().make_mut().map_writable().unwrap());
                for row in pixels.chunks_mut(width).take(height).skip(height - SQUARE) {
                    for (bit, square) in row.chunks_mut(SQUARE).take(BITS).enumerate() {
                        square.fill(if time >> bit & 1 == 1 { 235 } else { 16 });
                    }
                }
                gst::PadProbeReturn::Ok
            });
        });
        let (server, context) = (RTSPServer::new(), glib::MainContext::new());
        server.set_address("127.0.0.1");
        server.set_service("0");
        server.mount_points().unwrap().add_factory("/0", factory);
        server.attach(Some(&context)).unwrap();
        let main_loop = glib::MainLoop::new(Some(&context), false);
        let serving = main_loop.clone();
        std::thread::spawn(move || serving.run());
        Self { url: format!("rtsp://127.0.0.1:{}/0", server.bound_port()), started, main_loop }
    }

    /// How long ago a picture was taken.
    pub fn age_ms(&self, picture: &Picture) -> f64 {
        let is_set = |bit: &usize| {
            picture.pixel((bit * SQUARE + SQUARE / 2) as u32, picture.size()[1] - SQUARE as u32 / 2)[1] > 128
        };
        let taken: u32 = (0..BITS).filter(is_set).map(|bit| 1 << bit).sum();
        self.started.elapsed().as_secs_f64() * 1000.0 - f64::from(taken)
    }
}

impl Drop for Camera {
    fn drop(&mut self) {
        self.main_loop.quit();
    }
}

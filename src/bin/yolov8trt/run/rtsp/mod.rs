//! The RTSP server. Each viewer gets a small pipeline that only packs the shared H.264 into RTP.

mod access;
mod broadcast;

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gst_rtsp_server::gst_rtsp::{RTSPAuthMethod, RTSPLowerTrans};
use gst_rtsp_server::prelude::*;
use gst_rtsp_server::{RTSPAuth, RTSPMediaFactory, RTSPMountPoints, RTSPServer, RTSPToken, gio};
use parking_lot::Mutex;

use self::access::Access;
use self::broadcast::Broadcast;
use super::RtspArgs;
use super::console::Console;
use super::input::Input;
use super::video::Audience;
use crate::elements::{is_installed, sink_into, sink_pad};

/// Each keyframe has its parameter sets already. The payloader would repeat them between slices, which ffmpeg misreads.
const VIEWER_PIPELINE: &str = "appsrc name=frames is-live=true format=time min-latency=0 max-bytes=0 ! \
    rtph264pay name=pay0 pt=96 aggregate-mode=zero-latency";
const ROLE: &str = "viewer";
const TEND_EVERY: Duration = Duration::from_millis(250);
/// Time for the last frames and the goodbye to reach the viewers.
const FAREWELL: Duration = Duration::from_millis(500);

/// Starts the server, which runs until the program ends, and gives each good input its viewers.
pub fn serve(
    address: &str,
    args: &RtspArgs,
    inputs: &[Input],
    console: &Console,
) -> Result<Vec<Option<Box<dyn Audience>>>> {
    let server = Server::start(address, args)?;
    let mount = |input: &Input| {
        let mount = server.mount(input.number);
        console.tell(&format!("{} is served at rtsp://{}{}", input.label, server.address, mount.path));
        Box::new(mount) as _
    };
    Ok(inputs.iter().map(|input| input.source.is_ok().then(|| mount(input))).collect())
}

struct Server {
    mounts: RTSPMountPoints,
    address: SocketAddr,
}

impl Server {
    fn start(address: &str, args: &RtspArgs) -> Result<Self> {
        let Access { mut address, login } = Access::new(address, args)?;
        ensure!(
            is_installed("rtph264pay"),
            "the RTSP server needs GStreamer's RTP plugins (gstreamer1.0-plugins-good)"
        );
        let server = RTSPServer::new();
        server.set_address(&address.ip().to_string());
        server.set_service(&address.port().to_string());
        server.set_backlog(128);
        server.set_auth(login.map(|[user, password]| auth(&user, &password)).as_ref());
        // A thread for each viewer, since one that waits for an input's first frame blocks its thread.
        server.thread_pool().context("the server has no threads")?.set_max_threads(-1);
        let listener = server.create_source(gio::Cancellable::NONE);
        listener.with_context(|| format!("cannot listen on {address}"))?.attach(None);
        address.set_port(server.bound_port().try_into()?);

        // This frees the viewers that vanished without a word.
        let sessions = server.session_pool().context("the server has no sessions")?;
        glib::timeout_add_seconds(2, move || {
            sessions.cleanup();
            glib::ControlFlow::Continue
        });
        thread::Builder::new().name("rtsp".into()).spawn(|| glib::MainLoop::new(None, false).run())?;
        Ok(Self { mounts: server.mount_points().context("the server has no mount points")?, address })
    }

    fn mount(&self, number: usize) -> Mount {
        let (factory, broadcast) = (RTSPMediaFactory::new(), Arc::new(Mutex::new(Broadcast::default())));
        factory.set_launch(VIEWER_PIPELINE);
        factory.set_protocols(RTSPLowerTrans::UDP | RTSPLowerTrans::TCP);
        let rights = gst::Structure::builder(ROLE)
            .field(gst_rtsp_server::RTSP_PERM_MEDIA_FACTORY_ACCESS, true)
            .field(gst_rtsp_server::RTSP_PERM_MEDIA_FACTORY_CONSTRUCT, true);
        factory.add_role_from_structure(&rights.build());
        let joined = broadcast.clone();
        factory.connect_media_configure(move |_, media| {
            let source = media.element().downcast::<gst::Bin>().ok().and_then(|bin| bin.by_name("frames"));
            source.and_downcast().inspect(|source| joined.lock().join(source));
        });
        let tended = Arc::downgrade(&broadcast);
        glib::timeout_add(TEND_EVERY, move || {
            tended.upgrade().map(|broadcast| broadcast.lock().tend()).is_some().into()
        });
        let path = format!("/{number}");
        self.mounts.add_factory(&path, factory);
        Mount { mounts: self.mounts.clone(), path, broadcast }
    }
}

/// Digest only: basic authentication would send the password in the clear.
fn auth(user: &str, password: &str) -> RTSPAuth {
    let auth = RTSPAuth::new();
    let token = RTSPToken::builder().field(gst_rtsp_server::RTSP_TOKEN_MEDIA_FACTORY_ROLE, ROLE).build();
    auth.set_realm(Some("yolov8trt"));
    auth.set_supported_methods(RTSPAuthMethod::Digest);
    auth.add_digest(user, password, &token);
    auth
}

/// One input's place on the server.
struct Mount {
    mounts: RTSPMountPoints,
    path: String,
    broadcast: Arc<Mutex<Broadcast>>,
}

impl Audience for Mount {
    fn sink(&self) -> Result<gst::Element> {
        let broadcast = self.broadcast.clone();
        let sink = sink_into(move |sink, sample, frame| {
            let wants_keyframe = broadcast.lock().send(sample, frame);
            if wants_keyframe {
                sink_pad(sink).push_event(gst_video::UpstreamForceKeyUnitEvent::builder().all_headers(true).build());
            }
            Ok(())
        })?;
        let caps = gst::Caps::builder("video/x-h264").field("stream-format", "byte-stream").field("alignment", "au");
        sink.set_property("caps", caps.build());
        Ok(sink)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        self.mounts.remove_factory(&self.path);
        let had_viewers = self.broadcast.lock().end();
        if had_viewers {
            thread::sleep(FAREWELL);
        }
    }
}

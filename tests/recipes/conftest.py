"""Stand-ins for models, files and cameras. scripts/test puts the plugin and the program on the paths."""

import threading
from collections.abc import Iterator
from pathlib import Path

import gi
import pytest
from support import COLOURS, FRAMES, ball, record, run

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

AWKWARD_NAME = """it's a "name" ! 100%d \\ é"""


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    path = tmp_path / AWKWARD_NAME
    path.mkdir()
    return path


@pytest.fixture
def model(folder: Path) -> Path:
    run("yolov8trt", "sample-model", folder / "model.onnx")
    return folder / "model.onnx"


@pytest.fixture
def video(folder: Path) -> Path:
    return record(ball("red", f"num-buffers={FRAMES}") + " ! x264enc ! matroskamux", folder / "red.mkv")


@pytest.fixture(scope="session")
def cameras() -> Iterator[dict[str, str]]:
    """The address of a loopback RTSP camera, with sound, for each colour of ball."""
    Gst.init([])
    server = GstRtspServer.RTSPServer(address="127.0.0.1", service="0")
    for colour in COLOURS:
        factory = GstRtspServer.RTSPMediaFactory()
        picture = ball(colour, "is-live=true") + " ! x264enc tune=zerolatency key-int-max=5 ! rtph264pay name=pay0"
        factory.set_launch(f"( {picture} audiotestsrc is-live=true ! alawenc ! rtppcmapay name=pay1 )")
        server.get_mount_points().add_factory(f"/{colour}", factory)
    server.attach(None)
    loop = GLib.MainLoop()
    threading.Thread(target=loop.run, daemon=True).start()
    yield {colour: f"rtsp://127.0.0.1:{server.get_bound_port()}/{colour}" for colour in COLOURS}
    loop.quit()

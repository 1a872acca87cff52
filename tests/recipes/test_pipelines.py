"""Runs each recipe of pipelines/."""

import socket
import time
from pathlib import Path

import pytest
from support import (
    FRAMES,
    ROOT,
    attempt,
    ball,
    interrupt,
    is_annotated,
    labels,
    parse,
    pictures,
    read_until_seen,
    record,
    run,
    running,
)

RECIPES = ROOT / "pipelines"


def screen(path: Path) -> str:
    """A VIDEO_SINK that records what would be shown."""
    return f"jpegenc ! matroskamux ! filesink location={path}"


@pytest.mark.parametrize("recipe", ["file", "images", "v4l2", "rtsp", "mosaic", "json-tcp"])
def test_usage(recipe: str) -> None:
    outcome = attempt(RECIPES / f"{recipe}.sh")
    assert outcome.returncode == 1
    assert "usage:" in outcome.stderr


def test_the_plugin_lists_its_elements() -> None:
    assert {"yolov8trt:", "yolov8overlay:"} <= set(run("gst-inspect-1.0", "yolov8trt", "--plugin").split())


def test_file(model: Path, video: Path, folder: Path) -> None:
    frames = parse(run(RECIPES / "file.sh", model, video, folder / "out.mp4", PROPERTIES="tracker=bytetrack"))
    assert [labels(frame) for frame in frames] == [["red"]] * FRAMES
    assert "track" in frames[0]["detections"][0]
    assert [is_annotated(picture) for picture in pictures(folder / "out.mp4")] == [True] * FRAMES
    assert not any(is_annotated(picture) for picture in pictures(video))


def test_file_overwrites_nothing(model: Path, video: Path) -> None:
    before = video.read_bytes()
    outcome = attempt(RECIPES / "file.sh", model, video, video)
    assert outcome.returncode == 1
    assert "exists" in outcome.stderr
    assert video.read_bytes() == before


@pytest.fixture
def images(folder: Path) -> list[Path]:
    kinds = [("a b.jpg", "blue", (320, 240)), ("c.JPEG", "red", (240, 400)), ("d.jpg", "green", (640, 360))]
    return [record(ball(colour, "num-buffers=1", size) + " ! jpegenc", folder / name) for name, colour, size in kinds]


def test_images(model: Path, images: list[Path], folder: Path, tmp_path: Path) -> None:
    frames = parse(run(RECIPES / "images.sh", model, folder, tmp_path / "out"))
    assert [labels(frame) for frame in frames] == [["blue"], ["red"], ["green"]]
    for image, frame in zip(images, frames, strict=True):
        [picture] = pictures(tmp_path / "out" / image.name)
        assert len(picture) == frame["width"] * frame["height"] * 3
        assert is_annotated(picture)


def test_a_turned_photo_is_not_read_sideways(model: Path, images: list[Path], folder: Path) -> None:
    turn_right = b"\xff\xe1\0\x22Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0"
    plain = images[1].read_bytes()
    images[1].write_bytes(plain[:2] + turn_right + plain[2:])
    outcome = attempt(RECIPES / "images.sh", model, folder, folder / "out")
    assert outcome.returncode == 1
    assert "EXIF" in outcome.stderr


def test_a_broken_image_misnames_nothing(model: Path, images: list[Path], folder: Path) -> None:
    images[1].write_text("not a picture")
    assert attempt(RECIPES / "images.sh", model, folder, folder / "out").returncode != 0
    assert not (folder / "out").exists()


@pytest.mark.parametrize("encoding", ["videoconvert ! video/x-raw,format=YUY2", "jpegenc"])
def test_v4l2(model: Path, tmp_path: Path, encoding: str) -> None:
    shown, source = tmp_path / "shown.mkv", f"{ball('green', 'is-live=true')} ! {encoding}"
    with running(RECIPES / "v4l2.sh", model, "unused", CAMERA_SOURCE=source, VIDEO_SINK=screen(shown)) as recipe:
        read_until_seen(recipe.stdout, {"y": "green"})
        interrupt(recipe)
    assert is_annotated(pictures(shown)[-1])


def test_v4l2_names_a_missing_device(model: Path, tmp_path: Path) -> None:
    outcome = attempt(RECIPES / "v4l2.sh", model, tmp_path / "video9", VIDEO_SINK="fakesink")
    assert outcome.returncode != 0
    assert str(tmp_path / "video9") in outcome.stderr


def test_rtsp(model: Path, cameras: dict[str, str], tmp_path: Path) -> None:
    shown = tmp_path / "shown.mkv"
    with running(RECIPES / "rtsp.sh", model, cameras["blue"], VIDEO_SINK=screen(shown)) as recipe:
        read_until_seen(recipe.stdout, {"y": "blue"})
        interrupt(recipe)
    assert is_annotated(pictures(shown)[-1])


def test_mosaic_of_cameras(model: Path, cameras: dict[str, str]) -> None:
    with running(RECIPES / "mosaic.sh", model, *cameras.values(), VIDEO_SINK="fakesink") as recipe:
        read_until_seen(recipe.stdout, {f"camera{number}": colour for number, colour in enumerate(cameras)})
        interrupt(recipe)


def test_mosaic_draws_in_each_tile(model: Path, folder: Path, tmp_path: Path) -> None:
    shown = tmp_path / "shown.mkv"
    clip = record(ball("red", "num-buffers=2", (640, 360)) + " ! x264enc ! matroskamux", folder / "tile.mkv")
    frames = parse(run(RECIPES / "mosaic.sh", model, *[clip.as_uri()] * 3, VIDEO_SINK=screen(shown)))
    assert sorted(frame["stream"] for frame in frames) == sorted(["camera0", "camera1", "camera2"] * 2)
    picture = pictures(shown)[0]
    assert len(picture) == 1280 * 720 * 3
    half_rows = [picture[start : start + 640 * 3] for start in range(0, len(picture), 640 * 3)]
    tiles = [b"".join(half_rows[first : first + 719 : 2]) for first in (0, 1, 720, 721)]
    assert [is_annotated(tile) for tile in tiles] == [True, True, True, False]


def test_json_to_a_tcp_client(model: Path, cameras: dict[str, str]) -> None:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = spare.getsockname()
    with running(RECIPES / "json-tcp.sh", model, cameras["red"], str(address[1])) as recipe, socket.socket() as client:
        while client.connect_ex(address) != 0:
            assert recipe.poll() is None
            time.sleep(0.1)
        read_until_seen(client.makefile(), {"y": "red"})
        interrupt(recipe)

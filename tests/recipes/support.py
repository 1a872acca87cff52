"""Runs commands, and makes and inspects the pictures that they work on."""

import json
import os
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

ROOT = Path(__file__).resolve().parents[2]
# Only ends a test that hangs.
PATIENCE = 120
FRAMES = 10
COLOURS = {"red": "0xffff0000", "green": "0xff00ff00", "blue": "0xff0000ff"}
BALL_SIZE = 40

Json = dict[str, Any]


def ball(colour: str, options: str = "", size: tuple[int, int] = (320, 240)) -> str:
    caps = f"video/x-raw,format=I420,width={size[0]},height={size[1]},framerate=10/1"
    return f"videotestsrc pattern=ball foreground-color={COLOURS[colour]} {options} ! {caps}"


def record(description: str, path: Path) -> Path:
    with path.open("wb") as file:
        subprocess.run(["gst-launch-1.0", "-q", *description.split(), "!", "fdsink"], stdout=file, check=True)
    return path


def attempt(*command: str | Path, **variables: str) -> subprocess.CompletedProcess[str]:
    environment = os.environ | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE, check=False)


def run(*command: str | Path, **variables: str) -> str:
    outcome = attempt(*command, **variables)
    assert outcome.returncode == 0, outcome.stderr
    return outcome.stdout


@contextmanager
def running(*command: str | Path, **variables: str) -> Iterator[subprocess.Popen[str]]:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=os.environ | variables, stdin=pipe, stdout=pipe, text=True, bufsize=1) as child:
        watchdog = threading.Timer(PATIENCE, child.kill)
        watchdog.start()
        try:
            yield child
        finally:
            watchdog.cancel()
            child.kill()


def interrupt(child: subprocess.Popen[str]) -> None:
    child.send_signal(signal.SIGINT)
    child.stdout.read()
    assert child.wait() == 0


def parse(lines: str) -> list[Json]:
    return [json.loads(line) for line in lines.splitlines()]


def labels(frame: Json) -> list[str]:
    return [found["label"] for found in frame["detections"]]


def read_until_seen(lines: IO[str], wanted: dict[str, str]) -> list[Json]:
    """Reads frames until each of these streams has shown its colour in several. A live source may skip many."""
    frames = []
    for line in lines:
        frames.append(json.loads(line))
        seen = [(frame["stream"], labels(frame)) for frame in frames]
        if all(seen.count((stream, [colour])) >= 3 for stream, colour in wanted.items()):
            return frames
    raise AssertionError(f"the output ended before {wanted}: {frames[-3:]}")


def pictures(path: Path) -> list[bytes]:
    """Each frame of a video or image, as RGB."""
    probe = ["ffprobe", "-v", "error", "-select_streams", "v", "-show_entries", "stream=width,height", "-of", "json"]
    [stream] = json.loads(run(*probe, path))["streams"]
    decode = ["ffmpeg", "-v", "error", "-i", path, "-vsync", "passthrough", "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
    pixels = subprocess.run(decode, stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout
    size = stream["width"] * stream["height"] * 3
    return [pixels[start : start + size] for start in range(0, len(pixels), size)]


def is_annotated(picture: bytes) -> bool:
    """Whether more is lit than one ball on its dark ground could account for."""
    lit = sum(max(pixel) > 96 for pixel in zip(picture[0::3], picture[1::3], picture[2::3], strict=True))
    return lit > BALL_SIZE**2

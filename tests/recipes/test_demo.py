"""Runs the demo's job, with a stand-in for curl in place of the network."""

import os
import re
import shutil
from pathlib import Path

import pytest
from support import FRAMES, ROOT, Json, attempt, ball, labels, parse, pictures, record

CURL = """#!/bin/sh
while [ "$1" != --output ]; do shift; done
exec install -D "$SERVED/${3##*/}" "$2"
"""


def demo(served: Path, *video: Path, model: str = "") -> tuple[list[Json], str]:
    """Its frames and its remarks, where only the files in `served` can be downloaded."""
    home = served.parent
    (home / "curl").write_text(CURL)
    (home / "curl").chmod(0o755)
    variables = {"PATH": f"{home}:{os.environ['PATH']}", "SERVED": str(served), "XDG_CACHE_HOME": str(home)}
    outcome = attempt(ROOT / "scripts/lib/demo-job", served / "output", *video, MODEL=model, **variables)
    assert outcome.returncode == 0, outcome.stderr
    paths = dict(re.findall(r"^(Annotated video|JSON): (.*)$", outcome.stdout, re.MULTILINE))
    frames = parse(Path(paths["JSON"]).read_text())
    assert len(pictures(Path(paths["Annotated video"]))) == len(frames) > 0
    return frames, outcome.stderr


def test_with_no_network(folder: Path) -> None:
    frames, remarks = demo(folder)
    assert "no network" in remarks
    assert {tuple(sorted(labels(frame))) for frame in frames} == {("blue", "blue", "green", "green", "red", "red")}


def test_with_downloads(folder: Path, model: Path) -> None:
    shutil.copy(model, folder / "yolov8n.onnx")
    record(ball("blue", "num-buffers=1") + " ! jpegenc", folder / "bus.jpg")
    frames, remarks = demo(folder)
    assert "no network" not in remarks
    assert all(labels(frame) == ["blue"] for frame in frames)


def test_with_a_model_and_a_video(folder: Path, model: Path, video: Path) -> None:
    frames, remarks = demo(folder, video, model=str(model))
    assert "Downloading" not in remarks
    assert [labels(frame) for frame in frames] == [["red"]] * FRAMES


@pytest.mark.parametrize(("arguments", "model"), [(["absent.mp4"], ""), ([], "absent.onnx")])
def test_a_missing_file_is_named(arguments: list[str], model: str) -> None:
    outcome = attempt(ROOT / "scripts/demo", *arguments, MODEL=model)
    assert outcome.returncode == 1
    assert "absent" in outcome.stderr

"""Runs each program of examples/."""

import os
import shutil
from pathlib import Path

import pytest
from support import BALL_SIZE, FRAMES, ROOT, attempt, parse, read_until_seen, run, running


def rust_example(name: str) -> Path:
    return Path(shutil.which("yolov8trt")).parent / "examples" / name


@pytest.fixture(scope="module", params=["rust", "c", "python"])
def detections(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    if request.param == "rust":
        return rust_example("detections")
    if request.param == "python":
        return ROOT / "examples/detections.py"
    program = tmp_path_factory.mktemp("c") / "detections"
    flags = run("pkg-config", "--cflags", "--libs", "gstreamer-video-1.0").split()
    run("cc", "-Wall", "-Wextra", "-Werror", ROOT / "examples/detections.c", "-o", program, *flags)
    return program


def test_boxes(detections: Path, model: Path, video: Path) -> None:
    lines = [line.split() for line in run(detections, model, video.as_uri()).splitlines()]
    assert [line[0] for line in lines] == ["red"] * FRAMES
    for line in lines:
        left, top, right, bottom = map(int, line[3:])
        assert [right - left, bottom - top] == pytest.approx([BALL_SIZE] * 2, abs=5)


@pytest.mark.skipif("YOLOV8TRT_MODELS" not in os.environ, reason="needs the test data")
def test_keypoints(detections: Path) -> None:
    data, model = Path(os.environ["YOLOV8TRT_DATA"]), Path(os.environ["YOLOV8TRT_MODELS"], "yolov8n-pose.onnx")
    references = parse((data / "reference/yolov8n-pose.rect.jsonl").read_text())
    [people] = [frame["detections"] for frame in references if frame["image"] == "zidane.jpg"]
    lines = [line.split() for line in run(detections, model, (data / "images/zidane.jpg").as_uri()).splitlines()]
    assert [line[0] for line in lines] == ["person", *["keypoint"] * 17] * len(people)
    noses = sorted([float(value) for value in line[1:3]] for line in lines[1::18])
    for nose, reference in zip(noses, sorted(person["keypoints"][0][:2] for person in people), strict=True):
        assert nose == pytest.approx(reference, abs=8)


def test_a_missing_model_is_named(detections: Path, video: Path, tmp_path: Path) -> None:
    outcome = attempt(detections, tmp_path / "absent.onnx", video.as_uri())
    assert outcome.returncode == 1
    assert "absent.onnx" in outcome.stderr


def test_cameras_come_and_go(model: Path, cameras: dict[str, str], tmp_path: Path) -> None:
    with running(rust_example("cameras"), model) as example:
        example.stdin.write(f"add door {cameras['red']}\n")
        read_until_seen(example.stdout, {"door": "red"})

        example.stdin.write(f"add broken {(tmp_path / 'absent.mp4').as_uri()}\nadd yard {cameras['green']}\n")
        read_until_seen(example.stdout, {"yard": "green"})
        read_until_seen(example.stdout, {"door": "red"})

        example.stdin.write(f"remove door\nadd gate {cameras['blue']}\n")
        read_until_seen(example.stdout, {"gate": "blue"})
        frames = read_until_seen(example.stdout, {"yard": "green", "gate": "blue"})
        assert {frame["stream"] for frame in frames} == {"yard", "gate"}

        example.stdin.close()
        example.stdout.read()
        assert example.wait() == 0

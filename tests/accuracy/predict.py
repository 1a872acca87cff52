#!/usr/bin/env python3
"""Runs the COCO images and the tracking clip through the element, and writes its JSON for score.py.

Needs no Python package: only gst-launch-1.0 and libjpeg's djpeg on PATH, GStreamer's pnm plugin, and this plugin on
GST_PLUGIN_PATH.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from runs import CLIP, COCO_MODELS, TRACKING, coco_images


def quoted(path: Path) -> str:
    """gst-launch escapes quotes and backslashes as JSON does."""
    return json.dumps(str(path), ensure_ascii=False)


def detect(source: list[str], properties: list[str], output: Path) -> None:
    print(f"Writing {output}", flush=True)
    detector = ["yolov8trt", "name=y", *properties, "y.json", "!", "filesink", f"location={quoted(output)}"]
    if subprocess.run(["gst-launch-1.0", "-q", *source, "!", *detector], check=False).returncode != 0:
        sys.exit(f"The pipeline for {output} failed")


def detect_in_images(images: list[Path], properties: list[str], output: Path) -> None:
    with tempfile.TemporaryDirectory() as numbered:
        # djpeg gives the pixels that the reference saw. jpegdec halves their chroma, which costs up to 0.009 of mAP.
        for number, image in enumerate(images):
            subprocess.run(["djpeg", "-outfile", Path(numbered, f"{number}.ppm"), image], check=True)
        location = quoted(Path(numbered, "%d.ppm"))
        source = ["multifilesrc", f"location={location}", "caps=image/x-portable-pixmap", "!", "pnmdec"]
        detect(source, [*properties, "conf-threshold=0.001", "letterbox=square"], output)


def track_people(clip: Path, interval: int, properties: list[str], output: Path) -> None:
    source = ["filesrc", f"location={quoted(clip)}", "!", "decodebin"]
    detect(source, [*properties, "tracker=bytetrack", "classes=person", f"inference-interval={interval}"], output)


def main() -> None:
    names = [*COCO_MODELS, *TRACKING]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds coco/ and video/")
    parser.add_argument("models", type=Path, help="the folder of .onnx files")
    parser.add_argument("output", type=Path, help="the folder to write")
    parser.add_argument("--backend", required=True, choices=["cpu", "tensorrt"])
    parser.add_argument("--precision", default="fp16", choices=["fp16", "fp32"])
    parser.add_argument("--only", nargs="+", default=names, choices=names, help="the runs to make (default: all)")
    arguments = parser.parse_args()

    if set(arguments.only) & set(COCO_MODELS) and not shutil.which("djpeg"):
        sys.exit("djpeg was not found; install libjpeg-turbo-progs")
    arguments.output.mkdir(parents=True, exist_ok=True)
    for name in arguments.only:
        model = arguments.models / f"{'yolov8n' if name in TRACKING else name}.onnx"
        properties = [f"model={quoted(model)}", f"backend={arguments.backend}", f"precision={arguments.precision}"]
        output = arguments.output / f"{name}.jsonl"
        if name in TRACKING:
            track_people(arguments.data / f"video/{CLIP}-1080p.mp4", TRACKING[name], properties, output)
        else:
            detect_in_images(coco_images(arguments.data), properties, output)


if __name__ == "__main__":
    main()

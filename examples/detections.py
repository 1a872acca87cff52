#!/usr/bin/python3
"""Reads detections and keypoints from the JSON that the element posts on the bus.

scripts/env examples/detections.py yolov8n-pose.onnx file:///path/to/video.mp4
"""

import json
import sys

import gi

gi.require_version("Gst", "1.0")
from gi.repository import Gst  # noqa: E402


def print_detections(line: str) -> None:
    for found in json.loads(line)["detections"]:
        left, top, right, bottom = found["box"]
        print(f"{found['label']} {found['score']:.2f} box {left:.0f} {top:.0f} {right:.0f} {bottom:.0f}")
        for x, y, visibility in found.get("keypoints", []):
            print(f"  keypoint {x:.0f} {y:.0f} {visibility:.2f}")


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit("usage: detections.py MODEL URI")
    Gst.init([])
    pipeline = Gst.parse_launch("uridecodebin name=source ! yolov8trt name=detector post-messages=true ! fakesink")
    pipeline.get_by_name("detector").set_property("model", sys.argv[1])
    pipeline.get_by_name("source").set_property("uri", sys.argv[2])

    pipeline.set_state(Gst.State.PLAYING)
    try:
        while (message := pipeline.get_bus().timed_pop(Gst.CLOCK_TIME_NONE)).type != Gst.MessageType.EOS:
            if message.type == Gst.MessageType.ERROR:
                sys.exit(message.parse_error()[0].message)
            if message.has_name("yolov8trt"):
                print_detections(message.get_structure().get_string("json"))
    finally:
        pipeline.set_state(Gst.State.NULL)


if __name__ == "__main__":
    main()

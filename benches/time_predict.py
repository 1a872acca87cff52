"""Times Ultralytics' `predict` on the GPU, on the frames that the speed benchmark uses. See docs/performance.md.

Usage: python3 time_predict.py MODEL.pt CLIP.mp4
"""

import sys
import time

import cv2
from ultralytics import YOLO


def main() -> None:
    model, clip = YOLO(sys.argv[1]), cv2.VideoCapture(sys.argv[2])
    frames = [clip.read()[1] for _ in range(256)][::4]
    for batch in (1, 32):
        batches = [frames[first : first + batch] for first in range(0, len(frames), batch)]
        seconds = []
        for _ in range(3):
            start = time.perf_counter()
            for pictures in batches:
                model.predict(pictures, quantize=16, device=0, verbose=False)
            seconds.append(time.perf_counter() - start)
        print(f"| Ultralytics `predict` in batches of {batch} | {len(frames) / min(seconds):.0f} frames/s | |")


if __name__ == "__main__":
    main()

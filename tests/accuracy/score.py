#!/usr/bin/env python3
"""Scores a folder that predict.py wrote, prints each figure beside its target, and fails on a miss."""

import argparse
import contextlib
import io
import json
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import motmetrics
import numpy
import pycocotools.mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from runs import CLIP, COCO_MODELS, TRACKING, coco_images

Json = dict[str, Any]

MAP_TOLERANCE = {"bbox": 0.003, "keypoints": 0.005, "segm": 0.005}
ULTRALYTICS_BYTETRACK = {"mota": 0.410, "idf1": 0.439}
SHARE_KEPT_WITH_INTERVAL = 0.9
MATCHING_IOU = 0.5


@dataclass
class Figure:
    name: str
    value: float
    target: str
    is_met: bool


def read_frames(path: Path, count: int) -> list[Json]:
    frames = [json.loads(line) for line in path.read_text().splitlines()]
    if len(frames) != count:
        sys.exit(f"{path} has {len(frames)} frames, and should have {count}")
    return frames


def corner_and_size(box: list[float]) -> list[float]:
    left, top, right, bottom = box
    return [left, top, right - left, bottom - top]


def coco_shape(found: Json, kind: str) -> Json:
    if kind == "keypoints":
        return {"keypoints": [value for point in found["keypoints"] for value in point]}
    if kind == "segm":
        return {"segmentation": found["mask"]}
    return {"bbox": corner_and_size(found["box"])}


def mean_average_precision(annotations: Path, frames: dict[int, Json], kind: str) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(str(annotations))
        categories = sorted(truth.getCatIds())
        results = [
            {"image_id": image, "category_id": categories[found["class"]], "score": found["score"]}
            | coco_shape(found, kind)
            for image, frame in frames.items()
            for found in frame["detections"]
        ]
        evaluation = COCOeval(truth, truth.loadRes(results), kind)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return float(evaluation.stats[0])


def coco_figures(data: Path, predictions: Path, model: str) -> Iterator[Figure]:
    references = json.loads((data / "reference/map.json").read_text())[model]
    annotations = data / "coco" / ("person_keypoints.json" if "keypoints" in references else "instances.json")
    images = [int(image.stem) for image in coco_images(data)]
    frames = dict(zip(images, read_frames(predictions / f"{model}.jsonl", len(images)), strict=True))
    for kind, reference in references.items():
        value = mean_average_precision(annotations, frames, kind)
        target, tolerance = reference["mAP50_95"], MAP_TOLERANCE[kind]
        yield Figure(f"{model} {kind} mAP", value, f"{target:.4f} +- {tolerance}", abs(value - target) <= tolerance)


def tracking_scores(data: Path, path: Path) -> dict[str, float]:
    # MOT15 rows: frame from 1, id, left, top, width, height.
    truth = numpy.loadtxt(data / f"video/{CLIP}-gt.txt", delimiter=",")
    accumulator = motmetrics.MOTAccumulator(auto_id=True)
    for number, frame in enumerate(read_frames(path, int(truth[:, 0].max())), start=1):
        people = truth[truth[:, 0] == number]
        tracked = [found for found in frame["detections"] if "track" in found]
        boxes = [corner_and_size(found["box"]) for found in tracked]
        # motmetrics' own iou_matrix does not run on NumPy 2.
        overlaps = numpy.asarray(pycocotools.mask.iou(people[:, 2:6].tolist(), boxes, [0] * len(boxes)))
        distances = numpy.where(overlaps >= MATCHING_IOU, 1 - overlaps, numpy.nan)
        accumulator.update(people[:, 1], [found["track"] for found in tracked], distances)
    summary = motmetrics.metrics.create().compute(accumulator, list(ULTRALYTICS_BYTETRACK), return_dataframe=False)
    return {metric: float(summary[metric]) for metric in ULTRALYTICS_BYTETRACK}


def tracking_figures(data: Path, predictions: Path) -> Iterator[Figure]:
    scores = {name: tracking_scores(data, predictions / f"{name}.jsonl") for name in TRACKING}
    for name, interval in TRACKING.items():
        for metric, value in scores[name].items():
            own_share = SHARE_KEPT_WITH_INTERVAL * scores["tracking"][metric]
            least = ULTRALYTICS_BYTETRACK[metric] if interval == 1 else own_share
            yield Figure(f"{name} {metric.upper()}", value, f">= {least:.4f}", value >= least)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds coco/, video/ and reference/")
    parser.add_argument("predictions", type=Path, help="the folder that predict.py wrote")
    arguments = parser.parse_args()

    figures = [figure for model in COCO_MODELS for figure in coco_figures(arguments.data, arguments.predictions, model)]
    figures += tracking_figures(arguments.data, arguments.predictions)
    for figure in figures:
        print(f"{figure.name:28} {figure.value:.4f}  target {figure.target:16} {'ok' if figure.is_met else 'MISSED'}")
    outcomes = Counter(figure.is_met for figure in figures)
    print(f"{outcomes[True]} passed, {outcomes[False]} failed")
    sys.exit(1 if outcomes[False] else 0)


if __name__ == "__main__":
    main()

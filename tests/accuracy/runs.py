"""The runs that predict.py makes and score.py judges. Each is a file NAME.jsonl, one line a frame."""

from pathlib import Path

COCO_MODELS = ("yolov8n", "yolo11n", "yolo26n", "yolov8n-pose", "yolov8n-seg")
# Each tracking run's inference-interval.
TRACKING = {"tracking": 1, "tracking-interval-3": 3}
CLIP = "adl-rundle-6"


def coco_images(data: Path) -> list[Path]:
    """The images, in the order of their lines."""
    return sorted((data / "coco/images").glob("*.jpg"))

"""The kinds of answer.

Positions are in the photo's pixels, or in the model's own units if no input is a photo.
"""

from collections.abc import Sequence
from typing import NamedTuple

from nncli.model import Array


class Detection(NamedTuple):
    class_index: int
    label: str  # "" where there is none
    score: float
    box: tuple[float, ...]  # left, top, right and bottom


class Detections(NamedTuple):
    outputs: tuple[str, ...]
    found: list[Detection]  # the best first
    below: int  # how many more score less than `min_score`
    min_score: float
    columns: tuple[str, ...]  # what the model's own columns were read as
    yolo_layout: str | None = None  # if they were decoded from raw predictions


class Segment(NamedTuple):
    class_index: int
    label: str
    share: float  # the fraction of the mask's pixels that have this class


class Mask(NamedTuple):
    outputs: tuple[str]
    classes: Array  # [height, width]
    segments: list[Segment]  # the largest first
    has_scores_last: bool = False  # whether the output's last axis holds a score for each class


class Keypoint(NamedTuple):
    label: str
    x: float
    y: float
    score: float | None


class Keypoints(NamedTuple):
    outputs: tuple[str]
    points: list[Keypoint]
    min_score: float


class ImageOutput(NamedTuple):
    outputs: tuple[str]
    pixels: Array  # [height, width, channel] in uint8
    black: float  # the output's values that became 0 and 255
    white: float


Answer = Detections | Mask | Keypoints | ImageOutput


def label_of(labels: Sequence[str], index: int) -> str:
    return labels[index] if 0 <= index < len(labels) else ""


def name_of(item: Detection | Segment) -> str:
    return item.label or f"class {item.class_index}"


def in_a_line(answer: Answer) -> str:
    """Describes an answer in one line, for a cell of a data set's summary."""
    match answer:
        case Detections():
            return "; ".join(f"{name_of(each)} {each.score:.2f}" for each in answer.found)
        case Mask():
            return "; ".join(f"{name_of(each)} {each.share:.1%}" for each in answer.segments[:10])
        case Keypoints():
            sure = sum(p.score is None or p.score >= answer.min_score for p in answer.points)
            return f"{sure} of {len(answer.points)} keypoints"
    return ""

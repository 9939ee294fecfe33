"""What describes YOLO's decoding. Every run needs this, and few need the decoding itself."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import NamedTuple

from nncli.errors import BadData

OUTPUTS = ("boxes", "classes", "scores", "count")
LAYOUTS = ("v5", "v8")
# Ultralytics' defaults.
MIN_SCORE = 0.25
MAX_OVERLAP = {"v5": 0.45, "v8": 0.7}
MAX_DETECTIONS = 300
CANDIDATES = 3000  # the best boxes, which alone compete; about ten predict each object


class Head(NamedTuple):
    """How an output holds each box's centre x and y, width, height and scores."""

    layout: str  # "v5" has an objectness before the classes' scores, and "v8" has none
    box_axis: int  # 1 or 2, along which the boxes lie
    classes: int
    extent: tuple[int, int]  # the input's width and height, in the units of the boxes


@dataclass(frozen=True)
class YoloOptions:
    """None stands for what the model shows, or for Ultralytics' default."""

    layout: str | None = None
    min_score: float | None = None
    max_overlap: float | None = None
    max_detections: int | None = None

    def __post_init__(self) -> None:
        score, overlap, most = self.min_score, self.max_overlap, self.max_detections
        if self.layout not in (None, *LAYOUTS):
            raise BadData(f"YOLO's layout is {self.layout!r}, but must be v5 or v8")
        if not (score is None or (isinstance(score, Real) and 0 <= score < 1)):
            raise BadData(f"the least score is {score!r}, but must be from 0 to below 1")
        if not (overlap is None or (isinstance(overlap, Real) and 0 < overlap <= 1)):
            raise BadData(f"the largest overlap is {overlap!r}, but must be above 0, up to 1")
        if not (most is None or (isinstance(most, Integral) and 0 < most <= CANDIDATES)):
            raise BadData(f"the largest count is {most!r}, but must be from 1 to {CANDIDATES:,}")

    @property
    def least_score(self) -> float:
        return MIN_SCORE if self.min_score is None else float(self.min_score)

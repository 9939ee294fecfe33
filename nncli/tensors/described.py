"""What metadata can say about one input or output."""

from typing import NamedTuple


class BoxFormat(NamedTuple):
    order: tuple[int, ...] = (0, 1, 2, 3)  # the columns of the two x, y pairs, x first
    anchor: str = "corners"  # or, followed by a width and height, "upper left" or "centre"
    in_pixels: bool | None = None  # otherwise in fractions of the input; None if it is not known


SSD_BOXES = BoxFormat((1, 0, 3, 2), in_pixels=False)


class TensorMetadata(NamedTuple):
    role: str = ""  # the metadata's own name for the tensor, such as "score"
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    sample_rate: int | None = None
    labels: tuple[str, ...] = ()
    boxes: BoxFormat | None = None
    min_score: float | None = None
    is_letterboxed: bool = False  # an image input was trained with bars

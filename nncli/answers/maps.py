"""Outputs that have a value for each pixel: masks and images."""

from collections.abc import Sequence

import numpy as np

from nncli.answers.kinds import ImageOutput, Mask, Segment, label_of
from nncli.model import Array

IMAGE_CHANNELS = (1, 3, 4)
_USUAL_RANGES = ((0, 1), (-1, 1), (0, 255))
_OVERSHOOT = 0.1  # networks that make images often exceed their range by about this fraction


def as_map(array: Array) -> Array | None:
    """Reshapes the array to [height, width, channel], or gives None if it is not one such map.

    The channels are the first or the last axis: whichever leaves a square, or else the shorter.
    """
    shape = array.shape[1:] if array.ndim in (3, 4) and array.shape[0] == 1 else array.shape
    if len(shape) not in (2, 3) or not array.size or array.dtype.kind not in "biuf":
        return None
    found = np.atleast_3d(array.reshape(shape))
    if len(shape) == 3 and _has_channels_first(shape):
        found = found.transpose(1, 2, 0)
    return found if min(found.shape[:2]) > 1 else None


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    first, middle, last = shape
    if (first == middle) != (middle == last):  # a square map may have more classes than rows
        return middle == last
    return first < last


def read_mask(name: str, values: Array, labels: Sequence[str]) -> Mask:
    """Makes a mask from class indexes, a score for each class, or one score for the foreground."""
    if values.shape[-1] > 1:
        classes = values.argmax(axis=-1)
    elif values.dtype.kind != "f" or (
        values.min() >= 0 and 1 < values.max() < 2**31 and (values == np.rint(values)).all()
    ):
        classes = values[..., 0].astype(np.int64)
    else:
        are_logits = values.min() < 0 or values.max() > 1
        classes = (values[..., 0] > (0 if are_logits else 0.5)).astype(np.int64)
        labels = labels if len(labels) > 1 else ["background", *(labels or ["foreground"])]
    indexes, counts = (found.tolist() for found in np.unique(classes, return_counts=True))
    segments = [
        Segment(index, label_of(labels, index), count / classes.size)
        for index, count in zip(indexes, counts, strict=True)
    ]
    return Mask((name,), classes, sorted(segments, key=lambda segment: -segment.share))


def read_image(name: str, stored: Array) -> ImageOutput:
    """Scales an output to 8-bit pixels. An 8-bit or 16-bit type's range is black to white."""
    if stored.dtype.kind in "iu" and stored.dtype.itemsize <= 2:
        black, white = float(np.iinfo(stored.dtype).min), float(np.iinfo(stored.dtype).max)
    else:
        black, white = _value_range(stored.astype(np.float64))
    scaled = (np.nan_to_num(stored.astype(np.float32)).clip(black, white) - black) / (white - black)
    return ImageOutput((name,), np.rint(scaled * 255).astype(np.uint8), black, white)


def _value_range(values: Array) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    low, high = np.percentile(finite, [1, 99]) if finite.size else (0, 0)
    for black, white in _USUAL_RANGES:
        slack = _OVERSHOOT * (white - black)
        is_dim = white == 255 and high < slack  # such as a depth map in metres
        if black - slack <= low and high <= white + slack and not is_dim:
            return black, white
    return float(finite.min()), float(max(finite.max(), finite.min() + 1))

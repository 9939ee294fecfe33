"""Outputs that have a value for each pixel: masks and images."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nncli.answers.clues import ImageInput
from nncli.answers.kinds import ImageOutput, Mask, Segment, label_of
from nncli.errors import BadData
from nncli.model import Array
from nncli.tensors import ImageLayout
from nncli.tensors.media import Photo

Views = dict[ImageLayout, Array]

IMAGE_CHANNELS = (1, 3, 4)
SMALLEST_SIDE = 8  # of a mask or an image that the user has not named as one
_LONGEST_PICTURE = 4  # in units of its shorter side
_ROUGHER = 2
_USUAL_RANGES = ((0, 1), (-1, 1), (0, 255))
_OVERSHOOT = 0.1  # networks that make images often exceed their range by about this fraction


def views(array: Array) -> Views:
    """The array as [height, width, channel], in each layout in which it is one such map."""
    shape = array.shape[1:] if array.ndim in (3, 4) and array.shape[0] == 1 else array.shape
    if len(shape) not in (2, 3) or not array.size or array.dtype.kind not in "biuf":
        return {}
    stored = np.atleast_3d(array.reshape(shape))
    found = {ImageLayout.NHWC: stored, ImageLayout.NCHW: stored.transpose(1, 2, 0)}
    return {layout: view for layout, view in found.items() if min(view.shape[:2]) > 1}


def image_layout(name: str, found: Views, image: ImageInput | None) -> ImageLayout:
    return _choose(name, found, _sums_to_one, partial(_is_proportional, image))


def mask_layout(
    name: str, found: Views, image: ImageInput | None, has_labels: Callable[[Array], bool]
) -> ImageLayout:
    return _choose(name, found, has_labels, _sums_to_one, partial(_has_two_signs, found, image))


def _choose(name: str, found: Views, *clues: Callable[[Array], bool]) -> ImageLayout:
    """The one layout that is left by each clue that fits any."""
    left = set(found)
    for clue in clues if len(left) > 1 else ():
        left &= {layout for layout, view in found.items() if clue(view)} or left
    if len(left) != 1:
        last, first = (view.shape[-1] for view in found.values())
        raise BadData(
            f'output "{name}" could have {first:,} channels first, or {last:,} channels last',
            "add --output-layout nchw or --output-layout nhwc",
        )
    return left.pop()


def _sums_to_one(view: Array) -> bool:
    return bool(view.min() >= 0 and np.allclose(view.sum(axis=-1, dtype=float), 1, atol=0.05))


def _has_two_signs(found: Views, image: ImageInput | None, view: Array) -> bool:
    """Each of these signs of a mask's layout can mislead, so one is not enough."""
    (other,) = (each for each in found.values() if each is not view)
    is_like_input = image and image.channels_first == (view is found[ImageLayout.NCHW])
    signs = (
        _is_proportional(image, view) and not _is_proportional(image, other),
        _roughness(view) > _ROUGHER * _roughness(other),  # classes differ more than pixels do
        is_like_input,
    )
    return sum(map(bool, signs)) >= 2


def _roughness(view: Array) -> float:
    """The mean square step from one channel to the next."""
    with np.errstate(all="ignore"):
        return float(np.square(np.diff(view.astype(np.float32))).mean())


def _is_proportional(image: ImageInput | None, view: Array) -> bool:
    """Whether the map has the input's proportions, but for the rounding of its sides."""
    if image is None:
        return False
    (width, height), (rows, columns) = image.size, view.shape[:2]
    rounding = 1 if width == height else max(width, height)
    return bool(abs(rows * width - columns * height) < rounding)


def looks_like_a_picture(view: Array, has_channel_axis: bool, image: ImageInput | None) -> bool:
    """Tells a picture from a table, such as a detector's predictions, and from a grid of boxes."""
    rows, columns, channels = view.shape
    is_proportional = _is_proportional(image, view)
    if image and is_proportional and columns >= image.size[0]:
        return True
    if min(rows, columns) < SMALLEST_SIDE or (image and channels == 4):
        return False
    if image and not has_channel_axis:
        stride = round(image.size[0] / columns) or 1
        return is_proportional and abs(image.size[0] / stride - columns) <= 1
    return is_proportional or max(rows, columns) <= _LONGEST_PICTURE * min(rows, columns)


def read_mask(name: str, values: Array, labels: Sequence[str], photo: Photo | None = None) -> Mask:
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
    shown = _without_bars(classes, photo) if photo else classes
    indexes, counts = (found.tolist() for found in np.unique(shown, return_counts=True))
    segments = [
        Segment(index, label_of(labels, index), count / shown.size)
        for index, count in zip(indexes, counts, strict=True)
    ]
    return Mask((name,), classes, sorted(segments, key=lambda segment: -segment.share))


def _without_bars(classes: Array, photo: Photo) -> Array:
    """The part of a mask that lies on the photo, which is at least one of its pixels."""
    scale = np.divide(classes.shape[::-1], photo.seen[2:])
    edges = (np.array([(0, 0), photo.image.size]) - photo.seen[:2]) * scale
    left, top = np.rint(edges[0]).astype(int).clip(0, np.subtract(classes.shape[::-1], 1))
    right, bottom = np.rint(edges[1]).astype(int)
    return classes[top : max(bottom, top + 1), left : max(right, left + 1)]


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

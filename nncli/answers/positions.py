"""Where x, y pairs lie in the model's input, and in the photo."""

import numpy as np

from nncli.answers.clues import ImageInput
from nncli.model import Array
from nncli.tensors.media import Photo

# If the units are not stated, a position above this means that they are pixels.
_LARGEST_FRACTION = 2
_OVERHANG = 0.1  # how far a model that does not clip its positions may pass the input's edge


def are_pixels(points: Array) -> bool:
    return bool((points > _LARGEST_FRACTION).any())


def lie_inside(points: Array, image: ImageInput | None, overhang: float = _OVERHANG) -> bool:
    size = (image.size if image else np.inf) if are_pixels(points) else 1
    return bool((abs(points / size - 0.5) <= 0.5 + overhang).all())


def orders_inside(pairs: Array, image: ImageInput | None) -> set[str]:
    """The orders, of "xy" and "yx", in which the pairs lie inside the input."""
    readings = {"xy": pairs, "yx": pairs[..., ::-1]}
    return {order for order, points in readings.items() if lie_inside(points, image)}


def in_photo(points: Array, in_pixels: bool, photo: Photo | None) -> Array:
    """Undoes the resizing, and any cropping or bars."""
    if photo is None:
        return points
    fractions = points / photo.input_size if in_pixels else points
    return np.asarray(fractions * photo.seen[2:] + photo.seen[:2])

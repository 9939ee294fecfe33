"""Weights that are small whole numbers times a power of two, as in a mask's or a Sobel filter.

Their sums over masks and whole numbers are exact in float32, in any order, and a model may rely on
that. So nothing may be folded into them or transform them. Trained weights are not like this.
"""

import numpy as np

from nncli.model import Array

BITS = 12
SAMPLE = 32  # so many weights are enough to rule out trained ones


def dyadic_rows(rows: Array) -> Array:
    """Whether each row's weights are multiples of one power of two, by at most `BITS` bits."""
    found = _are_multiples(rows[:, :SAMPLE])
    found[found] = _are_multiples(rows[found])
    return found


def is_dyadic(weights: Array) -> bool:
    return bool(_are_multiples(weights.flat[:SAMPLE]) and _are_multiples(weights.reshape(-1)))


def _are_multiples(rows: Array) -> Array:
    with np.errstate(all="ignore"):  # weights may be infinite or NaN
        _, exponents = np.frexp(np.abs(rows).max(-1, keepdims=True, initial=0))
        steps = np.ldexp(rows, BITS - exponents)
        return np.asarray((steps == np.rint(steps)).all(-1))

"""The product whose weights stay in a few bits each, and the layout of those weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nncli.compiler.ir.layers import Computation
from nncli.compiler.ir.views import View
from nncli.model import Array

PANEL = 32
"""The channels whose weights lie together: whole vectors on every target, so all share one copy."""
WORD_BITS = 32


@dataclass(frozen=True, eq=False, kw_only=True)
class BlockMatMul(Computation):
    """A matrix product with a scale and a zero point for each block of a channel's weights.

    The epilogue gets float32 sums. If the channels do not fill the last panel, it overlaps its
    neighbour.
    """

    input: View
    """`[rows, depth]`, with contiguous rows: float32, or int8 with the two views below."""
    input_scales: View | None = None
    input_sums: View | None = None
    """`[rows, block]`: each block's scale, and the negated sum of its bytes as a float."""
    weights: View
    """`[panel, block, word, channel]`. See `field_shifts` for the order within a word."""
    scales: View
    zero_points: View
    """`[panel, block, channel]`"""
    bits: int
    scratch: View
    """`[unit, element]`: with a float input, room for one panel of weights as floats."""


def field_shifts(bits: int) -> list[int]:
    """Where each of a word's weights lies. A shift and a mask give four neighbours, as bytes."""
    return [8 * byte + shift for shift in range(0, 8, bits) for byte in range(4)]


def as_words(stored: Array, bits: int) -> Array:
    """From bytes whose weights are in order along the last axis."""
    plain = np.ascontiguousarray(stored).view("<u4")
    words = np.zeros_like(plain)
    for number, shift in enumerate(field_shifts(bits)):
        words |= (plain >> number * bits & 2**bits - 1) << shift
    return words


def in_panels(array: Array) -> Array:
    """From `[channels, ...]` to `[panel, ..., channel]`."""
    starts = np.minimum(np.arange(0, len(array), PANEL), len(array) - PANEL)
    return np.moveaxis(array[starts[:, None] + np.arange(PANEL)], 1, -1)

"""Quantized ADD and SUB."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np

from nncli.compiler.ir.fixed_point import rescale_by, rescale_shifted
from nncli.compiler.ir.formulas import Expression, Function
from nncli.model.extents import estimate
from nncli.ops.families.arithmetic import SUM_HEADROOM_BITS, Sum
from nncli.ops.numerics.quantization import centred
from nncli.ops.numerics.tables import every_byte

FEWEST_ELEMENTS_TO_SEARCH = 1024
FEWEST_FRACTION_BITS = 16


class Plane(NamedTuple):
    """`(a * for_a + b * for_b + offset) >> shift`, all within 32 bits."""

    for_a: int
    for_b: int
    offset: int
    shift: int


def quantized_sum(op: Sum, may_search: bool) -> Function:
    """The sum before its activation."""
    is_large = estimate(op.y.size) >= FEWEST_ELEMENTS_TO_SEARCH
    plane = _fit_plane(op) if may_search and is_large else None
    for_a, for_b, for_sum = op.multipliers

    def add(a: Expression, b: Expression) -> Expression:
        a, b = a.astype(np.int32), b.astype(np.int32)
        if plane:
            total = a * plane.for_a + b * plane.for_b + plane.offset >> plane.shift
        else:
            first = rescale_shifted(a, SUM_HEADROOM_BITS, for_a)
            total = rescale_by(first + rescale_shifted(b, SUM_HEADROOM_BITS, for_b), for_sum)
        return total.saturate(np.int16)

    return add


def _fit_plane(op: Sum) -> Plane | None:
    """A plane that gives the reference's result for all 65,536 pairs. Most scales have one.

    It takes a quarter of the instructions of NNAPI's three rescalings.
    """
    stored = every_byte(op.a)[:, None], every_byte(op.b)
    a, b = centred(stored[0], op.a, np.int64), centred(stored[1], op.b, np.int64)
    y = centred(op.kernel()(*stored), op.y, np.int64)
    low, high = (bound - op.y.zero_point for bound in op.bounds)
    slopes = op.a.scale / op.y.scale, op.sign * op.b.scale / op.y.scale
    reach = abs(slopes[0]) * np.abs(a).max() + abs(slopes[1]) * np.abs(b).max() + 2
    shift = int(np.log2(2**31 / reach))
    if shift < FEWEST_FRACTION_BITS:
        return None
    for steps in product((0, -1, 1), repeat=2):
        for_a, for_b = (round(s * 2**shift) + step for s, step in zip(slopes, steps, strict=True))
        # The offset must lift each pair to its result but not past it, unless it is clamped there.
        lifts = (y << shift) - (a * for_a + b * for_b)
        least = int(lifts.max(where=y > low, initial=0))
        if least < (lifts + 2**shift).min(where=y < high, initial=2**shift):
            return Plane(for_a, for_b, least, shift)
    return None

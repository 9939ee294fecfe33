"""Android's element-wise tolerances for hand-written tests."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nncli.model import Array, Dims, Model, OperandType, format_shape


class Tolerance(NamedTuple):
    """An element passes if |actual − expected| ≤ atol + rtol × |expected|."""

    atol: float
    rtol: float

    def overridden(self, atol: float | None, rtol: float | None) -> "Tolerance":
        return Tolerance(self.atol if atol is None else atol, self.rtol if rtol is None else rtol)


EXACT = Tolerance(0, 0)
ONE_STEP = Tolerance(1, 0)
FLOAT32 = Tolerance(1e-5, 5 * 2**-23)
FLOAT16 = Tolerance(5 * 2**-10, 5 * 2**-10)


def android_tolerance(model: Model, expected: Array) -> Tolerance:
    if expected.dtype.kind != "f":
        return EXACT if expected.dtype.kind == "b" else ONE_STEP
    has_halves = any(o.type is OperandType.TENSOR_FLOAT16 for o in model.main.operands)
    return FLOAT16 if model.relaxed or has_halves or expected.itemsize == 2 else FLOAT32


@dataclass(frozen=True)
class Mismatch:
    """How a tensor fails. Where the shapes agree, the rest describes its worst element."""

    message: str
    index: Dims | None = None
    expected: float | None = None
    actual: float | None = None
    allowed: float | None = None
    count: int = 0


def errors(actual: Array, expected: Array) -> Array:
    """Absolute differences. Equal infinities, and two NaNs, differ by 0; one NaN by infinity."""
    if actual.dtype == expected.dtype and actual.dtype.kind in "iu":
        # A float64 cannot tell neighbouring 64-bit integers apart. This subtraction wraps back.
        high, low = np.maximum(actual, expected), np.minimum(actual, expected)
        return np.asarray(np.subtract(high, low, dtype=np.uint64, casting="unsafe"), np.float64)
    with np.errstate(all="ignore"):
        difference = np.asarray(np.subtract(actual, expected, dtype=np.float64))
    if np.isfinite(np.abs(difference, out=difference).max(initial=0)):
        return difference
    difference = np.nan_to_num(difference, nan=np.inf, posinf=np.inf)
    return np.where((actual == expected) | (np.isnan(actual) & np.isnan(expected)), 0.0, difference)


def peak(array: Array) -> float:
    """The largest finite magnitude."""
    ends = float(array.min(initial=0)), float(array.max(initial=0))
    if all(map(math.isfinite, ends)):
        return max(map(abs, ends))
    return peak(array[np.isfinite(array)])


def mismatch(
    actual: Array,
    expected: Array,
    tolerance: Tolerance,
    slack: Callable[[], Array | float] | None = None,
    error: Array | None = None,
) -> Mismatch | None:
    """`slack` gives more room for each element, and is called only if one needs it.

    `error` is what `errors` gives, for a caller that has it already.
    """
    if actual.shape != expected.shape:
        shapes = format_shape(actual.shape), format_shape(expected.shape)
        return Mismatch(f"shape is {shapes[0]}, but {shapes[1]} was expected")
    error = errors(actual, expected) if error is None else error
    if error.max(initial=0) <= tolerance.atol:
        return None
    allowed = np.asarray(np.abs(expected, dtype=np.float64))
    if not np.isfinite(allowed.max()):
        np.nan_to_num(allowed, copy=False, posinf=0)
    allowed *= tolerance.rtol
    allowed += tolerance.atol
    if slack and (error > allowed).any():
        allowed += slack()
    count = int(np.count_nonzero(error > allowed))
    if not count:
        return None
    worst = tuple(map(int, np.unravel_index((error - allowed).argmax(), error.shape)))
    differing = int(np.count_nonzero(error))
    beyond = f", {count:,} of them beyond the tolerance" if count < differing else ""
    return Mismatch(
        f"{differing:,} of {expected.size:,} elements differ{beyond}; "
        f"the worst, {format_shape(worst)}, is "
        f"{actual[worst]!s}, but {expected[worst]!s} ± {allowed[worst]:.3g} was expected",
        worst,
        float(expected[worst]),
        float(actual[worst]),
        float(allowed[worst]),
        count,
    )

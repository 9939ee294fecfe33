"""Deciding whether a tensor is correct, for `run --expect`, `test`, `fuzz` and `compare`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nncli.checking.criteria import Criteria, breach
from nncli.checking.tolerance import EXACT, Mismatch, Tolerance, android_tolerance, errors, mismatch
from nncli.model import Array, Model, Operand, OperandType


@dataclass(frozen=True)
class Difference:
    """How far a tensor is from the expected one.

    A quantized tensor's errors are in steps, and a NaN against a number is an infinite error.
    """

    max: float
    mean: float
    sqnr_db: float  # infinite where the tensors are equal
    in_steps: bool
    elements: int
    differing: int
    atol: float
    rtol: float
    mismatch: Mismatch | None  # None if the tensor passes


@dataclass(frozen=True)
class Judge:
    """Judges by Android's tolerances for hand-written tests, unless a setting replaces them."""

    model: Model
    atol: float | None = None
    rtol: float | None = None
    min_sqnr: float | None = None  # in dB; elements are then judged only if atol or rtol is set
    criteria: Criteria | None = None  # Android's other table, for random graphs
    _usual: dict[np.dtype[Any], Tolerance] = field(default_factory=dict, init=False, repr=False)

    def tolerance(self, expected: Array, exact: bool = False) -> Tolerance:
        """The tolerance for this tensor. With `exact`, integers and booleans must be equal."""
        dtype = expected.dtype
        if dtype not in self._usual:
            self._usual[dtype] = android_tolerance(self.model, expected)
        usual = EXACT if exact and dtype.kind != "f" else self._usual[dtype]
        return usual.overridden(self.atol, self.rtol)

    def measure(
        self,
        actual: Array,
        expected: Array,
        operand: Operand,
        exact: bool = False,
        rounding: Array | float = 0.0,
    ) -> Difference:
        """`rounding` is the error that summing floats in another order may add to an element."""
        actual, expected = _numbers(actual), _numbers(expected)
        tolerance = self.tolerance(expected, exact)
        same_shape = actual.shape == expected.shape
        error = errors(actual, expected) if same_shape else np.full(expected.size or 1, np.inf)
        size, differing = expected.size, int(np.count_nonzero(error))
        if not differing:
            return Difference(0.0, 0.0, math.inf, operand.quantized, size, 0, *tolerance, None)

        sqnr = sqnr_db(expected, error, operand.zero_point)
        must_equal = exact and expected.dtype.kind != "f"
        is_overridden = (self.atol, self.rtol) != (None, None)
        found = None
        if self.criteria and isinstance(operand.type, OperandType) and not must_equal:
            found = breach(actual, expected, operand.type, self.criteria)
        elif self.min_sqnr is None or is_overridden or must_equal or not same_shape:
            found = mismatch(actual, expected, tolerance, rounding if self.rtol is None else 0.0)
        if not found and self.min_sqnr is not None and not sqnr >= self.min_sqnr:
            message = f"the SQNR is {sqnr:.1f} dB, but the minimum is {self.min_sqnr:g} dB"
            found = Mismatch(message, count=differing)
        amounts = float(error.max()), float(error.mean()), sqnr
        return Difference(*amounts, operand.quantized, size, differing, *tolerance, found)

    def outputs(
        self, actual: Mapping[str, Array], expected: Mapping[str, Array], exact: bool = False
    ) -> dict[str, Difference]:
        """Measures each of the model's outputs that `expected` names."""
        operands = self.model.outputs
        return {
            name: self.measure(actual[name], wanted, operands[name], exact)
            for name, wanted in expected.items()
        }


def _numbers(array: Array) -> Array:
    """An extension may declare any type; one that is no number is compared byte by byte."""
    return array if array.dtype.kind in "biuf" else np.frombuffer(array.tobytes(), np.uint8)


def sqnr_db(expected: Array, error: Array, zero_point: int = 0) -> float:
    signal = expected[np.isfinite(expected)].astype(np.float64) - zero_point
    with np.errstate(all="ignore"):
        return float(10 * np.log10(np.square(signal).sum() / np.square(error).sum()))

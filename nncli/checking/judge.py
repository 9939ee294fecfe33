"""Deciding whether a tensor is correct, for `run --expect`, `test`, `fuzz` and `compare`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nncli.checking.criteria import Criteria, breach
from nncli.checking.difference import RunningDifference
from nncli.checking.quality import Quality, Verdict
from nncli.checking.tolerance import EXACT, Mismatch, Tolerance, android_tolerance, errors, mismatch
from nncli.model import Array, Model, Operand, OperandType


@dataclass(kw_only=True)
class Judgement(RunningDifference):
    """One tensor's difference, with the verdict on it. A quantized tensor's errors are in steps."""

    in_steps: bool
    tolerance: Tolerance
    mismatch: Mismatch | None = None  # None if the tensor passes
    worst_part: Verdict | None = None  # of an output whose parts have their own ranges
    no_single_answer: str | None = None  # why it passes, though it is beyond the tolerance

    @property
    def sqnr(self) -> float:
        return self.worst_part.sqnr if self.worst_part else super().sqnr

    @property
    def part(self) -> str | None:
        return str(self.worst_part.part) if self.worst_part else None

    def as_json(self) -> dict[str, object]:
        return {
            "max": self.largest_error,
            "mean": self.mean_error,
            "sqnr_db": self.sqnr,
            "part": self.part,
            "in_steps": self.in_steps,
            "elements": self.elements,
            "differing": self.differing,
            **self.tolerance._asdict(),
            "mismatch": self.mismatch,
            "no_single_answer": self.no_single_answer,
        }


@dataclass(frozen=True)
class Judge:
    """Judges by Android's tolerances for hand-written tests, unless a setting replaces them."""

    model: Model
    atol: float | None = None
    rtol: float | None = None
    min_sqnr: float | None = None  # in dB; elements are then judged only if atol or rtol is set
    criteria: Criteria | None = None  # Android's other table, for random graphs
    by_parts: Sequence[Operand] = ()  # the tensors whose SQNR is that of their worst part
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
        rounding: Callable[[], Array | float] | None = None,
    ) -> Judgement:
        """`rounding` gives the error that summing floats in another order may add to an element."""
        actual, expected = _numbers(actual), _numbers(expected)
        tolerance = self.tolerance(expected, exact)
        found = Judgement(operand.name, in_steps=operand.quantized, tolerance=tolerance)
        same_shape = actual.shape == expected.shape
        error = errors(actual, expected) if same_shape else None
        if same_shape:
            found.add(expected, actual, zero_point=operand.zero_point, error=error)
        else:
            found.add_unlike(expected)
        if not found.differing:
            return found

        if same_shape and any(operand is each for each in self.by_parts):
            found.worst_part = _worst_part(actual, expected, operand)
        must_equal = exact and expected.dtype.kind != "f"
        is_overridden = (self.atol, self.rtol) != (None, None)
        if self.criteria and isinstance(operand.type, OperandType) and not must_equal:
            found.mismatch = breach(actual, expected, operand.type, self.criteria)
        elif self.min_sqnr is None or is_overridden or must_equal or not same_shape:
            slack = rounding if self.rtol is None else None
            found.mismatch = mismatch(actual, expected, tolerance, slack, error)
        if not found.mismatch and self.min_sqnr is not None and not found.sqnr >= self.min_sqnr:
            subject = f"the SQNR of {found.part}" if found.part else "the SQNR"
            message = f"{subject} is {found.sqnr:.1f} dB, but the minimum is {self.min_sqnr:g} dB"
            found.mismatch = Mismatch(message, count=found.differing)
        return found

    def outputs(
        self, actual: Mapping[str, Array], expected: Mapping[str, Array], exact: bool = False
    ) -> dict[str, Judgement]:
        """Measures each of the model's outputs that `expected` names."""
        operands = self.model.outputs
        return {
            name: self.measure(actual[name], wanted, operands[name], exact)
            for name, wanted in expected.items()
        }


def _worst_part(actual: Array, expected: Array, operand: Operand) -> Verdict | None:
    scale = operand.scale if operand.quantized and operand.scale else 1.0
    quality = Quality()
    quality.add(*((x.astype(np.float64) - operand.zero_point) * scale for x in (expected, actual)))
    return quality.verdict if len(quality.parts) > 1 else None


def _numbers(array: Array) -> Array:
    """An extension may declare any type; one that is no number is compared byte by byte."""
    return array if array.dtype.kind in "biuf" else np.frombuffer(array.tobytes(), np.uint8)

"""How far one tensor's values are from another's. Every command's figures come from here."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nncli.checking.quality import decibels
from nncli.checking.tolerance import errors, peak
from nncli.model import Array
from nncli.rewrite.rule import Fidelity

# The error that summing in another order may cause, as a fraction of the output's largest value.
FLOAT32_ROUNDING, FLOAT16_ROUNDING = 1e-4, 2e-2
# Such rounding can break a tie differently, as in ARGMAX, in at most this share of an integer
# output.
TIPPED_SHARE = 1e-3
POOR_SQNR = 10  # in dB, at which the error is about a third of the signal


@dataclass
class RunningDifference:
    """One tensor's difference, totalled over any number of runs.

    A NaN against a number is an infinite error, and so is another number of elements.
    """

    name: str
    is_float: bool = False
    margin: float = FLOAT32_ROUNDING
    elements: int = 0
    differing: int = 0
    largest_error: float = 0.0
    largest_value: float = 0.0
    signal: float = 0.0  # the sum of squares of the wanted values
    noise: float = 0.0  # the sum of squares of the errors
    total_error: float = 0.0

    def add(
        self, wanted: Array, actual: Array, *, zero_point: int = 0, error: Array | None = None
    ) -> None:
        """`error` is what `errors` gives, for a caller that has it already."""
        if wanted.size != actual.size:
            self.add_unlike(wanted)
            return
        error = errors(actual.ravel(), wanted.ravel()) if error is None else error.ravel()
        finite = np.isfinite(wanted)
        with np.errstate(all="ignore"):
            values = (wanted.ravel() if finite.all() else wanted[finite]).astype(np.float64)
            if zero_point:
                values -= zero_point
            self.signal += float(values @ values)
            self.noise += float(error @ error)
            self.total_error += float(error.sum())
        self.elements += wanted.size
        self.differing += int(np.count_nonzero(error != 0))  # booleans count much faster
        self.largest_error = max(self.largest_error, float(error.max(initial=0)))
        self.largest_value = max(self.largest_value, peak(values))

    def add_unlike(self, wanted: Array) -> None:
        """Adds a run whose result has the wrong shape."""
        self.elements += wanted.size
        self.differing += wanted.size or 1
        self.largest_error = self.total_error = self.noise = math.inf

    @property
    def mean_error(self) -> float:
        return self.total_error / max(self.elements, 1)

    @property
    def sqnr(self) -> float:
        """The ratio of signal to noise, in decibels. It is infinite for equal tensors."""
        if not self.noise:
            return math.inf
        return decibels(self.noise / self.signal if self.signal else math.inf)

    def keeps(self, fidelity: Fidelity) -> bool:
        if fidelity is Fidelity.APPROXIMATE or not self.differing:
            return True
        if self.is_float and self.largest_error <= self.margin * self.largest_value:
            return True
        return fidelity is Fidelity.ROUNDING and self.differing <= TIPPED_SHARE * self.elements


def ruined_output(outputs: Iterable[RunningDifference]) -> RunningDifference | None:
    """The worst output, if it has changed so much that the model may be unusable."""
    worst = min(outputs, key=lambda output: output.sqnr, default=None)
    return worst if worst and worst.sqnr < POOR_SQNR else None

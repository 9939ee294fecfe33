"""What calibration learns of a tensor, in fixed memory, and the range that follows from it."""

import math
from enum import StrEnum

import numpy as np

from nncli.model import Array

# A value's bin is the top of its float32 bits: the sign, the exponent and five more. So bins are
# 3% wide at every size, and no range has to be known before the first value is counted.
DROPPED_BITS = 18
BINS = 2 ** (32 - DROPPED_BITS)
OUTLYING_VALUES = 1e-4  # the share of a tensor's values, at each end, that may be clipped
TYPICAL_RUNS = 0.75  # a run is an outlier if it reaches twice as far as this share of the runs


class Method(StrEnum):
    MIN_MAX = "min-max"
    PERCENTILE = "percentile"


class Histogram:
    def __init__(self) -> None:
        self._counts = np.zeros(BINS, np.float32)

    def add(self, values: Array) -> None:
        bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
        self._counts += np.bincount(bits.ravel() >> DROPPED_BITS, minlength=BINS)

    def reach(self, share: float) -> tuple[float, float]:
        """How far below and above 0 this share of the values on that side reach."""
        positive, negative = np.split(self._counts.astype(np.float64), 2)
        return -_quantile(negative, share), _quantile(positive, share)


def _quantile(counts: Array, share: float) -> float:
    below = np.cumsum(counts[1:])  # zeros lose nothing, so they have no say
    if not below[-1]:
        return 0.0
    end = int(np.searchsorted(below, share * below[-1])) + 2  # of the bin, so the next one's start
    return float(np.array(end << DROPPED_BITS, np.uint32).view(np.float32))


class Statistics:
    def __init__(self, method: Method, keeps_mean: bool = False) -> None:
        self.low, self.high = math.inf, -math.inf
        # Of all values, and of the two extremes of each run.
        self._histograms = (Histogram(), Histogram()) if method is Method.PERCENTILE else None
        self._sum: Array | None = None
        self._keeps_mean = keeps_mean
        self._runs = 0

    def add(self, values: Array) -> None:
        if not values.size:
            return
        low, high = values.min(), values.max()
        self.low = float(np.minimum(self.low, low))  # unlike min, it keeps a NaN
        self.high = float(np.maximum(self.high, high))
        if self._histograms:
            self._histograms[0].add(values)
            self._histograms[1].add(np.array([min(low, 0), max(high, 0)]))
        self._runs += 1
        if self._sum is not None and self._sum.shape != values.shape:
            self._sum, self._keeps_mean = None, False
        if self._keeps_mean:
            self._sum = values.copy() if self._sum is None else self._sum + values

    def fix_range(self, low: float, high: float) -> None:
        self.low, self.high, self._histograms = low, high, None

    @property
    def mean(self) -> Array | None:
        """Of each element over the runs; None if it is not kept, or if the shape varies."""
        return None if self._sum is None else self._sum / np.float32(self._runs)

    @property
    def range(self) -> tuple[float, float]:
        if not self._histograms:
            return self.low, self.high
        values, extremes = self._histograms
        low, high = values.reach(1 - OUTLYING_VALUES)
        typical_low, typical_high = extremes.reach(TYPICAL_RUNS)
        return max(self.low, low, 2 * typical_low), min(self.high, high, 2 * typical_high)

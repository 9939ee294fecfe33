"""What calibration learns of a tensor, in fixed memory, and the range that follows from it."""

import math
from enum import StrEnum

import numpy as np

from nncli.model import Array

# A value's bin is the top of its float32 bits: the sign, the exponent and five more. So bins are
# 3% wide at every size, and no range has to be known before the first value is counted.
DROPPED_BITS = 18
BINS = 2 ** (32 - DROPPED_BITS)
CANDIDATES = np.geomspace(1, 1 / 64, 64)  # the shares of each extreme that are tried as a limit
OUTLIER_SHARE = 1e-4  # of a tensor's values, at each end


class Method(StrEnum):
    MIN_MAX = "min-max"
    MSE = "mse"
    PERCENTILE = "percentile"


class Statistics:
    def __init__(self, keeps_mean: bool = False) -> None:
        self.low, self.high = math.inf, -math.inf
        self._counts = np.zeros(BINS, np.float32)
        self._sum: Array | None = None
        self._keeps_mean = keeps_mean
        self._runs = 0

    def add(self, values: Array) -> None:
        if not values.size:
            return
        self.low = float(np.minimum(self.low, values.min()))  # unlike min, it keeps a NaN
        self.high = float(np.maximum(self.high, values.max()))
        bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
        self._counts += np.bincount(bits.ravel() >> DROPPED_BITS, minlength=BINS)
        self._runs += 1
        if self._sum is not None and self._sum.shape != values.shape:
            self._sum, self._keeps_mean = None, False
        if self._keeps_mean:
            self._sum = values.copy() if self._sum is None else self._sum + values

    @property
    def mean(self) -> Array | None:
        """Of each element over the runs; None if it is not kept, or if the shape varies."""
        return None if self._sum is None else self._sum / np.float32(self._runs)

    def range(self, method: Method) -> tuple[float, float]:
        low, high = min(self.low, 0.0), max(self.high, 0.0)
        values, counts = self._histogram()
        if method is Method.MIN_MAX or not counts.size:
            return low, high
        if method is Method.PERCENTILE:
            below = np.cumsum(counts) / counts.sum()
            first, last = np.searchsorted(below, [OUTLIER_SHARE, 1 - OUTLIER_SHARE])
            return (
                min(float(values[first]), 0.0) if first else low,
                max(float(values[last]), 0.0) if last < len(values) - 1 else high,
            )
        return _least_squares(values, counts, low * CANDIDATES, high * CANDIDATES)

    def _histogram(self) -> tuple[Array, Array]:
        """The middle and the count of each bin, in order. Zeros are left out: they lose nothing."""
        bins = np.flatnonzero(self._counts).astype(np.uint32)
        bins = bins[bins % (BINS // 2) != 0]
        middles = (bins << DROPPED_BITS | 1 << DROPPED_BITS - 1).view(np.float32)
        order = np.argsort(middles)
        values = middles[order].astype(np.float64).clip(self.low, self.high)
        return values, self._counts[bins[order]].astype(np.float64)


def _least_squares(values: Array, counts: Array, lows: Array, highs: Array) -> tuple[float, float]:
    """The limits at which the squared errors of clipping and of rounding add up to least."""
    below = np.minimum(values - lows[:, None], 0) ** 2 @ counts
    above = np.maximum(values - highs[:, None], 0) ** 2 @ counts
    rounding = ((highs - lows[:, None]) / 255) ** 2 / 12 * counts.sum()
    errors = below[:, None] + above + rounding
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[low]), float(highs[high])

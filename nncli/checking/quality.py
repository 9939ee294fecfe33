"""How close one model's output is to another's over many runs, as its user would see it.

A plain signal-to-noise ratio hides ruin: one loud file outweighs all others, and boxes in pixels
outweigh the scores beside them. So each run and each part of the output is judged by itself.
"""

import math
from typing import NamedTuple

import numpy as np

from nncli.checking.parts import BY_SIZE, Division, Part, divisions_of, parts_of
from nncli.checking.tolerance import errors
from nncli.model import Array


def decibels(noise_ratio: float) -> float:
    """The SQNR for this power of the errors over that of the values."""
    return 0 - 10 * math.log10(noise_ratio) if noise_ratio else math.inf


class Verdict(NamedTuple):
    part: Part  # the one that is furthest off
    sqnr: float  # of that part, in decibels
    worst_run: int
    worst_sqnr: float


class Quality:
    """One output's errors. Add at least one run, in real values, before reading the results."""

    def __init__(self, parts: list[Part] | None = None) -> None:
        """Without `parts`, the runs decide them."""
        self._given = parts
        # For each division that all runs have, by run and cell: the number of values, and the sums
        # of the values, of their squares, and of the squares of the errors.
        self._sums: dict[Division, list[Array]] = {}
        self._peaks: dict[Division, Array] = {}

    @np.errstate(all="ignore")
    def add(self, wanted: Array, actual: Array) -> None:
        wanted, error = _with_errors(wanted, actual)
        terms = np.array([np.ones_like(wanted), wanted, wanted**2, error**2])
        divisions = divisions_of(wanted)
        if self._given:
            divisions = [each for each in divisions if each in (BY_SIZE, self._given[0].division)]
        if not self._sums:
            self._sums = {each: [] for each in divisions}
        self._sums = {each: self._sums[each] for each in divisions if each in self._sums}
        for division, runs in self._sums.items():
            runs.append(division.sums(wanted, terms))
        self._peaks = {
            each: np.maximum(each.peaks(wanted), self._peaks.get(each, 0))
            for each in self._sums
            if each != BY_SIZE and not self._given
        }

    @property
    def parts(self) -> list[Part]:
        if self._given:
            return self._given if self._given[0].division in self._sums else [Part()]
        return parts_of(self._peaks, np.sum([run[0] for run in self._sums[BY_SIZE]], axis=0))

    @property
    def noise(self) -> float:
        """The errors' power over the values', summed over the parts."""
        return sum(_mean(self._noise_ratios(part)) for part in self.parts)

    @property
    def verdict(self) -> Verdict:
        ratios = {part: self._noise_ratios(part) for part in self.parts}
        part = max(ratios, key=lambda part: _mean(ratios[part]))
        runs = np.nan_to_num(ratios[part], posinf=math.inf)
        return Verdict(
            part, decibels(_mean(ratios[part])), int(runs.argmax()), decibels(runs.max())
        )

    def variation(self, part: Part) -> float:
        """The share of a part's power that is not just a constant offset."""
        count, total, squares, _ = self._of(part).sum(axis=1)
        return float(1 - total**2 / (count * squares)) if squares else 1.0

    def _of(self, part: Part) -> Array:
        return np.array([run[:, part.cells].sum(axis=1) for run in self._sums[part.division]]).T

    @np.errstate(all="ignore")
    def _noise_ratios(self, part: Part) -> Array:
        """By run, or NaN for no such values. A quiet run is measured against a typical one."""
        counts, _, squares, squared_errors = self._of(part)
        signal, noise = squares / counts, squared_errors / counts
        if present := sorted(signal[counts > 0]):
            # The lower median, as the mean of two runs would be the loud one's.
            signal = np.maximum(signal, present[(len(present) - 1) // 2])
            signal = np.where(signal > 0, signal, np.mean(present))
        return np.where(noise == 0, 0, noise / signal)


def _mean(ratios: Array) -> float:
    present = ratios[~np.isnan(ratios)]
    return float(present.mean()) if present.size else 0.0


def _with_errors(wanted: Array, actual: Array) -> tuple[Array, Array]:
    """The finite values, with 0 for the others, and their errors."""
    if wanted.size != actual.size:
        return np.ones(1), np.full(1, math.inf)
    wanted = np.atleast_1d(wanted).astype(np.float64)
    finite = np.isfinite(wanted)
    values = wanted if finite.all() else np.where(finite, wanted, 0)
    return values, errors(actual.reshape(wanted.shape), wanted)

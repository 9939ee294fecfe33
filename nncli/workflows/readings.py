"""Noticing that one of two models normalizes its pixels itself, though it does not say so."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from nncli.checking.comparison.feeding import Feeding
from nncli.errors import NnapiError
from nncli.model import Array
from nncli.runtime import CompiledModel
from nncli.tensors import ReadOptions
from nncli.tensors.preprocessing import WHITE, Preprocessing
from nncli.workflows.comparing import Gates, Tally

AGREEING_SQNR = 20
LEAST_GAIN = 15  # in decibels, over the readings that were given
_PLAIN = {
    "pixels from 0 to 255": Preprocessing((0,), (1,)),
    "pixels from 0 to 1": Preprocessing((0,), (WHITE,)),
}
_USUAL = {
    "pixels from 0 to 1": Preprocessing((0,), (WHITE,)),
    "pixels from -1 to 1": Preprocessing((127.5,), (127.5,)),
    "ImageNet's normalization": Preprocessing((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
}

Arrays = Sequence[Array | None]
# The first model's inputs for a few images; and the second's, unless they are to be carried over.
Probes = Callable[[Feeding], Iterable[tuple[Arrays, Arrays | None]]]


class Finding(NamedTuple):
    feeding: Feeding
    note: str


def find_held_normalization(
    compiled: Sequence[CompiledModel],
    readings: Sequence[ReadOptions],
    given: Feeding,
    probes: Probes,
    **timeouts: float | None,
) -> Finding | None:
    """If the models disagree as `given` feeds them, the plausible way under which they agree."""

    def least_sqnr(feeding: Feeding) -> float:
        least = math.inf
        try:
            for arrays, others in probes(feeding):
                tally = Tally(compiled[0], compiled[1], feeding, Gates())
                tally.add(tally.run(arrays, others, **timeouts))
                sqnrs = [output.sqnr for output in tally.result().outputs.values()]
                least = min(least, *(-math.inf if math.isnan(n) else n for n in sqnrs))
                if least < AGREEING_SQNR:
                    break
        except NnapiError:  # the real comparison gives the reason
            return -math.inf
        return least

    with warnings.catch_warnings(action="ignore"):
        before = least_sqnr(given)
        if before >= AGREEING_SQNR:
            return None
        rated = [(least_sqnr(each.feeding), each) for each in _plausible(compiled, readings)]
    sqnr, best = max(rated, key=lambda pair: pair[0], default=(-math.inf, None))
    return best if sqnr >= max(AGREEING_SQNR, before + LEAST_GAIN) else None


def _plausible(
    compiled: Sequence[CompiledModel], readings: Sequence[ReadOptions]
) -> Iterator[Finding]:
    """One model takes plain pixels, and the other what is stated for it, or else what is usual."""
    models, names = [each.model for each in compiled], ("MODEL", "OTHER")
    for holder, rest in ((1, 0), (0, 1)):
        if readings[holder].recorded:  # it says what it takes
            continue
        inputs = models[rest].inputs.items()
        is_stated = any(readings[rest].preprocessing(*each).normalizes for each in inputs)
        normalized = {name: _with(readings[rest], each) for name, each in _USUAL.items()}
        if is_stated:
            normalized = {"the stated normalization": readings[rest]}
        for plain, pixels in _PLAIN.items():
            for name, reading in normalized.items():
                pair = reading, _with(readings[holder], pixels)
                feeding = Feeding(models, pair if holder else pair[::-1])
                if name != plain and not feeding.doubts:
                    yield Finding(
                        feeding,
                        f"{names[holder]} seems to normalize its input itself, so it gets {plain}, "
                        f"and {names[rest]} gets {name}: only then do the models agree",
                    )


def _with(reading: ReadOptions, wanted: Preprocessing) -> ReadOptions:
    return replace(reading, mean=wanted.mean, std=wanted.std)

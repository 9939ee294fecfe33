"""Timing compiled models against each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median
from time import perf_counter

import numpy as np

from nncli.errors import NnapiError
from nncli.runtime.assignment import operations_by_device
from nncli.runtime.execution.compilation import CompiledModel
from nncli.runtime.profiling import Inference, ProfileEntry, profile

ROUNDS = 10


@dataclass(frozen=True)
class BenchSubject:
    compiled: CompiledModel
    compile_seconds: float
    infer: Inference  # runs `compiled` once
    first_run_seconds: float

    @classmethod
    def warmed_up(cls, compiled: CompiledModel, seconds: float, infer: Inference) -> "BenchSubject":
        """Runs the model once. That run maps memory and fills caches, so it is timed separately."""
        return cls(compiled, seconds, infer, _timed(infer))


@dataclass(frozen=True)
class Benchmark:
    device: str  # several are joined by " + "
    compile_seconds: float
    first_run_seconds: float
    runs: int
    median_seconds: float
    p90_seconds: float
    min_seconds: float
    per_second: float
    profile: list[ProfileEntry] | None


@dataclass(frozen=True)
class ModelTimings:
    path: Path
    bytes: int  # of its file
    results: list[Benchmark] = field(default_factory=list)
    failures: dict[str, NnapiError] = field(default_factory=dict)  # by device


def benchmark(
    contenders: Sequence[BenchSubject],
    seconds: float,
    runs: int | None = None,
    with_profile: bool = False,
    on_round: Callable[[], None] = lambda: None,
) -> list[Benchmark]:
    """Times each for `seconds` and at least `ROUNDS` runs, or else for exactly `runs`.

    They take turns, so that a change in the machine's load falls on all alike.
    """
    samples: list[list[float]] = [[] for _ in contenders]
    for done in range(1, ROUNDS + 1):
        least, turn = (done, seconds / ROUNDS) if runs is None else (runs * done // ROUNDS, 0)
        for contender, times in zip(contenders, samples, strict=True):
            end = perf_counter() + turn
            while len(times) < least or perf_counter() < end:
                times.append(_timed(contender.infer))
        on_round()
    return [
        Benchmark(
            " + ".join(operations_by_device(contender.compiled)),
            contender.compile_seconds,
            contender.first_run_seconds,
            len(times),
            median(times),
            float(np.percentile(times, 90)),
            min(times),
            1 / fmean(times),
            profile(contender.compiled, contender.infer) if with_profile else None,
        )
        for contender, times in zip(contenders, samples, strict=True)
    ]


def _timed(infer: Inference) -> float:
    start = perf_counter()
    infer()
    return perf_counter() - start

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
from nncli.runtime.timer import Sample, Timer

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
        return cls(compiled, seconds, infer, Timer(compiled).time(infer).seconds)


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
    # The median time that it took to reach a real device. The other times of a run leave it out.
    transport_seconds: float | None
    phone: str | None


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
    timers = [Timer(contender.compiled) for contender in contenders]
    samples: list[list[Sample]] = [[] for _ in contenders]
    for done in range(1, ROUNDS + 1):
        least, turn = (done, seconds / ROUNDS) if runs is None else (runs * done // ROUNDS, 0)
        for contender, timer, taken in zip(contenders, timers, samples, strict=True):
            end = perf_counter() + turn
            while len(taken) < least or perf_counter() < end:
                taken.append(timer.time(contender.infer))
        on_round()
    return [
        _summary(contender, taken, timer.phone, with_profile)
        for contender, timer, taken in zip(contenders, timers, samples, strict=True)
    ]


def _summary(
    subject: BenchSubject, samples: Sequence[Sample], phone: str | None, with_profile: bool
) -> Benchmark:
    times = [sample.seconds for sample in samples]
    transports = [sample.transport for sample in samples if sample.transport is not None]
    return Benchmark(
        " + ".join(operations_by_device(subject.compiled)),
        subject.compile_seconds,
        subject.first_run_seconds,
        len(times),
        median(times),
        float(np.percentile(times, 90)),
        min(times),
        1 / fmean(times),
        profile(subject.compiled, subject.infer) if with_profile else None,
        median(transports) if transports else None,
        phone,
    )

"""Timing compiled models against each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median
from time import perf_counter
from typing import NamedTuple

import numpy as np

from nncli.devices.driver import timings_of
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
        return cls(compiled, seconds, infer, _Timer(compiled, infer).run().seconds)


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
    timers = [_Timer(contender.compiled, contender.infer) for contender in contenders]
    samples: list[list[_Sample]] = [[] for _ in contenders]
    for done in range(1, ROUNDS + 1):
        least, turn = (done, seconds / ROUNDS) if runs is None else (runs * done // ROUNDS, 0)
        for timer, taken in zip(timers, samples, strict=True):
            end = perf_counter() + turn
            while len(taken) < least or perf_counter() < end:
                taken.append(timer.run())
        on_round()
    results = []
    for contender, timer, taken in zip(contenders, timers, samples, strict=True):
        times = [sample.seconds for sample in taken]
        results.append(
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
                median(sample.transport for sample in taken) if timer.remote else None,
                next((each.machine for each in timer.remote if each.machine), None),
            )
        )
    return results


class _Sample(NamedTuple):
    seconds: float
    transport: float = 0.0


class _Timer:
    """Times runs. A real device's steps count as its own clock measures them."""

    def __init__(self, compiled: CompiledModel, infer: Inference) -> None:
        used = [compiled.planner.drivers[name] for name in operations_by_device(compiled)]
        self.remote = list(filter(None, map(timings_of, used)))
        self._is_all_remote = len(self.remote) == len(used)
        self._infer = infer

    def run(self) -> _Sample:
        for each in self.remote:
            each.computing = each.transport = 0.0
        start = perf_counter()
        self._infer()
        seconds = perf_counter() - start
        transport = sum(each.transport for each in self.remote)
        if self._is_all_remote:
            return _Sample(sum(each.computing for each in self.remote), transport)
        return _Sample(seconds - transport, transport)

"""Timing runs, in which a real device's steps count as its own clock measures them."""

from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

from nncli.devices.driver import timings_of
from nncli.runtime.execution.compilation import CompiledModel


class Sample(NamedTuple):
    seconds: float
    transport: float | None  # the further time that it took to reach real devices


class Timer:
    def __init__(self, compiled: CompiledModel) -> None:
        drivers, used = compiled.planner.drivers, compiled.plan.devices
        self._remote = [t for name in used if name and (t := timings_of(drivers[name]))]
        self.is_all_remote = len(self._remote) == len(used)
        self.phone = next((each.machine for each in self._remote if each.machine), None)
        self.restart()

    def restart(self) -> None:
        for each in self._remote:
            each.computing = each.transport = 0.0
        self._start = perf_counter()

    def read(self) -> Sample:
        seconds = perf_counter() - self._start
        if not self._remote:
            return Sample(seconds, None)
        transport = sum(each.transport for each in self._remote)
        if self.is_all_remote:
            return Sample(sum(each.computing for each in self._remote), transport)
        return Sample(seconds - transport, transport)

    def time(self, run: Callable[[], object]) -> Sample:
        self.restart()
        run()
        return self.read()

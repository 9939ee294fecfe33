"""What the drivers that work through a runner share: replacing it, blaming a crash, and timing."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from time import perf_counter
from typing import Protocol

from nncli.devices.blame import DRIVER_LOST, Run, blamed
from nncli.devices.driver import Capability, DeviceInfo, Options, Refusal, Timings
from nncli.devices.remote.hosts import Host
from nncli.devices.remote.runner import Runner
from nncli.model import Array, Graph
from nncli.ops import Clock


class Runners:
    """Keeps one runner going on a host. Hold the lock while you use it."""

    def __init__(self, host: Host, hang_timeout: float | None, library_folder: str = "") -> None:
        self.host = host
        self.lock = threading.RLock()
        self._start = partial(Runner, host, library_folder, hang_timeout)
        self._runner = self._start()

    def current(self) -> Runner:
        if not self._runner.is_usable:
            self._runner = self._start()
        return self._runner


class Loaded(Protocol):
    """A graph that is ready in one runner, until this object has gone."""

    runner: Runner

    def run(self, inputs: Sequence[Array | None], clock: Clock) -> tuple[list[Array], float]:
        """The outputs, and the seconds that they took by the runner's clock."""


class RemoteDriver(ABC):
    capabilities = Capability.REMOTE

    def __init__(self, info: DeviceInfo, runners: Runners) -> None:
        self.info, self.runners = info, runners
        self.origin = runners.host.origin
        self.timings = Timings(runners.host.name)

    @abstractmethod
    def supports(self, graph: Graph) -> list[Refusal | None]: ...

    @abstractmethod
    def load(self, graph: Graph, options: Options) -> Loaded:
        """Prepares the graph in the current runner."""

    def prepare(self, graph: Graph, options: Options) -> "RemotePrepared":
        return RemotePrepared(self, graph, options)


class RemotePrepared:
    """Outlives a runner: the next one loads the graph again."""

    def __init__(self, driver: RemoteDriver, graph: Graph, options: Options) -> None:
        self._driver, self._graph, self._options = driver, graph, options
        with driver.runners.lock:
            try:
                self._loaded = driver.load(graph, options)
            except DRIVER_LOST as error:
                raise blamed(error, graph, partial(self._alone, None)) from None

    def run(self, inputs: Sequence[Array | None], clock: Clock) -> list[Array]:
        driver, allowed = self._driver, clock.remaining()
        with driver.runners.lock:
            start = perf_counter()
            try:
                if not self._loaded.runner.is_usable:
                    self._loaded = driver.load(self._graph, self._options)
                outputs, seconds = self._loaded.run(inputs, clock)
            except DRIVER_LOST as error:
                raise blamed(error, self._graph, partial(self._alone, allowed), inputs) from None
            driver.timings.computing += seconds
            driver.timings.transport += perf_counter() - start - seconds
        return outputs

    def _alone(self, timeout: float | None, part: Graph) -> Run:
        loaded = self._driver.load(part, self._options)
        return lambda inputs: loaded.run(inputs, Clock.starting_now(timeout, None))[0]

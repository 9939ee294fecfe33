"""A driver in a worker process, where a crash or hang becomes an error naming the operation."""

import pickle
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from nncli.devices import Capability, DeviceInfo, Driver, Options, Prepared, Refusal
from nncli.devices.blame import DRIVER_LOST, Run, blamed, despite_crashes
from nncli.devices.driver import raised_at, wrapped_capabilities
from nncli.errors import DriverCrashed, DriverHung, NnapiError, as_nnapi_error, warn
from nncli.model import Array, Graph
from nncli.ops import Clock
from nncli.runtime.planning.support import query
from nncli.runtime.workers.constants import pickled_apart
from nncli.runtime.workers.process import Failure, ProcessPool


class _Worker:
    """The inside of the worker process."""

    def __init__(self, open_driver: Callable[[], Driver]) -> None:
        self.driver = open_driver()
        self.prepared: dict[int, Prepared] = {}

    def __call__(self, request: "_Request") -> Any:
        for key in request.released:
            self.prepared.pop(key, None)
        try:
            return request.function(self)
        except NnapiError:
            raise
        except Exception as cause:
            error = as_nnapi_error(cause)
            error.message += raised_at(cause, self.driver)
            raise error from None


class _Request(NamedTuple):
    function: Callable[[_Worker], Any]
    released: list[int]  # the keys of prepared graphs that are no longer needed


def _capabilities(worker: _Worker) -> Capability:
    return wrapped_capabilities(worker.driver)


def _info(worker: _Worker) -> DeviceInfo:
    return worker.driver.info


def _supports(graph: Graph, relaxed: bool, worker: _Worker) -> Sequence[Refusal | None]:
    return query(worker.driver, graph, None, relaxed)


def _prepare(key: int, graph: Graph, options: Options, worker: _Worker) -> None:
    worker.prepared[key] = worker.driver.prepare(graph, options)


def _apply(key: int, function: Callable[[Prepared], Any], worker: _Worker) -> Any:
    return function(worker.prepared[key])


def _run(inputs: Sequence[Array | None], clock: Clock, prepared: Prepared) -> Sequence[Array]:
    return prepared.run(inputs, clock)


class IsolatedDriver:
    """`open_driver` is pickled, and called in the worker. A worker that is lost is replaced."""

    def __init__(self, open_driver: Callable[[], Driver], hang_timeout: float | None) -> None:
        self._pool = ProcessPool(pickle.dumps(partial(_Worker, open_driver)), hang_timeout)
        self.close = weakref.finalize(self, self._pool.close)
        self.lock = threading.RLock()  # one request at a time, so that all reach the same worker
        self.workers_lost = 0
        self.keys = count()
        self.released: list[int] = []
        self._arguments = open_driver, hang_timeout
        # The first request also raises what kept the driver from loading, if anything did.
        self.capabilities: Capability = self.request(_capabilities)
        try:
            self.info: DeviceInfo = self.request(_info)
        except NnapiError:  # the declarations of its extensions cannot be pickled
            self.info = open_driver().info

    def __reduce__(self) -> tuple[Any, ...]:
        return IsolatedDriver, self._arguments  # a copy starts a worker of its own

    def supports(self, graph: Graph, relaxed: bool = False) -> list[Refusal | None]:
        return despite_crashes(lambda part: self.request(partial(_supports, part, relaxed)), graph)

    def prepare(self, graph: Graph, options: Options) -> "IsolatedPrepared":
        try:
            return IsolatedPrepared(self, graph, options)
        except DRIVER_LOST as error:
            raise blamed(error, graph, partial(self.alone, options, None)) from None

    def request(self, function: Callable[[_Worker], Any], timeout: float | None = None) -> Any:
        with self.lock:
            released = [self.released.pop() for _ in range(len(self.released))]
            item, constants = pickled_apart(_Request(function, released))
            reply = self._pool.call(item, timeout, constants)
            if isinstance(reply, Failure):
                self.workers_lost += 1
                raise (DriverHung if reply.kind == "hang" else DriverCrashed)(reply.message)
        for message in reply.warnings:
            warn(message)
        if reply.error is not None:
            raise reply.error
        return reply.result

    def alone(self, options: Options, timeout: float | None, part: Graph) -> Run:
        """Prepares a part of a graph that ended the worker."""
        prepared = IsolatedPrepared(self, part, options)
        return lambda inputs: prepared.apply(partial(_run, inputs, Clock()), timeout)


class IsolatedPrepared:
    def __init__(self, driver: IsolatedDriver, graph: Graph, options: Options) -> None:
        self._driver, self._graph, self._options = driver, graph, options
        self._key = next(driver.keys)
        # How many workers had been lost when it was last prepared.
        self._prepared_after: int | None = None
        weakref.finalize(self, driver.released.append, self._key)
        self._prepare_if_lost()

    def run(self, inputs: Sequence[Array | None], clock: Clock) -> Sequence[Array]:
        timeout = clock.remaining(with_grace=True)
        try:
            outputs: Sequence[Array] = self.apply(partial(_run, inputs, clock), timeout)
        except DRIVER_LOST as error:
            alone = partial(self._driver.alone, self._options, timeout)
            raise blamed(error, self._graph, alone, inputs) from None
        return outputs

    def apply(self, function: Callable[[Prepared], Any], timeout: float | None = None) -> Any:
        """Calls a function, which is pickled, on the prepared graph in the worker."""
        with self._driver.lock:
            self._prepare_if_lost()
            return self._driver.request(partial(_apply, self._key, function), timeout)

    def _prepare_if_lost(self) -> None:
        driver = self._driver
        if self._prepared_after != driver.workers_lost:
            driver.request(partial(_prepare, self._key, self._graph, self._options))
            self._prepared_after = driver.workers_lost

"""The one interface behind --jobs and --cluster."""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Generic, Protocol, TypeVar

from nncli.errors import BadData, Disconnected, needs_extra, warn
from nncli.runtime.workers.child import Reply
from nncli.runtime.workers.process import Failure, ProcessPool

Item = TypeVar("Item")
Result = TypeVar("Result")
Pending = Callable[[], Reply | Failure]  # waits for the answer

IN_FLIGHT_PER_WORKER = 8


class Backend(Protocol):
    @property
    def size(self) -> int:
        """How many items it works on at once."""

    def submit(self, item: bytes) -> Pending: ...

    def close(self) -> None: ...


class LocalBackend:
    def __init__(self, set_up: bytes, timeout: float | None, size: int) -> None:
        self.size = size
        self._processes = ProcessPool(set_up, timeout)
        self._threads = ThreadPoolExecutor(size)

    def submit(self, item: bytes) -> Pending:
        return self._threads.submit(self._processes.call, item).result

    def close(self) -> None:
        self._processes.close()
        self._threads.shutdown(cancel_futures=True)


class Workers(Generic[Item, Result]):
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._warned: set[str] = set()

    def map(self, items: Iterable[Item]) -> Iterator[tuple[Item, Result | Failure]]:
        """Yields each item with its result, in order. It reads only a few items ahead."""
        in_flight: deque[tuple[Item, Pending]] = deque()

        def finish_oldest() -> tuple[Item, Result | Failure]:
            item, pending = in_flight.popleft()
            return item, self._unwrap(pending())

        for item in items:
            in_flight.append((item, self._backend.submit(pickle.dumps(item))))
            if len(in_flight) >= IN_FLIGHT_PER_WORKER * self._backend.size:
                yield finish_oldest()
        while in_flight:
            yield finish_oldest()

    def call(self, item: Item) -> Result | Failure:
        """Runs one item. It may be called in the middle of a `map`."""
        return self._unwrap(self._backend.submit(pickle.dumps(item))())

    def _unwrap(self, reply: Reply | Failure) -> Result | Failure:
        if isinstance(reply, Failure):
            return reply
        for message in reply.warnings:
            if message not in self._warned:
                self._warned.add(message)
                warn(message)
        if isinstance(reply.error, Disconnected):
            raise reply.error
        if reply.error is not None:
            return Failure("error", str(reply.error), reply.error.fix, reply.error.code)
        result: Result = reply.result
        return result


@contextmanager
def open_workers(
    set_up: Callable[[], Callable[[Item], Result]],
    *,
    jobs: int = 1,
    cluster: str | None = None,
    timeout: float | None = None,
) -> Iterator[Workers[Item, Result]]:
    """Workers that each call `set_up` once, and then the function that it returns on items.

    `set_up`, items and results are pickled, and must not rely on this machine's files. An item
    that raises, crashes its process or takes over `timeout` seconds gets a `Failure`, and the
    rest go on. A failure of `set_up` is raised, as is the loss of a phone.
    Leaving the block ends the workers at once.
    """
    if jobs < 1:
        raise BadData(f"jobs is {jobs}, but must be at least 1")
    backend: Backend
    if cluster is None:
        backend = LocalBackend(pickle.dumps(set_up), timeout, jobs)
    else:
        with needs_extra("dask", "--cluster"):
            from nncli.runtime.workers.cluster import ClusterBackend
        backend = ClusterBackend(pickle.dumps(set_up), timeout, cluster)
    with closing(backend):
        yield Workers(backend)

"""Workers on a Dask cluster.

A Dask worker passes each item to a process of its own, as a local run does, so a driver that
crashes or hangs costs the cluster nothing. If a Dask worker is lost, Dask sends its items again.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from uuid import uuid4

from distributed import Client, Future, KilledWorker, Worker, WorkerPlugin, get_worker
from distributed.comm.addressing import parse_address
from distributed.comm.registry import get_backend

from nncli.errors import NnapiError, UnavailableDevice
from nncli.runtime.workers.child import Reply
from nncli.runtime.workers.process import Failure, ProcessPool

CONNECT_SECONDS = 10
FIRST_WORKER_SECONDS = 60


class _Job(WorkerPlugin):
    """Sends the set-up once to every worker that the cluster has, or that joins it later."""

    def __init__(self, set_up: bytes, timeout: float | None) -> None:
        self._arguments = set_up, timeout

    def setup(self, worker: Worker) -> None:
        self.processes = ProcessPool(*self._arguments)

    def teardown(self, worker: Worker) -> None:
        self.processes.close()


def _work(job_name: str, item: bytes) -> Reply | Failure | NnapiError:
    job = get_worker().plugins[job_name]
    assert isinstance(job, _Job)
    try:
        return job.processes.call(item)
    except NnapiError as error:
        return error  # raised by the client, so that the cluster's logs stay free of it


class ClusterBackend:
    def __init__(self, set_up: bytes, timeout: float | None, address: str) -> None:
        self._address = address
        self._name = f"nncli-{uuid4().hex}"
        with self._explained("start the scheduler, or check its address"):
            # Check the address first, as a client that fails on it cannot be closed.
            get_backend(parse_address(address)[0])
            self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        try:
            with self._explained("it needs a worker, and this version of nncli on every machine"):
                self._client.wait_for_workers(1, timeout=FIRST_WORKER_SECONDS)
                self._client.register_plugin(_Job(set_up, timeout), name=self._name)
                self.size = max(1, sum(self._client.nthreads().values()))
        except BaseException:
            self.close()
            raise

    def submit(self, item: bytes) -> Callable[[], Reply | Failure]:
        with self._explained():
            future = self._client.submit(_work, self._name, item, pure=False)
        return partial(self._wait, future)

    def close(self) -> None:
        with suppress(Exception):  # the scheduler may be what failed
            self._client.unregister_worker_plugin(self._name)
        self._client.close()

    def _wait(self, future: "Future[Reply | Failure | NnapiError]") -> Reply | Failure:
        with self._explained():
            try:
                answer = future.result()
            except KilledWorker:
                return Failure("crash", "it crashed: every Dask worker that took it was lost")
        if isinstance(answer, NnapiError):
            raise answer
        return answer

    @contextmanager
    def _explained(self, fix: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise UnavailableDevice(f"the Dask cluster at {self._address}: {cause}", fix) from error

"""Worker processes that may crash or hang without harming their caller.

They are plain subprocesses because a Dask worker may not start `multiprocessing` children.
"""

import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedReader, BufferedWriter
from pathlib import Path
from typing import Literal, cast

from nncli.errors import BadState, DriverCrashed, OpFailed, ResultCode
from nncli.runtime.workers.child import Reply
from nncli.runtime.workers.constants import Constants, Sender

SET_UP_SECONDS = 600.0
EXIT_SECONDS = 5.0
# The workers provide the parallelism, so the libraries inside them should use one thread each.
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Failure:
    """What an item gets in place of a result."""

    kind: Literal["error", "crash", "hang"]
    message: str
    fix: str = ""
    code: ResultCode = ResultCode.OP_FAILED


class _Process:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", "from nncli.runtime.workers.child import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=ONE_THREAD | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # so that Ctrl-C does not reach it, even while Python starts
        )
        self._requests = cast(BufferedWriter, self._process.stdin)
        self._replies = cast(BufferedReader, self._process.stdout)
        self._constants = Sender()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(
        self, payload: bytes, timeout: float | None, constants: Constants | None = None
    ) -> Reply | Failure:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            self._constants.send(constants or {}, self._requests)
            pickle.dump((payload, timeout), self._requests)
            self._requests.flush()

            if self._replies.peek(1).startswith(pickle.PROTO):
                reply: Reply = pickle.load(self._replies)
                return reply
        return self._post_mortem(timeout)

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self._replies.close()
        with suppress(OSError):
            self._requests.close()

    def _post_mortem(self, timeout: float | None) -> Failure:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)
        self.kill()
        report = self._replies.read().decode(errors="replace")
        status = self._process.wait()
        if report.startswith("Timeout"):
            message = f"it hung: no result in {timeout:g} s{_place(report)}"
            return Failure("hang", message, code=ResultCode.MISSED_DEADLINE_TRANSIENT)
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return Failure("crash", f"it crashed: {cause}{_place(report)}")


def _place(report: str) -> str:
    """The innermost frame of the main thread, which a faulthandler report lists last."""
    main_thread = report.rpartition("most recent call first")[2]
    frame = re.search(r'File "(.*)", line (\d+) in (.*)', main_thread)
    return f", at {Path(frame[1]).name}:{frame[2]} in {frame[3].strip()}" if frame else ""


class ProcessPool:
    """Gives each calling thread a process that is set up, starting one when none is idle."""

    def __init__(self, set_up: bytes, timeout: float | None) -> None:
        self._set_up = set_up
        self._timeout = timeout
        self._lock = threading.Lock()
        self._idle: list[_Process] = []
        self._busy: set[_Process] = set()
        self._closed = False

    def call(
        self, item: bytes, timeout: float | None = None, constants: Constants | None = None
    ) -> Reply | Failure:
        """Raises only if a worker cannot be set up, since then no item could succeed.

        `timeout` replaces the pool's for this item.
        """
        process, is_new = self._take()
        sound = False
        try:
            warnings = self._prepare(process) if is_new else ()
            reply = process.ask(item, timeout or self._timeout, constants)
            if isinstance(reply, Failure):
                return reply
            sound = True
            return reply._replace(warnings=warnings + reply.warnings)
        finally:
            self._give_back(process, sound)

    def close(self) -> None:
        """Ends every process at once. A thread that waits on one sees a crash."""
        with self._lock:
            self._closed = True
            for process in self._busy:
                process.kill()
            while self._idle:
                self._idle.pop().close()

    def _take(self) -> tuple[_Process, bool]:
        with self._lock:
            if self._closed:
                raise BadState("the workers have been stopped")
            while self._idle and not self._idle[-1].alive:
                self._idle.pop().close()
            is_new = not self._idle
            process = _Process() if is_new else self._idle.pop()
            self._busy.add(process)
            return process, is_new

    def _give_back(self, process: _Process, sound: bool) -> None:
        with self._lock:
            self._busy.remove(process)
            if sound and not self._closed:
                self._idle.append(process)
            else:
                process.close()

    def _prepare(self, process: _Process) -> tuple[str, ...]:
        reply = process.ask(self._set_up, SET_UP_SECONDS)
        if isinstance(reply, Failure):
            error = DriverCrashed if reply.kind == "crash" else OpFailed
            raise error(f"a worker could not be set up: {reply.message}")
        if reply.error is not None:
            raise reply.error
        return reply.warnings

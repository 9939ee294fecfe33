"""Where the runner runs: what it needs of a machine, and this machine as one."""

import os
import platform
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple, Protocol

from nncli.errors import UnavailableDevice

IN_RUNNER = "NNCLI_IN_RUNNER"  # set for the runner, whose library may be nncli's own
KEPT_ERROR_BYTES = 8 << 10
EXIT_SECONDS = 5.0
SIGNALLED = 128  # a shell adds it to the number of the signal that ended a program


class Log(NamedTuple):
    lines: list[str]
    reports_crash: bool = False

    def after(self, message: str) -> str:
        quoted = " | ".join(f"{line:.400}" for line in self.lines)
        return f"{message}; the log says: {quoted}" if quoted else message


class Process(Protocol):
    """A runner. Any call may raise an `OSError`, such as `TimeoutError`."""

    def send(self, content: bytes, timeout: float | None) -> None: ...

    def receive(self, timeout: float | None) -> bytes:
        """Some more of its output, or nothing at its end."""

    def exit_status(self) -> int:
        """As a shell gives it, once the output has ended."""

    def await_errors(self) -> None:
        """Lets what it has printed arrive."""

    def take_errors(self) -> bytes:
        """The end of what it has printed since the last call."""

    def close(self) -> None:
        """The runner ends when it sees that."""


class Host(Protocol):
    name: str  # as reports give it; "" for this machine
    platform: str  # as `compile --target` names it
    origin: Mapping[str, str]  # facts about it, for a recorded profile

    def start(self, program: bytes, library_folder: str) -> Process: ...

    def system_log(self, pid: int, seconds: float) -> Log:
        """What the system has logged in the last `seconds` that may concern this process."""


class ThisMachine:
    name = ""

    def __init__(self) -> None:
        if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
            raise UnavailableDevice(
                "a local NNAPI library needs 64-bit Linux, on x86 or Arm",
                "load it on a phone or a board, as adb:PATH.so:NAME",
            )
        self.platform = f"{platform.machine()}-linux"
        self.origin: Mapping[str, str] = {}

    def start(self, program: bytes, library_folder: str) -> Process:
        return _Child(program, library_folder)

    def system_log(self, pid: int, seconds: float) -> Log:
        return Log([])


class _Child:
    def __init__(self, program: bytes, library_folder: str) -> None:
        folders = filter(None, [os.environ.get("LD_LIBRARY_PATH"), library_folder])
        self._socket, theirs = socket.socketpair()
        self._errors = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 (see `close`)
        self._parent = os.getpid()
        with theirs, os.fdopen(os.memfd_create("nncli-runner"), "wb", buffering=0) as file:
            file.write(program)
            self._process = subprocess.Popen(
                ["nncli-runner"],
                executable=f"/proc/self/fd/{file.fileno()}",
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._errors,
                pass_fds=[file.fileno()],
                env=dict(os.environ, LD_LIBRARY_PATH=":".join(folders)) | {IN_RUNNER: "1"},
                start_new_session=True,  # so that Ctrl-C is not taken for a crash
            )

    def send(self, content: bytes, timeout: float | None) -> None:
        self._socket.settimeout(timeout)
        self._socket.sendall(content)

    def receive(self, timeout: float | None) -> bytes:
        self._socket.settimeout(timeout)
        return self._socket.recv(1 << 20)

    def exit_status(self) -> int:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)
        self._process.kill()
        status = self._process.wait()
        return status if status >= 0 else SIGNALLED - status

    def await_errors(self) -> None:
        """They are in the file at once."""

    def take_errors(self) -> bytes:
        self._errors.seek(max(self._errors.seek(0, os.SEEK_END) - KEPT_ERROR_BYTES, 0))
        printed = self._errors.read()
        self._errors.truncate(0)
        return printed

    def close(self) -> None:
        self._socket.close()
        self._errors.close()
        if os.getpid() == self._parent:  # a fork leaves it to its parent
            with suppress(ProcessLookupError):  # with the programs that its driver has started
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

"""A running runner: sending it scripts, and telling how it was lost."""

import os
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

from nncli.compiler.image import WORD_BYTES
from nncli.compiler.standalone.platforms import PLATFORMS
from nncli.devices.remote.hosts import SIGNALLED, Host, Log
from nncli.devices.remote.program import GREETING, runner_program
from nncli.devices.remote.script import Argument, Place, Reply, Script, Stored
from nncli.errors import DriverCrashed, DriverHung, UnavailableDevice

START_SECONDS = 60.0
LOG_LINES = 8
TEXT_BYTES = 512
CLOCK_MONOTONIC = 1
# By Linux's numbers, which the system that runs nncli may not share.
SIGNALS = {
    4: "SIGILL",
    5: "SIGTRAP",
    6: "SIGABRT",
    7: "SIGBUS",
    8: "SIGFPE",
    9: "SIGKILL",
    11: "SIGSEGV",
}

Call = tuple[int, int]  # a function, and its argument


class Runner:
    """One process, which serves one thread at a time. The addresses in it end with it."""

    def __init__(self, host: Host, library_folder: str, hang_timeout: float | None) -> None:
        self.host = host
        self._hang_timeout = hang_timeout or None
        self._releases = deque[Call]()
        self._owner, self._sent_at = os.getpid(), monotonic()
        self._greeting = {"pid": 0}
        program = runner_program(PLATFORMS[host.platform])
        self._process = host.start(program, library_folder)
        self.close = weakref.finalize(self, self._process.close)
        try:
            greeting = self._exchange(b"", len(GREETING) * WORD_BYTES, START_SECONDS)
        except (DriverCrashed, DriverHung) as error:
            raise UnavailableDevice(f"nncli's runner did not start: {error}") from None
        self._greeting = dict(zip(GREETING, memoryview(greeting).cast("q"), strict=True))

    def __getitem__(self, name: str) -> int:
        """A word of its greeting."""
        return self._greeting[name]

    @property
    def is_usable(self) -> bool:
        """A fork must start its own, as its parent may go on with this one."""
        return self.close.alive and os.getpid() == self._owner

    def script(self) -> Script:
        """A new one, which starts by releasing what is no longer needed."""
        script = Script()
        while self._releases:
            script.call(*self._releases.popleft())
        return script

    def run(self, script: Script, timeout: float | None = None, keep: bool = False) -> Reply:
        """`timeout` replaces the usual one. With `keep`, the caller releases the script's block."""
        self._process.take_errors()
        timeout = timeout or self._hang_timeout
        reply = Reply(self._exchange(script.message(), script.returned_bytes, timeout))
        if not keep:
            self._releases.append((self["free"], reply.block))
        return reply

    def release_with(self, owner: object, calls: Sequence[Call]) -> None:
        """Makes the calls once `owner` has gone."""
        weakref.finalize(owner, self._releases.extend, calls)

    def copy_text(self, script: Script, pointer: Argument) -> Place:
        """Has a C string come back."""
        copy = script.returned(TEXT_BYTES)
        script.call(self["snprintf"], copy, TEXT_BYTES, script.put_text("%s"), pointer)
        return copy

    def load_library(self, script: Script, path: Place) -> tuple[Place, Place]:
        """Where its handle will be, and the cause if that is null."""
        handle = script.evaluate(self["dlopen"], path, 2)  # RTLD_NOW
        return handle, self.copy_text(script, Stored(script.evaluate(self["dlerror"])))

    def find(self, script: Script, library: Place, symbol: str) -> Place:
        return script.evaluate(self["dlsym"], Stored(library), script.put_text(symbol))

    @contextmanager
    def timing(self, script: Script) -> Iterator[Place]:
        """Times some calls by the runner's clock. `elapsed` reads the result."""
        times = script.returned(4 * WORD_BYTES)
        script.call(self["clock_gettime"], CLOCK_MONOTONIC, times)
        yield times
        script.call(self["clock_gettime"], CLOCK_MONOTONIC, times + 2 * WORD_BYTES)

    def log(self) -> Log:
        """The end of what the runner printed, and the system logged, during the last script."""
        self._process.await_errors()
        printed = self._process.take_errors().decode(errors="replace").splitlines()
        logged, reports_crash = self.host.system_log(self["pid"], monotonic() - self._sent_at)
        lines = dict.fromkeys(filter(None, map(str.strip, printed + logged)))
        return Log([*lines][-LOG_LINES:], reports_crash)

    def _exchange(self, message: bytes, nbytes: int, timeout: float | None) -> bytearray:
        self._sent_at, answer = monotonic(), bytearray()
        try:
            try:
                self._process.send(message, timeout)
                while len(answer) < nbytes and (more := self._process.receive(timeout)):
                    answer += more
            except TimeoutError:
                raise DriverHung(self.log().after(f"it hung: no result in {timeout:g} s")) from None
            except OSError:
                pass  # the exit status tells why
            if len(answer) < nbytes:
                status = self._process.exit_status()
                cause = SIGNALS.get(status - SIGNALLED, f"exit status {status}")
                raise DriverCrashed(self.log().after(f"it crashed: {cause}"))
        except BaseException:  # Ctrl-C too leaves it in the middle of a script
            self.close()
            raise
        return answer


def elapsed(reply: Reply, times: Place) -> float:
    seconds, nanoseconds, later_seconds, later_nanoseconds = reply.unpack(times, "4q")
    return float(later_seconds - seconds + (later_nanoseconds - nanoseconds) / 1e9)

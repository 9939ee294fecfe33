"""Turning the crash of an engine or a plug-in into an error that names the operation.

A driver in a worker process can crash safely, but starting the worker and copying tensors would
slow every run and spoil every timing. So just before it loads such a driver, the command forks.
The child goes on, and calls the driver directly. The parent waits, and only if the child crashes
does it go on from the same point, with those drivers in workers. A driver that calls C's `exit`
counts as a crash too, since its status of 0 would pass a check that never ran.
"""

import atexit
import mmap
import os
import re
import signal
import sys
import threading
from contextlib import suppress
from enum import Enum, auto

import nncli.cli
from nncli.cli.interruption import INTERRUPTED
from nncli.devices import Driver
from nncli.devices.discovery import Device, source_of
from nncli.errors import warn

CRASHES = {"SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV", "SIGSYS", "SIGTRAP"}
# How long after Ctrl-C the signal is forwarded to the child, and when the child is killed for
# ignoring it.
FORWARD_SECONDS, KILL_SECONDS = 0.5, 5.0
_STREAM = re.compile(r"(^|=)(-|/dev/stdin|/dev/fd/\d+)$")


class _Mode(Enum):
    UNDECIDED = auto()
    DIRECT = auto()
    ISOLATED = auto()


_mode = _Mode.UNDECIDED


def open_supervised(device: Device) -> Driver:
    """`open_device` for the command line."""
    source = source_of(device)
    if source.may_crash and _must_isolate():
        from nncli.runtime.workers.isolation import IsolatedDriver

        return IsolatedDriver(source.load, None)
    return source.load()


def _must_isolate() -> bool:
    """Call it before loading foreign code. The first call forks, and may return twice."""
    global _mode
    if _mode is _Mode.UNDECIDED and nncli.cli.is_own_process:
        # A stream cannot be read a second time, and a fork keeps no other thread.
        reads_stream = any(map(_STREAM.search, sys.argv[1:]))
        can_fork = hasattr(os, "fork") and threading.active_count() == 1 and not reads_stream
        _mode = _fork() if can_fork else _Mode.ISOLATED
    return _mode is _Mode.ISOLATED


def _fork() -> _Mode:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    reader, writer = os.pipe()
    has_finished = mmap.mmap(-1, 1)  # a flag that both processes see
    try:
        child = os.fork()
    except OSError:
        return _Mode.ISOLATED
    if not child:
        os.close(writer)
        atexit.register(has_finished.write_byte, True)
        threading.Thread(target=_exit_with_parent, args=(reader,), daemon=True).start()
        return _Mode.DIRECT
    status = _wait(child)
    if status < 0 and signal.Signals(-status).name in CRASHES:
        warn(f"a device crashed ({signal.strsignal(-status)}); running again to find the cause")
        return _Mode.ISOLATED
    if status >= 0 and status != INTERRUPTED and not has_finished[0]:
        warn(f"a device ended the process (exit status {status}); running again to find the cause")
        return _Mode.ISOLATED
    os._exit(status if status >= 0 else 128 - status)


def _exit_with_parent(pipe: int) -> None:
    os.read(pipe, 1)  # returns once the parent has gone
    os._exit(INTERRUPTED)


def _wait(child: int) -> int:
    """Waits for the child, and forwards Ctrl-C, which `kill` sends only to the parent."""
    timers: list[threading.Timer] = []

    def send(number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(child, number)

    def on_interrupt(*_: object) -> None:
        for seconds, number in ((FORWARD_SECONDS, signal.SIGINT), (KILL_SECONDS, signal.SIGKILL)):
            timers.append(threading.Timer(seconds, send, (number,)))
            timers[-1].start()

    previous = signal.getsignal(signal.SIGINT)
    if previous is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, on_interrupt)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    signal.signal(signal.SIGINT, previous)
    return INTERRUPTED if timers else status

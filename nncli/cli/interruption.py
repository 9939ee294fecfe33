"""Ctrl-C ends a command with one line and status 130, however early or late it comes."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

INTERRUPTED = 130  # what a shell reports for Ctrl-C
MESSAGE = "\ninterrupted"


def exit_on_interrupt() -> None:
    """Makes Ctrl-C exit at once.

    Use it before and after a command, when nothing needs cleaning up.
    """
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # not if it is ignored
        signal.signal(signal.SIGINT, _exit)


@contextmanager
def raising_on_interrupt() -> Iterator[None]:
    """Here Ctrl-C raises KeyboardInterrupt, so that files and workers are cleaned up."""
    if signal.getsignal(signal.SIGINT) is not _exit:
        yield
        return
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, _exit)
        if interrupted:  # an extension module that is loading turns it into another error
            raise KeyboardInterrupt


def _exit(*_: object) -> None:
    with suppress(OSError):
        os.write(2, f"{MESSAGE}\n".encode())
    os._exit(INTERRUPTED)

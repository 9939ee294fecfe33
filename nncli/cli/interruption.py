"""Ctrl-C ends a command with one line and status 130, however early or late it comes."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

INTERRUPTED = 130  # what a shell reports for Ctrl-C
MESSAGE = "\ninterrupted"
RESEND_SECONDS = 0.05


def exit_on_interrupt() -> None:
    """Makes Ctrl-C exit at once.

    Use it before and after a command, when nothing needs cleaning up.
    """
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # not if it is ignored
        signal.signal(signal.SIGINT, exit_interrupted)


@contextmanager
def raising_on_interrupt() -> Iterator[None]:
    """Here Ctrl-C raises KeyboardInterrupt, so that files and workers are cleaned up."""
    if signal.getsignal(signal.SIGINT) is not exit_interrupted:
        yield
        return
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    def on_unraisable(event: "sys.UnraisableHookArgs") -> None:
        """Python prints and drops what is raised in a finalizer, so the signal is sent again."""
        if event.exc_type is KeyboardInterrupt:
            from threading import Timer

            Timer(RESEND_SECONDS, signal.raise_signal, [signal.SIGINT]).start()
        else:
            usual_hook(event)

    usual_hook, sys.unraisablehook = sys.unraisablehook, on_unraisable
    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        sys.unraisablehook = usual_hook
        signal.signal(signal.SIGINT, exit_interrupted)
        if interrupted:  # an extension module that is loading turns it into another error
            raise KeyboardInterrupt


def exit_interrupted(*_: object) -> None:
    with suppress(OSError):
        os.write(2, f"{MESSAGE}\n".encode())
    os._exit(INTERRUPTED)

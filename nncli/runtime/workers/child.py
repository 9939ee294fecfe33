"""The inside of a worker process: pickled requests in, pickled replies out.

If the process crashes or overruns, `faulthandler` writes its report where the reply would have
gone. Its watchdog needs no interpreter lock, and outlives a parent that was killed.
"""

import faulthandler
import os
import pickle
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, BinaryIO, NamedTuple

from nncli.errors import NnapiError, NnapiWarning, as_nnapi_error
from nncli.runtime.workers import constants


class Reply(NamedTuple):
    result: Any = None
    error: NnapiError | None = None
    warnings: tuple[str, ...] = ()


def serve() -> None:
    """The first request is the set-up, which returns the function that takes all later ones."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C ends
    requests, replies = _take_standard_streams()
    faulthandler.enable(replies, all_threads=False)
    work: Callable[[Any], Any] | None = None

    def handle(payload: bytes) -> Any:
        nonlocal work
        if work is not None:
            return work(pickle.loads(payload))
        work = pickle.loads(payload)()
        return None

    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):  # the parent has gone
        while True:
            constants.receive(requests)
            payload, timeout = pickle.load(requests)
            if timeout:
                faulthandler.dump_traceback_later(timeout, file=replies, exit=True)
            reply = _answer(handle, payload)
            faulthandler.cancel_dump_traceback_later()
            replies.writelines(reply)
            replies.flush()
            del reply  # or its arrays would stay for the whole of the next request
    os._exit(0)  # without waiting for any thread that a driver has left running


def _take_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Reserves stdin and stdout for requests and replies, away from drivers and specs."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return requests, replies


def _answer(handle: Callable[[bytes], Any], payload: bytes) -> list[bytes]:
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", NnapiWarning)
            result = handle(payload)
        return _pickled(Reply(result, warnings=tuple(str(w.message) for w in caught)))
    except (Exception, SystemExit) as cause:
        return _pickled(Reply(error=_plain(as_nnapi_error(cause))))


def _pickled(reply: Reply) -> list[bytes]:
    """In parts, so that large arrays are not copied. Nothing is sent unless all of it pickles."""
    parts: list[bytes] = []
    pickle.dump(reply, SimpleNamespace(write=parts.append), pickle.HIGHEST_PROTOCOL)
    return parts


def _plain(error: NnapiError) -> NnapiError:
    """Converts an error to one of nncli's classes, as a driver's subclass may not unpickle."""
    ours: type[NnapiError] = next(
        cls for cls in type(error).__mro__ if cls.__module__ == NnapiError.__module__
    )
    return error if type(error) is ours else ours(str(error), error.fix)

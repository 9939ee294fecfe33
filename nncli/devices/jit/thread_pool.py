"""The helper threads of one workspace."""

from __future__ import annotations

import ctypes
import sys
import threading
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nncli.compiler.image import WORD_BYTES
from nncli.compiler.pool_words import LINE, MOST_TASKS_PER_THREAD, POOL_WORDS, HelperWord, PoolWord
from nncli.devices.jit.loader import LoadedCode
from nncli.devices.jit.pages import address_of, zeroed

Words = NDArray[np.int64]

# Python's own locks work on every system, and without holding the interpreter lock.
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_OnLock = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int)
_acquire = _OnLock(("PyThread_acquire_lock", ctypes.pythonapi))
_release = _OnLock(("PyThread_release_lock", ctypes.pythonapi))
_free_lock = _OnLock(("PyThread_free_lock", ctypes.pythonapi))
if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
_SERVICES = {PoolWord.ACQUIRE: _acquire, PoolWord.RELEASE: _release, PoolWord.YIELD: _yield}
_Serve = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int64)


class ThreadPool:
    """Its helpers end when this object is collected."""

    def __init__(self, runtime: LoadedCode, threads: int) -> None:
        shared, helpers = _words(POOL_WORDS), _words(threads * LINE).reshape(threads, LINE)
        claims = _words(threads * MOST_TASKS_PER_THREAD * LINE)
        shared[PoolWord.THREADS] = threads
        shared[PoolWord.HELPERS], shared[PoolWord.CLAIMS] = address_of(helpers), address_of(claims)
        for word, function in _SERVICES.items():
            shared[word] = ctypes.cast(function, ctypes.c_void_p).value or 0

        self.address, self.parallel_for = address_of(shared), runtime.address("parallel_for")
        self._held = (runtime, shared, helpers, claims)
        for thread in range(1, threads):
            lock = _Lock()
            helpers[thread, HelperWord.LOCK] = lock.address
            call = (_Serve(runtime.address("serve")), self.address, thread, (self._held, lock))
            threading.Thread(target=_serve, args=call, name="cpu-jit", daemon=True).start()
            weakref.finalize(self, _close, shared, helpers[thread], lock).atexit = False


class _Lock:
    """A lock that starts out held, for a helper to sleep on."""

    def __init__(self) -> None:
        self.address = _new_lock()
        _acquire(self.address, 1)
        weakref.finalize(self, _free_lock, self.address, 0).atexit = False


def _serve(serve: Any, pool: int, thread: int, _held: object) -> None:
    serve(pool, thread)


def _close(shared: Words, helper: Words, lock: _Lock) -> None:
    shared[PoolWord.CLOSED] = 1
    if helper[HelperWord.ASLEEP]:
        _release(lock.address, 0)


def _words(count: int) -> Words:
    return zeroed(count * WORD_BYTES).view(np.int64)

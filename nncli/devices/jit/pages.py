"""Memory for weights and arenas."""

from __future__ import annotations

import contextlib
import mmap
import sys

import numpy as np
from numpy.typing import NDArray

from nncli.compiler.image import Bytes

HUGE_PAGE = 2 << 20


def zeroed(nbytes: int) -> Bytes:
    """Aligned, zeroed bytes, in huge pages where that is possible and worth it.

    Besides sparing the TLB, contiguous physical memory spreads evenly over the caches.
    """
    huge = sys.platform == "linux" and nbytes >= HUGE_PAGE // 8
    alignment = HUGE_PAGE if huge else 128
    if huge:
        pages = mmap.mmap(-1, (nbytes // HUGE_PAGE + 2) * HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        with contextlib.suppress(OSError):  # the kernel may be built without them
            pages.madvise(mmap.MADV_HUGEPAGE)
        memory = np.frombuffer(pages, np.uint8)
    else:
        memory = np.zeros(nbytes + alignment, np.uint8)
    start = -address_of(memory) % alignment
    return memory[start : start + nbytes]


def address_of(array: NDArray[np.generic]) -> int:
    return int(array.ctypes.data)

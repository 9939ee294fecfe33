"""A compiled program's read-only data, and the layout of the table that drives its kernels.

The data starts with the table, as pairs of a base and an offset, so it holds no address and may
lie anywhere. `init` adds each pair up into a word at the start of the workspace.

Symbolic extents add more bases, which the program's `evaluate` computes. `resize` then adds the
pairs up again.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

WORD_BYTES = 8
PAUSED = -1
"""The status of a run that has used up its budget, and can be resumed."""
MEASURED = -2
"""The status of a run that has learned more extents, and the target of the step that does so."""
FAILURE = -1
"""The target of a jump that ends the run with an error."""
UNLIMITED = 2**63 - 1


class Base(IntEnum):
    ZERO = 0
    WORKSPACE = 1
    DATA = 2
    EVALUATE = 3  # the function, which `list_kernels` lists first
    FIRST_KERNEL = 4


class Header(IntEnum):
    """The table's first words."""

    POSITION = 0
    STEP_COUNT = 1
    BINDINGS = 2
    BINDING_COUNT = 3
    WORKSPACE = 4  # its own address
    DATA = 5
    ARENA = 6  # where the buffers of symbolic size lie; the caller may move them
    ARENA_BYTES = 7  # what those need, as far as the extents are known
    STAGE = 8  # how far they are known: 0 when a run starts
    STEPS = 9


class StepWord(IntEnum):
    """The fields of a step. One without a kernel is a jump, taken unless its argument is true."""

    KERNEL = 0
    ADDRESSES = 1
    UNITS = 2
    CYCLES = 3
    TARGET = 4
    TIMES_TAKEN = 5
    TIMES_PASSED = 6  # since it was last taken
    MOST_TIMES_PASSED = 7
    STAGE = 8  # the one that a measuring step begins


class Binding(IntEnum):
    """The words that tell `run` where to put the address of a place in an input or output."""

    DESTINATION = 0
    IS_OUTPUT = 1
    NUMBER = 2
    OFFSET = 3


class Host(IntEnum):
    """The fields of the structure that the caller passes to `run`."""

    PARALLEL_FOR = 0  # null, or `(pool, kernel, addresses, units, cycles)`
    POOL = 1
    BUDGET = 2  # the estimated cycles after which the run pauses


@dataclass(frozen=True)
class Image:
    data: Bytes
    constants_start: int
    """Where in the data the table ends."""
    arena_start: int
    """Where in the workspace the table ends."""
    workspace_bytes: int
    """Without the buffers of symbolic size."""
    extents_word: int
    """Where the caller writes the given extents."""
    shapes_word: int
    """Where the extents of each output stand, and then those of each input."""

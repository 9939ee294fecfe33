"""A compiled graph as plain data: all that is needed to run it, and what the cache stores."""

from __future__ import annotations

from dataclasses import dataclass

import msgpack
import numpy as np

from nncli.compiler.image import Bytes
from nncli.devices.jit.pages import zeroed

LENGTH_BYTES = 8


@dataclass(frozen=True)
class Artifact:
    kernels: bytes
    """An object file with the program's `list_kernels`."""
    runtime: bytes
    """An object file with the entry points and the thread pool, which suit any program."""
    workspace_bytes: int
    working_bytes: int
    """What counts against the memory limit: the temporaries and the outputs of fixed size."""
    is_open: bool
    """Whether it has symbolic extents."""
    extents_word: int
    shapes_word: int
    outputs: list[tuple[int, int]]
    """Each output's rank, and the stage from which its shape is known."""
    origins: list[tuple[int, ...]]
    """The operations that each step computes."""
    loops: list[tuple[int, int, int]]
    """Each loop's first step, the jump that leaves it, and its last step."""
    data: Bytes

    def to_bytes(self) -> bytes:
        header = msgpack.packb({k: v for k, v in vars(self).items() if k != "data"})
        return b"".join([len(header).to_bytes(LENGTH_BYTES), header, self.data.data])

    @classmethod
    def from_bytes(cls, stored: memoryview) -> Artifact:
        end = LENGTH_BYTES + int.from_bytes(stored[:LENGTH_BYTES])
        data = zeroed(len(stored) - end)
        data[:] = np.frombuffer(stored[end:], np.uint8)
        return cls(**msgpack.unpackb(stored[LENGTH_BYTES:end], use_list=False), data=data)

"""A library's read-only data, in which equal arrays are stored once."""

from __future__ import annotations

from hashlib import sha256

import numpy as np

from nncli.compiler.codegen.function import Module
from nncli.compiler.passes.memory import ALIGNMENT, aligned
from nncli.model import Array

MARK = b"nncli writes the model's table and weights from here on."
"""LLVM reads constants as text, which is slow. So it gets this mark and room, for `fill`."""


def digest(array: Array) -> bytes:
    return sha256(np.ascontiguousarray(array).data).digest()


class Pool:
    def __init__(self) -> None:
        self._data = bytearray()
        self._offsets: dict[bytes, int] = {}

    @property
    def end(self) -> int:
        """Where the next array goes, unless it needs less alignment."""
        return aligned(len(self._data))

    def add(self, array: Array, alignment: int = ALIGNMENT) -> int:
        """Returns where these bytes lie."""
        if (key := digest(array)) not in self._offsets or self._offsets[key] % alignment:
            self._offsets[key] = self.append(array, alignment)
        return self._offsets[key]

    def append(self, array: Array, alignment: int = ALIGNMENT) -> int:
        self._data += bytes(-len(self._data) % alignment)
        start = len(self._data)
        self._data += array.tobytes()
        return start

    def declare(self, module: Module, name: str) -> None:
        module.add_constant(name, MARK, ALIGNMENT, zeros=self.end - len(MARK))

    def fill(self, object_file: bytes) -> bytes:
        start, content = object_file.index(MARK), memoryview(object_file)
        return b"".join([content[:start], self._data, content[start + len(self._data) :]])

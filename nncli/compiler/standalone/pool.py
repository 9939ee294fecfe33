"""A library's read-only data, in which equal arrays are stored once."""

from __future__ import annotations

from hashlib import sha256

import numpy as np

from nncli.compiler.passes.memory import ALIGNMENT, aligned
from nncli.compiler.rope import Rope, Spool
from nncli.model import Array


def digest(array: Array) -> bytes:
    return sha256(np.ascontiguousarray(array).data).digest()


class Pool:
    def __init__(self, symbol: str) -> None:
        self.symbol = symbol
        self._data = Spool()
        self._offsets: dict[bytes, int] = {}

    @property
    def end(self) -> int:
        """Where the next array goes, unless it needs less alignment."""
        return aligned(len(self._data))

    @property
    def content(self) -> Rope:
        return Rope(self._data).padded(ALIGNMENT)

    def add(self, array: Array, alignment: int = ALIGNMENT) -> int:
        """Returns where these bytes lie."""
        array = np.ascontiguousarray(array)
        if (key := digest(array)) not in self._offsets or self._offsets[key] % alignment:
            self._offsets[key] = self.append(array, alignment)
        return self._offsets[key]

    def append(self, array: Array, alignment: int = ALIGNMENT) -> int:
        with self._data.appending() as file:
            file.write(bytes(-file.tell() % alignment))
            start = file.tell()
            file.write(array.ravel().data)
        return start

"""A mapped file as a stream, for the libraries that decode one."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nncli import limits
from nncli.errors import BadData

# Each read counts as at least this many bytes, because a decoder that scans byte by byte is slow.
_READ_COST = 512
_LEAST_ALLOWANCE = 2**22  # what a photo's thumbnails and colour profile may take


class Stream(io.RawIOBase):
    """Unlike `io.BytesIO`, it copies only the bytes that are read."""

    def __init__(self, data: memoryview) -> None:
        super().__init__()
        self._data = data
        self._position = 0
        self._allowance: int | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = max(offset + (0, self._position, len(self._data))[whence], 0)
        return self._position

    def read(self, size: int | None = -1, /) -> bytes:
        rest = self._data[self._position :]
        piece = rest if size is None or size < 0 else rest[:size]
        if self._allowance is not None:
            self._allowance -= max(len(piece), _READ_COST)
            if self._allowance < 0:
                raise BadData("the file is damaged, or its header is longer than the limit")
        self._position += len(piece)
        return bytes(piece)

    def readinto(self, buffer: Any, /) -> int:
        piece = self.read(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    @contextmanager
    def reading_header(self, max_memory: int = limits.WORKING_MEMORY) -> Iterator[None]:
        """Stops a decoder that would search all of a large, damaged file for its header."""
        self._allowance = min(limits.HEADER_BYTES, max(max_memory // 2, _LEAST_ALLOWANCE))
        try:
            yield
        finally:
            self._allowance = None

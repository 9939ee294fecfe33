"""A file's bytes as a list of parts, so that weights are never copied on their way to the disk."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import SpooledTemporaryFile, gettempdir
from typing import IO

from nncli.errors import OpFailed

CHUNK_BYTES = 4 << 20


class Spool:
    """Bytes that grow at the end. Once they pass one chunk, they lie in a temporary file."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(CHUNK_BYTES)  # noqa: SIM115
        weakref.finalize(self, _discard, self._file)

    def __len__(self) -> int:
        return self._file.seek(0, os.SEEK_END)

    @contextmanager
    def appending(self) -> Iterator[IO[bytes]]:
        try:
            self._file.seek(0, os.SEEK_END)
            yield self._file
            self._file.flush()
        except OSError as error:
            raise OpFailed(
                f"cannot write a temporary file in {gettempdir()}: {error.strerror or error}",
                "set TMPDIR to a folder with room for the library",
            ) from error

    def chunks(self) -> Iterator[bytes]:
        return chunks_of(self._file, 0, len(self))


class Rope:
    def __init__(self, *parts: bytes | bytearray | Spool | Rope) -> None:
        self._parts = parts

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def __bytes__(self) -> bytes:
        return b"".join(self.chunks())

    def chunks(self) -> Iterator[bytes | bytearray]:
        for part in self._parts:
            yield from part.chunks() if isinstance(part, Spool | Rope) else [part]

    def padded(self, alignment: int) -> Rope:
        return Rope(self, bytes(-len(self) % alignment))


def chunks_of(file: IO[bytes], start: int, stop: int) -> Iterator[bytes]:
    for position in range(start, stop, CHUNK_BYTES):
        file.seek(position)
        yield file.read(min(CHUNK_BYTES, stop - position))


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing repeats a write that failed, which was reported then
        file.close()

"""What the runner is sent in one round trip: a block of memory, and the calls to make on it.

The block has three sections. The first is sent, and ends with the tables of calls and pointers. The
others start as zeros, and the second comes back, with the block's address as its first word. The
block stays until a later script frees it, so a library may keep pointers into it.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from nncli.compiler.image import WORD_BYTES
from nncli.model import Array

ALIGNMENT = 64
MOST_ARGUMENTS = 6


class Header(IntEnum):
    """The words that come before a block."""

    SENT_BYTES = 0
    RETURNED_BYTES = 1
    SCRATCH_BYTES = 2
    CALLS = 3  # an offset
    CALL_COUNT = 4
    POINTERS = 5  # the offset of pairs of offsets: the first place gets the second's address
    POINTER_COUNT = 6


class CallWord(IntEnum):
    FUNCTION = 0
    ARGUMENTS = 1
    STORED = 1 + MOST_ARGUMENTS  # a bit for each word above that is only the value's address
    RESULT = 2 + MOST_ARGUMENTS  # where the result goes, or 0
    # If not 0, a result other than 0 skips to this call, and the failed call's number follows the
    # result.
    ON_FAILURE = 3 + MOST_ARGUMENTS


class Section(IntEnum):
    SENT = 0
    RETURNED = 1
    SCRATCH = 2


@dataclass(frozen=True, slots=True)
class Place:
    """An address in the block."""

    section: Section
    offset: int

    def __add__(self, offset: int) -> "Place":
        return Place(self.section, self.offset + offset)


@dataclass(frozen=True, slots=True)
class Stored:
    """The word that a place holds by the time of the call."""

    place: Place


Argument = int | Place | Stored


@dataclass
class Attempt:
    """Calls that return a status. After one fails, the rest are skipped."""

    outcome: Place
    names: dict[int, str] = field(default_factory=dict)  # by the calls' numbers


class Script:
    def __init__(self) -> None:
        self._sent: list[bytes | memoryview] = []
        self._sizes = {Section.SENT: 0, Section.RETURNED: WORD_BYTES, Section.SCRATCH: 0}
        self._pointers: list[tuple[int, Place]] = []
        self._calls: list[list[int | Place]] = []
        self._attempt: Attempt | None = None

    @property
    def returned_bytes(self) -> int:
        return _aligned(self._sizes[Section.RETURNED], ALIGNMENT)

    def put(
        self, content: bytes | memoryview, pointers: Mapping[int, Place] | None = None
    ) -> Place:
        """Sends bytes. `pointers` has the addresses to write at some offsets in them."""
        end = self._sizes[Section.SENT]
        place = self._reserve(Section.SENT, len(content))
        self._sent += bytes(place.offset - end), content
        self._pointers += ((place.offset + at, target) for at, target in (pointers or {}).items())
        return place

    def put_text(self, text: str) -> Place:
        return self.put(text.encode(errors="surrogateescape") + b"\0")

    def put_words(self, words: Sequence[int | Place]) -> Place:
        pointers = {n * WORD_BYTES: w for n, w in enumerate(words) if isinstance(w, Place)}
        numbers = [word if isinstance(word, int) else 0 for word in words]
        return self.put(struct.pack(f"<{len(words)}q", *numbers), pointers)

    def returned(self, nbytes: int = WORD_BYTES) -> Place:
        return self._reserve(Section.RETURNED, nbytes)

    def scratch(self, nbytes: int = WORD_BYTES) -> Place:
        return self._reserve(Section.SCRATCH, nbytes)

    def _reserve(self, section: Section, nbytes: int) -> Place:
        start = _aligned(self._sizes[section], ALIGNMENT if nbytes >= ALIGNMENT else WORD_BYTES)
        self._sizes[section] = start + nbytes
        return Place(section, start)

    def call(self, function: Argument, *arguments: Argument, result: Place | None = None) -> None:
        """Each argument, and the result, is an integer or a pointer."""
        given = (function, *arguments)
        words = [each.place if isinstance(each, Stored) else each for each in given]
        stored = sum(isinstance(each, Stored) << number for number, each in enumerate(given))
        self._calls.append([*words, *[0] * (CallWord.STORED - len(given)), stored, result or 0, 0])

    def evaluate(self, function: Argument, *arguments: Argument) -> Place:
        """Makes a call, and returns where its result will be."""
        self.call(function, *arguments, result=(result := self.returned()))
        return result

    def require(self, name: str, function: Argument, *arguments: Argument) -> None:
        """Makes a call of the current attempt."""
        assert self._attempt
        self._attempt.names[len(self._calls)] = name
        self.call(function, *arguments, result=self._attempt.outcome)

    @contextmanager
    def attempt(self) -> Iterator[Attempt]:
        self._attempt = attempt = Attempt(self.returned(2 * WORD_BYTES))
        yield attempt
        self._attempt = None
        for number in attempt.names:
            self._calls[number][CallWord.ON_FAILURE] = len(self._calls)

    def message(self) -> bytes:
        """Ends the script."""
        calls = self.put_words([word for call in self._calls for word in call])
        table = _aligned(self._sizes[Section.SENT], ALIGNMENT)
        sent_bytes = _aligned(table + 2 * WORD_BYTES * len(self._pointers), ALIGNMENT)
        starts = 0, sent_bytes, sent_bytes + self.returned_bytes
        pairs = [(at, starts[place.section] + place.offset) for at, place in self._pointers]
        sizes = sent_bytes, self.returned_bytes, self._sizes[Section.SCRATCH]
        header = *sizes, calls.offset, len(self._calls), table, len(pairs)
        padding = bytes(table - self._sizes[Section.SENT])
        pointers = np.array(pairs, "<i8").tobytes().ljust(sent_bytes - table, b"\0")
        return b"".join([np.array(header, "<i8").tobytes(), *self._sent, padding, pointers])


def _aligned(offset: int, alignment: int) -> int:
    return offset + -offset % alignment


class Reply:
    """The section that came back."""

    def __init__(self, content: bytearray) -> None:
        self._content = content
        self.block = self.word(Place(Section.RETURNED, 0))

    def unpack(self, place: Place, layout: str) -> tuple[Any, ...]:
        return struct.unpack_from("<" + layout, self._content, place.offset)

    def word(self, place: Place) -> int:
        return int(self.unpack(place, "q")[0])

    def int32(self, place: Place) -> int:
        return int(self.unpack(place, "i")[0])

    def view(self, place: Place, nbytes: int) -> memoryview:
        return memoryview(self._content)[place.offset : place.offset + nbytes]

    def array(self, place: Place, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        """A copy. In a boolean, any byte but 0 is true."""
        stored = np.dtype(np.uint8) if dtype.kind == "b" else dtype
        return np.ndarray(shape, stored, self._content, place.offset).astype(dtype)

    def text(self, place: Place) -> str:
        end = self._content.index(0, place.offset)
        return self._content[place.offset : end].decode(errors="replace")

    def failure(self, attempt: Attempt) -> tuple[str, int] | None:
        """The name and the status of the call that failed."""
        status = self.int32(attempt.outcome)
        return (attempt.names[self.word(attempt.outcome + WORD_BYTES)], status) if status else None

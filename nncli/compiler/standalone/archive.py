"""A static library: an `ar` archive of object files, with the index that linkers need.

Dates are zero, so the same objects always give the same bytes. Each member has its checksum in
place of its owner and group, which linkers ignore.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import BinaryIO, NamedTuple

from nncli.compiler.rope import CHUNK_BYTES, Rope, chunks_of
from nncli.files import crc32

MAGIC = b"!<arch>\n"
HEADER_BYTES = 60
CODE, DATA = "model.o", "weights.o"
DARWIN_NAME = "#1/12"  # says that the real name is the first 12 bytes of the contents


class Member(NamedTuple):
    name: str
    content: Rope
    symbols: Sequence[str]


def gnu_archive(members: Sequence[Member]) -> Rope:
    """The form for ELF and COFF objects."""

    def entry(name: str, content: Rope) -> Rope:
        return _entry(name + "/", content.padded(2))

    def index(symbols: Sequence[str], places: Sequence[int]) -> Rope:
        names = b"".join(symbol.encode() + b"\0" for symbol in symbols)
        return entry("", Rope(struct.pack(f">{1 + len(places)}I", len(places), *places), names))

    return _archive(members, entry, index)


def darwin_archive(members: Sequence[Member]) -> Rope:
    """Apple's form, in which names precede the contents, and keep them aligned to 8 bytes."""

    def entry(name: str, content: Rope) -> Rope:
        return _entry(DARWIN_NAME, Rope(name.encode().ljust(12, b"\0"), content.padded(8)))

    def index(symbols: Sequence[str], places: Sequence[int]) -> Rope:
        names = [f"_{symbol}\0".encode() for symbol in symbols]
        pairs = zip(accumulate(map(len, names[:-1]), initial=0), places, strict=True)
        parts = Rope(*(struct.pack("<II", *pair) for pair in pairs)), Rope(*names).padded(8)
        return entry("__.SYMDEF", Rope(*(Rope(struct.pack("<I", len(p)), p) for p in parts)))

    return _archive(members, entry, index)


def _archive(
    members: Sequence[Member],
    entry: Callable[[str, Rope], Rope],
    index: Callable[[Sequence[str], Sequence[int]], Rope],
) -> Rope:
    """`index` is given each symbol, and the place of the member that defines it."""
    entries = [entry(member.name, member.content) for member in members]
    symbols = [symbol for member in members for symbol in member.symbols]
    first = len(MAGIC) + len(index(symbols, [0] * len(symbols)))
    starts = zip(members, accumulate(map(len, entries), initial=first), strict=False)
    places = [start for member, start in starts for _ in member.symbols]
    return Rope(MAGIC, index(symbols, places), *entries)


def is_untouched_archive(file: BinaryIO, symbol: str) -> bool:
    """Whether it is just as a function above wrote it, and its index has this symbol."""
    is_ours = file.read(len(MAGIC)) == MAGIC and f"{symbol}\0".encode() in file.read(CHUNK_BYTES)
    position, end = len(MAGIC), file.seek(0, os.SEEK_END)
    # Earlier versions wrote one object file, and some of them no checksum.
    for count, name in enumerate(("/", f"{CODE}/", f"{DATA}/"), 1):
        file.seek(position)
        header = file.read(HEADER_BYTES)
        if not (is_ours and (size := header[-12:-2].strip()).isdigit()):
            return False
        start, position = position + HEADER_BYTES, position + HEADER_BYTES + int(size)
        checksum = crc32(chunks_of(file, start, min(position, end)))
        is_ours = any(
            header == _header(spelling, int(size), each)
            for spelling in (name, DARWIN_NAME)
            for each in (checksum, 0)
        )
        if position == end:
            return is_ours and count > 1
    return False


def _entry(name: str, content: Rope) -> Rope:
    return Rope(_header(name, len(content), crc32(content.chunks())), content)


def _header(name: str, size: int, checksum: int) -> bytes:
    user, group = divmod(checksum, 2**16)
    return f"{name:16}{0:<12}{user:<6}{group:<6}{644:<8}{size:<10}`\n".encode()

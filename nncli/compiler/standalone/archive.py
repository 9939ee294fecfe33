"""A static library: an `ar` archive of one object file, with the index that linkers need.

Dates and owners are zero, so the same object always gives the same bytes.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from itertools import accumulate

MAGIC = b"!<arch>\n"
HEADER_BYTES = 60
MEMBER = "model.o"


def gnu_archive(object_file: bytes, symbols: Sequence[str]) -> bytes:
    """The form for ELF and COFF objects."""
    names = _padded(b"".join(symbol.encode() + b"\0" for symbol in symbols), 2)
    member_start = len(MAGIC) + HEADER_BYTES + 4 * (1 + len(symbols)) + len(names)
    index = struct.pack(f">{1 + len(symbols)}I", len(symbols), *[member_start] * len(symbols))
    return MAGIC + _member("/", index + names) + _member(f"{MEMBER}/", _padded(object_file, 2))


def darwin_archive(object_file: bytes, symbols: Sequence[str]) -> bytes:
    """Apple's form, in which names precede the contents, and keep them aligned to 8 bytes."""

    def member(name: str, contents: bytes) -> bytes:
        return _member("#1/12", name.encode().ljust(12, b"\0") + _padded(contents, 8))

    def index(member_start: int) -> bytes:
        starts = accumulate(map(len, names[:-1]), initial=0)
        entries = b"".join(struct.pack("<II", start, member_start) for start in starts)
        sized = (
            struct.pack("<I", len(part)) + part for part in (entries, _padded(b"".join(names), 8))
        )
        return member("__.SYMDEF", b"".join(sized))

    names = [f"_{symbol}\0".encode() for symbol in symbols]
    return MAGIC + index(len(MAGIC) + len(index(0))) + member(MEMBER, object_file)


def _member(name: str, contents: bytes) -> bytes:
    return f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(contents):<10}`\n".encode() + contents


def _padded(contents: bytes, alignment: int) -> bytes:
    return contents + bytes(-len(contents) % alignment)

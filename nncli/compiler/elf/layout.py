"""Puts linked sections into segments, and writes the file with its headers."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import groupby

from nncli.compiler.elf import objects as elf
from nncli.compiler.rope import Rope

PAGE_BYTES = 16 << 10
IDENTITY = b"\x7fELF\2\1\1"  # 64 bits, little-endian
SHARED_OBJECT, VERSION = 3, 1
PROGRAM_HEADER = struct.Struct("<IIQQQQQQ")
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_PHDR = 1, 2, 3, 4, 6
PT_EH_FRAME, PT_STACK, PT_RELRO, PT_PROPERTY = range(0x6474E550, 0x6474E554)
BEFORE_LOADS = (PT_PHDR, PT_INTERP)
READ, WRITE, EXECUTE = 4, 2, 1
ENTRY_BYTES = {elf.SYMTAB: 24, elf.DYNSYM: 24, elf.RELA: 24, elf.HASH: 4, elf.DYNAMIC: 16}


class Segment(Enum):
    CONSTANTS = "constants"
    CODE = "code"
    RELRO = "written by the loader, and then read-only"
    VARIABLES = "variables"
    NOT_LOADED = "for debuggers"


# Those of the sections, and those of the segment.
FLAGS = {
    Segment.CONSTANTS: (elf.LOADED, READ),
    Segment.CODE: (elf.LOADED | elf.EXECUTABLE, READ | EXECUTE),
    Segment.RELRO: (elf.LOADED | elf.WRITABLE, READ | WRITE),
    Segment.VARIABLES: (elf.LOADED | elf.WRITABLE, READ | WRITE),
    Segment.NOT_LOADED: (0, 0),
}


@dataclass(eq=False)
class Output:
    """A section of the linked file."""

    name: str
    segment: Segment
    kind: int = elf.PROGBITS
    alignment: int = 8
    link: Output | None = None
    info: int = 0
    headers: Sequence[int] = ()
    """The kinds of program header that point to it."""
    contents: bytearray = field(default_factory=bytearray)
    bulk: Rope = field(default_factory=Rope)
    """Follows its contents. It is large, and so is never copied."""
    address: int = 0
    offset: int = 0
    number: int = 0

    @property
    def size(self) -> int:
        return len(self.contents) + len(self.bulk)

    def add(self, contents: bytes | memoryview, alignment: int = 1) -> int:
        """Returns where they start."""
        self.alignment = max(self.alignment, alignment)
        self.contents += bytes(-len(self.contents) % alignment)
        self.contents += contents
        return len(self.contents) - len(contents)

    def add_name(self, name: str) -> int:
        return self.add(name.encode() + b"\0")


def string_table(name: str, segment: Segment) -> Output:
    return Output(name, segment, elf.STRTAB, 1, contents=bytearray(1))


class Layout:
    """Gives each section that has contents its place. Their sizes must not change afterwards."""

    def __init__(self, sections: Sequence[Output]) -> None:
        names = string_table(".shstrtab", Segment.NOT_LOADED)
        self._sections = [
            each
            for segment in Segment
            for each in (*sections, names)
            if each.segment is segment and each.size
        ]
        self._names = [names.add_name(each.name) for each in self._sections]
        self._segments = {
            segment: list(members)
            for segment, members in groupby(self._sections, lambda each: each.segment)
        }
        offset = elf.FILE_HEADER.size + PROGRAM_HEADER.size * len(self._program_headers())
        for number, section in enumerate(self._sections, 1):
            section.number, section.offset = number, offset + -offset % section.alignment
            offset = section.offset + section.size
            if section.segment is not Segment.NOT_LOADED:
                # Each segment lies a page further on, so that the file needs no padding.
                pages = list(self._segments).index(section.segment)
                section.address = section.offset + pages * PAGE_BYTES
        self._section_table = offset + -offset % 8

    def file(self, machine: int, entry: int) -> Rope:
        programs, count = self._program_headers(), len(self._sections)
        tables = elf.FILE_HEADER.size, self._section_table
        sizes = PROGRAM_HEADER.size, len(programs), elf.SECTION_HEADER.size, count + 1
        kind = IDENTITY, SHARED_OBJECT, machine, VERSION
        header = elf.FILE_HEADER.pack(*kind, entry, *tables, 0, elf.FILE_HEADER.size, *sizes, count)
        file = Rope(header, *programs)
        for section in self._sections:
            file = Rope(file, bytes(section.offset - len(file)), section.contents, section.bulk)
        table = bytes(self._section_table - len(file) + elf.SECTION_HEADER.size)
        for name, each in zip(self._names, self._sections, strict=True):
            place = each.address, each.offset, each.size
            links = each.link.number if each.link else 0, each.info
            form = each.alignment, ENTRY_BYTES.get(each.kind, 0)
            flags = FLAGS[each.segment][0]
            table += elf.SECTION_HEADER.pack(name, each.kind, flags, *place, *links, *form)
        return Rope(file, table)

    def _program_headers(self) -> list[bytes]:
        loads, others = list[bytes](), [_header(PT_STACK, READ | WRITE, 0, 0, 0, 0)]
        for segment, members in self._segments.items():
            if segment is Segment.NOT_LOADED:
                continue
            flags, first, last = FLAGS[segment][1], members[0], members[-1]
            start = (first.offset, first.address) if loads else (0, 0)
            size, zeros = max(last.offset + last.size - start[0], 0), 0
            if segment is Segment.RELRO:  # only whole pages can be protected
                zeros = -(start[1] + size) % PAGE_BYTES
                others.append(_header(PT_RELRO, READ, *start, size, 1, zeros))
            loads.append(_header(PT_LOAD, flags, *start, size, PAGE_BYTES, zeros))
            others += (
                _header(kind, flags, each.offset, each.address, each.size, each.alignment)
                for each in members
                for kind in each.headers
            )
        table, size = elf.FILE_HEADER.size, PROGRAM_HEADER.size * (1 + len(loads) + len(others))
        headers = [_header(PT_PHDR, READ, table, table, size, 8), *loads, *others]
        return sorted(headers, key=lambda each: PROGRAM_HEADER.unpack(each)[0] not in BEFORE_LOADS)


def _header(
    kind: int, flags: int, offset: int, address: int, size: int, alignment: int, zeros: int = 0
) -> bytes:
    return PROGRAM_HEADER.pack(kind, flags, offset, address, address, size, size + zeros, alignment)

"""Reads the relocatable files that LLVM writes."""

from __future__ import annotations

import struct
from typing import NamedTuple

FILE_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
SYMBOL = struct.Struct("<IBBHQQ")
RELOCATION = struct.Struct("<QIIq")

X86_64, AARCH64 = 62, 183
PROGBITS, SYMTAB, STRTAB, RELA, HASH, DYNAMIC, NOTE, NOBITS, DYNSYM = 1, 2, 3, 4, 5, 6, 7, 8, 11
WRITABLE, LOADED, EXECUTABLE = 1, 2, 4
UNDEFINED = 0
GLOBAL, FUNCTION = 0x10, 2


class Symbol(NamedTuple):
    name: str
    info: int
    section: int
    value: int
    size: int

    @property
    def is_global(self) -> bool:
        return self.info >= GLOBAL

    @property
    def is_function(self) -> bool:
        return self.info % GLOBAL == FUNCTION


class Relocation(NamedTuple):
    offset: int
    kind: int
    symbol: Symbol
    addend: int


class Section(NamedTuple):
    name: str
    flags: int
    alignment: int
    contents: memoryview
    relocations: list[Relocation]


class ObjectFile:
    """`sections` has those that are loaded, by their numbers."""

    def __init__(self, elf: bytes) -> None:
        _, _, machine, _, _, _, table, *_, count, section_names = FILE_HEADER.unpack_from(elf)
        headers = list(SECTION_HEADER.iter_unpack(elf[table : table + SECTION_HEADER.size * count]))
        contents = [
            memoryview(bytes(size)) if kind == NOBITS else memoryview(elf)[start : start + size]
            for _, kind, _, _, start, size, *_ in headers
        ]

        def text(strings: int, offset: int) -> str:
            start = headers[strings][4] + offset
            return elf[start : elf.index(0, start)].decode()

        self.machine: int = machine
        self.sections: dict[int, Section] = {}
        self.symbols: list[Symbol] = []
        for number, (name, kind, flags, _, _, _, link, _, alignment, _) in enumerate(headers):
            if flags & LOADED:
                name = text(section_names, name)
                self.sections[number] = Section(name, flags, alignment or 1, contents[number], [])
            elif kind == SYMTAB:
                self.symbols = [
                    Symbol(text(link, name), info, section, value, size)
                    for name, info, _, section, value, size in SYMBOL.iter_unpack(contents[number])
                ]
        for (_, kind, *_, patched, _, _), entries in zip(headers, contents, strict=True):
            if kind == RELA and patched in self.sections:
                self.sections[patched].relocations.extend(
                    Relocation(offset, kind, self.symbols[symbol], addend)
                    for offset, kind, symbol, addend in RELOCATION.iter_unpack(entries)
                )

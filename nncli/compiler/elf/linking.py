"""Links object files into a shared library or a program, for Android's loader or glibc's.

The loader binds every import at once, and nothing can replace a symbol that the files define.
"""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

from nncli.compiler.elf import layout, relocations
from nncli.compiler.elf import objects as elf
from nncli.compiler.elf.layout import Layout, Output, Segment, string_table
from nncli.compiler.elf.objects import ObjectFile, Section, Symbol
from nncli.compiler.elf.relocations import relocate
from nncli.compiler.rope import Rope
from nncli.errors import OpFailed

NEEDED, HASH, STRTAB, SYMTAB, RELA, RELASZ, RELAENT, STRSZ, SYMENT = 1, 4, 5, 6, 7, 8, 9, 10, 11
SONAME, DEBUG, FLAGS, BIND_NOW = 14, 21, 30, 8
BUILD_ID, PROPERTY = 3, 5
PROPERTIES = ".note.gnu.property"
EH_FRAME_ENCODINGS = bytes([1, 0x1B, 0x03, 0x3B])  # version 1, with offsets of 32 bits


class Architecture(NamedTuple):
    imported: int
    """The relocation that has the loader write an import's address."""
    relative: int
    """The one that has it add the library's address."""
    features: int
    """The property whose bits hold only if every object has them, such as BTI."""
    stub: bytes
    """Jumps to an import."""
    stub_relocations: Sequence[tuple[int, int, int]]  # offset, kind, addend


ARCHITECTURES = {
    # jmp *word(%rip)
    elf.X86_64: Architecture(
        1, 8, 0xC0000002, bytes.fromhex("ff2500000000cccc"), [(2, relocations.GOTPCREL, -4)]
    ),
    # adrp x16, word; ldr x17, [x16, word]; br x17
    elf.AARCH64: Architecture(
        257,
        1027,
        0xC0000000,
        struct.pack("<3I", 0x90000010, 0xF9400211, 0xD61F0220),
        [(0, relocations.GOT_PAGE, 0), (4, relocations.GOT_LOW, 0)],
    ),
}


class Place(NamedTuple):
    section: Output
    offset: int

    @property
    def address(self) -> int:
        return self.section.address + self.offset

    def plus(self, offset: int) -> Place:
        return Place(self.section, self.offset + offset)


class Bulk(NamedTuple):
    """A constant that is too large for an object file."""

    symbol: str
    content: Rope
    alignment: int


def link_shared(
    objects: Sequence[bytes],
    name: str,
    exports: Sequence[str],
    needed: Sequence[str],
    bulk: Bulk | None = None,
) -> Rope:
    """Whatever the objects use and do not define comes from the `needed` libraries."""
    return _Linker(objects, bulk).file(needed, name=name, exports=exports)


def link_executable(objects: Sequence[bytes], loader: str, needed: Sequence[str]) -> Rope:
    """A position-independent program, which `loader` starts at `_start`."""
    return _Linker(objects).file(needed, loader=loader)


class _Linker:
    """A target is a place in the library, or the name of an import."""

    def __init__(self, objects: Sequence[bytes], bulk: Bulk | None = None) -> None:
        files = [ObjectFile(each) for each in objects]
        (self._machine,) = {file.machine for file in files}
        self._architecture = ARCHITECTURES[self._machine]
        self._notes = [_build_id(objects, bulk), _properties(files, self._architecture.features)]
        self._frames = Output(".eh_frame", Segment.CONSTANTS)
        self._constants = Output(".rodata", Segment.CONSTANTS)
        self._code = Output(".text", Segment.CODE)
        self._stubs = Output(".plt", Segment.CODE)
        self._tables = Output(".data.rel.ro", Segment.RELRO)
        self._got = Output(".got", Segment.RELRO)
        self._variables = Output(".data", Segment.VARIABLES)

        self._patches: list[tuple[Place, int, Place]] = []
        self._pointers: list[tuple[Place, Place | str, int]] = []
        self._words: dict[Place | str, Place] = {}
        self._stub_of: dict[str, Place] = {}
        self._functions: list[tuple[Symbol, Place]] = []
        self._globals: dict[str, tuple[Symbol, Place]] = {}
        starts = [self._take(file) for file in files]
        if bulk:
            place = Place(self._constants, self._constants.add(b"", bulk.alignment))
            self._constants.bulk = bulk.content
            self._globals[bulk.symbol] = Symbol(bulk.symbol, elf.GLOBAL, 0, 0, 0), place
        for file, start in zip(files, starts, strict=True):
            for number in start:
                for offset, kind, symbol, addend in file.sections[number].relocations:
                    target = self._find(symbol, start)
                    self._refer(start[number].plus(offset), kind, target, addend)

    def _take(self, file: ObjectFile) -> dict[int, Place]:
        """Copies its sections and notes its symbols. Returns where each section starts."""
        starts = {}
        for number, section in file.sections.items():
            if section.name != PROPERTIES:
                output = self._output_for(section)
                alignment = 4 if output is self._frames else section.alignment  # a gap ends them
                starts[number] = Place(output, output.add(section.contents, alignment))
        for symbol in file.symbols:
            if symbol.section in starts:
                definition = symbol, starts[symbol.section].plus(symbol.value)
                if symbol.is_function:
                    self._functions.append(definition)
                if symbol.is_global:
                    if symbol.name in self._globals:
                        raise OpFailed(f"cannot link two definitions of {symbol.name}")
                    self._globals[symbol.name] = definition
        return starts

    def _output_for(self, section: Section) -> Output:
        if section.flags & elf.EXECUTABLE:
            return self._code
        if section.name == self._frames.name:
            return self._frames
        if not section.flags & elf.WRITABLE:
            return self._constants
        if not section.name.startswith((".data", ".bss")):
            raise OpFailed(f"cannot link the section {section.name}")
        return self._tables if section.name.startswith(self._tables.name) else self._variables

    def _find(self, symbol: Symbol, starts: dict[int, Place]) -> Place | str:
        if symbol.section != elf.UNDEFINED:
            return starts[symbol.section].plus(symbol.value)
        return self._globals[symbol.name][1] if symbol.name in self._globals else symbol.name

    def _refer(self, place: Place, kind: int, target: Place | str, addend: int) -> None:
        if kind in relocations.POINTERS:
            if place.section.segment not in (Segment.RELRO, Segment.VARIABLES):
                raise OpFailed(f"cannot link an address in {place.section.name}: it is read-only")
            self._pointers.append((place, target, addend))
            return
        if kind in relocations.THROUGH_GOT:
            kind, target = relocations.THROUGH_GOT[kind], self._word(target)
        elif isinstance(target, str):
            if kind not in relocations.CALLS:
                raise OpFailed(f"cannot import {target} with a relocation of type {kind}")
            target = self._stub(target)
        self._patches.append((place, kind, target.plus(addend)))

    def _word(self, target: Place | str) -> Place:
        if target not in self._words:
            self._words[target] = Place(self._got, self._got.add(bytes(8)))
            self._pointers.append((self._words[target], target, 0))
        return self._words[target]

    def _stub(self, name: str) -> Place:
        if name not in self._stub_of:
            self._stub_of[name] = Place(self._stubs, self._stubs.add(self._architecture.stub))
            for offset, kind, addend in self._architecture.stub_relocations:
                self._refer(self._stub_of[name].plus(offset), kind, name, addend)
        return self._stub_of[name]

    def file(
        self, needed: Sequence[str], name: str = "", exports: Sequence[str] = (), loader: str = ""
    ) -> Rope:
        interpreter = Output(".interp", Segment.CONSTANTS, alignment=1, headers=[layout.PT_INTERP])
        if loader:
            interpreter.add_name(loader)
        imports = sorted({target for _, target, _ in self._pointers if isinstance(target, str)})
        exported = [self._globals[each] for each in exports]
        names = string_table(".dynstr", Segment.CONSTANTS)
        symbols = Output(".dynsym", Segment.CONSTANTS, elf.DYNSYM, link=names, info=1)
        hashes = Output(".hash", Segment.CONSTANTS, elf.HASH, link=symbols)
        pointers = Output(".rela.dyn", Segment.CONSTANTS, elf.RELA, link=symbols)
        index = Output(".eh_frame_hdr", Segment.CONSTANTS, headers=[layout.PT_EH_FRAME])
        dynamic = Output(
            ".dynamic", Segment.RELRO, elf.DYNAMIC, link=names, headers=[layout.PT_DYNAMIC]
        )
        debug_names = string_table(".strtab", Segment.NOT_LOADED)
        local = [(s._replace(info=elf.FUNCTION), place) for s, place in self._functions]
        debug = Output(
            ".symtab", Segment.NOT_LOADED, elf.SYMTAB, link=debug_names, info=1 + len(local)
        )
        # One bucket, whose chain has the exports: there are few.
        count = 1 + len(imports) + len(exports)
        chain = [n - 1 if n > 1 + len(imports) else 0 for n in range(count)]
        hashes.add(struct.pack(f"<{3 + count}I", 1, count, count - 1, *chain))
        frames = list(self._described_functions())
        self._frames.add(bytes(4 if frames else 0))

        def fill_tables() -> None:
            del names.contents[1:], debug_names.contents[1:]
            symbols.contents = _symbol_table(names, imports, exported)
            debug.contents = _symbol_table(debug_names, [], local)
            pointers.contents = bytearray().join(self._loader_relocations(imports))
            index.contents = _frame_index(index, self._frames, frames)
            tags = [(NEEDED, names.add_name(each)) for each in needed]
            # The loader tells debuggers and crash reporters of its libraries through DEBUG.
            tags += [(DEBUG, 0) if loader else (SONAME, names.add_name(name))]
            tags += [(FLAGS, BIND_NOW), (HASH, hashes.address)]
            tags += [(SYMTAB, symbols.address), (SYMENT, elf.SYMBOL.size)]
            tags += [(STRTAB, names.address), (STRSZ, len(names.contents))]
            if self._pointers:
                tags += [(RELA, pointers.address), (RELASZ, len(pointers.contents))]
                tags += [(RELAENT, elf.RELOCATION.size)]
            dynamic.contents = bytearray().join(struct.pack("<qQ", *t) for t in [*tags, (0, 0)])

        fill_tables()  # for their sizes
        for_loader = interpreter, *self._notes, hashes, symbols, names, pointers
        read_only = index, self._frames, self._constants, self._code, self._stubs
        written = self._tables, dynamic, self._got, self._variables
        placed = Layout([*for_loader, *read_only, *written, debug, debug_names])
        fill_tables()
        for place, kind, target in self._patches:
            relocate(place.section.contents, place.offset, kind, place.address, target.address)
        return placed.file(self._machine, self._globals["_start"][1].address if loader else 0)

    def _loader_relocations(self, imports: Sequence[str]) -> Iterator[bytes]:
        for place, target, addend in self._pointers:
            if isinstance(target, str):
                how = self._architecture.imported, 1 + imports.index(target), addend
            else:
                how = self._architecture.relative, 0, target.address + addend
            yield elf.RELOCATION.pack(place.address, *how)

    def _described_functions(self) -> Iterator[tuple[Place, Place]]:
        """Each function that has an unwind record, and that record."""
        targets = {place: target for place, _, target in self._patches}
        record = Place(self._frames, 0)
        while record.offset < len(self._frames.contents):
            length, parent = struct.unpack_from("<II", self._frames.contents, record.offset)
            if parent:
                yield targets[record.plus(8)], record
            record = record.plus(4 + length)


def _symbol_table(
    names: Output, imports: Sequence[str], defined: Sequence[tuple[Symbol, Place]]
) -> bytearray:
    table = bytearray(elf.SYMBOL.size)
    for name in imports:
        table += elf.SYMBOL.pack(names.add_name(name), elf.GLOBAL, 0, elf.UNDEFINED, 0, 0)
    for symbol, place in defined:
        where = place.section.number, place.address, symbol.size
        table += elf.SYMBOL.pack(names.add_name(symbol.name), symbol.info, 0, *where)
    return table


def _frame_index(index: Output, frames: Output, pairs: Sequence[tuple[Place, Place]]) -> bytearray:
    """The table in which an unwinder looks up an address."""
    if not pairs:
        return bytearray()
    rows = sorted([place.address - index.address for place in pair] for pair in pairs)
    head = EH_FRAME_ENCODINGS + struct.pack("<iI", frames.address - index.address - 4, len(rows))
    return bytearray(head + b"".join(struct.pack("<ii", *row) for row in rows))


def _note(kind: int, contents: bytes) -> bytearray:
    return bytearray(struct.pack("<III4s", 4, len(contents), kind, b"GNU") + contents)


def _build_id(objects: Sequence[bytes], bulk: Bulk | None) -> Output:
    """Crash reports and profilers name a library by it."""
    checksum = hashlib.sha256(b"".join(hashlib.sha256(each).digest() for each in objects))
    for chunk in bulk.content.chunks() if bulk else ():
        checksum.update(chunk)
    note = Output(".note.gnu.build-id", Segment.CONSTANTS, elf.NOTE, 4, headers=[layout.PT_NOTE])
    note.contents = _note(BUILD_ID, checksum.digest()[:16])
    return note


def _properties(files: Sequence[ObjectFile], features: int) -> Output:
    def bits(file: ObjectFile) -> int:
        notes = (each.contents for each in file.sections.values() if each.name == PROPERTIES)
        rows = (struct.unpack_from("<III", note, 16) for note in notes)
        return next((value for kind, _, value in rows if kind == features), 0)

    headers = layout.PT_NOTE, layout.PT_PROPERTY
    note = Output(PROPERTIES, Segment.CONSTANTS, elf.NOTE, headers=headers)
    if common := reduce(and_, map(bits, files)):
        note.contents = _note(PROPERTY, struct.pack("<IIQ", features, 4, common))
    return note

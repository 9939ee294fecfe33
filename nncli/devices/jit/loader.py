"""Puts object code into executable memory.

Kernels call nothing and refer only to their own constants, so on x86-64 Linux linking is a
few lines, and a run from the cache never loads LLVM. Elsewhere LLVM links them.
"""

from __future__ import annotations

import ctypes
import mmap
import platform
import struct
import sys
from typing import NamedTuple, Protocol

LINKS_WITHOUT_LLVM = sys.platform == "linux" and platform.machine() == "x86_64"

SYMBOL_TABLE, RELOCATIONS = 2, 4
LOADED = 0x2
PC_RELATIVE = (2, 4)  # R_X86_64_PC32 and R_X86_64_PLT32


class LoadedCode(Protocol):
    """It stays in memory as long as this object lives."""

    def address(self, symbol: str) -> int: ...


def load(object_file: bytes) -> LoadedCode:
    return ElfImage(object_file) if LINKS_WITHOUT_LLVM else LinkedByLlvm(object_file)


class LinkedByLlvm:
    """An object file in memory, on any system that LLVM knows."""

    def __init__(self, object_file: bytes) -> None:
        from nncli.compiler.codegen.llvm import binding, target_machine
        from nncli.compiler.targets.target import Machine

        llvm, machine = binding(), target_machine(Machine(platform.machine(), cpu=""))
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        return int(self._engine.get_function_address(symbol))


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class ElfImage:
    """A relocatable x86-64 ELF file, linked and mapped read-only."""

    def __init__(self, elf: bytes) -> None:
        (table,), (count,) = (
            struct.unpack_from("<Q", elf, 0x28),
            struct.unpack_from("<H", elf, 0x3C),
        )
        headers = struct.iter_unpack("<IIQQQQIIQQ", elf[table : table + 64 * count])
        sections = [Section(*header) for header in headers]
        contents = [elf[section.offset : section.offset + section.size] for section in sections]

        image, starts = bytearray(), {}
        for number, section in enumerate(sections):
            if section.flags & LOADED:
                image += bytes(-len(image) % max(section.alignment, 1))
                starts[number] = len(image)
                image += contents[number]

        number = next(n for n, section in enumerate(sections) if section.kind == SYMBOL_TABLE)
        names = contents[sections[number].link]
        symbols = [
            (names[name : names.index(0, name)].decode(), home, value)
            for name, _, _, home, value, _ in struct.iter_unpack("<IBBHQQ", contents[number])
        ]
        for section, entries in zip(sections, contents, strict=True):
            if section.kind == RELOCATIONS and section.info in starts:
                for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", entries):
                    name, home, value = symbols[symbol]
                    if kind not in PC_RELATIVE or home not in starts:
                        raise OSError(f"cannot link {name!r} with a relocation of type {kind}")
                    place = starts[section.info] + offset
                    struct.pack_into("<i", image, place, starts[home] + value + addend - place)

        self._memory, base = map_executable(image)
        self._symbols: dict[str, int] = {
            name: base + starts[home] + value for name, home, value in symbols if home in starts
        }

    def address(self, symbol: str) -> int:
        return self._symbols[symbol]


def map_executable(image: bytes | bytearray) -> tuple[mmap.mmap, int]:
    memory = mmap.mmap(-1, len(image) + 1, flags=mmap.MAP_PRIVATE)
    memory.write(image)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    protection = mmap.PROT_READ | mmap.PROT_EXEC
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mprotect(ctypes.c_void_p(base), ctypes.c_size_t(len(memory)), protection):
        raise OSError(ctypes.get_errno(), "this system does not let compiled code run")
    return memory, base

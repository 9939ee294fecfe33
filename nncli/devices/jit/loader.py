"""Puts object code into executable memory.

Kernels call nothing and refer only to their own constants, so on x86-64 Linux linking is a
few lines, and a run from the cache never loads LLVM. Elsewhere LLVM links them.
"""

from __future__ import annotations

import ctypes
import mmap
import platform
import sys
from typing import Protocol

from nncli.compiler.elf.objects import ObjectFile
from nncli.compiler.elf.relocations import relocate

LINKS_WITHOUT_LLVM = sys.platform == "linux" and platform.machine() == "x86_64"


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


class ElfImage:
    """A relocatable x86-64 ELF file, linked and mapped read-only."""

    def __init__(self, elf: bytes) -> None:
        file, image, starts = ObjectFile(elf), bytearray(), dict[int, int]()
        for number, section in file.sections.items():
            image += bytes(-len(image) % section.alignment)
            starts[number] = len(image)
            image += section.contents
        for number, section in file.sections.items():
            for offset, kind, symbol, addend in section.relocations:
                if symbol.section not in starts:
                    raise OSError(f"cannot link {symbol.name!r}, which the code does not define")
                place = starts[number] + offset
                relocate(image, place, kind, place, starts[symbol.section] + symbol.value + addend)

        self._memory, base = map_executable(image)
        self._symbols = {
            symbol.name: base + starts[symbol.section] + symbol.value
            for symbol in file.symbols
            if symbol.section in starts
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

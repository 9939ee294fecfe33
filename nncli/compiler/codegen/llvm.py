"""The only user of llvmlite, which is slow to load and is not needed for cached code."""

from __future__ import annotations

import mmap
import sys
from functools import cache
from importlib import import_module
from typing import Any

from nncli.compiler.targets.target import Machine

LEAST_BYTES, BYTES_PER_CHARACTER = 16 << 20, 16  # about twice what LLVM takes for a module's text


@cache
def binding() -> Any:
    llvm = import_module("llvmlite.binding")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


def target_machine(machine: Machine) -> Any:
    triple = machine.triple or binding().get_process_triple()
    if not machine.triple and sys.platform == "win32":
        triple += "-elf"  # LLVM's own linker takes only ELF objects there
    features = ",".join(f"+{feature}" for feature in machine.features)
    return (
        binding()
        .Target.from_triple(triple)
        .create_target_machine(
            machine.cpu, features, opt=2, reloc="pic", codemodel="small", jit=not machine.triple
        )
    )


def compile_object(text: str, machine: Machine) -> bytes:
    """An object file from LLVM IR."""
    return bytes(_emit(text, machine, "emit_object"))


def compile_assembly(text: str, machine: Machine) -> str:
    return str(_emit(text, machine, "emit_assembly"))


def _require_room(nbytes: int) -> None:
    """Under a memory cap, LLVM would abort the process. Untouched pages cost nothing."""
    try:
        mmap.mmap(-1, nbytes).close()
    except OSError:
        raise MemoryError from None


def _emit(text: str, machine: Machine, method: str) -> Any:
    llvm = binding()
    _require_room(LEAST_BYTES + BYTES_PER_CHARACTER * len(text))
    with (
        llvm.create_context() as context,
        llvm.parse_assembly(text, context) as module,
        target_machine(machine) as writer,
    ):
        module.triple, module.data_layout = writer.triple, str(writer.target_data)
        return getattr(writer, method)(module)

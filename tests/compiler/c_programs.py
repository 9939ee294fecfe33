"""Links standalone libraries into one C program and runs it, under QEMU if it is for Arm."""

import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from nncli.compiler.standalone.library import build_library
from nncli.compiler.standalone.objects import LibrarySettings
from nncli.compiler.standalone.platforms import PLATFORMS
from nncli.graph import validate
from nncli.ops import STANDARD

RUNNER = Path(__file__).with_name("runner.c")
INCLUDE = """#include "{name}.h"
#ifdef {NAME}_HAS_STATE
#define {NAME}_RESET {name}_reset
#else
#define {NAME}_RESET NULL
#endif
"""
STRICT = ["-Wall", "-Wextra", "-Werror"]


@dataclass(frozen=True)
class System:
    architecture: str
    cpu: str = ""  # for QEMU; without one, the program runs on this machine

    @property
    def platform(self):
        return PLATFORMS[f"{self.architecture}-linux"]

    @property
    def compiler(self):
        return (
            "cc"
            if self.architecture == platform.machine()
            else f"{self.architecture}-linux-gnu-gcc"
        )

    @property
    def emulator(self):
        return [f"qemu-{self.architecture}", "-cpu", self.cpu] if self.cpu else []

    def require(self):
        if sys.platform != "linux" or not (self.cpu or self.architecture == platform.machine()):
            pytest.skip(f"needs {self.architecture} Linux")
        for program in [self.compiler, *self.emulator[:1]]:
            if not shutil.which(program):
                pytest.skip(f"needs {program}, to build and run a program for {self.architecture}")
        return self


X86 = System("x86_64")
CORTEX_A53, CORTEX_A76 = System("aarch64", "cortex-a53"), System("aarch64", "cortex-a76")
ARM_MAX = System("aarch64", "max")
ARM_SYSTEMS = {"neon": CORTEX_A53, "neon-dot": CORTEX_A76, "neon-i8mm": ARM_MAX}


def run_libraries(models_and_inputs, system, isa, folder, **options):
    """Each model's result code and outputs. Its buffers all end at a guard page."""
    operands, blob = [], b""
    for number, (model, inputs) in enumerate(models_and_inputs):
        name = f"m{number}"
        build_library(model, system.platform, isa, LibrarySettings(name, **options)).write(folder)
        model = validate(model).model
        pairs = zip(inputs, model.inputs.values(), strict=True)
        blob += b"".join(np.asarray(x, STANDARD.dtype(operand)).tobytes() for x, operand in pairs)
        operands.append(model.outputs.values())
    take = _run("RUN", len(operands), blob, system, folder)
    return [(int(take("i4", ())), [take(STANDARD.dtype(y), y.dims) for y in ys]) for ys in operands]


def run_resized(model, max_shapes, runs, system, isa, folder):
    """Each run is its extents, its inputs, and arrays as large as its outputs should be.

    Gives each run's code and outputs. Every buffer ends at a guard page.
    """
    build_library(model, system.platform, isa, LibrarySettings("m0", max_shapes=max_shapes)).write(
        folder
    )
    blob = [np.int32(len(runs))]
    for extents, inputs, outputs in runs:
        blob += [
            np.array([*extents, *(each.nbytes for each in (*inputs, *outputs))], "i4"),
            *inputs,
        ]
    take = _run("RUN_RESIZED", 1, b"".join(each.tobytes() for each in blob), system, folder)
    results = []
    for _, _, outputs in runs:
        code = int(take("i4", ()))
        results.append((code, [take(y.dtype, take("i4", y.ndim)) for y in outputs if not code]))
    return results


def _run(macro, count, blob, system, folder):
    """Links the libraries m0, m1 and so on. Gives a function that takes arrays from the output."""
    names = [f"m{number}" for number in range(count)]
    rows = " ".join(f"{macro}({name}, {name.upper()})" for name in names)
    includes = "".join(INCLUDE.format(name=name, NAME=name.upper()) for name in names)
    (folder / "models.h").write_text(f"{includes}#define MODELS {rows}\n")
    link = [system.compiler, *STRICT, "-static", "-I.", RUNNER, *(f"lib{name}.a" for name in names)]
    subprocess.run([*link, "-o", "runner"], cwd=folder, check=True)
    command = [*system.emulator, folder / "runner"]
    printed = memoryview(
        subprocess.run(command, input=blob, stdout=subprocess.PIPE, check=True).stdout
    )

    def take(dtype, shape):
        nonlocal printed
        array = np.ndarray(shape, dtype, printed)
        printed = printed[array.nbytes :]
        return array

    return take

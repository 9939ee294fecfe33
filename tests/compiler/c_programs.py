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
from nncli.compiler.standalone.platforms import PLATFORMS
from nncli.graph import validate
from nncli.ops import STANDARD

RUNNER = Path(__file__).with_name("runner.c")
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


def run_libraries(models_and_inputs, system, isa, folder, **options):
    """Each model's result code and outputs. Its buffers all end at a guard page."""
    libraries, operands, blob, includes, rows = [], [], b"", [], []
    for number, (model, inputs) in enumerate(models_and_inputs):
        name = f"m{number}"
        build_library(model, system.platform, isa, name, **options).write(folder)
        model = validate(model).model
        pairs = zip(inputs, model.inputs.values(), strict=True)
        blob += b"".join(np.asarray(x, STANDARD.dtype(operand)).tobytes() for x, operand in pairs)
        libraries.append(f"lib{name}.a")
        operands.append(model.outputs.values())
        includes.append(f'#include "{name}.h"')
        rows.append(f"RUN({name}, {name.upper()})")
    (folder / "models.h").write_text("\n".join([*includes, "#define MODELS " + " ".join(rows), ""]))
    link = [system.compiler, *STRICT, "-static", "-I.", RUNNER, *libraries, "-o", "runner"]
    subprocess.run(link, cwd=folder, check=True)
    command = [*system.emulator, folder / "runner"]
    printed = memoryview(
        subprocess.run(command, input=blob, stdout=subprocess.PIPE, check=True).stdout
    )

    def take(dtype, shape):
        nonlocal printed
        array = np.ndarray(shape, dtype, printed)
        printed = printed[array.nbytes :]
        return array

    return [(int(take("i4", ())), [take(STANDARD.dtype(y), y.dims) for y in ys]) for ys in operands]

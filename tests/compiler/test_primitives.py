"""Each real instruction against its definition in plain operations."""

import ctypes
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from nncli.compiler.codegen import primitives
from nncli.compiler.codegen.function import Function, Module
from nncli.compiler.codegen.llvm import compile_assembly, compile_object
from nncli.compiler.targets import SPECIALISED
from nncli.compiler.targets.x86 import X86_64
from nncli.devices.jit.loader import load
from tests.compiler.c_programs import ARM_MAX, X86
from tests.compiler.isas import NATIVE

REGISTERS = 64
"""Of random values, for each operand."""
ENTRIES = np.random.default_rng(1).permutation(256).astype(np.uint8)

COPY_THROUGH = """
#include <stdio.h>
int primitives(char *, char *);
static char input[1 << 20], output[1 << 20];
int main(void) {
  if (!fread(input, 1, sizeof input, stdin)) return 1;
  primitives(input, output);
  return fwrite(output, 1, sizeof output, stdout) != sizeof output;
}
"""


def module_of(target):
    """A function that applies every primitive to registers of its input; and the input."""
    code, width = Function(), target.vector_bytes
    source, destination = code.pointer_parameter(np.uint8), code.pointer_parameter(np.uint8)
    table, rng = primitives.byte_table(target, ENTRIES), np.random.default_rng(0)
    extremes = rng.choice([0, 0x7F, 0x80, 0xFF], REGISTERS * width // 2)
    data = np.concatenate([extremes, rng.integers(0, 256, len(extremes) + 2 * width), table])

    def dot_product(dot, total, x, weights):
        factors = x.bitcast(dot.input), weights.bitcast(dot.weights)
        parts = (factor.part(0, target.lanes * dot.group // dot.rows) for factor in factors)
        return primitives.dot_product(target, dot, total, *parts)

    products = (*target.integer_products, target.matrix_product)
    for number in code.loop(REGISTERS):
        a, b, c = ((source + (number + n) * width).load(width).bitcast("i4") for n in range(3))
        small, smaller = a >> (c & 31), (a.bitcast("i2") >> (c.bitcast("i2") & 15))
        real = (a & 7).equals(0).select(np.nan, small.astype("f4"))
        results = [
            *(dot_product(dot, c, a, b) for dot in filter(None, products)),
            primitives.pack(target, small, b, np.int16),
            *(primitives.pack(target, smaller, b.bitcast("i2"), goal) for goal in ("i1", "u1")),
            primitives.doubling_high_multiply(target, a, b | 1),
            primitives.rounding_shift(target, a, -(b & 31)),
            primitives.look_up(target, source + (len(data) - len(table)), a.bitcast("u1")),
            *(
                primitives.float_extremum(target, n, real, real.like(9))
                for n in ("minimum", "maximum")
            ),
        ]
        for place, result in enumerate(results):
            (destination + (number * len(results) + place) * width).store(result.bitcast("u1"))
    module = Module()
    module.add(code, "primitives", exported=True)
    return module.text(), data.astype(np.uint8)


def run_here(target):
    text, data = module_of(target)
    loaded, output = load(compile_object(text, target.machine)), np.zeros(1 << 20, np.uint8)
    ctypes.CFUNCTYPE(None)(loaded.address("primitives"))(
        *map(np.ctypeslib.as_ctypes, (data, output))
    )
    return output


def run_under_qemu(target, folder):
    text, data = module_of(target)
    machine = replace(target.machine, triple=ARM_MAX.require().platform.triple)
    (folder / "p.o").write_bytes(compile_object(text, machine))
    (folder / "main.c").write_text(COPY_THROUGH)
    subprocess.run([ARM_MAX.compiler, "-static", "main.c", "p.o"], cwd=folder, check=True)
    command = [*ARM_MAX.emulator, folder / "a.out"]
    return np.frombuffer(subprocess.check_output(command, input=data.tobytes()), np.uint8)


@pytest.mark.parametrize("target", SPECIALISED, ids=lambda target: target.isa)
def test_instructions_equal_their_definitions(target, tmp_path):
    if target.isa not in NATIVE and target.machine.architecture == X86_64:
        pytest.skip(f"this CPU lacks {target.isa}")
    real = run_here(target) if target.isa in NATIVE else run_under_qemu(target, tmp_path)
    assert np.count_nonzero(real) > 4 * REGISTERS * target.vector_bytes
    np.testing.assert_array_equal(real, run_here(target.emulated_on(NATIVE["portable"])))


@pytest.mark.parametrize(
    "isa, instructions",
    [
        ("avx512-vnni", ["vpdpbusd\t%zmm", "vpackuswb\t%zmm"]),
        ("avx-vnni", ["{vex}\tvpdpbusd", "vpackuswb\t%ymm"]),
        ("neon-dot", ["sdot", "sqrdmulh", "srshl", "sqxtn", "tbx"]),
        ("neon-i8mm", ["smmla"]),
    ],
)
def test_any_machine_writes_the_instructions(isa, instructions):
    (target,) = (target for target in SPECIALISED if target.isa == isa)
    system = X86 if target.machine.architecture == X86_64 else ARM_MAX
    machine = replace(target.machine, triple=system.platform.triple)
    assembly = compile_assembly(module_of(target)[0], machine)
    assert [instruction for instruction in instructions if instruction not in assembly] == []

"""Estimates of the matrix product's inner loop on CPUs that are not at hand. They are not timings.

python -m tests.benchmarks.inner_loops

It needs llvm-mca 19 or later, which models a core whose loads all hit the first-level cache.
"""

import re
import shutil
import subprocess
import sys

from nncli.compiler.codegen.llvm import compile_assembly
from nncli.compiler.codegen.module import generate
from nncli.compiler.pipeline import optimize
from nncli.compiler.standalone.platforms import PLATFORMS
from nncli.graph import validate
from tests.compiler.harness import S8, Net

# The instruction set, the system, LLVM's model of the core, the instruction that multiplies,
# and how many of those the core can start in a cycle.
CORES = [
    ("avx512-vnni", "x86_64-linux", "cascadelake", "vpdpbusd", 2),
    ("avx-vnni", "x86_64-linux", "alderlake", "vpdpbusd", 2),
    ("neon-dot", "aarch64-linux", "neoverse-n1", "sdot", 2),  # the Cortex-A76's core
    ("neon-i8mm", "aarch64-linux", "neoverse-v2", "smmla", 4),  # near the Cortex-X4
]
LAYERS = [((1, 14, 14, 384), (96, 1, 1, 384)), ((1, 56, 56, 64), (64, 3, 3, 64))]
ITERATIONS = 300


def inner_loop(target, shapes, product):
    net = Net(S8)
    y = net.weighted("CONV_2D", net.feed(shapes[0]), shapes[1], per_channel=True, padding="SAME")
    generated = generate(optimize(validate(net.model(y)).model.main, target), target)
    assembly = compile_assembly(generated.module.text(), target.machine)
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t[^.].*\n)+?)\t\S+\t\1\n", assembly, re.MULTILINE)
    return max((body for _, body in loops), key=lambda body: body.count(product))


def cycles(program, lines, target, cpu):
    options = [f"-mtriple={target.machine.triple}", f"-mcpu={cpu}", f"-iterations={ITERATIONS}"]
    report = subprocess.check_output([program, *options], input="\n".join(lines), text=True)
    return int(re.search(r"Total Cycles: +(\d+)", report)[1]) / ITERATIONS


def main():
    program = shutil.which("llvm-mca-19") or shutil.which("llvm-mca") or sys.exit("Needs llvm-mca.")
    for isa, system, cpu, product, peak in CORES:
        (target,) = PLATFORMS[system].targets(isa)
        for shapes in LAYERS:
            lines = inner_loop(target, shapes, product).splitlines()
            rate = sum(product in line for line in lines) / cycles(program, lines, target, cpu)
            estimate = f"{rate:.2f} {product} a cycle, {rate / peak:.0%} of peak"
            print(f"{isa:12} {cpu:12} filter {shapes[1]!s:16} estimate: {estimate}")


if __name__ == "__main__":
    main()

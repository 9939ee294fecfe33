"""Runs many cases on several instruction sets, with guard pages.

python -m tests.compiler.campaign vectors|recorded|random|products [--isa NAME]... [--count N]

An Arm instruction set runs for real, as standalone libraries under QEMU. An x86 one that this
machine lacks is emulated.
"""

import argparse
import faulthandler
import sys
import tempfile
from collections import Counter
from functools import lru_cache
from itertools import islice
from pathlib import Path
from unittest import mock

from nncli import limits
from nncli.compiler.codegen.llvm import compile_object
from nncli.compiler.codegen.module import generate
from nncli.compiler.pipeline import optimize
from nncli.compiler.targets import ISAS
from nncli.devices.jit.compilation import assemble
from nncli.graph import validate
from tests.compiler import cases
from tests.compiler.c_programs import CORTEX_A53, CORTEX_A76, run_libraries
from tests.compiler.harness import run_guarded
from tests.compiler.isas import NATIVE, TARGETS

ARM_SYSTEMS = {"neon": CORTEX_A53, "neon-dot": CORTEX_A76}
BATCH = 100
HANG_SECONDS = 600

_compile_once = lru_cache(4096)(compile_object)  # many vectors differ only in their numbers


def _guarded_outputs(case, target, at_end):
    graph = validate(case.model).model.main
    generated = generate(optimize(graph, target), target)
    with mock.patch("nncli.devices.jit.compilation.compile_object", _compile_once):
        artifact = assemble(generated, target, limits.WORKING_MEMORY)
    return run_guarded(graph, generated, artifact, case.inputs, at_end)


def faults_in_process(batch, target):
    faults = []
    for number, case in enumerate(batch):
        try:
            faults.append(cases.fault_in(case, _guarded_outputs(case, target, number % 4 > 0)))
        except Exception as error:
            faults.append(f"{case.name}: {error!r}")
    return list(filter(None, faults))


def faults_under_qemu(batch, isa):
    with tempfile.TemporaryDirectory() as folder:
        work = [(case.model, case.inputs) for case in batch]
        results = run_libraries(work, ARM_SYSTEMS[isa], isa, Path(folder))
    faults = [
        f"{case.name}: result code {code}" if code else cases.fault_in(case, outputs)
        for case, (code, outputs) in zip(batch, results, strict=True)
    ]
    return list(filter(None, faults))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", choices=["vectors", "recorded", "random", "products"])
    parser.add_argument("--isa", action="append", choices=ISAS, help="default: all")
    parser.add_argument("--count", type=int, default=1000, help="of random graphs")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    seeds = range(arguments.seed, arguments.seed + arguments.count)
    stream = {
        "vectors": cases.vector_cases(),
        "recorded": cases.recorded_cases(),
        "random": cases.random_cases(seeds),
        "products": cases.random_cases(seeds, cases.PRODUCTS),
    }[arguments.cases]
    faulthandler.enable()
    total, failed = 0, Counter(dict.fromkeys(arguments.isa or ISAS, 0))
    while batch := list(islice(stream, BATCH)):
        total += len(batch)
        for isa in failed:
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            if isa in ARM_SYSTEMS and isa not in NATIVE:
                faults = faults_under_qemu(batch, isa)
            else:
                faults = faults_in_process(batch, TARGETS[isa])
            failed[isa] += len(faults)
            print("".join(f"{isa}, {fault}\n" for fault in faults), end="")
        print(f"{total} cases; failed: {dict(failed)}", flush=True)
    return 1 if failed.total() or not total else 0


if __name__ == "__main__":
    sys.exit(main())

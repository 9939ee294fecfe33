"""Runs many cases on several instruction sets, with guard pages.

python -m tests.compiler.campaign vectors|recorded|random|products [--isa NAME]... [--count N]

With --open-shapes, one compilation of each random graph runs at many sizes.

An Arm instruction set runs for real, as standalone libraries under QEMU. An x86 one that this
machine lacks is emulated.
"""

import argparse
import faulthandler
import sys
import tempfile
from collections import Counter
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from unittest import mock

import numpy as np

import nncli
from nncli import limits
from nncli.compiler.codegen.llvm import compile_object
from nncli.compiler.codegen.module import generate
from nncli.compiler.lowering import lower
from nncli.compiler.pipeline import optimize
from nncli.compiler.standalone.maxima import bounded
from nncli.compiler.targets import ISAS
from nncli.devices import Options
from nncli.devices.jit.compilation import assemble
from nncli.graph import validate
from nncli.model.extents import substituted
from nncli.ops import Clock
from tests.compiler import cases
from tests.compiler.c_programs import ARM_SYSTEMS, run_libraries, run_resized
from tests.compiler.harness import CompiledOnly, LeftToTheReference, run_guarded
from tests.compiler.isas import NATIVE, TARGETS

BATCH = 100
HANG_SECONDS = 600

_compile_once = lru_cache(4096)(compile_object)  # many vectors differ only in their numbers


def _guarded_outputs(runs, target, at_end):
    """None for a run whose shapes broadcast in a way that is left to the reference."""
    graph = validate(runs[0].model).model.main
    target = target.relaxed() if runs[0].model.relaxed else target
    generated = generate(optimize(graph, target), target)
    with mock.patch("nncli.devices.jit.compilation.compile_object", _compile_once):
        artifact = assemble(generated, target, limits.WORKING_MEMORY)
    prepared = CompiledOnly(artifact, graph, Options()) if artifact.is_open else None
    for case in runs:
        try:
            values = {}
            if prepared:
                prepared.run([np.ascontiguousarray(x) for x in case.inputs], Clock())
                values = prepared.extents(generated)
        except LeftToTheReference:
            assert _breaks_an_equality(generated.program, graph, case.inputs)
            yield None
            continue
        sized = partial(substituted, values=values.get)
        yield run_guarded(generated, artifact, target, sized, case.inputs, at_end)


def _breaks_an_equality(program, graph, inputs):
    """Compiled code takes open extents that broadcast to be equal, though one may be 1."""
    pairs = zip(graph.select(graph.inputs), inputs, strict=True)
    sizes = (
        n
        for x, array in pairs
        for own, n in zip(x.shape, np.shape(array), strict=False)
        if own is None
    )
    values = dict(zip(program.given, sizes, strict=True))
    equalities = (each.extent for each in program.assumptions if each.is_zero)
    return any(substituted(zero, lambda atom: values.get(atom.extent)) for zero in equalities)


def faults_in_process(batch, target):
    """The batch holds cases, or lists of them that share a model."""
    faults = []
    for number, each in enumerate(batch):
        runs = each if isinstance(each, list) else [each]
        try:
            results = zip(runs, _guarded_outputs(runs, target, number % 4 > 0), strict=True)
            faults += (cases.fault_in(case, outputs) for case, outputs in results if outputs)
        except Exception as error:
            faults.append(f"{runs[0].name}: {error!r:.300}")
    return list(filter(None, faults))


def faults_of_resized_library(runs, system, isa):
    """The runs that fit in a library whose maxima are the shapes of the largest."""
    model = validate(runs[0].model).model
    graph = model.main
    inputs = [[np.ascontiguousarray(x) for x in case.inputs] for case in runs]
    largest = [x.shape for x in max(inputs, key=lambda xs: sum(x.size for x in xs))]
    maxima = {
        name: tuple(dims)
        for (name, operand), dims in zip(model.inputs.items(), largest, strict=True)
        if operand.dims is None
    }
    taken = bounded(model, maxima)
    shapes = taken.shapes
    places = {n: (i, a) for i, shape in enumerate(shapes) for a, n in enumerate(shape)}
    program = lower(taken.model.main, shapes)
    if not program.is_open:
        return []
    given = program.given
    reference, work, kept = nncli.compile(model, ["nnapi-reference"]), [], []
    for case, xs in zip(runs, inputs, strict=True):
        values = {n: xs[places[n][0]].shape[places[n][1]] for n in given}
        sized = partial(substituted, values=lambda atom, values=values: values.get(atom.extent))
        fits = all(
            np.all(np.less_equal(x.shape, most)) for x, most in zip(xs, largest, strict=True)
        )
        if fits and all(
            tuple(map(sized, shape or (1,))) == x.shape for shape, x in zip(shapes, xs, strict=True)
        ):
            work.append((values.values(), xs, list(reference.run(xs).values())))
            kept.append(case)
    with tempfile.TemporaryDirectory() as folder:
        results = run_resized(model, maxima, work, system, isa, Path(folder))
    faults = [
        cases.fault_in(case, outputs) if not code else f"{case.name}: result code {code}"
        for case, (code, outputs) in zip(kept, results, strict=True)
        if not (code and _breaks_an_equality(lower(graph), graph, case.inputs))
    ]
    return list(filter(None, faults))


def faults_under_qemu(batch, isa):
    if isinstance(batch[0], list):
        return [f for runs in batch for f in faults_of_resized_library(runs, ARM_SYSTEMS[isa], isa)]
    sized_by_data = [case for case in batch if lower(validate(case.model).model.main).is_open]
    batch = [case for case in batch if not any(case is each for each in sized_by_data)]
    with tempfile.TemporaryDirectory() as folder:
        work = [(case.model, case.inputs) for case in batch]
        results = run_libraries(work, ARM_SYSTEMS[isa], isa, Path(folder))
    faults = [
        f"{case.name}: result code {code}" if code else cases.fault_in(case, outputs)
        for case, (code, outputs) in zip(batch, results, strict=True)
    ]
    for case in sized_by_data:
        faults += faults_of_resized_library([case], ARM_SYSTEMS[isa], isa)
    return list(filter(None, faults))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", choices=["vectors", "recorded", "random", "products"])
    parser.add_argument("--isa", action="append", choices=ISAS, help="default: all")
    parser.add_argument("--count", type=int, default=1000, help="of random graphs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--open-shapes", action="store_true")
    arguments = parser.parse_args()
    seeds = range(arguments.seed, arguments.seed + arguments.count)
    grow = cases.random_runs if arguments.open_shapes else cases.random_cases
    stream = {
        "vectors": cases.vector_cases(),
        "recorded": cases.recorded_cases(),
        "random": grow(seeds),
        "products": grow(seeds, cases.PRODUCTS),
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

"""How loading, validating, partitioning and the reference's run grow with a model ten times larger.

python -m tests.benchmarks.scale
"""

import tempfile
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np

import nncli
from nncli.devices import Options
from nncli.ops.arguments import F32
from nncli.runtime import CompiledModel, Planner
from tests.benchmarks.timing import alternating_medians
from tests.drivers import FakeDriver
from tests.graphs import chain

WIDTH = 1581  # a square float32 matrix of 10 MB


def long_model(operations):
    return chain(*["ADD", "SUB"] * (operations // 2))


def heavy_model(megabytes):
    b = nncli.Builder()
    value = b.input("x", F32, [1, WIDTH])
    weights = np.eye(WIDTH, dtype=np.float32)
    for _ in range(megabytes // 10):
        value = b.add("FULLY_CONNECTED", value, weights, np.zeros(WIDTH))
    return b.model(value)


def stages(path):
    model = nncli.load(path)
    planner = Planner(model, ["nnapi-reference"])
    x = np.ones(model.main.operands[model.main.inputs[0]].shape, np.float32)

    def anew():
        """A graph is validated only once."""
        return replace(model, main=replace(model.main))

    return {
        "load": lambda: nncli.load(path),
        "validate": lambda: nncli.validate(anew()),
        # With a device that takes every other operation of the long model.
        "validate and partition": lambda: Planner(
            anew(), [FakeDriver("npu", "ADD"), "nnapi-reference"]
        ).plan(),
        "prepare and run": lambda: CompiledModel(planner, Options()).run([x]),
    }


def compare(make, sizes, unit, folder):
    paths = [folder / f"{size}.nnm" for size in sizes]
    for size, path in zip(sizes, paths, strict=True):
        nncli.save(make(size), path)
    print(f"{sizes[0]:,} and {sizes[1]:,} {unit}")
    small, large = map(stages, paths)
    for stage in small:
        one, ten = alternating_medians(small[stage], large[stage], rounds=3)
        print(f"  {stage:24} {one:7.3f} s {ten:7.3f} s  × {ten / one:.1f}")
    return paths[1]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        compare(long_model, (10_000, 100_000), "operations", Path(scratch))
        heavy = compare(heavy_model, (100, 1000), "MB of weights", Path(scratch))
        tracemalloc.start()
        nncli.validate(nncli.load(heavy))
        print(f"Validating the larger allocates {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB")

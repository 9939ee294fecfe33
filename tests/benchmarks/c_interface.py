"""What the C interface adds to `compiled.run`, on a model that does next to nothing.

python -m tests.benchmarks.c_interface

The calls are made from C. Times are of the CPU, and the two sides take turns.
"""

import ctypes
import statistics
import subprocess
import tempfile
from pathlib import Path
from time import process_time

import numpy as np

import nncli
from nncli.capi import library
from tests import ROOT
from tests.capi.client import Client, unary

CALLS, ROUNDS = 2000, 15
LOOPS = """
#include "nnapi.h"
int NN(Execution_getOutputOperandRank)(Execution *, int32_t, uint32_t *);
int NN(Execution_getOutputOperandDimensions)(Execution *, int32_t, uint32_t *);

void reuse(Execution *execution, int calls) {
    while (calls--) OK(NN(Execution_compute)(execution));
}

void anew(Compilation *compilation, int calls, bool as_pytorch) {
    float x[2] = {1, 2}, y[2];
    uint32_t extent = 2, answer;
    Type type = {TENSOR_FLOAT32, 1, &extent, 0, 0};
    while (calls--) {
        Execution *execution;
        OK(NN(Execution_create)(compilation, &execution));
        OK(NN(Execution_setInput)(execution, 0, as_pytorch ? &type : NULL, x, sizeof x));
        OK(NN(Execution_setOutput)(execution, 0, NULL, y, sizeof y));
        OK(NN(Execution_compute)(execution));
        if (as_pytorch) {
            OK(NN(Execution_getOutputOperandRank)(execution, 0, &answer));
            OK(NN(Execution_getOutputOperandDimensions)(execution, 0, &answer));
        }
        NN(Execution_free)(execution);
    }
}
"""


def microseconds(function):
    start = process_time()
    function()
    return (process_time() - start) / CALLS * 1e6


def main(folder):
    path = library.build(folder)
    command = ["cc", "-shared", "-fPIC", "-I", ROOT / "tests/capi", "-o", folder / "loops.so"]
    subprocess.run([*command, "-xc", "-", "-xnone", path], input=LOOPS, text=True, check=True)
    nn, loops = Client(path), ctypes.CDLL(folder / "loops.so")

    model, (x, y) = unary("RELU"), np.ones((2, 2), np.float32)
    compiled = nncli.compile(model, ["cpu-jit"])
    compilation = nn.compilation(model, ["cpu-jit"])
    execution = nn.execution(compilation, [x], [y])
    nn.ok("Execution_setReusable", execution, True)

    def run_in_python():
        for _ in range(CALLS):
            compiled.run([x])

    ways = {
        "compiled.run": run_in_python,
        "compute": lambda: loops.reuse(ctypes.c_void_p(execution), CALLS),
        "create to free, 5 calls": lambda: loops.anew(ctypes.c_void_p(compilation), CALLS, False),
        "as PyTorch does, 7 calls": lambda: loops.anew(ctypes.c_void_p(compilation), CALLS, True),
    }
    rounds = [list(map(microseconds, ways.values())) for _ in range(ROUNDS)]
    medians = list(map(statistics.median, zip(*rounds, strict=True)))
    for name, median in zip(ways, medians, strict=True):
        print(f"{name:26} {median:5.1f} µs, adds {median - medians[0]:5.1f} µs")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

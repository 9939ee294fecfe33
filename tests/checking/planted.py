"""A driver with one planted fault at a time. test_planted.py says which check catches each."""

import ctypes
import os
import sys
import threading
import time
from functools import partial
from itertools import cycle

import numpy as np

from nncli.devices import DeviceInfo, Interpreter, Refusal
from tests.checking.fuzzing import faulty


class Sound:
    """No fault. It is slow, holds a lock and reuses buffers, none of which breaks a promise."""

    def __init__(self, graph, options):
        self.inner = Interpreter(graph, options)
        self.lock = threading.Lock()

    def run(self, inputs, clock):
        with self.lock:
            self.inputs = inputs
            return self.inner.run(self.inputs, clock)


class Stale(Sound):
    outputs = None

    def run(self, inputs, clock):
        self.outputs = self.outputs or self.inner.run(inputs, clock)
        return [output.copy() for output in self.outputs]


class CachesByAddress(Sound):
    inputs = ()

    def run(self, inputs, clock):
        with self.lock:
            if list(map(id, inputs)) != list(map(id, self.inputs)):
                self.inputs, self.outputs = inputs, self.inner.run(inputs, clock)
            return [output.copy() for output in self.outputs]


class ReusesOutputs(Sound):
    outputs = None

    def run(self, inputs, clock):
        results = self.inner.run(inputs, clock)
        self.outputs = self.outputs or results
        for output, result in zip(self.outputs, results, strict=True):
            output[...] = result
        return self.outputs


class TakesTurns(Sound):
    def __init__(self, graph, options):
        super().__init__(graph, options)
        self.buffers, self.turns = {}, cycle(range(3))

    def run(self, inputs, clock):
        results = self.inner.run(inputs, clock)
        with self.lock:
            outputs = self.buffers.setdefault(next(self.turns), results)
            for output, result in zip(outputs, results, strict=True):
                output[...] = result
            return outputs


class ClearsOldOutputs(Sound):
    outputs = ()

    def run(self, inputs, clock):
        for output in self.outputs:
            output[...] = 0
        self.outputs = self.inner.run(inputs, clock)
        return self.outputs


class KeepsOneGraph:
    def __init__(self, graph, options):
        KeepsOneGraph.inner = Interpreter(graph, options)

    def run(self, inputs, clock):
        return self.inner.run(inputs, clock)


class WritesInput(Sound):
    def run(self, inputs, clock):
        outputs = self.inner.run(inputs, clock)
        inputs[0][...] = 7
        return outputs


class SharesScratch(Sound):
    def run(self, inputs, clock):
        self.inputs = inputs
        return self.inner.run(self.inputs, clock)


class WrongType(Sound):
    def run(self, inputs, clock):
        return [output.astype(np.float64) for output in self.inner.run(inputs, clock)]


def _fully_connected(action):
    def fault(op, kernel):
        return (lambda *_: action()) if op.name == "FULLY_CONNECTED" else None

    return fault


def _one_step_off(op, kernel):
    if op.name == "CONV_2D" and op.y.quantized:
        return lambda *arrays: kernel(*arrays) | 1
    return None


def _with_kernels(fault):
    return lambda graph, options: faulty.Faulty(fault).prepare(graph, options)


PROGRAMS = {
    "sound": Sound,
    "stale": Stale,
    "caches-by-address": CachesByAddress,
    "reuses-outputs": ReusesOutputs,
    "takes-turns": TakesTurns,
    "clears-old-outputs": ClearsOldOutputs,
    "keeps-one-graph": KeepsOneGraph,
    "writes-input": WritesInput,
    "shares-scratch": SharesScratch,
    "wrong-type": WrongType,
    "raises-when-asked": Sound,
    "takes-nothing": Sound,
    "transposes-weights": _with_kernels(faulty.transposes_weights),
    "one-step-off": _with_kernels(_one_step_off),
    "scales-in-double": _with_kernels(faulty.multiplies_scales_in_double),
    "crashes": _with_kernels(_fully_connected(lambda: ctypes.string_at(0))),
    "hangs": _with_kernels(_fully_connected(lambda: time.sleep(600))),
}


class Prints(Sound):
    def run(self, inputs, clock):
        print("from Python")
        os.write(1, b"from C\n")
        return super().run(inputs, clock)


# These matter only where a command calls the driver in its own process.
UNRULY = {
    "prints": Prints,
    "exits-in-c": _with_kernels(_fully_connected(lambda: os._exit(0))),
    "exits-in-python": _with_kernels(_fully_connected(sys.exit)),
}
DRIVERS = PROGRAMS | UNRULY


class Planted:
    """It states no costs, and claims exact results."""

    def __init__(self, name):
        self.info = DeviceInfo(name, exact=True)

    def supports(self, graph):
        types = [operation.type for operation in graph.operations]
        if self.info.name == "raises-when-asked" and "FULLY_CONNECTED" in types:
            raise KeyError("FULLY_CONNECTED")
        return [Refusal("no") if self.info.name == "takes-nothing" else None for _ in types]

    def prepare(self, graph, options):
        return DRIVERS[self.info.name](graph, options)


def __getattr__(name):
    """The factories that the entry points name."""
    if name.replace("_", "-") not in DRIVERS:
        raise AttributeError(name)
    return partial(Planted, name.replace("_", "-"))


def install(folder):
    """Makes each a plug-in of any process that has the returned folder on its import path."""
    metadata = folder / "site" / "planted-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: planted\nVersion: 1.0\n")
    points = (f"{name} = {__name__}:{name.replace('-', '_')}" for name in DRIVERS)
    (metadata / "entry_points.txt").write_text("\n".join(["[nncli.drivers]", *points]))
    return metadata.parent

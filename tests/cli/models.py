"""Small models and a device, for the tests of commands and reports."""

from dataclasses import replace

import numpy as np

import nncli
from nncli.devices import Cost, DeviceInfo, Interpreter, Performance, Refusal
from nncli.graph import Builder
from nncli.model import Model, tensor
from nncli.ops.arguments import F32, Q8
from tests import ROOT

SAMPLES = ROOT / "samples"
DIGITS = SAMPLES / "digits.nnm"
LOOP = SAMPLES / "fibonacci_while.nnm"
NPU = SAMPLES / "profiles" / "toy-npu.toml"
REFERENCE = "nnapi-reference"


def chain(*types, shape=(1, 4), name=""):
    """Unary operations in a row, from x to y. FULLY_CONNECTED keeps four values."""
    b = Builder()
    value = b.input(name or "x", F32, shape)
    for position, type in enumerate(types):
        weights = (np.eye(4), np.zeros(4)) if type == "FULLY_CONNECTED" else ()
        label = "y" if position == len(types) - 1 else f"t{position}"
        value = b.add(type, value, *weights, name=name or label)
    return b.model(value)


def broken(count=2):
    """A model in which each of `count` operations has its own problem."""
    main = chain(*["RELU"] * count).main
    operations = [replace(o, inputs=o.inputs * (i + 2)) for i, o in enumerate(main.operations)]
    return Model(replace(main, operations=tuple(operations)))


def saved(model, folder, name="model.nnm"):
    nncli.save(model, folder / name)
    return folder / name


class Picky:
    """A cheap device that refuses some types of operation."""

    info = DeviceInfo("picky", performance=Performance(Cost(0.1, 0.1)))

    def __init__(self, *refused):
        self.refused = refused

    def supports(self, graph):
        return [
            Refusal(f"{o.name} is a {o.type}", f"no {o.type}") if o.type in self.refused else None
            for o in graph.operations
        ]

    def prepare(self, graph, options):
        return Interpreter(graph, options)


def three_layers(path, scales=None, shape=(1, 64), output="c"):
    """In float, or with these scales for the input and each layer."""
    b = Builder()
    types = [tensor(Q8, None, scale, 128) for scale in scales] if scales else [tensor(F32)] * 4
    value = b.input("x", types[0].type, shape, types[0].scale, types[0].zero_point)
    for name, type in zip(("a", "b", output), types[1:], strict=True):
        value = b.add("ADD", value, value, name=name, output=type)
    nncli.save(b.model(value), path)
    return path

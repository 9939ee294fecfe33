"""Graphs with open extents, and inputs of any size for them."""

from dataclasses import replace

import numpy as np

from nncli.model import Lifetime, Model, tensor
from nncli.ops import extra
from tests.compiler.harness import F32, Net, check_runs


class Open(Net):
    """A net whose inputs name their open extents with letters. It stands for an imported one."""

    def __init__(self, type=F32):
        super().__init__(type)
        self.inputs = []

    def open(self, *shape, type=None):
        type = type or self.type
        self.inputs.append((type, shape))
        declared = [n if isinstance(n, int) else None for n in shape]
        x = tensor(type, declared, name=f"x{len(self.inputs)}", **self.quantization(type, 0.05))
        names = tuple("" if isinstance(n, int) else n for n in shape)
        return self.operand(replace(x, lifetime=Lifetime.SUBGRAPH_INPUT, extent_names=names))

    def extent(self, x, axis):
        return self.add("SLICE", self.add(extra.SHAPE, x), begin=[axis], size=[1])

    def sizes(self, *parts):
        parts = [[part] if isinstance(part, int) else part for part in parts]
        return self.add(extra.WIDENED["CONCATENATION"], *parts, axis=0)

    def draw(self, sizes):
        def extent(name):
            return name if isinstance(name, int) else sum(sizes[letter] for letter in name)

        return [self.random(type, list(map(extent, shape))) for type, shape in self.inputs]

    def imported(self, *outputs):
        graph = self.graph(*outputs)
        operations = (
            replace(each, source_node=number, source_outputs=(None,) * len(each.outputs))
            for number, each in enumerate(graph.operations)
        )
        return Model(replace(graph, operations=tuple(operations)))

    def check_at(self, target, letters, sizes, *outputs):
        runs = [
            self.draw(dict(zip(letters, np.atleast_1d(each).tolist(), strict=True)))
            for each in sizes
        ]
        return check_runs(self.imported(*outputs), runs, target)

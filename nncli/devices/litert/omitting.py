"""Inputs that are omitted at run time. TFLite knows only of those that the model omits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Protocol

from nncli.model import Array, Graph, Lifetime, Model
from nncli.ops import Clock
from nncli.rewrite.editing import with_shapes


class LoadedModel(Protocol):
    def run(self, arrays: Sequence[Array]) -> list[Array]: ...


class Omitting:
    """Prepares the graph again for each set of inputs that a caller omits."""

    def __init__(self, graph: Graph, session: Callable[[Graph], LoadedModel]) -> None:
        self._graph = graph
        self._whole = session(graph)
        self._variant = cache(lambda omitted: session(_without(graph, omitted)))

    def run(self, inputs: Sequence[Array | None], clock: Clock) -> list[Array]:
        arrays = [array for array in inputs if array is not None]
        if len(arrays) == len(inputs):
            return self._whole.run(arrays)
        pairs = zip(self._graph.inputs, inputs, strict=True)
        return self._variant(frozenset(i for i, array in pairs if array is None)).run(arrays)


def _without(graph: Graph, omitted: frozenset[int]) -> Graph:
    operands = tuple(
        replace(operand, lifetime=Lifetime.NO_VALUE) if index in omitted else operand
        for index, operand in enumerate(graph.operands)
    )
    inputs = tuple(index for index in graph.inputs if index not in omitted)
    return with_shapes(Model(replace(graph, operands=operands, inputs=inputs))).main

"""Making one graph from another."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from nncli.errors import BadData
from nncli.model import Graph, Lifetime, Shape, agree, format_shape, merge

COMPUTED = (Lifetime.TEMPORARY_VARIABLE, Lifetime.SUBGRAPH_INPUT, Lifetime.SUBGRAPH_OUTPUT)


class Part(NamedTuple):
    """Some operations as their own graph, with its inputs' and outputs' indexes in the whole."""

    graph: Graph
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Extractor:
    """Cuts parts out of a valid graph, each in time proportional to the part."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._reads = Counter(i for operation in graph.operations for i in operation.inputs)
        self._reads.update(graph.outputs)

    def extract(self, indexes: Sequence[int], expose: Collection[int] = ()) -> Part:
        """The operations at `indexes`, which are in execution order.

        Its outputs are the results that are read elsewhere, and those in `expose`.
        """
        whole = self._graph
        operations = [whole.operations[index] for index in indexes]
        reads = Counter(i for operation in operations for i in operation.inputs)
        written = dict.fromkeys(i for operation in operations for i in operation.outputs)
        inputs = [i for i in reads if i not in written and whole.operands[i].lifetime in COMPUTED]
        outputs = [i for i in written if self._reads[i] > reads[i] or i in expose]
        outputs = outputs or list(operations[-1].outputs)  # a graph must have an output

        lifetimes = dict.fromkeys(written, Lifetime.TEMPORARY_VARIABLE)
        lifetimes |= dict.fromkeys(inputs, Lifetime.SUBGRAPH_INPUT)
        lifetimes |= dict.fromkeys(outputs, Lifetime.SUBGRAPH_OUTPUT)
        numbers = {index: number for number, index in enumerate({**reads, **written})}

        def renumber(old: Sequence[int]) -> tuple[int, ...]:
            return tuple(numbers[index] for index in old)

        known_as = whole.source_indexes or range(len(whole.operations))
        graph = Graph(
            tuple(
                replace(operand, lifetime=lifetimes[i]) if i in lifetimes else operand
                for i, operand in zip(numbers, whole.select(numbers), strict=True)
            ),
            tuple(
                replace(o, inputs=renumber(o.inputs), outputs=renumber(o.outputs))
                for o in operations
            ),
            renumber(inputs),
            renumber(outputs),
            whole.name,
            tuple(known_as[index] for index in indexes),
        )
        return Part(graph, tuple(inputs), tuple(outputs))


def with_input_shapes(graph: Graph, shapes: Sequence[Shape]) -> Graph:
    """The graph with its inputs' unknown extents fixed, so that compilers can take it."""
    operands = list(graph.operands)
    for name, index, shape in zip(graph.input_names, graph.inputs, shapes, strict=True):
        operand = operands[index]
        if shape is None or (operand.rank0 and shape == ()):
            continue
        if not agree(operand.shape, shape):
            raise BadData(
                f'input "{name}" has shape {format_shape(shape)}, '
                f"but the model takes {format_shape(operand.shape, operand.names_of_extents)}"
            )
        # A model cannot declare an empty tensor, so an extent of 0 stays unknown.
        fixed = tuple(extent or None for extent in shape)
        operands[index] = replace(operand, shape=merge(operand.shape, fixed))
    return replace(graph, operands=tuple(operands))

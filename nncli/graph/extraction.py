"""Making one graph from another."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import starmap
from typing import NamedTuple

from nncli.errors import BadData
from nncli.model import Graph, Lifetime, Operand, Operation, Shape, agree, format_shape, merge

COMPUTED = (Lifetime.TEMPORARY_VARIABLE, Lifetime.SUBGRAPH_INPUT, Lifetime.SUBGRAPH_OUTPUT)


def renumbered(operation: Operation, numbers: Mapping[int, int]) -> Operation:
    inputs = tuple([numbers[index] for index in operation.inputs])
    outputs = tuple([numbers[index] for index in operation.outputs])
    if inputs == operation.inputs and outputs == operation.outputs:
        return operation
    return replace(operation, inputs=inputs, outputs=outputs)


def graph_of(
    operands: Sequence[Operand],
    kept: Iterable[int],
    operations: Iterable[Operation],
    inputs: Sequence[int],
    outputs: Sequence[int],
    name: str,
) -> Graph:
    """A graph with only the `kept` operands, which are numbered anew in that order."""
    numbers = {index: number for number, index in enumerate(kept)}
    return Graph(
        tuple(operands[index] for index in numbers),
        tuple(renumbered(operation, numbers) for operation in operations),
        tuple(numbers[index] for index in inputs),
        tuple(numbers[index] for index in outputs),
        name,
    )


def with_lifetimes(graph: Graph) -> Graph:
    """Marks each computed operand as the input, output or temporary that it has become."""
    lifetimes = dict.fromkeys(graph.inputs, Lifetime.SUBGRAPH_INPUT)
    lifetimes |= dict.fromkeys(graph.outputs, Lifetime.SUBGRAPH_OUTPUT)

    def placed(index: int, operand: Operand) -> Operand:
        lifetime = lifetimes.get(index, Lifetime.TEMPORARY_VARIABLE)
        is_moved = operand.lifetime in COMPUTED and operand.lifetime is not lifetime
        return replace(operand, lifetime=lifetime) if is_moved else operand

    return replace(graph, operands=tuple(starmap(placed, enumerate(graph.operands))))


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

        known_as = whole.source_indexes or range(len(whole.operations))
        graph = graph_of(
            whole.operands, {**reads, **written}, operations, inputs, outputs, whole.name
        )
        graph = replace(with_lifetimes(graph), source_indexes=tuple(known_as[n] for n in indexes))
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

"""Recognising the operations that are alike, as in a model's repeated layers."""

from collections.abc import Hashable, Mapping
from dataclasses import fields
from operator import attrgetter

from nncli.graph.steps import stepped_operands
from nncli.model import Graph, Lifetime, Operand, Operation
from nncli.ops import bind
from nncli.ops.arguments import Parameter

LARGE = 8  # an outline does not tell extents apart from this one up

_description = attrgetter(
    *(each.name for each in fields(Operand) if each.name not in ("name", "symbolic"))
)


def outline(graph: Graph, operation: Operation) -> Hashable:
    """An operation without its weights, its scales and the size of its large extents."""

    def roughly(x: Operand) -> Hashable:
        return x.type, x.data is None, x.shape and tuple(n and min(n, LARGE) for n in x.shape)

    op = bind(graph, operation)
    parameters = (x.data and bytes(x.data) for each, x in op.given if isinstance(each, Parameter))
    operands = graph.select(operation.inputs + operation.outputs)
    return operation.type, *parameters, *map(roughly, operands)


class Likeness:
    """Gives equal keys to the operations of a graph that no rule can tell apart."""

    def __init__(self, graph: Graph, largest: Mapping[int, float]) -> None:
        self._graph, self._largest = graph, largest
        self._stepped = stepped_operands(graph)

    def key(self, operation: Operation) -> Hashable:
        used = operation.inputs + operation.outputs
        return (
            operation.type,
            operation.is_imported,
            self._stepped.isdisjoint(operation.outputs),
            tuple(map(used.index, operation.inputs)),  # which inputs are one operand
            tuple(map(self._operand, used)),
        )

    def _operand(self, index: int) -> Hashable:
        operand = self._graph.operands[index]
        if operand.data is None and operand.symbolic is None:
            return _description(operand), self._largest.get(index)
        if operand.lifetime is Lifetime.CONSTANT_COPY and isinstance(operand.data, bytes):
            return _description(operand), operand.name  # a replacement keeps the name
        return index  # comparing weights would cost more than it saves

"""Finding and grouping the tensors that a quantizer deals with."""

from collections import defaultdict
from collections.abc import Collection

from nncli.graph.extraction import COMPUTED
from nncli.model import Graph, Operation
from nncli.ops import extra
from nncli.ops.arguments import F32


class Groups:
    """Disjoint sets of tensors."""

    def __init__(self) -> None:
        self._parents: dict[int, int] = {}

    def root(self, item: int) -> int:
        while (parent := self._parents.get(item, item)) != item:
            self._parents[item] = self._parents.get(parent, parent)
            item = parent
        return item

    def join(self, first: int, *others: int) -> None:
        for other in others:
            self._parents[self.root(other)] = self.root(first)


def floats_of(graph: Graph, indexes: Collection[int]) -> list[int]:
    """The float32 tensors among these that a run computes or is given."""
    return [
        index
        for index in indexes
        if graph.operands[index].type is F32 and graph.operands[index].lifetime in COMPUTED
    ]


def operands_of(operation: Operation) -> tuple[int, ...]:
    """Those whose values it reads or writes. SHAPE takes a tensor in whatever type it has."""
    return (() if operation.type == extra.SHAPE else operation.inputs) + operation.outputs


def readers_of(graph: Graph) -> dict[int, set[int]]:
    """The numbers of the operations that read each operand."""
    readers = defaultdict(set)
    for number, operation in enumerate(graph.operations):
        for index in set(operands_of(operation)).difference(operation.outputs):
            readers[index].add(number)
    return readers

"""The order in which a graph's operations can run."""

import heapq
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from nncli.model import Graph, Operation


def writers_of(graph: Graph) -> dict[int, int]:
    """The number of the operation that writes each result."""
    return {i: n for n, operation in enumerate(graph.operations) for i in operation.outputs}


def operation_sorter(graph: Graph) -> "TopologicalSorter[int]":
    """A prepared sorter of operation indexes. Those in or after a cycle never become ready."""
    writers = writers_of(graph)
    # Adding every operation before any edge makes those that are ready come in index order.
    sorter: TopologicalSorter[int] = TopologicalSorter(
        dict.fromkeys(range(len(graph.operations)), ())
    )
    for index, operation in enumerate(graph.operations):
        sorter.add(index, *{writers[i] for i in operation.inputs if i in writers})
    with suppress(CycleError):
        sorter.prepare()
    return sorter


def in_execution_order(graph: Graph) -> list[Operation]:
    """Sorts the operations topologically, and otherwise keeps their order.

    Any that are in a cycle go last, so that validation can report them.
    """
    sorter = operation_sorter(graph)
    ready = list(sorter.get_ready())
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
    order += sorted(set(range(len(graph.operations))).difference(order))
    return [graph.operations[index] for index in order]

"""Importing the nodes that the delegate takes. The others become extension operations."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

from nncli.convert.importing import Inexpressible
from nncli.convert.options import Delegation
from nncli.convert.tflite.format.schema import Table, TensorType, operator_name
from nncli.convert.tflite.format.tensors import has_data
from nncli.convert.tflite.importer.delegate.lowerings import lowering_of
from nncli.convert.tflite.importer.delegate.rules import refusal
from nncli.convert.tflite.importer.node import Node
from nncli.convert.tflite.importer.operators import Lowering, keeping_meaning, lower
from nncli.errors import warn
from nncli.graph.description import multiply_accumulates
from nncli.model import Graph, Model
from nncli.rewrite.lowering import apply
from nncli.rewrite.rules.elementwise import hard_swish_in_halves
from nncli.rewrite.rules.movement import pack_as_concatenation

MOST_PARTITIONS = 3
REJECTED = "the delegate offers it, but NNAPI rejects it"
# These only name and move state, and become no operation.
VARIABLES = ("ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE")
# Each is expanded below the feature level that has the operation.
EXPANSIONS = ((hard_swish_in_halves, 4), (pack_as_concatenation, 6))


def delegated(
    file: Table, subgraph: Table, delegation: Delegation, import_with: Callable[[Lowering], Graph]
) -> Graph:
    """The graph as the delegate splits it. `import_with` imports it with a given lowering."""

    def model_without(left: Mapping[int, str]) -> Model:
        model = Model(import_with(partial(_lower_or_leave, delegation, left)))
        for rule, level in EXPANSIONS:
            if delegation.feature_level < level:
                model = apply(model, rule)
        return model

    offered = model_without({})
    operations = offered.main.operations
    for number, operation in enumerate(operations):
        if operation.reason.startswith(REJECTED):
            place = offered.main.describe_operation(number)
            warn(f"{place}: {operation.reason}; on a phone the delegate may then fail altogether")
            break

    refusals = delegation.refusals(offered)
    left = {
        node: f"the delegate offers it, but it is refused ({reason})"
        for index, reason in reversed(list(refusals.items()))
        if (node := operations[index].source_node) is not None
    }
    taken = {o.source_node for o in operations if isinstance(o.type, str)} - left.keys()
    taken_nodes = {node for node in taken if node is not None}
    if left and _has_float16_weights(file, subgraph):
        reason = "with float16 weights, the delegate takes nothing once a device refuses anything"
        left |= dict.fromkeys(taken_nodes, reason)
    else:
        idle = set(range(len(subgraph.operators))) - {o.source_node for o in operations}
        found = partitions(subgraph, taken_nodes, idle)
        reason = (
            f"the delegate keeps only its {MOST_PARTITIONS} largest partitions, of {len(found)}"
        )
        for partition in sorted(found, key=len, reverse=True)[MOST_PARTITIONS:]:
            left |= dict.fromkeys(partition, reason)
    return (model_without(left) if left else offered).main


def with_work_of(exact: Graph, graph: Graph) -> Graph:
    """Copies each left node's multiply-accumulates from `exact`, the plain import, for reports."""
    work = Counter[int | None]()
    for operation in exact.operations:
        work[operation.source_node] += multiply_accumulates(exact, operation) or 0
    operations = (
        replace(o, known_work=work[o.source_node]) if o.reason else o for o in graph.operations
    )
    return replace(graph, operations=tuple(operations))


def _lower_or_leave(
    delegation: Delegation, left: Mapping[int, str], node: Node, number: int
) -> None:
    if node.builtin in VARIABLES:
        keeping_meaning(node, number)
    elif reason := left.get(number) or refusal(node, delegation):
        raise Inexpressible(reason)
    else:
        try:
            lower(node, lowering_of(node.builtin))
        except Inexpressible as error:
            raise Inexpressible(f"{REJECTED}: {error}") from None


def _has_float16_weights(file: Table, subgraph: Table) -> bool:
    return any(
        table.type == TensorType.FLOAT16 and has_data(file, table)
        for operator in subgraph.operators
        if operator_name(file.operatorCodes[operator.opcodeIndex]) == "DEQUANTIZE"
        for table in (subgraph.tensors[index] for index in operator.inputs[:1])
    )


def partitions(subgraph: Table, taken: Collection[int], idle: Collection[int]) -> list[list[int]]:
    """The partitions of taken nodes, as TFLite groups them. `idle` nodes became no operation.

    A node is ready once its inputs are written. The earliest ready node starts a partition, which
    grows by every ready node of the same kind: taken, or left to TFLite.
    """
    writers = {i: n for n, operator in enumerate(subgraph.operators) for i in operator.outputs}
    readers, waiting = defaultdict(list), Counter[int]()
    for node, operator in enumerate(subgraph.operators):
        for writer in {writers[i] for i in operator.inputs if writers.get(i, node) < node}:
            readers[writer].append(node)
            waiting[node] += 1

    ready: dict[bool | None, list[int]] = {None: [], False: [], True: []}

    def enqueue(node: int) -> None:
        heapq.heappush(ready[None if node in idle else node in taken], node)

    def drain(kind: bool | None) -> list[int]:
        run = []
        while ready[None] or ready[kind]:
            node = heapq.heappop(ready[None] or ready[kind])
            run += [node] * (node not in idle)
            for reader in readers[node]:
                waiting[reader] -= 1
                if not waiting[reader]:
                    enqueue(reader)
        return run

    for node in range(len(subgraph.operators)):
        if not waiting[node]:
            enqueue(node)
    drain(None)
    found = []
    while kinds := [kind for kind in (False, True) if ready[kind]]:
        kind = min(kinds, key=lambda kind: ready[kind][0])
        run = drain(kind)
        found += [run] * kind
    return found

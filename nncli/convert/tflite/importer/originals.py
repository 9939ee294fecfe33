"""Keeping each operator beside the operations that it became, so that LiteRT can be given it back.

Only references are taken while importing. The operator is packed when something asks for it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nncli.convert.tflite.format import tensors
from nncli.convert.tflite.format.lowered import LINK, Link, walk_back
from nncli.convert.tflite.format.schema import Table
from nncli.convert.tflite.importer.fragments import fragment
from nncli.graph import Ref
from nncli.graph.ordering import writers_of
from nncli.model import CONSTANT_COPY_BYTES, Graph, Operand, Operation, Original
from nncli.ops import extra
from nncli.rewrite.quantizing.hybrid import HYBRID


@dataclass(frozen=True)
class Imported:
    """An operator that became standard or extra operations, with its values by tensor."""

    model: Table
    subgraph: Table
    operator: Table
    inputs: Mapping[int, Ref]
    results: Mapping[int, Ref]  # also the new values of its variables
    is_dynamic_range: bool


def with_originals(graph: Graph, imported: Sequence[Imported], indexes: Mapping[int, int]) -> Graph:
    """`indexes` gives the place in `graph` of each computed operand of its builder."""
    operations, writers = list(graph.operations), writers_of(graph)
    for each in imported:
        computed = {indexes.get(ref.index, -1) for ref in each.results.values()}
        last, *others = {writers.get(index) for index in computed}
        # Those with several last operations only move values, and so lose nothing.
        if last is not None and not others and not graph.branches(operations[last]):
            pack = partial(_pack, each, graph, indexes, writers, last)
            original = Original(pack, each.is_dynamic_range)
            operations[last] = replace(operations[last], original=original)
    return replace(graph, operations=tuple(_with_blockwise_marked(operations)))


def _with_blockwise_marked(operations: Sequence[Operation]) -> Iterator[Operation]:
    """Blockwise layers are dynamic-range too. The writer makes them anew from their weights."""
    weights = {each.outputs[0] for each in operations if each.type == extra.DEQUANTIZE_BLOCKS}
    for each in operations:
        is_layer = each.type == "FULLY_CONNECTED" and each.original is None
        is_blockwise = is_layer and not weights.isdisjoint(each.inputs)
        yield replace(each, original=HYBRID) if is_blockwise else each


def _pack(
    imported: Imported,
    graph: Graph,
    indexes: Mapping[int, int],
    writers: Mapping[int, int],
    last: int,
) -> bytes:
    """Empty if the operations do not read all that the operator does."""
    model, tables = imported.model, imported.subgraph.tensors
    fed = {t: indexes[ref.index] for t, ref in imported.inputs.items() if ref.operand.data is None}
    constants = {t: ref.operand for t, ref in imported.inputs.items() if t not in fed}
    # What the import worked out: a folded shape, a variable's first value, or dense weights.
    derived = {t: o for t, o in constants.items() if not tensors.has_data(model, tables[t])}
    is_sized = any(not tables[t].isVariable for t in derived)
    shared = {
        _place_in_memory(operand): t
        for t, operand in constants.items()
        if t not in derived and not tables[t].sparsity and _is_large(operand)
    }
    weights: dict[int, int] = {}  # the position of the operand for each tensor

    def is_given(position: int, index: int) -> bool:
        operand = graph.operands[index]
        if _is_large(operand) and (place := _place_in_memory(operand)) in shared:
            return weights.setdefault(shared[place], position) == position
        return index in fed.values()

    lowered = walk_back(graph, writers, last, is_given, is_sized)
    if lowered is None or not set(fed.values()) <= set(lowered.operands):
        return b""
    assembly, numbers = fragment(
        model,
        imported.subgraph,
        imported.operator,
        list(fed),
        list(imported.results),
        {t: tensors.value_of(o) for t, o in derived.items()} | dict.fromkeys(weights),
    )
    link = Link(
        [lowered.operands.index(index) for index in fed.values()],
        [lowered.operands.index(indexes[ref.index]) for ref in imported.results.values()],
        list(weights.values()),
        [numbers[t] for t in weights],
        is_sized,
        lowered.digest,
    )
    assembly.add_metadata(LINK, link.to_bytes())
    return assembly.to_bytes()


def _is_large(operand: Operand) -> bool:
    return len(operand.data or b"") > CONSTANT_COPY_BYTES


def _place_in_memory(constant: Operand) -> tuple[int, int]:
    data = np.frombuffer(constant.data or b"", np.uint8)
    return data.ctypes.data, data.size

"""Finding the operations that are written as hybrid operators, with their weights as stored."""

from collections.abc import Mapping

import numpy as np

from nncli.convert.tflite.format.blockwise import BITS, ZERO_POINT, BlockwiseWeights
from nncli.graph.ordering import writers_of
from nncli.model import Graph, Operand, Operation
from nncli.ops import Op, bind, extra
from nncli.ops.arguments import F16, F32, Q8_SYMM
from nncli.rewrite.quantizing.hybrid import PER_CHANNEL, hybrid_inputs, is_hybrid

# For each operand that holds dequantized weights: the stored ones to read in its place.
StoredWeights = dict[int, Operand | BlockwiseWeights]


def hybrids_in(graph: Graph) -> dict[int, StoredWeights]:
    """By number, each marked operation whose weights are still as its hybrid kernel needs them."""
    writers, found = writers_of(graph), {}
    for number, operation in enumerate(graph.operations):
        if not (operation.is_declared and is_hybrid(operation)):
            continue
        op = bind(graph, operation)
        indexes = dict(zip(op.tensors, op.tensor_indexes, strict=True))
        wanted = {indexes[value] for value in hybrid_inputs(op)}
        stored = {
            index: weights
            for index in wanted.intersection(writers)
            if graph.operands[index].type is F32
            and (weights := _stored(graph, graph.operations[writers[index]], op))
        }
        if stored and len(stored) == len(wanted):
            found[number] = stored
    return found


def _stored(graph: Graph, writer: Operation, reader: Op) -> Operand | BlockwiseWeights | None:
    if writer.type == "DEQUANTIZE":
        weights = graph.operands[writer.inputs[0]]
        return weights if _fits(reader, weights) else None
    if writer.type != extra.DEQUANTIZE_BLOCKS or reader.name != "FULLY_CONNECTED":
        return None
    op = bind(graph, writer)
    if any(value is None or value.constant is None for value in op.tensors):
        return None
    fits = (op.bits, op.scales.type) == (BITS, F16) and np.all(
        op.zero_points.constant == ZERO_POINT
    )
    return BlockwiseWeights(op.x.operand, op.scales.operand) if fits else None


def _fits(op: Op, weights: Operand) -> bool:
    if weights.data is None:
        return False
    if op.name in PER_CHANNEL:
        return weights.channels is not None and weights.channels.axis == op.filter_channel_axis
    return weights.type is Q8_SYMM


def idle_dequantizations(graph: Graph, hybrids: Mapping[int, StoredWeights]) -> set[int]:
    """The operations whose result only hybrid operators would read."""
    unread = {index for stored in hybrids.values() for index in stored} - set(graph.outputs)
    for number, operation in enumerate(graph.operations):
        unread -= set(operation.inputs).difference(hybrids.get(number, ()))
    writers = writers_of(graph)
    return {writers[index] for index in unread}

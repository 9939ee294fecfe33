"""Giving each channel of a tensor its own scale, though NNAPI has only one for the tensor.

A narrow channel is stored enlarged. The weights before and after it, or a MUL where its neighbour
is in float, make up for that. This is the equalization of Nagel et al., "Data-Free Quantization",
with the split between activations and weights of Xiao et al., "SmoothQuant".
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from nncli.model import Array, Graph, Operation
from nncli.ops import Op, Trait, bind
from nncli.ops.common.weighted import Weighted
from nncli.ops.numerics.activation import Activation
from nncli.rewrite.quantizing.ranges import Seen, spans
from nncli.rewrite.quantizing.scheme import Scheme
from nncli.rewrite.quantizing.tensors import Groups, floats_of, operands_of

LEAST_SCALE = 2**-6
WORTHWHILE = 0.6  # the most that may be left of the tensors' noise


class Balance(NamedTuple):
    tensors: list[int]
    scales: Array  # at most 1, for each channel
    noise_ratio: float  # roughly how much of the tensors' rounding noise is left
    blockers: frozenset[int]  # the chosen operations that would first have to be in float


def balances(
    graph: Graph, chosen: Collection[int], scheme: Scheme, seen: Mapping[int, Seen]
) -> Iterator[Balance]:
    if not scheme.per_channel:  # one scale for all weights could not make up for it
        return
    groups = Groups()
    blockers: dict[int, set[int]] = defaultdict(set)
    filters: dict[int, list[Array]] = defaultdict(list)  # that sum over a tensor's channels
    weighted = set[int]()
    for number in chosen:
        operation = graph.operations[number]
        op = bind(graph, operation)
        free = _free_tensors(graph, operation, op)
        if isinstance(op, Weighted):
            weighted.update(free)
            if op.tensor_indexes[0] in free and op.name != "DEPTHWISE_CONV_2D":
                filters[op.tensor_indexes[0]].append(op.filter.operand.value())
        elif free:
            groups.join(*free)
        for index in floats_of(graph, operands_of(operation)):
            blockers[index].update(() if index in free else [number])

    members = defaultdict(list)
    for index in blockers:
        members[groups.root(index)].append(index)
    edges = () if scheme.float_edges else graph.inputs + graph.outputs
    for tensors in members.values():
        observed = [seen[index] for index in tensors]
        counts = {(graph.operands[i].shape or (None,))[-1] for i in tensors}
        is_known = all({len(each.lows)} == counts for each in observed)
        if is_known and weighted.intersection(tensors) and set(tensors).isdisjoint(edges):
            scales, ratio = _scales(observed, [f for index in tensors for f in filters[index]])
            if ratio <= WORTHWHILE:
                blocking = frozenset(n for index in tensors for n in blockers[index])
                yield Balance(tensors, scales, ratio, blocking)


def _free_tensors(graph: Graph, operation: Operation, op: Op) -> list[int]:
    """Those whose channels may be scaled: each alone for a weighted operation, else together."""
    y, computed = operation.outputs[0], floats_of(graph, operation.inputs)
    is_linear = getattr(op, "activation", Activation.NONE) in (Activation.NONE, Activation.RELU)
    if op.results[0].nchw or not computed:
        return []
    if isinstance(op, Weighted):
        if op.filter.constant is None or op.name == "FULLY_CONNECTED":
            return []
        reads_each = op.x.operand.shape and op.x.operand.shape[-1] == op.filter.constant.shape[-1]
        return computed * bool(reads_each) + [y] * is_linear
    if Trait.SCALES_ALIKE not in op.traits or not is_linear:
        return []
    if op.name == "MUL":  # its other factor, such as a gate, stays as it is
        shape = graph.operands[y].shape
        computed = [index for index in computed if graph.operands[index].shape == shape]
        if len(computed) != 1:
            return []
    elif len(computed) != len(op.tensor_indexes):
        return []
    counts = {(operand.shape or (None,))[-1] for operand in graph.select([*computed, y])}
    return [*computed, y] if len(counts) == 1 else []


def _scales(observed: list[Seen], filters: list[Array]) -> tuple[Array, float]:
    def whole(each: Seen) -> float:
        low, high = each.range
        return max(max(high, 0) - min(low, 0), 1e-30)

    widths = [spans(each.lows, each.highs) for each in observed]
    shares = np.max([each / max(each.max(), 1e-30) for each in widths], axis=0)
    # The more the channels vary from run to run, the more room each keeps for what is yet unseen.
    room = min(max(each.surprise for each in observed), 1 / LEAST_SCALE)
    scales = (room * shares.clip(LEAST_SCALE)).clip(max=1)
    gains = np.ones_like(scales)
    if filters:  # enlarging a channel shrinks its weights, whose rounding then counts for more
        gains = np.max([_column_shares(filter) for filter in filters], axis=0).clip(1e-3)
        even = np.sqrt(shares / gains)
        scales = np.maximum(scales, even / max(even.max(), 1e-30))
    growth = max(whole(each.over(scales)) / whole(each) for each in observed)
    ratio = np.average(scales**2, weights=gains**2) * growth**2
    return scales.astype(np.float32), float(ratio)


def _column_shares(filter: Array) -> Array:
    """How large each input channel's weights are, against the largest."""
    sizes = np.abs(filter.reshape(len(filter), -1, filter.shape[-1])).max(axis=1)
    columns = np.sqrt(np.square(sizes / sizes.max(axis=1, keepdims=True).clip(1e-30)).mean(axis=0))
    return np.asarray(columns / max(columns.max(), 1e-30))

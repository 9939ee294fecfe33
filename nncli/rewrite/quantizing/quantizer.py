"""Settling which operations become 8-bit, and giving that model."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from nncli.errors import BadData
from nncli.graph.description import multiply_accumulates
from nncli.model import Graph, Model, Operand, Operation
from nncli.ops import bind
from nncli.ops.common.weighted import Weighted
from nncli.rewrite.editing import with_main, with_shapes
from nncli.rewrite.folding import fold
from nncli.rewrite.quantizing.biases import corrected_bias
from nncli.rewrite.quantizing.building import GraphBuilder
from nncli.rewrite.quantizing.caution import better_in_float
from nncli.rewrite.quantizing.planning import idle_operations, obstacles
from nncli.rewrite.quantizing.ranges import Method, Seen, Statistics
from nncli.rewrite.quantizing.saturation import without_saturation
from nncli.rewrite.quantizing.scheme import CONVERSIONS, Scheme, has_floats
from nncli.rewrite.quantizing.tensors import floats_of
from nncli.rewrite.quantizing.weight_only import large_weights, with_8bit_weights
from nncli.rewrite.weights import quantize_per_channel

LOSES = "in 8 bits it loses too much for the target"
WEIGHTS_LOSE = "even 8-bit weights lose too much for the target"


@dataclass(frozen=True)
class Quantization:
    model: Model
    chosen: frozenset[int]  # the numbers of the float model's operations that are now 8-bit
    left: Mapping[int, str]  # why each other one stays in float
    integer_share: float


def new_statistics(graph: Graph, method: Method) -> dict[int, Statistics]:
    """An empty record for each tensor that calibration must see."""
    weighted = {
        op.tensor_indexes[0]
        for operation in graph.operations
        if isinstance(operation.type, str) and isinstance(op := bind(graph, operation), Weighted)
    }
    return {
        i: Statistics(method, i in weighted) for i in floats_of(graph, range(len(graph.operands)))
    }


def share_of_work(graph: Graph, operations: Iterable[Operation]) -> float:
    """Of the multiply-accumulates; or of the operations, if the model has none."""

    def work(some: Iterable[Operation]) -> float:
        return sum(multiply_accumulates(graph, operation) or 1e-9 for operation in some)

    return round(work(operations) / work(graph.operations), 6)


class Quantizer:
    """Makes 8-bit forms of one model from `prepare`. `seen` comes from runs of that model."""

    def __init__(
        self,
        model: Model,
        scheme: Scheme,
        seen: Mapping[int, Seen],
        unvarying: Collection[int] = (),
    ) -> None:
        graph = model.main
        self.model, self.scheme = model, scheme
        advised = {} if scheme.all_integers else better_in_float(graph, seen, unvarying)
        self._obstacles = advised | obstacles(graph, scheme, seen)
        self.seen = without_saturation(graph, seen)
        self._corrected_bias = cache(self._correct_bias)

    def quantize(
        self, floats: Collection[int] = (), float_weights: Collection[int] = ()
    ) -> Quantization:
        """Operations in `floats` get only their weights in 8 bits, unless in `float_weights`."""
        shrunk = set(floats).difference(float_weights)
        graph, scheme = self._with_corrected_biases(shrunk), self.scheme
        reasons = dict.fromkeys(floats, LOSES) | dict.fromkeys(float_weights, WEIGHTS_LOSE)
        reasons |= self._obstacles
        candidates = {n for n, o in enumerate(graph.operations) if has_floats(graph, o)}
        while True:
            chosen = candidates - reasons.keys()
            idle = set(idle_operations(graph, chosen, scheme))
            builder = GraphBuilder(graph, scheme, self.seen, chosen - idle)
            if not (refused := builder.settle()):
                break
            reasons |= refused
        reasons |= dict.fromkeys(idle, "it only moves values between operations in float")
        left = {
            n: why
            for n, why in sorted(reasons.items())
            if graph.operations[n].type not in CONVERSIONS
        }
        if not (builder.ops or floats):
            cause = next(iter(left.values()), "none is in float32")
            raise BadData(f"no operation can be quantized: {cause}")

        weights = {
            graph.operands[graph.operations[number].inputs[position]]
            for number in shrunk
            for position in large_weights(graph, graph.operations[number])
        }
        built = fold(builder.graph(), [])
        built = with_8bit_weights(
            built, lambda o: not weights.isdisjoint(built.select(o.inputs)), scheme.feature_level
        )
        model = with_shapes(with_main(self.model, built))
        share = share_of_work(graph, [graph.operations[number] for number in builder.ops])
        return Quantization(model, frozenset(builder.ops), left, share)

    def _with_corrected_biases(self, numbers: Collection[int]) -> Graph:
        """For these operations, which compute in float with 8-bit weights."""
        graph = self.model.main
        operands, operations = list(graph.operands), list(graph.operations)
        for number in numbers:
            if bias := self._corrected_bias(number):
                x, filter, _, *parameters = operations[number].inputs
                inputs = (x, filter, len(operands), *parameters)
                operations[number] = replace(operations[number], inputs=inputs)
                operands.append(bias)
        return replace(graph, operands=tuple(operands), operations=tuple(operations))

    def _correct_bias(self, number: int) -> Operand | None:
        graph = self.model.main
        operation = graph.operations[number]
        op, x = bind(graph, operation), self.seen.get(operation.inputs[0])
        if not (isinstance(op, Weighted) and large_weights(graph, operation) and x):
            return None
        real, bias = op.filter.operand.value(), op.bias.operand
        stored = quantize_per_channel(real, op.filter_channel_axis, np.zeros(1))
        return bias.holding(corrected_bias(op, bias.value(), real, stored, x.mean))

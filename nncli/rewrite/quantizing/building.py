"""Building the 8-bit graph from the float one and its plan."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nncli.model import Array, Graph, Operand, OperandType, Operation, constant, level_name, tensor
from nncli.ops import Op, bind, check, extra, lowest_level
from nncli.ops.arguments import F32, Q8_CHANNEL
from nncli.ops.common.weighted import Weighted
from nncli.ops.numerics.activation import Activation
from nncli.ops.numerics.quantization import INT32_MAX, scales_of
from nncli.rewrite.editing import Editor, as_temporary, derived
from nncli.rewrite.forms import range_quantization
from nncli.rewrite.quantizing.balancing import balances
from nncli.rewrite.quantizing.biases import corrected_bias
from nncli.rewrite.quantizing.planning import Plan, tied
from nncli.rewrite.quantizing.ranges import Seen
from nncli.rewrite.quantizing.scheme import CONVERSIONS, Scheme
from nncli.rewrite.quantizing.tensors import floats_of, operands_of
from nncli.rewrite.weights import quantize_constant, quantize_per_channel, quantize_per_tensor

LARGEST_BIAS = INT32_MAX // 2  # the sum of products needs room in the accumulator too
# An output scale that NNAPI finds too small grows by this factor, up to so many times.
WIDENING, MOST_WIDENINGS = 1.25, 60


class GraphBuilder:
    def __init__(
        self, graph: Graph, scheme: Scheme, seen: Mapping[int, Seen], chosen: set[int]
    ) -> None:
        self._graph, self._scheme = graph, scheme
        self._chosen = sorted(chosen)
        # A tensor that has these is stored with each channel divided by its own.
        self._scales = {
            index: balance.scales
            for balance in balances(graph, chosen, scheme, seen)
            if not balance.blockers
            for index in balance.tensors
        }
        self._seen = {**seen, **{i: seen[i].over(scales) for i, scales in self._scales.items()}}
        self._plan = Plan(graph, chosen, scheme, self._seen)
        self.ops: dict[int, Op] = {}

    def settle(self) -> dict[int, str]:
        """Binds each operation in 8 bits, and gives the reason for each that NNAPI then refuses.

        Several rules need an output scale above a product of input scales, so a wider one is tried.
        """
        refused: dict[int, str] = {}
        for _ in range(len(self._chosen) + 1):
            is_settled = True
            for number in self._chosen:
                operation = self._graph.operations[number]
                self.ops[number] = op = self._bound(operation)
                if fault := self._fault(op):
                    is_settled = False
                    if not self._widen(op, operation):
                        refused[number] = fault
            if is_settled or refused:
                return refused
        return {
            n: fault
            for n in self._chosen
            if (fault := self._fault(self._bound(self._graph.operations[n])))
        }

    def _fault(self, op: Op) -> str | None:
        for violation in check(op):
            return violation.message
        level, cause = lowest_level(op)
        return f"{cause} needs {level_name(level)}" if level > self._scheme.feature_level else None

    def _widen(self, op: Op, operation: Operation) -> bool:
        result = op.results[0].operand
        if not result.quantized or tied(self._graph, operation):
            return False
        inputs = [operand for _, operand in op.given]
        for factor in WIDENING ** np.arange(1, MOST_WIDENINGS):
            if not self._fault(type(op)(inputs, [replace(result, scale=result.scale * factor)])):
                return self._plan.widen(operation.outputs[0], float(factor))
        return False

    def _described(self, index: int) -> Operand:
        like = self._plan.of(index)
        source = self._graph.operands[index]
        return replace(source, type=like.type, scale=like.scale, zero_point=like.zero_point)

    def _bound(self, operation: Operation) -> Op:
        graph, op = self._graph, bind(self._graph, operation)
        computed = floats_of(graph, operands_of(operation))
        shared = tied(graph, operation)
        outputs = [
            self._described(i) if i in computed else graph.operands[i] for i in operation.outputs
        ]
        own = self._weights(op, operation) if isinstance(op, Weighted) else {}
        inputs = []
        for argument, index in op.input_indexes:
            operand = graph.operands[index]
            type = self._scheme.argument_type(op, argument, operand.type)
            if argument.name in own:
                operand = own[argument.name]
            elif index in computed:
                operand = self._described(index)
            elif type is OperandType.INT32 and operand.type is OperandType.FLOAT32:
                stored = quantize_constant(operand.value(), as_temporary(outputs[0]))
                operand = constant(stored.value().item(), type)
            elif type is not operand.type:
                operand = self._constant(operand, outputs[0] if index in shared else None)
            inputs.append(operand)
        return op.__class__(inputs, outputs, operation.inputs)

    def _constant(self, operand: Operand, like: Operand | None) -> Operand:
        values = operand.value()
        like = like or range_quantization(tensor(self._scheme.type), values.min(), values.max())
        return quantize_constant(values, as_temporary(like, name=operand.name))

    def _weights(self, op: Weighted, operation: Operation) -> dict[str, Operand]:
        """The filter and the bias, whose scale follows from those of the input and the filter."""
        at_x, at_filter, _ = op.tensor_indexes
        x = self._described(at_x) if op.x.constant is None else self._constant(op.x.operand, None)
        bias, real = op.bias.operand.value().astype(np.float64), op.filter.constant
        if real is not None and (scales := self._scales.get(at_x)) is not None:
            real = real * scales
        if real is not None and (scales := self._scales.get(operation.outputs[0])) is not None:
            along = [-1 if axis == op.filter_channel_axis else 1 for axis in range(real.ndim)]
            real, bias = real / scales.reshape(along), bias / scales
        least_scales = np.abs(bias) / (LARGEST_BIAS * x.scale)
        argument = op.signature.arguments["filter"]
        if real is None:
            filter = self._described(at_filter)
        elif self._scheme.argument_type(op, argument, F32) is Q8_CHANNEL:
            filter = quantize_per_channel(real, op.filter_channel_axis, least_scales)
        else:
            filter = quantize_per_tensor(real, self._scheme.type, float(least_scales.max()))
        if real is not None and at_x in self._seen:
            bias = corrected_bias(op, bias, real, filter, self._seen[at_x].mean)
        scales = x.scale * scales_of(filter, 4).astype(np.float64).ravel()
        steps = np.rint(bias / scales).clip(-INT32_MAX, INT32_MAX).astype(np.int32)
        return {
            "filter": replace(filter, name=op.filter.operand.name),
            "bias": constant(steps, scale=x.scale * filter.scale, name=op.bias.operand.name),
        }

    def graph(self) -> Graph:
        """A tensor that float and 8-bit operations share gets both forms, and a conversion."""
        graph, editor = self._graph, Editor(self._graph)
        twins = {
            index: editor.add_operand(as_temporary(self._described(index)))
            for number in self.ops
            for index in floats_of(graph, operands_of(graph.operations[number]))
        }
        in_bytes = {i for number in self.ops for i in graph.operations[number].outputs}
        if not self._scheme.float_edges:
            in_floats = (o for n, o in enumerate(graph.operations) if n not in self.ops)
            read = {i for o in in_floats if o.type not in CONVERSIONS for i in operands_of(o)}
            in_bytes.update(index for index in graph.inputs if index in twins and index not in read)
            editor.inputs, editor.outputs = (
                [twins[i] if i in twins and i in in_bytes else i for i in edge]
                for edge in (graph.inputs, graph.outputs)
            )

        def link(index: int, writer: Operation) -> None:
            """Adds the conversion. `finish` drops it again if nothing reads its result."""
            if index not in twins:
                return
            twin = twins[index]
            is_float_edge = index in editor.inputs or index in editor.outputs
            scales = self._scales.get(index)
            if index in in_bytes and not is_float_edge and scales is None:
                editor.operands[twin] = self._described(index)  # the name goes with the value
                editor.operands[index] = as_temporary(graph.operands[index])
            real = (
                index if scales is None else editor.add_operand(as_temporary(graph.operands[index]))
            )
            if index in in_bytes:
                steps = [Operation("DEQUANTIZE", (twin,), (real,))]
                steps += [] if scales is None else [_product(editor, real, scales, index)]
            else:
                steps = [] if scales is None else [_product(editor, index, 1 / scales, real)]
                steps += [Operation("QUANTIZE", (real,), (twin,))]
            for step in steps:
                editor.keep(derived(writer, step))

        for index, name in zip(graph.inputs, graph.input_names, strict=True):
            link(index, Operation("", (), (), name))
        for number, operation in enumerate(editor):
            if number in self.ops:
                given = zip(self.ops[number].given, operation.inputs, strict=True)
                inputs = (
                    editor.add_operand(operand) if operand.data is not None else twins.get(i, i)
                    for (_, operand), i in given
                )
                outputs = (twins.get(index, index) for index in operation.outputs)
                editor.keep(replace(operation, inputs=tuple(inputs), outputs=tuple(outputs)))
            elif operation.type == extra.SHAPE and (x := operation.inputs[0]) in in_bytes:
                editor.keep(replace(operation, inputs=(twins.get(x, x),)))
            else:
                editor.keep(operation)
            for index in operation.outputs:
                link(index, operation)
        return editor.finish()


def _product(editor: Editor, x: int, factors: Array, y: int) -> Operation:
    constants = constant(factors, F32), constant(Activation.NONE, OperandType.INT32)
    return Operation("MUL", (x, *map(editor.add_operand, constants)), (y,))

"""Storing the weights of float operations in 8 bits. The operations still compute in float."""

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from nncli.model import (
    ChannelQuantization,
    FeatureLevel,
    Graph,
    Operand,
    OperandType,
    Operation,
    constant,
    tensor,
)
from nncli.ops import Op, Value, bind
from nncli.ops.arguments import F32, FL3, FL4, Q8, Q8_SIGNED, Q8_SYMM
from nncli.ops.common.recurrence import Cell
from nncli.ops.common.weighted import Weighted
from nncli.ops.numerics.activation import Activation
from nncli.rewrite.editing import Editor, as_temporary, derived
from nncli.rewrite.forms import MAX_RANK, around
from nncli.rewrite.quantizing.hybrid import HYBRID, PER_CHANNEL, hybrid_inputs
from nncli.rewrite.weights import quantize_per_channel, quantize_per_tensor

Where = Callable[[Operation], bool]

LATEST = max(FeatureLevel)
LOOKUPS = ("EMBEDDING_LOOKUP", "GATHER")
FEWEST_WEIGHTS = 1024  # as in TensorFlow's converter; a smaller tensor saves next to nothing
SHORTEST_CHANNEL = 4  # a .tflite file spends 12 bytes on each channel's scale and zero point
TABLE_SCALE = 2.0**-7  # a row that was looked up then lies within ±1, which suits float16 too


def everywhere(operation: Operation) -> bool:
    return True


def with_8bit_weights(
    graph: Graph, where: Where = everywhere, feature_level: int = LATEST, *, hybrid: bool = False
) -> Graph:
    """Each chosen operation reads its large float32 weights through a DEQUANTIZE.

    A table is looked up in 8 bits, and only the rows that were picked are widened. With
    `hybrid`, each layer for which TFLite has a hybrid operator is marked to be written as one.
    """
    store = _Store(Editor(graph), feature_level)
    for operation in graph.operations:
        weights = large_weights(graph, operation)
        if not weights or not where(operation):
            store.editor.keep(operation)
        elif operation.type in LOOKUPS:
            store.look_up(operation, *weights.popitem())
        else:
            is_hybrid = hybrid and _can_be_hybrid(bind(graph, operation), weights)
            has_one_scale = is_hybrid and operation.type not in PER_CHANNEL
            inputs = list(operation.inputs)
            for position, axis in weights.items():
                inputs[position] = store.widened(
                    inputs[position],
                    None if has_one_scale else axis,
                    operation if is_hybrid else None,
                )
            original = HYBRID if is_hybrid else None
            store.editor.keep(replace(operation, inputs=tuple(inputs), original=original))
    return store.editor.finish()


def _can_be_hybrid(op: Op, positions: Iterable[int]) -> bool:
    narrowed = {op.input_indexes[position][0].name for position in positions}
    return narrowed == {value.name for value in hybrid_inputs(op)}


def large_weights(graph: Graph, operation: Operation) -> dict[int, int]:
    """The inputs that are worth storing in 8 bits, by position, each with its channel axis."""
    operands = graph.select(operation.inputs)
    if not isinstance(operation.type, str) or not any(map(_is_large, operands)):
        return {}
    op = bind(graph, operation)
    positions = {argument.name: position for position, (argument, _) in enumerate(op.given)}
    return {
        positions[value.name]: axis
        for value, axis in ([] if op.pending else _channel_axes(op))
        if _is_large(value.operand)
        and value.size >= SHORTEST_CHANNEL * value.extent(axis)
        and value.rank <= MAX_RANK
        and np.isfinite(value.operand.value()).all()
    }


def _is_large(operand: Operand) -> bool:
    is_weights = operand.type is F32 and operand.data is not None
    return is_weights and math.prod(operand.dims or ()) >= FEWEST_WEIGHTS


def _channel_axes(op: Op) -> list[tuple[Value, int]]:
    """Each input that may hold weights, with the axis along which a scale can vary."""
    if isinstance(op, Weighted):
        return [(op.filter, op.filter_channel_axis)]
    if op.name in LOOKUPS:
        return [(op.x, op.along)] if op.x.constant is not None else []
    if op.name == "BATCH_MATMUL":
        sides = (op.a, -1 if op.transpose_a else -2), (op.b, -2 if op.transpose_b else -1)
        return [(x, x.axis(axis)) for x, axis in sides if x.constant is not None]
    if isinstance(op, Cell) or op.name == "SVDF":
        matrices = (x for x in op.tensors if x and x.constant is not None and x.rank == 2)
        return [(x, 0) for x in matrices if x is not op.x and not x.name.endswith("state")]
    return []


class _Store:
    """Makes the 8-bit constants of one graph. Equal weights share their bytes."""

    def __init__(self, editor: Editor, level: int) -> None:
        self.editor, self._level = editor, level
        self._bytes: dict[object, Operand] = {}
        self._widened: dict[tuple[int, int | None], int] = {}
        self._tables: dict[tuple[int, int], tuple[int, int]] = {}

    def _stored(self, index: int, axis: int | None) -> Operand:
        """Without an axis, it is symmetric and has one scale."""
        source = self.editor.operands[index]
        real = source.value()
        if axis is None:
            return replace(quantize_per_tensor(real, Q8_SIGNED), type=Q8_SYMM, name=source.name)
        layout = around(real.shape, axis)
        key = hashlib.sha256(source.data or b"").digest(), layout
        if key not in self._bytes:
            self._bytes[key] = (
                quantize_per_channel(real.reshape(layout), 1, np.zeros(1))
                if self._level >= FL3
                else quantize_per_tensor(real, Q8)
            )
        stored = self._bytes[key]
        channels = stored.channels and ChannelQuantization(axis, stored.channels.scales)
        return replace(stored, shape=source.shape, name=source.name, channels=channels)

    def widened(self, index: int, axis: int | None, part_of: Operation | None) -> int:
        """The operand that holds these weights once they are dequantized.

        The DEQUANTIZE of a hybrid operator is a part of its node, as it is after an import.
        """
        if (index, axis) not in self._widened:
            editor, source = self.editor, self.editor.operands[index]
            stored = editor.add_operand(self._stored(index, axis))
            result = self._widened[index, axis] = editor.add_operand(as_temporary(source))
            widening = Operation("DEQUANTIZE", (stored,), (result,))
            editor.keep(derived(part_of, widening) if part_of else widening)
        return self._widened[index, axis]

    def _table(self, index: int, axis: int) -> tuple[int, int]:
        """A table of bytes with one scale, and the factor for each of its rows."""
        if (index, axis) not in self._tables:
            stored = self._stored(index, axis)
            assert stored.channels is not None
            table = replace(stored, type=Q8_SIGNED, scale=TABLE_SCALE, channels=None)
            if self._level < FL4:
                unsigned = stored.value().view(np.uint8) ^ 0x80
                table = replace(table, type=Q8, zero_point=128).holding(unsigned)
            shape = [-1 if each == axis else 1 for each in range(len(stored.shape or ()))]
            factors = constant(np.reshape(stored.channels.scales, shape) / TABLE_SCALE)
            add = self.editor.add_operand
            self._tables[index, axis] = add(table), add(factors)
        return self._tables[index, axis]

    def look_up(self, operation: Operation, position: int, axis: int) -> None:
        """Picks rows of bytes and their factors, and multiplies the two."""
        editor, index = self.editor, operation.inputs[position]
        op = bind(editor.source, operation)
        picked, dims = op.indices.shape, op.x.dims
        # Before level 3 nothing looks up bytes, and DEQUANTIZE and MUL stop at rank 4.
        if self._level < FL3 or picked is None or len(picked) + len(dims) - 1 > MAX_RANK:
            editor.keep(operation)
            return

        def add(type: str, inputs: tuple[int, ...], result: Operand) -> int:
            written = editor.add_operand(result)
            editor.keep(derived(operation, Operation(type, inputs, (written,))))
            return written

        def pick(source: int) -> int:
            table = editor.operands[source]
            extents = table.dims or ()
            shape = (*extents[:axis], *picked, *extents[axis + 1 :])
            inputs = (*operation.inputs[:position], source, *operation.inputs[position + 1 :])
            return add(op.name, inputs, as_temporary(table, shape=shape))

        rows, factors = map(pick, self._table(index, axis))
        real = add("DEQUANTIZE", (rows,), tensor(F32, editor.operands[rows].shape))
        activation = editor.add_operand(constant(Activation.NONE, OperandType.INT32))
        product = Operation("MUL", (real, factors, activation), operation.outputs)
        editor.keep(derived(operation, product))

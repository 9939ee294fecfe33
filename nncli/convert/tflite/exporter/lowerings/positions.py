"""Reading, writing and finding elements by their positions."""

import math

import numpy as np

from nncli.convert.tflite.exporter.emitter import Emitter, exports, shaped
from nncli.convert.tflite.exporter.subgraph import TensorRef
from nncli.convert.tflite.format.tensors import retyped
from nncli.model import TENSOR_INT64 as I64
from nncli.model import tensor
from nncli.ops import Op
from nncli.ops.arguments import B8, I32
from nncli.ops.extra.indexing import Combination

# For each combination: the builtins for segments and for an axis, and its neutral int64.
COMBINING = {
    Combination.ADD: ("UNSORTED_SEGMENT_SUM", "SUM", 0),
    Combination.MUL: ("UNSORTED_SEGMENT_PROD", "REDUCE_PROD", 1),
    Combination.MAXIMUM: ("UNSORTED_SEGMENT_MAX", "REDUCE_MAX", np.iinfo(np.int64).min),
    Combination.MINIMUM: ("UNSORTED_SEGMENT_MIN", "REDUCE_MIN", np.iinfo(np.int64).max),
}


@exports("RANGE")
def range_(emitter: Emitter, op: Op) -> TensorRef:
    return _counting(emitter, *emitter.numbers("length"))


def _counting(emitter: Emitter, length: int) -> TensorRef:
    start, step = emitter.constant(0), emitter.constant(1)
    like = shaped(tensor(I32), [length])
    return emitter.emit("RANGE", start, emitter.scalar(length), step, like=like)


@exports("NONZERO")
def nonzero(emitter: Emitter, op: Op) -> TensorRef:
    like = retyped(emitter.result(), I64)
    return emitter.cast(emitter.emit("WHERE", emitter.read(op.x), like=like), I32)


def _positions(emitter: Emitter, op: Op, x: TensorRef) -> TensorRef:
    indices = emitter.read(op.indices)
    if not op.wraps:
        return indices
    extents = emitter.vector(emitter.dims(x)[: op.indices.extent(-1)])
    flags = retyped(indices.operand, B8)
    is_negative = emitter.emit("LESS", indices, emitter.constant(0), like=flags)
    wrapped = emitter.emit("ADD", indices, extents)
    return emitter.emit("SELECT", is_negative, wrapped, indices, like=indices.operand)


@exports("GATHER_ND")
def gather_nd(emitter: Emitter, op: Op) -> TensorRef:
    x = emitter.read(op.x)
    indices = _positions(emitter, op, x)
    if op.indices.rank == 1 and op.indices.extent(0) == op.x.rank:  # it would give a scalar
        indices = emitter.reshape(indices, [1, op.x.rank])
    return emitter.as_counterpart(x, indices)


@exports("SCATTER_ND")
def scatter_nd(emitter: Emitter, op: Op) -> TensorRef:
    """TFLite's builtin only adds to zeros. So the slices of x and of updates are rows of one table.

    Each row has a target, and the rows with one target are combined, or the last is taken.
    """
    x, depth = emitter.read(op.x), op.indices.extent(-1)
    indices, dims = _positions(emitter, op, x), emitter.dims(x)
    rows, width = math.prod(dims[:depth]), math.prod(dims[depth:])
    count = math.prod(emitter.dims(indices)[:-1])
    own = _counting(emitter, rows)
    named = emitter.emit(
        "GATHER_ND",
        emitter.reshape(own, dims[:depth]),
        emitter.reshape(indices, (count, depth)),
        like=shaped(own.operand, [count]),
    )
    targets = emitter.emit("CONCATENATION", own, named, like=shaped(own.operand, [rows + count]))
    old, new = emitter.reshape(x, (rows, width)), emitter.read(op.updates)
    like = shaped(x.operand, (rows + count, width))
    table = emitter.emit("CONCATENATION", old, emitter.reshape(new, (count, width)), like=like)
    segments = targets, emitter.vector([rows])

    if op.combination is Combination.REPLACE:
        order = _counting(emitter, rows + count)
        last = emitter.emit("UNSORTED_SEGMENT_MAX", order, *segments, like=own.operand)
        y = emitter.emit("GATHER", table, last, like=old.operand)
    elif op.x.type != I64:
        y = emitter.emit(COMBINING[op.combination][0], table, *segments, like=old.operand)
    else:  # the builtins for segments take no int64
        column = emitter.reshape(targets, (rows + count, 1))
        if op.combination is Combination.ADD:
            shape = emitter.vector((rows, width))
            y = emitter.emit("SCATTER_ND", column, table, shape, like=old.operand)
        else:
            y = _masked(emitter, op, table, column, emitter.reshape(own, (rows, 1, 1)))
    return emitter.reshape(y, dims)


def _masked(
    emitter: Emitter, op: Op, table: TensorRef, targets: TensorRef, own: TensorRef
) -> TensorRef:
    """Reduces the whole table for each row of the result, with the others' rows masked."""
    _, builtin, neutral = COMBINING[op.combination]
    rows, (count, width) = emitter.dims(own)[0], emitter.dims(table)
    belongs = emitter.emit("EQUAL", own, targets, like=shaped(tensor(B8), (rows, count, 1)))
    like = shaped(table.operand, (rows, count, width))
    masked = emitter.emit("SELECT_V2", belongs, table, emitter.filled(neutral, like), like=like)
    return emitter.emit(builtin, masked, emitter.constant([1]), like=shaped(like, (rows, width)))

"""Bringing operands to the shapes that standard operations take."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from nncli.convert.importing import Inexpressible
from nncli.convert.onnx import layout
from nncli.convert.onnx.graph_writer import MAX_RANK, GraphWriter, can_transpose, require_standard
from nncli.convert.onnx.layout import Order
from nncli.convert.onnx.source import FIX_SIZES, PLAIN_INTEGERS, Node, OnnxValue, are_named_alike
from nncli.graph import Ref
from nncli.model import OperandType, format_shape
from nncli.ops import extra
from nncli.ops.numerics.quantization import INT32_MAX, INT32_MIN


def require_same_scale(x: OnnxValue, y: OnnxValue) -> None:
    """Checks the quantization where no operation is added, so no rule of NNAPI would."""
    require_standard(x)
    before, after = ((v.element, v.quantization or PLAIN_INTEGERS) for v in (x, y))
    if before != after:
        raise Inexpressible("it changes the scale of a quantized tensor")


def pass_through(g: GraphWriter, y: OnnxValue, x: OnnxValue) -> None:
    require_same_scale(x, y)
    g.define(y, g.ref(x, g.order(x)), g.order(x))


def shared_order(g: GraphWriter, y: OnnxValue, values: Sequence[OnnxValue]) -> Order:
    """The axis order in which to combine the values: that of the first transposed one."""
    require_standard(y)
    plain = layout.plain(y.rank)
    if not can_transpose(y) or not all(v.constant is not None or can_transpose(v) for v in values):
        return plain
    orders = [g.order(value) for value in values if value.rank == y.rank]
    return next((order for order in orders if order != plain), plain)


def aligned(g: GraphWriter, value: OnnxValue, order: Order) -> Ref:
    """The value, ready to broadcast against tensors in this order."""
    missing = len(order) - value.rank
    if not missing:
        return g.ref(value, order)
    if order == layout.plain(len(order)) or set(value.sizes) <= {1}:
        return g.ref(value)
    extents = (1,) * missing + value.sizes
    if value.constant is not None:
        return g.ref(
            replace(value, extents=extents, constant=value.constant.reshape(extents)), order
        )
    own = tuple(axis - missing for axis in order if axis >= missing)
    return unsqueezed(g, g.ref(value, own), [i for i, axis in enumerate(order) if axis < missing])


def operands(g: GraphWriter, node: Node) -> tuple[list[Ref], Order]:
    """The inputs of an elementwise node, and the order that they are in."""
    order = shared_order(g, node.y, node.given)
    return [aligned(g, value, order) for value in node.given], order


def unsqueezed(g: GraphWriter, ref: Ref, axes: Sequence[int]) -> Ref:
    """The tensor with new axes of extent 1 at these positions of the result."""
    shape = list(ref.operand.shape or ())
    stages = []
    for axis in sorted(axes):
        shape.insert(axis, 1)
        stages.append((axis, tuple(shape)))
    if can_reshape(ref, shape):
        return g.reshape(ref, shape)
    for axis, stage in stages:
        ref = g.add("EXPAND_DIMS", ref, axis=axis, shape=stage)
    return ref


def emit_squeezed(
    g: GraphWriter, y: OnnxValue, ref: Ref, axes: Sequence[int], order: Order
) -> None:
    if (y.shape or ()).count(None) <= 1:
        g.emit_reshape(y, ref, order)
    else:
        g.emit(y, "SQUEEZE", ref, axes=list(axes), order=order)


def can_reshape(ref: Ref, shape: Sequence[int | None]) -> bool:
    """Whether to use RESHAPE. It is avoided for int32, where it needs feature level 6."""
    is_int32 = ref.operand.type is OperandType.TENSOR_INT32
    return list(shape).count(None) <= 1 and len(shape) <= MAX_RANK and not is_int32


def repeats(value: OnnxValue, extents: Sequence[int]) -> list[int]:
    """How often the value repeats along each axis, when it is broadcast to these extents.

    Extents of one name are taken as equal. SELECT and BATCH_MATMUL fail if they then are not.
    """
    own = (1,) * (len(extents) - value.rank) + value.sizes
    counts = [
        1 if one == other or are_named_alike(one, other) else other
        for one, other in zip(own, extents, strict=True)
    ]
    if min(counts, default=1) < 1 or any(
        n > 1 and e != 1 for n, e in zip(counts, own, strict=True)
    ):
        raise Inexpressible(
            f'"{value.name}" is {format_shape(value.shape)}, and may have to be broadcast; '
            + FIX_SIZES
        )
    return counts


def broadcast(g: GraphWriter, value: OnnxValue, extents: Sequence[int], order: Order) -> Ref:
    """The value tiled to these extents, for an operation that does not broadcast."""
    counts = layout.arranged(repeats(value, extents), order)
    ref = aligned(g, value, order)
    if (missing := len(order) - len(ref.operand.shape or ())) > 0:
        ref = unsqueezed(g, ref, range(missing))
    if set(counts) <= {1}:
        return ref
    shape = [None if extent < 0 else extent for extent in layout.arranged(extents, order)]
    return g.add("TILE", ref, multiples=counts, shape=shape)


def widen(g: GraphWriter, y: OnnxValue, narrow: OnnxValue) -> None:
    """Makes int64 indices from NNAPI's int32 ones, for the readers that cannot take those."""
    g.emit(y, extra.CAST_INT64, g.ref(narrow), reason=lacks_int64(y))
    g.widened_from[y] = narrow


def narrowed(g: GraphWriter, value: OnnxValue) -> OnnxValue:
    """An int64 as a saturated int32: enough for an index, or to compare with a small number."""
    if value.element != TensorProto.INT64 or value in g.widened_from:
        return g.widened_from.get(value, value)
    if value.constant is not None:
        return OnnxValue.of(value.constant.clip(INT32_MIN, INT32_MAX).astype(np.int32), value.name)
    narrow = replace(as_int32(value), sized_by_data=value.sized_by_data)
    g.emit(narrow, extra.CAST_INT64, g.ref(value), saturates=True, reason=lacks_int64(value))
    return narrow


def lacks_int64(value: OnnxValue) -> str:
    return f'"{value.name}" has type int64, which NNAPI lacks'


def as_int32(y: OnnxValue) -> OnnxValue:
    return OnnxValue(f"{y.name}/int32", TensorProto.INT32, y.extents)

"""Bringing operands to the shapes that standard operations take."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nncli.convert.importing import Inexpressible
from nncli.convert.onnx.graph_writer import GraphWriter, can_transpose, require_standard
from nncli.convert.onnx.source import PLAIN_INTEGERS, Node, OnnxValue
from nncli.graph import Ref
from nncli.graph.widening import NO_INT64
from nncli.model.extents import is_fixed
from nncli.ops import extra
from nncli.ops.arguments import I32
from nncli.rewrite.composing import layout
from nncli.rewrite.composing.layout import Order
from nncli.rewrite.forms import MAX_RANK, slice_parameters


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
    is_int32 = ref.operand.type is I32
    return list(shape).count(None) <= 1 and len(shape) <= MAX_RANK and not is_int32


def repeats(own: Sequence[int], extents: Sequence[int]) -> list[int] | None:
    """How often TILE must repeat each axis to broadcast it, or None if only the run will tell."""
    pairs = zip((1,) * (len(extents) - len(own)) + tuple(own), extents, strict=True)
    counts = [1 if one == other else other if one == 1 else None for one, other in pairs]
    return None if None in counts or not is_fixed(*counts) else [n or 0 for n in counts]


def broadcast(
    g: GraphWriter, value: OnnxValue, extents: Sequence[int], order: Order, by: Sequence[int] = ()
) -> Ref:
    """The value repeated to these extents. `by` is a shape to meet, if it gives new symbols."""
    counts, shape = repeats(value.sizes, extents), layout.arranged(extents, order)
    ref = aligned(g, value, order)
    if counts is None:
        dims = layout.arranged([1] * (len(order) - len(by)) + list(by), order) if by else shape
        reason = "TILE cannot tell which axes repeat before the run"
        return g.measurer.once(
            (extra.BROADCAST, ref, *dims),
            lambda: g.add(extra.BROADCAST, ref, dims=dims, shape=shape, reason=reason),
        )
    if (missing := len(order) - len(ref.operand.shape or ())) > 0:
        ref = unsqueezed(g, ref, range(missing))
    if set(counts) <= {1}:
        return ref
    return g.add("TILE", ref, multiples=layout.arranged(counts, order), shape=shape)


def reversal(rank: int, axes: Sequence[int]) -> dict[str, Any]:
    """The arguments with which STRIDED_SLICE reverses. REVERSE needs feature level 7."""
    return slice_parameters([slice(None, None, -1 if i in axes else 1) for i in range(rank)])


def reversed_along(g: GraphWriter, ref: Ref, axes: Sequence[int]) -> Ref:
    shape = ref.operand.shape or ()
    return g.add("STRIDED_SLICE", ref, **reversal(len(shape), axes), shape=shape)


def widen(g: GraphWriter, y: OnnxValue, narrow: OnnxValue) -> None:
    """Makes int64 indices from NNAPI's int32 ones, for the readers that cannot take those."""
    order = g.order(narrow)
    g.emit(y, extra.CAST_INT64, g.ref(narrow, order), reason=NO_INT64, order=order)
    g.widened_from[y] = narrow

"""Choosing and replacing elements by their positions."""

from dataclasses import replace

import numpy as np
from onnx import TensorProto

from nncli.convert.importing import require
from nncli.convert.onnx.graph_writer import GraphWriter, as_int32, describe, require_standard
from nncli.convert.onnx.lowerings.elementwise import emit_select
from nncli.convert.onnx.lowerings.shaping import emit_squeezed, unsqueezed, widen
from nncli.convert.onnx.registry import Trait, lowers
from nncli.convert.onnx.source import Malformed, Node, OnnxValue
from nncli.graph import Ref
from nncli.model import Dims
from nncli.model.extents import is_fixed
from nncli.ops import extra
from nncli.ops.arguments import B8
from nncli.ops.numerics.quantization import INT32_MAX
from nncli.rewrite.composing import layout
from nncli.rewrite.forms import count_from_start

LARGEST_STORED_POSITIONS = 2**20
COMBINATIONS = {"none": "REPLACE", "add": "ADD", "mul": "MUL", "max": "MAXIMUM", "min": "MINIMUM"}


@lowers("Gather", traits=Trait.MOVES)
def gather(g: GraphWriter, node: Node) -> None:
    x, indices, y = node.x, node.required(1), node.y
    require_standard(x)
    axis = x.axis(node.get("axis"))
    positions = positions_along(g, x.sizes[axis], indices)
    order = layout.plain(x.rank) if indices.rank > 1 else g.order(x)
    ref, stored = g.ref(x, order), order.index(axis)
    if indices.rank == 0 and x.rank > 1:  # NNAPI's index has rank 1, which leaves an axis over
        shape = [1 if i == axis else x.sizes[i] for i in order]
        taken = g.add("GATHER", ref, positions, axis=stored, shape=shape)
        emit_squeezed(g, y, taken, [stored], layout.without(order, [axis]))
    else:
        g.emit(y, "GATHER", ref, positions, axis=stored, order=order if y.rank == x.rank else None)


def positions_along(g: GraphWriter, extent: int, indices: OnnxValue) -> Ref:
    """The indices as NNAPI takes them: int32, and none that counts from the end."""
    array = indices.constant
    if array is None or ((array < 0).any() and not is_fixed(extent)):
        return count_from_start(g.operation, g.ref(g.narrowed(indices)), extent)
    if (array < 0).any():
        array = np.where(array < 0, array + extent, array)
    if array.size and (array.min() < 0 or array.max() > INT32_MAX):
        raise Malformed("an index is out of range")
    return g.ref(OnnxValue.of(array.astype(np.int32), indices.name))


def _may_wrap(indices: OnnxValue) -> bool:
    return indices.constant is None or bool((indices.constant < 0).any())


def _own_positions(g: GraphWriter, extents: Dims, axis: int) -> Ref:
    """Each element's position along one axis, with a last axis of extent 1."""
    shape = (*extents, 1)
    if is_fixed(*extents) and np.prod(extents) * len(extents) <= LARGEST_STORED_POSITIONS:
        return g.builder.constant(np.indices(extents, np.int32)[axis].reshape(shape))
    line = g.reshape(g.counting(extents[axis]), (extents[axis], *[1] * (len(extents) - axis)))
    return g.add(extra.BROADCAST, line, dims=shape, shape=shape)


def _element_positions(g: GraphWriter, node: Node) -> Ref:
    """Each element's position is its own, except along the node's axis."""
    indices, along = node.required(1), node.x.axis(node.get("axis"))
    if indices.rank != node.x.rank:
        raise Malformed(f"its indices have rank {indices.rank}, but its data {node.x.rank}")
    given = g.ref(g.narrowed(indices))
    if indices.is_static:
        given = g.reshape(given, (*indices.dims, 1))
    else:
        given = unsqueezed(g, given, [indices.rank])
    columns = [
        given if axis == along else _own_positions(g, indices.sizes, axis)
        for axis in range(indices.rank)
    ]
    return g.add("CONCATENATION", *columns, axis=indices.rank, shape=(*indices.sizes, indices.rank))


@lowers("GatherND", traits=Trait.MOVES)
def gather_nd(g: GraphWriter, node: Node) -> None:
    indices, batch_axes = node.required(1), node.get("batch_dims", 0)
    positions, leading = g.ref(g.narrowed(indices)), indices.sizes[:-1]
    if batch_axes:
        require(0 < batch_axes <= len(leading), f"batch_dims is {batch_axes}")
        columns = [_own_positions(g, leading, axis) for axis in range(batch_axes)]
        shape = (*leading, batch_axes + indices.extent(-1))
        positions = g.add("CONCATENATION", *columns, positions, axis=len(leading), shape=shape)
    tensors, reason = (g.ref(node.x), positions), "NNAPI has no GatherND"
    g.emit(node.y, extra.GATHER_ND, *tensors, wraps=_may_wrap(indices), reason=reason)


@lowers("GatherElements", traits=Trait.INTEGERS)
def gather_elements(g: GraphWriter, node: Node) -> None:
    require_standard(node.y)
    tensors = g.ref(node.x), _element_positions(g, node)
    g.emit(node.y, extra.GATHER_ND, *tensors, wraps=True, reason="NNAPI has no GatherElements")


@lowers("ScatterND", "ScatterElements", traits=Trait.INTEGERS)
def scatter(g: GraphWriter, node: Node) -> None:
    x, indices, updates = node.given
    if (reduction := node.get("reduction", "none")) not in COMBINATIONS:
        raise Malformed(f"reduction is {reduction}")
    require_standard(indices)
    positions = (
        g.ref(g.narrowed(indices)) if node.op == "ScatterND" else _element_positions(g, node)
    )
    g.emit(
        node.y,
        extra.SCATTER_ND,
        *(g.ref(x), positions, g.ref(updates)),
        combination=COMBINATIONS[reduction],
        wraps=_may_wrap(indices),
        reason=f"NNAPI has no {node.op}",
    )


@lowers("NonZero", traits=Trait.INTEGERS)
def non_zero(g: GraphWriter, node: Node) -> None:
    """Those of one tensor share an operation, as each costs a measurement at run time."""
    x, narrow, order = node.x, as_int32(node.y), (1, 0)
    require(x.rank, "engines disagree about the NonZero of a scalar")
    ref = g.ref(g.narrowed(x))

    def find() -> Ref:
        found = ref
        if x.element != TensorProto.BOOL:
            found = g.add("NOT_EQUAL", ref, g.ref(g.narrowed(_zero(x))), result=B8, shape=x.sizes)
        result = describe(narrow, order)
        return g.operation(extra.NONZERO, found, output=result, reason="NNAPI has no NonZero")

    g.define(narrow, g.measurer.once((extra.NONZERO, ref), find), order)
    widen(g, node.y, narrow)


@lowers("Trilu", traits=Trait.INTEGERS)
def triangle(g: GraphWriter, node: Node) -> None:
    x, is_upper = node.x, node.get("upper")
    require_standard(x)
    k = g.narrowed(node.optional(1) or OnnxValue.of(np.array(0, np.int32)))
    if x.rank < 2 or k.size != 1:
        raise Malformed("it needs matrices, and one number for k")
    rows, columns = x.sizes[-2:]
    if (
        k.constant is not None
        and is_fixed(rows, columns)
        and rows * columns <= LARGEST_STORED_POSITIONS
    ):
        offsets = np.arange(columns) - np.arange(rows)[:, None] - k.constant.item()
        kept = OnnxValue.of(offsets >= 0 if is_upper else offsets <= 0, f"{g.name}/kept")
    else:
        kept = OnnxValue(f"{g.name}/kept", TensorProto.BOOL, (rows, columns))
        down = g.reshape(g.counting(rows), (rows, 1))
        diagonals = g.add("SUB", g.counting(columns), down, shape=kept.sizes)
        g.emit(kept, "GREATER_EQUAL" if is_upper else "LESS_EQUAL", diagonals, g.ref(k))
    emit_select(g, node.y, kept, x, _zero(x))


def _zero(like: OnnxValue) -> OnnxValue:
    return replace(OnnxValue.of(np.zeros((), like.dtype)), quantization=like.quantization)

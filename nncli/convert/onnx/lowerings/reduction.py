"""Reducing along axes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from nncli.convert.importing import Inexpressible, require, top_k_earlier_first
from nncli.convert.onnx.graph_writer import GraphWriter, as_int32, describe, require_standard
from nncli.convert.onnx.lowerings.shaping import (
    emit_squeezed,
    pass_through,
    require_same_scale,
    reversed_along,
    unsqueezed,
    widen,
)
from nncli.convert.onnx.registry import Trait, lowers
from nncli.convert.onnx.source import FLOATS, Malformed, Node
from nncli.graph import Ref
from nncli.model import Operand
from nncli.model.extents import bounds, is_fixed
from nncli.ops import extra
from nncli.ops.arguments import I32
from nncli.rewrite.composing import layout
from nncli.rewrite.composing.terms import Term
from nncli.rewrite.forms import MAX_RANK

REDUCTIONS = {
    "ReduceMax": "REDUCE_MAX",
    "ReduceMean": "MEAN",
    "ReduceMin": "REDUCE_MIN",
    "ReduceProd": "REDUCE_PROD",
    "ReduceSum": "REDUCE_SUM",
}
MOST_RANKED = 2**16
OF_BOOLEANS = {"ReduceMax": "REDUCE_ANY", "ReduceMin": "REDUCE_ALL"}


def emit_reduction(g: GraphWriter, node: Node, type: str, axes: Iterable[int], keep: bool) -> None:
    x = node.x
    require_same_scale(x, node.y)
    order, reduced = g.order(x), sorted({x.axis(axis) for axis in axes})
    stored = [order.index(axis) for axis in reduced]
    if type == "MEAN" and node.quantized:
        _emit_quantized_mean(g, node, reduced, keep)
        return
    left = order if keep else layout.without(order, reduced)
    g.emit(node.y, type, g.ref(x, order), axes=stored, keep_dims=int(keep), order=left)


def _emit_quantized_mean(g: GraphWriter, node: Node, axes: list[int], keep: bool) -> None:
    """A quantized mean as a pool, which rounds to nearest whereas MEAN truncates."""
    x = node.x
    orders = (g.order(x), layout.channels_last(4), layout.plain(4)) if x.rank == 4 else ()
    order = next((order for order in orders if set(axes) <= set(order[1:3])), None)
    if order is None:
        raise Inexpressible("a quantized MEAN truncates, and these axes are not an image's")
    height, width = (x.extent(axis) if axis in axes else 1 for axis in order[1:3])
    window: dict[str, Any] = {"padding": "VALID", "filter_h": height, "filter_w": width}
    if keep:
        g.emit(node.y, "AVERAGE_POOL_2D", g.ref(x, order), order=order, **window)
    else:
        pooled = g.add("AVERAGE_POOL_2D", g.ref(x, order), **window)
        stored = [order.index(axis) for axis in axes]
        emit_squeezed(g, node.y, pooled, stored, layout.without(order, axes))


@lowers("ReduceProd", "ReduceSum")
@lowers("ReduceMean", traits=Trait.QUANTIZED)
@lowers("ReduceMax", "ReduceMin", traits=Trait.MOVES)
def reduction(g: GraphWriter, node: Node) -> None:
    require_standard(node.x)
    axes, keep, is_noop = (
        node.integers("axes"),
        node.get("keepdims"),
        node.get("noop_with_empty_axes"),
    )
    if node.x.rank == 0 or (is_noop and not axes):
        pass_through(g, node.y, node.x)
        return
    table = REDUCTIONS | OF_BOOLEANS if node.x.element == TensorProto.BOOL else REDUCTIONS
    emit_reduction(g, node, table[node.op], axes or range(node.x.rank), keep)


@lowers("ArgMax", "ArgMin", traits=Trait.INTEGERS)
def position_of_extreme(g: GraphWriter, node: Node) -> None:
    x = node.x
    require_standard(x)
    axis, order = x.axis(node.get("axis")), g.order(x)
    if layout.without(order, [axis]) != layout.plain(x.rank - 1):
        order = layout.plain(x.rank)  # int32 cannot be transposed afterwards
    type, narrow, keep = node.op.upper(), as_int32(node.y), node.get("keepdims")
    if node.get("select_last_index"):
        mirrored = reversed_along(g, g.ref(x, order), [stored := order.index(axis)])
        dims = tuple(extent for i, extent in enumerate(x.sizes) if i != axis)
        first = Term(g, mirrored, x.sizes).then(type, dims, axis=stored, result=I32)
        g.emit_term(narrow, (Term.number(g, x.sizes[axis] - 1) - first).reshape(*narrow.sizes))
    elif keep and x.rank > 1:
        shape = [extent for i, extent in enumerate(x.shape or ()) if i != axis]
        indices = g.add(type, g.ref(x, order), axis=order.index(axis), result=I32, shape=shape)
        g.define(narrow, unsqueezed(g, indices, [axis]))
    else:
        g.emit(narrow, type, g.ref(x, order), axis=order.index(axis))
    widen(g, node.y, narrow)


def _one_number(node: Node, name: str) -> int:
    given = node.get(name)
    if given is None or np.size(given) != 1:
        raise Malformed(f"{name} is {given!s:.40}, but must be one number")
    return int(np.ravel(given)[0])


@lowers("TopK", traits=Trait.INTEGERS)
def top_k(g: GraphWriter, node: Node) -> None:
    x, (values, indices) = node.x, node.writes
    require_standard(x)
    node.ignore("sorted")
    axis = x.axis(node.get("axis"))
    order = (*(i for i in range(x.rank) if i != axis), axis)
    ref, length, narrow = g.ref(x, order), x.sizes[axis], as_int32(indices)
    listed = g.numbers(node, "K") if node.opsets[""] >= 10 else [_one_number(node, "k")]
    if len(listed) != 1:
        raise Malformed("K is not one number")
    (wanted,) = listed
    k = wanted if is_fixed(wanted) else min(bounds(wanted).high, bounds(length).high)
    outputs = [describe(values, order), describe(narrow, order)]
    if not is_fixed(wanted):  # TOPK_V2 takes the most that it can be, and SLICE the rest
        require(k <= MOST_RANKED, "K is not known until run time, and has no limit")
        if not is_fixed(length):
            require(x.element in FLOATS, "K and the axis are both open")
            paddings = [*[(0, 0)] * (x.rank - 1), (0, k)]
            ref, length = g.add("PAD_V2", ref, paddings=paddings, value=-np.inf), length + k
    if indices.is_used:
        results = _earlier_first(g, ref, length, k, outputs)
    else:
        results = g.operations("TOPK_V2", ref, k=k, outputs=outputs)
    if not is_fixed(wanted):
        named = {"begin": [0] * x.rank, "size": [*[-1] * (x.rank - 1), wanted]}
        pairs = zip(results, outputs, strict=True)
        results = [g.operation("SLICE", each, output=y, **named) for each, y in pairs]
    best, positions = results
    if indices.is_used:
        if order != layout.plain(x.rank):
            perm = list(map(order.index, range(x.rank)))
            positions = g.add("TRANSPOSE", positions, perm=perm, shape=narrow.shape)
        g.define(narrow, positions)
        widen(g, indices, narrow)
    g.define(values, best, order)


def _earlier_first(
    g: GraphWriter, x: Ref, length: int, k: int, outputs: list[Operand]
) -> Sequence[Ref]:
    if is_fixed(length):
        return top_k_earlier_first(g.builder, x, length, k, outputs, g.name)
    mirrored = reversed_along(g, x, [len(x.operand.shape or ()) - 1])
    best, positions = g.operations("TOPK_V2", mirrored, k=k, outputs=outputs)
    return best, g.operation("SUB", [length - 1], positions, output=outputs[1])


@lowers("CumSum", traits=Trait.NARROWS)
def running_sum(g: GraphWriter, node: Node) -> None:
    x = node.x
    axis, total = x.axis(_one_number(node, "axis")), g.ref(x)
    is_exclusive, goes_back = node.get("exclusive"), node.get("reverse")
    has_standard_form = x.element in (TensorProto.FLOAT, TensorProto.INT32) and x.rank <= MAX_RANK
    if has_standard_form and is_fixed(x.sizes[axis]) and not (is_exclusive or goes_back):
        g.emit_term(node.y, g.term(x).accumulated(axis, Term.__add__))
        return
    if goes_back:
        total = reversed_along(g, total, [axis])
    if is_exclusive:
        paddings = [(int(each == axis), 0) for each in range(x.rank)]
        size = [x.sizes[axis] if each == axis else -1 for each in range(x.rank)]
        padded = g.add("PAD", total, paddings=paddings)
        total = g.add("SLICE", padded, begin=[0] * x.rank, size=size, shape=x.sizes)
    total = g.add(extra.CUMSUM, total, axis=axis, shape=x.sizes)
    g.define(node.y, reversed_along(g, total, [axis]) if goes_back else total)


@lowers("Softmax", traits=Trait.QUANTIZED, since=13)
@lowers("LogSoftmax", since=13)
def softmax(g: GraphWriter, node: Node) -> None:
    x = node.x
    order = g.order(x)
    axis = order.index(x.axis(node.get("axis")))
    type = "SOFTMAX" if node.op == "Softmax" else "LOG_SOFTMAX"
    g.emit(node.y, type, g.ref(x, order), axis=-1 if axis == x.rank - 1 else axis, order=order)

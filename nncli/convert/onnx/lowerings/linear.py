"""Matrix products."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from nncli.convert.importing import Inexpressible
from nncli.convert.onnx.graph_writer import GraphWriter, describe, require_standard
from nncli.convert.onnx.lowerings.shaping import broadcast, repeats, unsqueezed
from nncli.convert.onnx.lowerings.weighted import can_scale, fuse, scaled
from nncli.convert.onnx.lowerings.windows import emit_through
from nncli.convert.onnx.registry import Trait, lowers
from nncli.convert.onnx.source import FLOATS, Node, OnnxValue
from nncli.graph import Ref
from nncli.model import Array, ExtensionCode
from nncli.model.extents import is_fixed
from nncli.ops import extra
from nncli.rewrite.composing import layout
from nncli.rewrite.composing.layout import Order
from nncli.rewrite.composing.symbols import erased
from nncli.rewrite.forms import MAX_RANK

STRAIGHT, TRANSPOSED = (0, 1), (1, 0)


@lowers("Gemm", traits=Trait.QUANTIZED)
def gemm(g: GraphWriter, node: Node) -> None:
    alpha, beta, c, y = node.get("alpha"), node.get("beta"), node.optional(2), node.y
    orders = (
        TRANSPOSED if node.get("transA") else layout.plain(node.x.rank),
        STRAIGHT if node.get("transB") else TRANSPOSED,
    )
    require_standard(y)
    if node.required(1).rank != 2 or len(orders[0]) != node.x.rank:
        raise Inexpressible("FULLY_CONNECTED multiplies by one matrix, and transposes no batch")
    if c is None or beta == 0:
        c = None
    elif c.constant is not None and beta != 1 and c.element in FLOATS:
        c, beta = OnnxValue.of(np.asarray(c.constant * beta, c.dtype), c.name), 1
    is_bias = c is None or (beta == 1 and _is_row(c, y.extent(-1)))
    if is_bias and (alpha == 1 or (not node.quantized and can_scale(node.required(1)))):
        dense(g, node, *orders, c, alpha)
        return
    if node.quantized:
        raise Inexpressible("only a plain product and a bias can be quantized")
    product = OnnxValue(f"{y.name}/product", y.element, y.extents)
    dense(g, replace(node, outputs=[product]), *orders)
    if c is None:
        g.emit(y, "MUL", g.ref(product), [alpha])
        return
    terms = ((g.ref(product), alpha), (g.ref(c), beta))
    g.emit(y, "ADD", *(ref if n == 1 else g.add("MUL", ref, [n]) for ref, n in terms))


def _is_row(c: OnnxValue, columns: int) -> bool:
    is_one_number = c.constant is not None and c.size == 1
    return is_one_number or c.sizes in ((columns,), (1, columns))


@lowers("MatMul", traits=Trait.QUANTIZED)
def matmul(g: GraphWriter, node: Node) -> None:
    a, b = node.given[:2]
    for value in (a, b, node.y):
        require_standard(value)
    if b.rank == 2 and b.is_static and (node.quantized or a.element in FLOATS):
        dense(g, node, layout.plain(a.rank), TRANSPOSED)
    else:
        _batched(g, node, a, b)


def dense(
    g: GraphWriter,
    node: Node,
    x_order: Order,
    order: Order,
    bias: OnnxValue | None = None,
    factor: float = 1.0,
) -> None:
    """Adds a FULLY_CONNECTED. `order` transposes the weights to [units, input size]."""
    x, weights = node.given[:2]
    node, scale, held_bias = fuse(g, node, bias, -1, factor)
    y, source = node.y, _flattened_source(g, x, weights) if x_order == STRAIGHT else None
    if source is None:
        rows = g.ref(x, x_order)
        filter = scaled(g, weights, order, scale, order[0])
    else:
        rows = g.ref(source, g.order(source))
        filter = _for_stored_columns(g, weights, order, scale, source)

    if x.rank > MAX_RANK:
        rows = g.reshape(rows, (math.prod(x.sizes[:-1]), weights.sizes[order[1]]))
    if filter.operand.channels:  # FULLY_CONNECTED has no scale for each unit
        _as_convolution(g, node, rows, filter, held_bias)
        return
    rows = rows if x.rank > 1 else unsqueezed(g, rows, [0])
    if y.rank == 2:
        g.emit(y, "FULLY_CONNECTED", rows, filter, held_bias)
        return
    shape = (math.prod(y.dims[:-1]) if y.is_static else None, y.extent(-1))
    flat = replace(describe(y), shape=shape, name=f"{y.name}/rows")
    tensors = rows, filter, held_bias
    product = g.operation("FULLY_CONNECTED", *tensors, output=flat)
    g.emit_reshape(y, product)


def _flattened_source(g: GraphWriter, x: OnnxValue, weights: OnnxValue) -> OnnxValue | None:
    """The tensor that `x` flattens, if the weights can be arranged to read it as it is stored."""
    source = g.reshaped_from.get(x)
    if source is None or weights.constant is None or len(weights.readers) > 1 or source.rank < 2:
        return None
    has_same_rows = source.sizes[0] == x.sizes[0] and g.order(source)[0] == 0
    return source if has_same_rows and is_fixed(*source.sizes[1:]) else None


def _for_stored_columns(
    g: GraphWriter, weights: OnnxValue, order: Order, scale: Array | None, source: OnnxValue
) -> Ref:
    assert weights.constant is not None
    by_unit = weights.constant.transpose(order)
    split = by_unit.reshape(len(by_unit), *source.sizes[1:]).transpose(g.order(source))
    if scale is not None:
        factors = scale.astype(weights.dtype).reshape(-1, *[1] * (source.rank - 1))
        split = np.multiply(split, factors, order="C")
    return g.constant(weights, split.reshape(by_unit.shape), order)


def _as_convolution(g: GraphWriter, node: Node, rows: Ref, filter: Ref, bias: Ref) -> None:
    y, (units, depth) = node.y, filter.operand.dims or ()
    if filter.operand.data is None:
        taps = g.reshape(filter, (units, 1, 1, depth))
    else:
        taps = g.builder.operand(replace(filter.operand, shape=(units, 1, 1, depth)))
    arguments: dict[str, Any] = {"padding": "VALID"}
    if y.rank == 4:
        g.emit(y, "CONV_2D", rows, taps, bias, **arguments)
    elif y.rank == 3:
        emit_through(
            g, y, layout.plain(3), 0, "CONV_2D", unsqueezed(g, rows, [0]), taps, bias, **arguments
        )
    else:
        (count,) = erased([math.prod(y.sizes[:-1])])
        wide = replace(describe(y), shape=(1, 1, count, units), name=f"{y.name}/conv_2d")
        pixels = g.reshape(rows, (1, 1, count, depth))
        result = g.builder.add("CONV_2D", pixels, taps, bias, name=g.name, output=wide, **arguments)
        g.emit_reshape(y, result)


def _batched(g: GraphWriter, node: Node, a: OnnxValue, b: OnnxValue) -> None:
    y, has_vector = node.y, min(a.rank, b.rank) == 1
    if has_vector and node.quantized:
        raise Inexpressible("a product with a vector has no quantized form")
    batch = y.sizes[: max(a.rank, b.rank, 2) - 2]
    matrices = _as_matrix(g, a, 0), _as_matrix(g, b, 1)
    # Where TILE cannot make the batches alike, nncli's own BATCH_MATMUL broadcasts them.
    tiles = len(batch) + 2 <= MAX_RANK and all(
        repeats(value.sizes[:-2], batch) is not None for value in matrices
    )
    (left, flips_a), (right, flips_b) = (
        _matrices(g, value, batch if tiles else value.sizes[:-2]) for value in matrices
    )
    named: dict[str, Any] = {"transpose_a": flips_a, "transpose_b": flips_b}
    type: str | ExtensionCode = "BATCH_MATMUL"
    if not tiles:
        type = extra.WIDENED["BATCH_MATMUL"]
        named["reason"] = "BATCH_MATMUL does not broadcast, and takes at most rank 4"
    if has_vector:
        product = g.add(type, left, right, **named)
        g.emit_reshape(y, product)
    else:
        g.emit(y, type, left, right, **named)


def _as_matrix(g: GraphWriter, value: OnnxValue, axis: int) -> OnnxValue:
    """A vector is a matrix of one row or column."""
    if value.rank > 1:
        return value
    extents = (1, *value.sizes) if axis == 0 else (*value.sizes, 1)
    matrix = OnnxValue(value.name, value.element, extents)
    g.define(matrix, unsqueezed(g, g.ref(value), [axis]))
    return matrix


def _matrices(g: GraphWriter, value: OnnxValue, batch: tuple[int, ...]) -> tuple[Ref, bool]:
    """The value with this batch, and whether it is held with its last two axes exchanged."""
    rank = len(batch) + 2
    flipped = (*range(rank - 2), rank - 1, rank - 2)
    is_flipped = g.order(value) == flipped
    order = flipped if is_flipped else layout.plain(rank)
    return broadcast(g, value, (*batch, *value.sizes[-2:]), order), is_flipped

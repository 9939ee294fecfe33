"""Changing a tensor's shape, or the order of its elements."""

import numpy as np

from nncli.convert.onnx.graph_writer import GraphWriter, can_transpose, require_standard
from nncli.convert.onnx.lowerings.shaping import (
    broadcast,
    emit_squeezed,
    require_same_scale,
    shared_order,
    unsqueezed,
)
from nncli.convert.onnx.lowerings.windows import NHWC
from nncli.convert.onnx.registry import Trait, lowers
from nncli.convert.onnx.source import Malformed, Node, OnnxValue
from nncli.model.extents import is_fixed, minimum
from nncli.rewrite.composing import layout


@lowers("Transpose", traits=Trait.MOVES)
def transpose(g: GraphWriter, node: Node) -> None:
    """Only records the new axis order if it can. A reader then adds TRANSPOSE if it must."""
    require_same_scale(node.x, node.y)
    perm = node.get("perm") or range(node.x.rank)[::-1]
    if sorted(perm) != list(range(node.x.rank)):
        raise Malformed(f"perm is {perm!s:.60}, but its input has rank {node.x.rank}")
    order = g.order(node.x)
    ref, moved = g.ref(node.x, order), tuple(perm.index(axis) for axis in order)
    if can_transpose(node.y) or moved == layout.plain(node.y.rank):
        g.define(node.y, ref, moved)
    else:
        g.emit(node.y, "TRANSPOSE", ref, perm=[order.index(axis) for axis in perm])


@lowers("Reshape", "Flatten", traits=Trait.MOVES)
def reshape(g: GraphWriter, node: Node) -> None:
    node.ignore("allowzero", "axis")
    require_same_scale(node.x, node.y)
    x, y = node.x, node.y
    require_standard(y)
    if shuffle := _channel_shuffle(node):
        source, axis, groups = shuffle
        order = g.order(source)
        ref = g.ref(source, order)
        g.emit(y, "CHANNEL_SHUFFLE", ref, groups=groups, axis=order.index(axis), order=order)
        return
    held = g.order(x)
    kept = layout.after_reshape(x.sizes, held, y.sizes) if can_transpose(y) else None
    sizes = _target(g, node) if node.op == "Reshape" and not y.is_static else y.sizes
    g.emit_reshape(y, g.ref(x, held if kept is not None else None), kept, sizes)
    g.reshaped_from[y] = x


def _target(g: GraphWriter, node: Node) -> list[int]:
    """The new shape as RESHAPE takes it, where 0 does not stand for an extent of x."""
    x, copies = node.x, not node.get("allowzero")
    sizes = []
    listed = zip(node.formulas("shape"), g.numbers(node, "shape"), node.y.sizes, strict=True)
    for axis, (known, number, extent) in enumerate(listed):
        if known is None and copies and axis < x.rank:
            is_zero = 1 - minimum(abs(number), 1)
            number += is_zero * x.sizes[axis]
        sizes.append(extent if g.measurer.can_compute(extent) else number)
    return sizes


def _channel_shuffle(node: Node) -> tuple[OnnxValue, int, int] | None:
    """The source, axis and groups, if this ends "split an axis, swap the parts, merge them"."""
    swap = node.x.producer
    split = swap.x.producer if swap and swap.op == "Transpose" else None
    if swap is None or split is None or split.op != "Reshape" or node.quantized:
        return None
    source, parts = split.x, split.y.extents
    if source.extents != node.y.extents or parts is None or len(parts) != source.rank + 1:
        return None
    for axis, extent in enumerate(source.sizes):
        swapped = [*range(axis), axis + 1, axis, *range(axis + 2, len(parts))]
        merged = (*parts[:axis], parts[axis] * parts[axis + 1], *parts[axis + 2 :])
        if swap.get("perm") == swapped and merged == source.sizes and is_fixed(extent, parts[axis]):
            return (source, axis, parts[axis]) if can_transpose(source) else None
    return None


@lowers("Squeeze", traits=Trait.MOVES)
def squeeze(g: GraphWriter, node: Node) -> None:
    require_same_scale(node.x, node.y)
    x = node.x
    axes = [x.axis(axis) for axis in node.integers("axes")]
    axes = axes or [axis for axis, extent in enumerate(x.dims) if extent == 1]
    order = g.order(x)
    stored = [order.index(axis) for axis in axes]
    emit_squeezed(g, node.y, g.ref(x, order), stored, layout.without(order, axes))


@lowers("Unsqueeze", traits=Trait.MOVES)
def unsqueeze(g: GraphWriter, node: Node) -> None:
    require_same_scale(node.x, node.y)
    x, y = node.x, node.y
    axes = sorted(map(y.axis, np.ravel(node.get("axes")).tolist()))  # engines take a scalar too
    held = g.order(x) if can_transpose(y) else layout.plain(x.rank)
    others = [axis for axis in range(y.rank) if axis not in axes]
    order = [others[axis] for axis in held]
    for axis in axes:
        order.insert(axis, axis)
    g.define(y, unsqueezed(g, g.ref(x, held), axes if x.rank else axes[1:]), tuple(order))


@lowers("Expand", traits=Trait.MOVES)
def expand(g: GraphWriter, node: Node) -> None:
    require_same_scale(node.x, node.y)
    order = shared_order(g, node.y, [node.x])
    by = () if node.y.is_static else g.numbers(node, "shape")
    g.define(node.y, broadcast(g, node.x, node.y.sizes, order, by), order)


@lowers("Tile", traits=Trait.MOVES)
def tile(g: GraphWriter, node: Node) -> None:
    repeats, order = g.numbers(node, "repeats"), g.order(node.x)
    require_standard(node.y)
    if len(repeats) != node.x.rank:
        raise Malformed(f"it has {len(repeats)} repeats for {node.x.rank} axes")
    multiples = layout.arranged(repeats, order) or [1]
    g.emit(node.y, "TILE", g.ref(node.x, order), multiples=multiples, order=order)


@lowers("DepthToSpace", traits=Trait.MOVES)
def depth_to_space(g: GraphWriter, node: Node) -> None:
    x, block = g.ref(node.x, NHWC), node.get("blocksize")
    if node.get("mode", "DCR") == "CRD":  # NNAPI has the channel, and not the block, innermost
        x = g.add("CHANNEL_SHUFFLE", x, groups=node.y.extent(1), axis=3)
    g.emit(node.y, "DEPTH_TO_SPACE", x, block_size=block, order=NHWC)


@lowers("SpaceToDepth", traits=Trait.MOVES)
def space_to_depth(g: GraphWriter, node: Node) -> None:
    x, block = g.ref(node.x, NHWC), node.get("blocksize")
    if node.get("mode", "DCR") == "CRD":
        gathered = g.add("SPACE_TO_DEPTH", x, block_size=block)
        g.emit(node.y, "CHANNEL_SHUFFLE", gathered, groups=block**2, axis=3, order=NHWC)
    else:
        g.emit(node.y, "SPACE_TO_DEPTH", x, block_size=block, order=NHWC)

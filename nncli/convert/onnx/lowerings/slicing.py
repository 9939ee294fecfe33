"""Cutting, joining and padding."""

from collections.abc import Mapping
from functools import partial
from itertools import accumulate

import numpy as np

from nncli.convert.importing import Inexpressible
from nncli.convert.onnx import layout
from nncli.convert.onnx.graph_writer import GraphWriter, can_transpose, describe, require_standard
from nncli.convert.onnx.lowerings.shaping import emit_squeezed, narrowed, pass_through, shared_order
from nncli.convert.onnx.registry import Trait, lowers
from nncli.convert.onnx.source import BYTES, Malformed, Node, OnnxValue
from nncli.graph import Ref
from nncli.ops import extra
from nncli.ops.numerics.quantization import INT32_MAX
from nncli.rewrite.forms import count_from_start

LARGEST_STORED_POSITIONS = 2**20


@lowers("Concat", traits=Trait.MOVES | Trait.INT64)
def concatenate(g: GraphWriter, node: Node) -> None:
    along = node.y.axis(node.get("axis"))
    parts = [value for value in node.given if value.sizes[value.axis(along)] != 0] or node.given
    order = shared_order(g, node.y, parts)
    axis = order.index(along)
    g.emit(node.y, "CONCATENATION", *(g.ref(part, order) for part in parts), axis=axis, order=order)


def _emit_slices(g: GraphWriter, x: OnnxValue, y: OnnxValue, slices: Mapping[int, slice]) -> None:
    """Each slice is by the source model's axis, and means what it does in Python."""
    order = g.order(x)
    ref = g.ref(x, order)
    stored = [slices.get(axis, slice(None)) for axis in order]
    if not can_transpose(x) and all(part.step in (None, 1) for part in stored):
        ranges = [range(x.extent(axis))[part] for axis, part in zip(order, stored, strict=True)]
        g.emit(y, "SLICE", ref, begin=[r.start for r in ranges], size=list(map(len, ranges)))
        return

    def bounded(number: int | None, default: int) -> int:
        return default if number is None else max(-INT32_MAX, min(number, INT32_MAX))

    g.emit(
        y,
        "STRIDED_SLICE",
        ref,
        begin=[bounded(part.start, 0) for part in stored],
        end=[bounded(part.stop, 0) for part in stored],
        strides=[bounded(part.step, 1) for part in stored],
        end_mask=sum(1 << i for i, part in enumerate(stored) if part.stop is None),
        order=order,
    )


@lowers("Slice", traits=Trait.MOVES | Trait.INT64)
def strided(g: GraphWriter, node: Node) -> None:
    x, starts, ends = node.x, node.integers("starts"), node.integers("ends")
    axes = node.integers("axes") or range(len(starts))
    steps = node.integers("steps") or [1] * len(starts)
    if {len(ends), len(axes), len(steps)} != {len(starts)} or 0 in steps:
        raise Malformed("its starts, ends, axes and steps do not make slices")
    require_standard(x)
    slices = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0:  # ONNX clamps a start before the first element to it; Python takes nothing
            start = max(start, -x.extent(axis))
        slices[x.axis(axis)] = slice(start, end, step)
    _emit_slices(g, x, node.y, slices)


@lowers("Split", traits=Trait.MOVES)
def split(g: GraphWriter, node: Node) -> None:
    node.ignore("num_outputs")
    node.require_constant("split")
    x, ys = node.x, [y for y in node.writes if y.constant is None]
    for value in (x, *ys):
        require_standard(value)
    if None in node.outputs:
        raise Inexpressible("one of its parts is left out")
    axis, order = x.axis(node.get("axis")), g.order(x)
    sizes = [y.extent(axis) for y in ys]
    if len(ys) == 1:
        pass_through(g, ys[0], x)
        return
    if len(set(sizes)) > 1:
        for y, size, end in zip(ys, sizes, accumulate(sizes), strict=True):
            _emit_slices(g, x, y, {axis: slice(end - size, end)})
        return
    refs = g.builder.add_many(
        "SPLIT",
        g.ref(x, order),
        axis=order.index(axis),
        count=len(ys),
        outputs=[describe(y, order) for y in ys],
        name=g.name,
    )
    for y, ref in zip(ys, refs, strict=True):
        g.define(y, ref, order)


@lowers("Gather", traits=Trait.MOVES | Trait.INT64)
def gather(g: GraphWriter, node: Node) -> None:
    x, indices, y = node.x, node.required(1), node.y
    require_standard(x)
    axis = x.axis(node.get("axis"))
    positions = _positions(g, x, axis, indices)
    order = layout.plain(x.rank) if indices.rank > 1 else g.order(x)
    ref, stored = g.ref(x, order), order.index(axis)
    if indices.rank == 0 and x.rank > 1:  # NNAPI's index has rank 1, which leaves an axis over
        shape = [1 if i == axis else (x.shape or ())[i] for i in order]
        taken = g.add("GATHER", ref, positions, axis=stored, shape=shape)
        emit_squeezed(g, y, taken, [stored], layout.without(order, [axis]))
    else:
        g.emit(y, "GATHER", ref, positions, axis=stored, order=order if y.rank == x.rank else None)


@lowers("GatherND", traits=Trait.MOVES | Trait.INT64)
def gather_nd(g: GraphWriter, node: Node) -> None:
    indices = narrowed(g, node.required(1))
    wraps = indices.constant is None or bool((indices.constant < 0).any())
    tensors = g.ref(node.x), g.ref(indices)
    g.emit(node.y, extra.GATHER_ND, *tensors, wraps=wraps, reason="NNAPI has no GatherND")


@lowers("GatherElements", traits=Trait.INTEGERS | Trait.INT64)
def gather_elements(g: GraphWriter, node: Node) -> None:
    """Each element's position is its own, except along the axis."""
    x, indices = node.x, node.required(1)
    require_standard(node.y)
    along, shape = x.axis(node.get("axis")), (*indices.dims, 1)
    if indices.size * x.rank > LARGEST_STORED_POSITIONS:
        raise Inexpressible("NNAPI has no GatherElements, and its positions are too many to store")
    given = g.reshape(g.ref(narrowed(g, indices)), shape)
    columns = [
        given if axis == along else g.builder.constant(own.reshape(shape))
        for axis, own in enumerate(np.indices(indices.dims, np.int32))
    ]
    positions = g.add("CONCATENATION", *columns, axis=indices.rank)
    reason = "NNAPI has no GatherElements"
    g.emit(node.y, extra.GATHER_ND, g.ref(x), positions, wraps=True, reason=reason)


def _positions(g: GraphWriter, x: OnnxValue, axis: int, indices: OnnxValue) -> Ref:
    """The indices as NNAPI takes them: int32, and none that counts from the end."""
    if indices.constant is None:
        add = partial(g.builder.add, name=g.name)
        return count_from_start(add, g.ref(narrowed(g, indices)), x.extent(axis))
    array = indices.constant
    if (array < 0).any():
        array = np.where(array < 0, array + x.extent(axis), array)
    if array.size and (array.min() < 0 or array.max() > INT32_MAX):
        raise Malformed("an index is out of range")
    return g.ref(OnnxValue.of(array.astype(np.int32), indices.name))


@lowers("Pad", traits=Trait.MOVES)
def pad(g: GraphWriter, node: Node) -> None:
    x, pads, mode = node.x, node.get("pads"), node.get("mode")
    require_standard(x)
    axes = [x.axis(axis) for axis in node.integers("axes") or range(x.rank)]
    if np.shape(pads) != (2 * len(axes),):
        raise Malformed(f"pads is {pads!s:.60}, but it has {len(axes)} axes to pad")
    widths = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    number = np.ravel(node.get("constant_value", node.get("value", 0))).tolist() or [0]
    if node.quantized and (given := node.optional(2)) and given.element in BYTES:
        raise Inexpressible("its value has a scale of its own")
    if not any(pads):
        pass_through(g, node.y, x)
        return
    if max(pads) <= 0:
        cuts = {axis: slice(-start, end or None) for axis, (start, end) in widths.items()}
        _emit_slices(g, x, node.y, cuts)
        return
    if min(pads) < 0:
        raise Inexpressible(f"pads is {pads}, but no NNAPI operation both pads and crops")
    require_standard(node.y)
    order = g.order(x)
    ref, paddings = g.ref(x, order), [widths.get(axis, (0, 0)) for axis in order]
    if mode == "reflect" or (mode == "edge" and max(pads) == 1):
        mirror = "REFLECT" if mode == "reflect" else "SYMMETRIC"
        g.emit(node.y, "MIRROR_PAD", ref, paddings=paddings, mode=mirror, order=order)
    elif mode != "constant":
        raise Inexpressible(f"NNAPI has no padding in mode {mode}")
    elif number[0] == (0 if node.quantized else ref.operand.zero_point):
        g.emit(node.y, "PAD", ref, paddings=paddings, order=order)
    elif node.quantized:
        raise Inexpressible("only padding with zeros is quantized")
    else:
        g.emit(node.y, "PAD_V2", ref, paddings=paddings, value=number[0], order=order)

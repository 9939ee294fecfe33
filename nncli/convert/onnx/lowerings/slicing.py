"""Cutting, joining and padding."""

from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from nncli.convert.importing import Inexpressible, require
from nncli.convert.onnx.graph_writer import GraphWriter, can_transpose, describe, require_standard
from nncli.convert.onnx.lowerings.shaping import pass_through, require_same_scale, shared_order
from nncli.convert.onnx.registry import Trait, lowers
from nncli.convert.onnx.sizes import pad_widths, slice_bounds, split_sizes
from nncli.convert.onnx.source import BYTES, FLOATS, Node, OnnxValue
from nncli.model.extents import bounds, is_fixed, maximum
from nncli.ops import extra
from nncli.ops.families.slicing import Stretch
from nncli.ops.numerics.quantization import INT32_MAX
from nncli.rewrite.composing import layout
from nncli.rewrite.composing.terms import Term
from nncli.rewrite.composing.windows import Pads
from nncli.rewrite.forms import slice_parameters


@lowers("Concat", traits=Trait.MOVES)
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
    is_plain = all(
        part.step in (None, 1) and is_fixed(x.sizes[axis], part.start, part.stop)
        for axis, part in slices.items()
    )
    if is_plain and not can_transpose(x):  # STRIDED_SLICE would be nncli's own
        taken = [
            Stretch.of_slice(x.sizes[axis], part.start, part.stop, 1)
            for axis, part in zip(order, stored, strict=True)
        ]
        size = [each.length if is_fixed(each.length) else -1 for each in taken]
        g.emit(y, "SLICE", ref, begin=[each.start for each in taken], size=size, order=order)
        return
    g.emit(y, "STRIDED_SLICE", ref, **slice_parameters(stored), order=order)


@lowers("Slice", traits=Trait.MOVES)
def strided(g: GraphWriter, node: Node) -> None:
    x, slices = node.x, {}
    require_standard(x)
    if min(node.integers("steps"), default=1) < 0:
        bounds_given = node.formulas("starts") + node.formulas("ends")
        require(None not in bounds_given, "it goes backwards between bounds that data decides")
    listed = slice_bounds(node, g.numbers(node, "starts"), g.numbers(node, "ends"))
    for axis, (start, end, step) in listed.items():
        if step < 0 and bounds(start).low < -1:
            # ONNX clamps a start before the first element to it; Python takes nothing.
            start = maximum(start, -x.sizes[axis])
        slices[axis] = slice(start, end, step)
    _emit_slices(g, x, node.y, slices)


@lowers("Split", traits=Trait.MOVES)
def split(g: GraphWriter, node: Node) -> None:
    node.ignore("num_outputs")
    x, listed = node.x, g.numbers(node, "split")
    if None in node.outputs:
        raise Inexpressible("one of its parts is left out")
    axis, order = x.axis(node.get("axis")), g.order(x)
    parts = zip(node.writes, split_sizes(node, listed), strict=True)
    ys, sizes = zip(*((y, size) for y, size in parts if size != 0), strict=True)
    for value in (x, *ys):
        require_standard(value)
    if len(ys) == 1:
        pass_through(g, ys[0], x)
        return
    if len(set(sizes)) > 1:
        for y, size, end in zip(ys, sizes, accumulate(sizes), strict=True):
            _emit_slices(g, x, y, {axis: slice(end - size, end)})
        return
    refs = g.operations(
        "SPLIT",
        g.ref(x, order),
        axis=order.index(axis),
        count=len(ys),
        outputs=[describe(y, order) for y in ys],
    )
    for y, ref in zip(ys, refs, strict=True):
        g.define(y, ref, order)


@lowers("Pad", traits=Trait.MOVES)
def pad(g: GraphWriter, node: Node) -> None:
    """A negative width crops. One that is computed may do either."""
    x, y, mode = node.x, node.y, node.get("mode")
    require_standard(x)
    widths = pad_widths(node, g.numbers(node, "pads"))
    number = np.ravel(node.get("constant_value", node.get("value", 0))).tolist() or [0]
    if node.quantized and (given := node.optional(2)) and given.element in BYTES:
        raise Inexpressible("its value has a scale of its own")
    added = [(maximum(before, 0), maximum(after, 0)) for before, after in widths]
    cut = [(maximum(-before, 0), maximum(-after, 0)) for before, after in widths]

    def crop(x: OnnxValue, y: OnnxValue) -> None:
        slices = {
            axis: slice(start, (-end or None) if is_fixed(end) else x.sizes[axis] - end)
            for axis, (start, end) in enumerate(cut)
            if start or end
        }
        _emit_slices(g, x, y, slices)

    def between(changes: Pads, sign: int) -> OnnxValue:
        extents = tuple(n + sign * sum(pair) for n, pair in zip(x.sizes, changes, strict=True))
        require(all(bounds(n).high >= 0 for n in extents), "it crops more than there is")
        return OnnxValue(f"{y.name}/part", x.element, extents, quantization=x.quantization)

    pads, crops = (any(map(any, pairs)) for pairs in (added, cut))
    if not (pads or crops):
        pass_through(g, y, x)
    elif not pads:
        crop(x, y)
    elif not crops:
        _emit_pad(g, node, x, y, added, number[0])
    elif mode == "constant":
        _emit_pad(g, node, x, padded := between(added, 1), added, number[0])
        crop(padded, y)
    else:
        crop(x, cropped := between(cut, -1))
        _emit_pad(g, node, cropped, y, added, number[0])


def _emit_pad(
    g: GraphWriter, node: Node, x: OnnxValue, y: OnnxValue, widths: Pads, number: float
) -> None:
    require_standard(y)
    order, mode = g.order(x), node.get("mode")
    ref, paddings = g.ref(x, order), layout.arranged(widths, order)
    if mode == "reflect" or (mode == "edge" and {n for pair in widths for n in pair} <= {0, 1}):
        mirror = "REFLECT" if mode == "reflect" else "SYMMETRIC"
        g.emit(y, "MIRROR_PAD", ref, paddings=paddings, mode=mirror, order=order)
    elif mode in ("edge", "wrap"):
        require_same_scale(x, y)
        padded = g.term(x, order)
        for axis, (extent, (before, after)) in enumerate(zip(padded.dims, paddings, strict=True)):
            if (before, after) != (0, 0):
                at = Term.counting(g, before + extent + after) - before
                at = at.clip(0, extent - 1) if mode == "edge" else at.apply(extra.FLOOR_MOD, extent)
                padded = padded.take(at, axis)
        g.emit_term(y, padded, order)
    elif mode != "constant":
        raise Inexpressible(f"NNAPI has no padding in mode {mode}")
    elif number == (0 if node.quantized else ref.operand.zero_point):
        g.emit(y, "PAD", ref, paddings=paddings, order=order)
    elif node.quantized:
        raise Inexpressible("only padding with zeros is quantized")
    else:
        require(x.element in FLOATS or abs(number) <= INT32_MAX, "its value is beyond int32")
        g.emit(y, "PAD_V2", ref, paddings=paddings, value=number, order=order)

"""Resizing images."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from nncli.convert.importing import Inexpressible, require
from nncli.convert.onnx import layout
from nncli.convert.onnx.graph_writer import BOOL8, GraphWriter, require_standard
from nncli.convert.onnx.lowerings.shaping import counting, pass_through, require_same_scale
from nncli.convert.onnx.lowerings.windows import NHWC
from nncli.convert.onnx.measuring import INT32
from nncli.convert.onnx.registry import Trait, lowers
from nncli.convert.onnx.sizes import (
    aspect_ratio_scale,
    resize_scales,
    resized_axes,
)
from nncli.convert.onnx.source import Node
from nncli.graph import Ref
from nncli.model import Array, OperandType
from nncli.model.extents import at_least, exact_quotient, is_fixed, maximum
from nncli.ops import extra

SAMPLING = {
    "asymmetric": {},
    "align_corners": {"align_corners": True},
    "half_pixel": {"half_pixel_centers": True},
    "half_pixel_symmetric": {"half_pixel_centers": True},  # the same, at a whole output size
    "pytorch_half_pixel": {"half_pixel_centers": True},  # the same, above one pixel
}
# ONNX Runtime takes a position this near a half as a tie, since its float32 division is inexact.
TIE_TOLERANCE = np.float32(1e-6)
LONGEST_AXIS = 2**16
FLOAT32 = OperandType.TENSOR_FLOAT32


def _nearest_whole(positions: Array, on_tie: Callable[[Array], Array]) -> Array:
    is_tie = np.abs(positions - np.floor(positions) - np.float32(0.5)) <= TIE_TOLERANCE
    return np.where(is_tie, on_tie(positions), np.rint(positions))


ROUNDING: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": partial(_nearest_whole, on_tie=np.floor),
    "round_prefer_ceil": partial(_nearest_whole, on_tie=np.ceil),
}


@lowers("Resize", "Upsample", traits=Trait.QUANTIZED)
def resize(g: GraphWriter, node: Node) -> None:
    # These concern cubic interpolation and cropping.
    node.ignore("cubic_coeff_a", "exclude_outside", "extrapolation_value", "nearest_mode")
    x, y = node.x, node.y
    require_standard(x)
    mode, sampling, scales = node.get("mode"), _sampling(node), _scales(node)
    if mode not in ("nearest", "linear") or sampling not in SAMPLING:
        raise Inexpressible(f"NNAPI has no {mode} resizing with {sampling} coordinates")
    if node.get("antialias") and mode == "linear" and min(scales.values(), default=1) < 1:
        raise Inexpressible("it filters before it shrinks, which NNAPI's resizing does not")
    # ONNX Runtime copies an image of the same size, even if a scale is a little above 1.
    if x.extents == y.extents or not scales:
        pass_through(g, y, x)
        return
    require_standard(y)
    if not all(is_fixed(x.sizes[axis], y.sizes[axis]) for axis in scales):
        _resize_any_size(g, node, scales)
    elif mode == "linear":
        _linear(g, node, scales, sampling)
    else:
        _nearest(g, node, {axis: _sources(node, axis, scale) for axis, scale in scales.items()})


def _sampling(node: Node) -> str:
    """The coordinate transformation mode. Before opset 11 it was always asymmetric."""
    return str(node.get("coordinate_transformation_mode") or "asymmetric")


def _rounding(node: Node, scale: float) -> str:
    """The nearest mode. Before opset 11 there was none, and this follows ONNX Runtime."""
    return str(node.get("nearest_mode") or ("ceil" if scale < 1 else "floor"))


def _scales(node: Node) -> dict[int, float]:
    """The scale of each axis that is resized. It is 0 where only the run will tell."""
    x, y, scales = node.x, node.y, resize_scales(node)
    if scales is None and (common := aspect_ratio_scale(node)) is not None:
        scales = dict.fromkeys(resized_axes(node), common)
    elif scales is None:
        pairs = {axis: (x.sizes[axis], y.sizes[axis]) for axis in resized_axes(node)}
        scales = {
            axis: new / old if is_fixed(old, new) else _whole_ratio(old, new)
            for axis, (old, new) in pairs.items()
            if old != new
        }
    return {axis: scale or 0 for axis, scale in scales.items() if scale != 1}


def _whole_ratio(old: int, new: int) -> float:
    ratio = exact_quotient(new, old)
    return ratio if ratio is not None and is_fixed(ratio) else 0


def _image_order(node: Node, axes: set[int]) -> layout.Order:
    """The order that makes the resized axes an image's rows and columns."""
    if node.x.rank == 4 and axes <= {2, 3}:
        return NHWC
    if node.x.rank == 4 and axes <= {1, 2}:
        return layout.plain(4)
    raise Inexpressible(f"it resizes axes {sorted(axes)} of {node.x.rank}, and not an image")


def _linear(g: GraphWriter, node: Node, scales: dict[int, float], sampling: str) -> None:
    x, y = node.x, node.y
    try:
        order = _bilinear_order(node, scales, sampling)
    except Inexpressible:
        if x.element != TensorProto.FLOAT:  # each step of a blend would be rounded
            raise
        _blend(g, node, scales)
        return
    size = {"height": y.extent(order[1]), "width": y.extent(order[2])}
    g.emit(y, "RESIZE_BILINEAR", g.ref(x, order), **size, **SAMPLING[sampling], order=order)


def _bilinear_order(node: Node, scales: dict[int, float], sampling: str) -> layout.Order:
    """The order in which RESIZE_BILINEAR does the node's work, if it can."""
    x, y, order = node.x, node.y, _image_order(node, set(scales))
    require(is_fixed(y.sizes[order[1]], y.sizes[order[2]]), "the other axis is open")
    for axis, scale in scales.items():
        if np.float32(y.extent(axis) / x.extent(axis)) != np.float32(scale):
            raise Inexpressible(f"{x.extent(axis)} × scale {scale:g} is not a whole size")
        if sampling == "pytorch_half_pixel" and y.extent(axis) == 1:
            raise Inexpressible("it takes a lone pixel from the corner, and NNAPI from the centre")
    return order


def _blend(g: GraphWriter, node: Node, scales: dict[int, float]) -> None:
    """Linear resizing of any axes: along each, the weighted sum of two GATHERs."""
    x = node.x
    order = g.order(x)
    ref, shape = g.ref(x, order), list(layout.arranged(x.shape or (), order))
    for axis, scale in scales.items():
        last, stored = x.extent(axis) - 1, order.index(axis)
        positions = _positions(node, axis, scale).clip(0, last)
        below, shape[stored] = positions.astype(np.int32), len(positions)
        share = (positions - below).reshape(-1, *[1] * (x.rank - 1 - stored))
        terms = [
            g.add("MUL", g.add("GATHER", ref, taken, axis=stored), weights.astype(np.float32))
            for taken, weights in ((below, 1 - share), (np.minimum(below + 1, last), share))
        ]
        ref = g.add("ADD", *terms, shape=shape)
    g.define(node.y, ref, order)


def _positions(node: Node, axis: int, scale: float) -> Array:
    """Where in the input each output position lies."""
    old, new, sampling = node.x.extent(axis), node.y.extent(axis), _sampling(node)
    require(new <= LONGEST_AXIS, f"it resizes to {new:,}, and the limit is {LONGEST_AXIS:,}")
    if sampling == "half_pixel_symmetric" and old * scale != new:
        raise Inexpressible(f"{old} × scale {scale:g} is not a whole size")
    targets, factor = np.arange(new, dtype=np.float32), np.float32(scale)
    if sampling == "asymmetric":
        return targets / factor
    if sampling == "align_corners":
        return targets * np.float32(old - 1) / np.float32(max(new - 1, 1))
    if sampling == "pytorch_half_pixel" and new == 1:
        return targets
    if sampling == "half_pixel_symmetric":  # which ONNX Runtime computes in float64
        return ((np.arange(new) + 0.5) / factor - 0.5).astype(np.float32)
    return (targets + 0.5) / factor - 0.5


def _sources(node: Node, axis: int, scale: float) -> Array:
    """The input position that each output position copies."""
    rounding = _rounding(node, scale)
    require(rounding in ROUNDING, f"NNAPI has no resizing with rounding {rounding}")
    nearest = ROUNDING[rounding](_positions(node, axis, scale))
    return np.asarray(nearest.clip(0, node.x.extent(axis) - 1), np.int32)


def _nearest(g: GraphWriter, node: Node, sources: dict[int, Array]) -> None:
    x, y = node.x, node.y
    is_image = x.rank == 4 and sources.keys() <= {2, 3} and is_fixed(*y.sizes[2:])
    if is_image and all(_is_nnapis(taken, x.extent(axis)) for axis, taken in sources.items()):
        size = {"height": y.extent(2), "width": y.extent(3)}
        g.emit(y, "RESIZE_NEAREST_NEIGHBOR", g.ref(x, NHWC), **size, order=NHWC)
        return
    order = g.order(x)
    ref, (*others, last) = g.ref(x, order), sources
    for axis in others:
        ref = g.add("GATHER", ref, sources[axis], axis=order.index(axis))
    g.emit(y, "GATHER", ref, sources[last], axis=order.index(last), order=order)


def _is_nnapis(sources: Array, old: int) -> bool:
    step = np.float32(old) / np.float32(len(sources))
    return np.array_equal(sources, np.floor(np.arange(len(sources), dtype=np.float32) * step))


def _resize_any_size(g: GraphWriter, node: Node, scales: dict[int, float]) -> None:
    """Resizes along an open axis, or to an open size."""
    x, y, sampling, is_linear = node.x, node.y, _sampling(node), node.get("mode") == "linear"
    axes, is_to_size = set(scales), resize_scales(node) is None
    if x.rank == 4 and (axes <= {2, 3} or axes <= {1, 2}):
        order, rounding = _image_order(node, axes), _rounding(node, 2)
        named: dict[str, Any] = dict(SAMPLING[sampling]) if is_linear else {}
        is_centred = "half_pixel" in sampling and rounding.startswith("round")
        is_exact = is_linear or is_centred or (sampling, rounding) == ("asymmetric", "floor")
        if is_exact and set(scales.values()) <= {2, 4, 8, 16, 32}:
            type = "RESIZE_BILINEAR" if is_linear else "RESIZE_NEAREST_NEIGHBOR"
            height, width = (scales.get(axis, 1) for axis in order[1:3])
            named |= {"height_scale": height, "width_scale": width}
            g.emit(y, type, g.ref(x, order), **named, order=order)
            return
        grows_whole = all(scale > 1 and float(scale).is_integer() for scale in scales.values())
        # PyTorch's sampling differs for a lone pixel.
        if is_linear and (grows_whole or (is_to_size and sampling != "pytorch_half_pixel")):
            new = {axis: _stretch(g, node, axis, scale).new for axis, scale in scales.items()}
            named["size"] = [new.get(axis, x.sizes[axis]) for axis in order[1:3]]
            named["reason"] = "RESIZE_BILINEAR takes no size that is computed"
            g.emit(y, extra.WIDENED["RESIZE_BILINEAR"], g.ref(x, order), **named, order=order)
            return
    require(not is_linear or x.element == TensorProto.FLOAT, "each step would be rounded")
    require(is_to_size or sampling != "half_pixel_symmetric", "its size may not be whole")
    _gather_any_size(g, node, scales)


class Stretch(NamedTuple):
    old: int
    new: int
    scale: Ref


def _stretch(g: GraphWriter, node: Node, axis: int, scale: float) -> Stretch:
    old, new, position = node.x.sizes[axis], node.y.sizes[axis], resized_axes(node).index(axis)
    factor = g.builder.constant(np.array([scale], np.float32))
    if resize_scales(node) is None:
        new = g.numbers(node, "sizes")[position]
        factor = factor if scale else g.add("DIV", _as_float(g, new), _as_float(g, old))
        return Stretch(old, new, factor)
    if not scale and (computed := node.named("scales")):
        factor = g.add("GATHER", g.ref(computed), [position], axis=0)
    if not g.measurer.can_compute(new):
        scaled = g.add("CAST", g.add("MUL", _as_float(g, old), factor), result=INT32)
        g.measurer.note(scaled, [new], are_extents=False)
    return Stretch(old, new, factor)


def _gather_any_size(g: GraphWriter, node: Node, scales: dict[int, float]) -> None:
    """As `_nearest` and `_blend` do, with positions that the run computes."""
    x, y, order = node.x, node.y, g.order(node.x)
    require_same_scale(x, y)
    stretches = {axis: _stretch(g, node, axis, scale) for axis, scale in scales.items()}
    changes = None  # ONNX Runtime copies an image whose size no scale changes
    if resize_scales(node) and all(not scale or 1 < scale < 2 for scale in scales.values()):
        change = sum(abs(new - old) for old, new, _ in stretches.values())
        changes = g.add("GREATER", _as_float(g, change), [0.0], result=BOOL8)
    ref, shape = g.ref(x, order), layout.arranged(x.sizes, order)
    for axis, stretch in stretches.items():
        stored, last = order.index(axis), stretch.old - 1
        shape[stored] = y.sizes[axis]
        targets = g.add("CAST", counting(g, stretch.new), result=FLOAT32)
        positions = _computed_positions(g, _sampling(node), targets, stretch)
        if changes:
            positions = g.add(extra.SELECT_V2, changes, positions, targets, result=FLOAT32)
        if node.get("mode") == "nearest":
            whole = _rounded(g, positions, _rounding(node, scales[axis] or 1))
            if not scales[axis] and not node.get("nearest_mode"):
                shrinks = g.add("LESS", stretch.scale, [1.0], result=BOOL8)
                above = _rounded(g, positions, "ceil")
                whole = g.add(extra.SELECT_V2, shrinks, above, whole, result=FLOAT32)
            ref = g.add("GATHER", ref, _inside(g, whole, last), axis=stored, shape=shape)
            continue
        positions = g.add("MINIMUM", g.add("RELU", positions), _as_float(g, last))
        below = g.add("FLOOR", positions)
        share = g.reshape(g.add("SUB", positions, below), [None, *[1] * (x.rank - 1 - stored)])
        pairs = (below, g.add("SUB", [1.0], share)), (g.add("ADD", below, [1.0]), share)
        terms = [
            g.add("MUL", g.add("GATHER", ref, _inside(g, taken, last), axis=stored), weights)
            for taken, weights in pairs
        ]
        ref = g.add("ADD", *terms, shape=shape)
    g.define(y, ref, order)


def _as_float(g: GraphWriter, number: int) -> Ref:
    if is_fixed(number):
        return g.builder.constant(np.array([number], np.float32))
    return g.add("CAST", g.measurer.tensor([number], (1,)), result=FLOAT32)


def _computed_positions(g: GraphWriter, sampling: str, targets: Ref, stretch: Stretch) -> Ref:
    """What `_positions` gives, in the same float32 steps."""
    old, new, factor = stretch
    if sampling == "align_corners":
        spread = g.add("MUL", targets, _as_float(g, old - 1))
        return g.add("DIV", spread, _as_float(g, maximum(new - 1, 1)))
    if sampling == "asymmetric":
        return g.add("DIV", targets, factor)
    positions = g.add("SUB", g.add("DIV", g.add("ADD", targets, [0.5]), factor), [0.5])
    if sampling == "pytorch_half_pixel":
        return g.add("MUL", positions, _as_float(g, at_least(new, 2)))
    return positions


def _rounded(g: GraphWriter, positions: Ref, rounding: str) -> Ref:
    require(rounding in ROUNDING, f"NNAPI has no resizing with rounding {rounding}")
    if rounding == "ceil":
        return g.add("NEG", g.add("FLOOR", g.add("NEG", positions)))
    below = g.add("FLOOR", positions)
    if rounding == "floor":
        return below
    past_half = g.add("SUB", g.add("SUB", positions, below), [0.5])
    if rounding == "round_prefer_floor":
        is_up = g.add("GREATER", past_half, [TIE_TOLERANCE], result=BOOL8)
    else:
        is_up = g.add("GREATER_EQUAL", past_half, [-TIE_TOLERANCE], result=BOOL8)
    return g.add("SELECT", is_up, g.add("ADD", below, [1.0]), below, result=below.operand.type)


def _inside(g: GraphWriter, whole: Ref, last: int) -> Ref:
    return g.add("MINIMUM", g.add("CAST", g.add("RELU", whole), result=INT32), [last])

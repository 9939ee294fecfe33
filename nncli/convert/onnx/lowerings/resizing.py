"""Resizing images."""

from collections.abc import Callable
from functools import partial

import numpy as np
from onnx import TensorProto

from nncli.convert.importing import Inexpressible, require
from nncli.convert.onnx import layout
from nncli.convert.onnx.graph_writer import GraphWriter, require_standard
from nncli.convert.onnx.lowerings.shaping import pass_through
from nncli.convert.onnx.lowerings.windows import NHWC
from nncli.convert.onnx.registry import Trait, lowers
from nncli.convert.onnx.sizes import aspect_ratio_scale, resize_scales, resized_axes
from nncli.convert.onnx.source import FIX_SIZES, Node
from nncli.model import Array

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
    if x.extents == y.extents:  # ONNX Runtime then copies, even if a scale is a little above 1
        pass_through(g, y, x)
        return
    require_standard(y)
    if any(x.sizes[axis] < 0 for axis in scales):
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
    """The scale of each axis that is resized."""
    x, y, scales = node.x, node.y, resize_scales(node)
    if scales is None and (common := aspect_ratio_scale(node)) is not None:
        scales = dict.fromkeys(resized_axes(node), common)
    elif scales is None:
        if node.required(3).symbolic is None:
            node.require_constant("sizes")
        changed = [axis for axis in resized_axes(node) if x.sizes[axis] != y.sizes[axis]]
        scales = {axis: y.extent(axis) / x.extent(axis) for axis in changed}
    return {axis: scale for axis, scale in scales.items() if scale != 1}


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
    is_image = x.rank == 4 and sources.keys() <= {2, 3} and min(y.sizes[2:]) > 0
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
    """Resizes an image of unknown size. That is exact only if each scale is a power of two."""
    order, sampling = _image_order(node, set(scales)), _sampling(node)
    if node.get("mode") == "linear":
        type, flags, is_exact = "RESIZE_BILINEAR", SAMPLING[sampling], True
    else:
        type, flags, rounding = "RESIZE_NEAREST_NEIGHBOR", {}, _rounding(node, 2)
        is_centred = "half_pixel" in sampling and rounding.startswith("round")
        is_exact = is_centred or (sampling, rounding) == ("asymmetric", "floor")
    if not is_exact or not set(scales.values()) <= {2, 4, 8, 16, 32}:
        raise Inexpressible(f"its positions depend on the image's size; {FIX_SIZES}")
    factors = {"height_scale": scales.get(order[1], 1.0), "width_scale": scales.get(order[2], 1.0)}
    g.emit(node.y, type, g.ref(node.x, order), **factors, **flags, order=order)

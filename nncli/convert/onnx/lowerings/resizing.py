"""Resizing: by NNAPI's operations where they agree, and otherwise along one axis at a time."""

import math
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from nncli.convert.importing import require
from nncli.convert.onnx.graph_writer import GraphWriter, require_standard
from nncli.convert.onnx.lowerings.sampling import cubic_weight, inside, taps_around
from nncli.convert.onnx.lowerings.shaping import pass_through, require_same_scale
from nncli.convert.onnx.lowerings.windows import NHWC
from nncli.convert.onnx.registry import Trait, lowers
from nncli.convert.onnx.sizes import aspect_ratio_scale, resize_scales, resized_axes
from nncli.convert.onnx.source import Malformed, Node
from nncli.model.extents import at_least, exact_quotient, is_fixed, maximum
from nncli.ops import extra
from nncli.rewrite.composing import layout
from nncli.rewrite.composing.terms import Term

SAMPLING = {
    "asymmetric": {},
    "align_corners": {"align_corners": True},
    "half_pixel": {"half_pixel_centers": True},
    "half_pixel_symmetric": {"half_pixel_centers": True},  # the same, at a whole output size
    "pytorch_half_pixel": {"half_pixel_centers": True},  # the same, above one pixel
}
# ONNX Runtime takes a position this near a half as a tie, since its float32 division is inexact.
TIE_TOLERANCE = 1e-6
CROPPING = "tf_crop_and_resize"
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
MOST_SEPARATE_TAPS = 16  # more are gathered at once, and summed


class Stretch(NamedTuple):
    """What becomes of one axis."""

    axis: int
    old: int
    new: int
    scale: Term


@lowers("Resize", "Upsample", traits=Trait.QUANTIZED)
def resize(g: GraphWriter, node: Node) -> None:
    # Each of these concerns only some modes.
    node.ignore("antialias", "cubic_coeff_a", "exclude_outside", "extrapolation_value")
    node.ignore("nearest_mode")
    x, y = node.x, node.y
    require_standard(x)
    mode, sampling, scales = node.get("mode"), _sampling(node), _scales(node)
    is_known = sampling in (*SAMPLING, CROPPING, "tf_half_pixel_for_nn")
    require(
        is_known and mode in ("nearest", "linear", "cubic"),
        f"NNAPI has no {mode} resizing with {sampling} coordinates",
    )
    if sampling == CROPPING:
        scales = {axis: scales.get(axis, 1) for axis in _cropped_axes(node, scales)}
    # ONNX Runtime copies an image of the same size, even if a scale is a little above 1.
    if not scales or (x.extents == y.extents and sampling != CROPPING):
        pass_through(g, y, x)
        return
    require_standard(y)
    stretches = [_stretch(g, node, axis, scale) for axis, scale in scales.items()]
    if not _emit_image(g, node, scales, stretches):
        _emit_by_axes(g, node, scales, stretches)


def _sampling(node: Node) -> str:
    """The coordinate transformation mode. Before opset 11 it was always asymmetric."""
    return str(node.get("coordinate_transformation_mode") or "asymmetric")


def _rounding(node: Node) -> str:
    """Before opset 11 there was no choice, and ONNX Runtime rounds up only to shrink."""
    return str(node.get("nearest_mode") or "floor")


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


def _cropped_axes(node: Node, scales: dict[int, float]) -> list[int]:
    axes, roi = resized_axes(node), node.required(1)
    if roi.extents != (2 * len(axes),):
        raise Malformed(f"its roi is not a start and an end for each of {len(axes)} axes")
    if roi.constant is None:
        return axes
    ranges = zip(axes, roi.constant.reshape(2, -1).T.tolist(), strict=True)
    return [axis for axis, ends in ranges if axis in scales or ends != [0, 1]]


def _stretch(g: GraphWriter, node: Node, axis: int, scale: float) -> Stretch:
    old, new, position = node.x.sizes[axis], node.y.sizes[axis], resized_axes(node).index(axis)
    factor = Term.constant(g, scale, np.float32)
    if resize_scales(node) is None:
        new = new if is_fixed(new) else g.numbers(node, "sizes")[position]
        return Stretch(axis, old, new, factor if scale else Term.number(g, new).floats() / old)
    if not scale and (computed := node.named("scales")):
        factor = g.term(computed).cut(0, position, 1)
    if not g.measurer.can_compute(new):
        g.measurer.note((factor * old).integers().ref, [new], are_extents=False)
    return Stretch(axis, old, new, factor)


def _filters(node: Node, scale: float) -> bool:
    return bool(node.get("antialias")) and node.get("mode") != "nearest" and scale < 1


def _emit_image(
    g: GraphWriter, node: Node, scales: dict[int, float], stretches: list[Stretch]
) -> bool:
    """Adds one of NNAPI's resizings, if one gives the node's result."""
    x, y, mode, sampling = node.x, node.y, node.get("mode"), _sampling(node)
    orders = (NHWC, layout.plain(4)) if x.rank == 4 else ()
    order = next((order for order in orders if scales.keys() <= set(order[1:3])), None)
    if order is None or mode == "cubic" or sampling not in SAMPLING:
        return False
    if _filters(node, min(scales.values())):
        return False
    is_linear = mode == "linear"
    type: Any = "RESIZE_BILINEAR" if is_linear else "RESIZE_NEAREST_NEIGHBOR"
    named: dict[str, Any] = dict(SAMPLING[sampling]) if is_linear else {}
    size = [next((s.new for s in stretches if s.axis == i), x.sizes[i]) for i in order[1:3]]
    if is_fixed(*size, *(stretch.old for stretch in stretches)):
        agrees = all(_is_nnapis(g, node, stretch) for stretch in stretches)
        named |= {"height": size[0], "width": size[1]}
    elif set(scales.values()) <= {2, 4, 8, 16, 32}:
        rounding = _rounding(node)
        is_centred = "half_pixel" in sampling and rounding.startswith("round")
        agrees = is_linear or is_centred or (sampling, rounding) == ("asymmetric", "floor")
        named |= {"height_scale": scales.get(order[1], 1), "width_scale": scales.get(order[2], 1)}
    else:
        grows_whole = all(scale > 1 and float(scale).is_integer() for scale in scales.values())
        # PyTorch's sampling differs for a lone pixel.
        is_to_size = resize_scales(node) is None and sampling != "pytorch_half_pixel"
        agrees = is_linear and (grows_whole or is_to_size)
        type = extra.WIDENED["RESIZE_BILINEAR"]
        named |= {"size": size, "reason": "RESIZE_BILINEAR takes no size that is computed"}
    if agrees:
        g.emit(y, type, g.ref(x, order), **named, order=order)
    return agrees


def _is_nnapis(g: GraphWriter, node: Node, stretch: Stretch) -> bool:
    """Whether NNAPI samples an axis of fixed sizes as the node does."""
    _, old, new, scale = stretch
    if node.get("mode") == "linear":
        is_lone = _sampling(node) == "pytorch_half_pixel" and new == 1
        return bool(np.float32(new / old) == scale.array) and not is_lone
    sources = inside(_nearest(node, _positions(g, node, stretch), scale), old).array
    step = np.float32(old) / np.float32(new)
    return sources is not None and np.array_equal(
        sources, np.floor(np.arange(new, dtype=np.float32) * step)
    )


def _emit_by_axes(
    g: GraphWriter, node: Node, scales: dict[int, float], stretches: list[Stretch]
) -> None:
    order, is_nearest = g.order(node.x), node.get("mode") == "nearest"
    require_same_scale(node.x, node.y)
    x = (g.term if is_nearest else g.real)(node.x, order)
    change, outside = sum(abs(new - old) for _, old, new, _ in stretches), []
    may_copy = resize_scales(node) and all(not n or 1 < n < 2 for n in scales.values())

    def urgency(stretch: Stretch) -> int:
        """An inner axis has the slowest gathers, so its turn is when the tensor is smallest."""
        return order.index(stretch.axis) * (-1 if scales[stretch.axis] > 1 else 1)

    for stretch in sorted(stretches, key=urgency):
        stored, positions = order.index(stretch.axis), _positions(g, node, stretch)
        if _sampling(node) == CROPPING:
            outside.append(((positions < 0) | (positions > stretch.old - 1)).along(stored, x.rank))
        elif may_copy and not is_fixed(change):  # as ONNX Runtime does, if no size changes
            positions = _unless_kept(positions, change)
        if node.get("antialias") and scales[stretch.axis] < 2:  # then it copies each such axis
            positions = _unless_kept(positions, abs(stretch.new - stretch.old))
        if is_nearest:
            x = x.take(inside(_nearest(node, positions, stretch.scale), stretch.old), stored)
        elif _filters(node, scales[stretch.axis]):
            x = _filtered(node, x, stored, positions, stretch)
        else:
            x = _interpolated(node, x, stored, positions)
    for is_outside in outside:
        require(x.dtype.kind == "f", "it extrapolates integers")
        x = Term.constant(g, node.get("extrapolation_value"), x.dtype).where(is_outside, x)
    g.emit_term(node.y, x, order)


def _unless_kept(positions: Term, change: int) -> Term:
    own = Term.counting(positions.g, positions.dims[0]).floats()
    return positions.where(Term.number(positions.g, change) > 0, own)


def _positions(g: GraphWriter, node: Node, stretch: Stretch) -> Term:
    """Where in the input each output position lies, in ONNX Runtime's float32 steps."""
    (axis, old, new, scale), sampling = stretch, _sampling(node)
    targets = Term.counting(g, new).floats()
    if sampling == "asymmetric":
        return targets / scale
    if sampling == "align_corners":
        return targets * (old - 1) / maximum(new - 1, 1)
    if sampling == "tf_half_pixel_for_nn":
        return targets.where(scale.apply("EQUAL", 1), (targets + 0.5) / scale)
    if sampling == CROPPING:
        axes, roi = resized_axes(node), g.real(node.required(1))
        start, end = (roi.cut(0, axes.index(axis) + first, 1) for first in (0, len(axes)))
        spread = start * (old - 1) + targets * (end - start) * (old - 1) / maximum(new - 1, 1)
        return spread.where(Term.number(g, new) > 1, (start + end) * 0.5 * (old - 1))
    if sampling == "half_pixel_symmetric":  # which ONNX Runtime finishes in float64
        offset = (1 - Term.number(g, new).floats() / (scale * old)) * 0.5 * old
        return (offset + (targets.floats(precise=True) + 0.5) / scale - 0.5).floats()
    positions = (targets + 0.5) / scale - 0.5
    return positions * at_least(new, 2) if sampling == "pytorch_half_pixel" else positions


def _nearest(node: Node, positions: Term, scale: Term) -> Term:
    rounding = _rounding(node)
    require(rounding in ROUNDINGS, f"NNAPI has no resizing with rounding {rounding}")
    below, above = positions.apply("FLOOR"), -(-positions).apply("FLOOR")
    if not node.get("nearest_mode"):
        return above.where(scale < 1, below)
    past_half = positions - below - 0.5
    if rounding == "round_prefer_floor":
        return above.where(past_half > TIE_TOLERANCE, below)
    if rounding == "round_prefer_ceil":
        return below.where(past_half < -TIE_TOLERANCE, above)
    return above if rounding == "ceil" else below


def _counted(node: Node, whole: Term, weights: Term, extent: int) -> Term:
    """The weights of taps, without those that `exclude_outside` leaves out."""
    if not node.get("exclude_outside"):
        return weights
    return weights * (whole + 1).apply("MINIMUM", -whole + extent).clip(0, 1)


def _blended(x: Term, axis: int, taps: list[tuple[Term, Term]]) -> Term:
    extent = x.dims[axis]
    parts = (x.take(inside(at, extent), axis) * weight.along(axis, x.rank) for at, weight in taps)
    return reduce(Term.__add__, parts)


def _interpolated(node: Node, x: Term, axis: int, positions: Term) -> Term:
    extent = x.dims[axis]
    if node.get("mode") == "linear":
        return _blended(x, axis, taps_around(positions.clip(0, extent - 1), None))
    taps = taps_around(positions, node.get("cubic_coeff_a", -0.75))
    if node.get("exclude_outside"):
        taps = [(whole, _counted(node, whole, weight, extent)) for whole, weight in taps]
        total = reduce(add, (weight for _, weight in taps))
        taps = [(whole, weight / total) for whole, weight in taps]
    return _blended(x, axis, taps)


def _filtered(node: Node, x: Term, axis: int, positions: Term, stretch: Stretch) -> Term:
    """Antialiasing: the kernel is as much wider as the axis shrinks."""
    g, extent, is_linear = x.g, x.dims[axis], node.get("mode") == "linear"
    scale, radius = stretch.scale.apply("MINIMUM", 1), 1 if is_linear else 2
    reach = radius / scale
    if reach.array is None:  # in integers, so that a library can tell how many at most
        count = 2 * radius * maximum(extent, stretch.new) // maximum(stretch.new, 1) + 1
    else:
        count = math.ceil(2 * reach.array.item())
    whole = (positions - reach).apply("FLOOR") + (Term.counting(g, count) + 1).floats().along(0, 2)
    distance = abs(whole - positions) * scale
    if is_linear:
        weights = (1 - distance).apply("MAXIMUM", 0)
    else:
        weights = cubic_weight(distance, node.get("cubic_coeff_a"))
    weights = _counted(node, whole, weights, extent)
    weights = weights / weights.sum(0)
    if is_fixed(count) and count <= MOST_SEPARATE_TAPS:
        rows = (
            [t.cut(0, i, 1).reshape(*positions.dims) for t in (whole, weights)]
            for i in range(count)
        )
        return _blended(x, axis, [(at, weight) for at, weight in rows])
    before, after = x.dims[:axis], x.dims[axis + 1 :]
    lines = x.reshape(math.prod(before), extent, math.prod(after)).take(inside(whole, extent), 1)
    return (lines * weights.along(1, 4)).sum(1).reshape(*before, *positions.dims, *after)

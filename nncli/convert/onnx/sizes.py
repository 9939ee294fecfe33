"""Result shapes that onnx's own inference gets wrong, or leaves open.

Where the standard has changed or says nothing, these follow ONNX Runtime. Each function takes a
node whose attributes onnx has accepted. It returns the extents of the node's first result, with
None for each that only the run will tell, or None to keep what onnx inferred.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nncli import limits
from nncli.convert.onnx.source import Malformed, Node, is_symbol
from nncli.model import Dims, format_shape
from nncli.ops.numerics.quantization import INT32_MAX, round_half_away

Extents = Sequence[int | None] | None


def _reshaped(node: Node) -> Extents:
    """Follows symbols through a Reshape, which onnx does only for whole graphs."""
    x, shape = node.x, node.optional(1)
    if shape is None:
        return None
    target = shape.symbolic if shape.constant is None else shape.constant
    if target is None and shape.is_static and shape.size <= limits.RANK:
        return [None] * shape.size
    if target is None or x.extents is None or target.ndim != 1:
        return None
    given: list[int] = target.tolist()
    if not node.get("allowzero"):
        given = [extent or x.extents[x.axis(axis)] for axis, extent in enumerate(given)]
    if given.count(-1) > 1 or any(extent < -1 and not is_symbol(extent) for extent in given):
        raise Malformed("its target shape has negative extents")
    if x.is_static and min(given, default=0) >= 0 and math.prod(given) != x.size:
        raise Malformed(f"it reshapes {format_shape(x.dims)} to {format_shape(given)}")
    others = [extent for extent in given if extent != -1]
    return [_quotient(x.extents, others) if extent == -1 else extent for extent in given]


def _quotient(whole: Dims, parts: list[int]) -> int | None:
    """The product of `whole` over that of `parts`, if it is a number or a single symbol."""
    left = [extent for extent in whole if extent < 0]
    for symbol in (extent for extent in parts if extent < 0):
        if symbol not in left:
            return None
        left.remove(symbol)
    above, below = (math.prod(n for n in extents if n >= 0) for extents in (whole, parts))
    if not left:
        return above // below if below and above % below == 0 else None
    return left[0] if len(left) == 1 and above == below else None


def _squeezed(node: Node) -> Extents:
    """Corrects onnx's shape for Squeeze, which assumes sorted axes before opset 11."""
    if node.opsets[""] >= 11 or not (listed := node.get("axes")):
        return None
    axes = {node.x.axis(axis) for axis in listed}
    return [extent for axis, extent in enumerate(node.x.sizes) if axis not in axes]


def resize_scales(node: Node) -> dict[int, float] | None:
    """The float32 scale of each listed axis of a Resize or Upsample; None if it gives sizes."""
    sizes = node.optional(3)
    if sizes is not None and sizes.extents != (0,):
        return None
    return _by_axis(node, "scales", node.get("scales"))


def aspect_ratio_scale(node: Node) -> float | None:
    """The one scale of all the listed axes, for a Resize to sizes that keeps the aspect ratio."""
    policy = node.get("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return None
    sizes = _by_axis(node, "sizes", node.get("sizes"))
    with np.errstate(all="ignore"):
        scales = [np.float32(n) / np.float32(node.x.extent(axis)) for axis, n in sizes.items()]
    return float(min(scales) if policy == "not_larger" else max(scales))


def resized_axes(node: Node) -> list[int]:
    return [node.x.axis(axis) for axis in node.get("axes") or range(node.x.rank)]


def _by_axis(node: Node, name: str, numbers: object) -> dict[int, float]:
    axes = resized_axes(node)
    if not isinstance(numbers, list) or np.shape(numbers) != (len(axes),):
        raise Malformed(f"it has {len(axes)} axes to resize, but {name} is {numbers!s:.60}")
    return dict(zip(axes, numbers, strict=True))


def _resized(node: Node) -> Extents:
    """Corrects onnx's shape for Resize, which scales in float64, so that 10 × 0.7 gives 6."""
    extents: list[int | None] = list(node.x.sizes)

    def scale_axis(axis: int, scale: float, rounding: Callable[[np.float32], object]) -> None:
        if scale != 1 and node.x.sizes[axis] < 0:
            extents[axis] = None
        elif scale != 1:
            with np.errstate(all="ignore"):
                size = np.float32(node.x.sizes[axis]) * np.float32(scale)
            if not 0 <= size <= INT32_MAX:
                raise Malformed(f"it scales {node.x.sizes[axis]} by {scale:g}")
            extents[axis] = int(np.asarray(rounding(size)))

    if (scales := resize_scales(node)) is not None:
        for axis, scale in scales.items():
            scale_axis(axis, scale, np.floor)
    elif (common := aspect_ratio_scale(node)) is not None:
        for axis in resized_axes(node):
            scale_axis(axis, common, round_half_away)
    else:
        symbolic = node.required(3).symbolic
        sizes = node.get("sizes") if symbolic is None else symbolic.tolist()
        for axis, size in _by_axis(node, "sizes", sizes).items():
            if size < 0 and not is_symbol(size):
                raise Malformed(f"it resizes to {size}")
            extents[axis] = int(size)
    return extents


def per_axis(node: Node, name: str, default: int, times: int = 1) -> list[int]:
    """An attribute that has `times` numbers for each spatial axis, none below the default."""
    count = (node.x.rank - 2) * times
    values: list[int] = node.get(name) or [default] * count
    if len(values) != count or min(values, default=default) < default:
        raise Malformed(f"{name} is {values}, but must be {count} numbers of at least {default}")
    return values


def explicit_pads(node: Node) -> list[tuple[int, int]]:
    """Before and after, for each spatial axis. `auto_pad` overrides them."""
    pads = per_axis(node, "pads", 0, times=2)
    if node.get("auto_pad") != "NOTSET":
        pads = [0] * len(pads)
    return list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))


def window_spans(node: Node, taps: Sequence[int]) -> list[int]:
    dilations = per_axis(node, "dilations", 1)
    if len(taps) != len(dilations):
        raise Malformed(f"its window has {len(taps)} axes, but its input {len(dilations)}")
    return [(n - 1) * dilation + 1 for n, dilation in zip(taps, dilations, strict=True)]


def _pooled(node: Node) -> Extents:
    """With `ceil_mode`, a window that starts in the end padding is dropped.

    The standard says so only from opset 22, but engines always have.
    """
    if not node.get("ceil_mode"):
        return None
    spans, strides = window_spans(node, node.get("kernel_shape")), per_axis(node, "strides", 1)
    extents: list[int | None] = list(node.x.sizes[:2])
    for extent, span, stride, (before, after) in zip(
        node.x.sizes[2:], spans, strides, explicit_pads(node), strict=True
    ):
        count = -((span - before - extent - after) // stride) + 1
        if node.get("auto_pad").startswith("SAME"):
            count = -(-extent // stride)
        elif (count - 1) * stride >= before + extent:
            count -= 1
        extents.append(None if extent < 0 or count < 0 else count)
    return extents


def uncropped_extents(node: Node) -> list[int]:
    """The spatial extents of a ConvTranspose's result, before its padding is cut off."""
    spans = window_spans(node, [node.required(1).extent(i) for i in range(2, node.x.rank)])
    strides, extras = per_axis(node, "strides", 1), per_axis(node, "output_padding", 0)
    return [
        (node.x.extent(axis) - 1) * stride + span + extra
        for axis, (span, stride, extra) in enumerate(zip(spans, strides, extras, strict=True), 2)
    ]


def _transposed(node: Node) -> Extents:
    """Corrects onnx's shape for a SAME ConvTranspose, which wrongly adds `output_padding`."""
    x, weights, wanted = node.x, node.required(1), node.get("output_shape")
    if not wanted and not node.get("auto_pad").startswith("SAME"):
        return None
    channels = weights.sizes[weights.axis(1)]
    leading = [x.sizes[0], None if channels < 0 else channels * node.get("group")]
    if wanted:
        if len(wanted) < x.rank - 2 or min(wanted) < 0:
            raise Malformed(f"output_shape is {wanted}")
        return [*leading, *wanted[2 - x.rank :]]
    if min(*x.sizes[2:], *weights.sizes[2:], 0) < 0:
        return [*leading, *[None] * (x.rank - 2)]
    # ONNX Runtime only ever crops, so a filter that is shorter than the stride gives less.
    parts = zip(x.sizes[2:], per_axis(node, "strides", 1), uncropped_extents(node), strict=True)
    return [*leading, *(min(extent * stride, full) for extent, stride, full in parts)]


SHAPE_RULES: dict[str, Callable[[Node], Extents]] = {
    "AveragePool": _pooled,
    "ConvTranspose": _transposed,
    "LpPool": _pooled,
    "MaxPool": _pooled,
    "Reshape": _reshaped,
    "Resize": _resized,
    "Squeeze": _squeezed,
    "Upsample": _resized,
}

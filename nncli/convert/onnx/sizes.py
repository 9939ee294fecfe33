"""Result shapes that onnx's own inference gets wrong, or leaves open.

Where the standard has changed or says nothing, these follow ONNX Runtime. Each function takes a
node whose attributes onnx has accepted. It returns the extents of the node's result, with None
for each that has no formula, or None to keep what onnx inferred.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nncli.convert.importing import Inexpressible
from nncli.convert.onnx.source import Malformed, Node, OnnxValue
from nncli.model import format_shape
from nncli.model.extents import bounds, exact_quotient, is_fixed, maximum, minimum
from nncli.ops.families.resize import LONGEST_SCALE
from nncli.ops.families.slicing import Stretch
from nncli.ops.numerics.quantization import INT32_MAX, round_half_away
from nncli.rewrite.composing.symbols import erased

Extents = Sequence[int | None] | None


def _is_size(number: int | None) -> bool:
    return number is not None and bounds(number).low >= 0


def _reshaped(node: Node) -> Extents:
    """A formula that comes to 0 is an extent of 0, which is what exporters mean by it."""
    x, shape = node.x, node.optional(1)
    if shape is None or shape.rank != 1:
        return None
    given = node.formulas("shape")
    if not node.get("allowzero"):
        given = [x.sizes[x.axis(axis)] if n == 0 else n for axis, n in enumerate(given)]
    if given.count(-1) > 1 or any(n is not None and n < -1 for n in erased(given)):
        raise Malformed("its target shape has negative extents")
    others = [extent for extent in given if extent != -1]
    rest = None
    if x.extents is not None and all(map(_is_size, others)):
        size, known = math.prod(x.extents), math.prod(others)
        if len(others) == len(given) and is_fixed(size, known) and size != known:
            raise Malformed(f"it reshapes {format_shape(x.shape)} to {format_shape(erased(given))}")
        rest = exact_quotient(size, known)
    return [rest if n == -1 else n if _is_size(n) else None for n in given]


def _flattened(node: Node) -> Extents:
    axis, extents = node.get("axis"), node.x.sizes
    return math.prod(extents[:axis]), math.prod(extents[axis:])


def _concatenated(node: Node) -> Extents:
    along = node.x.axis(node.get("axis", 1))
    columns = zip(*(value.sizes for value in node.given), strict=True)
    # The others must be equal. A model's latest is the likeliest to match what follows.
    return [
        sum(extents) if axis == along else next(filter(is_fixed, extents), extents[-1])
        for axis, extents in enumerate(columns)
    ]


def slice_bounds(node: Node, starts: list[Any], ends: list[Any]) -> dict[int, tuple[Any, Any, int]]:
    """The start, end and step along each axis that a Slice lists."""
    axes = node.integers("axes") or range(len(starts))
    steps = node.integers("steps") or [1] * len(starts)
    if {len(ends), len(axes), len(steps)} != {len(starts)} or 0 in steps:
        raise Malformed("its starts, ends, axes and steps do not make slices")
    return dict(zip(map(node.x.axis, axes), zip(starts, ends, steps, strict=True), strict=True))


def stretch(extent: int, start: int, end: int, step: int) -> Stretch:
    if step < 0:  # ONNX clamps a start before the first element to it; Python takes nothing
        start = maximum(start, -extent)
    return Stretch.of_slice(extent, start, end, step)


def stretches(node: Node) -> dict[int, Stretch]:
    """For a Slice with constant bounds."""
    listed = slice_bounds(node, node.integers("starts"), node.integers("ends"))
    return {axis: stretch(node.x.sizes[axis], *each) for axis, each in listed.items()}


def _sliced(node: Node) -> Extents:
    extents: list[int | None] = list(node.x.sizes)
    if node.y.is_static:
        return None
    for axis, each in slice_bounds(node, node.formulas("starts"), node.formulas("ends")).items():
        extents[axis] = None if None in each else stretch(node.x.sizes[axis], *each).length
    return extents


def split_sizes(node: Node, listed: list[Any]) -> list[Any]:
    count, extent = len(node.outputs), node.x.sizes[node.x.axis(node.get("axis"))]
    if listed and len(listed) != count:
        raise Malformed(f"it has {len(listed)} sizes for {count} parts")
    if listed or not node.get("num_outputs"):
        return listed or [extent // count] * count
    each = (extent + count - 1) // count
    return [*[each] * (count - 1), extent - each * (count - 1)]


def pad_widths(node: Node, pads: list[Any]) -> list[tuple[Any, Any]]:
    """Before and after, for each axis."""
    x = node.x
    axes = [x.axis(axis) for axis in node.integers("axes") or range(x.rank)]
    if len(pads) != 2 * len(axes):
        raise Malformed(f"pads is {pads!s:.60}, but it has {len(axes)} axes to pad")
    widths = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    return [widths.get(axis, (0, 0)) for axis in range(x.rank)]


def _padded(node: Node) -> Extents:
    if node.y.is_static or node.opsets[""] < 2:
        return None
    pairs = zip(node.x.sizes, pad_widths(node, node.formulas("pads")), strict=True)
    return [None if None in widths else extent + sum(widths) for extent, widths in pairs]


def _tiled(node: Node) -> Extents:
    if node.y.is_static or len(repeats := node.formulas("repeats")) != node.x.rank:
        return None
    pairs = zip(node.x.sizes, repeats, strict=True)
    return [None if times is None else extent * times for extent, times in pairs]


def whole_number(value: OnnxValue) -> int | None:
    """A single number or formula, if it is known and whole."""
    known = value.symbolic if value.constant is None else value.constant
    number = None if known is None or known.size != 1 else known.item()
    if isinstance(number, float):
        return int(number) if number.is_integer() else None
    return number


def range_length(node: Node) -> int | None:
    start, limit, delta = map(whole_number, node.given)
    if start is None or limit is None or not delta or not is_fixed(delta):
        return None
    return maximum(-((start - limit) // delta), 0)


def _ranked(node: Node) -> Extents:
    k = node.named("K")
    if k is None:
        return None
    axis, extents = node.x.axis(node.get("axis")), node.x.sizes
    return (*extents[:axis], whole_number(k), *extents[axis + 1 :])


def _squeezed(node: Node) -> Extents:
    """Corrects onnx's shape for Squeeze, which assumes sorted axes before opset 11."""
    if node.opsets[""] >= 11 or not (listed := node.get("axes")):
        return None
    axes = {node.x.axis(axis) for axis in listed}
    return [extent for axis, extent in enumerate(node.x.sizes) if axis not in axes]


def resize_scales(node: Node) -> dict[int, float | None] | None:
    """The float32 scale of each listed axis of a Resize or Upsample, or None if it is computed.

    None if the node gives sizes.
    """
    sizes = node.optional(3)
    if sizes is not None and sizes.extents != (0,):
        return None
    if (scales := node.named("scales")) is not None and scales.constant is None:
        return by_axis(node, "scales", list(erased(node.formulas("scales"))))
    return by_axis(node, "scales", node.get("scales"))


def aspect_ratio_scale(node: Node) -> float | None:
    """The one scale of all the listed axes, for a Resize to sizes that keeps the aspect ratio."""
    policy = node.get("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return None
    sizes = by_axis(node, "sizes", node.get("sizes"))
    with np.errstate(all="ignore"):
        scales = [np.float32(n) / np.float32(node.x.extent(axis)) for axis, n in sizes.items()]
    return float(min(scales) if policy == "not_larger" else max(scales))


def resized_axes(node: Node) -> list[int]:
    return [node.x.axis(axis) for axis in node.get("axes") or range(node.x.rank)]


def by_axis(node: Node, name: str, numbers: object) -> dict[int, Any]:
    axes = resized_axes(node)
    if not isinstance(numbers, list) or np.shape(numbers) != (len(axes),):
        raise Malformed(f"it has {len(axes)} axes to resize, but {name} is {numbers!s:.60}")
    return dict(zip(axes, numbers, strict=True))


def scaled_exactly(extent: int, scale: float) -> int | None:
    """The formula for an open extent, if the scale is so short that float32 holds the product."""
    if not 0 < scale <= INT32_MAX:
        raise Malformed(f"it scales by {scale:g}")
    times, divisor = float(scale).as_integer_ratio()
    return extent * times // divisor if max(times, divisor) <= LONGEST_SCALE else None


def _resized(node: Node) -> Extents:
    """Corrects onnx's shape for Resize, which scales in float64, so that 10 × 0.7 gives 6."""
    extents: list[int | None] = list(node.x.sizes)

    def scale_axis(
        axis: int, scale: float | None, rounding: Callable[[np.float32], object]
    ) -> None:
        if scale is None:
            extents[axis] = None
        elif scale != 1 and not is_fixed(node.x.sizes[axis]):
            extents[axis] = scaled_exactly(node.x.sizes[axis], scale)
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
        for axis, size in by_axis(node, "sizes", node.formulas("sizes")).items():
            extents[axis] = size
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


def _positions(node: Node, taps: Sequence[int]) -> list[int | None]:
    """With `ceil_mode`, a window that starts in the end padding is dropped.

    The standard says so only from opset 22, but engines always have.
    """
    spans, strides = window_spans(node, taps), per_axis(node, "strides", 1)
    extents: list[int | None] = []
    for extent, span, stride, (before, after) in zip(
        node.x.sizes[2:], spans, strides, explicit_pads(node), strict=True
    ):
        count = (before + extent + after - span) // stride + 1
        if node.get("auto_pad").startswith("SAME"):
            count = (extent + stride - 1) // stride
        elif node.get("ceil_mode"):
            count = (before + extent + after + overhang(span, stride, after) - span) // stride + 1
        extents.append(None if bounds(count).high < 0 else count)
    return extents


def overhang(span: int, stride: int, after: int) -> int:
    """The end padding to add in place of `ceil_mode`, for an image of any size."""
    return min(stride - 1, span - 1 - after)


def _pooled(node: Node) -> Extents:
    if node.y.is_static and not node.get("ceil_mode"):
        return None
    return [*node.x.sizes[:2], *_positions(node, node.get("kernel_shape"))]


def _convolved(node: Node) -> Extents:
    if node.y.is_static:
        return None
    weights = node.required(3 if node.op == "QLinearConv" else 1)
    return [node.x.sizes[0], weights.extent(0), *_positions(node, weights.dims[2:])]


def uncropped_extents(node: Node) -> list[int]:
    """The spatial extents of a ConvTranspose's result, before its padding is cut off."""
    spans = window_spans(node, [node.required(1).extent(i) for i in range(2, node.x.rank)])
    strides, extras = per_axis(node, "strides", 1), per_axis(node, "output_padding", 0)
    return [
        (node.x.sizes[axis] - 1) * stride + span + extra
        for axis, (span, stride, extra) in enumerate(zip(spans, strides, extras, strict=True), 2)
    ]


def _transposed(node: Node) -> Extents:
    """Corrects onnx's shape for a SAME ConvTranspose, which wrongly adds `output_padding`."""
    x, weights, wanted = node.x, node.required(1), node.get("output_shape")
    is_explicit = not wanted and not node.get("auto_pad").startswith("SAME")
    if is_explicit and node.y.is_static:
        return None
    channels = weights.sizes[weights.axis(1)]
    leading = [x.sizes[0], channels * node.get("group")]
    if wanted:
        if len(wanted) < x.rank - 2 or min(wanted) < 0:
            raise Malformed(f"output_shape is {wanted}")
        return [*leading, *wanted[2 - x.rank :]]
    if not is_fixed(*weights.sizes[2:]):
        return [*leading, *[None] * (x.rank - 2)]
    if is_explicit:
        pairs = zip(uncropped_extents(node), explicit_pads(node), strict=True)
        return [*leading, *(full - sum(pads) for full, pads in pairs)]
    # ONNX Runtime only ever crops, so a filter that is shorter than the stride gives less.
    parts = zip(x.sizes[2:], per_axis(node, "strides", 1), uncropped_extents(node), strict=True)
    return [*leading, *(minimum(extent * stride, full) for extent, stride, full in parts)]


def _count(node: Node, name: str) -> int | None:
    """A positive number or a formula, or None if the input is left out."""
    if (value := node.named(name)) is None:
        return None
    if (number := whole_number(value)) is None:
        raise Inexpressible(f"{name} is not known until run time")
    if bounds(number).high < 1:
        raise Malformed(f"{name} is {number}")
    return number


def dft_lengths(node: Node) -> tuple[int, int, int]:
    """The axis of a DFT, the length of its signal, and that of its result."""
    x, is_half, is_inverse = node.x, node.get("onesided"), node.get("inverse")
    listed = np.ravel(node.get("axis", 1 if node.opsets[""] < 20 else -2)).tolist()
    if len(listed) != 1 or (axis := x.axis(listed[0])) == x.rank - 1:
        raise Malformed(f"axis is {listed!s:.40}")
    length = _count(node, "dft_length")
    if length is None:
        length = 2 * (x.sizes[axis] - 1) if is_half and is_inverse else x.sizes[axis]
    return axis, length, length // 2 + 1 if is_half and not is_inverse else length


def _transformed(node: Node) -> Extents:
    (axis, _, kept), extents = dft_lengths(node), node.x.sizes
    parts = 1 if node.get("onesided") and node.get("inverse") else 2
    return (*extents[:axis], kept, *extents[axis + 1 : -1], parts)


def stft_frames(node: Node) -> tuple[int, int, int, int]:
    """The number of an STFT's frames, their length, their step, and the bins of each."""
    x, window, step = node.x, node.optional(2), _count(node, "frame_step")
    lengths = [*(window.sizes if window else ()), *filter(None, [_count(node, "frame_length")])]
    if x.rank not in (2, 3) or step is None or (window and window.rank != 1):
        raise Malformed("it needs a batch of signals, a step, and a vector as its window")
    if len(set(filter(is_fixed, lengths))) > 1:
        raise Malformed("its window and its frames differ in length")
    length = lengths[-1] if lengths else x.sizes[1]
    count = (x.sizes[1] - length) // int(step) + 1
    return count, length, step, length // 2 + 1 if node.get("onesided") else length


def _framed(node: Node) -> Extents:
    count, _, _, bins = stft_frames(node)
    return node.x.sizes[0], count, bins, 2


def _gridded(node: Node) -> Extents:
    sizes = node.formulas("size")[2:]
    return node.x.sizes[node.x.axis(0)], *sizes, len(sizes)


def _unfolded(node: Node) -> Extents:
    if node.x.rank != 3 or (taps := math.prod(node.integers("block_shape"))) < 1:
        return None
    return node.x.sizes[0], node.x.sizes[1] // taps, *node.formulas("image_shape")


def _one_hot(node: Node) -> Extents:
    extents: list[int | None] = list(node.x.sizes)
    extents.insert(node.y.axis(node.get("axis")), whole_number(node.required(1)))
    return None if node.y.is_static else extents


SHAPE_RULES: dict[str, Callable[[Node], Extents]] = {
    **dict.fromkeys(
        ("BlackmanWindow", "HammingWindow", "HannWindow"), lambda node: [whole_number(node.x)]
    ),
    "AffineGrid": _gridded,
    "AveragePool": _pooled,
    "Col2Im": _unfolded,
    "Concat": _concatenated,
    "ConstantOfShape": lambda node: node.formulas("input"),
    "Conv": _convolved,
    "ConvInteger": _convolved,
    "ConvTranspose": _transposed,
    "DFT": _transformed,
    "Flatten": _flattened,
    "LpPool": _pooled,
    "MaxPool": _pooled,
    "OneHot": _one_hot,
    "Pad": _padded,
    "QLinearConv": _convolved,
    "Range": lambda node: None if node.y.is_static else [range_length(node)],
    "Reshape": _reshaped,
    "Resize": _resized,
    "STFT": _framed,
    "Slice": _sliced,
    "Squeeze": _squeezed,
    "Tile": _tiled,
    "TopK": _ranked,
    "Upsample": _resized,
}

"""Windows that NNAPI's operations lack: over volumes, with dilations, or transposed in groups.

Images here have their channels last, and filters are [outputs, taps..., inputs of a group].
"""

import math
from functools import reduce
from typing import Any

import numpy as np

from nncli.convert.importing import window_cuts
from nncli.convert.onnx.lowerings.terms import Term, concatenated
from nncli.convert.onnx.lowerings.windows import Pads, Window, named_pair
from nncli.convert.onnx.source import Malformed
from nncli.model.extents import is_fixed, maximum


def _stops(extent: int, span: int, stride: int) -> int:
    """How often a window fits. RESHAPE would have to allow for a formula that can be −1."""
    return maximum(extent - span + stride, 0) // stride


def _under_taps(x: Term, axis: int, span: int, stride: int, dilation: int) -> list[Term]:
    """What each tap of a window meets, as it moves along an axis."""
    count = _stops(x.dims[axis], span, stride)
    if is_fixed(count) and count < 1:
        raise Malformed("its window is larger than its input")
    if (span, stride) == (1, 1):
        return [x]
    return [x.sliced(axis, cut, count) for cut in window_cuts(span, stride, dilation)]


def pooled(x: Term, window: Window, type: str, padding: float) -> Term:
    """Combines the elements of each window with an operation, along one axis at a time."""
    for axis, (span, stride, dilation, pads) in enumerate(zip(*window[:4], strict=True), 1):
        parts = _under_taps(x.pad({axis: pads}, padding), axis, span, stride, dilation)
        x = reduce(lambda a, b: a.apply(type, b), parts)
    return x


def convolved(x: Term, filter: Term, window: Window, groups: int) -> Term:
    """A convolution over any number of axes, without a bias."""
    if x.rank == 3:
        x, filter = (t.reshape(t.dims[0], 1, *t.dims[1:]) for t in (x, filter))
        flat = Window(
            [1, *window.spans], [1, *window.strides], [1, *window.dilations], [(0, 0), *window.pads]
        )
        y = convolved(x, filter, flat, groups)
        return y.reshape(y.dims[0], *y.dims[2:])
    if x.rank == 4:
        return _of_image(x, filter, window, groups)
    # The first axis joins the batch, and the planes under its taps lie side by side as channels.
    span, stride, dilation = (each[0] for each in window[:3])
    planes = _under_taps(x.pad({1: window.pads[0]}), 1, span, stride, dilation)
    (batch, depth, *_), (units, taps, *others, inputs) = planes[0].dims, filter.dims
    rest = Window(window.spans[1:], window.strides[1:], window.dilations[1:], window.pads[1:])
    if groups == 1:
        planes = [concatenated(planes, x.rank - 1)]
        order = (0, *range(2, x.rank - 1), 1, x.rank - 1)
        filters = [filter.transpose(*order).reshape(units, *others, taps * inputs)]
    else:  # that would mix the groups
        filters = [filter.cut(1, tap, 1).reshape(units, *others, inputs) for tap in range(taps)]
    images = (plane.reshape(batch * depth, *plane.dims[2:]) for plane in planes)
    y = reduce(
        Term.__add__, (convolved(*pair, rest, groups) for pair in zip(images, filters, strict=True))
    )
    return y.reshape(batch, depth, *y.dims[1:])


def _of_image(x: Term, filter: Term, window: Window, groups: int) -> Term:
    units, *_, inputs = filter.dims
    if groups > 1 and inputs > 1 and max(window.dilations) > 1:  # GROUPED_CONV_2D has none
        each = units // groups
        parts = [
            (x.cut(3, i * inputs, inputs), filter.cut(0, i * each, each)) for i in range(groups)
        ]
        return concatenated([_of_image(*part, window, 1) for part in parts], 3)
    pairs = zip(window.pads, window.spans, strict=True)
    if not window.has_fixed_pads or any(max(pads) >= span for pads, span in pairs):
        x, window = x.pad(dict(enumerate(window.pads, 1))), window._replace(pads=[(0, 0)] * 2)
    sweeps = zip(x.dims[1:3], window.pads, window.spans, window.strides, strict=True)
    sizes = [_stops(extent + sum(pads), span, stride) for extent, pads, span, stride in sweeps]
    type, named = "CONV_2D", dict[str, Any](named_pair("dilation", window.dilations))
    if groups > 1 and inputs == 1:
        type, filter = "DEPTHWISE_CONV_2D", filter.transpose(3, 1, 2, 0)
        named["depth_multiplier"] = units // groups
    elif groups > 1:
        type, named = "GROUPED_CONV_2D", {"groups": groups}
    bias = Term.constant(x.g, np.zeros(units), x.dtype)
    return x.then(type, (x.dims[0], *sizes, units), filter, bias, **window.arguments(), **named)


def transposed(x: Term, filter: Term, window: Window, groups: int) -> Term:
    """A transposed convolution, whose pads crop.

    One convolution gives each phase of the strides channels of its own, which are then interleaved.
    """
    units, spans, dilations = filter.dims[0], [], []
    filter = filter.reshape(groups, units // groups, *filter.dims[1:])
    for axis, (span, stride, dilation) in enumerate(zip(*window[:3], strict=True), 2):
        # The tap that gives each phase from each pixel; the one past the last is 0.
        taps, spread = filter.dims[axis], dilation if stride == 1 else 1
        reach = np.arange(0, span, stride * spread)[::-1] + np.arange(stride)[:, None]
        table = np.where((reach % dilation == 0) & (reach < span), reach // dilation, taps)
        filter = filter.pad({axis: (0, 1)}).take(Term.constant(x.g, table, np.int32), axis)
        filter = filter.transpose(0, axis, *(i for i in range(1, filter.rank) if i != axis))
        filter = filter.reshape(groups, stride * filter.dims[2], *filter.dims[3:])
        spans.append((table.shape[1] - 1) * spread + 1)
        dilations.append(spread)
    full: Pads = [(span - 1, span - 1) for span in spans]
    filter = filter.reshape(groups * filter.dims[1], *filter.dims[2:])
    y = convolved(x, filter, Window(spans, [1] * len(spans), dilations, full), groups)
    for axis in range(len(spans), 0, -1):  # the last axis's phases are outermost in a group
        stride, (*dims, channels) = window.strides[axis - 1], y.dims
        if stride > 1:
            before, after = math.prod(dims[: axis + 1]), math.prod(dims[axis + 1 :]) * groups
            y = y.reshape(before, after, stride, channels // groups // stride).transpose(0, 2, 1, 3)
            y = y.reshape(*dims[:axis], dims[axis] * stride, *dims[axis + 1 :], channels // stride)
    for axis, (span, stride, _, (start, end)) in enumerate(zip(*window[:4], strict=True), 1):
        length = (x.dims[axis] - 1) * stride + span - start - end
        missing = maximum(start + length - y.dims[axis], 0)
        y = y.pad({axis: (max(-start, 0), missing)}).cut(axis, max(start, 0), length)
    return y

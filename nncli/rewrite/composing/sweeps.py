"""Windows that NNAPI's operations lack: over volumes, with dilations, or transposed in groups.

Images here have their channels last, and filters are [outputs, taps..., inputs of a group].
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from nncli.model import Dims
from nncli.model.extents import is_fixed, maximum
from nncli.ops.numerics.activation import Activation
from nncli.rewrite.composing.symbols import Symbols
from nncli.rewrite.composing.terms import Term, concatenated
from nncli.rewrite.composing.windows import Pads, Window
from nncli.rewrite.rule import require


def _stops(extent: int, span: int, stride: int) -> int:
    """How often a window fits. The run reads that from the result, unless it is a plain sum."""
    count = maximum(extent - span + stride, 0) // stride  # RESHAPE must never meet a −1
    return Symbols().extents([count])[0]


def _under_taps(x: Term, axis: int, span: int, stride: int, dilation: int) -> list[Term]:
    """What each tap of a window meets, as it moves along an axis."""
    count = _stops(x.dims[axis], span, stride)
    require(not is_fixed(count) or count > 0, "its window is larger than its input")
    if (span, stride) == (1, 1):
        return [x]
    cuts = (slice(first, first + 1 - span or None, stride) for first in range(0, span, dilation))
    return [x.sliced(axis, cut, count) for cut in cuts]


def pooled(x: Term, window: Window, type: str, padding: float) -> Term:
    """Combines the elements of each window with an operation, along one axis at a time."""
    for axis, (span, stride, dilation, pads) in enumerate(zip(*window[:4], strict=True), 1):
        parts = _under_taps(x.pad({axis: pads}, padding), axis, span, stride, dilation)
        x = reduce(lambda a, b: a.apply(type, b), parts)
    return x


class Layer(NamedTuple):
    """What a convolution computes in each window."""

    filter: Term
    bias: Term | None = None
    groups: int = 1
    activation: Activation = Activation.NONE  # only for one group


def convolved(x: Term, layer: Layer, window: Window) -> Term:
    """A convolution over any number of axes."""
    if x.rank == 3:
        x, filter = (t.reshape(t.dims[0], 1, *t.dims[1:]) for t in (x, layer.filter))
        spans, strides, dilations = ([1, *each] for each in window[:3])
        flat = Window(spans, strides, dilations, [(0, 0), *window.pads], window.is_same)
        y = _of_image(x, layer._replace(filter=filter), flat)
        return y.reshape(y.dims[0], *y.dims[2:])
    if x.rank == 4:
        return _of_image(x, layer, window)
    planes, dims = convolved_planes(x, layer, window)
    return planes.reshape(*dims)


def convolved_planes(x: Term, layer: Layer, window: Window) -> tuple[Term, Dims]:
    """A volume's convolution as one batch of all its planes, and the shape that they make up."""
    span, stride, dilation = (each[0] for each in window[:3])
    planes = _under_taps(x.pad({1: window.pads[0]}), 1, span, stride, dilation)
    (batch, depth, *_), (units, taps, *others, inputs) = planes[0].dims, layer.filter.dims
    spans, strides, dilations = (each[1:] for each in window[:3])
    rest = Window(spans, strides, dilations, window.pads[1:], window.is_same)

    def over(plane: Term, part: Layer) -> Term:
        return convolved(plane.reshape(batch * depth, *plane.dims[2:]), part, rest)

    if layer.groups == 1:  # the planes under the taps lie side by side, as channels
        filter = layer.filter.transpose(0, *range(2, x.rank - 1), 1, x.rank - 1)
        filter = filter.reshape(units, *others, taps * inputs)
        y = over(concatenated(planes, x.rank - 1), layer._replace(filter=filter))
    else:  # that would mix the groups, so each tap has a convolution
        filters = (layer.filter.cut(1, n, 1).reshape(units, *others, inputs) for n in range(taps))
        layers = [Layer(filter, groups=layer.groups) for filter in filters]
        layers[0] = layers[0]._replace(bias=layer.bias)
        y = reduce(Term.__add__, map(over, planes, layers))
    return y, (batch, depth, *y.dims[1:])


def _of_image(x: Term, layer: Layer, window: Window) -> Term:
    filter, bias, groups, activation = layer
    units, *_, inputs = filter.dims
    if groups > 1 and inputs > 1 and max(window.dilations) > 1:  # GROUPED_CONV_2D has none
        each = units // groups
        parts = [
            _of_image(x.cut(3, i * inputs, inputs), Layer(filter.cut(0, i * each, each)), window)
            for i in range(groups)
        ]
        return concatenated(parts, 3) + (bias or 0)
    if not window.can_pad:
        x, window = x.pad(dict(enumerate(window.pads, 1))), window.unpadded()
    sweeps = zip(x.dims[1:3], window.pads, window.spans, window.strides, strict=True)
    sizes = [_stops(extent + sum(pads), span, stride) for extent, pads, span, stride in sweeps]
    type, named = window.convolution(units, inputs, groups)
    if type == "DEPTHWISE_CONV_2D":
        filter = filter.transpose(3, 1, 2, 0)
    bias = bias or Term.constant(x.g, np.zeros(units), x.dtype)
    return x.then(type, (x.dims[0], *sizes, units), filter, bias, activation=activation, **named)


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
    y = convolved(x, Layer(filter, groups=groups), Window(spans, [1] * len(spans), dilations, full))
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

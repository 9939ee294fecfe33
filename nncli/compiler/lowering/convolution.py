"""Convolutions and matrix products."""

from __future__ import annotations

import operator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from nncli.compiler.ir.formulas import Formula, identity
from nncli.compiler.ir.layers import Depthwise, MatMul, Product, Requantization
from nncli.compiler.ir.views import View, allocate, ceil_div, literal
from nncli.compiler.lowering.context import Context, Unsupported, clamp, lowers, require_fixed
from nncli.compiler.lowering.narrow_products import add_product
from nncli.compiler.lowering.operands import element_of
from nncli.compiler.lowering.windows import patches, require_little_padding
from nncli.model.extents import is_fixed, maximum
from nncli.ops import Value
from nncli.ops.common.weighted import Weighted
from nncli.ops.common.window import Sweep, Window
from nncli.ops.families.convolution import Conv2D, DepthwiseConv2D, GroupedConv2D
from nncli.ops.families.linear import BatchMatMul, FullyConnected
from nncli.ops.families.transposed_convolution import TransposeConv2D
from nncli.ops.numerics.quantization import Multiplier, stored_range


@lowers("CONV_2D")
def conv_2d(context: Context, op: Conv2D) -> View:
    x = patches(context, context[op.x], op.window)
    return add_product(context, op, _product(MatMul, context, op, x, context[op.filter]))


@lowers("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(context: Context, op: DepthwiseConv2D) -> View:
    return _depthwise(context, op, op.window, context[op.filter].pick(0, 0))


def _depthwise(context: Context, op: Weighted, window: Window, weights: View) -> View:
    x = context[op.x]
    require_fixed("the number of channels", x.shape[3], *weights.shape)
    if not is_fixed(x.strides[2]):  # the kernel knows how far apart a row's pixels are
        x = context.copy(allocate(x.element, x.shape), x)
    repeated = context.reshape(x.insert(4, op.channels // x.shape[3]), (*x.shape[:3], op.channels))
    windows = patches(context, repeated, window)
    if weights.shape[:2] == (1, 1) and not op.x.quantized:  # a `Map` can join the layer before it
        activate, pixels = clamp(op.bounds, op.y), windows.pick(4, 0).pick(3, 0)
        operands = pixels, weights.pick(0, 0), context[op.bias]
        return context.map(element_of(op.y), lambda x, w, bias: activate(x * w + bias), *operands)
    return context.add(_product(Depthwise, context, op, windows, weights))


@lowers("GROUPED_CONV_2D")
def grouped_conv_2d(context: Context, op: GroupedConv2D) -> View:
    weights = context[op.filter]
    if weights.shape[3] == 1:
        return _depthwise(context, op, op.window, weights.pick(3, 0).transpose((1, 2, 0)))

    def by_group(view: View, axis: int) -> View:
        """Splits an axis into groups, which become the first axis."""
        each = view.shape[axis] // op.groups
        return view.slice(axis, 0, each).insert(0, op.groups, view.strides[axis] * each)

    x = by_group(patches(context, context[op.x], op.window), 5)
    layer = _product(MatMul, context, op, x, by_group(weights, 0))
    context.add(replace(layer, bias=by_group(layer.bias, 0), output=by_group(layer.output, 3)))
    return layer.output


@lowers("TRANSPOSE_CONV_2D")
def transpose_conv_2d(context: Context, op: TransposeConv2D) -> View:
    """Outputs a stride apart use the same taps: each such phase is an ordinary convolution.

    The phases of a row lie side by side, and so are more channels of one convolution.
    """
    require_fixed("the filter's shape", *op.filter.dims)
    x, rows, columns = context[op.x], op.window.rows, op.window.columns
    window = Window(_phase_sweep(rows, x.shape[1]), _phase_sweep(columns, x.shape[2]))
    height, width = window.positions
    require_little_padding(
        height * width * rows.stride * columns.stride, rows.extent * columns.extent
    )
    shape = (x.shape[0], height, rows.stride, width, columns.stride, op.channels)
    y, all_windows = allocate(element_of(op.y), shape), patches(context, x, window)
    filter, phases_first = context[op.filter], (2, 4, 0, 1, 3, 5)
    if op.x.quantized:  # taps of zero make all phases alike; but a float times 0 may be NaN
        widths = ((0, -sweep.taps % sweep.stride) for sweep in (rows, columns))
        filter = context.pad(filter, [(0, 0), *widths, (0, 0)])

    for runs in product(*map(_phase_runs, filter.shape[1:3], (rows.stride, columns.stride))):
        output, windows, weights = y.transpose(phases_first), all_windows, filter
        for axis, (first, count, taps, stride) in enumerate(runs):
            output = output.slice(axis, first, count)
            windows = windows.slice(axis + 3, windows.shape[axis + 3] - taps, taps)
            at, phase_stride = 2 * axis + 1, filter.strides[axis + 1]
            weights = weights.slice(at, first + (taps - 1) * stride, taps, -stride)
            weights = weights.insert(at + 1, count, phase_stride)
        if not weights.size:
            context.assign(output, clamp(op.bounds, op.y), context[op.bias])
            continue
        down, across, *pixels, _ = output.shape
        channels, weights = across * op.channels, weights.transpose(phases_first)
        weights = context.reshape(weights, (down, channels, *weights.shape[3:]))
        layer = _product(MatMul, context, op, windows.insert(0, down), weights)
        if (rescaling := layer.requantization) and np.ndim(rescaling.multiplier.mantissa):
            repeated = Multiplier(*(np.tile(part, across) for part in rescaling.multiplier))
            layer = replace(layer, requantization=rescaling._replace(multiplier=repeated))
        output = output.transpose((0, 2, 3, 4, 1, 5)).reshape((down, *pixels, channels))
        bias = context.reshape(layer.bias.insert(0, across), (1, channels))
        context.add(replace(layer, bias=bias, output=output))
    y = y.reshape((x.shape[0], height * rows.stride, width * columns.stride, op.channels))
    return y.slice(1, rows.before, rows.extent).slice(2, columns.before, columns.extent)


class _Phases(NamedTuple):
    """Neighbouring phases along one axis that have equally many taps."""

    first: int
    number: int
    taps: int
    stride: int


def _phase_runs(taps: int, stride: int) -> list[_Phases]:
    each, extra = divmod(taps, stride)
    runs = _Phases(0, extra, each + 1, stride), _Phases(extra, stride - extra, each, stride)
    return [run for run in runs if run.number]


def _phase_sweep(sweep: Sweep, extent: int) -> Sweep:
    """How each phase's taps move over the input, to reach every output that `sweep` keeps."""
    taps = ceil_div(sweep.taps, sweep.stride)
    positions = ceil_div(sweep.before + sweep.extent, sweep.stride)
    return Sweep(extent, taps, before=taps - 1, after=maximum(positions - extent, 0))


@lowers("FULLY_CONNECTED")
def fully_connected(context: Context, op: FullyConnected) -> View:
    x = context.reshape(context[op.x], (op.y.extent(0), op.filter.extent(1)))
    x = context.with_contiguous_rows(x)
    return add_product(context, op, _product(MatMul, context, op, x, context[op.filter]))


@lowers("BATCH_MATMUL")
def batch_matmul(context: Context, op: BatchMatMul) -> View:
    a, b = context[op.a], context[op.b]
    if a.dtype == np.int32:
        raise Unsupported(f"a is {op.a.type}, which it does not multiply", f"no {op.a.type}")
    y = allocate(element_of(op.y), op.y.dims)
    batch, (rows, columns) = y.shape[:-2], y.shape[-2:]
    swap = (*range(y.rank - 2), y.rank - 1, y.rank - 2)
    zero = literal(np.zeros((), np.int32 if op.y.quantized else a.dtype))
    requantization, factors = None, None
    if a in context.unscaled_rows and not op.transpose_a:  # the result is usually smaller
        a, factors = context.unscaled_rows[a]
    if op.y.quantized:
        requantization = Requantization(op.multiplier, *_centred(stored_range(op.y), op.y))
    a, b = (view.broadcast((1,) * (y.rank - view.rank) + view.shape) for view in (a, b))
    x = context.with_contiguous_rows(a.transpose(swap) if op.transpose_a else a)
    weights = b if op.transpose_b else b.transpose(swap)
    # Weights that repeat along the batch are packed once.
    own = (n if stride else 1 for n, stride in zip(batch, weights.strides, strict=False))
    layer = MatMul(
        output=y,
        input=context.with_contiguous_rows(x.broadcast((*batch, rows, op.depth))),
        weights=weights.broadcast((*own, columns, op.depth)),
        bias=zero.broadcast((*[1] * len(batch), columns)),
        requantization=requantization,
        epilogue=Formula.trace(identity, y.dtype),
    )
    context.add(layer)
    return context.map(y.dtype, operator.mul, y, factors) if factors else y


def _product(
    kind: type[Product], context: Context, op: Weighted, x: View, weights: View
) -> Product:
    """A layer with the operation's bias, activation and output."""
    require_fixed("the filter's shape", *op.filter.dims, x.shape[-1])
    rows = x.shape[-6:-3] or x.shape[:1]  # of windows, or of a matrix
    y, requantization = allocate(element_of(op.y), (*rows, op.channels)), None
    if op.x.quantized:
        requantization = Requantization(op.multiplier, *_centred(op.bounds, op.y))
    return kind(
        output=y,
        input=x,
        weights=weights,
        bias=context[op.bias],
        requantization=requantization,
        is_stepped=context.is_stepped,
        epilogue=Formula.trace(identity if requantization else clamp(op.bounds, op.y), y.dtype),
    )


def _centred(bounds: tuple[float, float], y: Value) -> tuple[int, int]:
    return int(bounds[0]) - y.zero_point, int(bounds[1]) - y.zero_point

"""Convolutions and matrix products."""

import math
from dataclasses import replace

from nncli.convert.importing import require
from nncli.convert.tflite.exporter.emitter import Emitter, as_type, exports, shaped
from nncli.convert.tflite.exporter.lowerings.axes import MULTIPLIED_AXES
from nncli.convert.tflite.exporter.sizes import Computed
from nncli.convert.tflite.exporter.subgraph import TensorRef
from nncli.convert.tflite.format.counterparts import PADDINGS
from nncli.convert.tflite.format.schema import generated
from nncli.model import Operand, Type
from nncli.ops import Op
from nncli.ops.arguments import I32, Q8, Q8_SIGNED
from nncli.ops.common.window import Padding, Sweep, same_padding

SCHEMES = {padding: code for code, padding in PADDINGS.items()}
SATURATING_MULTIPLIER = 255  # a sum of 1 then spans a byte; XNNPACK refuses 256


def implicit_padding(op: Op) -> int | None:
    """TFLite's name for an operation's padding, if it has one."""
    if op.padding is not None:
        return int(SCHEMES[op.padding])
    if not any((op.pad_top, op.pad_bottom, op.pad_left, op.pad_right)):
        return int(SCHEMES[Padding.VALID])
    is_same = all(_is_same(sweep) for axis in (1, 2) for sweep in _sweeps(op, axis))
    return SCHEMES[Padding.SAME] if is_same else None


def _explicit(op: Op, axis: int) -> tuple[int, int]:
    return (op.pad_top, op.pad_bottom) if axis == 1 else (op.pad_left, op.pad_right)


def _sweeps(op: Op, axis: int) -> list[Sweep]:
    """The window's sweep of an axis. If that is open, one for each remainder by the stride."""
    side = "hw"[axis - 1]
    taps = getattr(op, f"filter_{side}", 0) or op.filter.extent(axis)
    steps = getattr(op, f"stride_{side}"), getattr(op, f"dilation_{side}", 1)
    sweep = Sweep(0, taps, *steps, *_explicit(op, axis))
    extent = op.x.shape and op.x.shape[axis]
    extents = [extent] if extent else range(sweep.span, sweep.span + sweep.stride)
    return [replace(sweep, extent=each) for each in extents]


def _is_same(sweep: Sweep) -> bool:
    before, after = same_padding(sweep.extent, sweep.span, sweep.stride)
    positions = replace(sweep, before=before, after=after).positions
    return (before, positions) == (sweep.before, sweep.positions)


def padded(emitter: Emitter, x: TensorRef, fill: float | None = None) -> TensorRef:
    """An image with the operation's explicit padding, of real zeros or of the stored `fill`."""
    op = emitter.op
    widths = [[0, 0], [op.pad_top, op.pad_bottom], [op.pad_left, op.pad_right], [0, 0]]
    pairs = zip(x.operand.shape or [None] * len(widths), widths, strict=True)
    like = shaped(x.operand, [extent and extent + sum(added) for extent, added in pairs])
    if fill is None:
        return emitter.emit("PAD", x, emitter.constant(widths), like=like)
    return emitter.emit(
        "PADV2", x, emitter.constant(widths), emitter.filled(fill, x.operand), like=like
    )


def _factors(emitter: Emitter, op: Op) -> tuple[TensorRef, TensorRef, TensorRef, Operand]:
    """The input, filter, bias and result, in the type for which TFLite has a kernel.

    Its signed kernels take only symmetric weights, and its unsigned ones only one scale.
    """
    x, filter, bias = map(emitter.read, (op.x, op.filter, op.bias))
    if not op.x.quantized:
        return x, filter, bias, emitter.result()
    filter, bias = _with_small_multipliers(emitter, op, filter, bias)
    if channels := filter.operand.channels:
        type: Type = Q8_SIGNED
        if bias.operand.data is not None:
            bias = emitter.builder.new(bias.operand)
        emitter.builder.table(bias).quantization = generated.QuantizationParametersT(
            scale=[op.x.scale * scale for scale in channels.scales],
            zeroPoint=[0] * len(channels.scales),
        )
    else:
        type = Q8 if op.filter.zero_point else op.x.type
        filter = emitter.as_bytes(filter, type)
    return emitter.as_bytes(x, type), filter, bias, as_type(emitter.result(), type)


def _with_small_multipliers(
    emitter: Emitter, op: Op, filter: TensorRef, bias: TensorRef
) -> tuple[TensorRef, TensorRef]:
    """Lowers the scales that XNNPACK refuses. Any sum but 0 saturates the result all the same."""
    weights, most = filter.operand, SATURATING_MULTIPLIER * op.y.scale / op.x.scale
    channels = weights.channels
    if max(channels.scales if channels else [weights.scale]) <= most:
        return filter, bias
    require(
        None not in (weights.data, bias.operand.data),
        f"input scale × filter scale is over {SATURATING_MULTIPLIER} times the output's, "
        "which LiteRT cannot load",
    )
    if channels:
        channels = replace(channels, scales=tuple(min(scale, most) for scale in channels.scales))
    weights = replace(weights, scale=min(weights.scale, most), channels=channels)
    sums = replace(bias.operand, scale=op.x.scale * weights.scale)
    return emitter.builder.new(weights), emitter.builder.new(sums)


@exports("CONV_2D", "DEPTHWISE_CONV_2D", "GROUPED_CONV_2D")
def convolution(emitter: Emitter, op: Op) -> TensorRef:
    builtin = "CONV_2D" if op.name == "GROUPED_CONV_2D" else op.name
    x, filter, bias, y = _factors(emitter, op)
    fields = emitter.fields(builtin) | {"padding": implicit_padding(op)}
    if fields["padding"] is None:
        x, fields["padding"] = padded(emitter, x), SCHEMES[Padding.VALID]
    if op.name == "DEPTHWISE_CONV_2D":
        fields["depthMultiplier"] = op.depth_multiplier
    return emitter.as_bytes(
        emitter.emit(builtin, x, filter, bias, like=y, **fields), emitter.result().type
    )


@exports("TRANSPOSE_CONV_2D")
def transposed_convolution(emitter: Emitter, op: Op) -> TensorRef:
    x, filter, bias, y = _factors(emitter, op)
    batch, *given, _ = emitter.dims(x)
    rows, columns = (_spread(emitter, op, axis, given[axis - 1]) for axis in (1, 2))
    wanted = batch, rows.extent, columns.extent, op.channels
    is_same = op.padding is Padding.SAME or (_spreads_as_same(rows) and _spreads_as_same(columns))
    dims = wanted
    if not is_same:  # compute all of it, and crop that
        height, width = (s.extent + (s.before + max(s.after, 0)) for s in (rows, columns))
        dims = batch, height, width, op.channels
        require(
            all(-sweep.after < sweep.stride for sweep in (rows, columns)),
            "TFLite cannot extend the output by a stride or more",
        )
    padding = SCHEMES[Padding.SAME if is_same else Padding.VALID]
    result = emitter.as_counterpart(
        emitter.vector(dims), filter, x, bias, like=shaped(y, dims), padding=padding
    )
    if dims != wanted:
        corner = emitter.constant([0, rows.before, columns.before, 0])
        result = emitter.emit("SLICE", result, corner, emitter.vector(wanted), like=y)
    return emitter.as_bytes(result, emitter.result().type)


def _spread(emitter: Emitter, op: Op, axis: int, extent: int) -> Sweep:
    """The sweep that maps an axis of the output back. For SAME padding it has only the extent."""
    taps, stride = op.filter.extent(axis), op.stride_h if axis == 1 else op.stride_w
    if op.padding is Padding.SAME:
        stated = emitter.numbers("output_shape")[axis + op.nchw]
        return Sweep((extent - 1) * stride + (stated - 1) % stride + 1, taps, stride)
    before, after = _explicit(op, axis) if op.padding is None else (0, 0)
    return Sweep(extent * stride + (taps - stride - before - after), taps, stride, 1, before, after)


def _spreads_as_same(sweep: Sweep) -> bool:
    if isinstance(sweep.extent, Computed):  # only its remainder by the stride counts
        extent = sweep.taps * (sweep.stride + 1) - sweep.before - sweep.after
        sweep = replace(sweep, extent=extent + sweep.stride * max(-extent, 0))
    return _is_same(sweep)


@exports("FULLY_CONNECTED")
def fully_connected(emitter: Emitter, op: Op) -> TensorRef:
    x, filter, bias, y = _factors(emitter, op)
    dims, depth = emitter.dims(x), emitter.dims(filter)[1]
    if dims[1:] != (depth,):
        x = emitter.reshape(x, (math.prod(dims) // depth, depth))
    return emitter.as_bytes(emitter.as_counterpart(x, filter, bias, like=y), emitter.result().type)


@exports("BATCH_MATMUL")
def batch_matmul(emitter: Emitter, op: Op) -> TensorRef:
    a, b = emitter.read(op.a), emitter.read(op.b)
    if op.a.type is I32:
        return _summed_products(emitter, op, a, b)
    if max(len(x.operand.shape or ()) for x in (a, b)) <= MULTIPLIED_AXES:
        return emitter.as_counterpart(a, b)
    a = emitter.broadcast(a, (*emitter.dims(b)[:-2], 1, 1))
    *batch, _, _ = emitter.dims(a)
    b = emitter.broadcast(b, (*batch, 1, 1))
    a, b = (emitter.reshape(x, (math.prod(batch), *emitter.dims(x)[-2:])) for x in (a, b))
    matrix = emitter.dims(a)[1 + op.transpose_a], emitter.dims(b)[2 - op.transpose_b]
    y = emitter.as_counterpart(a, b, like=shaped(emitter.result(), (math.prod(batch), *matrix)))
    return emitter.reshape(y, (*batch, *matrix))


def _summed_products(emitter: Emitter, op: Op, a: TensorRef, b: TensorRef) -> TensorRef:
    """TFLite multiplies no int32 matrices, so this makes every product, [rows, depth, columns]."""

    def spread(x: TensorRef, is_transposed: bool, place: int) -> TensorRef:
        if is_transposed:
            *batch, rows, columns = range(len(emitter.dims(x)))
            x = emitter.transpose(x, [*batch, columns, rows])
        dims = list(emitter.dims(x))
        dims.insert(len(dims) - place, 1)
        return emitter.reshape(x, dims)

    a, b, y = spread(a, op.transpose_a, 0), spread(b, op.transpose_b, 2), emitter.result()
    *outer, columns = y.shape or [None] * max(op.a.rank, op.b.rank)
    products = emitter.emit("MUL", a, b, like=shaped(y, (*outer, emitter.dims(a)[-2], columns)))
    return emitter.emit("SUM", products, emitter.constant([len(outer)]), like=y)

"""Convolutions and matrix products."""

import math
from functools import partial

import numpy as np

from nncli.convert.importing import require
from nncli.convert.tflite.format import tensors
from nncli.convert.tflite.format.schema import TensorType, generated
from nncli.convert.tflite.format.tensors import unshaped
from nncli.convert.tflite.importer.node import Node, Results, imports
from nncli.errors import BadData
from nncli.graph import Ref
from nncli.model import Operand, constant, format_shape
from nncli.ops.arguments import I32
from nncli.ops.common.window import Padding, same_padding
from nncli.rewrite.forms import dense_as_convolution


def _bias(node: Node, position: int, x: Ref, filter: Operand, channels: int) -> Ref | Operand:
    """TFLite may leave the bias out, and never reads its scale; NNAPI checks both."""
    is_quantized = bool(x.operand.scale)
    if not node.has(position):
        values = tensors.implied(
            channels, np.int32 if is_quantized else tensors.dtype_of(x.operand)
        )
    elif (
        is_quantized
        and node.is_constant(position)
        and node.table(position).type == TensorType.INT32
    ):
        values = node.constant(position).reshape(-1)
    else:
        return node.tensor(position)
    name = node.given(position).operand.name if node.has(position) else ""
    return constant(values, scale=x.operand.scale * filter.scale, name=name)


@imports("CONV_2D")
def convolution(node: Node) -> Results:
    x = node.tensor(0)
    filter = node.weights(1, x.operand.type)
    bias = _bias(node, 2, x, filter.operand, node.extent(1, 0))
    depth, filter_depth = (x.operand.shape or [None])[-1], node.extent(1, 3)
    if depth in (None, filter_depth):
        return node.as_counterpart(x, filter, bias)

    parameters = node.parameters()
    dilations = parameters.pop("dilation_h"), parameters.pop("dilation_w")
    require(dilations == (1, 1), f"dilation is {dilations}, but GROUPED_CONV_2D has none")
    groups = node.extent(0, 3) // filter_depth
    return node.finish("GROUPED_CONV_2D", x, filter, bias, groups=groups, **parameters)


@imports("DEPTHWISE_CONV_2D")
def depthwise_convolution(node: Node) -> Results:
    depth, channels = node.extent(0, 3), node.extent(1, 3)
    if channels % depth:
        raise BadData(
            f"the filter has {channels} channels, which is no multiple of the input's {depth}; "
            f"the depth multiplier is {node.options.depthMultiplier}"
        )
    x = node.tensor(0)
    filter = node.weights(1, x.operand.type)
    bias = _bias(node, 2, x, filter.operand, channels)
    # LiteRT too goes by the shapes: some converters write a multiplier of 0.
    return node.as_counterpart(x, filter, bias, depth_multiplier=channels // depth)


@imports("TRANSPOSE_CONV")
def transposed_convolution(node: Node) -> Results:
    is_same = node.options.padding == generated.Padding.SAME
    return _spread(node, (2, 1, 3), node.integer_list(0, 4), is_same, **node.parameters())


@imports("Convolution2DTransposeBias")
def transposed_convolution_of_mediapipe(node: Node) -> Results:
    """A custom operator from before TRANSPOSE_CONV had a bias. Its options are a C struct."""
    options = node.operator.customOptions
    require(options is not None and len(options) >= 12, "its options are missing")
    padding, stride_w, stride_h = np.frombuffer(options, "<i4", 3).tolist()
    is_same = padding == Padding.SAME
    (batch, *extents, _), (channels, *taps, _) = node.dims(0, rank=4), node.dims(1, rank=4)
    size = [
        extent * stride if is_same else (extent - 1) * stride + tap
        for extent, stride, tap in zip(extents, (stride_h, stride_w), taps, strict=True)
    ]
    wanted = [batch, *size, channels]
    return _spread(node, (0, 1, 2), wanted, is_same, stride_w=stride_w, stride_h=stride_h)


def _spread(
    node: Node, positions: tuple[int, int, int], wanted: list[int], is_same: bool, **parameters: int
) -> Ref:
    """A transposed convolution of the input, filter and bias at `positions`."""
    at_x, at_filter, at_bias = positions
    require(min(parameters["stride_h"], parameters["stride_w"]) > 0, "a stride is not positive")
    x = node.tensor(at_x)
    filter = node.weights(at_filter, x.operand.type)
    bias = _bias(node, at_bias, x, filter.operand, node.extent(at_filter, 0))
    finish = partial(node.finish, "TRANSPOSE_CONV_2D", x, filter, bias, **parameters)

    def padded_the_same() -> Ref:
        y = finish(output_shape=wanted, padding="SAME")
        fits = is_same and list(y.operand.shape or ())[1:] == wanted[1:]
        require(fits, f"NNAPI cannot make the output {format_shape(wanted)}")
        return y

    def cropped() -> Ref:
        crops: dict[str, int] = {}
        for axis, stride, sides in (
            (1, parameters["stride_h"], ("pad_top", "pad_bottom")),
            (2, parameters["stride_w"], ("pad_left", "pad_right")),
        ):
            taps = node.extent(at_filter, axis)
            before = same_padding(wanted[axis], taps, stride)[0] if is_same else 0
            after = (node.extent(at_x, axis) - 1) * stride + taps - before - wanted[axis]
            crops |= dict(zip(sides, (before, after), strict=True))
        return finish(**crops)

    return node.first_of(padded_the_same, cropped, reason_of_last=True)


@imports("FULLY_CONNECTED")
def fully_connected(node: Node) -> Results:
    require(not node.options.weightsFormat, "its weights are shuffled for one kernel of TFLite")
    x = node.tensor(0)
    filter, units = node.weights(1, x.operand.type), node.extent(1, 0)
    bias = _bias(node, 2, x, filter.operand, units)
    shape = (*node.shape(0)[:-1], units) if node.options.keepNumDims else (None, units)
    return _dense(node, x, filter, bias, shape, **node.parameters())


def _dense(
    node: Node,
    x: Ref,
    filter: Ref,
    bias: Ref | Operand,
    shape: tuple[int | None, ...],
    **parameters: object,
) -> Ref:
    """Rows of x times a filter [units, inputs], in the given shape."""
    require(len(filter.operand.dims or ()) == 2, "its weights are not a matrix of known size")
    y, (_, inputs) = node.result(), filter.operand.dims or ()
    if filter.operand.channels:
        sums = dense_as_convolution(node.add, x, filter, bias, y, **parameters)
        return node.reshape(sums, shape, y)
    if len(x.operand.shape or ()) == 1:
        x = node.reshape(x, (None, inputs))
    if len(shape) == 2:
        return node.finish("FULLY_CONNECTED", x, filter, bias, **parameters)
    sums = node.add("FULLY_CONNECTED", x, filter, bias, output=unshaped(y), **parameters)
    return node.reshape(sums, shape, y)


@imports("BATCH_MATMUL")
def batch_matmul(node: Node) -> Results:
    a, options = node.tensor(0), node.options
    b = node.weights(1, a.operand.type)

    def by_one_matrix() -> Ref:
        """NNAPI's BATCH_MATMUL does not broadcast."""
        require(len(node.dims(1)) >= 2, "input 1 is not a matrix")
        *batch, rows, columns = node.dims(1)
        is_plain = math.prod(batch) == 1 and len(batch) + 2 <= len(node.shape(0))
        require(is_plain and not options.adjX and a.operand.type is not I32, "it broadcasts")
        filter = node.reshape(b, (rows, columns)) if batch else b
        if not options.adjY:
            filter = _transposed(node, filter)
        units = rows if options.adjY else columns
        bias = _bias(node, 2, a, filter.operand, units)
        return _dense(node, a, filter, bias, (*node.shape(0)[:-1], units))

    return node.first_of(lambda: node.as_counterpart(a, b), by_one_matrix)


def _transposed(node: Node, matrix: Ref) -> Ref:
    operand = matrix.operand
    if operand.data is None or operand.channels:
        return node.add("TRANSPOSE", matrix, perm=[1, 0])
    return node.builder.operand(operand.holding(operand.value().T))

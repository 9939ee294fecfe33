"""Convolutions and matrix products."""

import math
from functools import partial

import numpy as np

from nncli.convert.importing import require
from nncli.convert.tflite.format import tensors
from nncli.convert.tflite.format.counterparts import PADDINGS
from nncli.convert.tflite.format.schema import TensorType, generated, is_blockwise
from nncli.convert.tflite.format.tensors import unshaped
from nncli.convert.tflite.importer.lowerings.blockwise import dequantized_blocks
from nncli.convert.tflite.importer.node import Node, Results, axis_of, imports
from nncli.errors import BadData
from nncli.graph import Ref
from nncli.model import Operand, constant, format_shape
from nncli.model.extents import is_fixed
from nncli.ops import extra
from nncli.ops.arguments import F16, F32, I32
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
    channels = node.extent(1, 3)
    depth = (
        node.shape(0)[axis_of(3, len(node.shape(0)))]
        or channels // max(node.options.depthMultiplier, 1)
        or 1
    )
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

    def spread(wanted: list[int] | None) -> Ref:
        return _spread(node, (2, 1, 3), is_same, wanted, **node.parameters())

    if node.is_constant(0):
        return spread(node.integer_list(0, 4))
    return node.first_of(
        lambda: spread(node.formulas(0) or []), lambda: spread(None), reason_of_last=True
    )


@imports("Convolution2DTransposeBias")
def transposed_convolution_of_mediapipe(node: Node) -> Results:
    """A custom operator from before TRANSPOSE_CONV had a bias. Its options are a C struct."""
    options = node.operator.customOptions
    require(options is not None and len(options) >= 12, "its options are missing")
    padding, stride_w, stride_h = np.frombuffer(options, "<i4", 3).tolist()
    is_same = padding == Padding.SAME
    require(len(node.shape(0)) == 4, "its input is not an image")
    (batch, *extents, _), (channels, *taps, _) = node.extents(node.tensor(0)), node.dims(1, rank=4)
    size = [
        extent * stride if is_same else (extent - 1) * stride + tap
        for extent, stride, tap in zip(extents, (stride_h, stride_w), taps, strict=True)
    ]
    wanted = [batch, *size, channels]
    return _spread(node, (0, 1, 2), is_same, wanted, stride_w=stride_w, stride_h=stride_h)


def _spread(
    node: Node,
    positions: tuple[int, int, int],
    is_same: bool,
    wanted: list[int] | None,
    **parameters: int,
) -> Ref:
    """A transposed convolution of the input, filter and bias at `positions`.

    `wanted` is the result's shape, which may hold formulas. Without it, the run takes input 0.
    """
    at_x, at_filter, at_bias = positions
    require(min(parameters["stride_h"], parameters["stride_w"]) > 0, "a stride is not positive")
    x = node.tensor(at_x)
    filter = node.weights(at_filter, x.operand.type)
    bias = _bias(node, at_bias, x, filter.operand, node.extent(at_filter, 0))
    finish = partial(node.finish, "TRANSPOSE_CONV_2D", x, filter, bias, **parameters)
    if wanted is None:
        return finish(output_shape=node.integers(0), padding="SAME" if is_same else "VALID")
    require(len(wanted) == len(extents := node.extents(x)) == 4, "its tensors are not images")

    def padded_the_same() -> Ref:
        require(is_fixed(*wanted), "its shape is not known before a run")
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
            after = (extents[axis] - 1) * stride + taps - before - wanted[axis]
            require(is_fixed(before, after), "what it crops is not known before a run")
            crops |= dict(zip(sides, (before, after), strict=True))
        return finish(**crops)

    return node.first_of(padded_the_same, cropped, reason_of_last=True)


@imports("CONV_3D")
def volume_convolution(node: Node) -> Results:
    # Few models have one, and every import would pay for these modules.
    from nncli.rewrite.composing.sweeps import Layer, convolved_planes
    from nncli.rewrite.composing.terms import Term
    from nncli.rewrite.composing.windows import Window
    from nncli.rewrite.composing.writer import Writer, new_shape

    require(node.extra_reason, "NNAPI has no operation CONV_3D")
    require(len(node.shape(0)) == 5, "its input is not a volume")
    options, (*taps, _, _) = node.options, node.dims(1, rank=5)
    strides = [options.strideD, options.strideH, options.strideW]
    dilations = [options.dilationDFactor, options.dilationHFactor, options.dilationWFactor]
    require(min(*strides, *dilations) > 0, "a stride or dilation is not positive")
    require(options.padding in PADDINGS, f"its padding is {options.padding}")
    g, is_same = Writer(node.builder, node.name), options.padding == generated.Padding.SAME
    x, filter = (Term.of(g, node.tensor(position)) for position in (0, 1))
    require(x.type in (F16, F32), "it is not in floats")
    spans = [(n - 1) * dilation + 1 for n, dilation in zip(taps, dilations, strict=True)]
    pads = list(map(same_padding, x.dims[1:4], spans, strides)) if is_same else [(0, 0)] * 3
    layer = Layer(
        filter.transpose(4, 0, 1, 2, 3),
        Term.of(g, node.tensor(2)) if node.has(2) else None,
        activation=node.parameters()["activation"],
    )
    planes, dims = convolved_planes(x, layer, Window(spans, strides, dilations, pads, is_same))
    return g.operation("RESHAPE", planes.ref, new_shape=new_shape(dims), output=node.result())


@imports("FULLY_CONNECTED")
def fully_connected(node: Node) -> Results:
    require(not node.options.weightsFormat, "its weights are shuffled for one kernel of TFLite")
    x = node.tensor(0)
    if is_blockwise(node.table(1)):
        filter, units = dequantized_blocks(node, 1), node.table(1).shape[0]
    else:
        filter, units = node.weights(1, x.operand.type), node.extent(1, 0)
    bias = _bias(node, 2, x, filter.operand, units)
    shape = (*node.extents(x)[:-1], units) if node.options.keepNumDims else (None, units)
    return dense(node, x, filter, bias, shape, node.result(), **node.parameters())


def dense(
    node: Node,
    x: Ref,
    filter: Ref,
    bias: Ref | Operand,
    shape: tuple[int | None, ...],
    y: Operand,
    **parameters: object,
) -> Ref:
    """Rows of x times a filter [units, inputs], in the given shape."""
    require(len(filter.operand.dims or ()) == 2, "its weights are not a matrix of known size")
    _, inputs = filter.operand.dims or ()
    if filter.operand.channels:
        sums = dense_as_convolution(node.add, x, filter, bias, y, **parameters)
        return node.reshape(sums, shape, y, x)
    rank = len(x.operand.shape or ())
    rows = node.reshape(x, (None, inputs)) if rank == 1 or rank > 4 else x
    if len(shape) == 2:
        return node.add("FULLY_CONNECTED", rows, filter, bias, output=y, **parameters)
    sums = node.add("FULLY_CONNECTED", rows, filter, bias, output=unshaped(y), **parameters)
    return node.reshape(sums, shape, y, x)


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
        return dense(node, a, filter, bias, (*node.extents(a)[:-1], units), node.result())

    def by_each() -> Ref:
        batches = [(x.operand.shape or ())[:-2] for x in (a, b)]
        may_broadcast = any({one, other} == {1, None} for one, other in zip(*batches, strict=False))
        require(node.extra_reason or not may_broadcast, "it broadcasts")
        if node.extra_reason:
            return node.finish(extra.WIDENED["BATCH_MATMUL"], a, b, **node.parameters())
        return node.as_counterpart(a, b)

    return node.first_of(by_each, by_one_matrix)


def _transposed(node: Node, matrix: Ref) -> Ref:
    operand = matrix.operand
    if operand.data is None or operand.channels:
        return node.add("TRANSPOSE", matrix, perm=[1, 0])
    return node.builder.operand(operand.holding(operand.value().T))

"""Convolutions, in NHWC."""

from nncli.convert.importing import Inexpressible
from nncli.convert.onnx.graph_writer import GraphWriter
from nncli.convert.onnx.layout import Order
from nncli.convert.onnx.lowerings.shaping import unsqueezed
from nncli.convert.onnx.lowerings.weighted import fuse, reshaped_constant, scaled
from nncli.convert.onnx.lowerings.windows import (
    NHWC,
    Pads,
    Window,
    emit_image,
    image,
    named_pads,
    named_pair,
)
from nncli.convert.onnx.registry import Trait, lowers
from nncli.convert.onnx.sizes import explicit_pads, per_axis, uncropped_extents
from nncli.convert.onnx.source import Node, OnnxValue
from nncli.convert.onnx.symbols import expanded
from nncli.graph import Ref
from nncli.model import Array

FIRST_AXIS_LAST = (1, 2, 3, 0)


def _filter(
    g: GraphWriter, weights: OnnxValue, order: Order, scale: Array | None, axis: int
) -> Ref:
    if weights.rank == 4:
        return scaled(g, weights, order, scale, axis)
    if weights.constant is not None:
        outer, inner, taps = weights.dims
        per_channel = weights.quantization.axis if weights.quantization else None
        if per_channel not in (None, axis):
            raise Inexpressible("the weights' scales do not run along the output channels")
        return scaled(
            g, reshaped_constant(weights, (outer, inner, 1, taps), axis), order, scale, axis
        )
    return unsqueezed(g, g.ref(weights, (order[0], 2, order[3])), [1])


@lowers("Conv", traits=Trait.QUANTIZED | Trait.ACTIVATES)
def convolution(g: GraphWriter, node: Node) -> None:
    node.ignore("kernel_shape")
    x, weights, groups = image(g, node.x), node.required(1), node.get("group")
    window = Window.of(node, list(weights.dims[2:]))
    if window.has_fixed_pads:
        fits = all(max(pads) < span for pads, span in zip(window.pads, window.spans, strict=True))
    else:
        fits = window.scheme == "SAME_UPPER"
    if not fits:
        x, window = window.padded_first(g, x)
    arguments = window.arguments() | named_pair("dilation", window.dilations)
    type, order = "CONV_2D", NHWC
    if groups > 1 and weights.extent(1) == 1:
        type, order = "DEPTHWISE_CONV_2D", FIRST_AXIS_LAST
        arguments["depth_multiplier"] = weights.extent(0) // groups
    elif groups != 1:
        if max(window.dilations) > 1:
            raise Inexpressible(f"dilations is {window.dilations}, but GROUPED_CONV_2D has none")
        type, arguments = "GROUPED_CONV_2D", window.arguments() | {"groups": groups}
    node, scale, bias = fuse(g, node, node.optional(2), 1)
    filter = _filter(g, weights, order, scale, 0)
    emit_image(g, node.y, type, x, filter, bias, activation=node.activation, **arguments)


@lowers("ConvTranspose", traits=Trait.QUANTIZED | Trait.ACTIVATES)
def transposed_convolution(g: GraphWriter, node: Node) -> None:
    node.ignore("kernel_shape")
    x, weights, strides = image(g, node.x), node.required(1), per_axis(node, "strides", 1)
    if max(dilations := per_axis(node, "dilations", 1)) > 1:
        raise Inexpressible(f"dilations is {dilations}, but TRANSPOSE_CONV_2D has none")
    if (groups := node.get("group")) != 1:
        raise Inexpressible(f"it has {groups} groups, but TRANSPOSE_CONV_2D has none")
    extras = per_axis(node, "output_padding", 0)
    cropping = _cropping(node)
    pads = [(start, end - extra) for (start, end), extra in zip(cropping, extras, strict=True)]
    if min(map(min, pads)) < 0:
        raise Inexpressible("its result extends past the filter's reach, which NNAPI's cannot")
    node, scale, bias = fuse(g, node, node.optional(2), 1)
    filter = _filter(g, weights, FIRST_AXIS_LAST, scale, 1)
    arguments = named_pads(pads) | named_pair("stride", strides)
    emit_image(
        g, node.y, "TRANSPOSE_CONV_2D", x, filter, bias, activation=node.activation, **arguments
    )


def _cropping(node: Node) -> Pads:
    scheme, pads = node.get("auto_pad"), explicit_pads(node)
    if not node.get("output_shape") and not scheme.startswith("SAME"):
        return pads
    cropping = []
    for axis, full in enumerate(uncropped_extents(node), 2):
        total = int(full - expanded(node.y.sizes[axis]))
        halves = total // 2, total - total // 2
        cropping.append(halves if scheme == "SAME_UPPER" else halves[::-1])
    return cropping

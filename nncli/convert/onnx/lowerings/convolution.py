"""Convolutions, in NHWC."""

from collections.abc import Callable

from nncli.convert.importing import Inexpressible
from nncli.convert.onnx.graph_writer import GraphWriter, require_standard
from nncli.convert.onnx.layout import Order, channels_last
from nncli.convert.onnx.lowerings import sweeps
from nncli.convert.onnx.lowerings.shaping import unsqueezed
from nncli.convert.onnx.lowerings.terms import Term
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
from nncli.convert.onnx.sizes import explicit_pads, per_axis, uncropped_extents, window_spans
from nncli.convert.onnx.source import Malformed, Node, OnnxValue
from nncli.convert.onnx.symbols import expanded
from nncli.graph import Ref
from nncli.model import Array
from nncli.model.extents import is_fixed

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
    weights, groups = node.required(1), node.get("group")
    window = Window.of(node, list(weights.dims[2:]))
    if node.x.rank > 4 or (groups > 1 and weights.extent(1) > 1 and max(window.dilations) > 1):
        _require_groups(node, weights.extent(0), weights.extent(1) * groups)
        filter = Term.real(g, weights, channels_last(weights.rank))
        _emit_sweep(g, node, sweeps.convolved, filter, window)
        return
    x = image(g, node.x)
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
        type, arguments = "GROUPED_CONV_2D", window.arguments() | {"groups": groups}
    node, scale, bias = fuse(g, node, node.optional(2), 1)
    taps = _filter(g, weights, order, scale, 0)
    emit_image(g, node.y, type, x, taps, bias, activation=node.activation, **arguments)


@lowers("ConvTranspose", traits=Trait.QUANTIZED | Trait.ACTIVATES)
def transposed_convolution(g: GraphWriter, node: Node) -> None:
    node.ignore("kernel_shape")
    weights, groups = node.required(1), node.get("group")
    strides, dilations = per_axis(node, "strides", 1), per_axis(node, "dilations", 1)
    extras = per_axis(node, "output_padding", 0)
    cropping = _cropping(node)
    pads = [(start, end - extra) for (start, end), extra in zip(cropping, extras, strict=True)]
    if node.x.rank > 4 or groups != 1 or max(dilations) > 1 or min(map(min, pads)) < 0:
        inputs, outputs, *taps = weights.dims
        _require_groups(node, inputs, inputs)
        grouped = Term.real(g, weights).reshape(groups, inputs // groups, outputs, *taps)
        grouped = grouped.transpose(0, *range(2, grouped.rank), 1)
        window = Window(window_spans(node, taps), strides, dilations, pads)
        _emit_sweep(
            g, node, sweeps.transposed, grouped.reshape(groups * outputs, *grouped.dims[2:]), window
        )
        return
    x = image(g, node.x)
    node, scale, bias = fuse(g, node, node.optional(2), 1)
    filter = _filter(g, weights, FIRST_AXIS_LAST, scale, 1)
    arguments = named_pads(pads) | named_pair("stride", strides)
    emit_image(
        g, node.y, "TRANSPOSE_CONV_2D", x, filter, bias, activation=node.activation, **arguments
    )


def _require_groups(node: Node, divided: int, channels: int) -> None:
    groups, given = node.get("group"), node.x.sizes[1]
    if groups < 1 or divided % groups or (is_fixed(given) and given != channels):
        raise Malformed(f"its weights do not fit {given} channels in {groups} groups")


def _emit_sweep(
    g: GraphWriter, node: Node, sweep: Callable[..., Term], filter: Term, window: Window
) -> None:
    require_standard(node.y)
    order = channels_last(node.x.rank)
    y = sweep(Term.real(g, node.x, order), filter, window, node.get("group"))
    (y + Term.real(g, bias) if (bias := node.optional(2)) else y).define(node.y, order)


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

"""Convolutions, in NHWC."""

from nncli.convert.importing import Inexpressible
from nncli.convert.onnx.graph_writer import GraphWriter, require_standard
from nncli.convert.onnx.lowerings.shaping import unsqueezed
from nncli.convert.onnx.lowerings.weighted import fuse, reshaped_constant, scaled
from nncli.convert.onnx.lowerings.windows import NHWC, emit_image, image, padded_first, window_of
from nncli.convert.onnx.registry import Trait, lowers
from nncli.convert.onnx.sizes import explicit_pads, per_axis, uncropped_extents, window_spans
from nncli.convert.onnx.source import Malformed, Node, OnnxValue
from nncli.graph import Ref
from nncli.model import Array
from nncli.model.extents import is_fixed
from nncli.rewrite.composing import sweeps
from nncli.rewrite.composing.layout import Order, channels_last
from nncli.rewrite.composing.symbols import expanded
from nncli.rewrite.composing.terms import Term
from nncli.rewrite.composing.windows import Pads, Window, named_pads, named_pair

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


@lowers("Conv", traits=Trait.QUANTIZED)
def convolution(g: GraphWriter, node: Node) -> None:
    node.ignore("kernel_shape")
    weights, groups = node.required(1), node.get("group")
    window = window_of(node, list(weights.dims[2:]))
    units, inputs = weights.extent(0), weights.extent(1)
    if node.x.rank > 4 or (groups > 1 and inputs > 1 and max(window.dilations) > 1):
        require_standard(node.y)
        _require_groups(node, units, inputs * groups)
        order = channels_last(node.x.rank)
        layer = sweeps.Layer(g.real(weights, order), _bias(g, node, units), groups)
        g.emit_term(node.y, sweeps.convolved(g.real(node.x, order), layer, window), order)
        return
    x = image(g, node.x)
    if not window.can_pad:
        x, window = padded_first(g, x, window)
    type, arguments = window.convolution(units, inputs, groups)
    node, scale, bias = fuse(g, node, node.optional(2), 1)
    taps = _filter(g, weights, FIRST_AXIS_LAST if type == "DEPTHWISE_CONV_2D" else NHWC, scale, 0)
    emit_image(g, node.y, type, x, taps, bias, **arguments)


@lowers("ConvTranspose", traits=Trait.QUANTIZED)
def transposed_convolution(g: GraphWriter, node: Node) -> None:
    node.ignore("kernel_shape")
    weights, groups = node.required(1), node.get("group")
    strides, dilations = per_axis(node, "strides", 1), per_axis(node, "dilations", 1)
    extras = per_axis(node, "output_padding", 0)
    cropping = _cropping(node)
    pads = [(start, end - extra) for (start, end), extra in zip(cropping, extras, strict=True)]
    if node.x.rank > 4 or groups != 1 or max(dilations) > 1 or min(map(min, pads)) < 0:
        inputs, outputs, *taps = weights.dims
        require_standard(node.y)
        _require_groups(node, inputs, inputs)
        grouped = g.real(weights).reshape(groups, inputs // groups, outputs, *taps)
        grouped = grouped.transpose(0, *range(2, grouped.rank), 1)
        window = Window(window_spans(node, taps), strides, dilations, pads)
        grouped = grouped.reshape(groups * outputs, *grouped.dims[2:])
        order = channels_last(node.x.rank)
        y = sweeps.transposed(g.real(node.x, order), grouped, window, groups)
        g.emit_term(node.y, y + (_bias(g, node, groups * outputs) or 0), order)
        return
    x = image(g, node.x)
    node, scale, bias = fuse(g, node, node.optional(2), 1)
    filter = _filter(g, weights, FIRST_AXIS_LAST, scale, 1)
    arguments = named_pads(pads) | named_pair("stride", strides)
    emit_image(g, node.y, "TRANSPOSE_CONV_2D", x, filter, bias, **arguments)


def _require_groups(node: Node, divided: int, channels: int) -> None:
    groups, given = node.get("group"), node.x.sizes[1]
    if groups < 1 or divided % groups or (is_fixed(given) and given != channels):
        raise Malformed(f"its weights do not fit {given} channels in {groups} groups")


def _bias(g: GraphWriter, node: Node, units: int) -> Term | None:
    bias = node.optional(2)
    return g.real(bias).expand(units) if bias else None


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

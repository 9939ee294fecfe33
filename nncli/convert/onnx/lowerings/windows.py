"""Sliding windows. One over a single spatial axis is one over an image of one row."""

from typing import Any

from nncli.convert.importing import Inexpressible
from nncli.convert.onnx.graph_writer import GraphWriter, describe
from nncli.convert.onnx.lowerings.shaping import emit_squeezed, unsqueezed
from nncli.convert.onnx.sizes import explicit_pads, per_axis, window_spans
from nncli.convert.onnx.source import Malformed, Node, OnnxValue
from nncli.graph import Ref
from nncli.model.extents import is_fixed
from nncli.ops.common.window import same_padding
from nncli.rewrite.composing import layout
from nncli.rewrite.composing.windows import Window

NHWC = layout.channels_last(4)


def spatial_rank(x: OnnxValue) -> int:
    if x.rank not in (3, 4):
        raise Inexpressible(f"it has {x.rank - 2} spatial axes, but NNAPI's windows have 1 or 2")
    return x.rank - 2


def image(g: GraphWriter, x: OnnxValue) -> Ref:
    rank = spatial_rank(x)
    ref = g.ref(x, layout.channels_last(x.rank))
    return ref if rank == 2 else unsqueezed(g, ref, [1])


def emit_image(g: GraphWriter, y: OnnxValue, type: str, *tensors: Any, **named: Any) -> None:
    order = layout.channels_last(y.rank)
    if y.rank == 4:
        g.emit(y, type, *tensors, order=order, **named)
    else:
        emit_through(g, y, order, 1, type, *tensors, **named)


def emit_through(
    g: GraphWriter,
    y: OnnxValue,
    order: layout.Order,
    axis: int,
    type: str,
    *tensors: Any,
    **named: Any,
) -> None:
    """For an operation whose result is `y` with one more axis, of one element."""
    extents = layout.arranged(y.sizes, order)
    extents.insert(axis, 1)
    wide = OnnxValue(
        f"{y.name}/{type.lower()}", y.element, tuple(extents), quantization=y.quantization
    )
    ref = g.operation(type, *tensors, output=describe(wide), **named)
    emit_squeezed(g, y, ref, [axis], order)


def _require_no_cropping(node: Node, spans: list[int], strides: list[int]) -> None:
    """With a stride longer than the window, SAME can come to a negative padding.

    The standard leaves that open. NNAPI pads nothing, but ONNX Runtime skips the first pixels.
    """
    rounds_up = node.get("auto_pad") == "SAME_LOWER" or node.op == "Conv"
    lowest = -2 if rounds_up else -1  # whose first half is still 0
    for extent, span, stride in zip(node.x.sizes[2:], spans, strides, strict=True):
        last = (extent - 1) % stride + 1 if is_fixed(extent) else stride
        if span - last < lowest:
            raise Inexpressible(f"with stride {stride}, its SAME padding can be negative")


def window_of(node: Node, taps: list[int]) -> Window:
    strides, dilations = per_axis(node, "strides", 1), per_axis(node, "dilations", 1)
    spans = window_spans(node, taps)
    scheme, extents = node.get("auto_pad"), node.x.sizes[2:]
    pads = explicit_pads(node)
    if scheme in ("SAME_UPPER", "SAME_LOWER"):
        _require_no_cropping(node, spans, strides)
        pads = list(map(same_padding, extents, spans, strides))
        if scheme == "SAME_LOWER":
            pads = [(after, before) for before, after in pads]
    elif scheme not in ("NOTSET", "VALID"):
        raise Malformed(f"auto_pad is {scheme}")
    return Window(spans, strides, dilations, pads, is_same=scheme == "SAME_UPPER")


def padded_first(g: GraphWriter, x: Ref, window: Window) -> tuple[Ref, Window]:
    """Pads the image with real zeros, and returns it with the window that then applies."""
    if not any(map(any, window.pads)):
        return x, window
    widths = [(0, 0), *[(0, 0), *window.pads][-2:], (0, 0)]
    pairs = zip(x.operand.shape or (), widths, strict=True)
    shape = [extent and extent + sum(width) for extent, width in pairs]
    return g.add("PAD", x, paddings=widths, shape=shape), window.unpadded()

"""Pooling, in NHWC."""

import math

import numpy as np

from nncli.convert.importing import require
from nncli.convert.onnx.graph_writer import GraphWriter
from nncli.convert.onnx.lowerings.functions import exponent, powered, rooted
from nncli.convert.onnx.lowerings.reduction import emit_reduction
from nncli.convert.onnx.lowerings.shaping import reversal, reversed_along
from nncli.convert.onnx.lowerings.windows import emit_image, image, padded_first, window_of
from nncli.convert.onnx.registry import Trait, lowers
from nncli.convert.onnx.sizes import overhang, per_axis
from nncli.convert.onnx.source import Node
from nncli.graph import Ref
from nncli.model.extents import is_fixed
from nncli.rewrite.composing.layout import channels_last
from nncli.rewrite.composing.sweeps import pooled
from nncli.rewrite.composing.terms import Term
from nncli.rewrite.composing.windows import Window, named_pair

MOST_TAPS = 512


def _overhangs(node: Node, window: Window) -> list[int]:
    """The padding that `ceil_mode` adds at the end of each axis."""
    overhangs = [0] * len(window.spans)
    if node.get("ceil_mode") and not node.get("auto_pad").startswith("SAME"):
        for i, (span, stride) in enumerate(zip(window.spans, window.strides, strict=True)):
            overhangs[i] = overhang(span, stride, window.pads[i][1])
            if is_fixed(extent := node.x.sizes[i + 2]):  # then no more than the last window needs
                reach = (node.y.extent(i + 2) - 1) * stride + span
                overhangs[i] = max(0, reach - extent - sum(window.pads[i]))
    return overhangs


def _extended(window: Window, overhangs: list[int]) -> Window:
    pairs = zip(window.pads, overhangs, strict=True)
    return window._replace(pads=[(start, end + more) for (start, end), more in pairs])


def _window(g: GraphWriter, node: Node, pads_count: bool) -> tuple[Ref, Window]:
    x, window = image(g, node.x), window_of(node, node.get("kernel_shape"))
    overhangs = _overhangs(node, window)
    if pads_count:
        x, window = padded_first(g, x, window)
    return x, _extended(window, overhangs)


def _is_nnapis(node: Node) -> bool:
    return node.x.rank <= 4 and max(per_axis(node, "dilations", 1), default=1) == 1


def _by_taps(g: GraphWriter, node: Node) -> None:
    """Any pool of floats, from slices."""
    order, window = channels_last(node.x.rank), window_of(node, node.get("kernel_shape"))
    x, overhangs = g.real(node.x, order), _overhangs(node, window)
    require(sum(node.get("kernel_shape")) <= MOST_TAPS, "its window is too large to write out")
    whole = _extended(window, overhangs)
    if node.op == "MaxPool":
        y = pooled(x, whole, "MAXIMUM", -math.inf)
    elif node.op == "LpPool":
        y = rooted(pooled(powered(x, p := exponent(node)), whole, "ADD", 0), p)
    else:
        ones = Term.constant(g, 1, np.float32).expand(1, *x.dims[1:-1], 1)
        if node.get("count_include_pad"):
            is_clear = max(window.dilations) == 1 or not any(overhangs)
            require(is_clear, "engines disagree whether a dilated window's overhang counts")
            ones = ones.pad(dict(enumerate(window.pads, 1)), 1)
            window = window.unpadded()
        y = pooled(x, whole, "ADD", 0) / pooled(ones, _extended(window, overhangs), "ADD", 0)
    g.emit_term(node.y, y, order)


def _emit_pool(g: GraphWriter, node: Node, type: str, x: Ref, window: Window) -> None:
    arguments = window.arguments() | named_pair("filter", window.spans)
    if window.has_fixed_pads or window.is_same:
        emit_image(g, node.y, type, x, **arguments)
        return
    # SAME_LOWER is the mirror image of NNAPI's SAME, unless it leaves the last pixels out.
    skips = any(span < stride for span, stride in zip(window.spans, window.strides, strict=True))
    require(not skips, "its SAME_LOWER padding can be negative")
    mirrored = g.add(type, reversed_along(g, x, (1, 2)), **arguments)
    emit_image(g, node.y, "STRIDED_SLICE", mirrored, **reversal(4, (1, 2)))


@lowers("MaxPool", traits=Trait.MOVES)
def max_pool(g: GraphWriter, node: Node) -> None:
    node.ignore("storage_order")  # of the indices, which NNAPI does not give
    if _is_nnapis(node):
        _emit_pool(g, node, "MAX_POOL_2D", *_window(g, node, pads_count=False))
    else:
        _by_taps(g, node)


@lowers("AveragePool", traits=Trait.QUANTIZED)
def average_pool(g: GraphWriter, node: Node) -> None:
    if _is_nnapis(node):
        _emit_pool(g, node, "AVERAGE_POOL_2D", *_window(g, node, node.get("count_include_pad")))
    else:
        _by_taps(g, node)


@lowers("LpPool")
def l2_pool(g: GraphWriter, node: Node) -> None:
    """ONNX takes the root of the sum, and NNAPI that of the mean."""
    if node.get("p") != 2 or node.get("ceil_mode") or not _is_nnapis(node):
        _by_taps(g, node)
        return
    x, window = _window(g, node, pads_count=True)
    means = g.add("L2_POOL_2D", x, **window.arguments(), **named_pair("filter", window.spans))
    emit_image(g, node.y, "MUL", means, [math.sqrt(math.prod(window.spans))])


@lowers("GlobalAveragePool", "GlobalMaxPool", traits=Trait.QUANTIZED)
def global_pool(g: GraphWriter, node: Node) -> None:
    x, averages = node.x, node.op == "GlobalAveragePool"
    if x.rank == 4 and is_fixed(*x.sizes[2:]):
        window = Window(list(x.sizes[2:]), [1, 1], [1, 1], [(0, 0), (0, 0)])
        _emit_pool(g, node, "AVERAGE_POOL_2D" if averages else "MAX_POOL_2D", image(g, x), window)
    else:
        emit_reduction(g, node, "MEAN" if averages else "REDUCE_MAX", range(2, x.rank), keep=True)

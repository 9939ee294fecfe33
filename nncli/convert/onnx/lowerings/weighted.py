"""What convolutions and matrix products share: weights, a bias, and what fuses into them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nncli.convert.importing import Inexpressible
from nncli.convert.onnx.fusion import Affine, with_affine
from nncli.convert.onnx.graph_writer import GraphWriter, require_standard
from nncli.convert.onnx.quantized import real_constant
from nncli.convert.onnx.source import BYTES, Malformed, Node, OnnxValue
from nncli.graph import Ref
from nncli.model import Array
from nncli.ops.arguments import I32
from nncli.ops.numerics.dyadic import is_dyadic
from nncli.ops.numerics.quantization import INT32_MAX
from nncli.rewrite.composing.layout import Order


class Fused(NamedTuple):
    node: Node  # with the result of all that was fused
    scale: Array | None  # for each output channel's weights
    bias: Ref


def fuse(
    g: GraphWriter, node: Node, bias: OnnxValue | None, axis: int, factor: float = 1.0
) -> Fused:
    """Input 1 is the weights, to be multiplied by `factor`. `axis` has the result's channels."""
    x, weights = node.given[:2]
    for value in (x, weights, node.y):
        require_standard(value)
    channels = node.y.extent(axis)
    if bias is not None and bias.element in BYTES:
        raise Inexpressible("the bias has 8 bits, but NNAPI's has 32")
    shift = np.zeros(channels) if bias is None else real_constant(bias)
    if bias is not None and shift is None:
        if node.quantized:
            raise Inexpressible("the bias is not known until run time")
        scale = None if factor == 1 else np.full(channels, factor)
        return Fused(node, scale, g.reshape(g.ref(bias), [channels]))
    assert shift is not None
    if shift.size not in (1, channels):
        raise Malformed(f"it has {shift.size} biases for {channels} channels")
    shift = np.broadcast_to(shift.reshape(-1), channels)
    if node.quantized:
        return Fused(node, None, _quantized_bias(g, x, weights, shift))
    # Scaling weights that others read too would copy them.
    node, followers = with_affine(
        g, node, axis, lambda: len(weights.readers) == 1 and can_scale(weights)
    )
    total = Affine(np.full(channels, factor), shift.astype(np.float64)).then(followers)
    with np.errstate(over="ignore", invalid="ignore"):
        held = g.builder.constant(total.shift.astype(x.dtype), name=f"{g.name}/bias")
    return Fused(node, total.scale if (total.scale != 1).any() else None, held)


def can_scale(weights: OnnxValue) -> bool:
    """Whether a factor may move from the sums into the weights. Exact sums must stay exact."""
    return weights.constant is not None and not is_dyadic(weights.constant)


def _quantized_bias(g: GraphWriter, x: OnnxValue, weights: OnnxValue, real: Array) -> Ref:
    if x.quantization is None or weights.quantization is None:
        raise Inexpressible("an input is not quantized")
    if len(weights.quantization.scales) not in (1, len(real)):
        raise Inexpressible("the weights' scales do not run along the output channels")
    with np.errstate(all="ignore"):
        scales = np.float32(x.quantization.scales[0]) * np.array(weights.quantization.scales, "f4")
        steps = np.rint(real / scales.astype(np.float64))
    if not (np.abs(steps) <= INT32_MAX).all():
        raise Inexpressible("at input scale × weight scale, the bias overflows int32")
    scale = float(scales[0]) if weights.quantization.axis is None else 0.0
    return g.builder.constant(steps, I32, scale=scale, name=f"{g.name}/bias")


def scaled(g: GraphWriter, weights: OnnxValue, order: Order, scale: Array | None, axis: int) -> Ref:
    """The weights in this order, with each channel along the source model's `axis` scaled."""
    if scale is None:
        return g.ref(weights, order)
    assert weights.constant is not None
    factors = np.expand_dims(scale, [i for i, source in enumerate(order) if source != axis])
    with np.errstate(over="ignore", invalid="ignore"):
        array = np.multiply(
            weights.constant.transpose(order), factors.astype(weights.dtype), order="C"
        )
    return g.constant(weights, array, order)


def reshaped_constant(value: OnnxValue, extents: tuple[int, ...], channel_axis: int) -> OnnxValue:
    """A view of constant weights, in which their channels run along `channel_axis`."""
    assert value.constant is not None
    quantization = value.quantization
    if quantization is not None and quantization.axis is not None:
        quantization = quantization._replace(axis=channel_axis)
    array = value.constant.reshape(extents)
    return replace(value, extents=extents, constant=array, quantization=quantization)

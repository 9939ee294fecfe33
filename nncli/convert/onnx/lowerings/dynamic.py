"""Dynamically quantized products, as ONNX Runtime's quantizer writes them:

    q, scale, zero_point = DynamicQuantizeLinear(x)
    y = Cast(MatMulInteger(q, weights, zero_point, ...)) * (scale * weight_scale)

That is a float product of FAKE_QUANTIZE and dequantized weights. The nodes that it leaves unread
are pruned.
"""

from dataclasses import replace

import numpy as np
from onnx import TensorProto

from nncli.convert.importing import Inexpressible, require
from nncli.convert.onnx.graph_writer import GraphWriter
from nncli.convert.onnx.lowerings.blockwise import Blocks, fake_quantized
from nncli.convert.onnx.lowerings.convolution import convolution
from nncli.convert.onnx.lowerings.linear import TRANSPOSED, matmul
from nncli.convert.onnx.quantized import quantized_input
from nncli.convert.onnx.registry import Trait, lowers
from nncli.convert.onnx.source import Node, OnnxValue, constant_of
from nncli.model import Array
from nncli.ops.extra.low_bit import Rounding
from nncli.rewrite.composing import layout


@lowers("ConvInteger", "MatMulInteger", traits=Trait.OWN_SCALES)
def integer_product(g: GraphWriter, node: Node) -> None:
    source, cast = node.x.producer, node.y.follower
    scaling = cast.y.follower if cast and cast.op == "Cast" else None
    refusal = Inexpressible(f"NNAPI has no {node.op}")
    if not (source and cast and scaling) or source.op != "DynamicQuantizeLinear":
        raise refusal
    _, x_scale, zero_point, *_ = *source.outputs, None, None
    factor = _other_factor(scaling, cast.y)
    scale = _other_factor(factor.producer if factor else None, x_scale)
    is_centred = zero_point is not None and node.optional(2) is zero_point
    if not (scale and is_centred) or scaling.y.element != TensorProto.FLOAT:
        raise refusal

    is_convolution, x = node.op == "ConvInteger", source.x
    scales = constant_of(scale, "the weights' scale")
    extents = (1,) * (node.y.rank - scales.ndim) + scales.shape
    is_by_channel = scales.size == extents[1 if is_convolution else -1]
    require(is_by_channel and scaling.y.rank == node.y.rank, "its scales are not one a channel")
    order = layout.channels_last(x.rank) if is_convolution else layout.plain(x.rank)
    rounded = OnnxValue(node.x.name, x.element, x.extents)
    g.define(rounded, fake_quantized(g, g.ref(x, order), 0, Rounding.ONNX), order)
    weights = _dequantized(g, node, scales.ravel(), 0 if is_convolution else -1)
    product = replace(g.absorb(g.absorb(node, cast), scaling), inputs=[rounded, weights])
    (convolution if is_convolution else matmul)(g, product)


def _other_factor(node: Node | None, factor: OnnxValue | None) -> OnnxValue | None:
    if node is None or node.op != "Mul" or factor not in node.given:
        return None
    return next((value for value in node.given if value is not factor), None)


def _dequantized(g: GraphWriter, node: Node, scales: Array, axis: int) -> OnnxValue:
    stored, given = node.required(1), node.optional(3)
    constant_of(stored, "its second factor")
    zero_points = constant_of(given, "the zero point").ravel() if given else np.zeros(1)
    real, channels = OnnxValue(stored.name, TensorProto.FLOAT, stored.dims), stored.extent(axis)
    require({len(scales), len(zero_points)} <= {1, channels}, "its scales are not one a channel")
    middle = 128 if stored.element == TensorProto.UINT8 else 0
    is_standard = (zero_points == middle).all() or len(scales) == len(zero_points) == 1
    if is_standard or stored.rank != 2:
        inputs = [stored, OnnxValue.of(scales), given]
        g.define_packed(
            real, quantized_input(replace(node, inputs=inputs), 0, stored.element, axis)
        )
        return real
    each = (np.broadcast_to(array, channels) for array in (scales, zero_points))
    blocks = Blocks.of_integers(stored, 0, stored.extent(0), *each)
    g.define(real, blocks.dequantized(g, stored.extent(0)), TRANSPOSED)
    return real

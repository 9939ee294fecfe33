"""Nodes that quantize, dequantize or compute on quantized values."""

from dataclasses import replace

import numpy as np

from nncli.convert.importing import Inexpressible
from nncli.convert.onnx.graph_writer import GraphWriter, require_standard
from nncli.convert.onnx.lowerings.blockwise import dequantize_blocks
from nncli.convert.onnx.lowerings.convolution import convolution
from nncli.convert.onnx.lowerings.linear import matmul
from nncli.convert.onnx.quantized import (
    before_dequantizing,
    quantization_at,
    quantized_input,
    real_constant,
)
from nncli.convert.onnx.registry import Trait, lowers
from nncli.convert.onnx.source import BYTES, Malformed, Node, OnnxValue, constant_of
from nncli.rewrite.forms import MAX_RANK


@lowers("QuantizeLinear", traits=Trait.OWN_SCALES)
def quantize(g: GraphWriter, node: Node) -> None:
    node.ignore("axis", "output_dtype", "saturate")  # the last concerns 8-bit floats
    quantization, source = quantization_at(node, 1, node.y), node.x.producer
    if source is not None and source.op == "DequantizeLinear" and source.x.constant is None:
        stored = source.x
        is_round_trip = (stored.element, stored.quantization) == (node.y.element, quantization)
        if is_round_trip and before_dequantizing(node.x) is stored:
            g.define(node.y, g.ref(stored, g.order(stored)), g.order(stored))
            return
    order = g.order(node.x)
    g.emit(node.y, "QUANTIZE", g.ref(node.x, order), order=order)


@lowers("DequantizeLinear", traits=Trait.OWN_SCALES)
def dequantize(g: GraphWriter, node: Node) -> None:
    node.ignore("axis", "output_dtype")
    x, y = node.x, node.y
    require_standard(y)
    if node.get("block_size"):
        dequantize_blocks(g, node)
        return
    if x.element not in BYTES and (real := real_constant(y)) is not None:  # a bias
        g.define(y, g.ref(OnnxValue.of(real.astype(y.dtype), y.name)))
        return
    stored = quantized_input(node, 0, x.element, node.get("axis", 1))
    if stored.constant is None or y.rank > MAX_RANK:
        order = g.order(stored)
        g.emit(y, "DEQUANTIZE", g.ref(stored, order), order=order)
        return
    scales, _, axis = stored.quantization or ((), 0, None)
    if axis is not None and len(scales) != stored.extent(axis):
        raise Malformed(f"it has {len(scales)} scales for {stored.extent(axis)} channels")
    g.define_packed(y, stored)


@lowers("QLinearConv", "QLinearMatMul", traits=Trait.OWN_SCALES)
def quantized_product(g: GraphWriter, node: Node) -> None:
    y, is_convolution = node.y, node.op == "QLinearConv"
    quantization_at(node, 6, y)
    x = quantized_input(node, 0, y.element, None)
    weights = quantized_input(node, 3, y.element, 0 if is_convolution else -1)
    inputs: list[OnnxValue | None] = [x, weights]
    if bias := node.optional(8):
        if x.quantization is None or weights.quantization is None:
            raise Inexpressible("an input is not quantized")
        scales = np.array(weights.quantization.scales, np.float32) * np.float32(
            x.quantization.scales[0]
        )
        inputs.append(OnnxValue.of(constant_of(bias, "the bias") * scales.astype(np.float64)))
    plain = replace(node, inputs=inputs, quantized=True)
    (convolution if is_convolution else matmul)(g, plain)

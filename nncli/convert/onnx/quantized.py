"""Quantized models. ONNX keeps a scale in the nodes around a tensor, and NNAPI in the tensor."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from nncli.convert.importing import Inexpressible
from nncli.convert.onnx.source import BYTES, Node, OnnxValue, Quantization, constant_of
from nncli.model import Array

# Each quantized input is followed by its scale and zero point.
QUANTIZED_INPUTS = {"DequantizeLinear": (0,), "QLinearConv": (0, 3), "QLinearMatMul": (0, 3)}
OUTPUT_SCALE = {"QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6}
KEEP_SCALE = {
    *("Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "MaxPool", "Pad", "Reshape"),
    *("Resize", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}


def quantization_at(
    node: Node, position: int, stored: OnnxValue, axis: int | None = None
) -> Quantization:
    """What the scale at this input, and the zero point after it, say about `stored`."""
    if stored.element not in BYTES:
        raise Inexpressible(f'"{stored.name}" is quantized to {stored.type_name}, and not 8 bits')
    scales = constant_of(node.required(position), "the scale")
    given = node.optional(position + 1)
    zero_points = np.unique(constant_of(given, "the zero point") if given else 0)
    if scales.ndim > 1 or node.get("block_size"):
        raise Inexpressible("it has a scale for each block, which NNAPI lacks")
    if scales.dtype not in (np.float32, np.float16) or not (scales.size and zero_points.size):
        raise Inexpressible(f"the scale is {scales.dtype} {list(scales.shape)}")
    if not (np.isfinite(scales).all() and (scales > 0).all()):
        raise Inexpressible("a scale is not positive and finite")
    listed = tuple(scales.reshape(-1).tolist())
    if len(listed) == len(zero_points) == 1:
        return Quantization(listed, int(zero_points[0]))
    if axis is None or stored.constant is None:
        raise Inexpressible("NNAPI has a scale for each channel only in weights")
    middle = 128 if stored.element == TensorProto.UINT8 else 0
    if zero_points.tolist() != [middle]:
        raise Inexpressible(f"with a scale for each channel, each zero point must be {middle}")
    return Quantization(listed, middle, stored.axis(axis))


def assign_quantization(nodes: Sequence[Node]) -> None:
    """Gives each computed 8-bit tensor the scale of its producer, or else of its first reader."""

    def assign(value: OnnxValue, node: Node, position: int) -> None:
        if value.constant is None and value.quantization is None:
            try:
                value.quantization = quantization_at(node, position, value)
            except Inexpressible:
                return  # lowering the node reports it

    def hand_on(source: OnnxValue, values: Sequence[OnnxValue]) -> None:
        for value in values:
            if value.element == source.element and value.constant is None:
                value.quantization = value.quantization or source.quantization

    for node in nodes:
        if node.op in OUTPUT_SCALE and node.optional(OUTPUT_SCALE[node.op]):
            assign(node.y, node, OUTPUT_SCALE[node.op])
        elif node.op in KEEP_SCALE and node.given:
            hand_on(node.given[0], node.writes)
    for node in reversed(nodes):
        for position in QUANTIZED_INPUTS.get(node.op, ()):
            if (value := node.optional(position)) and node.optional(position + 1):
                assign(value, node, position + 1)
        if node.op in KEEP_SCALE:
            hand_on(node.writes[0], node.given)


def quantized_input(node: Node, position: int, element: int, axis: int | None) -> OnnxValue:
    """The input with the quantization that this node gives it. Weights also take `element`."""
    stored = node.required(position)
    quantization = quantization_at(node, position + 1, stored, axis)
    if stored.constant is not None:
        return _weights(stored, quantization, element)
    if stored.quantization != quantization:
        raise Inexpressible(f'"{stored.name}" has another scale or zero point elsewhere')
    return stored


def _weights(stored: OnnxValue, quantization: Quantization, element: int) -> OnnxValue:
    """Moving the values and the zero point by 128 changes signedness and nothing else."""
    if quantization.axis is not None:
        element = TensorProto.INT8
    shift = 0 if element == stored.element else 128 if element == TensorProto.UINT8 else -128
    moved = quantization._replace(zero_point=quantization.zero_point + shift)
    view = replace(stored, element=element, quantization=moved, views={})
    return stored.views.setdefault((element, moved), view)  # so readers share one operand


def before_dequantizing(value: OnnxValue, element: int | None = None) -> OnnxValue | None:
    """The 8-bit tensor that a DequantizeLinear made this value from, if one did."""
    node = value.producer
    if node is None or node.op != "DequantizeLinear" or node.x.element not in BYTES:
        return None
    return quantized_input(node, 0, element or node.x.element, node.get("axis", 1))


def real_constant(value: OnnxValue) -> Array | None:
    """A constant's value, even where the model stores it as integers and a scale."""
    node = value.producer
    if value.constant is not None or node is None or node.op != "DequantizeLinear":
        return value.constant
    arrays = [given.constant for given in node.given if given.constant is not None]
    if len(arrays) < len(node.given) or arrays[0].ndim > 1 or node.get("block_size"):
        return None
    stored, scale, zero_point, *_ = (*(array.astype(np.float64) for array in arrays), 0)
    return np.asarray((stored - zero_point) * scale).reshape(value.dims)

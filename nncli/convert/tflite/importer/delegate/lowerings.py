"""The NNAPI operations that the delegate makes, where they differ from the plain import's."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nncli.convert.importing import require
from nncli.convert.tflite.format import tensors
from nncli.convert.tflite.format.tensors import BYTES, quantization_of, retyped, unshaped
from nncli.convert.tflite.importer.lowerings import IMPORTS
from nncli.convert.tflite.importer.node import Import, Node, Results, axis_of
from nncli.model import constant, tensor
from nncli.ops.arguments import F16, F32, Q8


def _mean(node: Node) -> Results:
    """NNAPI's MEAN at the input's scale, which truncates, and then an ADD of zero to rescale."""
    x, y = node.tensor(0), node.result()
    axes = node.integers(1)
    if quantization_of(x.operand) == quantization_of(y):
        return node.as_counterpart(x, axes=axes)
    means = node.add("MEAN", x, axes=axes, output=unshaped(x.operand), **node.parameters())
    return node.finish("ADD", means, constant([0], y.type, scale=1.0))


def _top_k(node: Node) -> Results:
    return node.builder.add_many(
        "TOPK_V2", node.tensor(0), k=node.integer(1), outputs=node.results(), name=node.name
    )


def _as_it_is(node: Node) -> Results:
    return node.as_counterpart(*node.tensors())


def _quantize(node: Node) -> Results:
    x = node.tensor(0)
    if x.operand.type in BYTES:
        x = node.add("DEQUANTIZE", x, output=retyped(x.operand, F32))
    return node.finish("QUANTIZE", x)


def _dequantize(node: Node) -> Results:
    x = node.tensor(0)
    if x.operand.type is F16 and x.operand.data is not None:
        return tensors.holding(node.result(), node.constant(0).astype(np.float32))
    return IMPORTS["DEQUANTIZE"].function(node)


def _cosine(node: Node) -> Results:
    return node.finish("SIN", node.add("SUB", [math.pi / 2], node.tensor(0)))


def _leaky_relu(node: Node) -> Results:
    x, alpha = node.tensor(0), node.options.alpha
    if x.operand.type not in BYTES:
        return node.finish("PRELU", x, [alpha])
    return node.finish("PRELU", x, constant([1], x.operand.type, scale=alpha))


def _squared_difference(node: Node) -> Results:
    (a, b), y, between = node.tensors(2), node.result(), None
    if y.type in BYTES:
        middle = 128 if y.type is Q8 else 0
        largest = math.sqrt(max(middle + 127 - y.zero_point, 0) * y.scale)
        between = tensor(y.type, None, largest / 127, middle)
    difference = node.add("SUB", a, b, output=between)
    return node.finish("MUL", difference, difference)


def _fully_connected(node: Node) -> Results:
    is_quantized = node.tensor(0).operand.type in BYTES
    is_per_channel = is_quantized and node.tensor(1).operand.channels
    require(not is_per_channel, "FULLY_CONNECTED cannot have per-channel weights")
    return IMPORTS["FULLY_CONNECTED"].function(node)


def _unpack(node: Node) -> Results:
    dims, ys = node.dims(0), [replace(y, shape=None) for y in node.results()]
    axis = axis_of(node.options.axis, len(dims))
    merged = (*dims[:axis], math.prod(dims[axis : axis + 2]), *dims[axis + 2 :])
    x = node.reshape(node.tensor(0), merged)
    return node.builder.add_many("SPLIT", x, axis=axis, count=len(ys), outputs=ys, name=node.name)


_FORMS: dict[str, Callable[[Node], Results]] = {
    **dict.fromkeys(("CAST", "MAXIMUM", "MINIMUM", "SELECT"), _as_it_is),
    "COS": _cosine,
    "DEQUANTIZE": _dequantize,
    "FULLY_CONNECTED": _fully_connected,
    "LEAKY_RELU": _leaky_relu,
    "MEAN": _mean,
    "QUANTIZE": _quantize,
    "SQUARED_DIFFERENCE": _squared_difference,
    "TOPK_V2": _top_k,
    "UNPACK": _unpack,
}


def lowering_of(builtin: str) -> Import:
    """How the delegate imports a builtin. It never computes a quantized operator in float."""
    return Import(_FORMS.get(builtin) or IMPORTS[builtin].function, through_float=False)

"""Taking the nodes that follow an operation into it, where the result stays the same."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from itertools import permutations
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from nncli.convert.importing import Inexpressible
from nncli.convert.onnx.graph_writer import GraphWriter
from nncli.convert.onnx.quantized import before_dequantizing, quantization_at
from nncli.convert.onnx.source import FLOATS, Malformed, Node, OnnxValue
from nncli.model import Array
from nncli.model.extents import is_fixed
from nncli.ops.numerics.activation import REAL_BOUNDS, Activation


def omitted_bounds(node: Node) -> tuple[float, float]:
    """A Clip of floats makes infinity finite even where it has no bound."""
    largest = float(np.finfo(np.float16 if node.x.element == TensorProto.FLOAT16 else "f4").max)
    return -largest, largest


def clip_bounds(node: Node) -> tuple[float, float]:
    low, high = map(node.get, ("min", "max"), omitted_bounds(node))
    if np.size(low) != 1 or np.size(high) != 1:
        raise Malformed("a bound is not one number")
    return np.array(low).item(), np.array(high).item()


def activation_of(node: Node) -> Activation:
    """The fused activation that does the node's work, or else NONE."""
    if node.op == "Relu":
        return Activation.RELU
    are_real = all(
        v.constant is not None and v.element in FLOATS and v.size == 1 for v in node.given[1:]
    )
    if node.op != "Clip" or not are_real:
        return Activation.NONE
    bounds, follower = clip_bounds(node), node.y.follower
    is_quantized = node.quantized or (follower is not None and follower.op == "QuantizeLinear")
    if is_quantized and bounds[1] == omitted_bounds(node)[1]:  # it saturates long before that
        bounds = bounds[0], math.inf
    return next((found for found in Activation if REAL_BOUNDS[found] == bounds), Activation.NONE)


class Affine(NamedTuple):
    """`x * scale + shift`, with one number of each for a channel, in float64."""

    scale: Array
    shift: Array

    def then(self, other: "Affine") -> "Affine":
        return Affine(self.scale * other.scale, self.shift * other.scale + other.shift)


def batch_normalization(node: Node) -> Affine | None:
    """The node as a scale and a shift, or None if its statistics are not constant."""
    arrays = [v.constant.astype(np.float64) for v in node.given[1:] if v.constant is not None]
    if len(arrays) != 4 or is_training(node) or any(array.ndim != 1 for array in arrays):
        return None
    channels = node.x.sizes[1:2]
    if len({*map(len, arrays), *filter(is_fixed, channels)}) > 1:
        return None
    gamma, beta, mean, variance = arrays
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + node.get("epsilon"))
        return Affine(scale, beta - mean * scale)


def is_training(node: Node) -> bool:
    return bool(node.get("training_mode")) or len(node.writes) > 1


def with_affine(
    g: GraphWriter, node: Node, axis: int, may_scale: Callable[[], bool] = lambda: True
) -> tuple[Node, Affine]:
    """Absorbs what only scales and shifts the result's channels, which run along `axis`."""
    channels = node.y.extent(axis)
    total = Affine(np.ones(channels), np.zeros(channels))
    while node.y.element in FLOATS and (follower := node.y.follower) is not None:
        step = _affine(follower, node.y, axis)
        if step is None or not all(np.isfinite(part).all() for part in step):
            break
        # In float16, scaled weights would round differently, and might vanish.
        if (step.scale != 1).any() and not (node.y.element == TensorProto.FLOAT and may_scale()):
            break
        node, total = g.absorb(node, follower), total.then(step)
    return node, total


def _affine(node: Node, x: OnnxValue, axis: int) -> Affine | None:
    if node.op == "BatchNormalization" and node.x is x and x.axis(axis) == 1:
        return batch_normalization(node)
    if node.op not in ("Add", "Mul") or node.y.extents != x.extents:
        return None
    array = next(value for value in node.given if value is not x).constant
    if array is None:
        return None
    extents = (1,) * (x.rank - array.ndim) + array.shape
    if array.size != extents[axis]:
        return None
    numbers = array.reshape(-1).astype(np.float64)
    return Affine(np.ones(1), numbers) if node.op == "Add" else Affine(numbers, np.zeros(1))


def as_gelu(g: GraphWriter, erf: Node) -> Node | None:
    """One node for `x × (1 + Erf(x / √2)) × 0.5`, which is how GELU is written before opset 20.

    The three factors may be multiplied in any order.
    """
    scaling, addition = erf.x.producer, erf.y.follower
    x = _operand_of(scaling, "Div", math.sqrt(2)) or _operand_of(scaling, "Mul", math.sqrt(0.5))
    if x is None or x.element != TensorProto.FLOAT or not _operand_of(addition, "Add", 1):
        return None
    product = addition and addition.y.follower
    if addition is None or product is None or product.op != "Mul":
        return None
    other = next((value for value in product.given if value is not addition.y), addition.y)
    rest, factors = [addition, product], [other]
    if _operand_of(other.producer, "Mul", 0.5) is not x:
        last = product.y.follower
        if last is None or last.op != "Mul":
            return None
        rest.append(last)
        factors += [value for value in last.given if value is not product.y]
        if x not in factors or not any(_is_number(factor, 0.5) for factor in factors):
            return None
    if rest[-1].y.rank != x.rank:
        return None
    return reduce(g.absorb, rest, replace(erf, inputs=[x]))


def _operand_of(node: Node | None, op: str, number: float) -> OnnxValue | None:
    """The computed input of a node that adds this number, or multiplies or divides by it."""
    if node is None or node.op != op or len(node.given) != 2:
        return None
    pairs = [node.given] if op == "Div" else permutations(node.given)
    return next((x for x, other in pairs if _is_number(other, number)), None)


def _is_number(value: OnnxValue, number: float) -> bool:
    """Whether the value is this one constant, up to float32's rounding."""
    array = value.constant
    return array is not None and array.size == 1 and abs(array.item() / number - 1) < 2**-23


def as_quantized(g: GraphWriter, node: Node) -> Node:
    """The node between its DequantizeLinear and QuantizeLinear nodes, as one quantized node."""
    outputs = [_quantized_result(g, node, value) for value in node.outputs]
    element = outputs[0].element
    inputs = [value and (before_dequantizing(value, element) or value) for value in node.inputs]
    return replace(node, inputs=inputs, outputs=list(outputs), quantized=True)


def _quantized_result(g: GraphWriter, node: Node, value: OnnxValue | None) -> OnnxValue:
    quantize = value.follower if value else None
    if quantize is None or quantize.op != "QuantizeLinear" or quantize.x is not value:
        raise Inexpressible("a result is not quantized")
    quantization_at(quantize, 1, quantize.y)
    return g.absorb(node, quantize).y

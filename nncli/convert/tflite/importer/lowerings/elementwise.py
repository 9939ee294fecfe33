"""Arithmetic, activations and conversions of type."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from nncli.convert.importing import require
from nncli.convert.tflite.format import tensors
from nncli.convert.tflite.format.counterparts import BROADCASTING, COMPARISONS, ELEMENTWISE
from nncli.convert.tflite.format.schema import TensorType
from nncli.convert.tflite.format.tensors import BYTES, quantization_of, retyped
from nncli.convert.tflite.importer.lowerings import int64
from nncli.convert.tflite.importer.node import THROUGH_FLOAT, Node, Results, imports
from nncli.graph import Ref
from nncli.model import TENSOR_INT64, constant, tensor
from nncli.ops import extra
from nncli.ops.arguments import B8, F16, F32, I32, Q8, Q8_SIGNED
from nncli.ops.numerics.activation import FLOAT32_MAX
from nncli.rewrite.forms import tanh_gelu_gate


@imports(*ELEMENTWISE, *BROADCASTING, "SOFTMAX", through_float=True)
@imports("LOCAL_RESPONSE_NORMALIZATION")
def same_tensors(node: Node) -> Results:
    return node.as_counterpart(*node.tensors())


@imports(*COMPARISONS, through_float=True)
def compare(node: Node) -> Results:
    if int64.reads_int64(node):
        return _narrow_or_wide(node, int64.compare)
    return same_tensors(node)


def _narrow_or_wide(node: Node, in_int32: Callable[[Node], Results]) -> Results:
    return node.first_of(lambda: in_int32(node), lambda: same_tensors(node))


@imports("ATAN2", "COS", "FLOOR_MOD", "ROUND", "SIGN")
def own_function(node: Node) -> Results:
    return node.finish(getattr(extra, node.builtin), *node.tensors())


@imports("DIV", through_float=True)
def divide(node: Node) -> Results:
    if node.table(0).type not in (TensorType.INT32, TensorType.INT64):
        return same_tensors(node)
    require(node.extra_reason, "TFLite rounds an integer quotient toward zero, and NNAPI down")
    node.require_no_activation()
    a, b = node.tensors(2)
    floor = node.add("DIV", a, b)
    is_inexact = node.add("ABS", node.add(extra.SIGN, node.add(extra.FLOOR_MOD, a, b)))
    sign = node.add("MINIMUM", node.add(extra.SIGN, floor), node.number_like(0, a.operand))
    return node.finish("SUB", floor, node.add("MUL", sign, is_inexact))


@imports("FLOOR_DIV")
def floor_divide(node: Node) -> Results:
    a, b = node.tensors(2)
    if a.operand.type in (I32, TENSOR_INT64):
        return node.finish("DIV", a, b)
    return node.finish("FLOOR", node.add("DIV", a, b))


@imports("MAXIMUM", "MINIMUM")
def extreme(node: Node) -> Results:
    if int64.reads_int64(node):
        return _narrow_or_wide(node, int64.extreme)
    a, b = node.tensors(2)
    _require_alike(node, a, b)
    return node.as_counterpart(a, b)


@imports("SELECT", "SELECT_V2")
def select(node: Node) -> Results:
    condition, a, b = node.tensors(3)
    _require_alike(node, a, b)
    if node.builtin == "SELECT_V2":
        return choose(node, condition, a, b)
    if not node.extra_reason:
        return node.finish("SELECT", condition, a, b)
    if len(node.shape(0)) == 1:  # it chooses whole rows
        condition = node.reshape(condition, [-1, *[1] * (len(node.shape(1)) - 1)])
    return node.finish(extra.SELECT_V2, condition, a, b)


def choose(node: Node, condition: Ref, a: Ref, b: Ref) -> Ref:
    """The result of a selection that broadcasts. Open extents that meet are taken to be equal."""
    if node.extra_reason:
        return node.finish(extra.SELECT_V2, condition, a, b)
    shape = condition.operand.shape
    require(shape is not None, "the rank of its condition is not known before a run")
    for x in a, b:
        pairs = zip((x.operand.shape or ())[::-1], (shape or ())[::-1], strict=False)
        require(all(n is not None or to is None for n, to in pairs), "its condition may broadcast")
    a, b = (
        x if x.operand.shape == shape else node.broadcast(x, node.shape_of(condition))
        for x in (a, b)
    )
    return node.finish("SELECT", condition, a, b)


def _require_alike(node: Node, *xs: Ref) -> None:
    require(
        all(quantization_of(x.operand) == quantization_of(node.result()) for x in xs),
        "its tensors are quantized differently, which TFLite ignores and NNAPI does not",
    )


@imports("ADD_N")
def add_all(node: Node) -> Results:
    *first, last = node.tensors()
    require(first, "it has one input, but needs two")
    return node.finish("ADD", reduce(lambda a, b: node.add("ADD", a, b), first), last)


@imports("SQUARE")
def square(node: Node) -> Results:
    x = node.tensor(0)
    return node.finish("MUL", x, x)


@imports("SQUARED_DIFFERENCE", through_float=True)
def squared_difference(node: Node) -> Results:
    a, b = _real_tensors(node, 2)
    difference = node.add("SUB", a, b)
    return node.finish("MUL", difference, difference)


@imports("CEIL")
def ceiling(node: Node) -> Results:
    return node.finish("NEG", node.add("FLOOR", node.add("NEG", node.tensor(0))))


@imports("ELU", through_float=True)
def elu(node: Node) -> Results:
    return node.finish("ELU", node.tensor(0), alpha=1.0)


@imports("GELU", through_float=True)
def gelu(node: Node) -> Results:
    (x,) = _real_tensors(node, 1)
    if node.options.approximate:
        return node.finish("MUL", x, tanh_gelu_gate(node.add, x))
    return node.finish(extra.GELU, x)


@imports("LEAKY_RELU", through_float=True)
def leaky_relu(node: Node) -> Results:
    (x,) = _real_tensors(node, 1)
    return node.finish("PRELU", x, [node.options.alpha])


@imports("RELU_0_TO_1", through_float=True)
def clamp_to_unit(node: Node) -> Results:
    (x,) = _real_tensors(node, 1)
    return node.finish("RELU1", node.add("RELU", x))


def _real_tensors(node: Node, count: int) -> list[Ref]:
    """The inputs, which must not be 8-bit: rounding between several steps would lose too much."""
    xs = node.tensors(count)
    require(all(x.operand.type not in BYTES for x in xs), f"NNAPI has no quantized {node.builtin}")
    return xs


@imports("LOG_SOFTMAX", through_float=True)
def log_softmax(node: Node) -> Results:
    return node.finish("LOG_SOFTMAX", node.tensor(0), beta=1.0, axis=-1)


@imports("L2_NORMALIZATION")
def l2_normalization(node: Node) -> Results:
    node.require_no_activation()
    return node.as_counterpart(node.tensor(0))


@imports("FAKE_QUANT")
def fake_quantize(node: Node) -> Results:
    """Rounds to evenly spaced values, whose range is moved so that 0 is one of them."""
    x, options = node.tensor(0), node.options
    require(not options.narrowRange, "LiteRT has no FAKE_QUANT with a narrow range")
    require(2 <= options.numBits <= 16, f"it has {options.numBits} bits, but may have 2 to 16")
    top, low, high = 2**options.numBits - 1, np.float32(options.min), np.float32(options.max)
    require(-FLOAT32_MAX / 2 < low <= 0 <= high < FLOAT32_MAX / 2, "its range leaves out 0")
    scale = (high - low) / np.float32(top)
    require(scale >= np.finfo(np.float32).tiny, "its range is empty")
    zero_point = min(math.floor(float(-low / scale) + 0.5), top)
    low, high = (np.float32(step - zero_point) * scale for step in (0, top))
    if top != 255:
        x = node.add("MINIMUM", x, [high])
    if top <= 255:
        steps = node.add("QUANTIZE", x, output=tensor(Q8, None, float(scale), zero_point))
        return node.finish("DEQUANTIZE", steps)
    shifted = node.add("MUL", node.add("SUB", x, [low], activation="RELU"), [1 / scale])
    steps = node.add("FLOOR", node.add("ADD", shifted, [0.5]))
    return node.finish("ADD", node.add("MUL", steps, [scale]), [low])


@imports("QUANTIZE")
def quantize(node: Node) -> Results:
    x, y = node.tensor(0), node.result()
    if x.operand.type not in BYTES:
        return node.finish("QUANTIZE", x)

    def in_integers() -> Ref:
        """Rounds twice, exactly as TFLite does."""
        require(x.operand.type is y.type and x.operand.scale != y.scale, "it changes no scale")
        channels = node.extent(0, -1)
        ones = constant(
            tensors.implied(channels, np.int8, 1).reshape(1, 1, 1, -1), y.type, scale=1.0
        )
        zeros = constant(tensors.implied(channels, np.int32), I32, scale=x.operand.scale)
        return node.finish("DEPTHWISE_CONV_2D", x, ones, zeros, padding="VALID")

    def in_floats() -> Ref:
        if x.operand.scale != y.scale:
            node.changes.append(THROUGH_FLOAT)
        return node.finish("QUANTIZE", node.add("DEQUANTIZE", x, output=retyped(x.operand, F32)))

    return node.first_of(in_integers, in_floats, reason_of_last=True)


@imports("DEQUANTIZE")
def dequantize(node: Node) -> Results:
    x = node.tensor(0)
    return node.finish("CAST" if x.operand.type is F16 else "DEQUANTIZE", x)


@imports("DENSIFY")
def densify(node: Node) -> Results:
    return node.given(0)  # a sparse constant is made dense as it is read


@imports("CAST")
def cast(node: Node) -> Results:
    if node.table(0).type == node.output_table().type and node.index(0) in node.scope.values:
        source = node.given(0)
        if quantization_of(source.operand) == quantization_of(node.declared()):
            return source
    x = node.scope.narrowed.get(node.index(0)) or node.tensor(0)
    if x.operand.type is I32 and node.output_table().type == TensorType.INT64:
        return x  # it is widened later, and only if something needs it so
    types = x.operand.type, node.result().type
    if types == (TENSOR_INT64, B8):
        return node.finish("NOT_EQUAL", node.integers(0), [0])
    if types == (B8, TENSOR_INT64):
        x = node.add("CAST", x, output=retyped(x.operand, I32))
    if TENSOR_INT64 in types:
        return node.finish(extra.CAST_INT64, x)
    if types in ((F32, B8), (I32, B8)):
        return node.finish("NOT_EQUAL", x, [0])
    if types in ((B8, F32), (B8, I32)):
        one, zero = (node.builder.constant([number], types[1]) for number in (1, 0))
        return node.finish("CAST", x) if node.extra_reason else choose(node, x, one, zero)
    may_wrap = types[0] in (I32, *BYTES) and types[1] in BYTES and types[0] is not types[1]
    require(not may_wrap, "TFLite wraps an integer that is out of range, and NNAPI clamps it")
    if types == (Q8_SIGNED, F32) and quantization_of(x.operand) == (Q8_SIGNED, 1, 0):
        return node.finish("DEQUANTIZE", x)
    return node.finish("CAST", x)

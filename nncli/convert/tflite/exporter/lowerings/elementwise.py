"""Arithmetic, activations and conversions of type."""

import math

from nncli.convert.tflite.exporter.emitter import Emitter, exports
from nncli.convert.tflite.exporter.subgraph import TensorRef
from nncli.convert.tflite.format.counterparts import (
    BROADCASTING,
    COMPARISONS,
    ELEMENTWISE,
    operations,
)
from nncli.ops import Op
from nncli.ops.arguments import B8, F16, F32, I32
from nncli.ops.numerics.quantization import stored_range


def _inputs(emitter: Emitter) -> list[TensorRef]:
    xs = [emitter.read(value) for value in emitter.op.tensors if value]
    if len(xs) == 2:
        return [_with_axes_of(emitter, xs[0], xs[1]), _with_axes_of(emitter, xs[1], xs[0])]
    return xs


def _with_axes_of(emitter: Emitter, x: TensorRef, other: TensorRef) -> TensorRef:
    """XNNPACK takes a constant of one element for a scalar, and loses the axes that it adds."""
    dims = other.operand.dims or ()
    if other.operand.data is None or math.prod(dims) > 1 or x.operand.shape is None:
        return x
    return emitter.with_rank(x, len(dims))


@exports(*operations(*ELEMENTWISE, *BROADCASTING), "DEQUANTIZE", "QUANTIZE")
@exports("ATAN2", "COS", "GELU", "ROUND", "SELECT_V2")
def same_tensors(emitter: Emitter, op: Op) -> TensorRef:
    return emitter.as_counterpart(*_inputs(emitter))


@exports("PRELU")
def prelu(emitter: Emitter, op: Op) -> TensorRef:
    """TFLite broadcasts only alpha, so x is first repeated where alpha is the larger."""
    x, alpha = _inputs(emitter)
    if op.x.shape is not None and op.alpha.shape is not None:
        x = emitter.broadcast(x, emitter.dims(alpha))
    return emitter.as_counterpart(x, alpha)


@exports("RSQRT")
def reciprocal_root(emitter: Emitter, op: Op) -> TensorRef:
    """TFLite's quantized RSQRT takes only int8, and fails on an input that is not positive."""
    x = emitter.dequantized(emitter.read(op.x))
    if op.x.quantized:  # the least input is one whose result just saturates
        least = (op.y.scale * 256) ** -2
        x = emitter.emit("MAXIMUM", x, emitter.constant(least))
    return emitter.quantized_like(emitter.emit("RSQRT", x), emitter.result())


@exports(*COMPARISONS)
def compare(emitter: Emitter, op: Op) -> TensorRef:
    """Bytes are compared as real numbers, which TFLite only approximates."""
    xs = [_exactly_dequantized(emitter, x) for x in _inputs(emitter)]
    if op.a.type is B8 and op.name not in ("EQUAL", "NOT_EQUAL"):
        xs = [emitter.cast(x, I32) for x in xs]
    return emitter.as_counterpart(*xs)


def _exactly_dequantized(emitter: Emitter, x: TensorRef) -> TensorRef:
    """DEQUANTIZE's last bit depends on the kernel, which would make equal bytes unequal."""
    if not x.operand.quantized:
        return x
    scale = emitter.constant(x.operand.scale)
    steps = emitter.emit("DIV", emitter.dequantized(x), scale)
    whole = emitter.emit("FLOOR", emitter.emit("ADD", steps, emitter.constant(0.5)))
    return emitter.emit("MUL", whole, scale)


@exports("MAXIMUM", "MINIMUM", "SELECT")
def choose(emitter: Emitter, op: Op) -> TensorRef:
    """TFLite's operator copies stored values, so the inputs are first rescaled to the result."""
    condition = [emitter.read(op.condition)] if op.name == "SELECT" else []
    a, b = (emitter.quantized_like(emitter.read(x), emitter.result()) for x in (op.a, op.b))
    if condition and op.y.operand.dims is None:  # the source may broadcast where sizes differ
        return emitter.emit("SELECT_V2", *condition, a, b, like=emitter.result())
    return emitter.as_counterpart(*condition, a, b)


@exports("ELU")
def elu(emitter: Emitter, op: Op) -> TensorRef:
    x = emitter.read(op.x)
    if op.alpha == 1:
        return emitter.as_counterpart(x)
    if op.alpha < 0:  # NNAPI's formula then bends the positive side, and is 0 on the other
        above = emitter.emit("RELU", x)
        growth = emitter.emit("SUB", emitter.emit("EXP", above), emitter.constant(1.0))
        return emitter.emit("ADD", above, emitter.emit("MUL", growth, emitter.constant(op.alpha)))
    below = emitter.emit("ELU", emitter.emit("MINIMUM", x, emitter.constant(0.0)))
    return emitter.emit(
        "ADD", emitter.emit("RELU", x), emitter.emit("MUL", below, emitter.constant(op.alpha))
    )


@exports("CAST")
def cast(emitter: Emitter, op: Op) -> TensorRef:
    x, y = emitter.read(op.x), emitter.result()
    if op.x.type is F16 and y.type is F32:
        return x
    if y.quantized and op.x.type not in (y.type, B8):  # NNAPI clamps, and TFLite would wrap
        x = emitter.clamped(emitter.cast(x, I32) if op.x.quantized else x, *stored_range(op.y))
    return emitter.as_counterpart(x)

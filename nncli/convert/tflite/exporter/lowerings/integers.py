"""Division and signs, for which TFLite's integer kernels are missing or can fail."""

import numpy as np

from nncli.convert.tflite.exporter.emitter import Emitter, exports
from nncli.convert.tflite.exporter.lowerings.elementwise import same_tensors
from nncli.convert.tflite.exporter.subgraph import TensorRef
from nncli.convert.tflite.format.tensors import retyped
from nncli.model import TENSOR_INT64 as I64
from nncli.ops import Op
from nncli.ops.arguments import B8, F32

SHORTFALL = 1 - 2**-21  # more than float32's errors, so an estimated quotient is never too large
ESTIMATES = 3  # each settles 20 bits


@exports("ABS")
def magnitude(emitter: Emitter, op: Op) -> TensorRef:
    if op.x.type != I64:
        return same_tensors(emitter, op)
    x = emitter.read(op.x)
    return emitter.emit("MAXIMUM", x, emitter.emit("NEG", x))


@exports("SIGN")
def sign(emitter: Emitter, op: Op) -> TensorRef:
    if op.x.dtype.kind == "f":
        return same_tensors(emitter, op)
    return emitter.clamped(emitter.read(op.x), -1, 1)


@exports("FLOOR_MOD")
def remainder(emitter: Emitter, op: Op) -> TensorRef:
    """LiteRT fails on an integer divisor of 0, and can crash on −1. Those leave what 1 leaves."""
    if op.b.dtype.kind == "f":
        return same_tensors(emitter, op)
    divisor = _without(emitter, emitter.read(op.b), [0, -1])
    return emitter.as_counterpart(emitter.read(op.a), divisor)


@exports("DIV")
def divide(emitter: Emitter, op: Op) -> TensorRef:
    if not op.is_integer:
        return same_tensors(emitter, op)
    a, b = emitter.read(op.a), emitter.read(op.b)
    divisor = _without(emitter, b, [0])
    if op.y.type == I64:
        quotient = _long_division(emitter, a, divisor)
    else:
        quotient = emitter.emit("FLOOR_DIV", a, divisor, like=emitter.result())
    if divisor is b:
        return quotient
    is_given = emitter.emit("EQUAL", b, divisor, like=retyped(b.operand, B8))
    zero = emitter.filled(0, b.operand)
    return emitter.emit("SELECT_V2", is_given, quotient, zero, like=quotient.operand)


def _without(emitter: Emitter, divisor: TensorRef, unwanted: list[int]) -> TensorRef:
    """The divisor, with 1 in place of these values."""
    like = divisor.operand
    if like.data is None or np.isin(like.value(), unwanted).any():
        for value in unwanted:
            found = emitter.emit(
                "EQUAL", divisor, emitter.filled(value, like), like=retyped(like, B8)
            )
            divisor = emitter.emit("SELECT_V2", found, emitter.filled(1, like), divisor, like=like)
    return divisor


def _long_division(emitter: Emitter, a: TensorRef, b: TensorRef) -> TensorRef:
    """TFLite cannot divide int64, so float32 estimates the quotient of what remains each time."""
    whole = emitter.result()
    real, divisor = retyped(whole, F32), emitter.cast(b, F32)

    def over_b(x: TensorRef) -> TensorRef:
        return emitter.emit("DIV", emitter.cast(x, F32), divisor, like=real)

    parts = []
    for _ in range(ESTIMATES):
        parts.append(emitter.cast(emitter.emit("MUL", over_b(a), emitter.constant(SHORTFALL)), I64))
        a = emitter.emit("SUB", a, emitter.emit("MUL", parts[-1], b), like=whole)
    last = emitter.emit("SUB", over_b(a), over_b(emitter.emit("FLOOR_MOD", a, b)))
    quotient = emitter.cast(emitter.emit("ROUND", last), I64)
    for part in parts:
        quotient = emitter.emit("ADD", quotient, part)
    return quotient

"""Activations, mathematical functions and conversions of one tensor."""

from __future__ import annotations

import numpy as np

from nncli.compiler.ir import float_math
from nncli.compiler.ir.builder import along
from nncli.compiler.ir.formulas import Expression, Function
from nncli.compiler.ir.views import View
from nncli.compiler.lowering.context import Context, clamp, lowers, real
from nncli.compiler.lowering.operands import element_of
from nncli.compiler.lowering.tables import through_table
from nncli.ops.common.elementwise import Curve, SameShape
from nncli.ops.extra.functions import CastInt64
from nncli.ops.families.activations import Clamp, Elu
from nncli.ops.families.conversion import Cast, Dequantize, Quantize
from nncli.ops.numerics.quantization import stored_range

FUNCTIONS: dict[str, Function] = {
    "ABS": lambda x: abs(x),
    "COS": float_math.cos,
    "ERF": float_math.erf,
    "EXP": float_math.exp,
    "FLOOR": lambda x: x.apply("floor"),
    "GELU": float_math.gelu,
    "HARD_SWISH": lambda x: x * ((x + 3).clamp(0, 6) * (1 / 6)),
    "LOG": float_math.log,
    "LOGISTIC": float_math.logistic,
    "NEG": lambda x: -x,
    "ROUND": float_math.round_half_even,
    "RSQRT": lambda x: 1 / x.apply("sqrt"),
    "SIGN": float_math.sign,
    "SIN": float_math.sin,
    "SQRT": lambda x: x.apply("sqrt"),
    "TANH": float_math.tanh,
}


@lowers(*FUNCTIONS)
def function(context: Context, op: SameShape) -> View:
    x = context[op.x]
    if isinstance(op, Curve) and op.x.quantized:
        return through_table(context, x, op.x, op.y, op.table)
    return context.map(x.dtype, FUNCTIONS[op.name], x)


@lowers("RELU", "RELU1", "RELU6")
def relu(context: Context, op: Clamp) -> View:
    return context.map(element_of(op.y), clamp(op.bounds, op.y), context[op.x])


@lowers("ELU")
def elu(context: Context, op: Elu) -> View:
    def formula(x: Expression) -> Expression:
        curve = float_math.expm1(x) * op.alpha
        return x.maximum(0) + x.like(0).minimum(curve)

    return context.map(np.float32, formula, context[op.x])


@lowers("DEQUANTIZE")
def dequantize(context: Context, op: Dequantize) -> View:
    x, channels = context[op.x], op.x.operand.channels
    if channels is None:
        return context.map(np.float32, lambda value: real(value, op.x), x)
    scales = along(np.array(channels.scales, np.float32), channels.axis, x.rank)
    return context.map(np.float32, lambda value, scale: value.astype(np.float32) * scale, x, scales)


@lowers("QUANTIZE")
def quantize(context: Context, op: Quantize) -> View:
    saturate = clamp(stored_range(op.y), op.y)

    def formula(x: Expression) -> Expression:
        steps = float_math.round_half_away(saturate(_without_nan(x / op.y.scale)))
        return steps.astype(np.int32).astype(np.int16)

    return context.map(element_of(op.y), formula, context[op.x])


@lowers("CAST")
def cast(context: Context, op: Cast) -> View:
    x, dtype = context[op.x], element_of(op.y).compute
    if op.x.type == op.y.type and op.x.zero_point == op.y.zero_point:
        return x

    def formula(value: Expression) -> Expression:
        stored = value + op.x.zero_point if op.x.quantized else value
        if dtype.kind in "fb":
            return stored.astype(dtype)
        if stored.dtype == np.float32 and dtype == np.int32:  # whose highest is no float32
            inside = _without_nan(stored).clamp(-(2.0**31), 2.0**31 - 128).astype(np.int32)
            return (stored >= 2.0**31).select(2**31 - 1, inside)
        limited = _without_nan(stored.astype(np.float64)).clamp(*stored_range(op.y))
        return limited.astype(np.int32).astype(dtype) - op.y.zero_point

    return context.map(element_of(op.y), formula, x)


@lowers("CAST_INT64")
def cast_int64(context: Context, op: CastInt64) -> View:
    def convert(x: Expression) -> Expression:
        if x.dtype.kind == "f":  # as on x86, NaN and values out of range become the lowest int64
            return (abs(x) < 2.0**63).select(x, x.like(-(2.0**63))).astype(np.int64)
        return x.saturate(np.int32) if op.saturates and dtype == np.int32 else x.astype(dtype)

    dtype = element_of(op.y).compute
    return context.map(dtype, convert, context[op.x])


def _without_nan(x: Expression) -> Expression:
    return x.equals(x).select(x, x.like(0))

"""Broadcast arithmetic."""

from __future__ import annotations

import operator
from functools import partial

import numpy as np

from nncli.compiler.ir.fixed_point import rescale_by
from nncli.compiler.ir.float_math import atan2, floor_mod, largest, power, smallest
from nncli.compiler.ir.formulas import Expression, Function
from nncli.compiler.ir.layers import Product
from nncli.compiler.ir.views import View, literal
from nncli.compiler.lowering.context import Context, clamp, lowers
from nncli.compiler.lowering.operands import element_of
from nncli.compiler.lowering.sums import quantized_sum
from nncli.compiler.lowering.tables import requantized
from nncli.ops.common.elementwise import Binary
from nncli.ops.families.arithmetic import Arithmetic, Sum
from nncli.ops.families.binary import Extremum, Pow, Prelu
from nncli.ops.numerics.quantization import Multiplier, stored_range

PLAIN: dict[str, Function] = {
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
    "DIV": operator.truediv,
}


@lowers(*PLAIN)
def arithmetic(context: Context, op: Arithmetic) -> View:
    a, b = context[op.a], context[op.b]
    if op.is_integer:
        return context.map(a.dtype, _floor_divide if op.name == "DIV" else PLAIN[op.name], a, b)
    combine, activate = PLAIN[op.name], clamp(op.bounds, op.y)
    if op.name == "DIV" and (factor := _reciprocal_for_logits(context, a, b)):
        combine, b = operator.mul, factor
    if op.y.quantized and isinstance(op, Sum):
        combine = quantized_sum(op, may_search=not context.is_dry_run)
    elif op.y.quantized:
        combine = partial(_quantized_product, op.multiplier)
    return context.map(element_of(op.y), lambda a, b: activate(combine(a, b)), a, b)


def _quantized_product(multiplier: Multiplier, a: Expression, b: Expression) -> Expression:
    return rescale_by(a.astype(np.int32) * b.astype(np.int32), multiplier).saturate(np.int16)


def _reciprocal_for_logits(context: Context, a: View, b: View) -> View | None:
    """Multiplying is quicker than dividing, but rounds differently. So do attention's scores."""
    last = context.steps[-1] if context.steps else None
    if not (context.makes_logits and isinstance(last, Product) and last.output.buffer is a.buffer):
        return None
    if not (b.is_constant and b.size == 1 and 1e-30 < abs(b.array().item()) < 1e30):
        return None
    return literal(1 / b.array())


def _floor_divide(a: Expression, b: Expression) -> Expression:
    if a.dtype == np.int32:  # float64 holds every such quotient closely enough for its floor
        quotient = (a.astype(np.float64) / b.astype(np.float64)).apply("floor")
        return b.equals(0).select(0, quotient).astype(np.int64).astype(np.int32)
    # The division is unsigned, so even the lowest integer has its magnitude.
    size, divisor = abs(a), b.equals(0).select(1, abs(b))
    whole = size // divisor
    negated = (whole * divisor).equals(size).select(-whole, ~whole)
    return b.equals(0).select(0, ((a ^ b) < 0).select(negated, whole))


def _integer_remainder(a: Expression, b: Expression) -> Expression:
    return b.equals(0).select(0, a - _floor_divide(a, b) * b)


@lowers("FLOOR_MOD")
def remainder(context: Context, op: Binary) -> View:
    a, b = context[op.a], context[op.b]
    return context.map(a.dtype, floor_mod if a.dtype.kind == "f" else _integer_remainder, a, b)


@lowers("ATAN2")
def angle(context: Context, op: Binary) -> View:
    return context.map(np.float32, atan2, context[op.a], context[op.b])


@lowers("MAXIMUM", "MINIMUM")
def extremum(context: Context, op: Extremum) -> View:
    a, b = (requantized(context, context[x], x, op.y) for x in (op.a, op.b))
    return context.map(element_of(op.y), largest if op.name == "MAXIMUM" else smallest, a, b)


@lowers("POW")
def pow_(context: Context, op: Pow) -> View:
    a, b, exponent = context[op.a], context[op.b], op.b.constant
    if exponent is not None and (exponent == 2).all():
        return context.map(np.float32, lambda a, _: a * a, a, b)
    if exponent is not None and (exponent == 3).all():  # as in GELU's tanh form
        return context.map(np.float32, lambda a, _: a * a * a, a, b)
    return context.map(np.float32, power, a, b)


@lowers("PRELU")
def prelu(context: Context, op: Prelu) -> View:
    x, alpha = context[op.x], context[op.alpha]
    if not op.y.quantized:
        return context.map(np.float32, lambda x, alpha: (x >= 0).select(x, x * alpha), x, alpha)
    for_positive, for_negative = op.multipliers
    saturate = clamp(stored_range(op.y), op.y)

    def formula(x: Expression, alpha: Expression) -> Expression:
        x, alpha = x.astype(np.int32), alpha.astype(np.int32)
        steps = (x >= 0).select(rescale_by(x, for_positive), rescale_by(x * alpha, for_negative))
        return saturate(steps).astype(np.int16)

    return context.map(element_of(op.y), formula, x, alpha)

"""Softmax: a maximum, exponentials, their sum, and a scaling."""

from __future__ import annotations

import operator

import numpy as np

from nncli.compiler.ir.fixed_point import bit_length, doubling_high_multiply
from nncli.compiler.ir.float_math import exp, exp_up_to_89, log
from nncli.compiler.ir.formulas import Expression, named
from nncli.compiler.ir.views import Table, View, literal
from nncli.compiler.lowering.context import Context, lowers
from nncli.compiler.lowering.operands import element_of
from nncli.ops.families.softmax import OUTPUT_BITS, SUM_INTEGER_BITS, Exponential, Softmax
from nncli.ops.numerics.fixed_point import WORD32


@lowers("SOFTMAX", "LOG_SOFTMAX")
def softmax(context: Context, op: Exponential) -> View:
    x, axes = context[op.x], [op.x.axis(op.axis)]
    # A maximum that skips NaN is enough: the NaN still reaches the sum.
    peaks = context.reduce(axes, Expression.maximum, x.element.lowest, x)
    if isinstance(op, Softmax) and op.x.quantized:
        return _quantized(context, op, x, peaks)
    logits = context.map(np.float32, lambda x, peak: (x - peak) * op.beta, x, peaks)
    powers = context.map(np.float32, exp_up_to_89 if op.beta > 0 else exp, logits)
    sums = context.reduce(axes, operator.add, 0, powers)
    if op.name == "SOFTMAX":
        # Only an empty row sums to 0. A product that takes the shares later must get 0 from it.
        shares = context.map(np.float32, lambda total: total.equals(0).select(0, 1 / total), sums)
        y = context.map(np.float32, operator.mul, powers, shares)
        if axes == [x.rank - 1]:
            context.unscaled_rows[y] = powers, shares
        return y
    return context.map(np.float32, operator.sub, logits, context.map(np.float32, log, sums))


def _quantized(context: Context, op: Softmax, x: View, peaks: View) -> View:
    table = Table.of(literal(op.exponentials.astype(np.int32)).pick(0, 0))
    powers = context.map(np.int32, lambda x, peak, table: table.at(peak - x), x, peaks, table)
    sums = context.reduce([op.x.axis(op.axis)], operator.add, 0, powers, term=_summand)
    reciprocals = context.map(np.int64, _reciprocal, sums)
    return context.map(element_of(op.y), _scale, powers, reciprocals)


def _summand(power: Expression) -> Expression:
    return power.astype(np.int64) + (1 << SUM_INTEGER_BITS - 1) >> SUM_INTEGER_BITS


@named
def _reciprocal(total: Expression) -> Expression:
    """`Softmax.reciprocal`, as a right shift in the upper half and a mantissa in the lower."""

    def multiply(a: Expression, b: Expression | int) -> Expression:
        return a * b + 2**30 >> 31

    length = bit_length(total)
    divisor = total << 63 - length >> 32
    estimate = multiply(divisor, WORD32.constant(-32 / 17, 2)) + WORD32.constant(48 / 17, 2)
    for _ in range(3):
        estimate += multiply(estimate, WORD32.constant(1, 2) - multiply(divisor, estimate)) << 2
    shift = length + (SUM_INTEGER_BITS - OUTPUT_BITS - 1)
    return shift << 32 | (estimate << 1).minimum(WORD32.one)


def _scale(power: Expression, reciprocal: Expression) -> Expression:
    high = doubling_high_multiply(power, reciprocal.astype(np.int32))
    halves = high >> ((reciprocal >> 32).astype(np.int32) - 1).minimum(31)
    return (halves + 1 >> 1).minimum(2**OUTPUT_BITS - 1).astype(np.int16)

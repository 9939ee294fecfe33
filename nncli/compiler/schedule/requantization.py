"""Chooses how a product's int32 sums are rescaled: the quickest way that is exact for its numbers.

NNAPI's two roundings make a staircase, which steps up where `x * m + c` reaches an integer. Here
`m` is the multiplier, `c` is `0.5 ± 2 ** -(n + 1)` by the sign of `x`, and `n` is the shift. With
fused multiply-add, four float32 instructions give the same staircase:

    X = float(x + B)
    y + K = trunc(X * high + (X * low + c'))

`high + low` is `m` exactly. `B`, which joins the bias, lifts all results to between 256 and 512,
where floats are `2 ** -15` apart. Taking half of that from `c'` makes rounding to nearest act as
rounding down, so the only error is that of the inner sum, which is tiny. Both sides only rise with
`x`, so they are equal if they agree on each side of every step. `_in_float` proves this for each
channel; if one fails, the layer uses integers.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nncli.compiler.ir import fixed_point
from nncli.compiler.ir.formulas import Expression, Formula, Function, named
from nncli.compiler.ir.layers import Depthwise, Product, Requantization
from nncli.compiler.ir.tiled import Requantizer
from nncli.compiler.ir.views import View, literal
from nncli.compiler.targets.target import DotProduct, RescaleMethod, Target
from nncli.ops.numerics.quantization import Multiplier

Integers = NDArray[np.int64]

FLOAT_FLOOR = 256
"""Results in float lie from here to twice this."""
LONGEST_FLOAT_SHIFT = 14
"""After a longer shift, `X` may have more bits than a float32 holds."""
LARGEST_FLOAT_EXPONENT = 8


@dataclass(frozen=True)
class SumPlan:
    """The initial value of a product's sums, and their final rescaling."""

    bias: View
    requantizer: Requantizer | None = None
    parameters: tuple[NDArray[Any], ...] = ()
    """Each has one 32-bit value, or one for each element of the bias."""
    largest_sum: int = 2**31
    """No sum has a greater magnitude."""


def plan_sums(target: Target, layer: Product, dot: DotProduct) -> SumPlan:
    plan, reach = SumPlan(layer.bias), None
    if dot.total.kind != "f" and layer.weights.is_constant and layer.bias.is_constant:
        plan, reach = _plan_with_constants(layer, dot)
    if (wanted := layer.requantization) is None:
        return plan
    shape = layer.bias.shape if np.size(wanted.multiplier.mantissa) > 1 else ()
    multiplier = Multiplier(*(np.reshape(array, shape) for array in wanted.multiplier))
    wanted = wanted._replace(multiplier=multiplier)
    if not reach or plan.largest_sum >= 2**31 or target.rescaling is RescaleMethod.INTEGER:
        return _in_integers(target, wanted, plan)
    shared = tuple(axis for axis in range(layer.bias.rank) if not shape or shape[axis] == 1)
    lowest, highest = reach[0].min(shared).reshape(shape), reach[1].max(shared).reshape(shape)
    if target.rescaling is RescaleMethod.FLOAT:
        return _in_float(wanted, plan, lowest, highest) or _in_integers(target, wanted, plan)
    plan = _in_integers(target, wanted, plan)
    assert plan.requantizer
    ends = (multiplier.apply(np.atleast_1d(sums)) for sums in (lowest, highest))
    fits = all(abs(end).max() < 2**15 for end in ends)
    return replace(plan, requantizer=replace(plan.requantizer, fits_int16=fits))


def _plan_with_constants(
    layer: Product, dot: DotProduct
) -> tuple[SumPlan, tuple[Integers, Integers]]:
    """Also returns each channel's lowest and highest possible sum."""
    bias, (positive, negative) = layer.bias.array().astype(np.int64), _weight_sums(layer)
    x = layer.input.element
    lowest = bias + positive * int(x.lowest) + negative * int(x.highest)
    highest = bias + positive * int(x.highest) + negative * int(x.lowest)
    # The dot product takes the stored inputs, so their zero point's share comes off the bias.
    bias = bias - x.stored_as(dot.input).zero_point * (positive + negative)
    plan = SumPlan(
        literal(bias.astype(np.int32)), largest_sum=int(max(-lowest.min(), highest.max()))
    )
    return plan, (lowest, highest)


def _weight_sums(layer: Product) -> tuple[Integers, Integers]:
    """Each channel's sum of positive weights, and of negative ones."""
    weights = layer.weights.array()
    axes = (0, 1) if isinstance(layer, Depthwise) else tuple(range(layer.bias.rank, weights.ndim))
    positive = np.maximum(weights, 0).sum(axes, dtype=np.int64)
    return positive, weights.sum(axes, dtype=np.int64) - positive


def _finished(
    plan: SumPlan, wanted: Requantization, function: Function, *arrays: Any, offset: int = 0
) -> SumPlan:
    typed = (np.asarray(array) for array in arrays)
    parameters = tuple(a.astype(np.float32 if a.dtype.kind == "f" else np.int32) for a in typed)
    formula = Formula.trace(function, np.dtype(np.int32), *(array.dtype for array in parameters))
    requantizer = Requantizer(formula, offset, wanted.low, wanted.high)
    return replace(plan, requantizer=requantizer, parameters=parameters)


def _in_integers(target: Target, wanted: Requantization, plan: SumPlan) -> SumPlan:
    mantissas, exponents = wanted.multiplier
    clamps_negatives = wanted.low >= 0
    if exponents.max() > 0:
        return _finished(plan, wanted, fixed_point.rescale, mantissas, exponents)
    vanishes = (exponents < -fixed_point.LONGEST_SMALL_SHIFT) | (mantissas == 0)
    is_small = plan.largest_sum < fixed_point.SMALL and np.all(vanishes | (exponents < 0))
    if target.rescaling is RescaleMethod.ROUNDING or not is_small:
        down = fixed_point.rescale_far_down if exponents.max() < 0 else fixed_point.rescale_down
        down = fixed_point.rescale_down_positive if clamps_negatives else down
        return _finished(plan, wanted, down, mantissas, exponents)
    small = fixed_point.rescale_small_positive if clamps_negatives else fixed_point.rescale_small
    shifts = np.where(vanishes, 1, -exponents)
    return _finished(
        plan, wanted, small, np.where(vanishes, 0, mantissas), 2**shifts + 1, shifts + 1
    )


@named
def rescale_in_float(x: Expression, high: Expression, low: Expression, c: Expression) -> Expression:
    wide = x.astype(np.float32)
    return wide.apply("fma", high, wide.apply("fma", low, c)).astype(np.int32)


def _by_sign(
    x: Expression,
    high: Expression,
    low: Expression,
    c: Expression,
    negative_c: Expression,
    zero: Expression,
) -> Expression:
    return rescale_in_float(x, high, low, (x < zero).select(negative_c, c))


def _in_float(
    wanted: Requantization, plan: SumPlan, lowest: Integers, highest: Integers
) -> SumPlan | None:
    """The float form for sums from `lowest` to `highest`, if it is exact for every channel."""
    mantissas, exponents = wanted.multiplier
    first, last = (
        np.clip(wanted.multiplier.apply(np.atleast_1d(x)), wanted.low, wanted.high).reshape(x.shape)
        for x in (lowest, highest)
    )
    is_constant = first == last  # as the dead channels of a trained model are
    in_range = (exponents >= -LONGEST_FLOAT_SHIFT) & (exponents <= LARGEST_FLOAT_EXPONENT)
    if not np.all(is_constant | in_range):
        return None

    # In units of 2 ** -(31 + n), the multiplier is the integer q, and everything is exact.
    n = np.where(is_constant, 0, np.maximum(-exponents, 0))
    q = np.where(is_constant, 2**30, mantissas << exponents.clip(0, LARGEST_FLOAT_EXPONENT))
    one, offset = 1 << 31 + n, FLOAT_FLOOR - wanted.low
    c = ((1 << n >> 1) << 31) + 2**30
    sign_step = (n > 0).astype(np.int64) << 31
    steps = np.arange(wanted.low + 1, wanted.high + 1).reshape(-1, *[1] * q.ndim)
    # By how much the first sum on each step passes it. The sum before falls short by the rest of q.
    excess = (c - sign_step * (steps <= 0) - steps * one) % q
    least, most = excess.min(axis=0, initial=2**62), excess.max(axis=0, initial=0)
    centre, margin = (q - most - least) // 2, (q - most + least) // 2 - 1

    lift = np.where(is_constant, 0, (offset * one + c) // q)
    inner = (c + centre + offset * one - (one >> 16) - lift * q) / one
    error = 2.0**-22 * (2.0**-14 + np.abs(inner) + sign_step / one)
    real = q / one
    stays_in_range = (np.maximum(-lowest, highest) + lift) * np.maximum(real, 1) < 2**30
    if not np.all(is_constant | (stays_in_range & (margin / one > error))):
        return None

    high = q >> np.frexp(q)[1] - 24 << np.frexp(q)[1] - 24  # rounded down, so that `low` adds
    arrays = [np.where(is_constant, 0, part / one) for part in (high, q - high)]
    arrays.append(np.where(is_constant, first + offset, inner))
    plan = replace(plan, bias=literal((plan.bias.array() + lift).astype(np.int32)))
    if wanted.low >= 0:
        return _finished(plan, wanted, rescale_in_float, *arrays, offset=offset)
    return _finished(
        plan, wanted, _by_sign, *arrays, arrays[2] - sign_step / one, lift, offset=offset
    )

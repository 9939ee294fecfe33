"""Transcendental functions as plain arithmetic, for float32 and float64."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nncli.compiler.ir.formulas import Expression, named
from nncli.ops.numerics.erf import ERF_LIMIT, ERF_POLYNOMIAL

LN2_HIGH = 355 / 512  # so short that its product with an exponent is exact
LN2_LOW = math.log(2) - LN2_HIGH
TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E410  # 2 ** 192 / 2π
EXACT_BITS = 28  # float64 holds the product of a float32 and a number this long


def largest(a: Expression, b: Expression) -> Expression:
    """The maximum, which is NaN if either is."""
    return b.equals(b).select(a.maximum(b), b) if a.dtype.kind == "f" else a.maximum(b)


def smallest(a: Expression, b: Expression) -> Expression:
    return b.equals(b).select(a.minimum(b), b) if a.dtype.kind == "f" else a.minimum(b)


@named
def round_half_away(x: Expression) -> Expression:
    nearly_half = float(np.nextafter(x.dtype.type(0.5), x.dtype.type(0)))
    return (x + x.like(nearly_half).apply("copysign", x)).apply("trunc")


@named
def round_half_even(x: Expression) -> Expression:
    whole = 2.0 ** np.finfo(x.dtype).nmant  # numbers from here on have no fraction
    return (abs(x) < whole).select((abs(x) + whole - whole).apply("copysign", x), x)


@named
def sign(x: Expression) -> Expression:
    return (x > 0).select(1, (x < 0).select(-1, abs(x)))


@named
def floor_mod(a: Expression, b: Expression) -> Expression:
    """The exact remainder of float32s, with the sign of `b`, by long division in float64."""
    rest, divisor = a.astype(np.float64), b.astype(np.float64)
    for shift in reversed(range(0, 128 + 149, EXACT_BITS)):  # the largest over the smallest
        multiple = divisor * 2.0**shift
        rest = rest - (rest / multiple).apply("trunc") * multiple
    rest = (abs(a) < abs(b)).select(a, rest.astype(np.float32))
    is_opposed = ~rest.equals(0) & ((rest < 0) ^ (b < 0))
    return is_opposed.select(rest + b, rest).apply("copysign", b)


@named
def sin(x: Expression) -> Expression:
    return x.equals(0).select(x, _sine_of_turns(_turns(x)))


@named
def cos(x: Expression) -> Expression:
    return _sine_of_turns(_turns(x) + 0.25)


@named
def atan2(y: Expression, x: Expression) -> Expression:
    """The angle within the first octant, mirrored into its own."""
    low, high = smallest(abs(y), abs(x)), largest(abs(y), abs(x))
    slope = high.equals(0).select(0, low.equals(high).select(1, low / high))
    is_steep = slope > math.tan(math.pi / 8)
    small = is_steep.select((slope - 1) / (slope + 1), slope)
    angle = small * _polynomial(small * small, [(-1) ** k / (2 * k + 1) for k in range(9)])
    angle = is_steep.select(angle + math.pi / 4, angle)
    angle = (abs(y) > abs(x)).select(math.pi / 2 - angle, angle)
    return (x.like(1).apply("copysign", x) < 0).select(math.pi - angle, angle).apply("copysign", y)


@named
def exp(x: Expression) -> Expression:
    """`2 ** n * e ** r`, with `r` so small that a short Taylor series gives `e ** r`."""
    info = np.finfo(x.dtype)
    limit = 1.5 * math.log(info.max)
    n, r = _split_exponent(x.clamp(-limit, limit))
    # Two factors, so that results may overflow or become subnormal.
    first = n >> 1
    return (_expm1_series(r) + 1) * _power_of_two(first, x) * _power_of_two(n - first, x)


@named
def rounded_exp(x: Expression) -> Expression:
    """For a float32: the exponential in float64's precision, and then rounded."""
    n, r = _split_exponent(x.clamp(-200, 200).astype(np.float64))
    series = _polynomial(r, [1 / math.factorial(k) for k in range(14)])
    return (series * _power_of_two(n, r)).astype(np.float32)


@named
def exp_up_to_80(x: Expression) -> Expression:
    """A quicker `exp` for float32 values up to 80. Results below about 1e-38 become 0."""
    n, r = _split_exponent(x.maximum(-88))
    scale = _power_of_two(n, x)
    return _expm1_series(r).multiply_add(scale, scale)


@named
def expm1(x: Expression) -> Expression:
    """`e ** x - 1`, accurate near 0. `x` is clamped to ±80."""
    n, r = _split_exponent(x.clamp(-80, 80))
    scale = _power_of_two(n, x)
    return _expm1_series(r).multiply_add(scale, scale - 1)


@named
def logistic(x: Expression) -> Expression:
    return 1 / (exp(-x) + 1)


@named
def tanh(x: Expression) -> Expression:
    decay = expm1(abs(x) * -2)
    return (decay / (decay + 2)).apply("copysign", x)


@named
def erf(x: Expression) -> Expression:
    """The reference's formula."""
    limited = x.clamp(-ERF_LIMIT, ERF_LIMIT)
    return tanh(limited * _polynomial(limited * limited, ERF_POLYNOMIAL[::-1]))


@named
def gelu(x: Expression) -> Expression:
    """With erf(z) = tanh(u), the factor (1 + erf(z)) / 2 is the logistic function of 2u."""
    limit = ERF_LIMIT * math.sqrt(2)
    terms = [-math.sqrt(2) * c / 2**power for power, c in enumerate(ERF_POLYNOMIAL[::-1])]
    limited = x.clamp(-limit, limit)
    factor = 1 / (exp_up_to_80(limited * _polynomial(limited * limited, terms)) + 1)
    return (x < -limit).select(0, factor) * x


@named
def log(x: Expression) -> Expression:
    """Computed in float64, where no value that came from float32 is subnormal."""
    if x.dtype == np.float32:
        return log(x.astype(np.float64)).astype(np.float32)
    root_half = int(np.float64(math.sqrt(0.5)).view(np.int64))
    bits = x.bitcast(np.int64)
    n = bits - root_half >> 52
    mantissa = (bits - (n << 52)).bitcast(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    series = s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(7)])
    finite = n.astype(np.int32).astype(np.float64).multiply_add(math.log(2), series)
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(finite, special)


@named
def power(base: Expression, exponent: Expression) -> Expression:
    """C's `powf`, through float64 so that large results keep their last digits."""
    size = abs(base)
    result = exp(log(size.astype(np.float64)) * exponent.astype(np.float64)).astype(np.float32)
    result = size.equals(1).select(1, result)
    is_whole = exponent.apply("trunc").equals(exponent)
    is_odd = is_whole & ~(exponent * 0.5).apply("trunc").equals(exponent * 0.5)
    signed = is_odd.select(result.apply("copysign", base), result)
    undefined = (base < 0) & (size < math.inf) & ~is_whole
    return exponent.equals(0).select(1, undefined.select(math.nan, signed))


def _turns(radians: Expression) -> Expression:
    """A float32 angle of any size, as a few turns in float64.

    1 / 2π is cut into pieces whose products with it are exact, so each can drop its whole turns.
    """
    x, rest = radians.astype(np.float64), TURNS_PER_RADIAN
    turns = x.like(0)
    for bits in (*[EXACT_BITS] * 4, 53):
        lower = rest % 2 ** (rest.bit_length() - bits)
        product, rest = x * ((rest - lower) / 2**192), lower
        turns += product - product.apply("trunc")
    return turns


def _sine_of_turns(turns: Expression) -> Expression:
    turns = turns - round_half_even(turns)
    mirrored = turns.like(0.5).apply("copysign", turns) - turns
    angle = (abs(turns) > 0.25).select(mirrored, turns) * math.tau
    terms = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)]
    return (angle * _polynomial(angle * angle, terms)).astype(np.float32)


def _split_exponent(x: Expression) -> tuple[Expression, Expression]:
    """An integer `n` and a remainder `r`, with `x = n * ln 2 + r`."""
    # Adding this pushes the fraction out of the mantissa, and leaves `n` in its low bits.
    magic = x.like(1.5 * 2.0 ** np.finfo(x.dtype).nmant)
    shifted = x.multiply_add(1 / math.log(2), magic)
    n = shifted - magic
    remainder = n.multiply_add(-LN2_LOW, n.multiply_add(-LN2_HIGH, x))
    integer = f"i{x.dtype.itemsize}"
    return shifted.bitcast(integer) - magic.bitcast(integer), remainder


def _power_of_two(n: Expression, like: Expression) -> Expression:
    info = np.finfo(like.dtype)
    return (n + (info.maxexp - 1) << info.nmant).bitcast(like.dtype)


def _expm1_series(r: Expression) -> Expression:
    return r * _polynomial(r, [1 / math.factorial(k) for k in range(1, 8)])


def _polynomial(x: Expression, coefficients: Sequence[float]) -> Expression:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, coefficient)
    return total

"""Transcendental functions as plain arithmetic, for float32 and float64."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from nncli.compiler.ir.formulas import Expression, named, rarely
from nncli.ops.numerics.erf import ERF_LIMIT, ERF_POLYNOMIAL

LN2_HIGH = 355 / 512  # so short that its product with an exponent is exact
LN2_LOW = math.log(2) - LN2_HIGH
TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E410  # 2 ** 192 / 2π
EXACT_BITS = 28  # float64 holds the product of a float32 and a number this long
LARGEST_USUAL_ANGLE = 2.0**20

# Minimax fits, the lowest power first, with their ranges and relative errors.
# (e ** r - 1) / r, for |r| up to ln 2 / 2: 1.3e-8
EXPM1_POLYNOMIAL = 1, 0.499999982, 0.166665437, 0.0416671996, 0.0083665138, 0.00138825225
# ln(1 + m) / m, for 1 + m from √½ to √2: 3e-8
LOG1P_POLYNOMIAL = (
    *(1, -0.499999916, 0.333339502, -0.250017552, 0.199620724),
    *(-0.165705094, 0.14917972, -0.143075115, 0.0873483462),
)
# tanh(x) / x in powers of x², for |x| up to 9: 2.2e-8
TANH_NUMERATOR = 1, 0.133826885541, 3.49745918233e-3, 2.06358461798e-5, 1.33843218571e-8
TANH_DENOMINATOR = 1, 0.46716009802, 0.0258843667239, 3.28851976756e-4, 7.79026226088e-7
# sin(πr) / r in powers of r², for |r| up to ½: 5.3e-9
SINE_POLYNOMIAL = 3.14159263689, -5.16770968477, 2.55006972605, -0.598242125672, 0.0775603869233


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
    return x.equals(0).select(x, _wave(x, phase=0))


@named
def cos(x: Expression) -> Expression:
    return _wave(x, phase=0.5)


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
    """`2 ** n * e ** r`, with `r` so small that a short polynomial gives `e ** r`."""
    limit = 1.5 * math.log(np.finfo(x.dtype).max)
    # Two factors, so that results may overflow or become subnormal.
    both, r = _split_exponent(x.clamp(-limit, limit), factors=2)
    first = both >> 1
    return _exp_near_0(r) * _power_of_two(first) * _power_of_two(both - first)


@named
def rounded_exp(x: Expression) -> Expression:
    """For a float32: the exponential in float64's precision, and then rounded."""
    exponent, r = _split_exponent(x.clamp(-200, 200).astype(np.float64))
    series = _polynomial(r, [1 / math.factorial(k) for k in range(14)])
    return (series * _power_of_two(exponent)).astype(np.float32)


@named
def exp_up_to_89(x: Expression) -> Expression:
    """A quicker `exp` for float32. Results below about 1e-38 become 0, and above 2e38 infinite."""
    exponent, r = _split_exponent(x.maximum(-88))
    return _exp_near_0(r) * _power_of_two(exponent)


@named
def expm1(x: Expression) -> Expression:
    """`e ** x - 1`, accurate near 0. `x` is clamped to ±80."""
    exponent, r = _split_exponent(x.clamp(-80, 80))
    scale = _power_of_two(exponent)
    return (r * _polynomial(r, EXPM1_POLYNOMIAL)).multiply_add(scale, scale - 1)


@named
def logistic(x: Expression) -> Expression:
    return 1 / (exp_up_to_89(-x.maximum(-89)) + 1)


@named
def tanh(x: Expression) -> Expression:
    """Within 4.2e-7. The quotient passes 1 before the limit, so large values give exactly ±1."""
    x = x.clamp(-11, 11)
    square = x * x
    quotient = x * _polynomial(square, TANH_NUMERATOR) / _polynomial(square, TANH_DENOMINATOR)
    return quotient.clamp(-1, 1)


@named
def erf(x: Expression) -> Expression:
    """The reference's formula, with a tanh that is more accurate than the one above."""
    limited = x.clamp(-ERF_LIMIT, ERF_LIMIT)
    decay = expm1(abs(limited) * _polynomial(limited * limited, ERF_POLYNOMIAL[::-1]) * -2)
    return (decay / (decay + 2)).apply("copysign", x)


@named
def gelu(x: Expression) -> Expression:
    """With erf(z) = tanh(u), the factor (1 + erf(z)) / 2 is the logistic function of 2u."""
    limit = ERF_LIMIT * math.sqrt(2)
    terms = [-math.sqrt(2) * c / 2**power for power, c in enumerate(ERF_POLYNOMIAL[::-1])]
    limited = x.clamp(-limit, limit)
    factor = 1 / (exp_up_to_89(limited * _polynomial(limited * limited, terms)) + 1)
    return (x < -limit).select(0, factor) * x


@named
def log(x: Expression) -> Expression:
    """For a float32. A subnormal one is first made normal."""
    is_tiny = x < 2.0**-126
    n, mantissa = _split_mantissa(is_tiny.select(x * 2.0**23, x))
    n, m = is_tiny.select(n - 23, n), mantissa - 1
    finite = n.multiply_add(math.log(2), m * _polynomial(m, LOG1P_POLYNOMIAL))
    return _with_special_logarithms(x, finite)


def _wide_log(x: Expression) -> Expression:
    """For a float64 that came from float32, and so is not subnormal."""
    n, mantissa = _split_mantissa(x)
    s = (mantissa - 1) / (mantissa + 1)
    series = s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(7)])
    return _with_special_logarithms(x, n.multiply_add(math.log(2), series))


def _split_mantissa(x: Expression) -> tuple[Expression, Expression]:
    """A whole `n` and an `m` from √½ to √2, with `x = m * 2 ** n`."""
    integer, length = f"i{x.dtype.itemsize}", np.finfo(x.dtype).nmant
    bits = x.bitcast(integer)
    n = bits - int(x.dtype.type(math.sqrt(0.5)).view(integer)) >> length
    return n.astype(np.int32).astype(x.dtype), (bits - (n << length)).bitcast(x.dtype)


def _with_special_logarithms(x: Expression, finite: Expression) -> Expression:
    def special(x: Expression) -> Expression:
        return x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))

    return rarely(~((x > 0) & (x < math.inf)), special, x, finite)


@named
def power(base: Expression, exponent: Expression) -> Expression:
    """C's `powf`, through float64 so that large results keep their last digits."""
    size = abs(base)
    wide = exp(_wide_log(size.astype(np.float64)) * exponent.astype(np.float64))
    result = size.equals(1).select(1, wide.astype(np.float32))
    is_whole = exponent.apply("trunc").equals(exponent)
    is_odd = is_whole & ~(exponent * 0.5).apply("trunc").equals(exponent * 0.5)
    signed = is_odd.select(result.apply("copysign", base), result)
    undefined = (base < 0) & (size < math.inf) & ~is_whole
    return exponent.equals(0).select(1, undefined.select(math.nan, signed))


def _wave(radians: Expression, phase: float) -> Expression:
    """The sine of a float32 angle plus `phase` half turns, computed in float64."""

    def of_any_angle(radians: Expression) -> Expression:
        x = radians.astype(np.float64)
        products = (x * piece for piece in _pieces_of_inverse_tau(*[EXACT_BITS] * 4, 53))
        turns = reduce(operator.add, (each - each.apply("trunc") for each in products))
        return _sine(turns, [2], phase)

    pieces = [2 * piece for piece in _pieces_of_inverse_tau(EXACT_BITS, 53)]
    usual = _sine(radians.astype(np.float64), pieces, phase)
    return rarely(abs(radians) > LARGEST_USUAL_ANGLE, of_any_angle, radians, usual)


def _pieces_of_inverse_tau(*lengths: int) -> list[float]:
    """A short piece's product with a float32 is exact, and so can drop its whole turns."""
    pieces, rest = [], TURNS_PER_RADIAN
    for bits in lengths:
        lower = rest % 2 ** (rest.bit_length() - bits)
        pieces.append((rest - lower) / 2**192)
        rest = lower
    return pieces


def _sine(x: Expression, pieces: Sequence[float], phase: float) -> Expression:
    """Of `x * sum(pieces) + phase` half turns. Each whole one changes the sign."""
    magic = 1.5 * 2.0**52  # adding it leaves the nearest whole number in the low bits
    shifted = x.multiply_add(sum(pieces), phase) + magic
    rest = magic - shifted + phase if phase else magic - shifted
    for piece in pieces:
        rest = x.multiply_add(piece, rest)
    rest = (rest.bitcast(np.int64) ^ shifted.bitcast(np.int64) << 63).bitcast(np.float64)
    return (rest * _polynomial(rest * rest, SINE_POLYNOMIAL)).astype(np.float32)


def _split_exponent(x: Expression, factors: int = 1) -> tuple[Expression, Expression]:
    """With `x = n * ln 2 + r`: the sum of the exponent fields of the factors of `2 ** n`, and `r`.

    Only the sum's low bits count.
    """
    # Adding this pushes the fraction out of the mantissa, and leaves the sum in its low bits.
    info = np.finfo(x.dtype)
    magic = x.like(1.5 * 2.0**info.nmant + factors * (info.maxexp - 1))
    shifted = x.multiply_add(1 / math.log(2), magic)
    n = shifted - magic
    remainder = n.multiply_add(-LN2_LOW, n.multiply_add(-LN2_HIGH, x))
    return shifted.bitcast(f"i{x.dtype.itemsize}"), remainder


def _power_of_two(exponent_field: Expression) -> Expression:
    dtype = np.dtype(f"f{exponent_field.dtype.itemsize}")
    return (exponent_field << np.finfo(dtype).nmant).bitcast(dtype)


def _exp_near_0(r: Expression) -> Expression:
    return _polynomial(r, (1, *EXPM1_POLYNOMIAL))


def _polynomial(x: Expression, coefficients: Sequence[float]) -> Expression:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, coefficient)
    return total

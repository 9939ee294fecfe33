"""NNAPI's rescaling of an integer by `q * 2 ** (exponent - 31)`, with its two roundings.

    h = (x * 2 ** max(exponent, 0) * q + 2 ** 30) >> 31
    y = h / 2 ** max(-exponent, 0), rounded to nearest with ties away from zero

The algorithm is gemmlowp's.
"""

from __future__ import annotations

import numpy as np

from nncli.compiler.ir.formulas import Expression, named
from nncli.ops.numerics.fixed_point import WORD32
from nncli.ops.numerics.quantization import Multiplier

SMALL = 2**29
"""`rescale_small` takes values of a lower magnitude than this."""
LONGEST_SMALL_SHIFT = 29
"""After a longer shift, every small value rounds to 0."""


def doubling_high_multiply(x: Expression, q: Expression | int) -> Expression:
    """The first rounding: `(x * q + 2 ** 30) >> 31`, for int32 values."""
    return x.apply("doubling_high_multiply", q)


@named
def rescale(x: Expression, q: Expression, exponent: Expression) -> Expression:
    """The definition, for any int32 `x`. The left shift saturates, as the reference's does."""
    shifted = x.astype(np.int64) << exponent.clamp(0, 31).astype(np.int64)
    return rescale_down(shifted.saturate(np.int32), q, exponent.minimum(0))


@named
def rescale_down(x: Expression, q: Expression, exponent: Expression) -> Expression:
    """For any int32 `x`, and a multiplier below 1."""
    high = doubling_high_multiply(x, q)
    # The shift rounds ties upward, so a negative value that will be shifted first drops by one.
    return (high + ((high & exponent) >> 31)).apply("rounding_shift", exponent)


@named
def rescale_far_down(x: Expression, q: Expression, exponent: Expression) -> Expression:
    """The same, for a multiplier below a half."""
    high = doubling_high_multiply(x, q)
    return (high + (high >> 31)).apply("rounding_shift", exponent)


@named
def rescale_down_positive(x: Expression, q: Expression, exponent: Expression) -> Expression:
    """The same, where the activation will clamp every negative result."""
    return doubling_high_multiply(x, q).apply("rounding_shift", exponent)


@named
def rescale_small(x: Expression, q: Expression, half: Expression, shift: Expression) -> Expression:
    """Both roundings in one shift, for a small `x` and an exponent of `-n < 0`.

    With `H = floor(x * q / 2 ** 30)`, the first rounding is `h = (H + 1) >> 1`. So
    `y = (H + half - 2 * (H < 0)) >> shift`, where `half = 2 ** n + 1` and `shift = n + 1`.
    """
    high = _multiply_high(x << 2, q)
    return high + half + (high >> 31 << 1) >> shift


@named
def rescale_small_positive(
    x: Expression, q: Expression, half: Expression, shift: Expression
) -> Expression:
    """The same, where the activation will clamp every negative result."""
    return _multiply_high(x << 2, q) + half >> shift


def rescale_any(x: Expression, multiplier: Multiplier) -> Expression:
    """For a constant multiplier and any int32 `x`."""
    q, exponent = map(int, multiplier)
    return (rescale if exponent > 0 else rescale_down)(x, x.like(q), x.like(exponent))


def rescale_by(x: Expression, multiplier: Multiplier) -> Expression:
    """For a constant multiplier and a small `x`."""
    q, exponent = map(int, multiplier)
    if exponent >= 0:
        return rescale(x, x.like(q), x.like(exponent))
    if exponent < -LONGEST_SMALL_SHIFT:
        return x.like(0)
    return rescale_small(x, x.like(q), x.like(2**-exponent + 1), x.like(1 - exponent))


def rescale_shifted(x: Expression, bits: int, multiplier: Multiplier) -> Expression:
    """Rescales `x << bits`, for a 9-bit `x`, `bits <= 20` and a multiplier of at most a half."""
    if multiplier.exponent == 0:  # exactly a half, or nothing
        return x * (int(multiplier.mantissa) >> 31 - bits)
    return rescale_by(x << bits, multiplier)


def divide_by_power_of_two(x: Expression, bits: int) -> Expression:
    """Rounds to nearest with ties away from zero. Adding half the divisor must not overflow."""
    return x + (x >> 8 * x.dtype.itemsize - 1) + (1 << bits - 1) >> bits


def inverse_sqrt(x: Expression) -> tuple[Expression, Expression]:
    """The mantissa and the exponent of the reference's `inverse_sqrt`, for an int64 `x`."""

    def saturated(value: Expression) -> Expression:
        return value.clamp(-WORD32.one - 1, WORD32.one)

    def multiply(a: Expression, b: Expression | int) -> Expression:
        return saturated(a * b + 2**30 >> 31)

    whole = x.maximum(2)
    pairs = 29 - bit_length(whole) >> 1
    normal = whole << (2 * pairs).maximum(0) >> (-2 * pairs).maximum(0)
    half, root = divide_by_power_of_two(normal >> 1, 1), x.like(WORD32.constant(1, 3))
    for _ in range(5):
        cube = saturated(multiply(multiply(root, root), root) << 6)
        root = saturated(multiply(root, WORD32.constant(1.5, 3)) - multiply(half, cube) << 3)
    mantissa = multiply(root, WORD32.constant(0.5**0.5)) << (pairs - 11).maximum(0)
    is_one = x <= 1
    return is_one.select(WORD32.one, mantissa), is_one.select(0, (pairs - 11).minimum(0))


def bit_length(x: Expression) -> Expression:
    """For an int64 from 1 to 2 ** 53. It is read from the exponent of a float64."""
    return (x.astype(np.float64).bitcast(np.int64) >> 52) - 1022


def _multiply_high(a: Expression, b: Expression) -> Expression:
    return (a.astype(np.int64) * b.astype(np.int64) >> 32).astype(np.int32)

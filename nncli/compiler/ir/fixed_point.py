"""NNAPI's rescaling of an integer by `q * 2 ** (exponent - 31)`, with its two roundings.

    h = (x * 2 ** max(exponent, 0) * q + 2 ** 30) >> 31
    y = h / 2 ** max(-exponent, 0), rounded to nearest with ties away from zero

The algorithm is gemmlowp's.
"""

from __future__ import annotations

import numpy as np

from nncli.compiler.ir.formulas import Expression, named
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


def _multiply_high(a: Expression, b: Expression) -> Expression:
    return (a.astype(np.int64) * b.astype(np.int64) >> 32).astype(np.int32)

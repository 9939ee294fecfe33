"""NNAPI's fixed-point arithmetic, and conversions between real and stored values.

The rescaling with two roundings is gemmlowp's. docs/arithmetic.md gives the formulas.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nncli.model import Array, Operand
from nncli.ops.value import Value

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


def round_half_away(x: ArrayLike) -> Array:
    """C's `round`. Adding a half first would be wrong for the largest float below 0.5."""
    x = np.asarray(x)
    whole = np.trunc(x)
    return np.asarray(whole + np.copysign(np.abs(x - whole) >= 0.5, x).astype(whole.dtype))


class Multiplier(NamedTuple):
    """The real number `mantissa × 2^(exponent − 31)`, or one for each channel of the last axis."""

    mantissa: Array  # 0, or from 2^30 to 2^31 − 1
    exponent: Array

    @classmethod
    def of(cls, real: ArrayLike) -> "Multiplier":
        fraction, exponent = np.frexp(np.minimum(np.asarray(real, np.float64), 2.0**62))
        mantissa = round_half_away(fraction * 2**31).astype(np.int64)
        carried = mantissa == 2**31
        exponent = exponent.astype(np.int64) + carried
        vanishes = exponent < -31
        return cls(np.where(vanishes, 0, mantissa >> carried), np.where(vanishes, 0, exponent))

    def apply(self, x: Array) -> Array:
        """`x` times this number, as int64, with NNAPI's two roundings.

        Android leaves an overflow of the left shift undefined; here it saturates.
        """
        wide = x.astype(np.int64)
        if (self.exponent > 0).any():
            wide = np.clip(wide << np.clip(self.exponent, 0, 31), INT32_MIN, INT32_MAX)
        return rounding_shift(
            doubling_high_multiply(wide, self.mantissa), np.maximum(-self.exponent, 0)
        )


def doubling_high_multiply(a: Array, b: ArrayLike) -> Array:
    """`a × b / 2^31` for int32 values held as int64, rounded to nearest with ties upward."""
    product: Array = a * b
    product += 2**30
    product >>= 31
    return product


def rounding_shift(x: Array, bits: ArrayLike) -> Array:
    """`x / 2^bits` for int64 values, rounded to nearest with ties away from zero."""
    bits = np.asarray(bits, np.int64)
    nudged: Array = x >> 63  # −1 for a negative value
    if not bits.all():
        nudged = nudged * (bits > 0)
    nudged += x
    nudged += (1 << bits) >> 1
    nudged >>= bits
    return nudged


def stored_range(value: Value) -> tuple[int, int]:
    info = np.iinfo(value.dtype)
    return int(info.min), int(info.max)


def centred(stored: Array, value: Value, dtype: type[np.number] = np.int32) -> Array:
    """The stored values minus their zero point."""
    result = stored.astype(dtype)
    if value.zero_point:
        result -= value.zero_point
    return result


def saturate(x: Array, value: Value) -> Array:
    return np.asarray(np.clip(x, *stored_range(value))).astype(value.dtype)


def scales_of(operand: Operand, rank: int) -> Array:
    """Its scale, or each channel's, in float32 and ready to broadcast against its values."""
    if operand.channels is None:
        return np.array(operand.scale, np.float32)
    trailing = (1,) * (rank - operand.channels.axis - 1)
    return np.array(operand.channels.scales, np.float32).reshape(-1, *trailing)


def dequantize(stored: Array, value: Value) -> Array:
    """The real values, in float32. Values that are not quantized pass through."""
    if not value.quantized:
        return stored
    return np.asarray(centred(stored, value, np.float32) * scales_of(value.operand, stored.ndim))


def quantize(real: Array, value: Value) -> Array:
    """The stored values nearest to real ones; NaN becomes the zero point."""
    if not value.quantized:
        return real.astype(value.dtype, copy=False)
    steps = np.nan_to_num(real / real.dtype.type(value.scale))
    return saturate(round_half_away(steps) + value.zero_point, value)


def product_multipliers(x: Value, weights: Value, y: Value) -> Array:
    """The real factor from products of `x` and `weights` to `y`; one per channel if they differ."""
    channels = weights.operand.channels
    scales = np.array(channels.scales if channels else weights.scale, np.float32)
    with np.errstate(over="ignore", under="ignore"):
        return np.asarray((np.float32(x.scale) * scales).astype(np.float64) / y.scale)


def requantizer(
    multiplier: Multiplier, y: Value, bounds: tuple[float, float]
) -> Callable[[Array], Array]:
    """Makes a function that rescales int32 accumulators to `y`, and clamps them to `bounds`."""
    low, high = (np.int64(bound) for bound in bounds)
    zero_point, dtype = y.zero_point, y.dtype

    def requantize(accumulators: Array) -> Array:
        scaled = multiplier.apply(accumulators)
        scaled += zero_point
        return scaled.clip(low, high, out=scaled).astype(dtype)

    return requantize

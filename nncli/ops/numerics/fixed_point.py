"""The fixed-point functions behind Android's quantized kernels, equal to them in every bit.

The algorithms and their constants are those of Google's gemmlowp library, which Android uses.

A number with `i` integer bits in a word of `w` bits is stored as its value × 2^(w − 1 − i).
Arrays hold these integers as int64, whatever the word. Every function's result has no integer
bits, so its largest value stands for 1.
"""

import math
from dataclasses import dataclass

import numpy as np

from nncli.model import Array
from nncli.ops.numerics.quantization import INT32_MAX, Multiplier, rounding_shift


@dataclass(frozen=True)
class Word:
    """Arithmetic in words of one width."""

    bits: int

    @property
    def one(self) -> int:
        return (1 << (self.bits - 1)) - 1

    def constant(self, real: float, integer_bits: int = 0) -> int:
        """A real number in fixed point.

        It is rounded to 32 bits first, and then to the word's width.
        """
        wide = np.array(round(real * 2 ** (31 - integer_bits)), np.int64)
        return int(rounding_shift(wide, 32 - self.bits))

    def saturate(self, x: Array) -> Array:
        return np.asarray(np.clip(x, -self.one - 1, self.one))

    def multiply(self, a: Array, b: Array | int) -> Array:
        """The product, which has the integer bits of both factors together."""
        nudged: Array = a * b + (1 << (self.bits - 2))
        return self.saturate(nudged >> (self.bits - 1))

    def shift(self, x: Array, exponent: int) -> Array:
        """`x × 2^exponent`, rounded or saturated."""
        return self.saturate(x << exponent) if exponent > 0 else rounding_shift(x, -exponent)

    def exp(self, x: Array, integer_bits: int) -> Array:
        """e^x for x ≤ 0."""
        x = x.astype(np.int64)
        quarter = 1 << (self.bits - 3 - integer_bits)
        within_quarter = x % quarter - quarter
        quarters = (within_quarter - x) // quarter
        result = self._exp_within_quarter(within_quarter << integer_bits)
        for bit in range(min(integer_bits, 5) + 2):
            factor = self.constant(math.exp(-(2**bit) / 4))
            result = np.where((quarters >> bit) & 1, self.multiply(result, factor), result)
        return np.select([x == 0, x < -128 * quarter], [self.one, 0], result)

    def reciprocal(self, x: Array) -> Array:
        """1 / (1 + x) for x from 0 to 1."""
        return self.shift(self._two_over_one_plus(x), 1)

    def logistic(self, x: Array, integer_bits: int) -> Array:
        x = x.astype(np.int64)
        upper = self.reciprocal(self.exp(-np.abs(x), integer_bits))
        return np.select([x > 0, x < 0], [upper, self.one - upper], self.constant(0.5))

    def tanh(self, x: Array, integer_bits: int) -> Array:
        x = x.astype(np.int64)
        decay = self.exp(-np.abs(x), integer_bits + 1)  # one more integer bit doubles x
        magnitude = self.shift(self._two_over_one_plus(decay) - self.constant(1, 2), 2)
        return np.asarray(np.sign(x) * magnitude)

    def _exp_within_quarter(self, x: Array) -> Array:
        """e^x for −1/4 ≤ x < 0, by Taylor's series about −1/8, to the fourth power."""
        offset = x + self.constant(1 / 8)
        square = self.multiply(offset, offset)
        cube, fourth = self.multiply(square, offset), self.multiply(square, square)
        thirds = self.multiply(self.shift(fourth, -2) + cube, self.constant(1 / 3))
        series = offset + self.shift(thirds + square, -1)
        centre = self.constant(math.exp(-1 / 8))
        return self.saturate(centre + self.multiply(series, centre))

    def _two_over_one_plus(self, x: Array) -> Array:
        """2 / (1 + x) with two integer bits, by three Newton steps from a linear estimate."""
        divisor = (x.astype(np.int64) + self.one + 1) >> 1
        estimate = self.constant(48 / 17, 2) + self.multiply(divisor, self.constant(-32 / 17, 2))
        for _ in range(3):
            residual = self.constant(1, 2) - self.multiply(divisor, estimate)
            estimate = estimate + self.shift(self.multiply(estimate, residual), 2)
        return estimate


WORD16, WORD32 = Word(16), Word(32)


def bit_length(x: Array) -> Array:
    """How many bits each integer needs. They must be from 0 to 2^53."""
    return np.asarray(np.frexp(x.astype(np.float64))[1], np.int64)


def inverse_sqrt(x: Array) -> Multiplier:
    """1 / √x for each whole number, and 1 for 0. The mantissas are not normalized."""
    word = WORD32
    whole = np.maximum(x.astype(np.int64), 2)
    # How many pairs of bits to shift by, to bring it between 2^27 and 2^29.
    pairs = (29 - bit_length(whole)) // 2
    normal = (whole << np.maximum(2 * pairs, 0)) >> np.maximum(-2 * pairs, 0)
    half = word.shift(normal >> 1, -1)

    root = np.full_like(half, word.constant(1, 3))
    for _ in range(5):  # Newton's method, with three integer bits
        cube = word.shift(word.multiply(word.multiply(root, root), root), 6)
        root = word.shift(word.multiply(root, word.constant(1.5, 3)) - word.multiply(half, cube), 3)

    exponent = pairs - 11
    mantissa = word.multiply(root, word.constant(math.sqrt(0.5))) << np.maximum(exponent, 0)
    return Multiplier(
        np.where(x > 1, mantissa, INT32_MAX), np.where(x > 1, np.minimum(exponent, 0), 0)
    )


def input_radius(multiplier: Multiplier, integer_bits: int) -> int:
    """The largest input that `multiplier` surely keeps within so many integer bits."""
    largest = ((1 << integer_bits) - 1) << (31 - integer_bits)
    return largest >> int(multiplier.exponent)

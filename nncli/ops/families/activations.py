"""Activation functions as operations of their own."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from nncli.model import Array, to_float32
from nncli.ops.arguments import F16, F32, FL1, FL3, FL4, Q8, Q8_SIGNED, UP_TO_4, Float, Tensor
from nncli.ops.common.elementwise import Curve, SameShape
from nncli.ops.common.rules import fixed_quantization, same_quantization
from nncli.ops.declaration import Kernel, operation, rule
from nncli.ops.numerics.activation import Activation, activation_bounds
from nncli.ops.numerics.fixed_point import WORD16, WORD32, input_radius
from nncli.ops.numerics.quantization import (
    Multiplier,
    centred,
    rounding_shift,
    saturate,
    stored_range,
)
from nncli.ops.numerics.tables import every_byte
from nncli.ops.traits import Accuracy, Trait
from nncli.ops.violation import Violation

SIGMOID_INTEGER_BITS = 4
SWISH_HEADROOM_BITS = 7


class Clamp(SameShape):
    is_elementwise = True
    inputs = (Tensor("x", "T", rank=UP_TO_4),)
    types = {FL1: [F32, Q8], FL3: [F16], FL4: [Q8_SIGNED]}
    rules = (same_quantization("x", "y"),)
    accepts_empty = True
    traits = Trait.COPIES
    accuracy = Accuracy.MEDIUM

    activation: ClassVar[Activation]

    @property
    def bounds(self) -> tuple[float, float]:
        return activation_bounds(self.activation, self.y, self.is_imported)

    def kernel(self) -> Kernel:
        low, high = np.array(self.bounds, self.y.dtype)
        return lambda x: x.clip(low, high)


@operation("RELU", code=19)
class Relu(Clamp):
    """max(0, x)."""

    activation = Activation.RELU
    traits = Trait.COPIES | Trait.SCALES_ALIKE


@operation("RELU1", code=20)
class Relu1(Clamp):
    """Clamps x to the range from −1 to 1."""

    activation = Activation.RELU1


@operation("RELU6", code=21)
class Relu6(Clamp):
    """Clamps x to the range from 0 to 6."""

    activation = Activation.RELU6


class Sigmoid(Curve):
    inputs = (Tensor("x", "T", rank=UP_TO_4),)
    accepts_empty = True

    @abstractmethod
    def steps(self, x: Array) -> Array:
        """Applies the function in fixed point, and gives steps of the output's scale.

        `x` has `SIGMOID_INTEGER_BITS` integer bits.
        """

    @property
    def table(self) -> Array:
        multiplier = Multiplier.of(self.x.scale * 2 ** (31 - SIGMOID_INTEGER_BITS))
        radius = input_radius(multiplier, SIGMOID_INTEGER_BITS)
        if self.x.type is Q8_SIGNED:
            radius -= 1  # Android's signed kernels saturate at the radius, not only past it
        x = centred(every_byte(self.x), self.x)
        inside = self.steps(multiplier.apply(x)) + self.y.zero_point
        return saturate(np.select([x < -radius, x > radius], stored_range(self.y), inside), self.y)

    @rule
    def input_scale_not_tiny(self) -> None:
        """A quantized input's scale is above 2^−27."""
        least = 2.0 ** (SIGMOID_INTEGER_BITS - 31)
        if self.x.quantized and self.x.scale <= least:
            raise Violation(f"input scale is {self.x.scale:.7g}, but must be above {least:.7g}")


@operation("LOGISTIC", code=14)
class Logistic(Sigmoid):
    """1 / (1 + exp(−x))."""

    types = {FL1: [F32, Q8], FL3: [F16], FL4: [Q8_SIGNED]}
    rules = (fixed_quantization("y", 1 / 256, 0),)

    def real(self, x: Array) -> Array:
        return np.asarray(1 / (1 + np.exp(-x)))

    def steps(self, x: Array) -> Array:
        return rounding_shift(WORD32.logistic(x, SIGMOID_INTEGER_BITS), 31 - 8)


@operation("TANH", code=28)
class Tanh(Sigmoid):
    """The hyperbolic tangent."""

    types = {FL1: [F32], FL3: [F16, Q8], FL4: [Q8_SIGNED]}
    rules = (fixed_quantization("y", 1 / 128, 128),)

    def real(self, x: Array) -> Array:
        return np.asarray(np.tanh(x))

    def steps(self, x: Array) -> Array:
        return rounding_shift(WORD32.tanh(x, SIGMOID_INTEGER_BITS), 31 - 7)


@operation("HARD_SWISH", code=99)
class HardSwish(Curve):
    """x × clamp(x + 3, 0, 6) / 6."""

    types = {FL4: [F32, F16, Q8, Q8_SIGNED]}
    accepts_empty = True
    accuracy = Accuracy.MEDIUM

    def real(self, x: Array) -> Array:
        return np.asarray(x * (np.clip(x + 3, 0, 6) / 6))  # 6x may overflow

    @property
    def table(self) -> Array:
        """The result for each stored byte, computed in 16-bit fixed point as Android does."""
        x = centred(every_byte(self.x), self.x, np.int64) << SWISH_HEADROOM_BITS
        mantissa, exponent = self._multiplier_to(self.y.scale)
        product = WORD16.multiply(x, mantissa) * self._gate(x)
        truncated = np.sign(product) * (np.abs(product) >> 15)
        return saturate(rounding_shift(truncated, -exponent) + self.y.zero_point, self.y)

    @rule
    def output_scale_not_tiny(self) -> None:
        """A quantized output's scale is above 1/128 of the input's."""
        if self.x.quantized and self._multiplier_to(self.y.scale)[1] > 0:
            raise Violation(
                f"output scale is {self.y.scale:.7g}, but must be above "
                f"input scale / 128 = {self.x.scale / 128:.7g}"
            )

    def _gate(self, x: Array) -> Array:
        """clamp(x + 3, 0, 6) / 6, with 15 fraction bits."""
        mantissa, exponent = self._multiplier_to(3 / 2**15)
        # The mantissa may halve the value, so the last doubling waits until after it.
        early = min(max(exponent - 1, 0), WORD16.bits)
        thirds = WORD16.shift(WORD16.multiply(WORD16.shift(x, early), mantissa), min(exponent, 1))
        return np.asarray((thirds + 2**15) >> 1)

    def _multiplier_to(self, scale: float) -> tuple[int, int]:
        """The 16-bit mantissa and the exponent that take the shifted input to this scale."""
        fine_scale = to_float32(self.x.scale / 2**SWISH_HEADROOM_BITS)
        mantissa, exponent = Multiplier.of(to_float32(fine_scale / scale))
        return int(WORD16.saturate(rounding_shift(mantissa, 16))), int(exponent)


@operation("ELU", code=98)
class Elu(SameShape):
    """max(0, x) + min(0, alpha × (exp(x) − 1))."""

    is_elementwise = True
    inputs = (Tensor("x", "T"), Float("alpha", like="T", default=1.0))
    types = {FL4: [F32, F16]}
    accuracy = Accuracy.MEDIUM

    def kernel(self) -> Kernel:
        alpha = np.float32(self.alpha)
        # With an alpha of 0, an exponential that overflows gives NaN, which fmin passes over.
        return lambda x: np.maximum(x, 0) + np.fmin(alpha * np.expm1(x), 0)

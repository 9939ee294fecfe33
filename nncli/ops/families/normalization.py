"""Normalizations."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nncli.model import Array
from nncli.ops.arguments import (
    F16,
    F32,
    FL1,
    FL3,
    FL4,
    Q8,
    Q8_SIGNED,
    UP_TO_4,
    Float,
    Image,
    Int,
    Tail,
    Tensor,
)
from nncli.ops.common.elementwise import SameShape
from nncli.ops.common.rules import axis_in_range, fixed_quantization
from nncli.ops.common.window import NCHW
from nncli.ops.declaration import Kernel, Need, operation
from nncli.ops.numerics.fixed_point import inverse_sqrt
from nncli.ops.numerics.quantization import Multiplier, centred, saturate
from nncli.ops.traits import Trait

AXIS = Tail(Int("axis", default=-1), since=FL3)
SMALLEST_NORM = 1e-6
OUTPUT_FRACTION_BITS = 7


class AlongAxis(SameShape):
    rules = (axis_in_range,)

    axis: int

    def needs(self) -> Iterator[Need]:
        """An input whose rank is not 4 needs feature level 3."""
        if self.x.rank != 4:
            yield Need(FL3, f"an input of rank {self.x.rank}")


@operation("L2_NORMALIZATION", code=11)
class L2Normalization(AlongAxis):
    """Divides x by its Euclidean length along an axis. Zeros stay zeros."""

    inputs = (Tensor("x", "T", rank=UP_TO_4), AXIS)
    types = {FL1: [F32], FL3: [F16, Q8], FL4: [Q8_SIGNED]}
    rules = (fixed_quantization("y", 2**-OUTPUT_FRACTION_BITS, 128),)
    traits = Trait.UNBOUNDED

    def kernel(self) -> Kernel:
        return self._normalize_stored if self.x.quantized else self._normalize_real

    def _normalize_real(self, x: Array) -> Array:
        norms = np.sqrt((x * x).sum(self.axis, keepdims=True))
        return np.asarray(x / np.maximum(norms, SMALLEST_NORM))

    @property
    def early_shift(self) -> int:
        """How many of the result's fraction bits are added before the rescaling, and not by it.

        Android has a separate kernel for int8 along the last axis, which so rounds differently.
        """
        is_last = self.x.axis(self.axis) == self.x.rank - 1
        return 0 if self.x.type is Q8_SIGNED and is_last else OUTPUT_FRACTION_BITS

    def _normalize_stored(self, x: Array) -> Array:
        x = centred(x, self.x, np.int64)
        inverse = inverse_sqrt((x * x).sum(self.axis, keepdims=True))
        exponent = inverse.exponent + OUTPUT_FRACTION_BITS - self.early_shift
        steps = Multiplier(inverse.mantissa, exponent).apply(x << self.early_shift)
        return saturate(steps + self.y.zero_point, self.y)


@operation("LOCAL_RESPONSE_NORMALIZATION", code=13)
class LocalResponseNormalization(AlongAxis):
    """x / (bias + alpha × s)^beta, where s sums the squares within radius along an axis."""

    inputs = (
        Tensor("x", "T", rank=UP_TO_4),
        Int("radius", min=0),
        Float("bias", like="T"),
        Float("alpha", like="T"),
        Float("beta", like="T"),
        AXIS,
    )
    types = {FL1: [F32], FL3: [F16]}

    def kernel(self) -> Kernel:
        axis = self.x.axis(self.axis)
        radius = min(self.radius, self.x.extent(axis) - 1)
        padding = [(radius, radius) if other == axis else (0, 0) for other in range(self.x.rank)]

        def normalize(x: Array) -> Array:
            sums = sliding_window_view(np.pad(x * x, padding), 2 * radius + 1, axis).sum(-1)
            return np.asarray(x * (self.bias + self.alpha * sums) ** -self.beta)

        return normalize


@operation("INSTANCE_NORMALIZATION", code=57)
class InstanceNormalization(SameShape):
    """(x − mean) × gamma / √(variance + epsilon) + beta, over each channel of each image."""

    inputs = (
        Image("x", "T"),
        Float("gamma", like="T", default=1.0),
        Float("beta", like="T", default=0.0),
        Float("epsilon", like="T"),
        NCHW,
    )
    outputs = (Image("y", "T"),)
    types = {FL3: [F32, F16]}

    def kernel(self) -> Kernel:
        def mean(x: Array) -> Array:
            return np.asarray(x.mean((1, 2), np.float64, keepdims=True), np.float32)

        def normalize(x: Array) -> Array:
            deviations = x - mean(x)
            spread = np.sqrt(mean(deviations * deviations) + self.epsilon)
            return np.asarray(deviations * self.gamma / spread + self.beta)

        return normalize

"""ADD, SUB, MUL and DIV: broadcast arithmetic with a fused activation."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from nncli.model import TENSOR_INT64, Array, Dims, to_float32
from nncli.ops.arguments import F16, F32, FL1, FL2, FL3, FL4, I32, Q8, Q8_SIGNED, UP_TO_4, Tensor
from nncli.ops.common.broadcast import broadcast_dims
from nncli.ops.declaration import Kernel, Op, OtherAnswer, operation, rule
from nncli.ops.numerics.activation import ACTIVATION, Activation, activation_bounds, activator
from nncli.ops.numerics.quantization import Multiplier, centred, product_multipliers, requantizer
from nncli.ops.numerics.tables import every_byte, lookup
from nncli.ops.traits import Accuracy, Trait
from nncli.ops.value import Value
from nncli.ops.violation import Violation

SUM_HEADROOM_BITS = 20


class Arithmetic(Op):
    is_elementwise = True
    inputs = (Tensor("a", "T", rank=UP_TO_4), Tensor("b", "T", rank=UP_TO_4), ACTIVATION)
    accepts_empty = True

    function: ClassVar[np.ufunc]
    a: Value
    b: Value
    activation: Activation

    @property
    def is_integer(self) -> bool:
        return self.y.type in (I32, TENSOR_INT64)

    @property
    def bounds(self) -> tuple[float, float]:
        return activation_bounds(self.activation, self.y, self.is_imported)

    @rule
    def integers_have_no_activation(self) -> None:
        """With TENSOR_INT32, activation is NONE."""
        if self.is_integer and self.activation is not Activation.NONE:
            raise Violation(
                f"activation is {self.activation.name}, but must be NONE with {self.y.type}"
            )

    def shape(self) -> Dims:
        return broadcast_dims(self.a, self.b)

    def kernel(self) -> Kernel:
        if self.is_integer:
            return self.function
        function, activate = self.function, activator(self.bounds, self.y)
        return lambda a, b: activate(function(a, b))


class Sum(Arithmetic):
    """Quantized inputs are brought to a common, much finer scale, and combined there."""

    traits = Trait.KEEPS_EXACT | Trait.SCALES_ALIKE
    accuracy = Accuracy.MEDIUM

    sign: ClassVar[int]

    @property
    def common_scale(self) -> float:
        return 2 * max(self.a.scale, self.b.scale)

    @property
    def multipliers(self) -> tuple[Multiplier, Multiplier, Multiplier]:
        """The multipliers of a and b (shifted left by `SUM_HEADROOM_BITS`), and of their sum."""
        b = Multiplier.of(self.b.scale / self.common_scale)
        return (
            Multiplier.of(self.a.scale / self.common_scale),
            Multiplier(self.sign * b.mantissa, b.exponent),
            Multiplier.of(self.common_scale / (2**SUM_HEADROOM_BITS * self.y.scale)),
        )

    @rule
    def output_scale_not_tiny(self) -> None:
        """A quantized output's scale is above 2^−19 of the larger input scale."""
        least = self.common_scale / 2**SUM_HEADROOM_BITS
        if self.y.quantized and self.y.scale <= least:
            raise Violation(f"output scale is {self.y.scale:.7g}, but must be above {least:.7g}")

    def kernel(self) -> Kernel:
        if not self.y.quantized:
            return super().kernel()
        return self.quantized_kernel()

    def quantized_kernel(self, error: int = 0) -> Kernel:
        """`error` is added to the sum before it is rescaled."""
        for_a, for_b, for_sum = self.multipliers
        requantize = requantizer(for_sum, self.y, self.bounds)
        a_terms, b_terms = lookup(_terms(self.a, for_a) + error), lookup(_terms(self.b, for_b))
        return lambda a, b: requantize(a_terms(a) + b_terms(b))


def _terms(value: Value, multiplier: Multiplier) -> Array:
    """What each of the 256 possible bytes adds to the sum."""
    return multiplier.apply(centred(every_byte(value), value) << SUM_HEADROOM_BITS)


@operation("ADD", code=0)
class Add(Sum):
    """Adds two tensors, with broadcasting."""

    types = {FL1: [F32, Q8], FL3: [F16], FL4: [Q8_SIGNED, I32]}
    function = np.add
    sign = 1

    def other_answers(self) -> Iterator[OtherAnswer]:
        # NEON rounds each of the two terms in another way, which can move each by 1.
        if self.y.quantized and self.a.dims == self.b.dims:
            low, high = map(self.quantized_kernel, (-2, 2))
            yield OtherAnswer(
                "on Arm, Android's CPU rounds a sum's terms in another way", low, high
            )


@operation("SUB", code=36)
class Sub(Sum):
    """Subtracts b from a, with broadcasting."""

    types = {FL2: [F32], FL3: [F16, Q8], FL4: [Q8_SIGNED, I32]}
    function = np.subtract
    sign = -1


@operation("MUL", code=18)
class Mul(Arithmetic):
    """Multiplies two tensors, with broadcasting."""

    types = {FL1: [F32, Q8], FL3: [F16], FL4: [Q8_SIGNED, I32]}
    function = np.multiply
    traits = Trait.KEEPS_EXACT | Trait.SCALES_ALIKE
    accuracy = Accuracy.MEDIUM

    @property
    def multiplier(self) -> Multiplier:
        return Multiplier.of(product_multipliers(self.a, self.b, self.y))

    @rule
    def output_scale_above_product(self) -> None:
        """A quantized output's scale is above the product of the input scales."""
        product = to_float32(self.a.scale * self.b.scale)
        if self.y.quantized and self.y.scale <= product:
            raise Violation(
                f"output scale is {self.y.scale:.7g}, but must be above "
                f"a's scale × b's scale = {product:.7g}"
            )

    def kernel(self) -> Kernel:
        if not self.y.quantized:
            return super().kernel()
        requantize = requantizer(self.multiplier, self.y, self.bounds)
        return lambda a, b: requantize(centred(a, self.a) * centred(b, self.b))


@operation("DIV", code=30)
class Div(Arithmetic):
    """Divides a by b, with broadcasting. Integers round down, and give 0 for a divisor of 0."""

    types = {FL2: [F32], FL3: [F16], FL4: [I32]}
    function = np.divide
    traits = Trait.KEEPS_EXACT | Trait.UNBOUNDED
    pole = "b"

    def kernel(self) -> Kernel:
        return np.floor_divide if self.is_integer else super().kernel()

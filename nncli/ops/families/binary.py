"""Functions of two tensors that broadcast, and have no fused activation."""

import numpy as np

from nncli.model import Array, Dims, to_float32
from nncli.ops.arguments import F16, F32, FL3, FL4, I32, Q8, Q8_SIGNED, Tensor
from nncli.ops.common.broadcast import broadcast_dims
from nncli.ops.common.elementwise import Binary
from nncli.ops.declaration import Kernel, Op, operation
from nncli.ops.numerics.quantization import Multiplier, centred, product_multipliers, saturate
from nncli.ops.numerics.tables import rescaler
from nncli.ops.traits import Accuracy, Trait
from nncli.ops.value import Value


class Extremum(Binary):
    """Quantized inputs are first rounded to the output's quantization."""

    types = {FL3: [F32, F16, I32, Q8], FL4: [Q8_SIGNED]}
    traits = Trait.COPIES
    accuracy = Accuracy.MEDIUM

    def kernel(self) -> Kernel:
        if not self.y.quantized:
            return self.function
        from_a, from_b = rescaler(self.a, self.y), rescaler(self.b, self.y)
        return lambda a, b: self.function(from_a(a), from_b(b))


@operation("MAXIMUM", code=65)
class Maximum(Extremum):
    """The larger of a and b, with broadcasting."""

    function = np.maximum


@operation("MINIMUM", code=66)
class Minimum(Extremum):
    """The smaller of a and b, with broadcasting."""

    function = np.minimum


@operation("POW", code=70)
class Pow(Binary):
    """Raises a to the power b, with broadcasting."""

    function = np.power
    types = {FL3: [F32, F16]}
    traits = Trait.UNBOUNDED | Trait.NEEDS_POSITIVE
    pole = "a"


@operation("PRELU", code=71)
class Prelu(Op):
    """x where it is not negative, and x × alpha elsewhere, with broadcasting."""

    is_elementwise = True
    inputs = (Tensor("x", "T"), Tensor("alpha", "T"))
    types = {FL3: [F32, F16, Q8], FL4: [Q8_SIGNED]}
    accuracy = Accuracy.MEDIUM

    alpha: Value

    @property
    def multipliers(self) -> tuple[Multiplier, Multiplier]:
        """The multiplier for x where it is not negative, and the one for x × alpha."""
        return (
            Multiplier.of(to_float32(self.x.scale / self.y.scale)),
            Multiplier.of(product_multipliers(self.x, self.alpha, self.y)),
        )

    def shape(self) -> Dims:
        return broadcast_dims(self.x, self.alpha)

    def kernel(self) -> Kernel:
        if not self.y.quantized:
            return lambda x, alpha: np.where(x >= 0, x, x * alpha)
        for_positive, for_negative = self.multipliers

        def prelu(x: Array, alpha: Array) -> Array:
            x, alpha = centred(x, self.x), centred(alpha, self.alpha)
            steps = np.where(x >= 0, for_positive.apply(x), for_negative.apply(x * alpha))
            return saturate(steps + self.y.zero_point, self.y)

        return prelu

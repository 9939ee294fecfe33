"""Functions of each element, or of each pair."""

import math

import numpy as np

from nncli.model import TENSOR_INT64 as I64
from nncli.ops import extra
from nncli.ops.arguments import F16, F32, FL3, I32, Bool, Tensor
from nncli.ops.common.elementwise import Binary, SameShape, Unary
from nncli.ops.declaration import Kernel, operation
from nncli.ops.families.unary import FloatFunction
from nncli.ops.numerics.erf import erf
from nncli.ops.numerics.quantization import saturate
from nncli.ops.traits import Accuracy, Trait


@operation("ERF", code=extra.ERF.code)
class Erf(SameShape):
    """The error function."""

    is_elementwise = True
    types = {FL3: [F32, F16]}

    def kernel(self) -> Kernel:
        return erf


@operation("GELU", code=extra.GELU.code)
class Gelu(SameShape):
    """x × (1 + erf(x / √2)) / 2: the exact form, and not the one with tanh."""

    is_elementwise = True
    types = {FL3: [F32, F16]}

    def kernel(self) -> Kernel:
        return lambda x: (erf(x * math.sqrt(0.5)) + 1) / 2 * x


@operation("CAST_INT64", code=extra.CAST_INT64.code)
class CastInt64(SameShape):
    """Converts to or from int64. A float loses its fraction.

    An int64 that int32 cannot hold loses its high bits, or with `saturates` becomes the nearest.
    """

    is_elementwise = True
    inputs = (Tensor("x", "T"), Bool("saturates", default=False))
    outputs = (Tensor("y", "U"),)
    types = {FL3: [pair for other in (I32, F32, F16) for pair in ((I64, other), (other, I64))]}
    traits = Trait.CASTS
    accuracy = Accuracy.MEDIUM

    def kernel(self) -> Kernel:
        if self.saturates and self.y.type is I32:
            return lambda x: saturate(x, self.y)
        return lambda x: x.astype(self.y.dtype)


@operation("COS", code=extra.COS.code)
class Cos(FloatFunction):
    """The cosine of an angle in radians."""

    function = np.cos


@operation("ROUND", code=extra.ROUND.code)
class Round(FloatFunction):
    """Rounds to the nearest whole number, and a tie to the even one."""

    function = np.rint
    traits = Trait.SELECTS | Trait.STEPS | Trait.JUMPS
    accuracy = Accuracy.MEDIUM


@operation("SIGN", code=extra.SIGN.code)
class Sign(Unary):
    """−1, 0 or 1, by the sign of x. NaN stays NaN."""

    function = np.sign
    types = {FL3: [F32, F16, I32, I64]}
    traits = Trait.SELECTS | Trait.STEPS | Trait.JUMPS
    accuracy = Accuracy.MEDIUM


@operation("ATAN2", code=extra.ATAN2.code)
class Atan2(Binary):
    """The angle of the point whose y is a and whose x is b, with broadcasting."""

    function = np.arctan2
    types = {FL3: [F32, F16]}
    traits = Trait.JUMPS


@operation("FLOOR_MOD", code=extra.FLOOR_MOD.code)
class FloorMod(Binary):
    """The remainder of a / b, with the sign of b. For integers, a divisor of 0 gives 0."""

    function = np.remainder
    types = {FL3: [F32, F16, I32, I64]}
    traits = Trait.STEPS | Trait.JUMPS
    accuracy = Accuracy.MEDIUM

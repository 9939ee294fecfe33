"""Mathematical functions of one tensor."""

import numpy as np

from nncli.model import Array
from nncli.ops.arguments import F16, F32, FL1, FL3, FL4, FL7, I32, Q8, Q8_SIGNED, UP_TO_4, Tensor
from nncli.ops.common.elementwise import Curve, Unary
from nncli.ops.declaration import operation
from nncli.ops.numerics.quantization import dequantize, quantize
from nncli.ops.numerics.tables import every_byte
from nncli.ops.traits import Accuracy, Trait


class FloatFunction(Unary):
    types = {FL3: [F32, F16]}


@operation("EXP", code=49)
class Exp(FloatFunction):
    """e to the power x."""

    function = np.exp


@operation("LOG", code=60)
class Log(FloatFunction):
    """The natural logarithm."""

    function = np.log
    traits = Trait.NEEDS_POSITIVE
    pole = "x"


@operation("SIN", code=85)
class Sin(FloatFunction):
    """The sine of an angle in radians."""

    function = np.sin


@operation("SQRT", code=88)
class Sqrt(FloatFunction):
    """The square root."""

    function = np.sqrt
    traits = Trait.NEEDS_POSITIVE


@operation("ABS", code=38)
class Abs(Unary):
    """The absolute value."""

    function = np.absolute
    types = {FL3: [F32, F16], FL4: [I32]}
    traits = Trait.SELECTS | Trait.KEEPS_EXACT
    accuracy = Accuracy.MEDIUM


@operation("NEG", code=67)
class Neg(Unary):
    """Changes the sign of each element."""

    function = np.negative
    types = {FL3: [F32, F16, I32]}
    traits = Trait.SELECTS | Trait.KEEPS_EXACT
    accuracy = Accuracy.MEDIUM


@operation("FLOOR", code=8)
class Floor(Unary):
    """Rounds down to a whole number."""

    function = np.floor
    inputs = (Tensor("x", "T", rank=UP_TO_4),)
    types = {FL1: [F32], FL3: [F16]}
    traits = Trait.SELECTS | Trait.STEPS | Trait.JUMPS
    accuracy = Accuracy.MEDIUM


@operation("RSQRT", code=83)
class Rsqrt(Curve):
    """1 / √x. If quantized, an x that is not positive gives the largest stored value."""

    types = {FL3: [F32, F16], FL7: [Q8, Q8_SIGNED]}
    traits = Trait.NEEDS_POSITIVE
    pole = "x"

    def real(self, x: Array) -> Array:
        return np.asarray(1 / np.sqrt(x))

    @property
    def table(self) -> Array:
        with np.errstate(all="ignore"):
            x = dequantize(every_byte(self.x), self.x)
            return quantize(self.real(np.maximum(x, 0)), self.y)

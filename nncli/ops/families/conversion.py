"""Conversions between types."""

from itertools import product

import numpy as np

from nncli.model import Array, format_shape
from nncli.ops.arguments import (
    B8,
    F16,
    F32,
    FL1,
    FL3,
    FL4,
    I32,
    Q8,
    Q8_CHANNEL,
    Q8_SIGNED,
    Q8_SYMM,
    Q16,
    Q16_SYMM,
    UP_TO_4,
    Tensor,
)
from nncli.ops.common.elementwise import SameShape
from nncli.ops.declaration import Kernel, declared_rule, operation
from nncli.ops.numerics.quantization import dequantize, quantize, saturate
from nncli.ops.traits import Accuracy, Trait
from nncli.ops.violation import Violation


class Conversion(SameShape):
    is_elementwise = True
    outputs = (Tensor("y", "U"),)
    accuracy = Accuracy.MEDIUM


@operation("CAST", code=45)
class Cast(Conversion):
    """Converts stored values, whatever their scale and zero point.

    A conversion to integers drops the fraction and saturates; NaN becomes 0.
    """

    types = {
        FL3: list(product((F32, F16, I32, Q8), repeat=2)),
        FL4: [(same, same) for same in (B8, Q8_SIGNED, Q8_SYMM, Q16, Q16_SYMM)],
    }
    traits = Trait.CASTS

    @declared_rule
    def declared_alike(self) -> None:
        """If y is declared with every extent, x is declared so too, or with an unknown rank."""
        if self.x.shape not in (None, self.y.dims):
            raise Violation(
                f"y is declared {format_shape(self.y.shape)}, so x must be too, "
                f"but is declared {format_shape(self.x.shape)}",
                "declare every extent of x, or leave one of y unknown",
            )

    def kernel(self) -> Kernel:
        dtype = self.y.dtype
        if dtype.kind in "fb" or np.can_cast(self.x.dtype, dtype):
            return lambda x: x.astype(dtype)

        def narrow(x: Array) -> Array:
            return saturate(np.nan_to_num(x.astype(np.float64)), self.y)

        return narrow


@operation("QUANTIZE", code=72)
class Quantize(Conversion):
    """round(x / scale) + zero point, saturated. Ties round away from zero."""

    types = {FL3: [(F32, Q8), (F16, Q8)], FL4: [(F32, Q8_SIGNED), (F16, Q8_SIGNED)]}
    accepts_empty = True

    def kernel(self) -> Kernel:
        return lambda x: quantize(x, self.y)


@operation("DEQUANTIZE", code=6)
class Dequantize(Conversion):
    """(x − zero point) × scale."""

    inputs = (Tensor("x", "T", rank=UP_TO_4),)
    types = {
        FL1: [(Q8, F32)],
        FL3: [(Q8, F16), *product((Q8_SYMM, Q8_CHANNEL), (F32, F16))],
        FL4: [(Q8_SIGNED, F32), (Q8_SIGNED, F16)],
    }
    accepts_empty = True

    def kernel(self) -> Kernel:
        return lambda x: dequantize(x, self.x)

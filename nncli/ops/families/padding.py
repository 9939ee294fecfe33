"""Padding, with a value or with reflections."""

import math
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import reduce

import numpy as np

from nncli.model import Dims, OperandType
from nncli.model.extents import bracketed, exceeds, maximum, terms_of
from nncli.ops.arguments import (
    F16,
    F32,
    FL3,
    FL4,
    FL7,
    Q8,
    Q8_SIGNED,
    UP_TO_4,
    Choice,
    Parameter,
    Sizes,
    Tensor,
)
from nncli.ops.common.movement import MOVED_SINCE_FL2, Movement, moved_since, require_length
from nncli.ops.declaration import Kernel, Need, operation, rule
from nncli.ops.numerics.quantization import stored_range
from nncli.ops.traits import Trait
from nncli.ops.value import Value
from nncli.ops.violation import Violation

PADDINGS = Sizes("paddings", rank=2, min=0)
MOST_TERMS = 64  # in the formula for a padded size


def padded_dims(x: Value, widths: Sequence[Sequence[int]]) -> Dims:
    require_length("paddings", widths, x.rank)
    for pair in widths:
        require_length("a row of paddings", pair, 2, "one for each end")
    return tuple(extent + sum(pair) for extent, pair in zip(x.dims, widths, strict=True))


def zero_point_need(x: Value) -> Iterator[Need]:
    if x.type is Q8 and x.zero_point:
        yield Need(FL3, "padding with a zero point other than 0")


class Padded(Movement):
    paddings: list[list[int]]

    def shape(self) -> Dims:
        return padded_dims(self.x, self.paddings)


class ConstantPad(Padded):
    def shape(self) -> Dims:
        dims = super().shape()
        is_long = math.prod(len(terms_of(extent)) for extent in dims) > MOST_TERMS
        return tuple(map(bracketed, dims)) if is_long else dims

    @property
    def fill(self) -> float:
        """The stored value of the new elements."""
        return self.x.zero_point

    def kernel(self) -> Kernel:
        widths, fill = self.paddings, self.fill
        return lambda x: np.pad(x, widths, constant_values=fill)


@operation("PAD", code=32)
class Pad(ConstantPad):
    """Pads with real zeros. paddings has a row [before, after] for each axis."""

    inputs = (Tensor("x", "T", rank=UP_TO_4), PADDINGS)
    types = MOVED_SINCE_FL2
    traits = Trait.COPIES | Trait.SCALES_ALIKE

    def needs(self) -> Iterator[Need]:
        """A zero point other than 0 needs feature level 3."""
        return zero_point_need(self.x)


class AnyNumber(Parameter):
    def accepts(self, number: float) -> bool:
        return True  # even NaN


@operation("PAD_V2", code=69)
class PadV2(ConstantPad):
    """Pads with a stored value. paddings has a row [before, after] for each axis."""

    inputs = (Tensor("x", "T", rank=UP_TO_4), PADDINGS, AnyNumber("value", "S"))
    types = {
        FL3: [(F32, OperandType.FLOAT32), (F16, OperandType.FLOAT16), (Q8, OperandType.INT32)],
        FL4: [(Q8_SIGNED, OperandType.INT32)],
    }

    value: float

    @property
    def fill(self) -> float:
        return self.value

    @rule
    def value_fits(self) -> None:
        """If x is quantized, value is one that it can store."""
        if self.x.quantized:
            low, high = stored_range(self.x)
            if not low <= self.value <= high:
                raise Violation(f"value is {self.value}, but must be from {low} to {high}")


class Mirror(IntEnum):
    REFLECT = 0  # the edge is not repeated
    SYMMETRIC = 1


@operation("MIRROR_PAD", code=104)
class MirrorPad(Padded):
    """Pads with reflections of x. SYMMETRIC repeats the edge, and REFLECT does not."""

    inputs = (Tensor("x", "T"), PADDINGS, Choice("mode", among=Mirror))
    types = moved_since(FL7)
    traits = Trait.REARRANGES

    @rule
    def one_reflection(self) -> None:
        """No padding is wider than the part of x that is reflected."""
        for axis, (extent, pair) in enumerate(zip(self.x.dims, self.paddings, strict=False)):
            most = maximum(0, extent - (self.mode is Mirror.REFLECT))
            if exceeds(widest := reduce(maximum, pair), most):
                raise Violation(f"padding of axis {axis} is {widest}, but must be at most {most}")

    def kernel(self) -> Kernel:
        widths = self.paddings
        if self.mode is Mirror.REFLECT:
            return lambda x: np.pad(x, widths, "reflect")
        return lambda x: np.pad(x, widths, "symmetric")

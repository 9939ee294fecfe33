"""Operations on shapes, which leave the order of the elements alone."""

import math
from typing import ClassVar

import numpy as np

from nncli.model import Dims, OperandType
from nncli.model.extents import (
    Undecided,
    at_least,
    bounds,
    bracketed,
    differ,
    exact_quotient,
    exceeds,
    is_fixed,
)
from nncli.ops.arguments import F16, F32, FL4, FL6, I32, UP_TO_4, Int, Ints, Sizes, Tensor
from nncli.ops.common.extents import or_rest
from nncli.ops.common.movement import MOVED_SINCE_FL1, MOVED_SINCE_FL2, MOVED_SINCE_FL3, Movement
from nncli.ops.common.rules import int32_output_scale
from nncli.ops.declaration import Kernel, Op, operation
from nncli.ops.signature import TypeTable
from nncli.ops.traits import Accuracy, Trait
from nncli.ops.violation import Violation


class Reshaping(Movement):
    traits = Trait.RESHAPES

    def kernel(self) -> Kernel:
        dims = self.y.dims
        return lambda x: x.reshape(dims)


@operation("RESHAPE", code=22)
class Reshape(Reshaping):
    """Gives x a new shape, in which one extent may be −1 for whatever remains.

    NNAPI's header asks for a vector. As in Android, a new_shape of any rank is read as one.
    """

    inputs = (Tensor("x", "T", rank=UP_TO_4), Sizes("new_shape", min=-1, rank=None))
    types: ClassVar[TypeTable] = {**MOVED_SINCE_FL1, FL6: [I32]}
    rules = (int32_output_scale("y", "x"),)
    traits = Trait.RESHAPES | Trait.SCALES_ALIKE

    def shape(self) -> Dims:
        wanted = np.ravel(self.new_shape).tolist()
        # Formulas that multiply to the size leave no rest, though their bounds may allow a −1.
        is_whole = not is_fixed(*wanted) and 0 not in wanted and math.prod(wanted) == self.x.size
        if is_whole and not any(exceeds(0, n) for n in wanted):
            return tuple(wanted)
        rests = sum(at_least(-1, n) for n in wanted)
        if exceeds(rests, 1) or (0 in wanted and not self.is_imported):
            raise Violation(f"new_shape is {wanted}, but may hold no 0 and only one −1")
        given = [n if bounds(n).low >= 0 else bracketed(abs(n)) for n in wanted]
        rest = _remaining(self.x.dims, given)
        if not is_fixed(*given) and exact_quotient(self.x.size, math.prod(given)) is None:
            exceeds(rests, math.prod(given))  # this formula cannot cancel an extent of 0
        dims = tuple(or_rest(n, rest) for n in wanted)
        if differ(math.prod(dims), self.x.size):
            raise Violation(f"new_shape is {wanted}, but must fit the {self.x.size} elements of x")
        return dims


def _remaining(dims: Dims, given: list[int]) -> int:
    """Extents of 0 cancel, so [2, 0, 12] as [2, 0, 3, −1] ends in 4, as at every other length."""
    if dims.count(0) > given.count(0):
        return 0
    return math.prod(n or 1 for n in dims) // math.prod(n or 1 for n in given)


@operation("SQUEEZE", code=34)
class Squeeze(Reshaping):
    """Removes axes of extent 1: the listed ones, or all of them. At least [1] remains."""

    inputs = (Tensor("x", "T", rank=UP_TO_4), Ints("axes", optional=True))
    types = MOVED_SINCE_FL2

    def shape(self) -> Dims:
        dims = self.x.dims
        if self.axes is None:
            if not is_fixed(*dims):
                raise Undecided("it must know before the run which extents are 1")
            return tuple(extent for extent in dims if extent != 1) or (1,)
        axes = {self.x.axis(axis) for axis in self.axes}
        for axis in axes:
            if differ(dims[axis], 1):
                raise Violation(f"axis {axis} of x has extent {dims[axis]}, but must have 1")
        return tuple(extent for axis, extent in enumerate(dims) if axis not in axes) or (1,)


@operation("EXPAND_DIMS", code=50)
class ExpandDims(Reshaping):
    """Inserts an axis of extent 1."""

    inputs = (Tensor("x", "T"), Int("axis"))
    types = MOVED_SINCE_FL3
    rules = (int32_output_scale("y", "x"),)

    def shape(self) -> Dims:
        rank = self.x.rank
        if not -rank - 1 <= self.axis <= rank:
            raise Violation(f"axis is {self.axis}, but must be from {-rank - 1} to {rank}")
        axis = self.axis % (rank + 1)
        return (*self.x.dims[:axis], 1, *self.x.dims[axis:])


@operation("RANK", code=101)
class Rank(Op):
    """The number of axes of x, as a scalar."""

    inputs = (Tensor("x", "T"),)
    outputs = (Tensor("y", OperandType.INT32),)
    types = {FL4: [type for type in OperandType if type.is_tensor]}
    traits = Trait.SELECTS
    accuracy = Accuracy.STRICT

    def shape(self) -> Dims:
        return ()

    def kernel(self) -> Kernel:
        return lambda x: np.array(x.ndim, np.int32)


@operation("FILL", code=100)
class Fill(Op):
    """A tensor of the given shape that holds one value throughout."""

    inputs = (Sizes("dims", min=0), Tensor("value", "S"))
    types = {
        FL4: [(OperandType.FLOAT32, F32), (OperandType.FLOAT16, F16), (OperandType.INT32, I32)]
    }
    traits = Trait.SELECTS
    accuracy = Accuracy.STRICT

    def shape(self) -> Dims:
        return tuple(self.dims)

    def kernel(self) -> Kernel:
        dims, dtype = self.y.dims, self.y.dtype
        return lambda value: np.full(dims, value, dtype)

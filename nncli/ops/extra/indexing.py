"""Operations that choose elements by position or by a condition, and running sums."""

from enum import IntEnum

import numpy as np

from nncli.model import TENSOR_INT64 as I64
from nncli.model import Array, Dims, agree, format_shape
from nncli.ops import extra
from nncli.ops.arguments import B8, F16, F32, FL3, I32, Bool, Choice, Int, Tensor
from nncli.ops.common.broadcast import broadcast_shapes
from nncli.ops.common.elementwise import SameShape
from nncli.ops.common.movement import Movement
from nncli.ops.common.rules import axis_in_range, same_quantization
from nncli.ops.declaration import Kernel, Op, operation, rule
from nncli.ops.extra.widened import EVERY_TYPE
from nncli.ops.traits import Accuracy, Trait
from nncli.ops.value import Value
from nncli.ops.violation import Violation

WRAPS = Bool("wraps", default=False)


class Positioned(Movement):
    """The last axis of indices holds a position along x's first axes."""

    types = {FL3: EVERY_TYPE}
    indices: Value

    @rule
    def position_fits(self) -> None:
        """A position has from 1 to as many numbers as x has axes."""
        if not 1 <= (count := self.indices.extent(-1)) <= self.x.rank:
            raise Violation(f"a position has {count} numbers, but x has rank {self.x.rank}")

    @property
    def picked_dims(self) -> Dims:
        """The shape of all the slices that the positions name."""
        *leading, count = self.indices.dims
        return (*leading, *self.x.dims[count:]) or (1,)

    def positions(self, indices: Array) -> tuple[Array, ...]:
        """Checks the indices, and gives them as NumPy's indexing takes them."""
        extents = self.x.dims[: self.indices.extent(-1)]
        positions = indices.reshape(-1, len(extents))
        lowest = np.negative(extents) if self.wraps else 0
        is_outside = ((positions < lowest) | (positions >= extents)).any(axis=1)
        if is_outside.any():
            first = positions[is_outside.argmax()].tolist()
            raise Violation(f"position {first} is outside {format_shape(extents)}")
        return tuple(positions.T)


@operation("GATHER_ND", code=extra.GATHER_ND.code)
class GatherNd(Positioned):
    """Picks slices of x. The last axis of indices holds a position along x's first axes.

    With `wraps`, a negative index counts from the end.
    """

    inputs = (Tensor("x", "T"), Tensor("indices", I32), WRAPS)
    traits = Trait.MOVES

    def shape(self) -> Dims:
        return self.picked_dims

    def kernel(self) -> Kernel:
        dims = self.y.dims
        return lambda x, indices: np.asarray(x[self.positions(indices)].reshape(dims))


class Combination(IntEnum):
    REPLACE = 0
    ADD = 1
    MUL = 2
    MAXIMUM = 3
    MINIMUM = 4


@operation("SCATTER_ND", code=extra.SCATTER_ND.code)
class ScatterNd(Positioned):
    """x, with the slices that GATHER_ND would pick replaced by updates, or combined with them.

    Updates apply in order, so the last one to a position replaces the others.
    """

    inputs = (
        Tensor("x", "T"),
        Tensor("indices", I32),
        Tensor("updates", "T"),
        Choice("combination", among=Combination, default=Combination.REPLACE),
        WRAPS,
    )
    rules = (same_quantization("x", "updates"),)
    traits = Trait.SUMS | Trait.KEEPS_EXACT
    accuracy = Accuracy.RELAXED
    updates: Value

    @rule
    def one_update_each(self) -> None:
        """updates has the shape that GATHER_ND would give."""
        if not agree(self.updates.dims, self.picked_dims):
            shapes = format_shape(self.updates.dims), format_shape(self.picked_dims)
            raise Violation(f"updates is {shapes[0]}, but must be {shapes[1]}")

    @rule
    def combines_numbers(self) -> None:
        """Booleans and quantized values can only be replaced."""
        if self.combination and (self.x.quantized or self.x.type is B8):
            raise Violation(f"combination is {self.combination.name}, but x is {self.x.type}")

    def shape(self) -> Dims:
        return self.x.dims

    def kernel(self) -> Kernel:
        combine = (None, np.add, np.multiply, np.maximum, np.minimum)[self.combination]

        def scatter(x: Array, indices: Array, updates: Array) -> Array:
            y, positions = x.copy(), self.positions(indices)
            slices = updates.reshape(len(positions[0]), *x.shape[len(positions) :])
            if combine is None:
                y[positions] = slices
            else:
                combine.at(y, positions, slices)
            return y

        return scatter


@operation("SELECT_V2", code=extra.SELECT_V2.code)
class BroadcastingSelect(Op):
    """Takes a where the condition is true, and b elsewhere. All three broadcast."""

    is_elementwise = True
    inputs = (Tensor("condition", B8), Tensor("a", "T"), Tensor("b", "T"))
    types = {FL3: EVERY_TYPE}
    rules = (same_quantization("y", "a", "b"),)
    traits = Trait.COPIES
    accuracy = Accuracy.STRICT

    def shape(self) -> Dims:
        return broadcast_shapes(self.condition.dims, self.a.dims, self.b.dims)

    def kernel(self) -> Kernel:
        return np.where


@operation("CUMSUM", code=extra.CUMSUM.code)
class CumulativeSum(SameShape):
    """The sum of each element and all those before it along an axis, added in that order."""

    inputs = (Tensor("x", "T"), Int("axis"))
    types = {FL3: [F32, F16, I32, I64]}
    rules = (axis_in_range,)
    traits = Trait.SUMS | Trait.KEEPS_EXACT

    def kernel(self) -> Kernel:
        return lambda x: x.cumsum(self.axis, x.dtype)

"""Operations that read a shape, or make a tensor of a shape that is known only at run time."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import Self

import numpy as np

from nncli.model import Array, Dims, Operand, Shape
from nncli.ops import extra
from nncli.ops.arguments import B8, F32, FL3, I32, Int, Sizes, Tensor
from nncli.ops.common.broadcast import broadcast_shapes
from nncli.ops.common.movement import Movement, require_length
from nncli.ops.declaration import Kernel, Op, operation
from nncli.ops.extra.widened import EVERY_TYPE
from nncli.ops.numerics.hashing import uniform
from nncli.ops.traits import Accuracy, Trait


@operation("SHAPE", code=extra.SHAPE.code)
class ShapeOf(Op):
    """The extents of x."""

    inputs = (Tensor("x", None),)
    outputs = (Tensor("y", I32),)
    types = {FL3: [()]}
    accepts_empty = True
    traits = Trait.SELECTS
    accuracy = Accuracy.STRICT

    def shape(self) -> Dims:
        return (self.x.rank,)

    def kernel(self) -> Kernel:
        return lambda x: np.array(x.shape, np.int32)


@operation("RANGE", code=extra.RANGE.code)
class Range(Op):
    """The numbers 0, 1, 2 and so on. length holds how many."""

    inputs = (Sizes("length", min=0),)
    outputs = (Tensor("y", I32),)
    types = {FL3: [()]}
    traits = Trait.SELECTS
    accuracy = Accuracy.STRICT

    def shape(self) -> Dims:
        require_length("length", self.length, 1, "one number")
        return tuple(self.length)

    def kernel(self) -> Kernel:
        return lambda: np.arange(self.y.size, dtype=np.int32)


@operation("BROADCAST", code=extra.BROADCAST.code)
class Broadcast(Movement):
    """Repeats x as it would be if it met a tensor of the shape dims."""

    inputs = (Tensor("x", "T"), Sizes("dims", min=0))
    types = {FL3: EVERY_TYPE}
    traits = Trait.REARRANGES

    def shape(self) -> Dims:
        return broadcast_shapes(self.x.dims, tuple(self.dims))

    def kernel(self) -> Kernel:
        dims = self.y.dims
        return lambda x: np.broadcast_to(x, dims)


@operation("NONZERO", code=extra.NONZERO.code)
class NonZero(Op):
    """The position of each true element, in row-major order: [elements, rank of x]."""

    inputs = (Tensor("x", B8),)
    outputs = (Tensor("y", I32),)
    types = {FL3: [()]}
    traits = Trait.SELECTS
    accuracy = Accuracy.STRICT

    def shape(self) -> Shape:
        return None, self.x.rank

    def most_found(self) -> int:
        return self.x.size

    def kernel(self) -> Kernel:
        return lambda x: np.argwhere(x).astype(np.int32)


@operation("RANDOM_UNIFORM", code=extra.RANDOM_UNIFORM.code)
class RandomUniform(Op):
    """Numbers between 0 and 1, both left out, which are new in each run.

    Each is a hash of the seed, the number of earlier runs and its place, so devices agree.
    """

    inputs = (Sizes("dims", min=0), Int("seed"))
    outputs = (Tensor("y", F32),)
    types = {FL3: [()]}
    traits = Trait.RANDOM

    @cached_property
    def runs(self) -> Iterator[int]:
        return count()

    def with_inputs(self, inputs: Sequence[Operand]) -> Self:
        again = super().with_inputs(inputs)
        again.runs = self.runs
        return again

    def shape(self) -> Dims:
        return tuple(self.dims)

    def kernel(self) -> Kernel:
        def draw() -> Array:
            places = np.arange(self.y.size, dtype=np.uint32).reshape(self.y.dims)
            run = np.full(1, next(self.runs) % 2**32, np.uint32)
            return np.asarray(uniform(self.seed, run, places))

        return draw

"""Taking tensors apart."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from nncli.model import Dims, Shape
from nncli.model.extents import at_least, differ, exceeds, is_fixed, maximum, minimum
from nncli.ops.arguments import UP_TO_4, Int, Ints, Many, Sizes, Tensor
from nncli.ops.common.extents import or_rest
from nncli.ops.common.movement import (
    MOVED_SINCE_FL2,
    MOVED_SINCE_FL3,
    Movement,
    divided,
    require_length,
)
from nncli.ops.common.rules import same_quantization
from nncli.ops.declaration import Kernel, Op, operation, rule
from nncli.ops.traits import Accuracy, Trait
from nncli.ops.violation import Violation


class Stretch(NamedTuple):
    """The indexes that are taken along one axis."""

    start: int
    length: int
    step: int = 1

    @classmethod
    def of_slice(cls, extent: int, begin: int | None, end: int | None, step: int) -> "Stretch":
        """`range(extent)[begin:end:step]`, for symbolic extents too."""
        first, last = (0, extent) if step > 0 else (extent - 1, -1)
        low, high = (first, last) if step > 0 else (last, first)

        def inside(index: int) -> int:
            if is_fixed(index):
                return maximum(index + extent, low) if index < 0 else minimum(index, high)
            return minimum(maximum(index + extent * at_least(-1, index), low), high)

        start = first if begin is None else inside(begin)
        stop = last if end is None else inside(end)
        span = stop - start if step > 0 else start - stop
        return cls(start, maximum((span + abs(step) - 1) // abs(step), 0), step)


class Slicing(Movement):
    traits = Trait.MOVES

    @property
    @abstractmethod
    def stretches(self) -> list[Stretch]:
        """One for each axis."""

    @property
    def ranges(self) -> list[range]:
        return [range(start, start + n * step, step) for start, n, step in self.stretches]

    def kernel(self) -> Kernel:
        slices = tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in self.ranges)
        dims = self.y.dims
        return lambda x: x[slices].reshape(dims)


@operation("SLICE", code=86)
class Slice(Slicing):
    """Takes size elements from begin along each axis; a size of −1 takes the rest."""

    inputs = (Tensor("x", "T"), Sizes("begin", min=0), Sizes("size", min=-1))
    types = MOVED_SINCE_FL3
    accepts_empty = True

    @property
    def stretches(self) -> list[Stretch]:
        require_length("begin", self.begin, self.x.rank)
        require_length("size", self.size, self.x.rank)
        stretches = []
        for axis, extent in enumerate(self.x.dims):
            begin, size = self.begin[axis], self.size[axis]
            if exceeds(begin + maximum(size, 0), extent):
                raise Violation(
                    f"begin {begin} and size {size} must lie within axis {axis}, "
                    f"whose extent is {extent}"
                )
            stretches.append(Stretch(begin, or_rest(size, extent - begin)))
        return stretches

    def shape(self) -> Dims:
        return tuple(taken.length for taken in self.stretches)


@operation("STRIDED_SLICE", code=35)
class StridedSlice(Slicing):
    """Takes x[begin:end:stride] along each axis, as Python does.

    Bit i of begin_mask or end_mask leaves that bound of axis i open. Bit i of shrink_mask removes
    axis i, from which exactly one element must be taken.
    """

    inputs = (
        Tensor("x", "T", rank=UP_TO_4),
        Sizes("begin"),
        Sizes("end"),
        Ints("strides"),
        Int("begin_mask", default=0),
        Int("end_mask", default=0),
        Int("shrink_mask", default=0),
    )
    types = MOVED_SINCE_FL2

    @property
    def stretches(self) -> list[Stretch]:
        for name in ("begin", "end", "strides"):
            require_length(name, getattr(self, name), self.x.rank)
        if 0 in self.strides:
            raise Violation(f"strides is {self.strides}, but must not hold 0")
        stretches = []
        for axis, extent in enumerate(self.x.dims):
            begin = None if self.begin_mask >> axis & 1 else self.begin[axis]
            end = None if self.end_mask >> axis & 1 else self.end[axis]
            stretches.append(Stretch.of_slice(extent, begin, end, self.strides[axis]))
        return stretches

    def shape(self) -> Dims:
        dims = []
        for axis, taken in enumerate(self.stretches):
            if not self.shrink_mask >> axis & 1:
                dims.append(taken.length)
            elif differ(taken.length, 1) or taken.step < 0:
                raise Violation(
                    f"axis {axis} gives {taken.length} elements at stride {taken.step}, "
                    "but to be shrunk must give 1, at a positive stride"
                )
        return tuple(dims) or (1,)


@operation("SPLIT", code=87)
class Split(Op):
    """Cuts x into equal parts along an axis."""

    inputs = (Tensor("x", "T"), Int("axis"), Int("count", min=1))
    outputs = (Many("ys", "T"),)
    types = MOVED_SINCE_FL3
    rules = (same_quantization("x", "ys"),)
    traits = Trait.MOVES
    accuracy = Accuracy.MEDIUM

    @rule
    def one_output_per_part(self) -> None:
        """count is the number of outputs."""
        if self.count != len(self.ys):
            raise Violation(f"count is {self.count}, but there are {len(self.ys)} outputs")

    def shape(self) -> list[Shape]:
        dims, axis = list(self.x.dims), self.x.axis(self.axis)
        dims[axis] = divided(f"axis {axis} of x", dims[axis], "count", self.count)
        return [tuple(dims)] * len(self.ys)

    def kernel(self) -> Kernel:
        count, axis = self.count, self.axis
        return lambda x: np.split(x, count, axis)

"""Finding the largest and smallest elements."""

import numpy as np

from nncli.model import Array, Shape
from nncli.model.extents import exceeds
from nncli.ops.arguments import F16, F32, FL3, FL4, I32, Q8, Q8_SIGNED, Int, Tensor
from nncli.ops.common.rules import axis_in_range, int32_output_scale, same_quantization
from nncli.ops.declaration import Kernel, Op, operation, rule
from nncli.ops.traits import Accuracy, Trait
from nncli.ops.violation import Violation


class Ranking(Op):
    types = {FL3: [F32, F16, I32, Q8], FL4: [Q8_SIGNED]}
    traits = Trait.SELECTS
    accuracy = Accuracy.STRICT


class ArgExtremum(Ranking):
    inputs = (Tensor("x", "T"), Int("axis"))
    outputs = (Tensor("y", I32),)
    rules = (axis_in_range,)

    def shape(self) -> Shape:
        axis, extents = self.x.axis(self.axis), self.x.shape or ()
        if (length := extents[axis]) is not None and exceeds(1, length):
            raise Violation(f"axis {axis} of x is empty, so it has no index to give")
        return extents[:axis] + extents[axis + 1 :] or (1,)


@operation("ARGMAX", code=39)
class ArgMax(ArgExtremum):
    """The index of the first largest element along an axis."""

    def kernel(self) -> Kernel:
        return lambda x: np.array(x.argmax(self.axis), np.int32, ndmin=1)


@operation("ARGMIN", code=40)
class ArgMin(ArgExtremum):
    """The index of the first smallest element along an axis."""

    def kernel(self) -> Kernel:
        return lambda x: np.array(x.argmin(self.axis), np.int32, ndmin=1)


@operation("TOPK_V2", code=90)
class TopK(Ranking):
    """The k largest elements along the last axis, in falling order, and their indices.

    Of equal elements, the later comes first.
    """

    inputs = (Tensor("x", "T"), Int("k", min=1))
    outputs = (Tensor("values", "T"), Tensor("indices", I32))
    rules = (
        same_quantization("x", "values"),
        int32_output_scale("values", "x"),
        int32_output_scale("indices"),
    )
    traits = Trait.COPIES

    @rule
    def k_fits(self) -> None:
        """k is at most the last extent of x."""
        if exceeds(self.k, self.x.extent(-1)):
            raise Violation(
                f"k is {self.k}, but must be at most the last extent of x, {self.x.extent(-1)}"
            )

    def shape(self) -> list[Shape]:
        leading = (self.x.shape or ())[: self.x.rank - 1]
        return [(*leading, self.k)] * 2

    def kernel(self) -> Kernel:
        def top(x: Array) -> tuple[Array, Array]:
            indices = np.flip(np.argsort(x, kind="stable"), -1)[..., : self.k]
            return np.take_along_axis(x, indices, -1), indices.astype(np.int32)

        return top

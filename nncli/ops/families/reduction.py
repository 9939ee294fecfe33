"""Reductions along some axes."""

import math
from typing import ClassVar

import numpy as np

from nncli.model import Array, Dims, Shape
from nncli.ops.arguments import (
    B8,
    F16,
    F32,
    FL2,
    FL3,
    FL4,
    Q8,
    Q8_SIGNED,
    UP_TO_4,
    Bool,
    Element,
    Int,
    Ints,
    Tensor,
)
from nncli.ops.common.rules import same_quantization
from nncli.ops.declaration import Kernel, Op, operation, rule
from nncli.ops.numerics.quantization import stored_range
from nncli.ops.traits import Trait

TENSOR_AND_AXES = (Tensor("x", "T", rank=UP_TO_4), Ints("axes"))


class Reduction(Op):
    inputs: ClassVar[tuple[Element, ...]] = (*TENSOR_AND_AXES, Bool("keep_dims", default=False))

    function: ClassVar[np.ufunc]

    @property
    def reduced_axes(self) -> Dims:
        """The axes to reduce: sorted, without repeats, and not negative."""
        return tuple(sorted({self.x.axis(axis) for axis in self.axes}))

    @rule
    def axes_in_range(self) -> None:
        """Each of axes is an axis of x. A negative one counts from the end; repeats are ignored."""
        for axis in self.axes:
            self.x.axis(axis)

    def shape(self) -> Shape:
        reduced, extents = self.reduced_axes, list(enumerate(self.x.shape or ()))
        if self.keep_dims > 0:
            return tuple(1 if axis in reduced else extent for axis, extent in extents)
        return tuple(extent for axis, extent in extents if axis not in reduced) or (1,)

    def reduce(self, x: Array, axes: Dims) -> Array:
        return np.asarray(self.function.reduce(x, axes))

    def kernel(self) -> Kernel:
        axes, dims, dtype = self.reduced_axes, self.y.dims, self.y.dtype
        return lambda x: self.reduce(x, axes).astype(dtype, copy=False).reshape(dims)


@operation("MEAN", code=31)
class Mean(Reduction):
    """The mean along axes. That of stored values is rounded toward zero."""

    inputs = (*TENSOR_AND_AXES, Int("keep_dims", default=0))
    types = {FL2: [F32, Q8], FL3: [F16], FL4: [Q8_SIGNED]}
    rules = (same_quantization("x", "y"),)
    traits = Trait.SUMS

    @property
    def count(self) -> int:
        return math.prod(self.x.extent(axis) for axis in self.reduced_axes)

    def reduce(self, x: Array, axes: Dims) -> Array:
        # Sums of bytes are exact in float64, and no quotient rounds up to a whole number.
        return np.asarray(x.sum(axes, np.float64) / max(self.count, 1))


@operation("REDUCE_SUM", code=80)
class ReduceSum(Reduction):
    """The sum along axes."""

    types = {FL3: [F32, F16]}
    traits = Trait.SUMS | Trait.KEEPS_EXACT

    def reduce(self, x: Array, axes: Dims) -> Array:
        return np.asarray(x.sum(axes, np.float64 if x.dtype.kind == "f" else x.dtype))


@operation("REDUCE_PROD", code=79)
class ReduceProd(Reduction):
    """The product along axes. A factor of 0 makes it 0, even beside an infinite one."""

    types = {FL3: [F32, F16]}
    traits = Trait.UNBOUNDED

    def reduce(self, x: Array, axes: Dims) -> Array:
        product = np.asarray(x.prod(axes))
        return product if self.is_imported else np.where(x.all(axes), product, 0)


class ReduceExtremum(Reduction):
    types = {FL3: [F32, F16, Q8], FL4: [Q8_SIGNED]}
    rules = (same_quantization("x", "y"),)
    traits = Trait.COPIES

    def reduce(self, x: Array, axes: Dims) -> Array:
        # For an imported model's empty tensor, the result is the identity: the type's lowest value
        # for max, and its highest for min.
        low, high = (-np.inf, np.inf) if x.dtype.kind == "f" else stored_range(self.x)
        initial = low if self.function is np.maximum else high
        return np.asarray(self.function.reduce(x, axes, initial=initial))


@operation("REDUCE_MAX", code=77)
class ReduceMax(ReduceExtremum):
    """The largest value along axes."""

    function = np.maximum


@operation("REDUCE_MIN", code=78)
class ReduceMin(ReduceExtremum):
    """The smallest value along axes."""

    function = np.minimum


@operation("REDUCE_ALL", code=75)
class ReduceAll(Reduction):
    """Whether every element along axes is true."""

    function = np.logical_and
    types = {FL3: [B8]}


@operation("REDUCE_ANY", code=76)
class ReduceAny(Reduction):
    """Whether any element along axes is true."""

    function = np.logical_or
    types = {FL3: [B8]}

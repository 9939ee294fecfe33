"""A tensor as an operation sees it."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from nncli.model import Array, Dims, Operand, Shape, Type, known_dims, known_dtype
from nncli.ops.violation import Unknown, Violation

T = TypeVar("T")

TO_NHWC = (0, 2, 3, 1)
TO_NCHW = (0, 3, 1, 2)


def permuted(shape: Shape, order: Dims) -> Shape:
    return shape if shape is None or len(shape) != len(order) else tuple(shape[i] for i in order)


class Value:
    """A tensor's type, shape and quantization.

    Reading a rank or extent that is not known yet raises `Unknown`.
    """

    __slots__ = ("data_dependent", "name", "nchw", "operand", "stored_shape")

    def __init__(self, name: str, operand: Operand) -> None:
        self.name = name
        self.operand = operand
        self.stored_shape = operand.shape
        self.data_dependent = False  # a result whose shape only its kernel can tell
        self.nchw: bool | None = False  # None until the layout parameter is known

    @property
    def type(self) -> Type:
        return self.operand.type

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the arrays that kernels take and give; float16 is computed as float32."""
        dtype = known_dtype(self.operand.type)
        assert dtype is not None
        return np.dtype(np.float32) if dtype.kind == "f" else dtype

    @property
    def quantized(self) -> bool:
        return self.operand.quantized

    @property
    def scale(self) -> float:
        return self.operand.scale

    @property
    def zero_point(self) -> int:
        return self.operand.zero_point

    @property
    def shape(self) -> Shape:
        """As much of the shape as is known; an image's is in NHWC order."""
        if self.nchw is None:
            raise Unknown("nchw is not a constant")
        return permuted(self.stored_shape, TO_NHWC) if self.nchw else self.stored_shape

    @property
    def rank(self) -> int:
        if self.stored_shape is None:
            raise self._unknown()
        return len(self.stored_shape)

    @property
    def dims(self) -> Dims:
        dims = known_dims(self.shape)
        if dims is None:
            raise self._unknown()
        return dims

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    def extent(self, axis: int) -> int:
        shape = self.shape
        extent = None if shape is None else shape[self.axis(axis)]
        if extent is None:
            raise self._unknown()
        return extent

    def axis(self, axis: int) -> int:
        """Checks an axis, and converts a negative one to count from the start."""
        rank = self.rank
        if not -rank <= axis < rank:
            raise Violation(
                f"axis is {axis}, but must be from {-rank} to {rank - 1} "
                f"as {self.name} has rank {rank}",
                rule="axis_in_range",
            )
        return axis % rank

    @property
    def constant(self) -> Array | None:
        """The stored values, in the stored layout, if the model fixes them."""
        return None if self.operand.data is None else self.operand.value()

    def precompute(self, function: Callable[[Array], T]) -> Callable[[Array], T]:
        """`function` of this tensor's array, run only once if the tensor is a constant."""
        if self.operand.data is None:
            return function
        results: list[T] = []

        def once(array: Array) -> T:
            if not results:
                results.append(function(array))
            return results[0]

        return once

    def _unknown(self) -> Unknown:
        return Unknown(f"the shape of {self.name} is not known until run time")

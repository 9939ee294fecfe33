"""The bases of operations that apply one function to each element, or to each pair."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from nncli.model import Array, Dims, Shape
from nncli.ops.arguments import Element, Tensor
from nncli.ops.common.broadcast import broadcast_dims
from nncli.ops.declaration import Kernel, Op
from nncli.ops.numerics.tables import lookup
from nncli.ops.value import Value


class SameShape(Op):
    """The output has the shape of x."""

    inputs: ClassVar[tuple[Element, ...]] = (Tensor("x", "T"),)

    def shape(self) -> Shape:
        return self.x.shape


class Unary(SameShape):
    is_elementwise = True
    function: ClassVar[np.ufunc]

    def kernel(self) -> Kernel:
        return self.function


class Curve(SameShape):
    """A function of a real number. On a quantized tensor it is a table."""

    is_elementwise = True

    @abstractmethod
    def real(self, x: Array) -> Array:
        """The function, in float32."""

    @property
    @abstractmethod
    def table(self) -> Array:
        """The stored result for each stored byte."""

    def kernel(self) -> Kernel:
        return lookup(self.table) if self.x.quantized else self.real


class Binary(Op):
    is_elementwise = True
    inputs = (Tensor("a", "T"), Tensor("b", "T"))

    function: ClassVar[np.ufunc]
    a: Value
    b: Value

    def shape(self) -> Dims:
        return broadcast_dims(self.a, self.b)

    def kernel(self) -> Kernel:
        return self.function

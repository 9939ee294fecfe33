"""Matrix products."""

import math
from typing import ClassVar

import numpy as np

from nncli.model import Array, Dims, agree, format_shape
from nncli.model.extents import differ
from nncli.ops.arguments import (
    F16,
    F32,
    FL1,
    FL3,
    FL4,
    FL6,
    I32,
    Q8,
    Q8_SIGNED,
    Bool,
    Element,
    Tensor,
)
from nncli.ops.common.weighted import Weighted
from nncli.ops.declaration import Kernel, Op, operation, rule
from nncli.ops.numerics.activation import ACTIVATION
from nncli.ops.numerics.quantization import (
    Multiplier,
    centred,
    product_multipliers,
    requantizer,
    stored_range,
)
from nncli.ops.traits import Trait
from nncli.ops.value import Value
from nncli.ops.violation import Violation


@operation("FULLY_CONNECTED", code=9)
class FullyConnected(Weighted):
    """Flattens x to [batch, input size] and multiplies it by a filter [units, input size]."""

    inputs = (
        Tensor("x", "T", rank=range(2, 5)),
        Tensor("filter", "T", rank=2),
        Tensor("bias", "B", rank=1),
        ACTIVATION,
    )
    types = {FL1: [(F32, F32), (Q8, I32)], FL3: [(F16, F16)], FL4: [(Q8_SIGNED, I32)]}
    accepts_empty = True

    @rule
    def whole_rows(self) -> None:
        """The input's elements divide evenly into rows of the filter's input size."""
        if self.filter.size == 0:
            raise Violation(f"filter is {list(self.filter.dims)}, but must not be empty")
        if differ(self.x.size % self.filter.extent(1), 0):
            raise Violation(
                f"x has {self.x.size} elements, but must have a multiple of "
                f"the filter's input size, {self.filter.extent(1)}"
            )

    def shape(self) -> Dims:
        return self.x.size // self.filter.extent(1), self.channels

    def multiply_accumulates(self) -> int:
        return self.x.size * self.channels

    def kernel(self) -> Kernel:
        factors, finish = self.factors(lambda filter: filter.T), self.finisher()
        rows = (-1, self.filter.extent(1))

        def multiply(x: Array, filter: Array, bias: Array) -> Array:
            x, weights = factors(x, filter)
            return finish(x.reshape(rows).dot(weights), bias)

        return multiply


@operation("BATCH_MATMUL", code=102)
class BatchMatMul(Op):
    """Multiplies the matrices in the last two axes of a and b, either of them transposed."""

    inputs: ClassVar[tuple[Element, ...]] = (
        Tensor("a", "T", rank=range(2, 5)),
        Tensor("b", "T", rank=range(2, 5)),
        Bool("transpose_a", default=False),
        Bool("transpose_b", default=False),
    )
    types = {FL6: [F32, F16, I32, Q8_SIGNED]}
    traits = Trait.SUMS

    a: Value
    b: Value

    @property
    def depth(self) -> int:
        """How many products each result sums."""
        return self.a.extent(-2 if self.transpose_a else -1)

    @property
    def multiplier(self) -> Multiplier:
        return Multiplier.of(product_multipliers(self.a, self.b, self.y))

    @property
    def batch_dims(self) -> Dims:
        return self.a.dims[:-2]

    @rule
    def same_batch(self) -> None:
        """a and b have the same extents before their last two; they do not broadcast."""
        if self.a.rank != self.b.rank or not agree(self.a.dims[:-2], self.b.dims[:-2]):
            raise Violation(
                f"a is {format_shape(self.a.shape)} and b is {format_shape(self.b.shape)}, "
                "but they must be equal before their last two extents"
            )

    @rule
    def matrices_fit(self) -> None:
        """Once transposed as asked, b has as many rows as a has columns."""
        rows = self.b.extent(-1 if self.transpose_b else -2)
        if differ(rows, self.depth):
            raise Violation(
                f"as multiplied, b has {rows} rows, but must have one for each "
                f"of the {self.depth} columns of a"
            )

    def shape(self) -> Dims:
        rows = self.a.extent(-1 if self.transpose_a else -2)
        return (*self.batch_dims, rows, self.b.extent(-2 if self.transpose_b else -1))

    def multiply_accumulates(self) -> int:
        return math.prod(self.shape()) * self.depth

    def kernel(self) -> Kernel:
        def multiply(a: Array, b: Array) -> Array:
            return np.asarray((a.mT if self.transpose_a else a) @ (b.mT if self.transpose_b else b))

        if not self.y.quantized:
            return multiply
        requantize = requantizer(self.multiplier, self.y, stored_range(self.y))

        def multiply_stored(a: Array, b: Array) -> Array:
            # At most 2^32 products, each below 2^16, are summed, so float64 is exact.
            sums = multiply(centred(a, self.a, np.float64), centred(b, self.b, np.float64))
            return requantize(sums.astype(np.int64).astype(np.int32))

        return multiply_stored

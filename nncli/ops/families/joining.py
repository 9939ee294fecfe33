"""Putting tensors together."""

from collections.abc import Iterator

import numpy as np

from nncli.model import Array, Dims, Shape, agree, format_shape
from nncli.ops.arguments import FL3, FL6, Q8, UP_TO_4, Int, Many, Sizes, Tensor
from nncli.ops.common.movement import (
    MOVED_SINCE_FL1,
    MOVED_SINCE_FL3,
    Movement,
    moved_since,
    require_length,
)
from nncli.ops.common.rules import int32_output_scale, same_quantization
from nncli.ops.declaration import Kernel, Need, Op, operation
from nncli.ops.numerics.quantization import round_half_away, saturate
from nncli.ops.numerics.tables import every_byte, lookup
from nncli.ops.traits import Accuracy, Trait
from nncli.ops.value import Value
from nncli.ops.violation import Violation


def _require_alike(xs: list[Value], free_axis: int | None) -> None:
    def fixed(x: Value) -> Shape:
        return tuple(None if axis == free_axis else extent for axis, extent in enumerate(x.dims))

    for x in xs:
        if not agree(fixed(x), fixed(xs[0])):
            but = "" if free_axis is None else f" except along axis {free_axis}"
            raise Violation(
                f"{x.name} is {format_shape(x.dims)}, "
                f"but must match {xs[0].name}, {format_shape(xs[0].dims)}{but}"
            )


@operation("CONCATENATION", code=2)
class Concatenation(Op):
    """Joins tensors along an axis. Quantized ones are converted to the output's quantization."""

    inputs = (Many("xs", "T", rank=UP_TO_4), Int("axis", min=0))
    types = MOVED_SINCE_FL1
    accepts_empty = True
    traits = Trait.REARRANGES
    accuracy = Accuracy.MEDIUM

    xs: list[Value]

    def rescales(self, x: Value) -> bool:
        return x.quantized and (x.scale, x.zero_point) != (self.y.scale, self.y.zero_point)

    def rescale_table(self, x: Value) -> Array:
        """The output's stored value for each byte of an input that `rescales`."""
        # Android works in float32, on unsigned values.
        offset = 0 if x.type is Q8 else 128
        unsigned = every_byte(x).astype(np.float32) + offset
        ratio = np.float32(x.scale) * (1 / np.float32(self.y.scale))
        steps = np.nan_to_num(unsigned * ratio - (x.zero_point + offset) * ratio)
        return saturate(round_half_away(steps) + self.y.zero_point, self.y)

    def needs(self) -> Iterator[Need]:
        """An input that is quantized unlike the output needs feature level 3."""
        if any(map(self.rescales, self.xs)):
            yield Need(FL3, "an input quantized unlike the output")

    def shape(self) -> Dims:
        axis = self.xs[0].axis(self.axis)
        _require_alike(self.xs, axis)
        dims = list(self.xs[0].dims)
        dims[axis] = sum(x.extent(axis) for x in self.xs)
        return tuple(dims)

    def kernel(self) -> Kernel:
        rescalers = [lookup(self.rescale_table(x)) if self.rescales(x) else None for x in self.xs]
        axis = self.axis

        def join(*xs: Array) -> Array:
            pairs = zip(xs, rescalers, strict=True)
            return np.concatenate([rescale(x) if rescale else x for x, rescale in pairs], axis)

        return join


@operation("PACK", code=103)
class Pack(Op):
    """Stacks tensors of one shape along a new axis."""

    inputs = (Int("axis", min=0), Many("xs", "T"))
    types = moved_since(FL6)
    rules = (same_quantization("y", "xs"),)
    traits = Trait.REARRANGES
    accuracy = Accuracy.STRICT

    xs: list[Value]

    def shape(self) -> Dims:
        _require_alike(self.xs, None)
        dims = self.xs[0].dims
        if self.axis > len(dims):
            raise Violation(f"axis is {self.axis}, but must be from 0 to {len(dims)}")
        return (*dims[: self.axis], len(self.xs), *dims[self.axis :])

    def kernel(self) -> Kernel:
        axis = self.axis
        return lambda *xs: np.stack(xs, axis)


@operation("TILE", code=89)
class Tile(Movement):
    """Repeats x along each axis."""

    inputs = (Tensor("x", "T"), Sizes("multiples", min=0))
    types = MOVED_SINCE_FL3
    rules = (int32_output_scale("y", "x"),)
    traits = Trait.REARRANGES

    def shape(self) -> Dims:
        require_length("multiples", self.multiples, self.x.rank)
        return tuple(n * times for n, times in zip(self.x.dims, self.multiples, strict=True))

    def kernel(self) -> Kernel:
        multiples = self.multiples
        return lambda x: np.tile(x, multiples)

"""Turning a step's constant sizes into arithmetic on extents, which gives the same numbers."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nncli.graph import Builder, Ref
from nncli.model import Dims, Operand, constant
from nncli.ops import extra

CYCLING = ("multiples", "paddings")  # these stay small, whatever the extent

Number = Ref | Operand  # one int32


@dataclass
class Measured:
    """A tensor whose extents the graph reads. `dims` are those that it was grown with."""

    builder: Builder
    ref: Ref
    dims: Dims

    @cached_property
    def _shape(self) -> Ref:
        return self.builder.add(extra.SHAPE, self.ref)

    def extent(self, axis: int) -> Ref:
        return self.builder.add("SLICE", self._shape, begin=[axis % len(self.dims)], size=[1])

    def then(self, number: Number, *steps: tuple[Any, int]) -> Number:
        for operation, other in steps:
            number = self.builder.add(operation, number, [other])
        return number


def computed(name: str, sizes: Operand, x: Measured, other: Measured, rng: random.Random) -> Ref:
    """The parameter of this name. It follows the main input, x, or else an axis of `other`."""
    values = sizes.value()
    if name == "new_shape":
        numbers = _regrouped(values.ravel().tolist(), x)
    else:
        rows = enumerate(values.reshape(len(values), -1).tolist(), -len(values))
        if name == "size" and len(values) < len(x.dims):  # an image's; its layout does not matter
            rows = enumerate(values[:, None].tolist(), 1)
        numbers = [_following(name, n, axis, x, other, rng) for axis, row in rows for n in row]
    joined = x.builder.add(extra.WIDENED["CONCATENATION"], *numbers, axis=0)
    return x.builder.add("RESHAPE", joined, new_shape=values.shape) if values.ndim > 1 else joined


def _following(
    name: str, value: int, axis: int, x: Measured, other: Measured, rng: random.Random
) -> Number:
    if value <= 0 or (name == "dims" and value == 1):
        return constant([value])
    if axis < -len(x.dims) or (name in ("dims", "length") and x.dims[axis] != value):
        x, axis = other, rng.randrange(len(other.dims))
    extent, grown = x.extent(axis), x.dims[axis]
    if name in CYCLING:
        return x.then(extent, ("ADD", value - 1 - grown), (extra.FLOOR_MOD, value + 1), ("ADD", 1))
    if value == grown:
        return extent
    if name != "begin" and rng.random() < 0.3:
        return x.then(extent, ("ADD", value - grown), ("MAXIMUM", 1))
    return x.then(extent, ("MUL", value), ("DIV", grown), ("MAXIMUM", int(name != "begin")))


def _regrouped(shape: Sequence[int], x: Measured) -> list[Number]:
    """Each extent of x becomes a factor of a new one. If some cannot, one new extent is −1."""
    rests = np.array(shape)
    factors: list[list[int]] = [[] for _ in shape]
    for axis, extent in enumerate(x.dims):
        places = np.flatnonzero((rests > 0) & (rests % extent == 0))
        if places.size:
            factors[places[0]].append(axis)
            rests[places[0]] //= extent
    if rests.min() > 0:
        rests[rests.argmax()] = -1 if rests.max() > 1 else 1
    numbers: list[Number] = [constant([rest]) for rest in rests.tolist()]
    for place in np.flatnonzero(rests > 0):
        for axis in factors[place]:
            numbers[place] = x.builder.add("MUL", x.extent(axis), numbers[place])
    return numbers

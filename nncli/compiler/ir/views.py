"""Buffers, and strided views of them.

Slicing, transposing, broadcasting, sliding windows and most reshapes only make a new view, so
they cost nothing at run time. Offsets and strides count elements. Any of these numbers may be a
symbolic `Extent`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from nncli.compiler.ir.elements import DType, Element
from nncli.model.extents import estimate, exact_quotient, is_fixed

Shape = tuple[int, ...]


class Role(Enum):
    TEMPORARY = "temporary"  # passes may remove it, move it or change how it is stored
    VARIABLE = "variable"  # a result of IF or WHILE, which is assigned in several places
    INPUT = "input"
    OUTPUT = "output"
    CONSTANT = "constant"
    EXTENTS = "extents"  # numbers that follow from the shapes; its contents are their formulas
    STATE = "state"  # it starts as zeros, and keeps its contents from one run to the next


@dataclass(frozen=True, eq=False)
class Buffer:
    element: Element
    size: int
    role: Role = Role.TEMPORARY
    contents: Callable[[], NDArray[Any]] | None = None
    """A constant's computed values. A support query never asks for them."""
    factors: tuple[Buffer, Buffer] | None = None
    """For a dequantized constant: the integers and the scales whose products it holds."""
    packing: Packing | None = None
    """For packed weights: how they follow from the plain ones."""

    def stored(self) -> NDArray[Any]:
        """A constant's values as they lie in memory."""
        assert self.contents is not None
        return self.element.encode(self.contents())

    @property
    def is_reassigned(self) -> bool:
        """Whether its elements may change after a layer has read them, so that order matters."""
        return self.role in (Role.VARIABLE, Role.STATE)

    @property
    def nbytes(self) -> int:
        return self.size * self.element.storage.itemsize


@dataclass(frozen=True)
class View:
    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def element(self) -> Element:
        return self.buffer.element

    @property
    def dtype(self) -> DType:
        """The type in which its elements are computed."""
        return self.buffer.element.compute

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_fixed(self) -> bool:
        return is_fixed(self.offset, *self.shape, *self.strides)

    @property
    def is_constant(self) -> bool:
        """Whether `array` can give its elements."""
        return self.buffer.role is Role.CONSTANT and self.is_fixed

    @property
    def is_dense(self) -> bool:
        """Whether the elements lie one after another, in row-major order."""
        return collapse([self])[0].strides in ((), (1,))

    @property
    def is_whole(self) -> bool:
        """Whether it is dense, and its buffer holds nothing else."""
        return self.is_dense and self.size == self.buffer.size

    @property
    def reach(self) -> tuple[int, int]:
        """The lowest and the highest offset of any element; with symbolic extents, the buffer's."""
        if not self.is_fixed:
            return 0, self.buffer.size - 1
        moves = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        backward = sum(move for move in moves if move < 0)
        return self.offset + backward, self.offset + sum(moves) - backward

    @property
    def factors(self) -> tuple[View, View] | None:
        """The same elements of `Buffer.factors`."""
        if self.buffer.factors is None:
            return None
        integers, scales = self.buffer.factors
        return replace(self, buffer=integers), replace(self, buffer=scales)

    def with_factors(self, integers: View, scales: View) -> View:
        return replace(self, buffer=replace(self.buffer, factors=(integers.buffer, scales.buffer)))

    def array(self) -> NDArray[Any]:
        """A constant's elements."""
        assert self.buffer.contents is not None
        flat = np.ascontiguousarray(self.buffer.contents(), self.dtype).reshape(-1)
        strides = [stride * flat.itemsize for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, flat, self.offset * flat.itemsize, strides)

    def slice(self, axis: int, start: int, length: int, step: int = 1) -> Self:
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + start * strides[axis]
        shape[axis] = length
        strides[axis] *= step
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def pick(self, axis: int, index: int) -> Self:
        """The elements at one index of an axis, without that axis."""
        others = [other for other in range(self.rank) if other != axis % self.rank]
        return self.slice(axis, index, 1).transpose(others)

    def transpose(self, axes: Sequence[int]) -> Self:
        shape = tuple(self.shape[axis] for axis in axes)
        return replace(self, shape=shape, strides=tuple(self.strides[axis] for axis in axes))

    def insert(self, axis: int, extent: int = 1, stride: int = 0) -> Self:
        """Adds an axis. With the default stride it repeats the elements."""
        shape = (*self.shape[:axis], extent, *self.shape[axis:])
        strides = (*self.strides[:axis], stride, *self.strides[axis:])
        return replace(self, shape=shape, strides=strides)

    def broadcast(self, shape: Sequence[int]) -> Self:
        kept = (0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=tuple(shape), strides=(0,) * (len(shape) - self.rank) + (*kept,))

    def try_reshape(self, shape: Sequence[int]) -> Self | None:
        """The same elements in another shape, or None if strides cannot express that."""
        if tuple(shape) == self.shape:
            return self
        if prod(shape) != self.size:
            return None
        runs = collapse([self])[0]
        pending = list(zip(runs.shape, runs.strides, strict=True))
        strides: list[int] = []
        left, stride = 1, 1
        for extent in reversed(shape):
            if left == 1 and extent != 1:
                left, stride = pending.pop()
            if (rest := exact_quotient(left, extent)) is None:
                return None
            strides.insert(0, stride)
            left, stride = rest, stride * extent
        return replace(self, shape=tuple(shape), strides=tuple(strides))

    def reshape(self, shape: Sequence[int]) -> Self:
        """For reshapes that always work: of a dense view, or splitting an axis."""
        reshaped = self.try_reshape(shape)
        assert reshaped is not None
        return reshaped

    def memory_order(self) -> list[int]:
        """The axes from outermost to innermost. Axes of extent 1 or stride 0 keep their places."""
        moving = [axis for axis in range(self.rank) if self.shape[axis] != 1 and self.strides[axis]]
        ordered = iter(sorted(moving, key=lambda axis: -estimate(self.strides[axis])))
        return [next(ordered) if axis in moving else axis for axis in range(self.rank)]


@dataclass(frozen=True, eq=False)
class Packing:
    """A constant `[*batch, block, step, term, lane, group]`, as a rearrangement of a plain one."""

    source: View
    """`[*batch, channels, *filter]`"""
    batch_rank: int
    extent: int
    """The channels, repeated as often as the blocks need."""
    block_step: int
    """How far apart in those the blocks start. The last may overlap its neighbour."""
    lanes: Sequence[int]
    """Each lane's channel, from its block's first."""
    places: Callable[[], NDArray[np.intp]]
    """`[step, group]`: indexes into the flattened filter. -1 stands for a zero."""
    terms: int = 1
    """A value is cut into this many that fit the type. What is left over is dropped."""


class Table(View):
    """An operand that its formula reads at computed offsets, with `Expression.at`."""

    @classmethod
    def of(cls, view: View) -> Table:
        return cls(view.buffer, view.shape, view.strides, view.offset)


def row_major(shape: Sequence[int]) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def whole(buffer: Buffer, shape: Sequence[int]) -> View:
    return View(buffer, tuple(shape), row_major(shape))


def allocate(
    element: Element | DTypeLike,
    shape: Sequence[int],
    order: Sequence[int] | None = None,
    role: Role = Role.TEMPORARY,
) -> View:
    """A new buffer whose axes lie in memory in `order`, outermost first."""
    order = range(len(shape)) if order is None else order
    buffer = Buffer(Element.of(element), prod(shape), role)
    stored = whole(buffer, [shape[axis] for axis in order])
    return stored.transpose([order.index(axis) for axis in range(len(shape))])


def deferred(
    element: Element | DTypeLike, shape: Sequence[int], make: Callable[[], NDArray[Any]]
) -> View:
    """A constant that `make` computes when it is needed."""
    return whole(Buffer(Element.of(element), prod(shape), Role.CONSTANT, make), shape)


def packed_by(constant: View, packing: Packing | None) -> View:
    return replace(constant, buffer=replace(constant.buffer, packing=packing))


def literal(array: NDArray[Any]) -> View:
    return deferred(array.dtype, array.shape, lambda: array)


def numbers(values: ArrayLike, dtype: DTypeLike = np.int64) -> View:
    """Integers that may be symbolic. Those that are come from the table, whose words are int64."""
    array = np.array(values, object)
    if is_fixed(*array.flat):
        return literal(array.astype(dtype))
    element = Element(np.dtype(np.int64), np.dtype(dtype))
    return whole(Buffer(element, array.size, Role.EXTENTS, lambda: array), array.shape)


def collapse(views: Sequence[View], start: int = 0, stop: int | None = None) -> list[View]:
    """Merges the axes in `start:stop` that all these views step through as one.

    Axes of extent 1 go, and so does every axis outside the range.
    """
    shape: list[int] = []
    steps: list[list[int]] = []
    for axis in range(views[0].rank)[start:stop]:
        extent = views[0].shape[axis]
        if extent == 1:
            continue
        strides = [view.strides[axis] for view in views]
        if steps and steps[-1] == [stride * extent for stride in strides]:
            extent *= shape.pop()
            steps.pop()
        shape.append(extent)
        steps.append(strides)
    return [
        type(view)(view.buffer, tuple(shape), tuple(step[number] for step in steps), view.offset)
        for number, view in enumerate(views)
    ]


def ceil_div(extent: int, size: int) -> int:
    return (extent + size - 1) // size

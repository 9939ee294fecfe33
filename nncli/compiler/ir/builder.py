"""Builds steps with array operations. Moving or padding a constant is done ahead of time."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nncli.compiler.ir.elements import Element
from nncli.compiler.ir.formulas import Expression, Formula, Function, identity
from nncli.compiler.ir.layers import Border, Layer, Map, Reduce, Scan, Step
from nncli.compiler.ir.views import Role, Table, View, allocate, deferred, literal, whole
from nncli.model.extents import estimate, is_fixed
from nncli.ops.common.broadcast import broadcast_shapes

Widths = Sequence[Sequence[int]]  # before and after, for each axis

FEW_CHANNELS = 16
LONGEST_REPEAT = 4096


class ProgramBuilder:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.origins: tuple[int, ...] = ()
        self.when = 1
        """These two are given to each layer that is added."""

    def add(self, layer: Layer) -> View:
        self.steps.append(replace(layer, origins=self.origins, when=self.when))
        return layer.output

    def assign(self, output: View, function: Function, *operands: View) -> View:
        """`output[...] = function(*operands)`, with broadcasting."""
        if output.size:
            order = output.memory_order()
            views = tuple(view.broadcast(output.shape).transpose(order) for view in operands)
            views = tuple(map(_with_long_rows, views))
            formula = Formula.trace(function, *(view.dtype for view in views))
            self.add(Map(output=output.transpose(order), operands=views, epilogue=formula))
        return output

    def copy(self, output: View, source: View) -> View:
        return self.assign(output, identity, source)

    def map(self, element: Element | DTypeLike, function: Function, *operands: View) -> View:
        """A new array, laid out in memory as its largest operand is.

        So an NCHW tensor that a convolution made stays channels-last through all that follows.
        """
        shape = broadcast_shapes(*(view.shape for view in operands))
        largest = max(operands, key=lambda view: (estimate(view.size), not view.is_constant))
        order = largest.memory_order() if largest.shape == shape else None
        return self.assign(allocate(element, shape, order), function, *operands)

    def reduce(
        self,
        axes: Sequence[int],
        combine: Function,
        initial: float,
        *inputs: View,
        term: Function = identity,
    ) -> View:
        """Combines `term(*inputs)` over `axes`, which stay in the result with extent 1."""
        shape, order = inputs[0].shape, inputs[0].memory_order()
        kept = [axis for axis in order if axis not in axes]
        reduced = [axis for axis in order if axis in axes]
        traced = Formula.trace(term, *(view.dtype for view in inputs))
        dtype = traced.result.dtype
        result_shape = [1 if axis in axes else extent for axis, extent in enumerate(shape)]
        result = allocate(dtype, result_shape, order)
        layer = Reduce(
            output=result.transpose(kept),
            inputs=tuple(view.broadcast(shape).transpose(kept + reduced) for view in inputs),
            term=traced,
            combine=Formula.trace(combine, dtype, dtype),
            initial=initial,
            epilogue=Formula.trace(identity, dtype),
        )
        self.add(layer)
        return result

    def running(self, axis: int, combine: Function, initial: float, x: View) -> View:
        """Each element combined with all those before it along an axis."""
        order = [*(other for other in x.memory_order() if other != axis), axis]
        y = allocate(x.dtype, x.shape, x.memory_order())
        formula = Formula.trace(combine, x.dtype, x.dtype)
        output, input = y.transpose(order), x.transpose(order)
        self.add(Scan(output=output, input=input, combine=formula, initial=initial))
        return y

    def count(self, length: int) -> View:
        """The int32 numbers 0, 1, 2 and so on."""
        if is_fixed(length):
            return deferred(np.int32, [length], lambda: np.arange(length))
        return self.running(0, operator.add, -1, literal(np.ones(1, np.int32)).broadcast([length]))

    def scatter(self, first: View, offsets: View, updates: View, combine: Function | None) -> None:
        """Stores each update so many elements past its place in `first`, or combines it there."""
        assert first.buffer.role is Role.VARIABLE
        offsets, updates = offsets.broadcast(first.shape), updates.broadcast(first.shape)
        operands = (updates, Table.of(first), offsets) if combine else (updates,)

        def stored(update: Expression, *there: Expression) -> Expression:
            return combine(there[0].at(there[1]), update) if combine else update

        formula = Formula.trace(stored, *(view.dtype for view in operands))
        self.add(Map(output=first, operands=operands, epilogue=formula, displacement=offsets))

    def dense(self, view: View) -> View:
        """`view` in row-major order, in a buffer that holds nothing else."""
        if view.is_whole:
            return view
        if view.is_constant:
            return _joined_constant([view.insert(0)], 0, view.element, view.shape)
        return self.copy(allocate(view.element, view.shape), view)

    def reshape(self, view: View, shape: Sequence[int]) -> View:
        return view.try_reshape(shape) or whole(self.dense(view).buffer, shape)

    def with_contiguous_rows(self, view: View) -> View:
        """`view` with a contiguous last axis, which the input of a product needs."""
        if view.strides[-1] == 1 or view.shape[-1] == 1:
            return replace(view, strides=(*view.strides[:-1], 1))
        return self.dense(view)

    def concatenate(self, parts: Sequence[View], axis: int, element: Element | None = None) -> View:
        """The result is stored as its largest part is, unless an element is given."""
        largest = max(parts, key=lambda part: estimate(part.size))
        shape, element = list(parts[0].shape), element or largest.element
        shape[axis] = sum(part.shape[axis] for part in parts)
        if all(part.is_constant and part.size for part in parts):
            return _joined_constant(parts, axis, element, shape)
        joined, start = allocate(element, shape, largest.memory_order()), 0
        for part in parts:
            self.copy(joined.slice(axis, start, part.shape[axis]), part)
            start += part.shape[axis]
        return joined

    def pad(
        self, view: View, widths: Widths, fill: float = 0, order: Sequence[int] | None = None
    ) -> View:
        if not any(before or after for before, after in widths):
            return view
        shape = [sum(width) + extent for width, extent in zip(widths, view.shape, strict=True)]
        if view.is_constant and view.size and is_fixed(*shape, *chain(*widths)):
            return deferred(
                view.element, shape, lambda: np.pad(view.array(), widths, constant_values=fill)
            )
        order = range(view.rank) if order is None else order
        padded = inside = allocate(view.element, shape, order)
        for axis, (before, _) in enumerate(widths):
            inside = inside.slice(axis, before, view.shape[axis])
        self.copy(inside, view)
        in_order = tuple((widths[axis][0], widths[axis][1]) for axis in order)
        self.add(Border(output=padded.transpose(order), widths=in_order, fill=fill))
        return padded

    def take(self, view: View, axis: int, indexes: NDArray[Any] | View) -> View:
        """`numpy.take` with one-dimensional indexes, which must be in range."""
        if not isinstance(indexes, View):
            if np.array_equal(indexes, np.arange(len(indexes))):
                return view.slice(axis, 0, len(indexes))
            if not indexes.any():
                return view.pick(axis, 0).insert(axis, len(indexes))
            if view.is_constant:
                shape = view.slice(axis, 0, len(indexes)).shape
                return deferred(view.element, shape, partial(_taken, view, axis, indexes))
        table, offsets = self.indexed(view, axis, indexes)
        output = allocate(view.element, table.shape, view.memory_order())
        return self.assign(output, Expression.at, table, offsets)

    def indexed(self, view: View, axis: int, indexes: NDArray[Any] | View) -> tuple[Table, View]:
        """The table and the offsets with which a formula reads `view` at `indexes` on an axis."""
        stride = view.strides[axis]
        if isinstance(indexes, View) or not is_fixed(stride):
            places = along(indexes, axis, view.rank)
            offsets = self.map(np.int64, lambda index: index.astype(np.int64) * stride, places)
        else:
            offsets = along((indexes * stride).astype(np.int64), axis, view.rank)
        return Table.of(view.pick(axis, 0).insert(axis, offsets.size)), offsets


def _taken(view: View, axis: int, indexes: NDArray[Any]) -> NDArray[Any]:
    return view.array().take(indexes, axis)


def _joined_constant(
    parts: Sequence[View], axis: int, element: Element, shape: Sequence[int]
) -> View:
    """If the parts were dequantized from one 8-bit type, the result has factors too."""
    joined = deferred(element, shape, lambda: np.concatenate([p.array() for p in parts], axis))
    pairs = [pair for part in parts if (pair := part.factors)]
    if len(pairs) < len(parts) or len({integers.element for integers, _ in pairs}) > 1:
        return joined
    integers, scales = (
        _joined_constant(views, axis, views[0].element, shape) for views in zip(*pairs, strict=True)
    )
    return joined.with_factors(integers, scales)


def _with_long_rows(view: View) -> View:
    """Repeats a constant for each of a few channels along a row, so that the row is one loop."""
    if not view.is_constant or isinstance(view, Table) or view.strides[-2:] != (0, 1):
        return view
    pixels, channels = view.shape[-2:]
    if any(view.strides[:-2]) or channels >= FEW_CHANNELS or pixels * channels > LONGEST_REPEAT:
        return view
    row = replace(view, shape=(pixels, channels), strides=(0, 1))
    return deferred(view.element, row.shape, row.array).broadcast(view.shape)


def along(values: NDArray[Any] | View, axis: int, rank: int) -> View:
    """These values along one axis, broadcasting along the others."""
    view = values if isinstance(values, View) else literal(values)
    return view.reshape([view.size if other == axis else 1 for other in range(rank)])

"""Builds steps with array operations. Moving or padding a constant is done ahead of time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nncli.compiler.ir.elements import Element
from nncli.compiler.ir.formulas import Expression, Formula, Function, identity
from nncli.compiler.ir.layers import Border, Layer, Map, Reduce, Step
from nncli.compiler.ir.views import Table, View, allocate, deferred, literal

Widths = Sequence[Sequence[int]]  # before and after, for each axis

FEW_CHANNELS = 16
LONGEST_REPEAT = 4096


class ProgramBuilder:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.origins: tuple[int, ...] = ()
        """Given to each layer that is added."""

    def add(self, layer: Layer) -> View:
        self.steps.append(replace(layer, origins=self.origins))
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
        shape = np.broadcast_shapes(*(view.shape for view in operands))
        largest = max(operands, key=lambda view: (view.size, not view.is_constant))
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

    def dense(self, view: View) -> View:
        """`view` in row-major order, in a buffer that holds nothing else."""
        if view.is_dense and view.size == view.buffer.size:
            return view
        if view.is_constant:
            return _joined_constant([view.insert(0)], 0, view.element, view.shape)
        return self.copy(allocate(view.element, view.shape), view)

    def reshape(self, view: View, shape: Sequence[int]) -> View:
        return view.try_reshape(shape) or self.dense(view).reshape(shape)

    def with_contiguous_rows(self, view: View) -> View:
        """`view` with a contiguous last axis, which the input of a product needs."""
        if view.strides[-1] == 1 or view.shape[-1] == 1:
            return replace(view, strides=(*view.strides[:-1], 1))
        return self.dense(view)

    def concatenate(self, parts: Sequence[View], axis: int, element: Element | None = None) -> View:
        """The result is stored as its largest part is, unless an element is given."""
        largest = max(parts, key=lambda part: part.size)
        shape, element = list(largest.shape), element or largest.element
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
        if view.is_constant and view.size:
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

    def take(self, view: View, axis: int, indexes: NDArray[Any]) -> View:
        """`numpy.take` with constant, one-dimensional indexes."""
        if np.array_equal(indexes, np.arange(len(indexes))):
            return view.slice(axis, 0, len(indexes))
        if not indexes.any():
            return view.pick(axis, 0).insert(axis, len(indexes))
        table, offsets = indexed(view, axis, indexes)
        if view.is_constant:
            return deferred(view.element, table.shape, lambda: view.array().take(indexes, axis))
        output = allocate(view.element, table.shape, view.memory_order())
        return self.assign(output, Expression.at, table, offsets)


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


def along(values: NDArray[Any], axis: int, rank: int) -> View:
    """A constant that varies along one axis and broadcasts along the others."""
    return literal(values.reshape([-1 if other == axis else 1 for other in range(rank)]))


def indexed(view: View, axis: int, indexes: NDArray[Any]) -> tuple[Table, View]:
    """The table and the offsets with which a formula reads `view` at `indexes` along an axis."""
    offsets = along((indexes * view.strides[axis]).astype(np.int64), axis, view.rank)
    return Table.of(view.pick(axis, 0).insert(axis, len(indexes))), offsets

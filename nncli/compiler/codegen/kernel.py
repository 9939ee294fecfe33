"""What every kernel shares: its arguments, its units of work, and evaluating formulas."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import gcd, prod

import numpy as np

from nncli.compiler.codegen import primitives
from nncli.compiler.codegen.function import Function
from nncli.compiler.codegen.indexing import advance, moved, tile_start, unravel
from nncli.compiler.codegen.shuffles import load_strided
from nncli.compiler.codegen.values import Index, Pointer, Value, concatenate, constant
from nncli.compiler.ir.elements import Element
from nncli.compiler.ir.formulas import Expression, Formula
from nncli.compiler.ir.layers import Computation
from nncli.compiler.ir.views import Buffer, Table, View, ceil_div, literal
from nncli.compiler.targets.target import Target
from nncli.model.extents import Extent, bounds, constant_part, estimate, exact_quotient, is_fixed

ENOUGH_UNITS = 16
LONGEST_OPEN_UNIT = 1024
"""In iterations. An open outer extent may turn out to be 1, so it is not counted on."""


def decode(element: Element, stored: Value) -> Value:
    if element.is_upper_half:
        return (stored.astype(np.uint32) << 16).bitcast(np.float32)
    value = stored.astype(element.compute)
    return value - element.zero_point if element.zero_point else value


def encode(element: Element, value: Value) -> Value:
    stored = value.astype(element.storage)
    return stored + element.zero_point if element.zero_point else stored


@dataclass
class TableReader:
    """What a formula gets for a `Table`."""

    element: Element
    origin: Pointer
    lanes: int
    stride: int

    def at(self, offsets: Value) -> Value:
        offsets = offsets.astype(np.int64)
        if offsets.lanes == 1:
            stored = (self.origin + offsets).load(self.lanes, self.stride)
        else:
            places = ((self.origin + offsets.lane(n) + n * self.stride) for n in range(self.lanes))
            stored = concatenate([place.load() for place in places])
        return decode(self.element, stored)


def read(view: View, pointer: Pointer, lanes: int) -> Value | TableReader:
    """A formula's argument: `lanes` elements along the last axis of `view`."""
    stride = view.strides[-1] if lanes > 1 else 1
    if isinstance(view, Table):
        return TableReader(view.element, pointer, lanes, stride)
    return decode(view.element, load_strided(pointer, lanes, stride))


def _are_enough(units: Sequence[int], each: Sequence[int]) -> bool:
    is_dependable = is_fixed(*units) or estimate(prod(each)) <= LONGEST_OPEN_UNIT
    return is_dependable and estimate(prod(units)) >= ENOUGH_UNITS


class Kernel(Function):
    """`kernel(addresses, first, stop)` computes the units `first` to `stop` of one layer.

    Units are independent, so any thread may take any range of them. The addresses come as an
    argument, which lets layers of the same shape share their code.
    """

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target, self.converts_halves = target, target.machine.converts_halves
        self.computes_halves = target.is_relaxed and "fullfp16" in target.machine.features
        self._addresses = self.pointer_parameter()
        self.first_unit, self._stop = self.index_parameter(), self.index_parameter()
        self._origins: dict[Buffer, tuple[Pointer, int]] = {}
        self._byte_tables: dict[bytes, View] = {}
        self._is_nested = False
        self._extents: dict[int, Value] = {}
        self.arguments: list[View | int] = []
        """Addresses, and symbolic extents."""
        self.units = 1
        self.first_row: Index = 0
        """In the body of a `Banded` layer: where the band starts."""
        self.cycles = 0.0
        """A rough cost at typical extents, which decides how many threads the layer is worth."""

    def address(self, view: View, position: Sequence[Index] = ()) -> Pointer:
        """Of a view's element at a position on the leading axes.

        Views of one buffer share an argument.
        """
        if view.buffer not in self._origins:
            with self.at_entry():
                argument = (self._addresses + len(self.arguments)).follow(view.element.storage)
            self._origins[view.buffer] = argument, view.offset
            self.arguments.append(view)
        origin, start = self._origins[view.buffer]
        return moved(origin + (view.offset - start), position, view.strides)

    def addresses(self, views: Sequence[View], position: Sequence[Index] = ()) -> list[Pointer]:
        return advance([self.address(view) for view in views], views, position)

    def extent(self, extent: Extent) -> Value:
        """Extents that differ only by a constant or a factor share an argument."""
        if extent not in self._extents:
            fixed, factor = constant_part(extent), gcd(*extent.terms.values())
            with self.at_entry():
                if fixed:
                    value = self.index(extent - fixed) + fixed
                elif factor > 1:
                    value = self.index(extent // factor) * factor
                else:
                    value = (self._addresses + len(self.arguments)).load()
                    self.arguments.append(extent)
            self._extents[extent] = value
        return self._extents[extent]

    @contextmanager
    def nested(self, starts: Mapping[Buffer, Pointer]) -> Iterator[None]:
        """Layers emitted meanwhile run whole, within one unit, on buffers at these addresses."""
        outer = {buffer: self._origins[buffer] for buffer in starts if buffer in self._origins}
        self._origins.update((buffer, (start, 0)) for buffer, start in starts.items())
        was_nested, self._is_nested = self._is_nested, True
        yield
        self._is_nested = was_nested
        self._origins.update(outer)

    def share(self, extents: Sequence[int]) -> Iterator[list[Index]]:
        """Makes each point of a grid a unit, and loops over this call's units."""
        if self._is_nested:
            yield from self.nest(extents)
            return
        self.units = prod(extents)
        if self.units == 1:
            yield [0] * len(extents)
            return
        for unit in self.loop(self._stop, start=self.first_unit):
            yield unravel(unit, extents)

    def sweep(self, extents: Sequence[int], unroll: int = 1) -> Iterator[list[Index]]:
        """Loops over a grid whose outer axes are shared out as units."""
        outer = 1
        while outer < len(extents) - 1 and not _are_enough(extents[:outer], extents[outer:]):
            outer += 1
        for head in self.share(extents[:outer]):
            for tail in self.nest(extents[outer:], unroll=unroll):
                yield head + tail

    def strips(
        self, shape: Sequence[int], lanes: int, unroll: int = 1
    ) -> Iterator[tuple[list[Index], int]]:
        """Sweeps a shape `lanes` elements of a row at a time: gives their position and number.

        If the rows turn out shorter than that, it takes single elements.
        """
        *outer, width = shape
        always_fits = bounds(width).low >= lanes or exact_quotient(width, lanes) is not None
        for *row, tile in self.sweep([*outer, ceil_div(width, lanes)], unroll):
            if always_fits:
                yield [*row, tile_start(tile, lanes, width)], lanes
                continue
            is_short = self.index(width) < lanes
            with self.when(~is_short):
                yield [*row, tile_start(tile, lanes, width)], lanes
            with self.when(is_short):
                for column in self.loop(width):
                    yield [*row, column], 1

    def evaluate(self, formula: Formula, *arguments: Value | TableReader) -> Value:
        result = formula.fold(arguments, self._operation)
        assert isinstance(result, Value)
        return result

    def _operation(self, node: Expression, arguments: list[Value | TableReader]) -> Value:
        operands = [argument for argument in arguments if isinstance(argument, Value)]
        match node.operation:
            case "constant":
                return constant(self, node.attribute, node.dtype)
            case "call":
                return self.evaluate(node.attribute, *operands)
            case "rarely":
                return self._rarely(node.attribute, *operands)
            case "at":
                assert isinstance(arguments[0], TableReader)
                return arguments[0].at(operands[0])
            case "look_up":
                entries = literal(primitives.byte_table(self.target, node.attribute))
                table = self._byte_tables.setdefault(node.attribute.tobytes(), entries)
                return primitives.look_up(self.target, self.address(table), operands[0])
            case "doubling_high_multiply":
                return primitives.doubling_high_multiply(self.target, *operands)
            case "maximum" | "minimum" if node.dtype.kind == "f":
                return primitives.float_extremum(self.target, node.operation, *operands)
            case "rounding_shift":
                return primitives.rounding_shift(self.target, *operands)
        return operands[0].make(node.operation, operands, node.dtype)

    def _rarely(self, formula: Formula, condition: Value, x: Value, usual: Value) -> Value:
        result, is_needed = [usual], condition.any() if condition.lanes > 1 else condition
        for _ in self.loop(is_needed.astype(np.int64), result, may_be_empty=True):
            result[0] = condition.select(self.evaluate(formula, x), usual)
        return result[0]

    def finish(
        self, layer: Computation, results: Sequence[Value], pointers: Sequence[Pointer], lanes: int
    ) -> None:
        """Applies a layer's epilogue and stores. `pointers` go with its output and its operands."""
        output = layer.output
        pairs = zip(layer.operands, pointers[1:], strict=True)
        operands = (read(view, pointer, lanes) for view, pointer in pairs)
        stored = encode(output.element, self.evaluate(layer.epilogue, *results, *operands))
        pointers[0].store(stored.splat(lanes), output.strides[-1] if lanes > 1 else 1)

"""The context that every lowering receives, and the registry of lowerings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from nncli.compiler.ir.builder import ProgramBuilder
from nncli.compiler.ir.formulas import Expression, Function
from nncli.compiler.ir.layers import Measure
from nncli.compiler.ir.views import Buffer, Role, View, allocate, deferred
from nncli.compiler.lowering.narrow import Blocks, Integers
from nncli.compiler.lowering.operands import (
    HALF_TYPES,
    SUPPORTED_TYPES,
    constant_view,
    element_of,
    factors_of,
    view_of,
)
from nncli.compiler.lowering.tables import Tabulation, tabulate
from nncli.graph.steps import stepped_operands
from nncli.model import Array, Graph, Operation
from nncli.model.extents import Undecided, is_fixed
from nncli.ops import Op, Trait, Value, bind, extra
from nncli.ops.common.movement import Movement
from nncli.ops.families.conversion import Cast, Dequantize
from nncli.ops.launch import launcher
from nncli.ops.value import TO_NCHW, TO_NHWC
from nncli.rewrite.sizing import Sized

MASKING = ("ADD", "SUB", "RESHAPE", "SELECT", extra.SELECT_V2)
"""How attention's scores reach their softmax. Any other way only costs a division."""

LONGEST_TABLE = 2**22

# Takes a `Context` and a bound operation, and returns the view of each result.
Lowering = Callable[[Any, Any], View | Sequence[View]]
LOWERINGS: dict[str, Lowering] = {}
L = TypeVar("L", bound=Lowering)


def lowers(*names: str) -> Callable[[L], L]:
    def register(lowering: L) -> L:
        LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


class Unsupported(Exception):
    """Why the compiler does not take an operation."""

    def __init__(self, reason: str, cause: str = "", fix: str = "") -> None:
        super().__init__(reason)
        self.reason, self.cause, self.fix = reason, cause, fix


class Context(ProgramBuilder):
    def __init__(self, is_dry_run: bool = False) -> None:
        super().__init__()
        self.is_dry_run = is_dry_run
        """Whether the steps will be thrown away, so that no effort should go into their speed."""
        self._tabulations: dict[View, Tabulation] = {}
        self._arguments: dict[Value, View] = {}
        self.unscaled_rows: dict[View, tuple[View, View]] = {}
        """For a tensor that is another times a factor for each row: the other, and the factors."""
        self.dequantized: dict[View, tuple[View, View]] = {}
        """For a float constant that came from 8 bits: the integers, and their scales."""
        self.blocks: dict[View, Blocks] = {}
        self.integers: dict[Buffer, Integers] = {}
        """The narrow forms of the results of DEQUANTIZE_BLOCKS and of FAKE_QUANTIZE."""
        self.makes_logits = False
        """Whether only a softmax reads what this operation makes, perhaps after a mask."""
        self.found: int | None = None
        """The symbol for the extent that this operation finds in its data, until it is measured."""
        self.is_stepped = False
        """Whether a comparison or a rounding reads what this operation makes."""

    def __getitem__(self, value: Value) -> View:
        """An argument of the operation that is being lowered; an image in NHWC order."""
        view = self._arguments[value]
        return view.transpose(TO_NHWC) if value.nchw else view

    def lower_graph(
        self, graph: Graph, inputs: Sequence[View], steps: Sequence[Sized] | None = None
    ) -> list[View]:
        """Only the main graph has `steps`."""
        views = dict(zip(graph.inputs, inputs, strict=True))
        exposed, stepped = _read_beyond_softmax(graph), stepped_operands(graph)
        for index, operation in enumerate(graph.operations):
            self.makes_logits = exposed.isdisjoint(operation.outputs)
            self.is_stepped = not stepped.isdisjoint(operation.outputs)
            if steps is None:
                results = self.lower_operation(graph, operation, views)
            else:
                results = self.lower_step(graph, steps[index], views)
            views.update(zip(operation.outputs, results, strict=True))
        return [views[index] for index in graph.outputs]

    def lower_step(self, graph: Graph, step: Sized, views: dict[int, View]) -> list[View]:
        if step.obstacle and step.operation.is_declared:
            raise Undecided(step.obstacle)
        self.origins, self.found = (step.origin,), step.found
        for index, symbols in step.measurements:
            self.measure(views.get(index) or view_of(graph.operands[index], Role.INPUT), symbols)
        results = self.lower_operation(graph, step.operation, views)
        if self.found is not None:
            raise Undecided("the shape of its result is not known until run time")
        return results

    def measure(self, values: View, symbols: Sequence[int]) -> None:
        wide = self.assign(allocate(np.int64, values.shape), lambda x: x.astype(np.int64), values)
        self.steps.append(Measure(wide, tuple(symbols)))

    def measure_found(self, count: View) -> None:
        """Sets the extent that an operation's `shape` leaves to the data. Its lowering must."""
        assert self.found is not None
        self.measure(count, [self.found])
        self.found = None

    def lower_operation(
        self, graph: Graph, operation: Operation, views: dict[int, View]
    ) -> list[View]:
        """Any input that is missing from `views` is a constant or, in a dry run, a stand-in."""
        op = bind(graph, operation) if operation.is_declared else None
        if op is None or op.name not in LOWERINGS:
            reason = operation.reason or f"it has no kernel for {operation.type_name}"
            raise Unsupported(reason, "no kernel")
        if op.pending:
            name, why = next(iter(op.pending.items()))
            raise Unsupported(f"{name} {why}", "an argument is known only at run time")
        for y in op.results:
            _require_supported(y)
        # Weights that a model stores narrow are widened once, so that they are packed as constants.
        if isinstance(op, Dequantize | Cast) and (x := op.x.constant) is not None:
            return [self._widened(op, x)]
        for value, index in zip(op.tensors, op.tensor_indexes, strict=True):
            if value is not None:
                _require_supported(value)
                self._arguments[value] = views.get(index) or view_of(value.operand, Role.INPUT)
        first_step = len(self.steps)
        table = tabulate(op, self._arguments, self._tabulations)
        lowering = LOWERINGS[op.name]
        lowered = table.lower(self, op.y) if table and op.y.quantized else lowering(self, op)
        made = [lowered] if isinstance(lowered, View) else lowered
        only_moves = isinstance(op, Movement) or Trait.MOVES in op.traits
        if len(self.steps) > first_step and not only_moves:
            made = [self.rounded(*pair) for pair in zip(made, op.results, strict=True)]
        results = [self._conformed(*pair) for pair in zip(made, op.results, strict=True)]
        if table and results[0].buffer is not table.source.buffer:
            self._tabulations[results[0]] = table
        return results

    def _widened(self, op: Op, x: Array) -> View:
        """A constant. If it comes from 8 bits, whatever reads it may use those instead."""
        folded = constant_view(op.y.operand, lambda: _folded(op, x))
        if not isinstance(op, Dequantize) or op.y.type in HALF_TYPES:
            return folded
        integers, scales = factors_of(op.x.operand)
        folded = folded.with_factors(integers, deferred(scales.dtype, scales.shape, scales.array))
        self.dequantized[folded] = integers, scales
        return folded

    def rounded(self, view: View, y: Value) -> View:
        """A float16 result, which was computed in float32, as it would be stored."""
        if y.type not in HALF_TYPES:
            return view
        return self.map(np.float32, lambda x: x.astype(np.float16).astype(np.float32), view)

    def _conformed(self, view: View, y: Value) -> View:
        """A result in its declared shape and layout, and in 8 bits if it is quantized."""
        if element_of(y).is_quantized and not view.element.is_quantized:
            view = self.map(element_of(y), lambda value: value, view)
        view = self.reshape(view, y.dims)
        return view.transpose(TO_NCHW) if y.nchw else view


def _read_beyond_softmax(graph: Graph) -> set[int]:
    exposed = set(graph.outputs)
    for operation in reversed(graph.operations):
        is_masking = operation.type in MASKING and exposed.isdisjoint(operation.outputs)
        if operation.type != "SOFTMAX" and not is_masking:
            exposed.update(operation.inputs)
    return exposed


def require_short_table(entries: int) -> None:
    """Tables are made even to answer a support query, which has no memory budget."""
    if is_fixed(entries) and entries > LONGEST_TABLE:
        raise Unsupported(f"it would need a table of {entries:,} entries", "too large a table")


def require_fixed(what: str, *extents: int) -> None:
    if not is_fixed(*extents):
        raise Undecided(f"it must know {what} before the run")


def _require_supported(value: Value) -> None:
    if value.type not in SUPPORTED_TYPES:
        raise Unsupported(f"{value.name} is {value.type}, which it lacks", f"no {value.type}")
    if not value.size:
        raise Unsupported(f"{value.name} is empty", "an empty tensor")


def _folded(op: Op, x: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(launcher(op)(x))


def clamp(bounds: tuple[float, float], y: Value) -> Function:
    """Limits computed values of `y` to bounds that are given as stored values."""
    low, high = (bound - y.zero_point for bound in bounds)

    def clamped(value: Expression) -> Expression:
        value = value if low == -np.inf else value.maximum(low)
        return value if high == np.inf else value.minimum(high)

    return clamped


def real(value: Expression, x: Value) -> Expression:
    """The float32 that a computed value of `x` stands for; other types pass through."""
    return value.astype(np.float32) * x.scale if x.quantized else value

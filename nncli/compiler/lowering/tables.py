"""Functions of one 8-bit tensor, as tables that the reference fills: exact by construction."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nncli.compiler.ir.builder import ProgramBuilder
from nncli.compiler.ir.formulas import Expression
from nncli.compiler.ir.views import View
from nncli.compiler.lowering.operands import HALF_TYPES, element_of
from nncli.model import Array
from nncli.ops import Op, Value
from nncli.ops.families.convolution import DepthwiseConv2D
from nncli.ops.numerics.quantization import centred
from nncli.ops.numerics.tables import rescaling_table


class Tabulation(NamedTuple):
    """A tensor as a function of an 8-bit one."""

    source: View
    lowest: int
    results: Array
    """The computed value for each computed value of the source, from its lowest upward."""

    @classmethod
    def of(cls, view: View, x: Value) -> Tabulation:
        """A quantized tensor as a function of itself."""
        lowest = int(element_of(x).lowest)
        return cls(view, lowest, np.arange(lowest, lowest + 256))

    def lower(self, build: ProgramBuilder, y: Value) -> View:
        """For a quantized result."""
        inputs = np.arange(self.lowest, self.lowest + 256)
        low, high = int(self.results.min()), int(self.results.max())
        if np.array_equal(self.results, inputs):
            return self.source
        if np.array_equal(self.results, inputs.clip(low, high)):
            return build.map(element_of(y), lambda value: value.clamp(low, high), self.source)
        entries = (self.results - low).astype(np.uint8)

        def look_up(value: Expression) -> Expression:
            return (value - self.lowest).astype(np.uint8).look_up(entries).astype(np.int16) + low

        return build.map(element_of(y), look_up, self.source)


def tabulate(op: Op, views: dict[Value, View], known: dict[View, Tabulation]) -> Tabulation | None:
    """The operation's result, if it depends on only one 8-bit tensor, by however many steps.

    So `x * logistic(x)` is one table, and so is a float function between two conversions.
    """
    if isinstance(op, DepthwiseConv2D) and _only_rescales(op):
        return _rescaled(op, known.get(views[op.x]) or Tabulation.of(views[op.x], op.x))
    if not op.is_elementwise:
        return None
    sources, arguments = set(), []
    for x in filter(None, op.tensors):
        if x.operand.channels or (x.quantized and x.dtype.itemsize > 1):
            return None
        if x.size == 1 and x.constant is not None:
            arguments.append(np.full(256, x.constant.item(), x.dtype))
            continue
        table = known.get(views[x]) or (Tabulation.of(views[x], x) if x.quantized else None)
        if table is None or table.source.size != op.y.size:
            return None
        sources.add((table.source, table.lowest))
        arguments.append(
            (table.results + x.zero_point if x.quantized else table.results).astype(x.dtype)
        )
    if len(sources) != 1:
        return None
    results = np.asarray(op.kernel()(*arguments))
    if op.y.type in HALF_TYPES:
        results = results.astype(np.float16)
    source, lowest = sources.pop()
    return Tabulation(source, lowest, centred(results, op.y) if op.y.quantized else results)


def _only_rescales(op: DepthwiseConv2D) -> bool:
    """One weight for all channels and no window, which is how TFLite's QUANTIZE is imported."""
    filter, bias = op.filter.constant, op.bias.constant
    if not op.x.quantized or op.filter.operand.channels or filter is None or bias is None:
        return False
    sweeps = op.window.rows, op.window.columns
    has_no_window = all((s.taps, s.stride, s.before, s.after) == (1, 1, 0, 0) for s in sweeps)
    keeps_shape = op.x.dims == op.y.dims and not op.x.nchw
    return has_no_window and keeps_shape and not (np.ptp(filter) or np.ptp(bias))


def _rescaled(op: DepthwiseConv2D, table: Tabulation) -> Tabulation | None:
    filter, bias = op.filter.constant, op.bias.constant
    assert filter is not None and bias is not None
    if table.source.shape != op.y.dims:
        return None
    weight = int(filter.flat[0]) - op.filter.zero_point
    sums = (table.results.astype(np.int64) * weight + bias[0]).astype(np.int32)
    low, high = (int(bound) - op.y.zero_point for bound in op.bounds)
    return table._replace(results=op.multiplier.apply(sums).clip(low, high))


def through_table(build: ProgramBuilder, view: View, x: Value, y: Value, by_byte: Array) -> View:
    """Maps `view`, which holds `x`, through the stored value of `y` for each byte of `x`."""
    inputs = Tabulation.of(view, x)
    stored = by_byte[(inputs.results + x.zero_point) % 256]
    return inputs._replace(results=centred(stored, y)).lower(build, y)


def requantized(build: ProgramBuilder, view: View, x: Value, y: Value) -> View:
    """`view`, which holds `x`, in the quantization of `y`."""
    return through_table(build, view, x, y, rescaling_table(x, y)) if x.quantized else view

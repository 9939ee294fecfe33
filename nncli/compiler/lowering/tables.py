"""Functions of one quantized value, as tables that the reference fills: exact by construction."""

from __future__ import annotations

import numpy as np

from nncli.compiler.ir.builder import ProgramBuilder
from nncli.compiler.ir.formulas import Expression
from nncli.compiler.ir.views import Table, View, literal
from nncli.compiler.lowering.context import element_of
from nncli.model import Array
from nncli.ops import Value
from nncli.ops.numerics.quantization import centred
from nncli.ops.numerics.tables import every_byte, rescaling_table


def table_of(entries: Array) -> Table:
    """A one-dimensional table for any formula to read."""
    return Table.of(literal(entries).pick(0, 0))


def through_table(build: ProgramBuilder, view: View, x: Value, y: Value, by_byte: Array) -> View:
    """Maps `view`, which holds `x`, through the stored value of `y` for each byte of `x`."""
    inputs = centred(every_byte(x), x)
    outputs = centred(by_byte, y)
    low, high = int(outputs.min()), int(outputs.max())
    if np.array_equal(outputs, inputs):
        return view
    if np.array_equal(outputs, inputs.clip(low, high)):
        return build.map(element_of(y), lambda value: value.clamp(low, high), view)
    entries = (outputs - low).astype(np.uint8)

    def formula(value: Expression) -> Expression:
        return (value + x.zero_point).astype(np.uint8).look_up(entries).astype(np.int16) + low

    return build.map(element_of(y), formula, view)


def requantized(build: ProgramBuilder, view: View, x: Value, y: Value) -> View:
    """`view`, which holds `x`, in the quantization of `y`."""
    return through_table(build, view, x, y, rescaling_table(x, y)) if x.quantized else view

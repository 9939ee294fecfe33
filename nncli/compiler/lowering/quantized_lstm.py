"""The quantized LSTMs, equal to the reference in every bit.

All gates share one matrix product, whose int32 sums each gate then rescales in its own way.
Logistic and tanh are tables that the reference fills.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import cache, partial, reduce

import numpy as np

from nncli.compiler.ir.fixed_point import (
    divide_by_power_of_two,
    inverse_sqrt,
    rescale_any,
    rescale_down,
)
from nncli.compiler.ir.formulas import Expression
from nncli.compiler.ir.views import Table, View, deferred
from nncli.compiler.lowering.context import Context, lowers
from nncli.compiler.lowering.control_flow import scan
from nncli.compiler.lowering.operands import element_of
from nncli.compiler.lowering.recurrent import Parts, Recurrence, of_gates, parts_of, weigh
from nncli.ops.common.gates import GATES
from nncli.ops.extra.lstm import QuantizedSequenceLstm
from nncli.ops.families.quantized_lstm import (
    FRACTION_BITS,
    GATE_INTEGER_BITS,
    NORM_FRACTION_BITS,
    Quantized16BitLstm,
    QuantizedLstm,
    clip_steps,
    norm_multiplier,
)
from nncli.ops.numerics.fixed_point import WORD16

LOWEST_16, HIGHEST_16 = -(2**15), 2**15 - 1


@lowers("QUANTIZED_LSTM")
def quantized_lstm(context: Context, op: QuantizedLstm) -> list[View]:
    parts = parts_of(context, op)
    weighed, step = _recurrence(context, op, parts)
    y, cell = step(weighed, [parts["output_state"], parts["cell_state"]])
    return [y, cell, y]


@lowers("QUANTIZED_SEQUENCE_LSTM")
def quantized_sequence_lstm(context: Context, op: QuantizedSequenceLstm) -> list[View]:
    parts = parts_of(context, op)
    weighed, step = _recurrence(context, op, parts)
    initial = [parts[name] for name in op.states]
    return scan(context, weighed, 0 if op.time_major else 1, initial, step, is_backward=False)


def _recurrence(context: Context, op: QuantizedLstm, parts: Parts) -> Recurrence:
    gates = [gate for gate in GATES if f"input_to_{gate}" in parts]
    units = parts["cell_state"].shape[1]
    of_all_gates = partial(of_gates, context, parts, gates)
    bias = of_all_gates("{}_bias") if op.sums_include_bias else None
    weighed_inputs = weigh(context, parts["x"], of_all_gates("input_to_{}"), bias)
    recurrent_weights = of_all_gates("recurrent_to_{}")

    def step(inputs: View, states: Sequence[View]) -> list[View]:
        all_sums = {"input": inputs, "recurrent": weigh(context, states[0], recurrent_weights)}

        def gate(name: str, cell: View) -> View:
            start = gates.index(name) * units
            sums = {source: view.slice(1, start, units) for source, view in all_sums.items()}
            return _gate(context, op, parts, name, sums, cell)

        before = (gate(name, states[1]) for name in ("cell", "forget", "input") if name in gates)
        cell = context.map(np.int16, lambda *values: _next_cell(op, *values), states[1], *before)
        return [_output(context, op, parts, gate("output", cell), cell), cell]

    return Recurrence(weighed_inputs, step)


def _gate(
    context: Context, op: QuantizedLstm, parts: Parts, gate: str, sums: Parts, cell: View
) -> View:
    """`sums` has the sums of products from each source but the peephole."""
    if peephole := parts.get(f"cell_to_{gate}"):
        sums = {**sums, "cell": context.map(np.int32, _product, peephole, cell)}

    def add(*values: Expression) -> Expression:
        pairs = zip(values, sums, strict=True)
        terms = [rescale_any(value, op.to_gate(source, gate)) for value, source in pairs]
        return reduce(_add_saturating, terms[1:], terms[0].clamp(LOWEST_16, HIGHEST_16))

    total = context.map(np.int32, add, *sums.values())
    if f"{gate}_norm" in parts:
        total = _normalized(context, op, parts, gate, total)
    return _squashed(context, total, is_tanh=gate == "cell")


def _normalized(context: Context, op: QuantizedLstm, parts: Parts, gate: str, x: View) -> View:
    count, bits = x.shape[1], NORM_FRACTION_BITS
    to_gate = norm_multiplier(getattr(op, f"{gate}_norm").scale)

    def mean_of(total: Expression) -> Expression:
        magnitude = abs(total << bits) // count
        return (total < 0).select(-magnitude, magnitude)

    def variance_of(squares: Expression, mean: Expression) -> Expression:
        return (squares * ((1 << 2 * bits) // count) - mean * mean >> 2 * bits).maximum(1)

    def normalize(*values: Expression) -> Expression:
        value, mean, mantissa, exponent, weight, bias = (v.astype(np.int32) for v in values)
        normal = rescale_down((value << bits) - mean, mantissa, exponent)
        weighted = divide_by_power_of_two((normal * weight + bias).astype(np.int64), bits)
        return rescale_any(weighted.astype(np.int32), to_gate).clamp(LOWEST_16, HIGHEST_16)

    sums = context.reduce([1], operator.add, 0, x, term=lambda v: v.astype(np.int64))
    squares = context.reduce([1], operator.add, 0, x, term=lambda v: (v * v).astype(np.int64))
    mean = context.map(np.int64, mean_of, sums)
    variance = context.map(np.int64, variance_of, squares, mean)
    mantissa = context.map(np.int64, lambda v: inverse_sqrt(v)[0], variance)
    exponent = context.map(np.int64, lambda v: inverse_sqrt(v)[1], variance)
    weights, bias = parts[f"{gate}_norm"], parts[f"{gate}_bias"]
    return context.map(np.int32, normalize, x, mean, mantissa, exponent, weights, bias)


def _next_cell(
    op: QuantizedLstm, cell: Expression, candidate: Expression, kept: Expression, *rest: Expression
) -> Expression:
    admitted = rest[0] if rest else WORD16.one - kept
    old = divide_by_power_of_two(_product(kept, cell), FRACTION_BITS)
    new = divide_by_power_of_two(_product(admitted, candidate), FRACTION_BITS + op.cell_bits)
    return _clipped((old + new).saturate(np.int16), op.cell_clip, op.cell_state.scale, np.int16)


def _output(context: Context, op: QuantizedLstm, parts: Parts, shown: View, cell: View) -> View:
    def stored_hidden(shown: Expression, curve: Expression) -> Expression:
        scaled = rescale_any(_product(shown, curve), op.to_hidden)
        return _stored_byte(scaled, op.hidden_offset)

    def projected(total: Expression) -> Expression:
        y = _stored_byte(rescale_any(total, op.to_output), op.output_state.zero_point)
        return _clipped(y, op.projection_clip, op.projection_clip_scale, np.int8) - op.y.zero_point

    curve = _squashed(context, cell, is_tanh=True, integer_bits=op.cell_bits)
    hidden = context.map(np.int16, stored_hidden, shown, curve)
    if "projection" not in parts:
        return context.map(element_of(op.y), lambda value: value - op.y.zero_point, hidden)
    shifted = context.map(np.int16, lambda value: value - op.hidden_offset, hidden)
    sums = weigh(context, shifted, parts["projection"], parts.get("projection_bias"))
    return context.map(element_of(op.y), projected, sums)


@lowers("QUANTIZED_16BIT_LSTM")
def quantized_16bit_lstm(context: Context, op: Quantized16BitLstm) -> list[View]:
    parts = parts_of(context, op)
    units = parts["cell_state"].shape[1]

    def joined(*names: str) -> View:
        return context.concatenate([parts[name] for name in names], axis=1)

    matrices = [joined(f"recurrent_to_{gate}", f"input_to_{gate}") for gate in GATES]
    bias = of_gates(context, parts, GATES, "{}_bias")
    sums = weigh(context, joined("x", "output_state"), context.concatenate(matrices, 0), bias)
    totals = context.map(np.int16, lambda s: rescale_any(s, op.to_gate).saturate(np.int16), sums)
    admitted, kept, candidate, shown = (
        _squashed(context, totals.slice(1, number * units, units), is_tanh=gate == "cell")
        for number, gate in enumerate(GATES)
    )

    def next_cell(
        cell: Expression, candidate: Expression, kept: Expression, admitted: Expression
    ) -> Expression:
        new = divide_by_power_of_two(_fraction_product(admitted, candidate), op.cell_bits)
        return (new + _fraction_product(kept, cell)).saturate(np.int16)

    def as_gate_input(cell: Expression) -> Expression:
        return (cell.astype(np.int32) << op.cell_bits - GATE_INTEGER_BITS).saturate(np.int16)

    def output(shown: Expression, curve: Expression) -> Expression:
        return _stored_byte(divide_by_power_of_two(_fraction_product(shown, curve), 8), 0)

    cell = context.map(np.int16, next_cell, parts["cell_state"], candidate, kept, admitted)
    curve = _squashed(context, context.map(np.int16, as_gate_input, cell), is_tanh=True)
    return [cell, context.map(element_of(op.y), output, shown, curve)]


def _squashed(
    context: Context, x: View, is_tanh: bool, integer_bits: int = GATE_INTEGER_BITS
) -> View:
    """The logistic function or tanh of values that fit in int16."""
    return context.map(np.int16, Expression.at, _curve(is_tanh, integer_bits), x)


@cache
def _curve(is_tanh: bool, integer_bits: int) -> Table:
    """A table of 128 KiB, positioned at the entry for 0. All of a model's cells share it."""
    function = WORD16.tanh if is_tanh else WORD16.logistic
    entries = cache(lambda: function(np.arange(LOWEST_16, HIGHEST_16 + 1), integer_bits))
    return Table.of(deferred(np.int16, [2**16], entries).pick(0, -LOWEST_16))


def _product(a: Expression, b: Expression) -> Expression:
    return a.astype(np.int32) * b.astype(np.int32)


def _fraction_product(fraction: Expression, x: Expression) -> Expression:
    """`x` times a gate's result, which is not negative, so the product cannot overflow."""
    return _product(fraction, x) + (1 << FRACTION_BITS - 1) >> FRACTION_BITS


def _add_saturating(total: Expression, term: Expression) -> Expression:
    """Adds any int32 to a value within int16's range, and keeps the sum within that range."""
    return (total + term.clamp(-(2**16), 2**16)).clamp(LOWEST_16, HIGHEST_16)


def _stored_byte(x: Expression, zero_point: int) -> Expression:
    """`x + zero_point`, clamped to int8's range, as an int16."""
    return (x.clamp(-128 - zero_point, 127 - zero_point) + zero_point).astype(np.int16)


def _clipped(x: Expression, bound: float, scale: float, dtype: type[np.integer]) -> Expression:
    steps = clip_steps(bound, scale, dtype)
    return x.clamp(-steps, steps) if steps else x

"""The LSTM and RNN families, GRU and SVDF, in float.

The inputs of all time steps are weighed in one matrix product. A loop then does what depends on
the step before.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from nncli.compiler.ir.float_math import logistic, tanh
from nncli.compiler.ir.formulas import Expression, Formula, Function, identity
from nncli.compiler.ir.layers import MatMul
from nncli.compiler.ir.views import View, allocate, literal
from nncli.compiler.lowering.context import Context, lowers
from nncli.compiler.lowering.control_flow import scan
from nncli.compiler.lowering.reduction import float_sum
from nncli.ops.common.gates import GATES
from nncli.ops.common.recurrence import (
    SIDES,
    Bidirectional,
    Cell,
    Nonlinearity,
    Recurrent,
    Unidirectional,
)
from nncli.ops.extra import gru
from nncli.ops.families.lstm import VARIANCE_FLOOR, Lstm, LstmCell
from nncli.ops.families.rnn import Rnn, Svdf

Parts = Mapping[str, View]
"""An operation's tensors by name, without the omitted ones."""

ACTIVATIONS: dict[Nonlinearity, Function] = {
    Nonlinearity.NONE: identity,
    Nonlinearity.RELU: lambda x: x.maximum(0),
    Nonlinearity.RELU1: lambda x: x.clamp(-1, 1),
    Nonlinearity.RELU6: lambda x: x.clamp(0, 6),
    Nonlinearity.TANH: tanh,
    Nonlinearity.SIGMOID: logistic,
}


class Recurrence(NamedTuple):
    weighed_inputs: View
    """For every time step."""
    step: Callable[[View, Sequence[View]], list[View]]
    """From one step's weighed inputs and the states to the next states."""


@lowers("LSTM", "RNN")
def one_step(context: Context, op: Lstm | Rnn) -> list[View]:
    parts = parts_of(context, op)
    weighed, step = _recurrence(context, op, parts)
    states = step(weighed, [parts[name] for name in op.states])
    if isinstance(op, Rnn):
        return states * 2
    return [literal(np.zeros(1, np.float32)).broadcast(op.scratch.dims), *states, states[0]]


@lowers("SEQUENCE_GRU")
@lowers(*(f"{way}DIRECTIONAL_SEQUENCE_{cell}" for way in ("UNI", "BI") for cell in ("LSTM", "RNN")))
def sequence(context: Context, op: Unidirectional) -> list[View]:
    parts = parts_of(context, op)
    if not isinstance(op, Bidirectional):
        return _over_time(context, op, parts)[: len(op.results)]
    forward, backward = ({n.removeprefix(side): v for n, v in parts.items()} for side in SIDES)
    if "aux" in parts and op.aux_weights not in forward:
        backward["x"] = parts["aux"]
    forward_y, *forward_states = _over_time(context, op, forward)
    backward_y, *backward_states = _over_time(context, op, backward, is_backward=True)
    ys = [forward_y, backward_y]
    ys = [context.concatenate(ys, axis=2)] if op.merge_outputs else ys
    return [*ys, *forward_states, *backward_states][: len(op.results)]


def parts_of(context: Context, op: Recurrent) -> dict[str, View]:
    op.kernel()  # checks the rules that wait to know which inputs are given
    return {value.name: context[value] for value in filter(None, op.tensors)}


def of_gates(context: Context, parts: Parts, gates: Sequence[str], pattern: str) -> View:
    """One part of each gate, such as its "{}_bias", joined so that the gates share a product."""
    return context.concatenate([parts[pattern.format(gate)] for gate in gates], axis=0)


def _over_time(
    context: Context, op: Unidirectional, parts: Parts, is_backward: bool = False
) -> list[View]:
    """The output of every step, and then the final states."""
    weighed, step = _recurrence(context, op, parts)
    initial = [parts[name] for name in op.states]
    return scan(context, weighed, 0 if op.time_major else 1, initial, step, is_backward)


def _recurrence(context: Context, op: Cell, parts: Parts) -> Recurrence:
    if isinstance(op, LstmCell):
        return _lstm(context, op, parts)
    if isinstance(op, gru.SequenceGru):
        return _gru(context, op, parts)
    weighed = weigh(context, parts["x"], parts["weights"], parts["bias"])
    if "aux_weights" in parts:
        weighed = _sum(context, weighed, weigh(context, parts["aux"], parts["aux_weights"]))

    def step(inputs: View, states: Sequence[View]) -> list[View]:
        total = _sum(context, inputs, weigh(context, states[0], parts["recurrent_weights"]))
        return [context.map(np.float32, ACTIVATIONS[op.activation], total)]

    return Recurrence(weighed, step)


def _lstm(context: Context, op: LstmCell, parts: Parts) -> Recurrence:
    gates = [gate for gate in GATES if f"input_to_{gate}" in parts]
    units, activate = parts["cell_state"].shape[1], ACTIVATIONS[op.activation]
    of_all_gates = partial(of_gates, context, parts, gates)
    bias = None if "forget_norm" in parts else of_all_gates("{}_bias")  # or it follows the norm
    weighed = weigh(context, parts["x"], of_all_gates("input_to_{}"), bias)
    if "aux_to_forget" in parts:
        weighed = _sum(context, weighed, weigh(context, parts["aux"], of_all_gates("aux_to_{}")))
    recurrent_weights = of_all_gates("recurrent_to_{}")

    def next_cell(cell: Expression, candidate: Expression, *others: Expression) -> Expression:
        kept = logistic(others[0])
        admitted = logistic(others[1]) if others[1:] else 1 - kept
        return _clipped(kept * cell + admitted * activate(candidate), op.cell_clip)

    def step(inputs: View, states: Sequence[View]) -> list[View]:
        totals = _sum(context, inputs, weigh(context, states[0], recurrent_weights))

        def gate_input(gate: str, cell: View) -> View:
            total = totals.slice(1, gates.index(gate) * units, units)
            if peephole := parts.get(f"cell_to_{gate}"):
                total = context.map(np.float32, Expression.multiply_add, peephole, cell, total)
            if norm := parts.get(f"{gate}_norm"):
                total = _normalized(context, total, norm, parts[f"{gate}_bias"])
            return total

        before = (gate_input(g, states[1]) for g in ("cell", "forget", "input") if g in gates)
        cell = context.map(np.float32, next_cell, states[1], *before)
        shown = gate_input("output", cell)
        output = context.map(np.float32, lambda s, c: logistic(s) * activate(c), shown, cell)
        if "projection" in parts:
            output = weigh(context, output, parts["projection"], parts.get("projection_bias"))
            output = context.map(np.float32, lambda y: _clipped(y, op.projection_clip), output)
        return [output, cell]

    return Recurrence(weighed, step)


def _gru(context: Context, op: gru.SequenceGru, parts: Parts) -> Recurrence:
    units = parts["state"].shape[1]

    def weigher(weights: str, bias: str, gates: Sequence[str]) -> Callable[[View], View]:
        joined = [of_gates(context, parts, gates, pattern) for pattern in (weights, bias)]
        return lambda x: weigh(context, x, *joined)

    def opened(x: Expression, h: Expression) -> Expression:
        return ACTIVATIONS[op.gate_activation](_clipped(x + h, op.clip))

    def next_state(
        state: Expression, update: Expression, x: Expression, h: Expression, *reset: Expression
    ) -> Expression:
        new = ACTIVATIONS[op.activation](_clipped(x + (reset[0] * h if reset else h), op.clip))
        return new + update * (state - new)

    recurrent = "recurrent_to_{}", "{}_recurrent_bias"
    weigh_state = weigher(*recurrent, gru.GATES if op.resets_last else gru.GATES[:2])
    weigh_reset_state = weigher(*recurrent, gru.GATES[2:])

    def step(inputs: View, states: Sequence[View]) -> list[View]:
        (state,) = states
        weighed = weigh_state(state)
        gates = context.map(
            np.float32, opened, *(v.slice(1, 0, 2 * units) for v in (inputs, weighed))
        )
        update, reset = gates.slice(1, 0, units), gates.slice(1, units, units)
        if op.resets_last:
            kept = [weighed.slice(1, 2 * units, units), reset]
        else:
            kept = [weigh_reset_state(context.map(np.float32, operator.mul, reset, state))]
        x = inputs.slice(1, 2 * units, units)
        return [context.map(np.float32, next_state, state, update, x, *kept)]

    return Recurrence(weigher("input_to_{}", "{}_bias", gru.GATES)(parts["x"]), step)


def _clipped(x: Expression, bound: float) -> Expression:
    return x.clamp(-bound, bound) if bound else x


def _normalized(context: Context, x: View, weights: View, bias: View) -> View:
    def scale(d: Expression, variance: Expression, w: Expression, b: Expression) -> Expression:
        return d / (variance + VARIANCE_FLOOR).apply("sqrt") * w + b

    mean = float_sum(context, [1], x, divisor=x.shape[1])
    deviations = context.map(np.float32, operator.sub, x, mean)
    variance = float_sum(context, [1], deviations, lambda d: d * d, x.shape[1])
    return context.map(np.float32, scale, deviations, variance, weights, bias)


@lowers("SVDF")
def svdf(context: Context, op: Svdf) -> list[View]:
    parts = parts_of(context, op)
    weights, batch = parts["weights_time"], op.x.extent(0)
    filters, memory = weights.shape
    older = context.reshape(parts["state"], (batch, filters, memory)).slice(2, 0, memory - 1)
    newest = weigh(context, parts["x"], parts["weights_feature"]).insert(2)
    history = context.concatenate([older, newest], axis=2)
    by_unit = filters // op.rank, op.rank * memory
    factors = context.reshape(history, (batch, *by_unit)), context.reshape(weights, by_unit)
    sums = context.reduce([2], operator.add, 0, *factors, term=operator.mul).pick(2, 0)
    total = _sum(context, sums, parts["bias"]) if "bias" in parts else sums
    aged = context.pad(history.slice(2, 1, memory - 1), [(0, 0), (0, 0), (0, 1)])
    return [aged, context.map(np.float32, ACTIVATIONS[op.activation], total)]


def _sum(context: Context, *terms: View) -> View:
    return context.map(np.float32, lambda *values: reduce(operator.add, values), *terms)


def weigh(context: Context, x: View, weights: View, bias: View | None = None) -> View:
    """`x @ weights.T + bias`, in float32 or, for quantized values, in int32."""
    dtype = x.dtype if x.dtype.kind == "f" else np.dtype(np.int32)
    layer = MatMul(
        output=allocate(dtype, (*x.shape[:-1], weights.shape[0])),
        input=context.with_contiguous_rows(x),
        weights=weights,
        bias=bias or literal(np.zeros(weights.shape[0], dtype)),
        epilogue=Formula.trace(identity, dtype),
    )
    return context.add(layer)

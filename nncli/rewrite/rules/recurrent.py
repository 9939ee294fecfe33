"""Recurrent layers as the arithmetic of each step."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from nncli.graph import Builder, Ref
from nncli.ops.arguments import F32
from nncli.ops.common.recurrence import Cell, Nonlinearity, Unidirectional
from nncli.ops.extra import gru
from nncli.rewrite.forms import concatenate, reshape, take_along
from nncli.rewrite.rule import Fidelity, Results, Site, dims_of, require, rule

MOST_STEPS = 256  # each takes up to 30 operations
ACTIVATIONS = {Nonlinearity.SIGMOID: "LOGISTIC"}

T = TypeVar("T")  # a tensor, of whatever `add` adds an operation to


def gru_inputs(add: Callable[..., T], given: Mapping[str, T], x: T) -> list[T]:
    """Each gate's weighed inputs."""
    return [
        add("FULLY_CONNECTED", x, given[f"input_to_{g}"], given[f"{g}_bias"]) for g in gru.GATES
    ]


def gru_step(
    add: Callable[..., T], op: Cell, given: Mapping[str, T], inputs: Sequence[T], state: T
) -> T:
    """The next state, from one step's `gru_inputs`."""

    def weighed(gate: str, h: T) -> T:
        parts = given[f"recurrent_to_{gate}"], given[f"{gate}_recurrent_bias"]
        return add("FULLY_CONNECTED", h, *parts)

    def activated(kind: Nonlinearity, x: T, h: T) -> T:
        return _activated(add, kind, _clipped(add, add("ADD", x, h), op.clip))

    update, reset = (
        activated(op.gate_activation, x, weighed(gate, state))
        for gate, x in zip(gru.GATES[:2], inputs, strict=False)
    )
    if op.resets_last:
        kept = add("MUL", reset, weighed("new", state))
    else:
        kept = weighed("new", add("MUL", reset, state))
    new = activated(op.activation, inputs[2], kept)
    return add("ADD", new, add("MUL", update, add("SUB", state, new)))


def _activated(add: Callable[..., T], kind: Nonlinearity, x: T) -> T:
    return x if kind is Nonlinearity.NONE else add(ACTIVATIONS.get(kind, kind.name), x)


def _clipped(add: Callable[..., T], x: T, bound: float) -> T:
    return add("MINIMUM", add("MAXIMUM", x, [-bound]), [bound]) if bound else x


class _Stepper:
    """One direction of a layer. `given` holds its tensors, by their names without the direction."""

    def __init__(self, builder: Builder, op: Cell, given: Mapping[str, Ref]) -> None:
        self._add = builder.add
        self._builder = builder
        self._op = op
        self._given = given
        self._joined: dict[str, Ref] = {}
        self.states = [given[name] for name in op.states]

    def step(self, x: Ref) -> Ref:
        if isinstance(self._op, gru.SequenceGru):
            inputs = gru_inputs(self._add, self._given, x)
            self.states = [gru_step(self._add, self._op, self._given, inputs, *self.states)]
            return self.states[0]
        both = concatenate(self._builder, [x, self.states[0]], 1)
        if len(self.states) == 1:
            self.states = [self._activate(self._sum(both, "weights", "recurrent_weights", "bias"))]
        else:
            self.states = self._lstm(both, self.states[1])
        return self.states[0]

    def _lstm(self, both: Ref, cell: Ref) -> list[Ref]:
        add, given = self._add, self._given

        def gate(name: str, cell: Ref) -> Ref:
            total = self._sum(both, f"input_to_{name}", f"recurrent_to_{name}", f"{name}_bias")
            if peephole := given.get(f"cell_to_{name}"):
                total = add("ADD", total, add("MUL", cell, peephole))
            return self._activate(total) if name == "cell" else add("LOGISTIC", total)

        kept = gate("forget", cell)
        admitted = gate("input", cell) if "input_to_input" in given else add("SUB", [1.0], kept)
        cell = add("ADD", add("MUL", kept, cell), add("MUL", admitted, gate("cell", cell)))
        cell = _clipped(add, cell, self._op.cell_clip)
        output = add("MUL", gate("output", cell), self._activate(cell))
        if projection := given.get("projection"):
            bias = given.get("projection_bias") or np.zeros(dims_of(projection)[0])
            output = add("FULLY_CONNECTED", output, projection, bias)
            output = _clipped(add, output, self._op.projection_clip)
        return [output, cell]

    def _sum(self, both: Ref, of_input: str, of_state: str, bias: str) -> Ref:
        if bias not in self._joined:
            parts = [self._given[of_input], self._given[of_state]]
            self._joined[bias] = concatenate(self._builder, parts, 1)
        return self._add("FULLY_CONNECTED", both, self._joined[bias], self._given[bias])

    def _activate(self, x: Ref) -> Ref:
        return _activated(self._add, self._op.activation, x)


@rule(
    "a recurrent layer as the arithmetic of each step",
    *(f"{kind}DIRECTIONAL_SEQUENCE_{cell}" for kind in ("UNI", "BI") for cell in ("LSTM", "RNN")),
    "SEQUENCE_GRU",
    fidelity=Fidelity.ROUNDING,
)
def unrolled(site: Site) -> Results:
    op, builder = site.op, site.builder
    assert isinstance(op, Unidirectional)
    require(site.y.type is F32, "it is not in float32")
    require(not op.pending, "a run may leave out an input, or set a parameter")
    given = {value.name: ref for value, ref in zip(op.tensors, site.tensors, strict=True) if value}
    is_plain = not any(name == "aux" or name.endswith("_norm") for name in given)
    require(is_plain, "it has an auxiliary input or layer normalization")
    axis, dims = 0 if op.time_major else 1, dims_of(site.x)
    require(dims[axis] <= MOST_STEPS, f"it has more than {MOST_STEPS} steps")
    rows = [
        reshape(
            builder, take_along(builder, site.x, axis, range(t, t + 1)), (dims[1 - axis], dims[2])
        )
        for t in range(dims[axis])
    ]

    sequences, states = [], []
    for direction, side in zip((1, -1), op.sides, strict=False):
        stepper = _Stepper(builder, op, {name.removeprefix(side): given[name] for name in given})
        outputs = [stepper.step(row) for row in rows[::direction]][::direction]
        batch, width = dims_of(outputs[0])
        steps = [
            reshape(builder, y, (1, batch, width) if op.time_major else (batch, 1, width))
            for y in outputs
        ]
        sequences.append(concatenate(builder, steps, axis))
        states += stepper.states
    if site.parameters.get("merge_outputs"):
        sequences = [concatenate(builder, sequences, 2)]
    return [*sequences, *states][: len(site.outputs)]

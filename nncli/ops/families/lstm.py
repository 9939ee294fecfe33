"""Long short-term memory in floating point."""

from collections.abc import Iterator, Sequence

import numpy as np

from nncli.model import Array, Shape
from nncli.ops.arguments import F16, F32, FL1, FL3, Float, Tail, Tensor
from nncli.ops.common.extents import shapes_fit
from nncli.ops.common.gates import (
    AUX_WEIGHTS,
    NORMS,
    STATES,
    WEIGHTS,
    for_every_gate,
    gate_rules,
    unprojected,
)
from nncli.ops.common.recurrence import (
    AUX_SEQUENCE,
    MERGE_OUTPUTS,
    NONLINEARITY,
    ONE_STEP,
    SEQUENCE,
    SIDES,
    TIME_MAJOR,
    Bidirectional,
    Cell,
    Dependency,
    Nonlinearity,
    Tensors,
    Unidirectional,
    aux_weights_paired,
    layouts_of,
    on_both_sides,
    presence,
    sequence_outputs,
    sigmoid,
    tensors,
)
from nncli.ops.declaration import Rule, operation
from nncli.ops.violation import Violation, WrongResults

PARAMETERS = (
    NONLINEARITY,
    Float("cell_clip", like="T", min=0, default=0.0),
    Float("projection_clip", like="T", min=0, default=0.0),
)
VARIANCE_FLOOR = 1e-8


def _bias_needs_projection(sides: Sequence[str] = ("",)) -> Rule:
    dependency = Dependency(("projection_bias",), "projection")
    return presence("projection", "projection_bias needs projection.", [dependency], sides)


def _clipped(x: Array, bound: float) -> Array:
    return x.clip(-bound, bound) if bound else x


def _gate_input(given: Tensors, gate: str, cell_state: Array) -> Array:
    total: Array = given["x"] @ given[f"input_to_{gate}"].T
    if (weights := given.get(f"aux_to_{gate}")) is not None:
        total += given["aux"] @ weights.T
    total += given["output_state"] @ given[f"recurrent_to_{gate}"].T
    if (weights := given.get(f"cell_to_{gate}")) is not None:
        total += weights * cell_state
    if (weights := given.get(f"{gate}_norm")) is not None:
        deviation = np.sqrt(total.var(axis=1, keepdims=True) + VARIANCE_FLOOR)
        total = (total - total.mean(axis=1, keepdims=True)) / deviation * weights
    total += given[f"{gate}_bias"]
    return total


class LstmCell(Cell):
    states = tuple(state.name for state in STATES)

    def aliases(self) -> dict[str | int, str]:
        return super().aliases() | unprojected(self, self.sides)

    def android_faults(self) -> Iterator[Violation]:
        """With the activation NONE, Android's CPU reads stale memory, and its results are wrong."""
        if self.activation is Nonlinearity.NONE:
            has_next_step = isinstance(self, Unidirectional)
            yield WrongResults(
                "with the activation NONE, Android's CPU reads stale memory in place of the "
                "cell state, so its results differ from these",
                rule="no_activation",
                sound=() if has_next_step else ("cell_state_out",),
            )

    def step(self, given: Tensors) -> Sequence[Array]:
        cell = given["cell_state"]
        kept = sigmoid(_gate_input(given, "forget", cell))
        is_coupled = "input_to_input" not in given
        admitted = 1 - kept if is_coupled else sigmoid(_gate_input(given, "input", cell))
        candidate = self.activate(_gate_input(given, "cell", cell))
        cell = _clipped(kept * cell + admitted * candidate, self.cell_clip)
        output = sigmoid(_gate_input(given, "output", cell)) * self.activate(cell)
        if "projection" in given:
            output = output @ given["projection"].T + given.get("projection_bias", 0)
            output = _clipped(output, self.projection_clip)
        return output, cell


@operation("LSTM", code=16)
class Lstm(LstmCell):
    """One step of a long short-term memory, with optional peepholes, projection and layer norm.

    A clip of 0 is no clip. y is the same as output_state_out. NNAPI leaves the contents of
    scratch open; here it is zeros, [batch, 4 × units], or 3 × units without an input gate.
    """

    inputs = (
        *tensors([ONE_STEP, *WEIGHTS, *STATES]),
        *PARAMETERS,
        Tail(*tensors(NORMS), since=FL3),
    )
    outputs = tuple(
        Tensor(name, "T") for name in ("scratch", "output_state_out", "cell_state_out", "y")
    )
    open_results = {"scratch": "NNAPI leaves the contents of scratch open"}
    types = {FL1: [F32], FL3: [F16]}
    layouts = layouts_of(ONE_STEP, *WEIGHTS, *STATES, *NORMS)
    rules = (shapes_fit(layouts), *gate_rules(), _bias_needs_projection())

    def shape(self) -> list[Shape]:
        batch, units = cell = self.extents.dims("batch", "units")
        output = batch, self.output_state.extent(1)
        scratch = {True: 4 * units, False: 3 * units, None: None}[self.has("input_to_input")]
        return [(batch, scratch), output, cell, output]

    def compute(self, given: Tensors) -> Sequence[Array]:
        output, cell = self.step(given)
        return np.zeros(self.scratch.dims, np.float32), output, cell, output


@operation("UNIDIRECTIONAL_SEQUENCE_LSTM", code=92)
class UnidirectionalSequenceLstm(LstmCell, Unidirectional):
    """LSTM over each step of a sequence. With time_major, time comes before batch in x and y."""

    inputs = (*tensors([SEQUENCE, *WEIGHTS, *STATES]), *PARAMETERS, TIME_MAJOR, *tensors(NORMS))
    outputs = sequence_outputs(STATES)
    layouts = layouts_of(SEQUENCE, *WEIGHTS, *STATES, *NORMS)
    rules = (shapes_fit(layouts), *gate_rules())


@operation("BIDIRECTIONAL_SEQUENCE_LSTM", code=42)
class BidirectionalSequenceLstm(LstmCell, Bidirectional):
    """One LSTM forward over a sequence, and another backward.

    Both weigh aux beside x; if aux has no weights, the backward one reads it instead of x.
    With time_major, time comes before batch in x, aux, y and bw_y.
    """

    leading = (
        SEQUENCE,
        *on_both_sides(*WEIGHTS),
        *on_both_sides(*STATES),
        AUX_SEQUENCE,
        *on_both_sides(*AUX_WEIGHTS),
    )
    norms = on_both_sides(*NORMS)
    inputs = (*tensors(leading), *PARAMETERS, MERGE_OUTPUTS, TIME_MAJOR, *tensors(norms))
    outputs = sequence_outputs(STATES, bidirectional=True)
    layouts = layouts_of(*leading, *norms)
    aux_weights = "aux_to_forget"
    rules = (
        shapes_fit(layouts),
        *gate_rules(SIDES),
        _bias_needs_projection(SIDES),
        presence(
            "aux_weights",
            "The aux_to weights are given for every gate that there is, or for none.",
            [*for_every_gate(AUX_WEIGHTS), Dependency(("aux_to_input",), "input_to_input")],
            SIDES,
        ),
        aux_weights_paired(aux_weights),
    )

    def android_faults(self) -> Iterator[Violation]:
        """Android's CPU fails on aux_to weights in a cell that has no input gate."""
        has_gates = all(self.likely_has(f"{side}input_to_input") for side in SIDES)
        if self.likely_has("fw_aux_to_forget") and not has_gates:
            yield Violation(
                "Android's CPU fails on auxiliary weights in a cell that has no input gate",
                "give an input gate whose weights and bias are the forget gate's, negated",
                "aux_without_input_gate",
            )
        yield from super().android_faults()

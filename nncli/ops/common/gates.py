"""The tensors of an LSTM cell, in NNAPI's order, and which of them go together."""

from collections.abc import Sequence

from nncli.ops.common.extents import ExtentNames
from nncli.ops.common.recurrence import CellInput, Dependency, Recurrent, all_or_none, presence
from nncli.ops.declaration import Rule

GATES = ("input", "forget", "cell", "output")


def _per_gate(pattern: str, layout: ExtentNames, optional: bool = False) -> list[CellInput]:
    return [CellInput(pattern.format(gate), layout, optional or gate == "input") for gate in GATES]


INPUT_WEIGHTS = _per_gate("input_to_{}", ("units", "inputs"))
RECURRENT_WEIGHTS = _per_gate("recurrent_to_{}", ("units", "outputs"))
PEEPHOLES = [
    CellInput(f"cell_to_{gate}", ("units",), True) for gate in ("input", "forget", "output")
]
BIASES = _per_gate("{}_bias", ("units",))
PROJECTION = CellInput("projection", ("outputs", "units"), optional=True)
PROJECTION_BIAS = CellInput("projection_bias", ("outputs",), optional=True)
WEIGHTS = [*INPUT_WEIGHTS, *RECURRENT_WEIGHTS, *PEEPHOLES, *BIASES, PROJECTION, PROJECTION_BIAS]
OUTPUT_STATE = CellInput("output_state", ("batch", "outputs"))
CELL_STATE = CellInput("cell_state", ("batch", "units"))
STATES = [OUTPUT_STATE, CELL_STATE]
NORMS = _per_gate("{}_norm", ("units",), optional=True)
AUX_WEIGHTS = _per_gate("aux_to_{}", ("units", "aux inputs"), optional=True)


def for_every_gate(parts: Sequence[CellInput]) -> list[Dependency]:
    """Requires these inputs for all gates or for none.

    The input gate's is left out if that gate is.
    """
    first, *others = (part.name for part in parts)
    return [
        *all_or_none(*others),
        Dependency((first,), others[0]),
        Dependency((others[0], "input_to_input"), first),
    ]


def gate_rules(sides: Sequence[str] = ("",)) -> tuple[Rule, ...]:
    return (
        presence(
            "input_gate",
            "input_to_input, recurrent_to_input and input_bias are given together. "
            "Without them there is no input_norm, and the input gate is 1 − the forget gate.",
            [
                *all_or_none("input_to_input", "recurrent_to_input", "input_bias"),
                Dependency(("input_norm",), "input_to_input"),
            ],
            sides,
        ),
        presence(
            "peepholes",
            "The cell_to weights are given for every gate that takes them, or for none.",
            for_every_gate(PEEPHOLES),
            sides,
        ),
        presence(
            "layer_norm",
            "The norm weights are given for every gate or for none.",
            for_every_gate(NORMS),
            sides,
        ),
    )


def unprojected(op: Recurrent, sides: Sequence[str] = ("",)) -> dict[str | int, str]:
    """A cell with no projection has an output for each unit."""
    bare = (side for side in sides if op.has(f"{side}projection") is False)
    return {f"{side}outputs": f"{side}units" for side in bare}

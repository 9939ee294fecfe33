"""Recurrent operations, whose declarations name the extents of their many tensors."""

from collections.abc import Collection, Mapping

from nncli.checking.fuzzing.draft import OperationDraft
from nncli.checking.fuzzing.generators.table import Generates
from nncli.checking.fuzzing.generators.weighted import gain_of_one
from nncli.checking.fuzzing.values import ANY, Domain, Quantization
from nncli.model import Dims, to_float32
from nncli.ops.arguments import I32
from nncli.ops.common.extents import Fitted
from nncli.ops.common.gates import GATES
from nncli.ops.common.recurrence import SIDES
from nncli.ops.families.quantized_lstm import GATE_FRACTION_BITS

generates = Generates()

MOST_UNITS = 40
FEWEST_NORMALIZED_UNITS = 4  # the variance of fewer is often near zero
LONGEST_SEQUENCE = 6
UNIT = Domain(most=1)
CELL_SCALE = 2.0**-11


def _layouts(d: OperationDraft) -> dict[str, tuple[str, ...]]:
    declaration = d.step.kind.declaration
    assert issubclass(declaration, Fitted)
    layouts = declaration.layouts.items()
    return {name: tuple(map(str, layout)) for name, layout in layouts if d.has(name)}


def _absent_parts(d: OperationDraft) -> set[str]:
    """The optional tensors that are left out. They come and go in groups."""
    words = {
        "cell_to_": not d.choices.chance("peepholes", 0.4),
        "_norm": not d.choices.chance("layer_norm", 0.3),
        "projection": not d.choices.chance("projection", 0.4),
        "projection_bias": not d.choices.chance("projection_bias", 0.5),
        "aux": not d.choices.chance("aux", 0.4),
    }
    if d.choices.chance("coupled", 0.3):
        words |= dict.fromkeys(("_to_input", "input_bias", "input_norm"), True)
    optional = [argument.name for argument in d.form.arguments if argument.optional]
    return {name for name in optional if any(words[word] for word in words if word in name)}


def _add_parts(
    d: OperationDraft,
    extents: Mapping[str, int],
    absent: Collection[str] = (),
    quantizations: Mapping[str, Quantization] | None = None,
) -> None:
    for name, layout in _layouts(d).items():
        if name in absent or name in d.samples:
            continue
        dims: Dims = tuple(extents[entry] for entry in layout)
        quantization = (quantizations or {}).get(name)
        if layout[0] == "batch":
            if name == "aux" and d.parameter("time_major"):
                dims = (dims[1], dims[0], dims[2])
            d.input(name, dims, UNIT, quantization)
        else:
            d.weights(name, dims, gain_of_one(2 * dims[1]) if dims[1:] else UNIT, quantization)


def _cell_extents(d: OperationDraft, x: Dims, absent: Collection[str]) -> dict[str, int]:
    *leading, inputs = x
    batch, time = [*leading, 1][:2]
    if d.parameter("time_major"):
        batch, time = time, batch
    extents = {"batch": batch, "time": time, "inputs": inputs}
    extents |= {"bw_inputs": inputs, "aux inputs": inputs}
    for side in SIDES if d.has("merge_outputs") else [""]:
        units = d.choices.extent(f"{side}units", MOST_UNITS)
        if d.has(f"{side}cell_norm") and f"{side}cell_norm" not in absent:
            units = max(units, FEWEST_NORMALIZED_UNITS)
        is_projected = d.has(f"{side}projection") and f"{side}projection" not in absent
        outputs = d.choices.extent(f"{side}outputs", MOST_UNITS) if is_projected else units
        extents |= {f"{side}units": units, f"{side}outputs": outputs}
    return extents


@generates("RNN", "LSTM")
def one_step(d: OperationDraft) -> None:
    absent = _absent_parts(d)
    _add_parts(d, _cell_extents(d, d.subject(), absent), absent)
    _set_clips(d)


@generates(
    *("UNIDIRECTIONAL_SEQUENCE_RNN", "UNIDIRECTIONAL_SEQUENCE_LSTM"),
    *("BIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_LSTM"),
    "SEQUENCE_GRU",
)
def sequence(d: OperationDraft) -> None:
    x = _new_sequence(d)
    absent = _absent_parts(d)
    _add_parts(d, _cell_extents(d, x, absent), absent)
    _set_clips(d)
    has_bw_y = d.has("merge_outputs") and not d.parameter("merge_outputs")
    forms = [
        form
        for form in d.signature.output_forms
        if any(argument.name == "bw_y" for argument in form.arguments) == has_bw_y
    ]
    d.result_count = d.choices.pick("results", forms).least


def _new_sequence(d: OperationDraft, domain: Domain = ANY) -> Dims:
    # Errors grow with every step, so the sequence is a short one of its own.
    time, batch = (
        d.choices.integer("time", 1, LONGEST_SEQUENCE, plain=2),
        d.choices.extent("batch", 5),
    )
    leading = (time, batch) if d.parameter("time_major") else (batch, time)
    return d.input("x", (*leading, d.choices.extent("inputs", MOST_UNITS)), domain).value.shape


def _set_clips(d: OperationDraft) -> None:
    for name in ("cell_clip", "projection_clip", "clip"):
        if d.has(name):
            d.real(name, 0.25, 2)


@generates("SVDF")
def svdf(d: OperationDraft) -> None:
    batch, inputs = d.subject()
    units, memory = d.choices.extent("units", MOST_UNITS), d.choices.extent("memory", 10)
    filters = units * d.parameter("rank")
    extents = {"batch": batch, "inputs": inputs, "units": units, "memory": memory}
    extents |= {"filters": filters, "filters × memory": filters * memory}
    _add_parts(d, extents, ["bias"] if d.choices.chance("unbiased", 0.3) else [])


def _new_x(d: OperationDraft, quantization: Quantization | None) -> Dims:
    dims = d.choices.extent("batch", 5), d.choices.extent("inputs", MOST_UNITS)
    return d.input("x", dims, UNIT, quantization).value.shape


@generates("QUANTIZED_16BIT_LSTM")
def quantized_16bit_lstm(d: OperationDraft) -> None:
    values, weights = (1 / 128, 128), (to_float32(1 / 300), 120)
    extents = _cell_extents(d, _new_x(d, values), absent=())
    quantizations = {
        name: (weights[0] / 128, 0) if d.type_of(name) is I32 else weights for name in _layouts(d)
    }
    quantizations |= {"output_state": values, "cell_state": (CELL_SCALE, 0)}
    _add_parts(d, extents, (), quantizations)


@generates("QUANTIZED_LSTM", "QUANTIZED_SEQUENCE_LSTM")
def quantized_lstm(d: OperationDraft) -> None:
    absent = _absent_parts(d)
    x = _new_sequence(d, UNIT) if d.has("time_major") else _new_x(d, None)
    extents = _cell_extents(d, x, absent)
    state = (1 / 128, 0)
    _add_parts(d, extents, absent, {"output_state": state, "cell_state": (CELL_SCALE / 8, 0)})
    d.set(**{f"{gate}_intermediate_scale": 2.0**-GATE_FRACTION_BITS for gate in GATES})
    d.set(hidden_scale=state[0], hidden_zero_point=0, cell_clip=0.0, projection_clip=0.0)
    if d.has("time_major"):  # these are where TFLite's arithmetic differs from Android's
        d.set(hidden_zero_point=d.choices.pick("hidden_zero_point", [0, 5, -20]))
        _set_clips(d)
    d.fixed = dict.fromkeys(("output_state_out", "y"), state)
    d.fixed["cell_state_out"] = d.samples["cell_state"].quantization

"""Recurrent layers. NNAPI passes their state in and out; TFLite keeps it in variables."""

from typing import Any

import numpy as np

from nncli.convert.importing import require
from nncli.convert.tflite.exporter.emitter import Emitter, exports, shaped
from nncli.convert.tflite.exporter.lowerings.batches import for_each_of_batch, has_open_batch
from nncli.convert.tflite.exporter.subgraph import TensorRef
from nncli.convert.tflite.format.counterparts import (
    BASIC_LSTM_GATES,
    LSTM_GATE_SCALE,
    PROJECTED_PEEPHOLES,
    RECURRENT,
    is_state,
    recurrent_inputs,
)
from nncli.convert.tflite.format.schema import generated
from nncli.model import Operand, tensor
from nncli.ops import Op, Value
from nncli.ops.arguments import Q8_SIGNED, Q16_SYMM
from nncli.ops.common.gates import GATES
from nncli.ops.common.recurrence import BACKWARD, SIDES
from nncli.rewrite.rule import require_known

Inputs = dict[str, TensorRef | None]  # by NNAPI's name for each
# The weights for a bidirectional layer's second input, by the name of those for its first.
AUX_WEIGHTS = {"weights": "aux_weights", **{f"input_to_{g}": f"aux_to_{g}" for g in GATES}}


def _variable(emitter: Emitter, state: Value) -> TensorRef:
    """A variable that starts each run with the value of `state`."""
    given = emitter.read(state)
    require_known(given.operand.dims, f"the shape of {state.name}")
    if emitter.op.name == "SVDF":
        given = _shifted(emitter, given, later=True)
    variable = emitter.emit("CAST", given)
    emitter.builder.table(variable).isVariable = True
    return variable


def _shifted(emitter: Emitter, state: TensorRef, *, later: bool) -> TensorRef:
    """Shifts an SVDF's memory by a step: NNAPI ages it after each step, and TFLite before."""
    if state.operand.data is not None and not state.operand.value().any():
        return state
    filters, memory = emitter.op.weights_time.dims
    rows = emitter.op.x.extent(0) * filters
    widths = emitter.constant([[0, 0], [1, 0] if later else [0, 1]])
    by_filter = emitter.reshape(state, (rows, memory))
    longer = emitter.emit("PAD", by_filter, widths, like=shaped(state.operand, (rows, memory + 1)))
    corner, size = emitter.constant([0, 0 if later else 1]), emitter.constant([rows, memory])
    moved = emitter.emit("SLICE", longer, corner, size, like=by_filter.operand)
    return emitter.reshape(moved, state.operand.dims or ())


def _width(op: Op, side: str) -> int:
    """The size of one direction's output, which is also that of its first state."""
    return int(getattr(op, side + op.states[0]).extent(1))


def _both_ways(emitter: Emitter, op: Op, inputs: Inputs, fields: dict[str, Any]) -> list[TensorRef]:
    """Merges the results itself, as LiteRT's merging misplaces the state of a batch-major LSTM."""
    if op.merge_outputs:
        ys = [
            shaped(emitter.result(), (*(op.x.shape or ())[:2], _width(op, side))) for side in SIDES
        ]
    else:
        ys = [emitter.result(op.y), emitter.result(op.bw_y)]
    if _fits_one_operator(op):
        fields = fields | {"mergeOutputs": False}
        refs = emitter.emit_many(op.name, list(inputs.values()), ys, **fields)
    else:
        refs = [_one_way(emitter, op, inputs, side, y) for side, y in zip(SIDES, ys, strict=True)]
    if op.merge_outputs:
        return [emitter.emit("CONCATENATION", *refs, like=emitter.result(), axis=2)]
    return refs


def _fits_one_operator(op: Op) -> bool:
    """TFLite's bidirectional layers need both cells of one shape, and normalize neither."""
    forward, backward = (
        {v.name.removeprefix(side): v.shape for v in op.tensors if v and v.name.startswith(side)}
        for side in SIDES
    )
    return forward == backward and "forget_norm" not in forward


def _one_way(emitter: Emitter, op: Op, inputs: Inputs, side: str, y: Operand) -> TensorRef:
    """One direction of a bidirectional layer, as a layer of its own."""

    def joined(first: TensorRef, second: TensorRef) -> TensorRef:
        (*rest, a), (*_, b) = first.operand.shape or (None,), second.operand.shape or (None,)
        like = shaped(first.operand, (*rest, a and b and a + b))
        return emitter.emit("CONCATENATION", first, second, like=like, axis=-1)

    def in_order(sequence: TensorRef) -> TensorRef:
        if side != BACKWARD:
            return sequence
        return emitter.emit("REVERSE_V2", sequence, emitter.constant([0 if op.time_major else 1]))

    builtin = op.name.replace("BI", "UNI", 1)
    own: list[TensorRef | None] = []
    for name in recurrent_inputs(builtin)[1:]:
        given = inputs.get(side + name) or emitter.optional(getattr(op, side + name))
        for_aux = name in AUX_WEIGHTS and inputs[side + AUX_WEIGHTS[name]]
        own.append(joined(given, for_aux) if given and for_aux else given)
    x, aux = inputs["x"], inputs["aux"]
    assert x is not None
    if aux and inputs[side + op.aux_weights]:
        x = joined(x, aux)
    elif aux and side == BACKWARD:
        x = aux
    return in_order(emitter.emit(builtin, in_order(x), *own, like=y, **emitter.fields(builtin)))


def _run(emitter: Emitter, op: Op, builtin: str, **fields: Any) -> list[TensorRef | None]:
    inputs: Inputs = {}
    for name in recurrent_inputs(builtin):
        value = getattr(op, name)
        inputs[name] = _variable(emitter, value) if is_state(name) else emitter.optional(value)
    for projection in (ref for name, ref in inputs.items() if name.endswith("projection")):
        outputs, units = (projection and projection.operand.dims) or (0, 0)
        require(  # it would overrun a buffer
            outputs <= units, f"LiteRT cannot project {units} units to more outputs, {outputs}"
        )

    if builtin.startswith("BIDIRECTIONAL"):
        refs = _both_ways(emitter, op, inputs, fields)
    else:
        refs = emitter.emit_many(builtin, list(inputs.values()), [emitter.result()], **fields)

    results = dict(zip(("y", "bw_y"), refs, strict=False))
    for value in filter(emitter.is_used, op.results):
        if value.name == "scratch":
            results[value.name] = emitter.emit("CAST", emitter.constant(np.zeros(value.dims)))
        elif variable := inputs.get(value.name.removesuffix("_out")):
            final = emitter.emit("CAST", variable)
            results[value.name] = (
                _shifted(emitter, final, later=False) if op.name == "SVDF" else final
            )
    return [results.get(value.name) for value in op.results]


@exports(*RECURRENT)
def recurrent(emitter: Emitter, op: Op) -> list[TensorRef | None]:
    require(op.activation.name != "SIGMOID", "TFLite's recurrent layers have no SIGMOID activation")
    require(op.activation or "LSTM" not in op.name, "LiteRT's LSTM cannot do without an activation")
    if has_open_batch(op):
        return for_each_of_batch(emitter, op)
    return _run(emitter, op, op.name, **emitter.fields())


@exports("QUANTIZED_LSTM")
def quantized_lstm(emitter: Emitter, op: Op) -> list[TensorRef | None]:
    require(op.forget_norm, "without layer normalization only TFLite adds the biases")
    require(not op.projection_clip, "TFLite measures projection_clip in other units")
    require(
        op.projection or op.hidden_zero_point == 0,
        "without a projection, TFLite adds hidden_zero_point and NNAPI subtracts it",
    )
    return _run_int8_lstm(emitter, op, "LSTM")


@exports("QUANTIZED_SEQUENCE_LSTM")
def quantized_sequence_lstm(emitter: Emitter, op: Op) -> list[TensorRef | None]:
    require(
        op.forget_norm or all(scale == LSTM_GATE_SCALE for scale in _gate_scales(op)),
        "without layer normalization, TFLite needs intermediate scales of 2^-12",
    )
    return _run_int8_lstm(emitter, op, "UNIDIRECTIONAL_SEQUENCE_LSTM", timeMajor=op.time_major)


def _gate_scales(op: Op) -> list[float]:
    return [getattr(op, f"{gate}_intermediate_scale") or LSTM_GATE_SCALE for gate in GATES]


def _run_int8_lstm(emitter: Emitter, op: Op, builtin: str, **fields: Any) -> list[TensorRef | None]:
    is_narrowed = op.output_state.extent(1) != op.cell_state.extent(1)
    require(not (op.cell_to_forget and is_narrowed), PROJECTED_PEEPHOLES)
    fixed = (v for v in op.tensors if v and v is not op.x and not is_state(v.name))
    for value in fixed:  # LiteRT reads them while it prepares, and crashes if it cannot
        require(value.constant is not None, f"{value.name} is not a constant, as TFLite needs")
    first = len(emitter.builder.subgraph.operators)
    fields |= {"cellClip": op.cell_clip or 0.0, "projClip": op.projection_clip or 0.0}
    tanh = generated.ActivationFunctionType.TANH
    results = _run(emitter, op, builtin, fusedActivationFunction=tanh, **fields)

    described = [tensor(Q16_SYMM, scale=scale) for scale in _gate_scales(op)]
    described.append(tensor(Q8_SIGNED, scale=op.hidden_scale, zero_point=op.hidden_zero_point))
    (operator,) = (o for o in emitter.builder.subgraph.operators[first:] if o.builtinOptions)
    operator.intermediates = [emitter.builder.new(operand).index for operand in described]
    return results


@exports("QUANTIZED_16BIT_LSTM")
def basic_lstm(emitter: Emitter, op: Op) -> list[TensorRef]:
    """TFLite's basic kernel, whose gates share one matrix."""

    def joined(pattern: str) -> TensorRef:
        parts = [emitter.read(getattr(op, pattern.format(gate))) for gate in BASIC_LSTM_GATES]
        first, *rest = parts[0].operand.dims or (0,)
        like = shaped(parts[0].operand, (len(parts) * first, *rest))
        return emitter.emit("CONCATENATION", *parts, like=like, axis=0)

    (batch, inputs), units = op.x.dims, op.cell_state.extent(1)
    # Android joins them in this order, although x comes first in what they multiply.
    x, left, right = emitter.read(op.x), joined("recurrent_to_{}"), joined("input_to_{}")
    like = shaped(left.operand, (4 * units, inputs + units))
    weights = emitter.emit("CONCATENATION", left, right, like=like, axis=1)
    output_state, cell_state = (
        _variable(emitter, op.output_state),
        _variable(emitter, op.cell_state),
    )
    y, cell, *_ = emitter.emit_many(
        "LSTM",
        [x, output_state, weights, joined("{}_bias"), cell_state],
        [
            emitter.result(op.y),
            emitter.result(op.cell_state_out),
            shaped(x.operand, (batch, inputs + units)),
            tensor(Q16_SYMM, (batch, 4 * units), LSTM_GATE_SCALE),
        ],
        kernelType=generated.LSTMKernelType.BASIC,
        fusedActivationFunction=generated.ActivationFunctionType.TANH,
    )
    return [cell, y]

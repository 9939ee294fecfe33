"""Recurrent layers. TFLite keeps their state in variables; NNAPI passes it in and out."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nncli.convert.importing import as_result, require
from nncli.convert.tflite.format import tensors
from nncli.convert.tflite.format.counterparts import (
    BASIC_LSTM_GATES,
    LSTM_GATE_SCALE,
    PROJECTED_PEEPHOLES,
    RECURRENT,
    is_state,
    recurrent_inputs,
)
from nncli.convert.tflite.format.schema import generated
from nncli.convert.tflite.importer.node import Node, Results, imports
from nncli.graph import Ref
from nncli.model import ExtensionCode, Operand, tensor
from nncli.ops import STANDARD, extra
from nncli.ops.arguments import F32, Q8, Q8_SIGNED, Q8_SYMM
from nncli.ops.common.gates import GATES

INT8_LSTMS = ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")


@imports(*RECURRENT)
def recurrent(node: Node) -> Results:
    options, x = node.options, node.tensor(0)
    if node.builtin == "LSTM" and options.kernelType == generated.LSTMKernelType.BASIC:
        return _basic_lstm(node)
    require(
        not getattr(options, "diagonalRecurrentTensors", False),
        "its recurrent weights are diagonal, and NNAPI takes whole matrices",
    )
    positions = {name: i for i, name in enumerate(recurrent_inputs(node.builtin)) if node.has(i)}
    states = {name: position for name, position in positions.items() if is_state(name)}
    needed = filter(is_state, recurrent_inputs(node.builtin))
    require(states.keys() == set(needed), "one of its state tensors is missing")
    # LiteRT would overrun a buffer in a projection to more outputs than units.
    projections = (node.shape(at) for name, at in positions.items() if name.endswith("projection"))
    node.keeps_original = all((s[0] or 0) <= (s[-1] or 0) for s in projections if s)
    if x.operand.type is Q8_SIGNED:
        require(node.builtin in INT8_LSTMS, f"NNAPI has no int8 {node.builtin}")
        return _quantized_lstm(node, positions, states)
    if node.builtin == "SVDF":
        require(
            node.scope.state_is_private(node.index(states["state"])),
            "other operators use its state, which NNAPI keeps one step further on",
        )
        node.keeps_original = not node.scope.state_is_read_again(node.index(states["state"]))
    inputs = {name: node.weights(position, x.operand.type) for name, position in positions.items()}
    return _add(node, node.builtin, inputs | node.parameters(), states)


def _add(
    node: Node,
    type: str | ExtensionCode,
    arguments: Mapping[str, Any],
    states: Mapping[str, int],
    y: Operand | None = None,
) -> list[Ref]:
    """Adds the form with the fewest outputs that gives all that is read later."""
    outputs = {"y": y or node.result()}
    if "merge_outputs" in arguments and not arguments["merge_outputs"]:
        outputs["bw_y"] = node.result(1)
    visible = list(outputs)
    wanted = set(outputs)
    for name, position in states.items():
        outputs[f"{name}_out"] = as_result(arguments[name].operand, "")
        if node.scope.state_is_read_again(node.index(position)):
            wanted.add(f"{name}_out")

    forms = STANDARD.declaration(type).signature.output_forms
    named = ([argument.name for argument in form.arguments] for form in forms)
    fitting = (n for n in named if wanted <= set(n) and ("bw_y" in n) == ("bw_y" in wanted))
    names = min(fitting, key=len)
    described = [outputs.get(name, tensor(outputs["y"].type)) for name in names]
    refs = node.add_many(type, outputs=described, **arguments)
    results = dict(zip(names, refs, strict=True))
    for name, position in states.items():
        if f"{name}_out" in wanted and node.table(position).isVariable:
            node.new_state[node.index(position)] = results[f"{name}_out"]
    return [results[name] for name in visible]


def _quantized_lstm(node: Node, positions: Mapping[str, int], states: Mapping[str, int]) -> Results:
    """The kernel with 8-bit weights and values and 16-bit gates. Its activation is always tanh."""
    arguments = _quantized_lstm_arguments(node, positions, states)
    is_sequence = node.builtin != "LSTM"
    reason = f"NNAPI has no int8 {node.builtin}" if is_sequence else _unlike_android(arguments)
    if reason is None:
        return _add(node, "QUANTIZED_LSTM", arguments, states)
    require(node.extra_reason, reason)
    arguments |= {"reason": reason, "time_major": node.options.timeMajor if is_sequence else True}
    if is_sequence:
        return _add(node, extra.QUANTIZED_SEQUENCE_LSTM, arguments, states)
    arguments["x"] = node.reshape(arguments["x"], [1, *node.extents(arguments["x"])])
    y = tensors.unshaped(node.result())
    (sequence,) = _add(node, extra.QUANTIZED_SEQUENCE_LSTM, arguments, states, y)
    return node.reshape(sequence, node.shape(states["output_state"]), node.result())


def _quantized_lstm_arguments(
    node: Node, positions: Mapping[str, int], states: Mapping[str, int]
) -> dict[str, Any]:
    options, intermediates = node.options, node.operator.intermediates
    require(len(intermediates) == len(GATES) + 1, "it is not the int8 kernel with 16-bit gates")
    require(
        "cell_to_forget" not in positions
        or len({node.extent(i, -1) for i in states.values()}) == 1,
        PROJECTED_PEEPHOLES,
    )
    arguments: dict[str, Any] = {"cell_clip": options.cellClip, "projection_clip": options.projClip}
    for name, position in positions.items():
        ref = node.tensor(position)
        is_weights = ref.operand.type is Q8_SIGNED and name not in ("x", *states)
        require(not is_weights or ref.operand.data is not None, f"{name} is not a constant")
        arguments[name] = replace(ref.operand, type=Q8_SYMM) if is_weights else ref
    *gates, hidden = (tensors.describe(node.scope.subgraph.tensors[i], None) for i in intermediates)
    for gate, operand in zip(GATES, gates, strict=True):
        scale = operand.scale if "forget_norm" in positions else LSTM_GATE_SCALE
        arguments[f"{gate}_intermediate_scale"] = scale
    return arguments | {"hidden_scale": hidden.scale, "hidden_zero_point": hidden.zero_point}


def _unlike_android(arguments: Mapping[str, Any]) -> str | None:
    """Why QUANTIZED_LSTM would not give TFLite's result with these arguments, if it would not."""
    if "forget_norm" not in arguments:
        return "QUANTIZED_LSTM ignores biases unless it normalizes layers"
    if "cell_to_forget" in arguments:
        return "Android's CPU computes the peepholes of QUANTIZED_LSTM wrongly"
    if arguments["projection_clip"]:
        return "QUANTIZED_LSTM measures projection_clip in other units"
    if arguments["hidden_zero_point"] and "projection" not in arguments:
        return "QUANTIZED_LSTM subtracts the hidden zero point, and TFLite adds it"
    return None


def _basic_lstm(node: Node) -> Results:
    """The kernel whose gates share one matrix, [4 × units, inputs + units]."""
    x, output_state, weights, biases, cell_state = node.tensors(5)
    arguments: dict[str, Any] = {"x": x, "output_state": output_state, "cell_state": cell_state}
    # QUANTIZED_16BIT_LSTM joins its two matrices the other way round, as it does on Android.
    is_quantized = x.operand.type is Q8
    left, right = ("recurrent", "input") if is_quantized else ("input", "recurrent")
    cut = node.extent(1 if is_quantized else 0, 1)
    (rows, _), (bias_rows,) = node.dims(2, rank=2), node.dims(3, rank=1)
    require(rows == bias_rows and rows % len(GATES) == 0, "its weights do not divide into gates")
    parts = (np.split(node.constant(position), len(GATES)) for position in (2, 3))
    for gate, matrix, bias in zip(BASIC_LSTM_GATES, *parts, strict=True):
        arguments[f"{left}_to_{gate}"] = weights.operand.holding(matrix[:, :cut])
        arguments[f"{right}_to_{gate}"] = weights.operand.holding(matrix[:, cut:])
        arguments[f"{gate}_bias"] = biases.operand.holding(bias)

    y, cell = node.result(0), node.result(1)
    outputs: list[Operand] = [cell, y]
    type = "QUANTIZED_16BIT_LSTM"
    if not is_quantized:
        type, outputs = "LSTM", [tensor(F32), tensor(F32), cell, y]
        arguments["activation"] = "TANH"
    *_, new_cell, new_y = node.add_many(type, outputs=outputs, **arguments)
    for position, ref in ((1, new_y), (4, new_cell)):
        if node.table(position).isVariable:
            node.new_state[node.index(position)] = ref
    return new_y, new_cell

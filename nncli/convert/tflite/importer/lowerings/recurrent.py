"""Recurrent layers. TFLite keeps their state in variables; NNAPI passes it in and out."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nncli.convert.importing import as_result, require
from nncli.convert.tflite.format import tensors
from nncli.convert.tflite.format.counterparts import (
    BASIC_LSTM_GATES,
    RECURRENT,
    is_state,
    recurrent_inputs,
)
from nncli.convert.tflite.format.schema import generated
from nncli.convert.tflite.importer.node import Node, Results, imports
from nncli.model import Operand, tensor
from nncli.ops import STANDARD
from nncli.ops.arguments import F32, Q8, Q8_SIGNED, Q8_SYMM
from nncli.ops.common.gates import GATES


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
    if x.operand.type is Q8_SIGNED:
        require(node.builtin == "LSTM", f"NNAPI has no int8 {node.builtin}")
        return _quantized_lstm(node, positions, states)
    if node.builtin == "SVDF":
        require(
            node.scope.state_is_private(node.index(states["state"])),
            "other operators use its state, which NNAPI keeps one step further on",
        )
    inputs = {name: node.weights(position, x.operand.type) for name, position in positions.items()}
    return _add(node, node.builtin, inputs | node.parameters(), states)


def _add(node: Node, type: str, arguments: Mapping[str, Any], states: Mapping[str, int]) -> Results:
    """Adds the form with the fewest outputs that gives all that is read later."""
    outputs = {"y": node.result()}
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
    refs = node.builder.add_many(type, outputs=described, name=node.name, **arguments)
    results = dict(zip(names, refs, strict=True))
    for name, position in states.items():
        if f"{name}_out" in wanted and node.table(position).isVariable:
            node.new_state[node.index(position)] = results[f"{name}_out"]
    return [results[name] for name in visible]


def _quantized_lstm(node: Node, positions: Mapping[str, int], states: Mapping[str, int]) -> Results:
    options = node.options
    require("forget_norm" in positions, "QUANTIZED_LSTM ignores biases unless it normalizes layers")
    require("cell_to_forget" not in positions, "QUANTIZED_LSTM computes peepholes differently")
    require(not options.projClip, "QUANTIZED_LSTM measures projection_clip in other units")
    require(len(node.operator.intermediates) == len(GATES) + 1, "it is not the 8×8→16 kernel")

    arguments: dict[str, Any] = {"cell_clip": options.cellClip}
    for name, position in positions.items():
        ref = node.tensor(position)
        is_weights = ref.operand.type is Q8_SIGNED and name not in ("x", *states)
        require(not is_weights or ref.operand.data is not None, f"{name} is not a constant")
        arguments[name] = replace(ref.operand, type=Q8_SYMM) if is_weights else ref
    tables = (node.scope.subgraph.tensors[index] for index in node.operator.intermediates)
    *gates, hidden = (tensors.describe(table, None) for table in tables)
    for gate, operand in zip(GATES, gates, strict=True):
        arguments[f"{gate}_intermediate_scale"] = operand.scale
    # Android subtracts this zero point where TFLite adds it.
    require(hidden.zero_point == 0, "QUANTIZED_LSTM treats the hidden zero point differently")
    arguments |= {"hidden_scale": hidden.scale, "hidden_zero_point": 0}
    return _add(node, "QUANTIZED_LSTM", arguments, states)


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
    *_, new_cell, new_y = node.builder.add_many(type, outputs=outputs, name=node.name, **arguments)
    for position, ref in ((1, new_y), (4, new_cell)):
        if node.table(position).isVariable:
            node.new_state[node.index(position)] = ref
    return new_y, new_cell

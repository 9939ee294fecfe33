"""Recurrent layers, one direction at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nncli.convert.importing import Inexpressible
from nncli.convert.onnx.graph_writer import GraphWriter, require_standard
from nncli.convert.onnx.lowerings.shaping import unsqueezed
from nncli.convert.onnx.registry import lowers
from nncli.convert.onnx.source import Malformed, Node, OnnxValue, constant_of
from nncli.graph import Ref
from nncli.model import Array, Shape, agree, format_shape, tensor

GATES = ("input", "output", "forget", "cell")  # in ONNX's order
ACTIVATIONS = {"Relu": "RELU", "Tanh": "TANH", "Sigmoid": "SIGMOID"}

# From a direction and its weights, recurrent weights and summed bias to the operation's arguments.
Arguments = Callable[[int, Array, Array, Array], dict[str, Any]]


@lowers("LSTM")
def lstm(g: GraphWriter, node: Node) -> None:
    if any(names != ["Sigmoid", "Tanh", "Tanh"] for names in _activations(node, 3)):
        raise Inexpressible(f"its activations are {node.get('activations')}, and not the usual")
    peepholes = node.optional(7)

    def arguments(direction: int, weights: Array, recurrent: Array, bias: Array) -> dict[str, Any]:
        named: dict[str, Any] = {"activation": "TANH"}
        parts = {"input_to_{}": weights, "recurrent_to_{}": recurrent, "{}_bias": bias}
        for pattern, array in parts.items():
            named.update(zip(map(pattern.format, GATES), np.split(array, 4), strict=True))
        if peepholes is not None:
            vectors = np.split(constant_of(peepholes, "P")[direction], 3)
            named.update(zip(map("cell_to_{}".format, GATES), vectors, strict=False))
        return named

    _layer(g, node, "UNIDIRECTIONAL_SEQUENCE_LSTM", ("output_state", "cell_state"), arguments)


@lowers("RNN")
def rnn(g: GraphWriter, node: Node) -> None:
    names = [name for (name,) in _activations(node, 1)] or ["Tanh", "Tanh"]
    if not set(names) <= ACTIVATIONS.keys():
        raise Inexpressible(f"NNAPI has no recurrent layer with the activations {names}")

    def arguments(direction: int, weights: Array, recurrent: Array, bias: Array) -> dict[str, Any]:
        activation = ACTIVATIONS[names[direction % len(names)]]
        return {
            "weights": weights,
            "recurrent_weights": recurrent,
            "bias": bias,
            "activation": activation,
        }

    _layer(g, node, "UNIDIRECTIONAL_SEQUENCE_RNN", ("state",), arguments)


def _activations(node: Node, count: int) -> list[list[str]]:
    names = node.get("activations") or []
    return [names[start : start + count] for start in range(0, len(names), count)]


def _checked_sizes(node: Node) -> tuple[int, int, int]:
    """The directions, the rows of all gates and the units. onnx does not check that they fit."""
    recurrent = node.required(2)
    directions, units = recurrent.extent(0), recurrent.extent(-1)
    rows = units * (len(GATES) if node.op == "LSTM" else 1)
    state = (directions, node.x.extent(1), units)
    wanted: list[Shape] = [(directions, rows, (node.x.shape or ())[-1]), (directions, rows, units)]
    wanted += [(directions, 2 * rows), state[1:2], state, state, (directions, 3 * units)]
    for value, dims in zip(node.inputs[1:], wanted, strict=False):
        if value is not None and not agree(value.shape, dims):
            shapes = format_shape(value.shape), format_shape(dims)
            raise Malformed(f'"{value.name}" is {shapes[0]}, but must be {shapes[1]}')
    return directions, rows, units


def _layer(
    g: GraphWriter, node: Node, type: str, states: tuple[str, ...], arguments: Arguments
) -> None:
    node.ignore("hidden_size")
    if node.get("layout"):
        raise Inexpressible("its batch comes first, even in its states")
    x = node.x
    require_standard(x)
    weights, recurrent = constant_of(node.required(1), "W"), constant_of(node.required(2), "R")
    directions, rows, units = _checked_sizes(node)
    given = node.optional(3)
    biases = np.zeros((directions, 2 * rows), x.dtype) if given is None else constant_of(given, "B")
    if (lengths := node.optional(4)) and (
        constant_of(lengths, "sequence_lens") != x.extent(0)
    ).any():
        raise Inexpressible("its sequences differ in length")
    steps, batch = (x.shape or ())[0], x.extent(1)
    is_reversed = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    backwards = is_reversed.get(node.get("direction"), [])
    if len(backwards) != directions:
        raise Malformed(f"direction is {node.get('direction')}, but R has {directions}")

    # The final states cost a feature level, so they are asked for only if they are read.
    wanted = 1 + len(states) if any(y and y.is_used for y in node.outputs[1:]) else 1
    source = g.ref(x)
    shapes = [(steps, batch, units), *[(batch, units)] * len(states)]
    results = [tensor(source.operand.type, shape, name=g.name) for shape in shapes[:wanted]]
    passes = []
    for direction, flips in enumerate(backwards):
        bias = biases[direction, :rows] + biases[direction, rows:]
        named = arguments(direction, weights[direction], recurrent[direction], bias)
        for position, name in enumerate(states, 5):
            named[name] = _initial(g, node, node.optional(position), direction, (batch, units))
        sequence = _reversed(g, source) if flips else source
        y, *last = g.builder.add_many(
            type, sequence, time_major=True, outputs=results, name=g.name, **named
        )
        passes.append([_reversed(g, y) if flips else y, *last])

    for position, (value, refs) in enumerate(
        zip(node.outputs, zip(*passes, strict=True), strict=False)
    ):
        if value is not None and value.is_used:
            axis = 0 if position else 1
            parts = [unsqueezed(g, ref, [axis]) for ref in refs]
            if len(parts) == 1:
                g.define(value, parts[0])
            else:
                g.emit(value, "CONCATENATION", *parts, axis=axis)


def _initial(
    g: GraphWriter, node: Node, state: OnnxValue | None, direction: int, dims: tuple[int, int]
) -> Ref | Array:
    if state is None:
        return np.zeros(dims, node.x.dtype)
    if state.constant is not None:
        return np.asarray(state.constant[direction])
    begin, end = [direction, 0, 0], [direction + 1, *dims]
    return g.add(
        "STRIDED_SLICE",
        g.ref(state),
        begin=begin,
        end=end,
        strides=[1] * 3,
        shrink_mask=1,
        shape=dims,
    )


def _reversed(g: GraphWriter, sequence: Ref) -> Ref:
    """Reverses with a negative stride, because REVERSE needs feature level 7."""
    zeros, everything = [0] * 3, 0b111
    return g.add(
        "STRIDED_SLICE",
        sequence,
        begin=zeros,
        end=zeros,
        strides=[-1, 1, 1],
        begin_mask=everything,
        end_mask=everything,
        shape=sequence.operand.shape,
    )

"""Recurrent layers, one direction at a time."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from nncli.convert.importing import Inexpressible, require
from nncli.convert.onnx.graph_writer import GraphWriter, require_standard
from nncli.convert.onnx.lowerings.generating import SCALARS
from nncli.convert.onnx.lowerings.shaping import reversed_along, unsqueezed
from nncli.convert.onnx.registry import lowers
from nncli.convert.onnx.source import Malformed, Node, OnnxValue, constant_of
from nncli.convert.onnx.symbols import erased
from nncli.graph import Ref
from nncli.model import Array, Operand, Shape, agree, constant, format_shape, tensor
from nncli.model.extents import is_fixed
from nncli.ops.numerics.quantization import INT32_MAX

GATES = ("input", "output", "forget", "cell")  # in ONNX's order
ACTIVATIONS = {"Relu": "RELU", "Tanh": "TANH", "Sigmoid": "SIGMOID"}

GATE_COUNTS = {"GRU": 3, "LSTM": len(GATES), "RNN": 1}
MOST_UNROLLED_STEPS = 32


class Pass(NamedTuple):
    """One direction of a layer."""

    direction: int
    sequence: Ref  # already reversed, if the direction is backwards
    weights: Array
    recurrent: Array
    biases: list[Array]  # of the weights, and of the recurrent weights
    states: list[Ref | Array]
    results: list[Operand]  # the sequence, and the final states if they are read

    def add(self, g: GraphWriter, type: str, **named: Any) -> Sequence[Ref]:
        return g.builder.add_many(
            type, self.sequence, time_major=True, outputs=self.results, name=g.name, **named
        )


@lowers("LSTM")
def lstm(g: GraphWriter, node: Node) -> None:
    if any(names != ["Sigmoid", "Tanh", "Tanh"] for names in _activations(node, 3)):
        raise Inexpressible(f"its activations are {node.get('activations')}, and not the usual")
    peepholes = node.optional(7)

    def lower(one: Pass) -> Sequence[Ref]:
        named: dict[str, Any] = dict(zip(("output_state", "cell_state"), one.states, strict=True))
        parts = {
            "input_to_{}": one.weights,
            "recurrent_to_{}": one.recurrent,
            "{}_bias": np.add(*one.biases),
        }
        for pattern, array in parts.items():
            named.update(zip(map(pattern.format, GATES), np.split(array, 4), strict=True))
        if peepholes is not None:
            vectors = np.split(constant_of(peepholes, "P")[one.direction], 3)
            named.update(zip(map("cell_to_{}".format, GATES), vectors, strict=False))
        return one.add(g, "UNIDIRECTIONAL_SEQUENCE_LSTM", activation="TANH", **named)

    _layer(g, node, 2, lower)


@lowers("RNN")
def rnn(g: GraphWriter, node: Node) -> None:
    names = [name for (name,) in _activations(node, 1)] or ["Tanh", "Tanh"]
    if not set(names) <= ACTIVATIONS.keys():
        raise Inexpressible(f"NNAPI has no recurrent layer with the activations {names}")

    def lower(one: Pass) -> Sequence[Ref]:
        return one.add(
            g,
            "UNIDIRECTIONAL_SEQUENCE_RNN",
            weights=one.weights,
            recurrent_weights=one.recurrent,
            bias=np.add(*one.biases),
            state=one.states[0],
            activation=ACTIVATIONS[names[one.direction % len(names)]],
        )

    _layer(g, node, 1, lower)


@lowers("GRU")
def gru(g: GraphWriter, node: Node) -> None:
    """NNAPI has no GRU, so a short one, as in a streaming model, is unrolled."""
    if any(names != ["Sigmoid", "Tanh"] for names in _activations(node, 2)):
        raise Inexpressible(f"its activations are {node.get('activations')}, and not the usual")
    require(node.x.element == TensorProto.FLOAT, f"NNAPI has no GRU of {node.x.type_name}")
    steps, resets_last = node.x.extent(0), node.get("linear_before_reset")
    too_long = f"NNAPI has no GRU, and only one of up to {MOST_UNROLLED_STEPS} steps is unrolled"
    require(steps <= MOST_UNROLLED_STEPS, too_long)

    def dense(weights: Array, bias: Array) -> list[Callable[[Ref], Ref]]:
        """A function for each gate. All its uses share their constants."""

        def gate(*constants: Ref) -> Callable[[Ref], Ref]:
            return lambda x: g.add("FULLY_CONNECTED", x, *constants, shape=(None, None))

        parts = zip(np.split(weights, 3), np.split(bias, 3), strict=True)
        return [gate(*map(g.builder.constant, part)) for part in parts]

    def by_step(x: Ref) -> Sequence[Ref]:
        parts = [tensor(x.operand.type, None)] * steps
        return g.builder.add_many("SPLIT", x, axis=0, count=steps, outputs=parts, name=g.name)

    def lower(one: Pass) -> Sequence[Ref]:
        driven = [by_step(gate(one.sequence)) for gate in dense(one.weights, one.biases[0])]
        to_update, to_reset, to_new = dense(one.recurrent, one.biases[1])
        (state,) = one.states
        h, history = state if isinstance(state, Ref) else g.builder.constant(state), []
        for x_update, x_reset, x_new in zip(*driven, strict=True):
            update = g.add("LOGISTIC", g.add("ADD", x_update, to_update(h)))
            reset = g.add("LOGISTIC", g.add("ADD", x_reset, to_reset(h)))
            kept = g.add("MUL", reset, to_new(h)) if resets_last else to_new(g.add("MUL", reset, h))
            new = g.add("TANH", g.add("ADD", x_new, kept))
            h = g.add("ADD", new, g.add("MUL", update, g.add("SUB", h, new)))
            history.append(h)
        joined = g.add("CONCATENATION", *history, axis=0)
        return [g.reshape(joined, one.results[0].shape or ()), h][: len(one.results)]

    _layer(g, node, 1, lower)


def _activations(node: Node, count: int) -> list[list[str]]:
    names = node.get("activations") or []
    return [names[start : start + count] for start in range(0, len(names), count)]


def _checked_sizes(node: Node) -> tuple[int, int, int]:
    """The directions, the rows of all gates and the units. onnx does not check that they fit."""
    recurrent = node.required(2)
    directions, units = recurrent.extent(0), recurrent.extent(-1)
    rows = units * GATE_COUNTS[node.op]
    state = (directions, (node.x.shape or ())[node.x.axis(1)], units)
    wanted: list[Shape] = [(directions, rows, (node.x.shape or ())[-1]), (directions, rows, units)]
    wanted += [(directions, 2 * rows), state[1:2], state, state, (directions, 3 * units)]
    for value, dims in zip(node.inputs[1:], wanted, strict=False):
        if value is not None and not agree(value.shape, dims):
            shapes = format_shape(value.shape), format_shape(dims)
            raise Malformed(f'"{value.name}" is {shapes[0]}, but must be {shapes[1]}')
    return directions, rows, units


def _layer(g: GraphWriter, node: Node, states: int, lower: Callable[[Pass], Sequence[Ref]]) -> None:
    node.ignore("hidden_size")
    if node.get("layout"):
        raise Inexpressible("its batch comes first, even in its states")
    x = node.x
    require_standard(x)
    weights, recurrent = constant_of(node.required(1), "W"), constant_of(node.required(2), "R")
    directions, rows, units = _checked_sizes(node)
    given = node.optional(3)
    biases = np.zeros((directions, 2 * rows), x.dtype) if given is None else constant_of(given, "B")
    if (lengths := node.optional(4)) and not _is_all(lengths, x.sizes[0]):
        raise Inexpressible("its sequences may differ in length")
    steps, batch = x.sizes[:2]
    is_reversed = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    backwards = is_reversed.get(node.get("direction"), [])
    if len(backwards) != directions:
        raise Malformed(f"direction is {node.get('direction')}, but R has {directions}")

    # The final states cost a feature level, so they are asked for only if they are read.
    wanted = 1 + states if any(y and y.is_used for y in node.outputs[1:]) else 1
    source = g.ref(x)
    shapes = [(steps, batch, units), *[(batch, units)] * states]
    results = [tensor(source.operand.type, erased(shape), name=g.name) for shape in shapes[:wanted]]
    passes = []
    for direction, flips in enumerate(backwards):
        initial = [
            _initial(g, node, node.optional(position), direction, (batch, units))
            for position in range(5, 5 + states)
        ]
        sequence = reversed_along(g, source, [0]) if flips else source
        parameters = weights[direction], recurrent[direction], np.split(biases[direction], 2)
        y, *last = lower(Pass(direction, sequence, *parameters, initial, results))
        passes.append([reversed_along(g, y, [0]) if flips else y, *last])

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


def _is_all(lengths: OnnxValue, steps: int) -> bool:
    return lengths.is_static and all(length == steps for length in lengths.elements().flat)


def _initial(
    g: GraphWriter, node: Node, state: OnnxValue | None, direction: int, dims: tuple[int, int]
) -> Ref | Array:
    if state is None and is_fixed(*dims):
        return np.zeros(dims, node.x.dtype)
    if state is None:
        zero, type = constant(0, SCALARS[node.x.element]), g.ref(node.x).operand.type
        return g.add("FILL", dims=dims, value=zero, result=type, shape=dims)
    if state.constant is not None:
        return np.asarray(state.constant[direction])
    begin, end = (
        [direction, 0, 0],
        [direction + 1, dims[0] if is_fixed(dims[0]) else INT32_MAX, dims[1]],
    )
    return g.add(
        "STRIDED_SLICE",
        g.ref(state),
        begin=begin,
        end=end,
        strides=[1] * 3,
        shrink_mask=1,
        shape=dims,
    )

"""Recurrent layers, one direction at a time."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nncli.convert.importing import Inexpressible, require
from nncli.convert.onnx.graph_writer import GraphWriter, require_standard
from nncli.convert.onnx.lowerings.generating import SCALARS
from nncli.convert.onnx.lowerings.ragged import Ragged
from nncli.convert.onnx.lowerings.shaping import reversed_along, unsqueezed
from nncli.convert.onnx.registry import lowers
from nncli.convert.onnx.source import Malformed, Node, OnnxValue, constant_of
from nncli.graph import Ref
from nncli.model import Array, ExtensionCode, Operand, Shape, agree, constant, format_shape, tensor
from nncli.model.extents import is_fixed
from nncli.ops import extra
from nncli.ops.extra.gru import GATES as GRU_GATES
from nncli.ops.extra.gru import OF_EACH_GATE
from nncli.ops.numerics.quantization import INT32_MAX
from nncli.rewrite.composing.symbols import erased

GATES = ("input", "output", "forget", "cell")  # in ONNX's order
ACTIVATIONS = {"Relu": "RELU", "Tanh": "TANH", "Sigmoid": "SIGMOID"}

GATE_COUNTS = {"GRU": 3, "LSTM": len(GATES), "RNN": 1}

T = TypeVar("T")


class Pass(NamedTuple):
    """One direction of a layer."""

    direction: int
    sequence: Ref  # already reversed, if the direction is backwards
    weights: Array
    recurrent: Array
    biases: list[Array]  # of the weights, and of the recurrent weights
    states: list[Ref | Array]
    results: list[Operand]  # the sequence, and the final states if they are read
    time_major: bool

    def add(self, g: GraphWriter, type: str | ExtensionCode, **named: Any) -> Sequence[Ref]:
        return g.builder.add_many(
            type,
            self.sequence,
            time_major=self.time_major,
            outputs=self.results,
            name=g.name,
            **named,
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
    pairs = _activations(node, 2) or [["Sigmoid", "Tanh"]]
    is_known = all(len(pair) == 2 and set(pair) <= ACTIVATIONS.keys() for pair in pairs)
    require(is_known, f"its activations are {node.get('activations')}, and not the usual")
    clip = node.get("clip")
    require(clip is None or clip > 0, f"its clip is {clip}")

    def lower(one: Pass) -> Sequence[Ref]:
        named: dict[str, Any] = {}
        for part, array in zip(
            OF_EACH_GATE, (one.weights, one.recurrent, *one.biases), strict=True
        ):
            named.update(zip(map(part.name.format, GRU_GATES), np.split(array, 3), strict=True))
        of_gates, of_new = pairs[one.direction % len(pairs)]
        return one.add(
            g,
            extra.SEQUENCE_GRU,
            state=one.states[0],
            activation=ACTIVATIONS[of_new],
            gate_activation=ACTIVATIONS[of_gates],
            clip=clip or 0.0,
            resets_last=bool(node.get("linear_before_reset")),
            reason="NNAPI has no GRU",
            **named,
        )

    _layer(g, node, 1, lower)


def _activations(node: Node, count: int) -> list[list[str]]:
    names = node.get("activations") or []
    return [names[start : start + count] for start in range(0, len(names), count)]


def _checked_sizes(node: Node, time: int) -> tuple[int, int, int]:
    """The directions, the rows of all gates and the units. onnx does not check that they fit."""
    recurrent = node.required(2)
    directions, units = recurrent.extent(0), recurrent.extent(-1)
    rows, batch = units * GATE_COUNTS[node.op], (node.x.shape or ())[node.x.axis(1 - time)]
    state = (*_in_layout(time, directions, batch), units)
    wanted: list[Shape] = [(directions, rows, (node.x.shape or ())[-1]), (directions, rows, units)]
    wanted += [(directions, 2 * rows), (batch,), state, state, (directions, 3 * units)]
    for value, dims in zip(node.inputs[1:], wanted, strict=False):
        if value is not None and not agree(value.shape, dims):
            shapes = format_shape(value.shape), format_shape(dims)
            raise Malformed(f'"{value.name}" is {shapes[0]}, but must be {shapes[1]}')
    return directions, rows, units


def _in_layout(time: int, other: T, batch: T) -> tuple[T, T]:
    return (batch, other) if time else (other, batch)


def _layer(g: GraphWriter, node: Node, states: int, lower: Callable[[Pass], Sequence[Ref]]) -> None:
    node.ignore("hidden_size")
    x, time = node.x, int(bool(node.get("layout")))  # the axis of time, and of the directions
    require_standard(x)
    weights, recurrent = constant_of(node.required(1), "W"), constant_of(node.required(2), "R")
    directions, rows, units = _checked_sizes(node, time)
    given = node.optional(3)
    biases = np.zeros((directions, 2 * rows), x.dtype) if given is None else constant_of(given, "B")
    batch, lengths = x.sizes[1 - time], node.optional(4)
    is_ragged = lengths and not _is_all(lengths, x.sizes[time])
    ragged = Ragged(g, g.ref(lengths), x.sizes[:2], time) if lengths and is_ragged else None
    is_reversed = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    backwards = is_reversed.get(node.get("direction"), [])
    if len(backwards) != directions:
        raise Malformed(f"direction is {node.get('direction')}, but R has {directions}")

    def in_order(sequence: Ref, flips: bool) -> Ref:
        if not flips:
            return sequence
        return ragged.reversed(sequence) if ragged else reversed_along(g, sequence, [time])

    # The final states cost a feature level, so they are asked for only if they are read.
    is_read = [bool(y and y.is_used) for y in node.outputs]
    wanted = 1 + states if node.op == "GRU" or any(is_read[2 if ragged else 1 :]) else 1
    source = g.ref(x)
    shapes = [(*x.sizes[:2], units), *[(batch, units)] * states]
    results = [tensor(source.operand.type, erased(shape), name=g.name) for shape in shapes[:wanted]]
    passes = []
    for direction, flips in enumerate(backwards):
        initial = [
            _initial(g, node, node.optional(position), (time, direction), (batch, units))
            for position in range(5, 5 + states)
        ]
        sequence, own = in_order(source, flips), weights[direction]
        if ragged and any(is_read[2:]):
            sequence, own = ragged.flagged(sequence), _holding_cell(own)
        parameters = own, recurrent[direction], np.split(biases[direction], 2)
        y, *last = lower(Pass(direction, sequence, *parameters, initial, results, not time))
        if ragged:
            y = ragged.masked(y)
            last = [ragged.last(y), *map(ragged.unless_empty, last[1:])] if any(is_read[1:]) else []
        passes.append([in_order(y, flips and is_read[0]), *last])

    for position, (value, refs) in enumerate(
        zip(node.outputs, zip(*passes, strict=True), strict=False)
    ):
        if value is not None and value.is_used:
            axis = time if position else time + 1
            parts = [unsqueezed(g, ref, [axis]) for ref in refs]
            if len(parts) == 1:
                g.define(value, parts[0])
            else:
                g.emit(value, "CONCATENATION", *parts, axis=axis)


def _holding_cell(weights: Array) -> Array:
    """An LSTM's weights, for one more input that shuts the input gate and opens the forget gate."""
    signs = [{"input": -1, "forget": 1}.get(gate, 0) for gate in GATES]
    column = np.repeat(signs, len(weights) // len(GATES)).astype(weights.dtype)
    return np.column_stack([weights, column])


def _is_all(lengths: OnnxValue, steps: int) -> bool:
    return lengths.is_static and all(length == steps for length in lengths.elements().flat)


def _initial(
    g: GraphWriter,
    node: Node,
    state: OnnxValue | None,
    place: tuple[int, int],
    dims: tuple[int, int],
) -> Ref | Array:
    """`place` is the axis of the directions, and the direction."""
    if state is None and is_fixed(*dims):
        return np.zeros(dims, node.x.dtype)
    if state is None:
        zero, type = constant(0, SCALARS[node.x.element]), g.ref(node.x).operand.type
        return g.add("FILL", dims=dims, value=zero, result=type, shape=dims)
    axis, direction = place
    if state.constant is not None:
        return np.asarray(state.constant.take(direction, axis))
    return g.add(
        "STRIDED_SLICE",
        g.ref(state),
        begin=[*_in_layout(axis, direction, 0), 0],
        end=[
            *_in_layout(axis, direction + 1, dims[0] if is_fixed(dims[0]) else INT32_MAX),
            dims[1],
        ],
        strides=[1] * 3,
        shrink_mask=1 << axis,
        shape=dims,
    )

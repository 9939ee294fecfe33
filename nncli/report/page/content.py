"""What the page says: a card for each input, operation and output, and the links between them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from nncli.graph import Validation
from nncli.graph.description import describe_tensor, multiply_accumulates
from nncli.model import (
    Graph,
    Operand,
    OperandType,
    Operation,
    format_shape,
    readable_type,
    short_type,
)
from nncli.ops import Violation, bind
from nncli.ops.arguments import Argument, Choice
from nncli.report.page.placement import CardRefusal, Placed, Placements
from nncli.report.wording import byte_size, magnitude, tensor_type

MOST_VALUES = 8  # of a constant that is written out


class CardOperand(NamedTuple):
    """An operand, as one card reads or writes it."""

    role: str
    name: str
    description: str
    links: list[str]  # the ids of the cards at its other end


@dataclass(frozen=True)
class Card:
    id: str
    title: str
    name: str
    summary: list[str]  # shape and quantization, short enough for the picture
    index: int | None = None  # None for an input or output
    device: str = ""
    partition: int | None = None  # counted from 1, as in `nncli compile`
    objections: list[CardRefusal] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)
    inputs: list[CardOperand] = field(default_factory=list)
    outputs: list[CardOperand] = field(default_factory=list)
    branches: list[str] = field(default_factory=list)  # the ids of the panels that it runs


@dataclass(frozen=True)
class Panel:
    """One graph. Its cards are in the model's order."""

    id: str
    title: str
    cards: list[Card]
    edges: list[tuple[str, str]]
    callers: list[str]  # the ids of the IF and WHILE cards that run it


def panels(validation: Validation, placed: Placements) -> list[Panel]:
    numbers = validation.model.numbers
    callers = defaultdict(list)
    for graph, number in numbers.items():
        for index, operation in enumerate(graph.operations):
            for branch in dict.fromkeys(graph.branches(operation)):
                callers[branch].append(card_id(number, "op", index))
    return [_Cards(g, numbers, placed, validation.valid).panel(callers[g]) for g in numbers]


def card_id(subgraph: int, kind: str, position: int) -> str:
    return f"g{subgraph}-{kind}{position}"


class _Cards:
    def __init__(
        self, graph: Graph, numbers: Mapping[Graph, int], places: Placements, valid: bool
    ) -> None:
        self._graph, self._numbers, self._places, self._valid = graph, numbers, places, valid
        self._number = numbers[graph]
        self._writers = {index: self._id("in", n) for n, index in enumerate(graph.inputs)}
        self._readers: dict[int, dict[str, None]] = defaultdict(dict)
        for n, operation in enumerate(graph.operations):
            self._writers |= dict.fromkeys(operation.outputs, self._id("op", n))
            for index in operation.inputs:
                self._readers[index][self._id("op", n)] = None
        for n, index in enumerate(graph.outputs):
            self._readers[index][self._id("out", n)] = None

    def panel(self, callers: list[str]) -> Panel:
        graph = self._graph
        cards = [*self._inputs(), *map(self._operation, range(len(graph.operations)))]
        cards += self._outputs()
        edges = ((writer, to) for i, writer in self._writers.items() for to in self._readers[i])
        title = _title(graph, self._number)
        return Panel(f"g{self._number}", title, cards, list(dict.fromkeys(edges)), callers)

    def _id(self, kind: str, position: int) -> str:
        return card_id(self._number, kind, position)

    def _inputs(self) -> Iterator[Card]:
        for n, index in enumerate(self._graph.inputs):
            name, summary = self._graph.input_names[n], _summary(self._graph.operands[index])
            yield Card(
                self._id("in", n), "input", name, summary, outputs=[self._written("", index)]
            )

    def _outputs(self) -> Iterator[Card]:
        for n, index in enumerate(self._graph.outputs):
            name = self._graph.output_names[n]
            yield Card(self._id("out", n), "output", name, [], inputs=[self._read(None, index)])

    def _operation(self, index: int) -> Card:
        graph = self._graph
        operation = graph.operations[index]
        placed = self._places.get((self._number, index), Placed("", None, []))
        summary = [
            line for result in graph.select(operation.outputs[:1]) for line in _summary(result)
        ]
        if len(operation.outputs) > 1:
            summary.append(f"and {len(operation.outputs) - 1:,} more")
        facts = [f"Not a standard operation: {operation.reason}"] if operation.reason else []
        if self._valid and (products := multiply_accumulates(graph, operation)):
            facts.append(f"{magnitude(products)} multiply-accumulates")
        inputs = list(map(self._read, _arguments(graph, operation), operation.inputs))
        if operation.is_imported_extension and not operation.is_declared:
            del inputs[:1]  # the source model's node, serialized, is no input to a user
        return Card(
            self._id("op", index),
            short_type(operation.type_name, with_format=True),
            operation.name,
            summary,
            index,
            *placed,
            facts,
            inputs,
            [self._written(str(n), result) for n, result in enumerate(operation.outputs)],
            [f"g{self._numbers[branch]}" for branch in graph.branches(operation)[:2]],
        )

    def _read(self, argument: Argument | None, index: int) -> CardOperand:
        operand, role = self._graph.operands[index], argument.name if argument else ""
        if operand.subgraph is not None:
            number = self._numbers[operand.subgraph]
            return CardOperand(role, "", "", [f"g{number}"])
        if operand.omitted:
            return CardOperand(role, "", "omitted", [])
        if operand.data is not None:
            return CardOperand(role, "", self._constant(argument, operand), [])
        links = [self._writers[index]] if index in self._writers else []
        return CardOperand(role, operand.name, tensor_type(describe_tensor(operand)), links)

    def _written(self, role: str, index: int) -> CardOperand:
        operand = self._graph.operands[index]
        description = tensor_type(describe_tensor(operand))
        return CardOperand(role, operand.name, description, list(self._readers[index]))

    def _constant(self, argument: Argument | None, operand: Operand) -> str:
        described = tensor_type(describe_tensor(operand))
        is_readable = self._valid and isinstance(operand.type, OperandType)
        if not is_readable or (value := operand.value()).size > MOST_VALUES:
            return f"constant {described}, {byte_size(operand.nbytes or 0)}"
        written = ", ".join(map(str, value.flat))
        if value.ndim:
            return f"constant {described}: {written}"
        names = {m.value: m.name for m in argument.among} if isinstance(argument, Choice) else {}
        return names.get(value.item(), written)


def _arguments(graph: Graph, operation: Operation) -> list[Argument | None]:
    with suppress(Violation):  # an extension operation, or one that fits no form
        return list(bind(graph, operation).match.inputs)
    return [None] * len(operation.inputs)


def _title(graph: Graph, number: int) -> str:
    return f"subgraph {number} {graph.name}".rstrip() if number else "main graph"


def _summary(operand: Operand) -> list[str]:
    tensor = describe_tensor(operand)
    lines = [f"{format_shape(tensor.shape)} {readable_type(tensor.type).removeprefix('TENSOR_')}"]
    if tensor.scale:
        lines.append(f"scale {tensor.scale:.4g}, zero point {tensor.zero_point}")
    return lines

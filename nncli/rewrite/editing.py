"""Making a changed copy of a graph in one sweep over its operations."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from nncli.graph import validate
from nncli.graph.extraction import graph_of, renumbered, with_lifetimes
from nncli.model import Graph, Model, Operand, Operation


class Editor:
    """Iterating gives each operation of the source. Only what is kept or added is in the copy.

    Operands keep their indexes until `finish`, which drops whatever no output depends on.
    """

    def __init__(self, graph: Graph) -> None:
        self.source = graph
        self.operands = list(graph.operands)
        self.inputs = list(graph.inputs)
        self.outputs = list(graph.outputs)
        self.writers: dict[int, Operation] = {}
        self._operations: list[Operation] = []
        self._stand_ins: dict[int, int] = {}

    def __iter__(self) -> Iterator[Operation]:
        for operation in self.source.operations:
            inputs = tuple(self._stand_ins.get(index, index) for index in operation.inputs)
            yield operation if inputs == operation.inputs else replace(operation, inputs=inputs)

    def select(self, indexes: Sequence[int]) -> list[Operand]:
        return [self.operands[index] for index in indexes]

    def add_operand(self, operand: Operand) -> int:
        self.operands.append(operand)
        return len(self.operands) - 1

    def keep(self, operation: Operation) -> None:
        self._operations.append(operation)
        self.writers.update(dict.fromkeys(operation.outputs, operation))

    def bypass(self, result: int, stand_in: int) -> bool:
        """Makes later operations read `stand_in` for `result`. False if an output would be lost."""
        if result in self.outputs:
            if stand_in in self.outputs or stand_in not in self.writers:
                return False
            self.outputs[self.outputs.index(result)] = stand_in
            self.operands[stand_in] = self.operands[result]
        self._stand_ins[result] = stand_in
        return True

    def splice(self, fragment: Graph, inputs: Sequence[int], replaced: Operation) -> None:
        """Adds a graph's operations in place of one, whose name and origin they all keep."""
        edges = (*fragment.inputs, *fragment.outputs), (*inputs, *replaced.outputs)
        indexes = dict(zip(*edges, strict=True))
        for index, operand in enumerate(fragment.operands):
            if index not in indexes:
                indexes[index] = self.add_operand(operand)
        for operation in fragment.operations:
            self.keep(derived(replaced, renumbered(operation, indexes)))

    def finish(self, prune: bool = True) -> Graph:
        needed, operations = set(self.outputs), []
        for operation in reversed(self._operations):
            if not (prune and needed.isdisjoint(operation.outputs)):
                operations.append(operation)
                needed.update(operation.inputs + operation.outputs)
        kept, edges = sorted({*needed, *self.inputs}), (self.inputs, self.outputs)
        graph = graph_of(self.operands, kept, reversed(operations), *edges, self.source.name)
        return with_lifetimes(graph)


def pruned(graph: Graph) -> Graph:
    """Without the operations on which no output depends."""
    editor = Editor(graph)
    for operation in editor:
        editor.keep(operation)
    return editor.finish()


def derived(source: Operation, operation: Operation) -> Operation:
    """An operation that does a part of the work of `source`, with its name and origin."""
    positions = dict(zip(source.outputs, source.source_outputs, strict=False))
    origins = tuple(map(positions.get, operation.outputs)) if source.source_outputs else ()
    return replace(
        operation, name=source.name, source_node=source.source_node, source_outputs=origins
    )


def as_temporary(operand: Operand, **changes: Any) -> Operand:
    """A nameless description like `operand`, for a new operation to write."""
    kept = ("type", "shape", "scale", "zero_point", "channels", "extension_params")
    return Operand(**{field: getattr(operand, field) for field in kept} | changes)


def with_shapes(model: Model) -> Model:
    """The model with every shape that can be inferred. It must be valid."""
    validation = validate(model)
    validation.require_valid()
    return validation.model


def map_graphs(model: Model, change: Callable[[Graph], Graph]) -> Model:
    """Changes the main graph and each that it runs, innermost first."""
    changed: dict[Graph, Graph] = {}
    for graph in model.main.family():
        operands = tuple(
            operand
            if operand.subgraph is None
            else replace(operand, subgraph=changed[operand.subgraph])
            for operand in graph.operands
        )
        changed[graph] = change(replace(graph, operands=operands) if graph.children else graph)
    return with_main(model, changed[model.main])


def with_main(model: Model, main: Graph) -> Model:
    """Subgraphs and extensions that the new graph does not use are dropped."""
    used = Model(main).used_extensions()
    extensions = tuple(entry for entry in model.extensions if entry[0] in used)
    return replace(model, main=main, subgraphs=(), extensions=extensions)

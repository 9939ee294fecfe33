"""Reading a TFLite file as a model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from nncli import limits
from nncli.convert.importing import Output, as_result, finish_graph
from nncli.convert.options import ImportOptions
from nncli.convert.tflite.format import tensors
from nncli.convert.tflite.format.parsing import damaged, parse
from nncli.convert.tflite.format.schema import Table, text
from nncli.convert.tflite.importer import fragments
from nncli.convert.tflite.importer.operators import import_operator
from nncli.convert.tflite.importer.scope import Scope, State
from nncli.errors import BadData, warn
from nncli.files import read_file
from nncli.graph import Builder, Ref
from nncli.model import Dims, Graph, Lifetime, Model, Operand, agree, format_shape

NEXT_STATE_SUFFIX = ":next"


def read(path: Path, options: ImportOptions) -> Model:
    source = parse(read_file(path))
    others = [text(s.signatureKey) for s in source.signatureDefs or () if s.subgraphIndex]
    if others:
        message = f"only the first subgraph is read, and not the signatures {', '.join(others)}"
        warn(message)
    return Model(_Importer(source).main(options))


class _Importer:
    def __init__(self, model: Table) -> None:
        self._model = model
        self._graphs: dict[object, Graph] = {}
        self._open: list[int] = []  # the subgraphs that are being imported, outermost first
        self._operators_left = limits.OPERANDS

    def main(self, options: ImportOptions) -> Graph:
        subgraph, state = self._model.subgraphs[0], State(options.expose_state)
        if not subgraph.outputs:
            raise BadData("the model has no outputs")
        if len(set(subgraph.inputs)) != len(subgraph.inputs):
            raise damaged("it lists an input twice")
        scope = Scope(self._model, 0, Builder(text(subgraph.name)), self, state)
        for position, index in enumerate(subgraph.inputs):
            table = subgraph.tensors[index]
            name = text(table.name) or f"input{position}"
            shape = _input_shape(name, table, options.input_shapes.get(name))
            scope.values[index] = _input(scope.builder, tensors.describe(table, shape))
        self._run(scope, 0)
        outputs = _outputs(scope, range(len(subgraph.outputs)))
        outputs += [Output(final(), name + NEXT_STATE_SUFFIX) for name, final in state.exposed]
        return _finish(scope, outputs)

    def graph(
        self, index: int, inputs: Sequence[tuple[int, Operand]], outputs: Sequence[int]
    ) -> Graph:
        key = index, tuple(outputs), *((i, *_traits(operand)) for i, operand in inputs)
        if key not in self._graphs:
            subgraph = self._model.subgraphs[index]
            scope = Scope(self._model, index, Builder(text(subgraph.name)), self, None)
            for position, operand in inputs:
                tensor = subgraph.inputs[position]
                named = as_result(operand, text(subgraph.tensors[tensor].name))
                scope.values[tensor] = _input(scope.builder, named)
            self._run(scope, index)
            self._graphs[key] = _finish(scope, _outputs(scope, outputs))
        return self._graphs[key]

    def inline(self, parent: Scope, index: int, arguments: Sequence[Ref]) -> list[Ref]:
        scope = Scope(self._model, index, parent.builder, self, parent.state)
        scope.values.update(zip(scope.subgraph.inputs, arguments, strict=True))
        self._run(scope, index)
        return [scope.value(tensor) for tensor in scope.subgraph.outputs]

    def _run(self, scope: Scope, index: int) -> None:
        self._operators_left -= len(scope.subgraph.operators) + 1
        if self._operators_left < 0:
            raise BadData(f"the model unfolds to more than {limits.OPERANDS:,} operators")
        with self._inside(index):
            for number, operator in enumerate(scope.subgraph.operators):
                import_operator(scope, number, operator)

    @contextmanager
    def _inside(self, index: int) -> Iterator[None]:
        if index in self._open:
            raise BadData(f"subgraph {index} calls itself, which NNAPI forbids")
        if len(self._open) > limits.NESTING:
            raise BadData(f"subgraphs nest more than {limits.NESTING} deep")
        self._open.append(index)
        try:
            yield
        finally:
            self._open.pop()


def _input_shape(name: str, table: Table, wanted: Dims | None) -> Sequence[int | None]:
    """As in LiteRT, a dynamic extent has the size that the file gives it, unless one is asked."""
    allowed = tuple(tensors.open_shape(table))
    if wanted is None:
        return allowed if min(table.shape, default=0) < 0 else table.shape
    if not agree(allowed, wanted):
        raise BadData(
            f'input "{name}" cannot have shape {format_shape(wanted)}: '
            f"the model takes {format_shape(allowed)}"
        )
    return wanted


def _input(builder: Builder, operand: Operand) -> Ref:
    return builder.operand(replace(operand, lifetime=Lifetime.SUBGRAPH_INPUT))


def _traits(operand: Operand) -> tuple[object, ...]:
    return operand.type, operand.shape, operand.rank0, operand.scale, operand.zero_point


def _outputs(scope: Scope, positions: Sequence[int]) -> list[Output]:
    indexes = [scope.subgraph.outputs[position] for position in positions]
    return [Output(scope.value(i), text(scope.subgraph.tensors[i].name)) for i in indexes]


def _finish(scope: Scope, outputs: Sequence[Output]) -> Graph:
    return finish_graph(scope.builder, outputs, partial(fragments.cast, scope.builder))

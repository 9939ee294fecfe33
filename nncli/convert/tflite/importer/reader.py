"""Reading a TFLite file as a model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import prod

from nncli import limits
from nncli.container.state import Streaming, with_streaming
from nncli.convert.importing import Output, as_result, finish_graph, require
from nncli.convert.options import ImportOptions
from nncli.convert.tflite.format import metadata, tensors
from nncli.convert.tflite.format.parsing import damaged, parse
from nncli.convert.tflite.format.schema import Table, tally, text
from nncli.convert.tflite.importer import fragments
from nncli.convert.tflite.importer.checks import bias_scale_warning
from nncli.convert.tflite.importer.following import Follower
from nncli.convert.tflite.importer.operators import (
    STATE_IS_RESET,
    Lowering,
    import_operator,
    keeping_meaning,
)
from nncli.convert.tflite.importer.originals import Imported, with_originals
from nncli.convert.tflite.importer.scope import Scope, State
from nncli.convert.tflite.importer.signatures import EntryPoint, entry_point, list_keys
from nncli.errors import BadData, warn
from nncli.graph import Builder, Ref, validate
from nncli.model import (
    Attachment,
    Graph,
    Lifetime,
    Model,
    Operand,
    Source,
    agree,
    format_shape,
)
from nncli.rewrite.editing import pruned
from nncli.rewrite.resizing import without_pinned_axes

NEXT_STATE_SUFFIX = ":next"


def read(content: memoryview, options: ImportOptions) -> Model:
    return Reader(content, options).model()


class Reader:
    def __init__(self, content: memoryview, options: ImportOptions) -> None:
        self._content = content
        self._options = options
        self.file = parse(content)
        self.entry = entry_point(self.file, options.signature)
        self._inputs = _inputs(self.file, self.entry, options)
        self.dynamic_axes = [operand.dynamic_axes for operand in self._inputs]
        if options.one_size:
            self._inputs = [replace(operand, dynamic_axes=()) for operand in self._inputs]
        self._importer, self._state = _Importer(self.file), State(options.expose_state)
        self._main = self._importer.main(self.entry, self._inputs, self._state)
        # What the import found each tensor to be, by subgraph.
        self.results = self._importer.results

    def lowered_by(self, lowering: Lowering) -> Graph:
        """The main graph with another lowering of its nodes, at the inputs' present size."""
        importer = _Importer(self.file, lowering, self.results[self.entry.subgraph])
        graph = importer.main(self.entry, self._inputs, State(self._options.expose_state))
        return importer.main_builder.without_leftovers(graph)

    def model(self) -> Model:
        file, entry, inputs, options = self.file, self.entry, self._inputs, self._options
        losses = self._importer.losses()
        main = self._finished(self._importer, self._main)
        if entry.other_signatures:
            read = f'the signature "{entry.signature}"' if entry.signature else "the first subgraph"
            others = (
                f"only {read} is read, and not the signatures {list_keys(entry.other_signatures)}"
            )
            if options.signature is None:
                warn(f"{others}; --signature chooses one")
            else:
                losses.append(others)
        if message := bias_scale_warning(file):
            warn(message)

        entries, files = _attachments(file, self._content, losses)
        is_described = entries and not entry.subgraph  # metadata is about the first subgraph
        source = Source(
            "tflite",
            text(file.description),
            entry.signature,
            metadata=tuple(entries),
            files=tuple(files),
            interface=metadata.interface_of(main, len(inputs), len(entry.outputs))
            if is_described
            else "",
            losses=tuple(losses),
        )
        model, has_state = Model(main, source=source), STATE_IS_RESET in self._importer.changes
        return with_streaming(model, self._streaming) if has_state else model

    def _finished(self, importer: "_Importer", main: Graph) -> Graph:
        builder = importer.main_builder
        if any(operand.dynamic_axes for operand in self._inputs):
            sized = builder.with_default_sizes(main)
            # An image of 1×1 may be too small for the model. Then there is no default size.
            main = without_pinned_axes(sized) if validate(Model(sized)) else main
        return importer.tidied(main, builder)

    def _streaming(self) -> Streaming:
        importer = _Importer(self.file)
        state = State(True, constants=self._state.initial.keys() - self._state.current.keys())
        main = self._finished(importer, importer.main(self.entry, self._inputs, state))
        initial = []
        for operand, start in zip(
            main.select(main.inputs[len(self._inputs) :]), state.starts, strict=True
        ):
            if start is None:
                count, dtype = prod(operand.dims or ()), tensors.dtype_of(operand)
                initial.append(tensors.implied(count, dtype, operand.zero_point))
            elif (known := importer.main_builder.followed(start)).data is not None:
                initial.append(tensors.value_of(known))
            else:
                raise BadData(f'the first value of the variable "{operand.name}" is no constant')
        return Streaming(Model(main), tuple(initial))


def _inputs(file: Table, entry: EntryPoint, options: ImportOptions) -> list[Operand]:
    """The input operands. A dynamic extent has the file's size, unless the options set one."""
    tables = [file.subgraphs[entry.subgraph].tensors[edge.tensor] for edge in entry.inputs]
    names = [text(table.name) or f"input{position}" for position, table in enumerate(tables)]
    aliases = [edge.alias for edge in entry.inputs]
    first, second = (names, aliases) if options.signature is None else (aliases, names)
    operands = []
    for table, alias, name, other in zip(tables, aliases, first, second, strict=True):
        wanted = options.input_shapes.get(name)
        if wanted is None and other not in first:
            wanted = options.input_shapes.get(other)
        allowed = tuple(tensors.open_shape(table))
        if wanted is None:
            is_sized = min(table.shape, default=0) >= 0
            operand = tensors.describe(table, table.shape if is_sized else allowed)
            if is_sized:
                axes = (i for i, n in enumerate(table.shape) if n and None in allowed[i : i + 1])
                operand = replace(operand, dynamic_axes=tuple(axes))
        elif agree(allowed, wanted) or (allowed, wanted) == ((), (1,)):
            operand = tensors.describe(table, wanted if allowed else ())
        else:
            raise BadData(
                f'input "{name or other}" cannot have shape {format_shape(wanted)}: '
                f"the model takes {format_shape(allowed)}"
            )
        operands.append(replace(operand, alias=alias))
    return operands


def _attachments(
    file: Table, content: memoryview, losses: list[str]
) -> tuple[list[Attachment], list[Attachment]]:
    """The metadata entries and packed files that can be kept. Adds the others to `losses`."""
    entries = []
    for entry in metadata.read_entries(file):
        if entry.name in metadata.NUMBERED:
            losses.append(f'the metadata "{entry.name}" is dropped, as tensors get new numbers')
        elif entry.name not in metadata.REGENERATED:
            entries.append(entry)
    try:
        return entries, metadata.read_files(content)
    except BadData as error:
        losses.append(f"the files that are packed with the model are dropped: {error.message}")
        return entries, []


class _Importer:
    """Imports a file's subgraphs. `lowering` and `known_shapes` apply to the main one only."""

    def __init__(
        self,
        model: Table,
        lowering: Lowering = keeping_meaning,
        known_shapes: Mapping[int, Operand] | None = None,
    ) -> None:
        self._model = model
        self._lowering = lowering
        self._known_shapes = known_shapes or {}
        self.results: dict[int, dict[int, Operand]] = {}  # by subgraph and tensor
        self._graphs: dict[object, Graph] = {}
        self._open: list[int] = []  # the subgraphs that are being imported, outermost first
        self._operators_left = limits.OPERANDS
        self.changes: dict[str, dict[Table, str]] = {}
        self.imported: dict[Builder, list[Imported]] = {}
        self.main_builder = Follower()

    def main(self, entry: EntryPoint, inputs: Sequence[Operand], state: State) -> Graph:
        subgraph = self._model.subgraphs[entry.subgraph]
        if not entry.outputs:
            raise BadData("the model has no outputs")
        if len(set(subgraph.inputs)) != len(subgraph.inputs):
            raise damaged("it lists an input twice")
        self.main_builder = Follower(text(subgraph.name))
        scope = Scope(self._model, entry.subgraph, self.main_builder, self, state)
        for edge, operand in zip(entry.inputs, inputs, strict=True):
            scope.values[edge.tensor] = _input(scope.builder, operand)
        scope.known_shapes = self._known_shapes
        self._run(scope, entry.subgraph, self._lowering)
        outputs = _outputs(scope, [edge.tensor for edge in entry.outputs])
        outputs += [Output(final(), name + NEXT_STATE_SUFFIX) for name, final in state.exposed]
        graph = _finish(scope, outputs)

        operands = list(graph.operands)
        for index, edge in zip(graph.outputs, entry.outputs, strict=False):
            operands[index] = replace(operands[index], alias=edge.alias)
        return replace(graph, operands=tuple(operands))

    def tidied(self, graph: Graph, builder: Follower) -> Graph:
        """A finished graph with its originals, and without arithmetic that became constants."""
        imported = self.imported.get(builder, [])
        graph = with_originals(graph, imported, builder.computed_indexes(graph))
        return builder.without_leftovers(graph)

    def losses(self) -> list[str]:
        """A sentence for each way in which the graph is not the file's."""
        return [f"{tally(found.values())}: {how}" for how, found in self.changes.items()]

    def graph(
        self, index: int, inputs: Sequence[tuple[int, Operand]], outputs: Sequence[int]
    ) -> Graph:
        key = index, tuple(outputs), *((i, *_traits(operand)) for i, operand in inputs)
        if key not in self._graphs:
            subgraph = self._model.subgraphs[index]
            has_outputs = all(position < len(subgraph.outputs) for position in outputs)
            fits = has_outputs and len(inputs) == len(subgraph.inputs)
            require(fits, f"subgraph {index} has other inputs or outputs than the operator")
            scope = Scope(self._model, index, Follower(text(subgraph.name)), self, None)
            for position, operand in inputs:
                tensor = subgraph.inputs[position]
                named = as_result(operand, text(subgraph.tensors[tensor].name))
                scope.values[tensor] = _input(scope.builder, named)
            self._run(scope, index)
            graph = _finish(scope, _outputs(scope, [subgraph.outputs[i] for i in outputs]))
            graph = self.tidied(graph, scope.builder)
            self._graphs[key] = pruned(graph) if scope.has_leftovers else graph
        return self._graphs[key]

    def inline(self, parent: Scope, index: int, arguments: Sequence[Ref]) -> list[Ref]:
        scope = Scope(self._model, index, parent.builder, self, parent.state)
        require(len(arguments) == len(scope.subgraph.inputs), "its subgraph takes other inputs")
        scope.values.update(zip(scope.subgraph.inputs, arguments, strict=True))
        self._run(scope, index, is_inlined=True)
        return [scope.value(tensor) for tensor in scope.subgraph.outputs]

    def _run(
        self,
        scope: Scope,
        index: int,
        lowering: Lowering = keeping_meaning,
        *,
        is_inlined: bool = False,
    ) -> None:
        self._operators_left -= len(scope.subgraph.operators) + 1
        if self._operators_left < 0:
            raise BadData(f"the model unfolds to more than {limits.OPERANDS:,} operators")
        with self._inside(index):
            for number, operator in enumerate(scope.subgraph.operators):
                # What is inlined belongs to the node that calls it.
                with scope.builder.source_node(None if is_inlined else number) as results:
                    import_operator(scope, number, operator, lowering)
                    results += map(scope.find, operator.outputs)
        refs = {i: real for i, (real, _) in scope.parts.items()} | scope.narrowed | scope.values
        self.results[index] = {i: ref.operand for i, ref in refs.items()}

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


def _input(builder: Builder, operand: Operand) -> Ref:
    return builder.operand(replace(operand, lifetime=Lifetime.SUBGRAPH_INPUT))


def _traits(operand: Operand) -> tuple[object, ...]:
    return operand.type, operand.shape, operand.rank0, operand.scale, operand.zero_point


def _outputs(scope: Scope, indexes: Sequence[int]) -> list[Output]:
    return [Output(scope.value(i), text(scope.subgraph.tensors[i].name)) for i in indexes]


def _finish(scope: Scope, outputs: Sequence[Output]) -> Graph:
    return finish_graph(scope.builder, outputs, partial(fragments.cast, scope.builder))

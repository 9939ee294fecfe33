"""A model as plain data: its inputs, outputs, operations, sizes and amount of work."""

from collections.abc import Mapping
from dataclasses import dataclass

from nncli.graph.validation import Validation
from nncli.model import ChannelQuantization, Graph, Operand, Operation, Shape
from nncli.ops import Unknown, bind


@dataclass(frozen=True)
class TensorDescription:
    name: str
    type: str
    shape: Shape
    scale: float
    zero_point: int
    channels: ChannelQuantization | None
    extent_names: tuple[str, ...] = ()  # one for each extent, or none


@dataclass(frozen=True)
class OperationDescription:
    index: int
    type: str
    name: str
    inputs: list[TensorDescription]  # those that are computed, and not the constants
    outputs: list[TensorDescription]
    subgraphs: list[int]
    constant_bytes: int
    multiply_accumulates: int | None  # None if it is not known until run time
    reason: str  # why an importer could not make it a standard operation
    source_node: int | None  # its node's number in the source file


@dataclass(frozen=True)
class GraphDescription:
    index: int
    name: str
    inputs: list[TensorDescription]
    outputs: list[TensorDescription]
    operands: int
    constant_bytes: int
    operations: list[OperationDescription]


@dataclass(frozen=True)
class SourceDescription:
    """What an imported file carried besides its graphs."""

    signature: str
    aliases: Mapping[str, str]  # the second name of each input and output that has one
    dynamic_axes: Mapping[str, tuple[int, ...]]  # of each input that has any
    metadata: list[str]
    files: list[str]


@dataclass(frozen=True)
class ModelDescription:
    feature_level: int | None
    relaxed: bool
    extensions: Mapping[str, int]  # each name's prefix
    graphs: list[GraphDescription]  # the main graph first
    source: SourceDescription


def multiply_accumulates(graph: Graph, operation: Operation) -> int | None:
    """Counts one operation's multiply-accumulates, leaving out those of its subgraphs."""
    if operation.known_work or not operation.is_declared:
        return operation.known_work
    try:
        return bind(graph, operation).multiply_accumulates()
    except Unknown:
        return None


def describe_tensor(operand: Operand, name: str | None = None) -> TensorDescription:
    return TensorDescription(
        operand.name if name is None else name,
        str(operand.type),
        () if operand.rank0 else operand.shape,
        operand.scale,
        operand.zero_point,
        operand.channels,
        () if operand.rank0 else operand.names_of_extents,
    )


def describe(validation: Validation) -> ModelDescription:
    """An invalid model can be described too, provided that its operand indexes are in range."""
    if any(problem.rule == "operand_index" for problem in validation.problems):
        validation.require_valid()
    model = validation.model
    numbers = model.numbers

    def operation(graph: Graph, index: int, operation: Operation) -> OperationDescription:
        inputs = graph.select(operation.inputs)
        computed = [o for o in inputs if o.data is None and o.subgraph is None and not o.omitted]
        return OperationDescription(
            index,
            operation.type_name,
            operation.name,
            [describe_tensor(operand) for operand in computed],
            [describe_tensor(operand) for operand in graph.select(operation.outputs)],
            [numbers[branch] for branch in graph.branches(operation)],
            sum(len(operand.data or b"") for operand in inputs),
            multiply_accumulates(graph, operation) if validation.valid else None,
            operation.reason,
            operation.source_node,
        )

    graphs = [
        GraphDescription(
            number,
            graph.name,
            list(map(describe_tensor, graph.select(graph.inputs), graph.input_names)),
            list(map(describe_tensor, graph.select(graph.outputs), graph.output_names)),
            len(graph.operands),
            sum(len(operand.data or b"") for operand in graph.operands),
            [operation(graph, *numbered) for numbered in enumerate(graph.operations)],
        )
        for graph, number in numbers.items()
    ]
    edges = model.inputs | model.outputs
    source = SourceDescription(
        model.source.signature,
        {name: o.alias for name, o in edges.items() if o.alias not in ("", name)},
        {name: o.dynamic_axes for name, o in model.inputs.items() if o.dynamic_axes},
        [entry.name for entry in model.source.metadata if entry.name],
        [file.name for file in model.source.files],
    )
    extensions = dict(model.extensions)
    return ModelDescription(validation.feature_level, model.relaxed, extensions, graphs, source)

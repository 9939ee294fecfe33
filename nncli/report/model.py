"""The reports of `nncli inspect` and `nncli convert`."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from nncli.convert.formats import stored_bytes
from nncli.errors import Problem
from nncli.graph.description import (
    GraphDescription,
    ModelDescription,
    OperationDescription,
    SourceDescription,
)
from nncli.model import format_shape, level_name, node_note, short_type
from nncli.report.messages import show_problems
from nncli.report.terminal import BAD, CAUTION, FAINT, HEADING, NAME, Piece, Terminal, text
from nncli.report.wording import byte_size, counted, listed, magnitude, share, tensor_type

MOST_SUBGRAPHS = 40


def show_model(
    path: Path, model: ModelDescription, problems: Sequence[Problem], each_operation: bool
) -> None:
    terminal = Terminal()
    main, *subgraphs = model.graphs
    _show_headline(terminal, path, model)
    for title, tensors in (("Inputs", main.inputs), ("Outputs", main.outputs)):
        terminal.heading(title)
        for tensor in tensors:
            terminal.line_of((tensor.name, NAME), f"  {tensor_type(tensor)}", indent=2)
    _show_source(terminal, model.source)
    if model.extensions:
        terminal.heading("Extensions")
        terminal.table([">prefix", "name"], ([str(p), n] for n, p in model.extensions.items()))
    if subgraphs:
        _show_subgraphs(terminal, subgraphs)
    _show_types(terminal, _operations(model))
    for graph in model.graphs if each_operation else ():
        _show_operations(terminal, graph)
    if problems:
        terminal.heading("Problems")
        show_problems(terminal, problems)


def show_conversion(
    target: Path, model: ModelDescription | None, foreign: Sequence[Problem]
) -> None:
    """`model` is None for an invalid one."""
    terminal = Terminal()
    if model is None:
        terminal.line_of((str(target), HEADING), ": written as it is")
        return
    _show_headline(terminal, target, model)
    if foreign:
        terminal.line()
        operations = counted(len(foreign), "extension operation")
        needed = listed(model.extensions)
        terminal.line_of((operations, CAUTION), f", for a device that offers {needed}:")
        show_problems(terminal, foreign)


def _operations(model: ModelDescription) -> list[OperationDescription]:
    return [operation for graph in model.graphs for operation in graph.operations]


def _work(operations: Sequence[OperationDescription]) -> int:
    return sum(operation.multiply_accumulates or 0 for operation in operations)


def _show_headline(terminal: Terminal, path: Path, model: ModelDescription) -> None:
    operations = _operations(model)
    level = ("invalid", BAD) if model.feature_level is None else level_name(model.feature_level)
    size = byte_size(stored_bytes(path))
    terminal.line_of((str(path), HEADING), f": {size}, ", level)

    facts = [counted(len(operations), "operation")]
    facts.append(f"{byte_size(sum(graph.constant_bytes for graph in model.graphs))} of constants")
    if work := _work(operations):
        is_whole = all(operation.multiply_accumulates is not None for operation in operations)
        facts.append(f"{'' if is_whole else 'at least '}{magnitude(work)} multiply-accumulates")
    if model.relaxed:
        facts.append("float32 may be computed as float16")
    terminal.line_of(", ".join(facts), indent=2)


def _show_source(terminal: Terminal, source: SourceDescription) -> None:
    facts = {
        "signature": source.signature,
        "other names": listed(f"{alias} for {name}" for name, alias in source.aliases.items()),
        "dynamic axes": listed(f"{list(axes)} of {n}" for n, axes in source.dynamic_axes.items()),
        "metadata": listed(source.metadata),
        "packed files": listed(source.files),
    }
    if any(facts.values()):
        terminal.heading("From the source file")
    for label, value in facts.items():
        if value:
            terminal.line_of(f"{label}: {value}", indent=2)


def _show_subgraphs(terminal: Terminal, subgraphs: Sequence[GraphDescription]) -> None:
    def row(graph: GraphDescription) -> list[Piece]:
        counts = len(graph.inputs), len(graph.outputs), len(graph.operations)
        return [str(graph.index), graph.name, *(f"{count:,}" for count in counts)]

    terminal.heading("Subgraphs")
    terminal.table(
        [">#", "name", ">inputs", ">outputs", ">operations"], map(row, subgraphs[:MOST_SUBGRAPHS])
    )
    terminal.rest(len(subgraphs) - MOST_SUBGRAPHS)


def _show_types(terminal: Terminal, operations: Sequence[OperationDescription]) -> None:
    by_type = defaultdict(list)
    for operation in operations:
        by_type[operation.type].append(operation)
    whole = _work(operations)

    def row(type: str, alike: list[OperationDescription]) -> list[Piece]:
        constants = byte_size(sum(operation.constant_bytes for operation in alike))
        work = [magnitude(_work(alike)), share(_work(alike), whole)] if _work(alike) else []
        return [short_type(type, with_format=True), f"{len(alike):,}", constants, *work]

    headers = ["type", ">count", ">constants"]
    terminal.heading("Operations", "MACs: multiply-accumulates" if whole else "")
    terminal.table(
        [*headers, ">MACs", ">share"] if whole else headers,
        (row(*group) for group in sorted(by_type.items(), key=lambda group: -len(group[1]))),
    )


def _show_operations(terminal: Terminal, graph: GraphDescription) -> None:
    terminal.heading(f"Subgraph {graph.index}" if graph.index else "Main graph", graph.name)
    width = len(str(len(graph.operations)))
    for operation in graph.operations:
        inputs, outputs = (
            " ".join(format_shape(tensor.shape) for tensor in side)
            for side in (operation.inputs, operation.outputs)
        )
        entered = f" over subgraphs {listed(operation.subgraphs)}" if operation.subgraphs else ""
        node = node_note(operation.index, operation.source_node)
        line = text(
            f"{operation.index:>{width}} ", (short_type(operation.type), NAME), node, entered
        )
        terminal.line_of(line, f" {inputs} -> {outputs} ", (operation.name, FAINT), indent=2)


def show_saved(path: Path) -> None:
    terminal = Terminal()
    terminal.line()
    terminal.line_of(f"Saved {path}")

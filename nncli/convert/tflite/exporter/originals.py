"""Writing a source file's own operator in place of the operations that it was imported as."""

import copy
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nncli.convert.tflite.exporter.subgraph import SubgraphBuilder
from nncli.convert.tflite.format.assembly import Copier
from nncli.convert.tflite.format.lowered import link_of, walk_back
from nncli.convert.tflite.format.parsing import parse
from nncli.convert.tflite.format.schema import Table, TensorType
from nncli.convert.tflite.format.tensors import packed
from nncli.graph.ordering import writers_of
from nncli.model import Graph
from nncli.rewrite.quantizing.hybrid import is_hybrid


class Match(NamedTuple):
    """Operations that are still what one operator became. Operands are given by index."""

    model: Table
    operations: list[int]
    inputs: list[int]
    outputs: list[int]
    weights: dict[int, int]  # by the model's tensor


def matches_in(graph: Graph, only_dynamic_range: bool) -> dict[int, Match]:
    """Each match, by the number of its last operation."""
    writers = writers_of(graph)
    return {
        number: match
        for number, operation in enumerate(graph.operations)
        if operation.original and (operation.original.is_dynamic_range or not only_dynamic_range)
        if not is_hybrid(operation)
        if (match := _match(graph, writers, number, operation.original.content))
    }


def _match(graph: Graph, writers: Mapping[int, int], last: int, content: bytes) -> Match | None:
    if not content:
        return None
    link = link_of(model := parse(content))
    given = {*link.inputs, *link.weights}
    lowered = walk_back(graph, writers, last, lambda position, _: position in given, link.is_sized)
    if lowered is None or lowered.digest != link.digest:
        return None
    if max([*given, *link.outputs], default=0) >= len(lowered.operands):
        return None
    inputs, outputs, weights = (
        [lowered.operands[position] for position in positions]
        for positions in (link.inputs, link.outputs, link.weights)
    )
    by_tensor = dict(zip(link.weight_tensors, weights, strict=True))
    return Match(model, lowered.operations, inputs, outputs, by_tensor)


def replaced_operations(graph: Graph, matches: Mapping[int, Match]) -> set[int]:
    """The matched operations whose intermediate results nothing else reads."""
    matched = {number for match in matches.values() for number in match.operations}
    needed, replaced = set(graph.outputs), set()
    for number, operation in reversed(list(enumerate(graph.operations))):
        intermediate = set(operation.outputs)
        if match := matches.get(number):
            needed.update(match.inputs)
            intermediate.difference_update(match.outputs)
        if number in matched and needed.isdisjoint(intermediate):
            replaced.add(number)
        else:
            needed.update(operation.inputs)
    return replaced


def write_original(builder: SubgraphBuilder, match: Match) -> None:
    source, operands = match.model.subgraphs[0], builder.graph.operands
    copier = Copier(builder.assembly, match.model, source, builder.subgraph)
    for tensor, index in zip(source.inputs, match.inputs, strict=True):
        copier.bound[tensor] = builder.tensor_of(index, as_source=True).index
    for tensor, index in match.weights.items():
        table, data = source.tensors[tensor], np.frombuffer(operands[index].data or b"", np.uint8)
        if index not in builder.original_weights:
            stored = packed(data) if table.type == TensorType.INT4 else data
            added = builder.assembly.tensor(builder.subgraph, copy.copy(table), stored)
            builder.original_weights[index] = added
        copier.bound[tensor] = builder.original_weights[index]
    for tensor, index in zip(source.outputs, match.outputs, strict=True):
        builder.bind(index, ref := builder.new(operands[index]))
        copier.bound[tensor] = ref.index
    for operator in source.operators:
        copier.operator(operator)

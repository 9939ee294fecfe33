"""Recognizing the operations that one TFLite operator was imported as.

An operation's `Original` is a TFLite model of that one operator. A `Link` in its metadata says
which operands are its tensors, and has a digest that shows whether a rewrite has changed anything.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import NamedTuple

from nncli.convert.tflite.format.metadata import read_entries
from nncli.convert.tflite.format.schema import Table
from nncli.errors import BadData
from nncli.model import Graph, Operand

LINK = "nncli.link"


class Lowered(NamedTuple):
    """The operations that lead from some operands to one last operation."""

    operations: list[int]
    operands: list[int]  # in an order that does not depend on the graph's numbering
    digest: str


class Link(NamedTuple):
    """Each list has positions in `Lowered.operands`."""

    inputs: list[int]  # of the model's inputs
    outputs: list[int]
    weights: list[int]  # constants that the model does not repeat
    weight_tensors: list[int]  # the model's tensor for each
    is_sized: bool  # it holds values that were worked out from shapes, so those must not change
    digest: str

    def to_bytes(self) -> bytes:
        return json.dumps(self).encode()


def link_of(model: Table) -> Link:
    subgraph = model.subgraphs[0]
    try:
        (content,) = (entry.content for entry in read_entries(model) if entry.name == LINK)
        link = Link(*json.loads(content))
        lists = link.inputs, link.outputs, link.weights, link.weight_tensors
        counts = len(subgraph.inputs), len(subgraph.outputs), *[len(link.weights)] * 2
        if (
            tuple(map(len, lists)) == counts
            and all(type(n) is int and n >= 0 for numbers in lists for n in numbers)
            and max(link.weight_tensors, default=0) < len(subgraph.tensors)
        ):
            return link
    except (RecursionError, TypeError, ValueError):
        pass
    raise BadData("the record of the TFLite operator that it came from is damaged")


def walk_back(
    graph: Graph,
    writers: Mapping[int, int],
    last: int,
    is_given: Callable[[int, int], bool],
    is_sized: bool,
) -> Lowered | None:
    """Follows inputs from operation `last` until `is_given(position, operand index)` holds.

    The digest covers all that decides the result, but for the values of what is given. There is no
    result if the way leads to another input of the graph.
    """
    operations, positions, digest = [last], dict[int, int](), hashlib.sha256()
    for number in operations:  # which grows
        operation = graph.operations[number]
        for index in (*operation.outputs, *operation.inputs):
            if index in positions:
                continue
            operand = graph.operands[index]
            positions[index] = position = len(positions)
            digest.update(_facts(operand, is_sized))
            if index in operation.outputs or operand.omitted or is_given(position, index):
                continue
            if operand.data is not None:
                digest.update(operand.data)
            elif index not in writers:
                return None
            elif writers[index] not in operations:
                operations.append(writers[index])
        ends = [[positions[i] for i in side] for side in (operation.inputs, operation.outputs)]
        digest.update(json.dumps([str(operation.type), ends]).encode())
    return Lowered(operations, list(positions), digest.hexdigest())


def _facts(operand: Operand, is_sized: bool) -> bytes:
    is_constant = operand.data is not None
    shape = list(operand.shape or ()) if is_sized or is_constant else None
    channels = operand.channels and (operand.channels.axis, operand.channels.scales)
    quantization = float(operand.scale), operand.zero_point, channels
    kind = str(operand.type), operand.rank0, operand.omitted, is_constant
    return json.dumps([kind, shape, quantization], default=int).encode()

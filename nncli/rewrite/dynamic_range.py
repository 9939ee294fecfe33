"""LiteRT's arithmetic for dynamic-range layers: it quantizes their inputs in each run."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from nncli.errors import warn
from nncli.graph.ordering import writers_of
from nncli.model import Graph, Model, OperandType, Operation, constant
from nncli.ops import Op, bind, extra
from nncli.ops.arguments import F32
from nncli.ops.extra.low_bit import AT_RUN_TIME, Rounding
from nncli.ops.families.convolution import Convolution
from nncli.rewrite.editing import Editor, as_temporary, derived, map_graphs


def with_quantized_inputs(model: Model) -> Model:
    """Puts a FAKE_QUANTIZE before each such layer."""
    return map_graphs(model, _rounded) if any(map(_layers, model.graphs)) else model


def without_quantized_inputs(graph: Graph) -> tuple[Graph, set[int]]:
    """The reverse, for LiteRT itself. Operations keep their numbers; it lists the idle ones."""
    operations, writers, bypassed = list(graph.operations), writers_of(graph), set[int]()
    for number in _layers(graph):
        x, *others = operations[number].inputs
        if x in writers and (writer := operations[writers[x]]).type == extra.FAKE_QUANTIZE:
            operations[number] = replace(operations[number], inputs=(writer.inputs[0], *others))
            bypassed.add(x)
    if not bypassed:
        return graph, set()
    bypassed.difference_update(graph.outputs, *(operation.inputs for operation in operations))
    return replace(graph, operations=tuple(operations)), {writers[x] for x in bypassed}


def _layers(graph: Graph) -> set[int]:
    """The operations that multiply by a dynamic-range layer's weights. A reshape may follow."""
    found, writers = set(), writers_of(graph)
    for number, operation in enumerate(graph.operations):
        if operation.original and operation.original.is_dynamic_range:
            is_reshape = operation.type in ("RESHAPE", extra.WIDENED["RESHAPE"])
            found.add(writers.get(operation.inputs[0], number) if is_reshape else number)
    return found


def _rounded(graph: Graph) -> Graph:
    editor, layers, made = Editor(graph), _layers(graph), dict[tuple[int, int], int]()

    def fake_quantized(x: int, axis: int, reader: Operation) -> int:
        parameters = (constant(int(n), OperandType.INT32) for n in (axis, Rounding.LITERT))
        inputs = x, *map(editor.add_operand, parameters)
        y = editor.add_operand(as_temporary(graph.operands[x]))
        labels: dict[str, Any] = {"label": "FAKE_QUANTIZE", "reason": AT_RUN_TIME}
        editor.keep(derived(reader, Operation(extra.FAKE_QUANTIZE, inputs, (y,), **labels)))
        return y

    for number, operation in enumerate(editor):
        writer = editor.writers.get(operation.inputs[0]) if number in layers else None
        if number not in layers or (writer and writer.type == extra.FAKE_QUANTIZE):
            editor.keep(operation)
            continue
        (x, *others), op = operation.inputs, bind(graph, operation)
        axis = next(_grouping_axes(op), None) if graph.operands[x].type is F32 else None
        if axis is not None:
            if (x, axis) not in made:
                made[x, axis] = fake_quantized(x, axis, operation)
            x = made[x, axis]
        elif op.name != "EMBEDDING_LOOKUP":
            warn(f"dynamic-range {op.name} layers still compute in float, where LiteRT does not")
        editor.keep(replace(operation, inputs=(x, *others)))
    return editor.finish(prune=False)


def _grouping_axes(op: Op) -> Iterator[int]:
    """A convolution's input has a scale for each image, and a matrix product's for each row."""
    if isinstance(op, Convolution):
        yield 1
    elif op.name == "BATCH_MATMUL" and not op.transpose_a:
        yield -1
    elif op.name == "FULLY_CONNECTED":
        extents = [extent or 0 for extent in op.x.shape or ()]
        for axis in range(-1, -len(extents) - 1, -1):
            if math.prod(extents[axis:]) == op.filter.extent(1):
                yield axis

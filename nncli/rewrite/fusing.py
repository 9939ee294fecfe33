"""Making a RELU, RELU1 or RELU6 the activation of the operation before it."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from nncli.graph.ordering import writers_of
from nncli.model import Graph, OperandType, Operation, constant
from nncli.ops import STANDARD, Trait, bind, extra
from nncli.ops.numerics.activation import Activation
from nncli.rewrite.editing import Editor
from nncli.rewrite.rule import quantization_of

CLAMPS = {
    type: activation
    for activation in Activation
    if activation
    for type in (activation.name, extra.WIDENED[activation.name])
}


class _Fusion(NamedTuple):
    clamp: Operation
    host: Operation  # which takes it as its activation


def fuse_activations(graph: Graph, where: Callable[[Operation], bool] = lambda _: True) -> Graph:
    """Fuses each clamp that `where` accepts, and drops what no output depends on.

    Operations that only move the values, such as a RESHAPE, may lie between the two, if `where`
    accepts them too.
    """
    editor, fusions = Editor(graph), dict(_clamped_results(graph, where))
    fused = {fusion.clamp.outputs for fusion in fusions.values()}
    for operation in editor:
        if operation.outputs in fused:
            (x,), (y,) = operation.inputs, operation.outputs
            editor.operands[x] = graph.operands[y]
            editor.bypass(y, x)
        elif fusion := fusions.get(operation.outputs):
            editor.keep(_before(fusion, operation, editor))
        else:
            editor.keep(operation)
    return editor.finish()


def _clamped_results(
    graph: Graph, where: Callable[[Operation], bool]
) -> Iterator[tuple[tuple[int, ...], _Fusion]]:
    """The outputs of each operation that a fusion changes, with that fusion."""
    writers = writers_of(graph)
    read = (o.inputs for o in graph.operations if o.type != extra.SHAPE)  # which reads no values
    reads = Counter([*graph.outputs, *(index for inputs in read for index in inputs)])
    for clamp in (o for o in graph.operations if o.type in CLAMPS and where(o)):
        index, y, passed = clamp.inputs[0], graph.operands[clamp.outputs[0]], []
        while reads[index] == 1 and index in writers:
            writer = graph.operations[writers[index]]
            is_alike = quantization_of(graph.operands[index]) == quantization_of(y)
            if not (is_alike and writer.is_declared and len(writer.outputs) == 1):
                break
            op = bind(graph, writer)
            passed.append(writer.outputs)
            if op.operand("activation") and not op.pending and op.activation is Activation.NONE:
                yield from ((outputs, _Fusion(clamp, writer)) for outputs in passed)
            if Trait.MOVES not in op.traits or len(op.tensors) > 1 or not where(writer):
                break
            (index,) = op.tensor_indexes


def _before(fusion: _Fusion, operation: Operation, editor: Editor) -> Operation:
    """The operation once its result is clamped, and so no longer what its source node gave."""
    clamp, host = fusion
    if operation.name != host.name:  # a cut at its old name would be on the wrong side of the clamp
        operation = replace(operation, name=clamp.name)
    (index,), name = operation.outputs, editor.operands[clamp.outputs[0]].name
    part = STANDARD.declaration(operation.type).name.lower()
    editor.operands[index] = replace(editor.operands[index], name=name and f"{name}/{part}")
    activation = constant(CLAMPS[clamp.type], OperandType.INT32)
    inputs = tuple(
        editor.add_operand(activation) if argument.name == "activation" else i
        for argument, i in bind(editor.source, operation).input_indexes
    )
    return replace(operation, inputs=inputs, source_outputs=(None,) * len(operation.source_outputs))

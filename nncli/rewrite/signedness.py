"""From int8 to uint8: every stored value and zero point is 128 higher, so real values stay."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nncli.model import Array, Graph, Model, Operand, Operation, constant
from nncli.ops import Op, Unknown, Violation, bind, check
from nncli.ops.arguments import F32, Q8, Q8_SIGNED
from nncli.ops.numerics.tables import rescaling_table
from nncli.rewrite.editing import Editor, as_temporary, derived, map_graphs

OFFSET = 128


def unsigned(operand: Operand) -> Operand:
    if operand.type is not Q8_SIGNED:
        return operand
    moved = replace(operand, type=Q8, zero_point=operand.zero_point + OFFSET)
    return moved if operand.data is None else moved.holding(operand.value().view(np.uint8) ^ OFFSET)


def is_signed(graph: Graph, operation: Operation) -> bool:
    return any(o.type is Q8_SIGNED for o in graph.select(operation.inputs + operation.outputs))


def _unsigned_inputs(op: Op) -> list[Operand]:
    return [
        constant(op.value + OFFSET, operand.type)
        if (op.name, argument.name) == ("PAD_V2", "value")
        else unsigned(operand)
        for argument, operand in op.given
    ]


def _unsigned_op(op: Op) -> Op:
    return type(op)(_unsigned_inputs(op), [unsigned(result.operand) for result in op.results])


def has_unsigned_form(graph: Graph, operation: Operation) -> bool:
    if not isinstance(operation.type, str):
        return False
    try:
        return bool(graph.branches(operation)) or not check(_unsigned_op(bind(graph, operation)))
    except (Unknown, Violation):
        return False


def _same_table(signed: Array, unsigned: Array) -> bool:
    """Whether two tables of results, indexed by byte, give the same real values."""
    return np.array_equal(np.roll(signed, OFFSET).astype(int) + OFFSET, unsigned)


def _same_rescaling(op: Op, twin: Op, *names: str) -> bool:
    return all(
        _same_table(*(rescaling_table(getattr(form, name), form.y) for form in (op, twin)))
        for name in names
    )


# Operations that round a stored value, and not its distance from the zero point, may give another
# result in uint8. Each entry tells whether this use, given with its uint8 twin, is safe from that.
_ROUNDS_ALIKE: dict[str, Callable[[Op, Op], bool]] = {
    "AVERAGE_POOL_2D": lambda op, _: bool((op.counts % 2).all()),  # an odd count has no ties
    "MEAN": lambda op, _: op.count == 1,
    "RESIZE_BILINEAR": lambda *_: False,
    "L2_NORMALIZATION": lambda op, _: op.x.axis(op.axis) < op.x.rank - 1,
    "HEATMAP_MAX_KEYPOINT": lambda *_: False,
    "ROI_ALIGN": lambda *_: False,
    "LOGISTIC": lambda op, twin: _same_table(op.table, twin.table),
    "TANH": lambda op, twin: _same_table(op.table, twin.table),
    "RSQRT": lambda op, twin: _same_table(op.table, twin.table),
    "MAXIMUM": lambda op, twin: _same_rescaling(op, twin, "a", "b"),
    "MINIMUM": lambda op, twin: _same_rescaling(op, twin, "a", "b"),
    "SELECT": lambda op, twin: _same_rescaling(op, twin, "a", "b"),
}


def rounds_alike(graph: Graph, operation: Operation) -> bool:
    """Whether an int8 operation that has a uint8 form gives exactly the same results in it."""
    if not isinstance(operation.type, str) or operation.type not in _ROUNDS_ALIKE:
        return True
    op = bind(graph, operation)
    try:
        with np.errstate(all="ignore"):
            return _ROUNDS_ALIKE[operation.type](op, _unsigned_op(op))
    except Unknown:
        return False


def stays_signed(graph: Graph, operation: Operation, exactly: bool) -> bool:
    return is_signed(graph, operation) and not (
        has_unsigned_form(graph, operation) and (not exactly or rounds_alike(graph, operation))
    )


def operation_count(graph: Graph, operation: Operation, exactly: bool) -> int:
    """How many operations in a row stand for this one in the result of `to_unsigned`."""
    if not stays_signed(graph, operation, exactly):
        return 1
    return 1 + 2 * sum(map(_is_converted, graph.select(operation.inputs + operation.outputs)))


def _is_converted(operand: Operand) -> bool:
    return operand.type is Q8_SIGNED and operand.data is None and not operand.omitted


def to_unsigned(model: Model, exactly: bool = False) -> Model:
    """The model with uint8 for every int8 tensor, its inputs and outputs among them.

    An operation that has no uint8 form stays in int8, between conversions. With `exactly`, so does
    one that would round differently. NNAPI converts only up to rank 4, so if such an operation has
    a higher rank, the result is not valid.
    """
    return map_graphs(model, lambda graph: _unsigned_graph(graph, exactly))


def _unsigned_graph(graph: Graph, exactly: bool) -> Graph:
    editor = Editor(graph)
    editor.operands = list(map(unsigned, graph.operands))
    for operation in editor:
        if stays_signed(graph, operation, exactly):
            _keep_signed(editor, operation)
        elif operation.type == "PAD_V2" and is_signed(graph, operation):
            operands = _unsigned_inputs(bind(graph, operation))
            inputs = [
                index if operand.data is None else editor.add_operand(operand)
                for index, operand in zip(operation.inputs, operands, strict=True)
            ]
            editor.keep(replace(operation, inputs=tuple(inputs)))
        else:
            editor.keep(operation)
    return editor.finish(prune=False)


def _keep_signed(editor: Editor, operation: Operation) -> None:
    sources = editor.source.operands

    def twin(index: int) -> int:
        operand = sources[index]
        if operand.type is not Q8_SIGNED:
            return index
        return editor.add_operand(as_temporary(operand) if _is_converted(operand) else operand)

    def requantize(source: int, target: int) -> None:
        operand = editor.operands[source]
        if source != target and operand.data is None and not operand.omitted:
            real = editor.add_operand(as_temporary(operand, type=F32, scale=0.0, zero_point=0))
            editor.keep(derived(operation, Operation("DEQUANTIZE", (source,), (real,))))
            editor.keep(derived(operation, Operation("QUANTIZE", (real,), (target,))))

    inputs, outputs = (tuple(map(twin, side)) for side in (operation.inputs, operation.outputs))
    for index, signed in zip(operation.inputs, inputs, strict=True):
        requantize(index, signed)
    editor.keep(replace(operation, inputs=inputs, outputs=outputs))
    for index, signed in zip(operation.outputs, outputs, strict=True):
        requantize(signed, index)

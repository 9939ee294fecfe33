"""Removing work that a model need not do: constants, copies, and pairs that cancel."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from nncli.model import Graph, Model, Operand, OperandType, Operation, constant
from nncli.ops import STANDARD, Op, Trait, Unknown, Violation, has_trait
from nncli.ops.arguments import F32, Q8_SIGNED
from nncli.rewrite.editing import Editor, as_temporary, derived
from nncli.rewrite.evaluating import checked, constant_results
from nncli.rewrite.resizing import opened
from nncli.rewrite.rule import Change, Fidelity, quantization_of

FREE_GROWTH = 2**12  # bytes that a folded constant may always add to the model
LARGEST_FOLDED = 2**28  # bytes
_COPY_AT_SAME_SHAPE = ("CAST", "PAD", "PAD_V2", "SLICE", "TILE")
_RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
_MAY_COPY = (*_COPY_AT_SAME_SHAPE, *_RESIZES, "TRANSPOSE")  # and those that reshape


def at_any_size(graph: Graph) -> Graph:
    """The graph with its dynamic extents unknown, unless it works at their default size only."""
    unsized = opened(Model(graph))
    return graph if unsized is None else unsized.main


class _Folder(Editor):
    @cached_property
    def _unsized(self) -> Graph:
        return at_any_size(self.source)

    def may_differ_in_shape(self, *indexes: int) -> bool:
        """Whether operands of one shape have it only at the default size, such as a batch of 1."""
        operands = self._unsized.operands
        return len({operands[index].shape for index in indexes if index < len(operands)}) > 1


# A fold replaces an operation in the editor and returns its name for the report, or returns None.
# Binding an operation is slow, so each fold first makes the tests that need no binding.
Fold = Callable[[_Folder, Operation], str | None]


def fold(graph: Graph, changes: list[Change], expand: bool = False) -> Graph:
    """With `expand`, constants are folded even if they grow, as dequantized weights do."""
    folds = (_expanded_constant if expand else _constant, _copy, _pair)
    graph = _sweep(graph, folds, changes)
    if _transposes(graph) > 1:
        trial: list[Change] = []
        sunk = _sweep(graph, (*folds, _sink), trial)
        if _transposes(sunk) < _transposes(graph):
            changes += [change for change in trial if change.rewrite]
            return sunk
    return graph


def _transposes(graph: Graph) -> int:
    return sum(operation.type == "TRANSPOSE" for operation in graph.operations)


def _sweep(graph: Graph, folds: Sequence[Fold], changes: list[Change]) -> Graph:
    editor = _Folder(graph)
    for operation in editor:
        how = None
        if isinstance(operation.type, str) and not any(
            o.subgraph for o in editor.select(operation.inputs)
        ):
            try:
                tried = (each(editor, operation) for each in folds)
                how = next((done for done in tried if done is not None), None)
            except (Unknown, Violation):
                pass  # a shape or parameter is known only at run time
        if how is None:
            editor.keep(operation)
        else:
            changes.append(Change(how, Fidelity.IDENTICAL, operation.type_name, operation.name))
    return editor.finish()


def _bound(editor: Editor, operation: Operation) -> Op:
    declaration = STANDARD.declaration(operation.type)
    inputs, outputs = editor.select(operation.inputs), editor.select(operation.outputs)
    return checked(declaration(inputs, outputs, is_imported=operation.is_imported))


def _reads_constants(editor: Editor, operation: Operation) -> bool:
    return all(x.data is not None or x.omitted for x in editor.select(operation.inputs))


def _constant(editor: Editor, operation: Operation) -> str | None:
    if not _reads_constants(editor, operation):
        return None
    read, written = (
        sum(operand.nbytes or 0 for operand in editor.select(side))
        for side in (operation.inputs, operation.outputs)
    )
    return _expanded_constant(editor, operation) if written <= read + FREE_GROWTH else None


def _expanded_constant(editor: Editor, operation: Operation) -> str | None:
    results = editor.select(operation.outputs)
    if (
        not _reads_constants(editor, operation)
        or Trait.RANDOM in (op := _bound(editor, operation)).traits
        or any(not 0 < (result.nbytes or 0) <= LARGEST_FOLDED for result in results)
        or not set(operation.outputs).isdisjoint(editor.outputs)
    ):
        return None
    for index, result, array in zip(operation.outputs, results, constant_results(op), strict=True):
        editor.operands[index] = result.holding(array)
    return "constants folded"


def _is_same(a: Operand, b: Operand, has_same_size: bool) -> bool:
    """Equal sizes settle one extent that is unknown."""
    if quantization_of(a) != quantization_of(b) or a.shape is None or a.shape != b.shape:
        return False
    return a.shape.count(None) <= int(has_same_size)


def is_copy(op: Op) -> bool:
    """Whether an operation changes nothing. An int8 resize always changes negative values."""
    reshapes = Trait.RESHAPES in op.traits
    moves_nothing = (
        reshapes
        or op.name in _COPY_AT_SAME_SHAPE
        or (op.name == "TRANSPOSE" and op.order == sorted(op.order))
        or (op.name in _RESIZES and op.x.dims == op.y.dims and op.x.type is not Q8_SIGNED)
    )
    return moves_nothing and _is_same(op.x.operand, op.y.operand, reshapes)


def _copy(editor: _Folder, operation: Operation) -> str | None:
    ends = operation.outputs[0], operation.inputs[0]
    result, source = editor.select(ends)
    may_copy = has_trait(operation.type, Trait.RESHAPES) or operation.type in _MAY_COPY
    if not (may_copy and result.shape == source.shape and is_copy(_bound(editor, operation))):
        return None
    is_dropped = not editor.may_differ_in_shape(*ends) and editor.bypass(*ends)
    return "copies removed" if is_dropped else None


def _pair(editor: _Folder, operation: Operation) -> str | None:
    """Merges two operations in a row, or drops both if they cancel."""
    first = editor.writers.get(operation.inputs[0])
    if first is None or operation.type not in ("QUANTIZE", "RESHAPE", "TRANSPOSE"):
        return None
    op = _bound(editor, operation)
    source, (result, *_), types = first.inputs[0], operation.outputs, (first.type, op.name)
    is_round_trip = _is_same(editor.operands[source], editor.operands[result], has_same_size=True)
    if types == ("DEQUANTIZE", "QUANTIZE"):
        cancels = is_round_trip and op.x.type is F32 and editor.bypass(result, source)
        return "conversions that cancel" if cancels else None
    if types == ("TRANSPOSE", "TRANSPOSE"):
        earlier = _bound(editor, first).order
        order = [earlier[axis] for axis in op.order]
        if order == sorted(order) and editor.bypass(result, source):
            return "transposes that cancel"
        editor.keep(replace(operation, inputs=(source, editor.add_operand(constant(order)))))
        return "two transposes as one"
    follows_reshape = isinstance(first.type, str) and has_trait(first.type, Trait.RESHAPES)
    if follows_reshape and op.name == "RESHAPE" and _bound(editor, first).x.rank <= 4:
        cancels = is_round_trip and not editor.may_differ_in_shape(result, source)
        if not (cancels and editor.bypass(result, source)):
            editor.keep(replace(operation, inputs=(source, *operation.inputs[1:])))
        return "two reshapes as one"
    return None


def _sink(editor: Editor, operation: Operation) -> str | None:
    """Moves the transposes before an operation to after it, where they may meet their inverse."""
    earlier = (editor.writers[i].type for i in operation.inputs if i in editor.writers)
    if "TRANSPOSE" not in earlier:
        return None
    op = _bound(editor, operation)
    if not (op.is_elementwise or op.name == "CONCATENATION"):
        return None
    count = len(op.tensors)  # in all of these, the tensors come first
    read = operation.inputs[:count]
    writers = [editor.writers.get(i) for i in read if editor.operands[i].data is None]
    if not writers or any(writer is None or writer.type != "TRANSPOSE" for writer in writers):
        return None
    order, *others = (_bound(editor, writer).order for writer in writers if writer)
    if any(other != order for other in others) or len(order) != op.y.rank:
        return None
    transposable = (row.types["T"] for row in STANDARD.declaration("TRANSPOSE").signature.rows)
    if op.y.type not in transposable or any(x.channels for x in editor.select(read)):
        return None
    inverse = np.argsort(order)

    def before(index: int) -> int:
        operand = editor.operands[index]
        if operand.data is None:
            return editor.writers[index].inputs[0]
        values = operand.value()
        full = values.reshape((1,) * (len(order) - values.ndim) + values.shape)
        return editor.add_operand(replace(operand, rank0=False).holding(full.transpose(inverse)))

    parameters = operation.inputs[count:]
    if op.name == "CONCATENATION":
        parameters = (editor.add_operand(constant(order[op.axis], OperandType.INT32)),)
    shape = tuple(op.y.dims[axis] for axis in inverse)
    between = editor.add_operand(as_temporary(op.y.operand, shape=shape))
    moved = Operation(op.name, (*map(before, read), *parameters), (between,))
    editor.keep(derived(operation, moved))
    perm = editor.add_operand(constant(order))
    editor.keep(derived(operation, Operation("TRANSPOSE", (between, perm), operation.outputs)))
    return ""  # only the transposes that then cancel are reported

"""Making nncli's own operations standard again, once their sizes are known."""

from dataclasses import replace

from nncli.model import Graph, OperandType, Operation, constant
from nncli.ops import STANDARD, Violation, bind, check, extra
from nncli.ops.checks import check_as_declared
from nncli.rewrite.editing import Editor

STANDARD_NAMES = {code: name for name, code in extra.WIDENED.items()} | {extra.SELECT_V2: "SELECT"}


def narrowed(graph: Graph) -> Graph:
    """The same graph, if NNAPI takes none of the widened operations as they now are."""
    editor, has_changed = Editor(graph), False
    for operation in editor:
        standard = _standard(editor, operation) if operation.type in STANDARD_NAMES else None
        has_changed |= standard is not None
        editor.keep(standard or operation)
    return editor.finish(prune=False) if has_changed else graph


def _standard(editor: Editor, operation: Operation) -> Operation | None:
    assert not isinstance(operation.type, str)
    name, inputs = STANDARD_NAMES[operation.type], operation.inputs
    if any(o.dims is None and not o.omitted for o in editor.select(inputs + operation.outputs)):
        return None
    try:
        if name.startswith("RESIZE_"):  # which takes a width and a height in place of a size
            op = bind(editor.source, operation)
            if op.pending:
                return None
            sides = [editor.add_operand(constant(n, OperandType.INT32)) for n in op.size[::-1]]
            place = [argument.name for argument, _ in op.input_indexes].index("size")
            inputs = (*inputs[:place], *sides, *inputs[place + 1 :])
        op = STANDARD.declaration(name)(editor.select(inputs), editor.select(operation.outputs))
    except Violation:
        return None
    if check(op) or check_as_declared(op):
        return None
    return replace(operation, type=name, inputs=inputs, label="", reason="")

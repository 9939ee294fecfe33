"""Importing one operator: as a constant, as standard or extra operations, or carried whole."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from nncli.convert.importing import Inexpressible, natively_or, reporting_bugs, source_shape
from nncli.convert.tflite.format import tensors
from nncli.convert.tflite.format.counterparts import BROADCASTING, ELEMENTWISE, POOLS
from nncli.convert.tflite.format.parsing import damaged
from nncli.convert.tflite.format.schema import ABSENT, BUILTIN_NAMES, Table, TensorType
from nncli.convert.tflite.format.tensors import BYTES
from nncli.convert.tflite.importer import fragments
from nncli.convert.tflite.importer.folding import fold
from nncli.convert.tflite.importer.lowerings import IMPORTS
from nncli.convert.tflite.importer.node import THROUGH_FLOAT, Import, Node
from nncli.convert.tflite.importer.scope import Scope
from nncli.errors import BadData
from nncli.graph import Ref
from nncli.model import Operand, OperandType, Shape, agree, merge

BUILTINS = frozenset(BUILTIN_NAMES.values())

STATE_IS_RESET = "state starts afresh on each run; --expose-state makes it inputs and outputs"
WEIGHTS_GROW = "sparse or 4-bit constants become dense ones, of at least a byte a value"

# What is known of the result of an operator that NNAPI's shape rules do not cover.
KEEPS_SHAPE = {
    *(*ELEMENTWISE, "CAST", "CEIL", "COS", "CUMSUM", "DEQUANTIZE", "ELU", "GELU", "LEAKY_RELU"),
    *("LOG_SOFTMAX", "QUANTIZE", "REVERSE_V2", "ROUND", "SIGN", "SOFTMAX", "SQUARE"),
}
BROADCASTS = {*BROADCASTING, "ATAN2", "FLOOR_DIV", "FLOOR_MOD", "SELECT_V2", "SQUARED_DIFFERENCE"}
KEEPS_SIZE = {"EXPAND_DIMS", "RESHAPE", "SQUEEZE", "TRANSPOSE"}
KEEPS_BATCH = {
    *(*POOLS, "CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "RFFT2D"),
    *("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "UNIDIRECTIONAL_SEQUENCE_LSTM"),
}


# Adds standard operations for a node, given its number, or raises `Inexpressible`.
Lowering = Callable[[Node, int], None]


def import_operator(scope: Scope, number: int, operator: Table, lowering: Lowering) -> None:
    node = Node(scope, operator)
    try:
        with reporting_bugs(f"node {number} {node.builtin}"):
            for index in operator.inputs:
                if index != ABSENT:
                    scope.load(index)
            natively_or(scope.builder, lambda: lowering(node, number), partial(_carry, node))
    except BadData as error:
        if not error.message.startswith("node "):  # the innermost one is enough
            error.locate(f"node {number} {node.builtin}" + f' "{node.name}"' * bool(node.name))
        raise


def keeping_meaning(node: Node, number: int) -> None:
    if (constant := fold(node)) is not None:
        node.scope.values[node.operator.outputs[0]] = node.builder.operand(constant)
        return
    way = IMPORTS.get(node.builtin)
    if way is None:
        kind = "operation" if node.builtin in BUILTINS else "counterpart of the custom operation"
        raise Inexpressible(f"NNAPI has no {kind} {node.builtin}")
    try:
        lower(node, way)
    except Inexpressible as refusal:
        try:
            lower(node, way, extra_reason=str(refusal))
        except Inexpressible:
            raise refusal from None


def lower(node: Node, way: Import, extra_reason: str = "") -> None:
    """Imports a node as standard operations, or given an `extra_reason` also as nncli's own."""

    def attempt(in_float: bool) -> None:
        fresh = partial(
            Node, node.scope, node.operator, in_float=in_float, extra_reason=extra_reason
        )
        # LiteRT works out every result's shape anew, so files get away with stale ones.
        node.first_of(
            lambda: _apply(way, fresh()),
            lambda: _apply(way, fresh(trusts_shapes=False)),
            reason_of_last=True,
        )

    if way.through_float:
        node.first_of(lambda: attempt(in_float=False), lambda: attempt(in_float=True))
    else:
        attempt(in_float=False)


def _apply(way: Import, node: Node) -> None:
    given = way.function(node)
    results = [given] if isinstance(given, Ref | Operand) else given
    refs = [_stored(node, position, result) for position, result in enumerate(results)]
    written = dict(zip(node.operator.outputs, refs, strict=False))  # scratch is left out
    scope = node.scope
    for index, ref in (written | node.new_state).items():
        is_wide = scope.subgraph.tensors[index].type == TensorType.INT64
        is_narrowed = is_wide and ref.operand.type is OperandType.TENSOR_INT32
        (scope.narrowed if is_narrowed else scope.values)[index] = ref
    scope.widened_weights |= node.widened_weights
    _record_changes(node)


def _record_changes(node: Node) -> None:
    scope, changes = node.scope, node.changes
    tables = [scope.subgraph.tensors[index] for index in node.operator.inputs if index != ABSENT]
    is_stateful = node.builtin == "ASSIGN_VARIABLE" or any(table.isVariable for table in tables)
    if is_stateful and not (scope.state and scope.state.is_exposed):
        changes.append(STATE_IS_RESET)
    for index in node.operator.inputs:
        if (ref := scope.find(index)) and ref.operand.data is not None:
            table = scope.subgraph.tensors[index]
            if table.sparsity or table.type == TensorType.INT4:
                changes.append(WEIGHTS_GROW)
    if node.in_float:
        changes.append(THROUGH_FLOAT)
    for change in changes:
        scope.subgraphs.changes.setdefault(change, {})[node.operator] = node.builtin


def _stored(node: Node, position: int, result: Ref | Operand) -> Ref:
    ref = result if isinstance(result, Ref) else node.builder.operand(result)
    if node.in_float and (declared := node.declared(position)).type in BYTES:
        return node.add("QUANTIZE", ref, output=declared)
    return ref


def _carry(node: Node, reason: str) -> None:
    scope, operator = node.scope, node.operator
    is_custom = node.builtin not in BUILTINS
    inputs = {}
    for index in (index for index in operator.inputs if index != ABSENT):
        if index in scope.handles:
            raise BadData(f'it takes the variable "{scope.handles[index]}", but {reason}')
        if scope.has_operand(index):
            inputs[index] = scope.value(index)
        elif not (is_custom or _stays_inside(scope, index)):
            raise damaged(scope.why_no_operand(index))

    outputs = [(index, _result(node, i, is_custom)) for i, index in enumerate(operator.outputs)]
    for index, ref in inputs.items():
        table = scope.subgraph.tensors[index]
        if table.isVariable and scope.state_is_read_again(index):
            outputs.append((index, tensors.describe(table, ref.operand.shape)))
    refs = fragments.add_operator(
        scope.builder, scope.model, scope.subgraph, operator, inputs, outputs, reason
    )
    scope.values.update(zip((index for index, _ in outputs), refs, strict=True))
    _record_changes(node)


def _stays_inside(scope: Scope, index: int) -> bool:
    return scope.is_empty(index) or tensors.has_data(scope.model, scope.subgraph.tensors[index])


def _result(node: Node, position: int, is_custom: bool) -> Operand:
    table, declared = node.output_table(position), node.declared(position)
    if known := node.scope.known_shapes.get(node.operator.outputs[position]):
        return tensors.describe(table, source_shape(known))
    if is_custom and not (table.shape or table.hasRank):
        return tensors.describe(table, None)
    if node.builtin in ("UNIQUE", "WHERE") and position == 0:  # the values decide its length
        return tensors.describe(table, [None, *table.shape[1:]] if table.shape else None)
    inferred = _inferred_shape(node, declared.shape)
    if inferred is not None and node.builtin in KEEPS_SHAPE | BROADCASTS:
        inputs = (
            node.scope.find(index)
            for index in node.operator.inputs[: 1 if node.builtin in KEEPS_SHAPE else None]
        )
        return replace(declared, shape=inferred, rank0=all(x and x.operand.rank0 for x in inputs))
    fits = agree(declared.shape, inferred)
    return replace(declared, shape=merge(declared.shape, inferred)) if fits else declared


def _inferred_shape(node: Node, declared: Shape) -> Shape:
    """Fills in a dynamic batch, so that the operations that follow can be compiled."""
    given = [node.scope.values.get(index) for index in node.operator.inputs]
    shapes = [ref.operand.dims if ref else None for ref in given]
    first = shapes[0] if shapes else None
    if first is None or node.builtin in KEEPS_SHAPE:
        return first
    if node.builtin in BROADCASTS:
        if None in shapes:
            return None
        known = [shape for shape in shapes if shape]
        rank = max(map(len, known), default=0)
        return tuple(map(max, zip(*[(1,) * (rank - len(s)) + s for s in known], strict=True)))
    if not declared or declared.count(None) != 1:
        return None
    if node.builtin in KEEPS_SIZE:
        rest = math.prod(first) // math.prod(extent or 1 for extent in declared)
        return tuple(extent or rest or None for extent in declared)
    return (first[0], *declared[1:]) if node.builtin in KEEPS_BATCH else None

"""Importing one operator: as standard or extra operations, or carried whole."""

from collections.abc import Callable
from functools import partial

from nncli.convert.importing import Inexpressible, natively_or, reporting_bugs
from nncli.convert.tflite.format import tensors
from nncli.convert.tflite.format.parsing import damaged
from nncli.convert.tflite.format.schema import ABSENT, BUILTIN_NAMES, DTYPES, Table, TensorType
from nncli.convert.tflite.format.tensors import BYTES
from nncli.convert.tflite.importer import fragments
from nncli.convert.tflite.importer.carried import carried_results
from nncli.convert.tflite.importer.lowerings import IMPORTS, fourier
from nncli.convert.tflite.importer.node import THROUGH_FLOAT, Import, Node
from nncli.convert.tflite.importer.originals import Imported
from nncli.convert.tflite.importer.scope import Scope
from nncli.errors import BadData
from nncli.graph import Ref
from nncli.model import Operand, OperandType

BUILTINS = frozenset(BUILTIN_NAMES.values())

STATE_IS_RESET = (
    "state starts afresh on each run, except in a library or a stream; "
    "--expose-state makes it inputs and outputs"
)
WEIGHTS_GROW = "sparse or 4-bit constants become dense ones, of at least a byte a value"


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
        if not error.places:  # the innermost node is enough
            error.locate(f"node {number} {node.builtin}" + f' "{node.name}"' * bool(node.name))
        raise


def keeping_meaning(node: Node, number: int) -> None:
    way = fourier.way_for(node) or IMPORTS.get(node.builtin)
    if way is None:
        kind = "operation" if node.builtin in BUILTINS else "counterpart of the custom operation"
        raise Inexpressible(f"NNAPI has no {kind} {node.builtin}")
    try:
        _lower(node, way)
    except Inexpressible as refusal:
        try:
            _lower(node, way, extra_reason=str(refusal))
        except Inexpressible:
            raise refusal from None


def _lower(node: Node, way: Import, extra_reason: str = "") -> None:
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
    outputs = enumerate(zip(node.operator.outputs, results, strict=False))  # scratch is left out
    written = {index: _stored(node, position, y) for position, (index, y) in outputs if y}
    scope = node.scope
    _keep_original(node, written | node.new_state)
    for index, ref in (written | node.new_state).items():
        (scope.narrowed if _is_narrowed(scope, index, ref) else scope.values)[index] = ref
    scope.widened_weights |= node.widened_weights
    _record_changes(node)


def _keep_original(node: Node, results: dict[int, Ref]) -> None:
    scope, operator = node.scope, node.operator
    inputs = {index: scope.values[index] for index in operator.inputs if index in scope.values}
    is_narrowed = any(index in scope.narrowed for index in operator.inputs) or any(
        _is_narrowed(scope, *result) for result in results.items()
    )
    is_computed = results and set(inputs.values()).isdisjoint(results.values())
    is_computed = is_computed and all(ref.operand.data is None for ref in results.values())
    if node.keeps_original and is_computed and not is_narrowed:
        scope.subgraphs.imported.setdefault(scope.builder, []).append(
            Imported(scope.model, scope.subgraph, operator, inputs, results, node.is_dynamic_range)
        )


def _is_narrowed(scope: Scope, index: int, ref: Ref) -> bool:
    is_wide = scope.subgraph.tensors[index].type == TensorType.INT64
    return is_wide and ref.operand.type is OperandType.TENSOR_INT32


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


def _as_constant(node: Node, position: int, ref: Ref) -> Ref:
    """Integers that follow from constants and fixed extents reach NNAPI as a constant."""
    known, table = node.builder.followed(ref), node.output_table(position)
    if known.data is None or table.type not in (TensorType.INT32, TensorType.INT64):
        return ref
    if known is ref.operand and not _is_narrowed(node.scope, node.operator.outputs[position], ref):
        return ref
    value = tensors.value_of(known).astype(DTYPES[table.type])
    return node.builder.operand(tensors.holding(tensors.describe(table, value.shape), value))


def _stored(node: Node, position: int, result: Ref | Operand) -> Ref:
    ref = result if isinstance(result, Ref) else node.builder.operand(result)
    if node.in_float and (declared := node.declared(position)).type in BYTES:
        return node.add("QUANTIZE", ref, output=declared)
    return _as_constant(node, position, ref)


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

    outputs = list(zip(operator.outputs, carried_results(node, is_custom), strict=True))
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

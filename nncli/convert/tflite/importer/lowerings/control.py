"""Branches, loops, calls and resource variables."""

from dataclasses import replace

from nncli.convert.importing import require
from nncli.convert.tflite.format import tensors
from nncli.convert.tflite.format.schema import TensorType, generated, text
from nncli.convert.tflite.importer.node import Node, Results, imports
from nncli.convert.tflite.importer.scope import State
from nncli.errors import BadData
from nncli.graph import Ref
from nncli.model import common


def _arguments(node: Node, first: int = 0) -> list[Ref]:
    positions = range(first, len(node.operator.inputs))
    require(
        all(node.table(position).type != TensorType.RESOURCE for position in positions),
        "NNAPI cannot pass a variable or a hash table to a subgraph",
    )
    return [node.given(position) for position in positions]


@imports("IF")
def branch(node: Node) -> Results:
    arguments, options = _arguments(node, 1), node.options
    inputs = [(position, x.operand) for position, x in enumerate(arguments)]
    positions = range(len(node.operator.outputs))
    branches = [
        node.scope.subgraphs.graph(index, inputs, positions)
        for index in (options.thenSubgraphIndex, options.elseSubgraphIndex)
    ]
    condition = node.tensor(0)
    if condition.operand.shape == (None,):
        condition = node.reshape(condition, [1])
    results = zip(*(graph.select(graph.outputs) for graph in branches), strict=True)
    outputs = [
        replace(
            node.declared(i), shape=common(one.shape, other.shape), rank0=one.rank0 and other.rank0
        )
        for i, (one, other) in enumerate(results)
    ]
    return node.add_many("IF", condition, *branches, *arguments, outputs=outputs)


@imports("WHILE")
def loop(node: Node) -> Results:
    """TFLite carries every value round the loop; NNAPI need not copy those that never change."""
    arguments, options, subgraphs = _arguments(node), node.options, node.scope.subgraphs
    body = node.scope.model.subgraphs[options.bodySubgraphIndex]
    fits = 0 < len(arguments) == len(body.inputs) == len(body.outputs)
    require(fits, "its body takes or gives other values than the loop has")
    changes = [before != after for before, after in zip(body.inputs, body.outputs, strict=True)]
    carried = [position for position, changed in enumerate(changes) if changed] or [0]
    order = list(dict.fromkeys([*carried, *range(len(arguments))]))

    # A value keeps the shape that it enters with, unless the body turns out to change it.
    values = {position: arguments[position].operand for position in order}
    while True:
        body_graph = subgraphs.graph(options.bodySubgraphIndex, list(values.items()), carried)
        changed = {
            position: replace(values[position], shape=shape, rank0=False)
            for position, y in zip(carried, body_graph.select(body_graph.outputs), strict=True)
            if (shape := common(values[position].shape, y.shape)) != values[position].shape
        }
        if not changed:
            break
        values |= changed

    cond_graph = subgraphs.graph(options.condSubgraphIndex, list(values.items()), [0])
    outputs = [
        replace(node.declared(position), shape=values[position].shape, rank0=values[position].rank0)
        for position in carried
    ]
    xs = [arguments[position] for position in order]
    results = node.add_many("WHILE", cond_graph, body_graph, *xs, outputs=outputs)
    final = dict(zip(carried, results, strict=True))
    return [final.get(position, x) for position, x in enumerate(arguments)]


@imports("STABLEHLO_COMPOSITE")
def composite(node: Node) -> Results:
    options = node.operator.builtinOptions2
    require(isinstance(options, generated.StableHLOCompositeOptionsT), "it has no decomposition")
    index = options.decompositionSubgraphIndex
    node.keeps_original = False  # the operators of its decomposition keep theirs
    return node.scope.subgraphs.inline(node.scope, index, _arguments(node))


def _state(node: Node) -> State:
    if node.scope.state is None:
        raise BadData("NNAPI cannot keep a variable inside a branch or a loop")
    return node.scope.state


@imports("CALL_ONCE")
def initialize(node: Node) -> Results:
    state, index = _state(node), node.options.initSubgraphIndex
    kinds = {tensor.type for tensor in node.scope.model.subgraphs[index].tensors}
    require(TensorType.STRING not in kinds, "it fills a table of strings, which NNAPI lacks")
    node.scope.subgraphs.inline(node.scope, index, [])
    state.initial |= state.current
    state.current.clear()
    return []


@imports("VAR_HANDLE")
def name_variable(node: Node) -> Results:
    _state(node)
    require(node.operator.outputs, "output 0 is missing")
    parts = map(text, (node.options.container, node.options.sharedName))
    node.scope.handles[node.operator.outputs[0]] = "/".join(filter(None, parts))
    return []


def _variable_name(node: Node) -> str:
    require(node.index(0) in node.scope.handles, "input 0 does not come from a VAR_HANDLE")
    return node.scope.handles[node.index(0)]


@imports("ASSIGN_VARIABLE")
def assign_variable(node: Node) -> Results:
    _state(node).current[_variable_name(node)] = node.given(1)
    return []


@imports("READ_VARIABLE")
def read_variable(node: Node) -> Results:
    state, name = _state(node), _variable_name(node)
    if name in state.current:
        return state.current[name]
    if state.is_exposed and name not in state.constants:
        table = node.output_table()
        like = tensors.describe(table, table.shape)
        if start := state.initial.get(name):
            like = start.operand
        state.current[name] = state.expose(
            node.builder, like, name, lambda: state.current[name], start
        )
        return state.current[name]
    if name not in state.initial:
        fix = "make it an input with --expose-state"
        raise BadData(f'the variable "{name}" is read before it has a value', fix)
    return state.initial[name]

"""If and Loop, as IF and WHILE."""

from collections.abc import Callable, Sequence

import numpy as np
from onnx import GraphProto, TensorProto, helper

from nncli.convert.importing import Inexpressible
from nncli.convert.onnx.extension import STANDARD_TYPES
from nncli.convert.onnx.formulas import settle
from nncli.convert.onnx.graph_writer import GraphWriter, describe, require_standard
from nncli.convert.onnx.source import Malformed, Node, OnnxValue
from nncli.graph import Builder, Ref
from nncli.model import Graph
from nncli.ops.numerics.quantization import INT32_MAX
from nncli.rewrite.composing.symbols import Symbols, erased, unrelated
from nncli.rewrite.forms import failing_branch

# From a subgraph, its inputs and the values that it can name, to the graph and its outputs.
ImportGraph = Callable[
    [GraphProto, Sequence[OnnxValue], dict[str, OnnxValue]], tuple[Graph, list[OnnxValue]]
]


def lower_if(g: GraphWriter, node: Node, symbols: Symbols, import_graph: ImportGraph) -> None:
    condition = g.ref(node.x)
    arguments = [g.ref(value) for value in _passed(node)]
    branches = []
    for name in ("then_branch", "else_branch"):
        scope = _inner_scope(node, symbols)
        inputs = [value for value in scope.values() if value.constant is None]
        if fault := node.branch_faults.get(name):
            message = f"it took its {name}, which does not fit these shapes: {fault}"
            xs, ys = (list(map(describe, side)) for side in (inputs, node.writes))
            graph = failing_branch(node.get(name).name, xs, ys, message, node.name)
        else:
            graph, results = import_graph(node.get(name), inputs, scope)
            _require_same_ranks(results, node.writes)
        branches.append(graph)
    _add(g, node.writes, "IF", condition, *branches, *arguments)


def lower_loop(g: GraphWriter, node: Node, symbols: Symbols, import_graph: ImportGraph) -> None:
    """The loop's values are the carried ones, the condition, a counter and the captured ones.

    A trip count that is computed comes last.
    """
    body, initial = node.get("body"), [value for value in node.inputs[2:] if value is not None]
    if len(node.outputs) != len(initial) or len(node.writes) != len(initial):
        raise Inexpressible("it gathers a result from each iteration, which WHILE cannot")
    if not initial or len(body.input) != len(initial) + 2:
        raise Malformed("its body's inputs are not those of the loop")
    limit = _trip_limit(g, node)
    trips = [limit] if isinstance(limit, OnnxValue) else []
    proceed = node.optional(1)
    start = proceed or OnnxValue.of(np.array(True), "proceed")
    values = [*initial, start, OnnxValue.of(np.array(0, np.int32), "iteration")]
    arguments = [g.ref(value) for value in (*values, *_passed(node), *trips)]

    counted, names = _counting(body, keeps_condition=proceed is not None)
    scope = _inner_scope(node, symbols)
    captured = [value for value in scope.values() if value.constant is None]
    captured += (_stand_in(value, value.name, symbols) for value in trips)
    state = [_stand_in(value, name, symbols) for value, name in zip(values, names, strict=True)]
    for value in state:  # its open extents may change with each iteration
        value.extents = unrelated(value.shape)
    scope.update((value.name, value) for value in state)
    step, results = import_graph(counted, [*state, *captured], scope)
    if any(r.shape != v.shape for r, v in zip(results, state, strict=True)):
        raise Inexpressible("a value that it carries changes its rank, or a fixed extent")
    _add(g, node.writes, "WHILE", _condition(step, len(initial), limit), step, *arguments)


def _trip_limit(g: GraphWriter, node: Node) -> int | OnnxValue | None:
    """The loop's trip count, or None if it has none or an int32 counter cannot reach it."""
    if (given := node.optional(0)) is None:
        return None
    if given.size != 1:
        raise Malformed("its trip count is not one number")
    if given.constant is None:
        return g.narrowed(given)
    return max(given.constant.item(), 0) if given.constant.item() < INT32_MAX else None


def _counting(body: GraphProto, keeps_condition: bool) -> tuple[GraphProto, list[str]]:
    """The body with an int32 counter that it advances itself, and the names of its inputs."""
    counted = GraphProto()
    counted.CopyFrom(body)
    iteration, condition, *carried = (info.name for info in body.input)
    count, one, following = (f"{iteration}/{part}" for part in ("count", "one", "next"))
    counted.initializer.append(helper.make_tensor(one, TensorProto.INT32, [], [1]))
    counted.node.insert(0, helper.make_node("Cast", [count], [iteration], to=TensorProto.INT64))
    counted.node.append(helper.make_node("Add", [count, one], [following]))
    next_condition, *results = (info.name for info in body.output)
    outputs = [*results, next_condition if keeps_condition else condition, following]
    counted.ClearField("output")
    for name in outputs:
        counted.output.add(name=name)
    return counted, [*carried, condition, count]


def _condition(body: Graph, position: int, limit: int | OnnxValue | None) -> Graph:
    builder = Builder(f"{body.name}/condition")
    inputs = [builder.operand(operand) for operand in body.select(body.inputs)]
    proceed, count = inputs[position : position + 2]
    most = inputs[-1] if isinstance(limit, OnnxValue) else [limit]
    other = proceed if limit is None else builder.add("LESS", count, most)
    return builder.graph(builder.add("LOGICAL_AND", proceed, other))


def _passed(node: Node) -> list[OnnxValue]:
    return [value for value in node.captured.values() if value.constant is None]


def _inner_scope(node: Node, symbols: Symbols) -> dict[str, OnnxValue]:
    def captured(value: OnnxValue, name: str) -> OnnxValue:
        if value.constant is not None:
            return OnnxValue.of(value.constant, name)
        inner = _stand_in(value, name, symbols)
        if value.symbolic is not None:
            settle(inner, np.array(erased(value.symbolic.flat), object).reshape(value.dims))
        return inner

    return {name: captured(value, name) for name, value in node.captured.items()}


def _stand_in(value: OnnxValue, name: str, symbols: Symbols) -> OnnxValue:
    """A value as a subgraph sees it, which can read no extents but those of its own inputs."""
    extents = value.extents and tuple(map(symbols.abbreviated, value.extents))
    return OnnxValue(name, value.element, extents, quantization=value.quantization)


def _require_same_ranks(results: Sequence[OnnxValue], ys: Sequence[OnnxValue]) -> None:
    """A result of unknown rank can be any but a scalar, which is stored as a vector."""
    for result, y in zip(results, ys, strict=True):
        if y.extents is None and result.extents != () and y.element in STANDARD_TYPES:
            continue
        if result.element not in STANDARD_TYPES:  # it may be empty
            require_standard(result)
        if y.extents is None or result.rank != y.rank:
            raise Inexpressible("its branches give results of different ranks")


def _add(g: GraphWriter, ys: Sequence[OnnxValue], type: str, *inputs: Ref | Graph) -> None:
    for y in ys:
        if y.extents is not None or type == "WHILE":
            require_standard(y)
    refs = g.builder.add_many(type, *inputs, outputs=list(map(describe, ys)), name=g.name)
    for y, ref in zip(ys, refs, strict=True):
        g.record(y, ref)


LOWERINGS = {"If": lower_if, "Loop": lower_loop}

"""From ONNX's messages to the nodes that are left once all that is constant has been computed."""

from collections import ChainMap, deque
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from graphlib import CycleError, TopologicalSorter

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper

from nncli.convert.importing import Inexpressible, reporting_bugs
from nncli.convert.onnx import guards
from nncli.convert.onnx.contrib import standard_nodes
from nncli.convert.onnx.folding import Folder
from nncli.convert.onnx.forking import depth, forked
from nncli.convert.onnx.inference import Inference
from nncli.convert.onnx.protos import captured_names, domain_of
from nncli.convert.onnx.source import Malformed, Node, OnnxValue, describe_node
from nncli.convert.onnx.tensors import to_array, to_dense
from nncli.errors import BadData
from nncli.model.extents import symbols_of
from nncli.rewrite.composing.symbols import unrelated

Scope = MutableMapping[str, OnnxValue]
BRANCHES = ("then_branch", "else_branch")
SIZED_BY_DATA = {"Compress", "Loop", "NonMaxSuppression", "NonZero", "Unique"}
MOST_NESTED_FORKS = 4  # each doubles what follows it


@contextmanager
def _at_node(proto: NodeProto) -> Iterator[None]:
    """Reports a malformed node as an error that names it."""
    try:
        with reporting_bugs(describe_node(proto)):
            yield
    except Inexpressible as error:
        raise BadData(f"{describe_node(proto)} is malformed: {error!s:.300}") from error


class Analysis:
    """Infers shapes and folds constants. One instance serves all the graphs of a model."""

    def __init__(self, weight_bytes: int) -> None:
        self.inference = Inference()
        self._folder = Folder(weight_bytes)
        self._branch_faults = 0  # how many have been found so far

    def graph(
        self, graph: GraphProto, scope: Scope, opsets: Mapping[str, int]
    ) -> tuple[list[Node], list[OnnxValue]]:
        """The nodes that the outputs need, in order, and the outputs. `scope` has the inputs."""
        nodes = list(self._walk(graph, scope, opsets))
        outputs = [_find(scope, output.name, "the graph") for output in graph.output]
        return _connect(nodes, outputs), outputs

    def _walk(self, graph: GraphProto, scope: Scope, opsets: Mapping[str, int]) -> Iterator[Node]:
        for tensor in graph.initializer:
            scope[tensor.name] = OnnxValue.of(to_array(tensor), tensor.name)
        for sparse in graph.sparse_initializer:
            scope[sparse.values.name] = OnnxValue.of(to_dense(sparse), sparse.values.name)
        declared = {info.name: info.type for info in (*graph.value_info, *graph.output)}

        waiting = deque(_sorted(graph.node))
        while waiting:
            with _at_node(proto := waiting.popleft()):
                node = _node(proto, scope, opsets)
                if node.op == "Identity" and len(proto.output) == 1:
                    scope[proto.output[0]] = node.x
                elif node.op == "If" and node.x.constant is not None:
                    if node.x.size != 1:
                        raise Malformed("its condition is not one value")
                    yield from self._inlined(node, BRANCHES[not node.x.constant.item()], scope)
                elif node.op == "If" and (name := self._guarded_branch(node)):
                    yield from self._inlined(node, name, scope)
                elif body := standard_nodes(node):
                    waiting.extendleft(reversed(body))
                else:
                    self._examine(node, declared)
                    if _may_fork(node) and (
                        nodes := forked(proto, waiting, [y.name for y in graph.output])
                    ):
                        waiting = deque(nodes)
                        continue
                    scope.update((value.name, value) for value in node.writes)
                    if any(value.constant is None for value in node.writes):
                        yield node
        for output in graph.output:
            if output.name in scope:
                self.inference.adopt(scope[output.name], output.type, with_shape=False)

    def _examine(self, node: Node, declared: Mapping[str, TypeProto]) -> None:
        faults = self._branch_faults
        if node.op == "If":
            self._infer_branches(node)
        else:
            self.inference.infer(node)
        if node.op == "Loop":
            self._infer_carried(node)
        node.has_faulty_branch = self._branch_faults > faults
        sized_by_data = node.op in SIZED_BY_DATA or any(v.sized_by_data for v in node.reads)
        for value in node.writes:
            value.sized_by_data = sized_by_data
            if value.name in declared:
                # Only for an operation that nothing here knows is a declaration all there is.
                self.inference.adopt(value, declared[value.name], with_shape=node.schema is None)
        if node.schema is not None:
            self._folder.fold(node)

    def _results(
        self, graph: GraphProto, node: Node, inputs: Sequence[OnnxValue] = ()
    ) -> list[OnnxValue]:
        """What one of the node's subgraphs gives for these inputs. Nothing of it is kept."""
        scope = node.captured | {info.name: v for info, v in zip(graph.input, inputs, strict=False)}
        with self._folder.refunding():
            deque(self._walk(graph, scope, node.opsets), maxlen=0)
        return [_find(scope, output.name, "a subgraph") for output in graph.output]

    def _infer_branches(self, node: Node) -> None:
        """An If gives what its branches have in common.

        A model may hold a branch that does not fit its inputs' shapes, if it never takes it.
        """
        sound = []
        for name in BRANCHES:
            branch = _branch(node, name)
            try:
                sound.append(self._results(branch, node))
            except BadData as error:
                if node.branch_faults:
                    raise
                node.branch_faults[name] = error.message
                self._branch_faults += 1
        outer = symbols_of(*(n for value in node.reads for n in value.extents or ()))
        for y, first, last in zip(node.outputs, sound[0], sound[-1], strict=True):
            if first.element and last.element and first.element != last.element:
                raise Malformed(f"its branches give {first.type_name} and {last.type_name}")
            if y is None:
                continue
            y.element = first.element or last.element
            y.other_type = _shapeless(first.other_type or last.other_type)
            if None not in (first.extents, last.extents) and first.rank == last.rank:
                pairs = zip(first.sizes, last.sizes, strict=True)
                y.extents = self.inference.symbols.extents(
                    a if a == b and symbols_of(a) <= outer else None for a, b in pairs
                )

    def _infer_carried(self, node: Node) -> None:
        """Infers the shapes of a Loop's carried values, if its body leaves them unchanged."""
        body, initial = node.get("body"), node.inputs[2:]
        if not isinstance(body, GraphProto) or len(body.input) != len(initial) + 2:
            raise Malformed("its body's inputs are not those of the loop")
        carried = [
            OnnxValue("", v.element, unrelated(v.shape), other_type=v.other_type)
            for v in initial
            if v
        ]
        counters = [OnnxValue("", element, ()) for element in (TensorProto.INT64, TensorProto.BOOL)]
        try:
            results = self._results(body, node, [*counters, *carried])[1 : 1 + len(carried)]
        except BadData:
            return  # the loop may never run its body
        if [value.shape for value in results] == [value.shape for value in carried]:
            for y, value in zip(node.outputs, carried, strict=False):
                if y is not None and value.element:
                    y.element, y.extents = value.element, unrelated(value.shape)

    def _guarded_branch(self, node: Node) -> str | None:
        """The name of a branch that can stand for the whole If. See `guards.py`."""
        if (found := guards.emptied(node)) is None:
            return None
        answer, captured = found
        guard, name = _branch(node, BRANCHES[not answer]), BRANCHES[answer]
        branch, scope = _branch(node, name), dict(captured)
        try:
            guarded = self._results(guard, replace(node, captured=captured))
            with self._folder.refunding():
                nodes = list(self._walk(branch, scope, node.opsets))
        except BadData:
            return None  # the guard is needed
        results = [_find(scope, output.name, "a branch") for output in branch.output]
        return name if guards.gives_alike(nodes, results, guarded) else None

    def _inlined(self, node: Node, taken: str, scope: Scope) -> Iterator[Node]:
        branch, inner = _branch(node, taken), ChainMap({}, scope)
        for inlined in self._walk(branch, inner, node.opsets):
            inlined.inlined_for = node.proto.output[0]
            yield inlined
        for name, output in zip(node.proto.output, branch.output, strict=True):
            scope[name] = _find(inner, output.name, "a branch")


def _may_fork(node: Node) -> bool:
    if node.op != "If" or all(y.extents is not None or not y.element for y in node.writes):
        return False
    has_ranks = all(value.extents is not None for value in node.reads)
    return has_ranks and depth(node.writes[0].name) < MOST_NESTED_FORKS


def _shapeless(type: TypeProto | None) -> TypeProto | None:
    """The type of a sequence or an optional, without the shape of the tensors in it."""
    if type is None:
        return None
    inner = stripped = TypeProto()
    stripped.CopyFrom(type)
    while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, kind).elem_type
    if kind == "tensor_type":
        inner.tensor_type.ClearField("shape")
    return stripped


def _branch(node: Node, name: str) -> GraphProto:
    branch = node.get(name)
    if not isinstance(branch, GraphProto) or len(branch.output) != len(node.outputs):
        raise Malformed(f"it has no {name} with {len(node.outputs)} outputs")
    return branch


def _find(scope: Scope, name: str, reader: str) -> OnnxValue:
    if name not in scope:
        raise BadData(f'{reader} needs "{name}", which nothing computes')
    return scope[name]


@cache
def _schema(op_type: str, version: int, domain: str) -> onnx.defs.OpSchema | None:
    known = onnx.defs.has(op_type, version, domain)
    return onnx.defs.get_schema(op_type, version, domain) if known else None


def _node(proto: NodeProto, scope: Scope, opsets: Mapping[str, int]) -> Node:
    domain = domain_of(proto.domain)
    if domain not in opsets:
        raise Malformed(f'the model imports no opset of its domain, "{domain}"')
    if not any(proto.output):
        raise Malformed("it has no outputs")
    reader = describe_node(proto)
    inputs = [_find(scope, name, reader) if name else None for name in proto.input]
    if (
        (domain, proto.op_type) == ("", "CastLike")
        and inputs[1:]
        and inputs[1]
        and inputs[1].element
    ):
        proto, inputs = _as_cast(proto, inputs[1].element), inputs[:1]
    if (domain, proto.op_type) == ("", "Range"):
        inputs = [value and _as_scalar(value) for value in inputs]
    if (domain, proto.op_type) == ("", "Slice") and len(inputs) == 5:
        inputs[2] = _backward_ends(inputs[2], inputs[4])
    schema = _schema(proto.op_type, opsets[domain], domain)
    # An operation that the opset lacks must not be taken for the standard one of that name.
    op = proto.op_type if schema and not domain else f"{domain}.{proto.op_type}"
    captured = {name: _find(scope, name, reader) for name in captured_names(proto)}
    node = Node(proto, op, schema, opsets, inputs, [], captured)
    node.outputs = [OnnxValue(name) if name else None for name in proto.output]
    if schema is not None and not proto.output[0] and schema.min_output:
        raise Malformed("its first output has no name")
    return node


def _as_scalar(value: OnnxValue) -> OnnxValue:
    """Exporters give Range vectors of one element, which engines accept and inference does not."""
    if value.constant is None or value.size != 1:
        return value
    return OnnxValue.of(value.constant.reshape(()), value.name)


def _backward_ends(ends: OnnxValue | None, steps: OnnxValue | None) -> OnnxValue | None:
    """To ONNX Runtime the largest integer means "to the end", even for a slice that goes back."""
    if not (ends and steps) or ends.constant is None or steps.constant is None:
        return ends
    if ends.extents != steps.extents or {ends.dtype.kind, steps.dtype.kind} != {"i"}:
        return ends
    is_open = np.isin(ends.constant, (2**31 - 1, 2**63 - 1)) & (steps.constant < 0)
    return OnnxValue.of(np.where(is_open, np.iinfo(ends.dtype).min, ends.constant), ends.name)


def _as_cast(cast_like: NodeProto, element: int) -> NodeProto:
    """CastLike as a Cast. It drops the second input, which could prevent folding."""
    cast = helper.make_node(
        "Cast", cast_like.input[:1], cast_like.output, cast_like.name, to=element
    )
    cast.attribute.extend(cast_like.attribute)
    return cast


def _sorted(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """The nodes in execution order, which ONNX requires but some graph editors do not keep."""
    writers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in writers:
                raise BadData(f'"{name}" is computed twice')
            writers[name] = index
    needs = {
        index: [writers[name] for name in (*node.input, *captured_names(node)) if name in writers]
        for index, node in enumerate(nodes)
    }
    if all(earlier < index for index, needed in needs.items() for earlier in needed):
        return list(nodes)
    try:
        return [nodes[index] for index in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        node = nodes[error.args[1][0]]
        raise BadData(f'node {node.op_type} "{node.name}" depends on its own result') from error


def _connect(nodes: list[Node], outputs: list[OnnxValue]) -> list[Node]:
    """Drops the nodes that no output needs or that formulas replace, and notes all readers."""
    for value in outputs:
        value.is_output = True
    needed = []
    for node in reversed(nodes):
        if not any(value.is_used for value in node.writes):
            continue
        if all(value.is_formula or value.constant is not None for value in node.writes):
            for value in node.reads:  # no reader, which would keep it from being fused
                value.is_measured = True
        else:
            needed.append(node)
            for value in node.reads:
                value.readers.append(node)
            for value in node.writes:
                value.producer = node
    return needed[::-1]

"""Turning one ONNX graph into one NNAPI graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from onnx import GraphProto, TensorProto

from nncli.convert import importing
from nncli.convert.importing import Inexpressible, reporting_bugs, require
from nncli.convert.onnx import control_flow, expansion, extension
from nncli.convert.onnx.analysis import Analysis
from nncli.convert.onnx.fusion import activation_of, as_quantized
from nncli.convert.onnx.graph_writer import FIX_SIZES, GraphWriter, as_int32, require_standard
from nncli.convert.onnx.lowerings import LOWERINGS
from nncli.convert.onnx.lowerings.shaping import widen
from nncli.convert.onnx.protos import node_numbers
from nncli.convert.onnx.quantized import assign_quantization
from nncli.convert.onnx.registry import Lowering, Trait
from nncli.convert.onnx.source import BYTES, PLAIN_INTEGERS, Node, OnnxValue
from nncli.errors import BadData
from nncli.graph import Ref
from nncli.model import Graph, Operand
from nncli.model.extents import Undecided
from nncli.rewrite.bounds import INT32, Bounds
from nncli.rewrite.fusing import fuse_activations
from nncli.rewrite.rule import DOES_NOT_FIT, NeedsSizes

Refuse = Callable[[Exception], None]

UPGRADED_OPSET = 13
REDUCTIONS_DEFINED_SINCE = 18  # the opset from which ReduceL2 and its like have functions


class Importer:
    def __init__(
        self, analysis: Analysis, opsets: Mapping[str, int], name: str, has_open_inputs: bool
    ) -> None:
        self._has_open_inputs = has_open_inputs  # of the model, which --input-shape could fix
        self._analysis = analysis
        self._opsets = opsets
        self._g = GraphWriter(name, has_open_inputs)

    def graph(
        self,
        proto: GraphProto,
        inputs: Sequence[OnnxValue],
        scope: dict[str, OnnxValue],
        numbers: Mapping[str, int],
    ) -> tuple[Graph, list[OnnxValue]]:
        """The graph and its outputs. `scope` names the inputs and constants; it is used up.

        `numbers` has the number in the file of the node that gives each value.
        """
        g = self._g
        nodes, outputs = self._analysis.graph(proto, scope, self._opsets)
        scope.clear()  # frees the constants that folding has replaced
        assign_quantization(nodes)
        for value in inputs:
            g.add_input(value)
        for node, number in zip(nodes, _numbered(nodes, numbers), strict=True):
            with reporting_bugs(node.place), g.builder.source_node(number) as results:
                self._lower(node, partial(self._extend, node))
                if node.proto.output[0] in numbers:
                    results += map(g.plain_ref, node.outputs)
        graph = self._finish(outputs, [output.name for output in proto.output])
        graph = _without_lost_names(fuse_activations(graph), proto)
        return _with_numbered_outputs(graph), outputs

    def _extend(self, node: Node, refusal: Exception) -> None:
        may_fix = self._has_open_inputs and not any(value.sized_by_data for value in node.reads)
        advice = f"; {FIX_SIZES}" if may_fix and isinstance(refusal, NeedsSizes) else ""
        self._g.extend(node, f"{refusal}{advice}")

    def _lower(self, node: Node, refuse: Refuse) -> None:
        """Tries a quantized or int32 form, then the node as it stands, and then calls `refuse`."""
        if self._g.is_absorbed(node) or all(map(self._g.is_empty, node.writes)):
            return
        lowering = LOWERINGS.get(node.op)
        plainly = partial(self._attempt, partial(self._standard, node, lowering), refuse)
        if lowering and Trait.QUANTIZED in lowering.traits and _reads_dequantized(node):
            self._attempt(partial(self._quantized, node, lowering), lambda _: plainly())
        elif lowering and Trait.NARROWS in lowering.traits and _reads_widened(self._g, node):
            self._attempt(partial(self._in_int32, node, lowering), lambda _: plainly())
        else:
            plainly()

    def _attempt(self, native: Callable[[], None], otherwise: Refuse) -> None:
        try:
            with self._g.builder.attempt(), self._g.attempt():
                native()
            return
        except (*DOES_NOT_FIT, BadData) as error:
            refusal = error
        except Undecided:
            refusal = NeedsSizes("it must know a size before the run")
        otherwise(refusal)

    def _quantized(self, node: Node, lowering: Lowering) -> None:
        if node.opsets[""] < lowering.since:
            raise Inexpressible("it must be upgraded first")
        g, clamp = self._g, node.y.follower if len(node.outputs) == 1 else None
        if clamp is None or not (activation := activation_of(clamp)):
            self._apply(as_quantized(g, node), lowering)
            return
        # A clamp before the QuantizeLinear gives the same as one after it.
        whole = as_quantized(g, g.absorb(node, clamp))
        unclamped = replace(whole.y, name=node.y.name)
        self._apply(replace(whole, outputs=[unclamped]), lowering)
        order = g.order(unclamped)
        g.emit(whole.y, activation.name, g.ref(unclamped, order), order=order)

    def _standard(self, node: Node, lowering: Lowering | None) -> None:
        if node.op in control_flow.LOWERINGS:
            self._g.name, symbols = node.name, self._analysis.inference.symbols
            control_flow.LOWERINGS[node.op](self._g, node, symbols, self._subgraph)
        elif node.op in expansion.DEFINED_BY_FUNCTION:
            require_standard(node.x)
            if node.op.startswith("Reduce") and node.opsets[""] < REDUCTIONS_DEFINED_SINCE:
                self._expand(node, expansion.upgraded(node, REDUCTIONS_DEFINED_SINCE), "{reason}")
            else:
                body = expansion.definition(node)
                self._expand(node, body, "its definition has {op}, and {reason}")
        elif lowering is None:
            raise Inexpressible(f"NNAPI has no {node.op.removeprefix('.')}")
        elif node.opsets[""] < lowering.since:
            require_standard(node.x)
            self._expand(node, expansion.upgraded(node, UPGRADED_OPSET), "{reason}")
        else:
            self._apply(_as_integers(node, lowering), lowering)

    def _apply(self, node: Node, lowering: Lowering) -> None:
        g = self._g
        g.name = node.name
        node.attributes_read = set()
        lowering.function(g, node)
        for attribute in node.unread_attributes():
            raise Inexpressible(f"NNAPI has no {node.op} with {attribute}")
        for position, value in enumerate(node.outputs[1:], 1):
            if value is not None and value.is_used and not g.holds(value):
                raise Inexpressible(f'NNAPI does not give its output {position}, "{value.name}"')

    def _in_int32(self, node: Node, lowering: Lowering) -> None:
        g, y = self._g, as_int32(node.y)
        self._apply(replace(node, inputs=list(map(g.narrowed, node.given)), outputs=[y]), lowering)
        require(not g.may_have_wrapped(y), "its result may not fit in int32")
        widen(g, node.y, y)

    def _expand(self, node: Node, body: expansion.Expansion, refusal: str) -> None:
        """Lowers the body in the node's place, if all of it becomes standard operations."""
        g = self._g

        def refuse(inner: Node, reason: Exception) -> None:
            kind = NeedsSizes if isinstance(reason, NeedsSizes) else Inexpressible
            raise kind(refusal.format(op=inner.op, reason=reason))

        for inner_proto in body.graph.node:
            inner_proto.name = node.name
        nodes, results = self._analysis.graph(body.graph, dict(body.inputs), body.opsets)
        for inner in nodes:
            self._lower(inner, partial(refuse, inner))
        for value, result in zip(node.writes, results, strict=True):
            order = g.order(result)
            g.define(value, g.ref(result, order), order)

    def _subgraph(
        self, proto: GraphProto, inputs: Sequence[OnnxValue], scope: dict[str, OnnxValue]
    ) -> tuple[Graph, list[OnnxValue]]:
        importer = Importer(self._analysis, self._opsets, proto.name, self._has_open_inputs)
        return importer.graph(proto, inputs, scope, node_numbers(proto))

    def _finish(self, outputs: Sequence[OnnxValue], names: Sequence[str]) -> Graph:
        g = self._g
        held: dict[Ref, OnnxValue] = {}

        def extension_copy(value: OnnxValue, name: str, reason: str) -> Ref:
            g.name = name
            result = replace(value, name=name, constant=None)
            g.extend_with(self._opsets, "Identity", value, result, reason)
            return g.any_ref(result)

        def output(value: OnnxValue, name: str) -> importing.Output:
            if value.constant is not None and value.constant.size == 0 and not g.is_empty(value):
                ref = extension_copy(value, name, "it is empty, which NNAPI cannot declare")
            elif value.constant is not None and value.element not in extension.NUMERIC_ELEMENTS:
                ref = extension_copy(value, name, "it holds strings, which NNAPI lacks")
            else:
                g.name = name
                ref = g.any_ref(value)
            held[ref] = value
            return importing.Output(ref, name)

        def copy(source: Ref, result: Operand, reason: str) -> Ref:
            if held[source].element in extension.STANDARD_TYPES and source.operand.shape:
                return g.operation(
                    "RESHAPE", source, new_shape=g.measurer.shape(source), output=result
                )
            return extension_copy(held[source], result.name, reason)

        return importing.finish_graph(g.builder, list(map(output, outputs, names)), copy)


def _numbered(nodes: Sequence[Node], numbers: Mapping[str, int]) -> list[int]:
    """Each node's number in the file. An inlined function's nodes take that of its last node."""
    found = [max(numbers.values(), default=0)]
    for node in reversed(nodes):
        found.append(numbers.get(node.inlined_for or node.proto.output[0], found[-1]))
    return found[:0:-1]


def _without_lost_names(graph: Graph, proto: GraphProto) -> Graph:
    """A node often goes by its tensor's name. If that is fused away, nothing may pass for it."""
    lost = {name for node in proto.node for name in node.output}
    lost -= {operand.name for operand in graph.operands}
    operations = (
        replace(o, name=graph.operands[o.outputs[0]].name) if o.name in lost else o
        for o in graph.operations
    )
    return replace(graph, operations=tuple(operations))


def _with_numbered_outputs(graph: Graph) -> Graph:
    """Gives an operation that only copies an output the node number of that output."""
    numbers: dict[int, int] = {}
    operations = []
    for operation in graph.operations:
        if operation.source_node is None:
            number = max((numbers.get(index, 0) for index in operation.inputs), default=0)
            unknown = (None,) * len(operation.outputs)
            operation = replace(operation, source_node=number, source_outputs=unknown)
        numbers.update(dict.fromkeys(operation.outputs, operation.source_node or 0))
        operations.append(operation)
    return replace(graph, operations=tuple(operations))


def _reads_widened(g: GraphWriter, node: Node) -> bool:
    """Whether it computes in int64 on values that int32 holds."""
    return node.y.element == TensorProto.INT64 and all(
        value in g.widened_from
        if value.constant is None
        else Bounds.of(value.constant).within(INT32)
        for value in node.given
    )


def _reads_dequantized(node: Node) -> bool:
    producers = (value.producer for value in node.given)
    return any(producer is not None and producer.op == "DequantizeLinear" for producer in producers)


def _as_integers(node: Node, lowering: Lowering) -> Node:
    """Gives a node's plain 8-bit integers one shared scale, which then has no effect."""
    values = [value for value in (*node.given, *node.writes) if value.element in BYTES]
    if not values or Trait.OWN_SCALES in lowering.traits:
        return node
    if Trait.INTEGERS not in lowering.traits:
        raise Inexpressible(f"NNAPI has no {node.op} of plain {values[0].type_name} values")
    found = {value.quantization or PLAIN_INTEGERS for value in values if value.constant is None}
    if len(found) > 1:
        raise Inexpressible("it mixes 8-bit tensors of different scales, which NNAPI would rescale")
    shared = next(iter(found), PLAIN_INTEGERS)

    def rescaled(value: OnnxValue | None) -> OnnxValue | None:
        if value is None or value.constant is None or value.element not in BYTES:
            return value
        return replace(value, quantization=shared)

    return replace(node, inputs=list(map(rescaled, node.inputs)))

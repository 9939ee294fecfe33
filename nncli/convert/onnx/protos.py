"""Walking ONNX's nested messages."""

from collections.abc import Callable, Iterable, Iterator

from onnx import GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and all those inside them."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def node_numbers(graph: GraphProto) -> dict[str, int]:
    """For the name of each result, the position in the graph of the node that gives it."""
    return {name: number for number, node in enumerate(graph.node) for name in node.output if name}


def stored_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every initializer, and every tensor in an attribute."""
    in_functions = (node for function in model.functions for node in function.node)
    nodes = list(nested_nodes([*model.graph.node, *in_functions]))
    sparse: list[SparseTensorProto] = []
    for graph in (model.graph, *(graph for node in nodes for graph in subgraphs(node))):
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        yield from (attribute.t, *attribute.tensors)
        sparse += (attribute.sparse_tensor, *attribute.sparse_tensors)
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def own_names(graph: GraphProto) -> set[str]:
    own = {name for inner in graph.node for name in inner.output if name}
    own.update(item.name for items in (graph.input, graph.initializer) for item in items)
    return own | {sparse.values.name for sparse in graph.sparse_initializer}


def captured_names(node: NodeProto) -> list[str]:
    """What the node's subgraphs read from the scopes around them."""
    captured: dict[str, None] = {}
    for graph in subgraphs(node):
        own = {"", *own_names(graph)}
        read = [name for inner in graph.node for name in (*inner.input, *captured_names(inner))]
        read += [output.name for output in graph.output]
        captured.update((name, None) for name in read if name not in own)
    return list(captured)


def without_declared_shapes(node: NodeProto) -> NodeProto:
    """The node, or a copy whose subgraphs declare only the types of their inputs and outputs."""
    if not any(subgraphs(node)):
        return node
    stripped = NodeProto()
    stripped.CopyFrom(node)
    for graph in (graph for inner in nested_nodes([stripped]) for graph in subgraphs(inner)):
        graph.ClearField("value_info")
        for info in (*graph.input, *graph.output):
            if info.type.HasField("tensor_type"):
                info.type.tensor_type.ClearField("shape")
    return stripped


def rename(graph: GraphProto, new_name: Callable[[str], str]) -> None:
    """Renames every value, in subgraphs too."""
    for items in (graph.input, graph.output, graph.value_info, graph.initializer):
        for item in items:
            item.name = new_name(item.name)
    for sparse in graph.sparse_initializer:
        sparse.values.name = new_name(sparse.values.name)
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name and new_name(name) for name in names]
        for inner in subgraphs(node):
            rename(inner, new_name)


def domain_of(name: str) -> str:
    """The domain's name, where both spellings of the standard domain become empty."""
    return "" if name == "ai.onnx" else name

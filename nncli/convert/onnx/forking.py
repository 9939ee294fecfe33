"""Moving what follows an If into both its branches, where those give different ranks.

PyTorch writes `squeeze` of an open extent that way. Within each branch, all ranks are then known.
"""

from collections.abc import Sequence

from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from nncli.convert.onnx.protos import captured_names, own_names, rename

MARK = "/fork"


def depth(name: str) -> int:
    """How many forks the value of this name has been moved into."""
    return name.count(MARK)


def forked(
    choice: NodeProto, rest: Sequence[NodeProto], outputs: Sequence[str]
) -> list[NodeProto] | None:
    """The nodes that do not depend on the If, and then an If that holds those that do.

    None if the `outputs` need nothing that follows from it.
    """
    dependent, before, after = set(filter(None, choice.output)), [], []
    for node in rest:
        if dependent.isdisjoint((*node.input, *captured_names(node))):
            before.append(node)
        else:
            after.append(node)
            dependent.update(filter(None, node.output))
    results = [name for name in dict.fromkeys(outputs) if name in dependent]
    if set(results) <= set(choice.output):
        return None
    branches = {
        each.name: _continued(each.g, choice.output, after, results)
        for each in choice.attribute
        if each.HasField("g")
    }
    fork = helper.make_node("If", choice.input, results, choice.name or choice.output[0])
    fork.attribute.extend(helper.make_attribute(*pair) for pair in branches.items())
    return [*before, fork]


def _continued(
    branch: GraphProto, given: Sequence[str], after: Sequence[NodeProto], results: Sequence[str]
) -> GraphProto:
    graph = GraphProto()
    graph.CopyFrom(branch)
    _mark_own_names(graph, "/branch")
    pairs = zip(graph.output, given, strict=True)
    graph.node.extend(helper.make_node("Identity", [y.name], [name]) for y, name in pairs if name)
    graph.node.extend(after)
    graph.ClearField("output")
    graph.output.extend(ValueInfoProto(name=name) for name in results)
    _mark_own_names(graph, MARK)
    return graph


def _mark_own_names(graph: GraphProto, mark: str) -> None:
    """So that they differ from the names of the graph around it."""
    own = own_names(graph)
    rename(graph, lambda name: name + mark if name in own else name)

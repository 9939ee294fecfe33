"""Grouping the nodes that a delegate takes into partitions, as TFLite does."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise

from nncli.workflows.delegate.nodes import Node

Edge = tuple[int, int]  # two nodes, of which the first must run first


def side_effect_edges(nodes: Sequence[Node]) -> list[Edge]:
    """The order that TFLite keeps, beyond the flow of data, where a file states none."""

    def has_effects(node: Node) -> bool:
        types = (tensor.type for tensor in (*node.inputs, *node.outputs) if tensor)
        return node.builtin in ("CALL_ONCE", "IF", "WHILE") or "resource" in types

    return list(pairwise(node.number for node in nodes if has_effects(node)))


def partitions(
    nodes: Sequence[Node], taken: Collection[Node], control: Iterable[Edge]
) -> list[list[Node]]:
    """The partitions of the taken nodes, in the order in which they run.

    A node is ready once those that it waits for have run. The earliest ready node starts a group,
    which grows by every ready node of the same kind: taken, or left to TFLite.
    """
    writers = {tensor: node.number for node in nodes for tensor in node.outputs}
    flow = ((writers[x], node.number) for node in nodes for x in node.inputs if x in writers)
    followers, waiting = defaultdict(list), Counter[int]()
    for first, second in {*flow, *control}:
        if 0 <= first < second < len(nodes):
            followers[first].append(second)
            waiting[second] += 1

    ready: dict[bool, list[int]] = {False: [], True: []}  # by whether they are taken
    for node in nodes:
        if not waiting[node.number]:
            ready[node in taken].append(node.number)
    found = []
    while kinds := [kind for kind in ready if ready[kind]]:
        kind, group = min(kinds, key=lambda kind: ready[kind][0]), []
        while ready[kind]:
            group.append(nodes[heapq.heappop(ready[kind])])
            for follower in followers[group[-1].number]:
                waiting[follower] -= 1
                if not waiting[follower]:
                    heapq.heappush(ready[nodes[follower] in taken], follower)
        if kind:
            found.append(group)
    return found

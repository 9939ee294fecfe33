"""Where cards and edges go, as Graphviz's dot decides. It never sees text from a model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nncli.errors import needs_extra

POINTS_PER_INCH = 72
# dot's time grows steeply with the ranks that edges skip, summed over all edges.
SKIPPED_RANKS = 2_000
THOROUGH_EDGES = 500

Edge = tuple[str, str]


class Point(NamedTuple):
    x: float
    y: float


class Layout(NamedTuple):
    size: Point
    corners: dict[str, Point]  # the top left of each card
    # A start and then cubic Béziers. An edge that is too long to route has none.
    curves: dict[Edge, list[Point]]


def lay_out(sizes: Mapping[str, Point], edges: Sequence[Edge]) -> Layout:
    """`sizes` has the cards in execution order."""
    with needs_extra("html", "--html"):
        from pygraphviz import AGraph

    graph = AGraph(directed=True, ranksep=0.36, nodesep=0.3)
    if len(edges) > THOROUGH_EDGES:
        graph.graph_attr.update(nslimit=1, nslimit1=1, mclimit=0.1, splines="polyline")
    graph.node_attr.update(shape="box", fixedsize="true", label="")
    graph.edge_attr.update(arrowhead="none")
    for card, size in sizes.items():
        graph.add_node(card, width=size.x / POINTS_PER_INCH, height=size.y / POINTS_PER_INCH)
    routed = _routable(list(sizes), edges)
    graph.add_edges_from(routed)
    graph.layout("dot")

    *_, width, height = map(float, graph.graph_attr["bb"].split(","))

    def point(text: str) -> Point:
        x, y = map(float, text.split(","))
        return Point(x, height - y)  # Graphviz's y points up

    corners = {}
    for card, size in sizes.items():
        centre = point(graph.get_node(card).attr["pos"])
        corners[card] = Point(centre.x - size.x / 2, centre.y - size.y / 2)
    routes = ((edge, graph.get_edge(*edge).attr["pos"]) for edge in routed)
    curves = {edge: list(map(point, route.split())) for edge, route in routes if route}
    return Layout(Point(width, height), corners, curves)


def _routable(cards: Sequence[str], edges: Sequence[Edge]) -> list[Edge]:
    """The edges for dot to route: all but the longest, such as a mask's to every layer."""
    ranks = _ranks(cards, edges)
    skips = {edge: max(0, abs(ranks[edge[1]] - ranks[edge[0]]) - 1) for edge in edges}
    kept, total = set(), 0
    for edge in sorted(edges, key=skips.__getitem__):
        total += skips[edge]
        if total <= SKIPPED_RANKS:
            kept.add(edge)
    return [edge for edge in edges if edge in kept]


def _ranks(cards: Sequence[str], edges: Sequence[Edge]) -> dict[str, int]:
    """Estimates dot's ranks: each card goes as high as it can, then down to its readers."""
    readers = defaultdict(list)
    for source, target in edges:
        readers[source].append(target)
    ranks = dict.fromkeys(cards, 0)
    for card in cards:
        for reader in readers[card]:
            ranks[reader] = max(ranks[reader], ranks[card] + 1)
    for card in reversed(cards):
        ranks[card] = min((ranks[reader] - 1 for reader in readers[card]), default=ranks[card])
    return ranks

"""Reading an image between its pixels, at the positions that a grid gives."""

import math
from collections.abc import Sequence
from functools import reduce

from nncli.convert.onnx.graph_writer import GraphWriter
from nncli.convert.onnx.registry import lowers
from nncli.convert.onnx.source import Malformed, Node
from nncli.model.extents import maximum
from nncli.ops import extra
from nncli.rewrite.composing import layout
from nncli.rewrite.composing.terms import Term

CUBIC_COEFFICIENT = -0.75
Tap = tuple[Term, Term]  # whole positions along an axis, and their weights


def _inner_cubic(distance: Term, a: float) -> Term:
    return (distance * (a + 2) - (a + 3)) * distance * distance + 1


def _outer_cubic(distance: Term, a: float) -> Term:
    rest = distance - 2
    return (distance - 1) * rest * rest * a


def cubic_weight(distance: Term, a: float) -> Term:
    """Keys's kernel, which is 0 from a distance of 2."""
    return _inner_cubic(distance.apply("MINIMUM", 1), a) + _outer_cubic(distance.clip(1, 2), a)


def taps_around(positions: Term, cubic: float | None) -> list[Tap]:
    """Those of linear interpolation, or of cubic interpolation with this coefficient."""
    below = positions.apply("FLOOR")
    share = positions - below
    if cubic is None:
        return [(below, 1 - share), (below + 1, share)]
    return [
        (below - 1, _outer_cubic(share + 1, cubic)),
        (below, _inner_cubic(share, cubic)),
        (below + 1, _inner_cubic(1 - share, cubic)),
        (below + 2, _outer_cubic(2 - share, cubic)),
    ]


def inside(whole: Term, extent: int) -> Term:
    """Whole floats as the nearest indices along an axis. NaN too gives one that is inside."""
    return whole.clip(0, extent - 1).integers().clip(0, extent - 1)


@lowers("GridSample")
def grid_sample(g: GraphWriter, node: Node) -> None:
    mode, padding = node.get("mode").removeprefix("bi"), node.get("padding_mode")
    aligns, order = node.get("align_corners"), layout.channels_last(node.x.rank)
    if mode not in ("nearest", "linear", "cubic"):
        raise Malformed(f"mode is {mode}")
    if padding not in ("zeros", "border", "reflection"):
        raise Malformed(f"padding_mode is {padding}")
    x, grid = g.real(node.x, order), g.real(node.required(1))
    (batch, *extents, channels), (_, *sizes, _) = x.dims, grid.dims
    border = int(padding == "zeros")  # of zeros, on which all that is outside falls
    x = x.pad(dict.fromkeys(range(1, x.rank - 1), (border, border)))
    pixels, count = x.reshape(math.prod(x.dims[:-1]), channels), math.prod(sizes)
    grid = grid.reshape(batch, count, len(extents))

    def taps(axis: int, extent: int) -> list[Tap]:
        unit = grid.cut(2, len(extents) - 1 - axis, 1).reshape(batch, count) + 1
        positions = unit * 0.5 * (extent - 1) if aligns else (unit * extent - 1) * 0.5
        if mode == "nearest":
            found = [(positions.apply(extra.ROUND), positions)]  # whose weight is not used
        else:
            found = taps_around(positions, CUBIC_COEFFICIENT if mode == "cubic" else None)
        if padding == "reflection":
            found = [(_reflected(whole, extent, aligns), weight) for whole, weight in found]
        step = math.prod(x.dims[axis + 2 : -1])
        return [
            (inside(whole + border, extent + 2 * border) * step, weight.along(0, 3))
            for whole, weight in found
        ]

    def blend(start: Term, rest: Sequence[list[Tap]]) -> Term:
        if not rest:
            return pixels.take(start, 0)
        if mode == "nearest":
            return blend(start + rest[0][0][0], rest[1:])
        return reduce(
            Term.__add__, (blend(start + at, rest[1:]) * weight for at, weight in rest[0])
        )

    starts = (Term.counting(g, batch) * math.prod(x.dims[1:-1])).along(0, 2)
    sampled = blend(starts, [taps(*each) for each in enumerate(extents)])
    g.emit_term(node.y, sampled.reshape(batch, *sizes, channels), order)


def _reflected(whole: Term, extent: int, aligns: bool) -> Term:
    """About the centres of the outermost pixels, or else about their edges."""
    period = maximum(2 * extent - 2, 1) if aligns else 2 * extent
    phase = whole - (whole / period).apply("FLOOR") * period
    return phase.apply("MINIMUM", -phase + (period if aligns else period - 1))


@lowers("AffineGrid")
def affine_grid(g: GraphWriter, node: Node) -> None:
    theta, extents = g.real(node.x), g.numbers(node, "size")[2:]
    count, aligns = len(extents), node.get("align_corners")
    if theta.rank != 3 or not count:
        raise Malformed("it needs matrices, and the size of an image or a volume")
    theta = theta.reshape(theta.dims[0], *[1] * (count - 1), count, count + 1)
    columns = [
        theta.cut(count + 1, i, 1).reshape(theta.dims[0], *[1] * count, count)
        for i in range(count + 1)
    ]
    grid = columns.pop()
    for axis, (extent, column) in enumerate(zip(extents, reversed(columns), strict=True), 1):
        steps = Term.counting(g, extent).floats(precise=True) * 2
        line = steps / maximum(extent - 1, 1) - 1 if aligns else (steps + 1) / extent - 1
        grid = grid + column * line.along(axis, count + 2)
    g.emit_term(node.y, grid)

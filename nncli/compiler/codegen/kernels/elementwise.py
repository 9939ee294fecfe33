"""The kernels for `Map`, which is any formula over any strides, and for `Border`."""

from __future__ import annotations

from dataclasses import replace
from math import prod

from nncli.compiler.codegen.indexing import advance, moved, tile_start
from nncli.compiler.codegen.kernel import Kernel, encode
from nncli.compiler.codegen.values import constant
from nncli.compiler.ir.layers import Border, Map
from nncli.compiler.ir.views import View, ceil_div, collapse
from nncli.compiler.targets.target import Target

INSTRUCTIONS_PER_CYCLE = 5  # of LLVM IR, where many are addresses that fold away


def emit_map(kernel: Kernel, layer: Map) -> None:
    views = at_least_1d(collapse([layer.output, *layer.operands]))
    layer = replace(layer, output=views[0], operands=tuple(views[1:]))
    *outer, width = layer.output.shape
    lanes = lanes_for(width, kernel.target)
    grid = [*outer, ceil_div(width, lanes)]

    start, bases = kernel.length, [kernel.address(view) for view in views]
    if layer.displacement:
        bases[0] += kernel.address(layer.displacement).load()
    for *row, tile in kernel.sweep(grid):
        position = [*row, tile_start(tile, lanes, width)]
        kernel.finish(layer, [], advance(bases, views, position), lanes)
    kernel.cycles = prod(grid) * (kernel.length - start) / INSTRUCTIONS_PER_CYCLE


def emit_border(kernel: Kernel, layer: Border) -> None:
    element, inside = layer.output.element, layer.output
    fill = encode(element, constant(kernel, layer.fill, element.compute))
    for axis, (before, after) in enumerate(layer.widths):
        end = inside.shape[axis] - after
        for side in inside.slice(axis, 0, before), inside.slice(axis, end, after):
            if side.size:
                (side,) = at_least_1d(collapse([side]))
                *outer, width = side.shape
                stride = side.strides[-1] if width > 1 else 1
                lanes = min(kernel.target.vector_bytes // element.storage.itemsize, width)
                lanes = 1 << lanes.bit_length() - 1 if stride == 1 else 1
                for *row, tile in kernel.nest([*outer, ceil_div(width, lanes)], unroll=2):
                    position = [*row, tile_start(tile, lanes, width)]
                    moved(kernel.address(side), position, side.strides).store(fill.splat(lanes))
                kernel.cycles += side.size / lanes
        inside = inside.slice(axis, before, end - before)


def at_least_1d(views: list[View]) -> list[View]:
    return views if views[0].shape else [view.insert(0) for view in views]


def lanes_for(extent: int, target: Target) -> int:
    """How many elements of a row to take at once: two registers of 32 bits where that fits."""
    wide = 2 * target.lanes
    if extent >= wide and (extent >= 4 * wide or -extent % wide < target.lanes):
        return wide
    return min(extent, target.lanes)

"""The kernels for `Map`, which is any formula over any strides, and for `Border`."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace

from nncli.compiler.codegen.indexing import advance, moved
from nncli.compiler.codegen.kernel import Kernel, encode
from nncli.compiler.codegen.values import constant
from nncli.compiler.ir.layers import Border, Map
from nncli.compiler.ir.views import View, ceil_div, collapse
from nncli.compiler.targets.target import Target
from nncli.model.extents import estimate, is_fixed

LOOP_INSTRUCTIONS = 8
INSTRUCTIONS_PER_CYCLE = 5  # of LLVM IR, where many are addresses that fold away


def emit_map(kernel: Kernel, layer: Map) -> None:
    moves = [layer.displacement] if layer.displacement else []
    views = at_least_1d(collapse([layer.output, *layer.operands, *moves]))
    count = 1 + len(layer.operands)
    layer, moves = replace(layer, output=views[0], operands=tuple(views[1:count])), views[count:]
    lanes = lanes_for(layer.output.shape[-1], kernel.target)
    is_scatter = any(stride for view in moves for stride in view.strides)
    is_in_place = any(view.buffer is layer.output.buffer for view in layer.operands)
    if is_in_place or (is_scatter and moves[0].strides[-1]):  # overlapping strips would not do
        lanes = 1
    bases = [kernel.address(view) for view in views]
    with kernel.nested({}) if is_scatter else nullcontext():
        for position, width in kernel.strips(layer.output.shape, lanes):
            start, pointers = kernel.length, advance(bases, views, position)
            if moves:
                pointers[0] += pointers.pop().load()
            kernel.finish(layer, [], pointers, width)
            if width == lanes:
                each = (kernel.length - start + LOOP_INSTRUCTIONS) / INSTRUCTIONS_PER_CYCLE
                kernel.cycles = ceil_div(estimate(layer.output.size), lanes) * each


def emit_border(kernel: Kernel, layer: Border) -> None:
    element, inside = layer.output.element, layer.output
    fill = encode(element, constant(kernel, layer.fill, element.compute))
    for axis, (before, after) in enumerate(layer.widths):
        end = inside.shape[axis] - after
        for side in inside.slice(axis, 0, before), inside.slice(axis, end, after):
            if side.size:
                (side,) = at_least_1d(collapse([side]))
                lanes = min(
                    kernel.target.vector_bytes // element.storage.itemsize, estimate(side.shape[-1])
                )
                lanes = 1 << lanes.bit_length() - 1 if side.strides[-1] == 1 else 1
                with kernel.nested({}):
                    for position, width in kernel.strips(side.shape, lanes, unroll=2):
                        moved(kernel.address(side), position, side.strides).store(fill.splat(width))
                kernel.cycles += estimate(side.size) / lanes
        inside = inside.slice(axis, before, end - before)


def at_least_1d(views: list[View]) -> list[View]:
    return views if views[0].shape else [view.insert(0) for view in views]


def lanes_for(extent: int, target: Target) -> int:
    """How many elements of a row to take at once: two registers of 32 bits where that fits."""
    wide = 2 * target.lanes
    if not is_fixed(extent):
        return wide if estimate(extent) >= 4 * wide else target.lanes
    if extent >= wide and (extent >= 4 * wide or -extent % wide < target.lanes):
        return wide
    return min(extent, target.lanes)

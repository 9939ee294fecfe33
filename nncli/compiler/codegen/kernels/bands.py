"""The kernels for `Banded` and `SlidingRows`: loops around the kernels of their bodies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from math import prod

from nncli.compiler.codegen.indexing import moved, tile_start, unravel
from nncli.compiler.codegen.kernel import Kernel
from nncli.compiler.codegen.values import Index
from nncli.compiler.ir.formulas import Formula, identity
from nncli.compiler.ir.layers import Border, Layer, Map
from nncli.compiler.ir.tiled import Banded, SlidingRows
from nncli.compiler.ir.views import ceil_div
from nncli.model.extents import estimate, is_fixed


def emit_banded(kernel: Kernel, layer: Banded, emit: Callable[[Kernel, Layer], None]) -> None:
    *batch, rows = layer.grid
    height, units = layer.height, layer.scratch[0].shape[0]
    grid = [*batch, ceil_div(rows, height)]
    bands, cycles = prod(grid), 0.0
    # Calls that run at the same time start at different units.
    scratch = [kernel.address(v, [kernel.first_unit]) for v in layer.scratch]
    for (unit,) in kernel.share([units]):
        first, stop = unit * bands // units, (unit + 1) * bands // units
        for band in kernel.loop(stop, start=first, may_be_empty=not is_fixed(bands)):
            *group, number = unravel(band, grid)
            kernel.first_row = tile_start(number, height, rows)
            position = [*group, kernel.first_row]
            starts = [moved(kernel.address(layer.output), position, layer.output_strides)]
            starts += (kernel.address(v, position) for v in layer.sources)
            with kernel.nested(dict(zip(layer.parameters, starts + scratch, strict=True))):
                for inner in layer.body:
                    kernel.cycles = 0
                    emit(kernel, inner)
                    cycles += kernel.cycles
    kernel.cycles = estimate(bands) * cycles


def emit_sliding_rows(
    kernel: Kernel, layer: SlidingRows, emit: Callable[[Kernel, Layer], None]
) -> None:
    window, kept = layer.output, layer.kept
    span, top = window.shape[0], kernel.index(kernel.first_row) * layer.stride
    first: Index = 0
    if kept:
        with kernel.at_entry():
            expected = kernel.variable(-1)
        # Not a call's first band, nor an image's, nor a last one that overlaps its neighbour.
        follows = top.equals(expected.load())
        expected.store(top + span - kept)
        head = window.slice(0, 0, kept)
        tail = replace(head, buffer=replace(head.buffer))  # a `Map` in place would go slowly
        start = kernel.address(window.slice(0, span - kept, kept))
        with kernel.when(follows), kernel.nested({tail.buffer: start}):
            same = Formula.trace(identity, head.dtype)
            emit(kernel, Map(output=head, operands=(tail,), epilogue=same))
        first = follows.select(kept, kernel.index(0))

    def pad(above: int) -> None:
        widths = ((above, 0), *layer.sides)
        emit(kernel, Border(output=window.slice(0, 0, 1), widths=widths, fill=layer.fill))

    for row in kernel.loop(span, start=first):
        y = top + row - layer.above
        starts = {v.buffer: kernel.address(v, [y]) for v in layer.sources}
        starts[window.buffer] = kernel.address(window, [row])
        is_inside = (y >= 0) & (y < layer.rows)
        with kernel.nested({buffer: start.opaque() for buffer, start in starts.items()}):
            with kernel.when(~is_inside):
                pad(above=1)
            with kernel.when(is_inside):
                pad(above=0)
                emit(kernel, *layer.body)
    kernel.cycles *= span - kept

"""The kernel for `Banded`: a loop over bands, around the kernels of its body."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from nncli.compiler.codegen.indexing import moved, tile_start, unravel
from nncli.compiler.codegen.kernel import Kernel
from nncli.compiler.ir.layers import Layer
from nncli.compiler.ir.tiled import Banded
from nncli.compiler.ir.views import ceil_div
from nncli.model.extents import estimate, is_fixed


def emit_banded(kernel: Kernel, layer: Banded, emit: Callable[[Kernel, Layer], None]) -> None:
    *batch, rows = layer.grid
    height, units = layer.height, layer.scratch[0].shape[0]
    grid = [*batch, ceil_div(rows, height)]
    bands, cycles = prod(grid), 0.0
    # Calls that run at the same time start at different units.
    scratch = [moved(kernel.address(v), [kernel.first_unit], v.strides) for v in layer.scratch]
    for (unit,) in kernel.share([units]):
        first, stop = unit * bands // units, (unit + 1) * bands // units
        for band in kernel.loop(stop, start=first, may_be_empty=not is_fixed(bands)):
            *group, number = unravel(band, grid)
            kernel.first_row = tile_start(number, height, rows)
            position = [*group, kernel.first_row]
            starts = [moved(kernel.address(layer.output), position, layer.output_strides)]
            starts += (moved(kernel.address(v), position, v.strides) for v in layer.sources)
            with kernel.nested(dict(zip(layer.parameters, starts + scratch, strict=True))):
                for inner in layer.body:
                    kernel.cycles = 0
                    emit(kernel, inner)
                    cycles += kernel.cycles
    kernel.cycles = estimate(bands) * cycles

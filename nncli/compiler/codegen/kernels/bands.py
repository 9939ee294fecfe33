"""The kernel for `Banded`: a loop over bands, around the kernels of its body."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from nncli.compiler.codegen.indexing import moved, tile_start, unravel
from nncli.compiler.codegen.kernel import Kernel
from nncli.compiler.ir.layers import Layer
from nncli.compiler.ir.tiled import Banded
from nncli.compiler.ir.views import ceil_div


def emit_banded(kernel: Kernel, layer: Banded, emit: Callable[[Kernel, Layer], None]) -> None:
    *batch, rows, _ = layer.output.shape
    height, units = layer.body[-1].output.shape[-2], layer.scratch[0].shape[0]
    grid = [*batch, ceil_div(rows, height)]
    bands, cycles = prod(grid), 0.0
    # Calls that run at the same time start at different units.
    scratch = [moved(kernel.address(v), [kernel.first_unit], v.strides) for v in layer.scratch]
    for (unit,) in kernel.share([units]):
        for band in kernel.loop((unit + 1) * bands // units, start=unit * bands // units):
            *group, number = unravel(band, grid)
            position = [*group, tile_start(number, height, rows)]
            views = (layer.output, *layer.sources)
            starts = [moved(kernel.address(view), position, view.strides) for view in views]
            with kernel.nested(dict(zip(layer.parameters, starts + scratch, strict=True))):
                for inner in layer.body:
                    kernel.cycles = 0
                    emit(kernel, inner)
                    cycles += kernel.cycles
    kernel.cycles = bands * cycles

"""One kernel for each kind of scheduled layer, specialised to the layer's shapes and strides."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nncli.compiler.codegen.kernel import Kernel
from nncli.compiler.codegen.kernels.bands import emit_banded, emit_sliding_rows
from nncli.compiler.codegen.kernels.blockwise import emit_block_matmul
from nncli.compiler.codegen.kernels.depthwise import emit_depthwise
from nncli.compiler.codegen.kernels.elementwise import emit_border, emit_map
from nncli.compiler.codegen.kernels.matmul import emit_matmul
from nncli.compiler.codegen.kernels.reduction import emit_reduce, emit_scan
from nncli.compiler.codegen.kernels.selection import emit_largest, emit_suppress
from nncli.compiler.codegen.kernels.winograd import emit_winograd_input, emit_winograd_output
from nncli.compiler.ir.blockwise import BlockMatMul
from nncli.compiler.ir.layers import Border, Largest, Layer, Map, Reduce, Scan, Suppress
from nncli.compiler.ir.tiled import (
    Banded,
    SlidingRows,
    TiledDepthwise,
    TiledMatMul,
    WinogradInput,
    WinogradOutput,
)
from nncli.compiler.targets.target import Target

_EMITTERS: dict[type[Layer], Callable[[Kernel, Any], None]] = {
    BlockMatMul: emit_block_matmul,
    Border: emit_border,
    Map: emit_map,
    Reduce: emit_reduce,
    Scan: emit_scan,
    Largest: emit_largest,
    Suppress: emit_suppress,
    TiledMatMul: emit_matmul,
    TiledDepthwise: emit_depthwise,
    WinogradInput: emit_winograd_input,
    WinogradOutput: emit_winograd_output,
}


def emit_kernel(layer: Layer, target: Target) -> Kernel:
    kernel = Kernel(target)
    _emit(kernel, layer)
    return kernel


def _emit(kernel: Kernel, layer: Layer) -> None:
    if isinstance(layer, Banded):
        emit_banded(kernel, layer, _emit)
    elif isinstance(layer, SlidingRows):
        emit_sliding_rows(kernel, layer, _emit)
    else:
        _EMITTERS[type(layer)](kernel, layer)

"""Sliding windows as views."""

from __future__ import annotations

from nncli.compiler.ir.builder import ProgramBuilder
from nncli.compiler.ir.views import View
from nncli.compiler.lowering.context import Unsupported, require_fixed
from nncli.model.extents import estimate
from nncli.ops.common.window import Window

MOST_PADDED_AREA = 2**16


def patches(
    build: ProgramBuilder, x: View, window: Window, fill: float = 0, keeps_order: bool = False
) -> View:
    """`[batch, y, x, tap y, tap x, channel]` of padded NHWC images.

    The channels are adjacent, unless it keeps the order in which `x` lies in memory.
    """
    require_fixed("the window's size", window.rows.taps, window.columns.taps)
    require_little_padding(window.rows.padded * window.columns.padded, x.shape[1] * x.shape[2])
    padding = [(sweep.before, sweep.after) for sweep in (window.rows, window.columns)]
    x = build.pad(x, [(0, 0), *padding, (0, 0)], fill, x.memory_order() if keeps_order else None)
    x = x if keeps_order else build.with_contiguous_rows(x)
    for axis, sweep in enumerate((window.rows, window.columns), start=1):
        x = x.insert(axis + 2, sweep.taps, x.strides[axis] * sweep.dilation)
        x = x.slice(axis, 0, sweep.positions, sweep.stride)
    return x


def require_little_padding(padded_area: int, area: int) -> None:
    padded_area, area = estimate(padded_area), estimate(area)
    if padded_area > max(MOST_PADDED_AREA, 9 * area):
        raise Unsupported(
            f"padding would make each image {padded_area // area} times as large", "mostly padding"
        )

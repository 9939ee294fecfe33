"""What a float tensor was made from, for a product that can read that instead."""

from __future__ import annotations

from typing import NamedTuple

from nncli.compiler.ir.views import View
from nncli.model import Array


class Blocks(NamedTuple):
    """The constant inputs of a DEQUANTIZE_BLOCKS."""

    stored: Array
    scales: Array
    zero_points: Array
    bits: int


class Integers(NamedTuple):
    """The integers behind a FAKE_QUANTIZE. They lie in memory as its result does."""

    plain: View
    """As int8."""
    quantized: View
    """The same again, for scheduling to store as it likes. Pruning drops the unused one."""
    scales: View
    zero_points: View | None
    """`[group, 1]`. The zero points are int32, and symmetric groups have none."""

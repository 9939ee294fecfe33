"""A function of an 8-bit tensor as a table, indexed by the stored byte."""

from collections.abc import Callable

import numpy as np

from nncli.model import Array
from nncli.ops.numerics.quantization import dequantize, round_half_away, saturate
from nncli.ops.value import Value


def every_byte(value: Value) -> Array:
    """All the stored values of an 8-bit tensor, in the order of a table."""
    return np.arange(256, dtype=np.uint8).view(value.dtype)


def lookup(table: Array) -> Callable[[Array], Array]:
    return lambda x: table.take(x.view(np.uint8))


def rescaling_table(source: Value, target: Value) -> Array:
    """The nearest of `target`'s stored values. Ties round after the zero point is added."""
    with np.errstate(all="ignore"):
        real = dequantize(every_byte(source), source).astype(np.float64)
        return saturate(round_half_away(real / target.scale + target.zero_point), target)


def rescaler(source: Value, target: Value) -> Callable[[Array], Array]:
    """Makes a function that converts from `source`'s quantization, if it has one, to `target`'s."""
    return lookup(rescaling_table(source, target)) if source.quantized else lambda x: x

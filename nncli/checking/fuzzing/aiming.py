"""Choosing scales and biases that put quantized results at a rounding threshold.

A multiplier that is off in its last bits, or a tie that is rounded the other way, changes a result
only if it lies at such a threshold. Random values almost never do.
"""

import math

import numpy as np
from numpy.random import Generator

from nncli.model import Array, to_float32
from nncli.ops.numerics.quantization import INT32_MAX, INT32_MIN, Multiplier

TIE_PROBABILITY, THRESHOLD_PROBABILITY = 0.3, 0.5
LEAST_AIMED_STEPS = 8  # a smaller result could reach a threshold only through a much larger scale


def aimed_scale(rng: Generator, scale: float, real: Array, product: float | None) -> float:
    """Often enlarges the scale a little, to make ties common or to put one result at a threshold.

    `product` is the product of the input scales, if the result is a sum of products.
    """
    kind = rng.random()
    if product and kind < TIE_PROBABILITY:
        return _tying_scale(rng, scale, product)
    sizes = np.abs(real.astype(np.float64)).ravel()
    sizes = sizes[sizes > LEAST_AIMED_STEPS * scale]
    if kind > TIE_PROBABILITY + THRESHOLD_PROBABILITY or not sizes.size:
        return scale
    size = float(rng.choice(sizes))
    threshold = math.floor(size / scale - 0.5) + 0.5
    if product:
        size = round(size / product) * product
        threshold -= float(_early_rounding(Multiplier.of(product / scale)))
    return max(scale, to_float32(size / threshold))


def _tying_scale(rng: Generator, scale: float, product: float) -> float:
    """A scale whose multiplier has one or two set bits, and so causes ties; or its neighbour."""
    unit = product / rng.choice([1, 1, 0.75, 0.625])
    tying = np.float32(unit * 2.0 ** math.ceil(math.log2(scale / unit)))
    towards = np.float32(rng.choice([float(tying), 0, np.inf], p=[0.5, 0.25, 0.25]))
    return float(np.nextafter(tying, towards))


def _early_rounding(multiplier: Multiplier) -> Array:
    """How far below one half NNAPI starts to round up, because it rounds twice."""
    return np.where(multiplier.exponent < 0, 2.0 ** (multiplier.exponent - 1), 0)


def aimed_bias(rng: Generator, sums: Array, bias: Array, multiplier: Multiplier) -> Array:
    """Moves the bias so that one result of each channel lies just above or below a threshold.

    `sums` has a column for each channel. A bias moves by less than one step of the result, unless
    an accumulator would overflow. It then moves so that the accumulator is exactly at int32's
    limit.
    """
    lowest, highest = INT32_MIN - sums.min(axis=0), INT32_MAX - sums.max(axis=0)
    fitting = np.clip(bias, lowest, highest)
    channels = np.arange(len(bias))
    chosen = sums[rng.integers(len(sums), size=len(bias)), channels]
    factor = np.maximum(multiplier.mantissa, 1) * 2.0 ** (multiplier.exponent - 31)
    steps = (chosen + fitting) * factor
    threshold = np.copysign(np.floor(np.abs(steps)) + 0.5 - _early_rounding(multiplier), steps)
    aimed = np.ceil(threshold / factor) - rng.integers(2, size=len(bias)) - chosen
    moved = np.clip(np.where((fitting == bias) & (factor < 0.25), aimed, fitting), lowest, highest)
    return np.asarray(np.clip(moved, INT32_MIN, INT32_MAX), np.int32)

"""Random values and quantizations, and scales that fit the values of a result."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from nncli.checking.fuzzing.choices import Unfit
from nncli.model import TENSOR_INT64, Array, Dims, Operand, OperandType, to_float32

Quantization = tuple[float, int]

INTEGERS_PER_UNIT = 128  # so that TENSOR_INT32 values reach ±256
COARSE_STEPS = 2  # how far coarse stored values lie from the zero point
EXTREME_PROBABILITY = 0.1  # that most of a quantized tensor lies at the ends of its range
BEYOND_INT32 = 2**33 + 1  # a factor for int64 values, which sets both high and low bits
SMALLEST_SPAN = 2.0**-12


class Domain(NamedTuple):
    """Real values of a magnitude from `least` to `most`."""

    least: float = 0.0
    most: float = 2.0
    is_signed: bool = True

    def admits(self, real: Array) -> bool:
        """Whether an earlier result's values fit this domain. They may be larger than `most`."""
        if self.is_signed and not self.least:
            return True
        return bool((np.abs(real) if self.is_signed else real).min() >= self.least)


ANY = Domain()
NON_NEGATIVE = Domain(is_signed=False)
NON_ZERO = Domain(least=1 / 16)
POSITIVE = Domain(least=1 / 16, is_signed=False)


def stored_limits(type: OperandType) -> tuple[int, int]:
    info = np.iinfo(type.dtype)
    is_filter = type is OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL
    return int(info.min) + is_filter, int(info.max)


def is_symmetric(type: OperandType) -> bool:
    return type.is_quantized and "ASYMM" not in type.name


def random_quantization(rng: Generator, type: OperandType, domain: Domain) -> Quantization:
    low, high = stored_limits(type)
    scale = 2 * domain.most * 2 ** rng.uniform(-1.5, 1.5) / (high - low)
    if rng.random() < 0.25:
        scale = 2.0 ** round(math.log2(scale))  # which makes ties in rounding common
    if is_symmetric(type):
        return scale, 0
    middle = (low + high + 1) // 2
    if not domain.is_signed:
        high = middle
    anywhere = int(rng.integers(low, high, endpoint=True))
    return scale, int(rng.choice([low, high, middle, anywhere], p=[0.2, 0.2, 0.2, 0.4]))


def random_values(rng: Generator, operand: Operand, domain: Domain, coarse: bool) -> Array:
    """Makes random stored values.

    With `coarse` they are few and small, which gives ties, and multipliers above 1.
    """
    type, dims = operand.type, operand.dims
    if type == TENSOR_INT64:
        small = random_values(rng, replace(operand, type=OperandType.TENSOR_INT32), domain, coarse)
        return small.astype(np.int64) * (BEYOND_INT32 if rng.random() < 0.4 else 1)
    assert isinstance(type, OperandType) and dims is not None
    if type.dtype.kind == "b":
        return np.asarray(rng.random(dims) < rng.choice([0.5, 0.05, 0.95], p=[0.6, 0.2, 0.2]))
    if type.is_quantized:
        low, high = stored_limits(type)
        if not domain.is_signed:
            low = operand.zero_point + math.ceil(domain.least / operand.scale)
        if coarse:
            low = max(low, operand.zero_point - COARSE_STEPS)
            high = min(high, max(low, operand.zero_point) + COARSE_STEPS)
        if low > high:
            raise Unfit("the quantization holds no value of the domain")
        stored = rng.integers(low, high, dims, endpoint=True)
        if rng.random() < EXTREME_PROBABILITY:  # these overflow a narrow intermediate
            stored = np.where(rng.random(dims) < 0.8, rng.choice([low, high], dims), stored)
        return stored.astype(type.dtype)

    sizes = rng.uniform(domain.least, domain.most, dims)
    if coarse:
        grid = domain.most / 4
        sizes = np.maximum(np.round(sizes / grid) * grid, domain.least)
    if type.dtype.kind != "f":
        sizes = np.ceil(sizes * (2 if coarse else INTEGERS_PER_UNIT))
    signs = rng.choice([-1, 1], dims) if domain.is_signed else 1
    return np.asarray(sizes * signs + 0.0).astype(type.dtype)  # adding 0 turns −0 into 0


def covering(rng: Generator, real: Array, type: OperandType, least_scale: float) -> Quantization:
    """A quantization that holds zero and all of `real`, with a scale above `least_scale`."""
    low, high = stored_limits(type)
    smallest, largest = min(float(real.min()), 0.0), max(float(real.max()), 0.0)
    span = max(largest - smallest, SMALLEST_SPAN) * rng.uniform(1, 1.25)
    scale = max(span / (high - low - 1), least_scale * rng.uniform(1.01, 1.5))
    if rng.random() < 0.25:
        scale = 2.0 ** math.ceil(math.log2(scale))
    scale = to_float32(scale)
    lowest, highest = low + math.ceil(-smallest / scale), high - math.ceil(largest / scale)
    return scale, int(rng.choice([lowest, max(lowest, highest)]))


def share_held(real: Array, type: OperandType, quantization: Quantization) -> float:
    """The share of the values that do not saturate."""
    scale, zero_point = quantization
    low, high = stored_limits(type)
    stored = np.round(real / scale) + zero_point
    return float(((stored >= low) & (stored <= high)).mean())


def cropped(array: Array, dims: Dims, keeps_end: bool) -> Array:
    """The first or last values along each axis, repeated where there are too few."""
    array = array.reshape((1,) * len(dims) + array.shape)
    array = array[(-1 if keeps_end else 0,) * (array.ndim - len(dims))]
    for axis, extent in enumerate(dims):
        start = array.shape[axis] - extent if keeps_end else 0
        array = array.take(range(start, start + extent), axis, mode="wrap")
    return np.array(array, order="C")

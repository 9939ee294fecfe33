"""Conversions between float16 and float32, for CPUs that have no instruction for them."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from nncli.compiler.ir.arithmetic import Arithmetic

A = TypeVar("A", bound=Arithmetic)

EXTRA_BITS = 13  # of float32's fraction
EXPONENT_SCALE = 2.0**112  # makes up for the difference between the exponents' biases
EXPONENT_MASK, HALF_INFINITY, HALF_NAN = 0x7F80_0000, 0x7C00, 0x7E00


def float_from_half(half: A) -> A:
    bits = half.bitcast(np.uint16).astype(np.uint32)
    magnitude = (bits & 0x7FFF) << EXTRA_BITS
    finite = (magnitude.bitcast(np.float32) * EXPONENT_SCALE).bitcast(np.uint32)
    unsigned = (magnitude < HALF_INFINITY << EXTRA_BITS).select(finite, magnitude | EXPONENT_MASK)
    return (unsigned | bits >> 15 << 31).bitcast(np.float32)


def half_from_float(x: A) -> A:
    size = x.apply("fabs").minimum(2.0**16)
    # Adding a power of two so much larger pushes the extra bits out, rounding to nearest even.
    exponent = size.maximum(2.0**-14).bitcast(np.uint32) & EXPONENT_MASK
    larger = exponent.bitcast(np.float32) * 2.0**EXTRA_BITS
    magnitude = ((size + larger - larger) * (1 / EXPONENT_SCALE)).bitcast(np.uint32) >> EXTRA_BITS
    sign = x.bitcast(np.uint32) >> 31 << 15
    bits = x.equals(x).select(magnitude, magnitude.like(HALF_NAN)) | sign
    return bits.astype(np.uint16).bitcast(np.float16)

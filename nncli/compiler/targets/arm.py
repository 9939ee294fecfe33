"""The 64-bit Arm instruction sets."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nncli.compiler.targets.target import DotProduct, Machine, RescaleMethod, Target

AARCH64 = "aarch64"


class Feature(NamedTuple):
    """Where each system reports it."""

    hwcap_bit: int  # of Linux's AT_HWCAP
    apple_name: str  # for `sysctlbyname`
    numpy_name: str


FEATURES = {"dotprod": Feature(20, "hw.optional.arm.FEAT_DotProd", "ASIMDDP")}

# LLVM turns the plain definition of this one into SMLAL, and those of the packs into SQXTN.
WIDENING_PRODUCT = DotProduct("multiply_add_int16", np.dtype(np.int16), np.dtype(np.int16), 1)
SDOT = DotProduct("dot_int8_quads", np.dtype(np.int8), np.dtype(np.int8), 4)

NEON = Target(
    "neon",
    Machine(AARCH64, "generic"),
    vector_bytes=16,
    registers=32,
    l1_bytes=32 << 10,
    l2_bytes=256 << 10,
    integer_products=(WIDENING_PRODUCT,),
    rescaling=RescaleMethod.ROUNDING,
    multiplies_by_lane=True,
    instructions={
        "doubling_high_multiply": "llvm.aarch64.neon.sqrdmulh.v4i32",
        "rounding_shift": "llvm.aarch64.neon.srshl.v4i32",
        "float_maximum": "llvm.maximum",
        "float_minimum": "llvm.minimum",
        "look_up_64": "llvm.aarch64.neon.tbx4.v16i8",
    },
)
NEON_DOT = replace(
    NEON,
    isa="neon-dot",
    machine=Machine(AARCH64, "generic", ("dotprod",)),
    l1_bytes=64 << 10,
    integer_products=(SDOT, WIDENING_PRODUCT),
    instructions={**NEON.instructions, "dot_int8_quads": "llvm.aarch64.neon.sdot.v4i32.v16i8"},
)

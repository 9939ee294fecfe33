"""The 64-bit Arm instruction sets."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nncli.compiler.targets.target import DotProduct, Machine, RescaleMethod, Target

AARCH64 = "aarch64"
AT_HWCAP, AT_HWCAP2 = 16, 26
"""What Linux's and Android's `getauxval` takes."""


class Feature(NamedTuple):
    """Where each system reports it."""

    hwcap: int
    hwcap_bit: int
    apple_name: str  # for `sysctlbyname`
    is_on_every_mac: bool  # macOS 11 knows none of the names
    windows_number: int  # for `IsProcessorFeaturePresent`


FEATURES = {
    "dotprod": Feature(AT_HWCAP, 20, "hw.optional.arm.FEAT_DotProd", True, 43),
    # Windows has no number for it before 24H2, but every CPU with dot products has it.
    "fullfp16": Feature(AT_HWCAP, 10, "hw.optional.arm.FEAT_FP16", True, 43),
    "i8mm": Feature(AT_HWCAP2, 13, "hw.optional.arm.FEAT_I8MM", False, 66),
}
"""By LLVM's names."""


def features_in(hwcap: int, hwcap2: int) -> frozenset[str]:
    """Those that Linux or Android reports with these values of AT_HWCAP and AT_HWCAP2."""
    words = {AT_HWCAP: hwcap, AT_HWCAP2: hwcap2}
    return frozenset(name for name, f in FEATURES.items() if words[f.hwcap] >> f.hwcap_bit & 1)


# LLVM turns the plain definition of this one into SMLAL, and those of the packs into SQXTN.
WIDENING_PRODUCT = DotProduct("multiply_add_int16", np.dtype(np.int16), np.dtype(np.int16), 1)
SDOT = DotProduct("dot_int8_quads", np.dtype(np.int8), np.dtype(np.int8), 4)
SMMLA = replace(SDOT, name="multiply_int8_matrices", group=8, rows=2)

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
    machine=Machine(AARCH64, "generic", ("dotprod", "fullfp16")),
    l1_bytes=64 << 10,
    integer_products=(SDOT, WIDENING_PRODUCT),
    has_halves=True,
    instructions={**NEON.instructions, "dot_int8_quads": "llvm.aarch64.neon.sdot.v4i32.v16i8"},
)
NEON_I8MM = replace(
    NEON_DOT,
    isa="neon-i8mm",
    machine=Machine(AARCH64, "generic", (*NEON_DOT.machine.features, "i8mm")),
    matrix_product=SMMLA,
    instructions={**NEON_DOT.instructions, SMMLA.name: "llvm.aarch64.neon.smmla.v4i32.v16i8"},
)

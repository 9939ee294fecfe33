"""Plain LLVM operations on 128-bit vectors, for any CPU."""

from __future__ import annotations

from nncli.compiler.targets.target import INT16_PAIRS, Machine, RescaleMethod, Target
from nncli.compiler.targets.x86 import X86_64, X86_64_V2


def portable(architecture: str) -> Target:
    is_x86 = architecture == X86_64
    return Target(
        "portable",
        Machine(X86_64, "x86-64-v2", X86_64_V2) if is_x86 else Machine(architecture, "generic"),
        vector_bytes=16,
        registers=16 if is_x86 else 32,
        l1_bytes=32 << 10,
        l2_bytes=512 << 10,
        integer_products=(INT16_PAIRS,),
        rescaling=RescaleMethod.INTEGER,
    )

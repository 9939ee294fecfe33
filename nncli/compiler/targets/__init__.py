"""The instruction sets that the compiler writes code for."""

from __future__ import annotations

from nncli.compiler.targets.arm import NEON, NEON_DOT, NEON_I8MM
from nncli.compiler.targets.portable import portable
from nncli.compiler.targets.target import Target
from nncli.compiler.targets.x86 import AVX2, AVX512, AVX512_VNNI, AVX_VNNI

SPECIALISED = (AVX512_VNNI, AVX512, AVX_VNNI, AVX2, NEON_I8MM, NEON_DOT, NEON)
ISAS = (*(target.isa for target in SPECIALISED), "portable")


def targets_for(architecture: str) -> list[Target]:
    """Fastest first."""
    own = [target for target in SPECIALISED if target.machine.architecture == architecture]
    return [*own, portable(architecture)]

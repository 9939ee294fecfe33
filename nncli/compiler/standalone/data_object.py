"""An object file that holds one large constant, in the format of any platform.

LLVM would keep several copies of the constant in memory, so it never sees it. It writes two small
files instead, whose constants differ in size by one step. Around the constant, these differ only
in sizes and offsets. Those are little-endian, and each further step adds as much to them again.
"""

from __future__ import annotations

from nncli.compiler.codegen.function import Module
from nncli.compiler.codegen.llvm import compile_object
from nncli.compiler.passes.memory import ALIGNMENT
from nncli.compiler.rope import Rope
from nncli.compiler.standalone.platforms import Platform

STEP = ALIGNMENT
MARK = b"The constant ends here."


def data_object(symbol: str, data: Rope, platform: Platform) -> Rope:
    """The length of `data` is a multiple of `STEP`."""
    steps = len(data) // STEP

    def extrapolated(one: bytes, two: bytes) -> bytes:
        first, second = (int.from_bytes(each, "little") for each in (one, two))
        return (first + (second - first) * (steps - 1)).to_bytes(len(one), "little")

    head, tail = map(extrapolated, *(_around(symbol, n * STEP, platform) for n in (1, 2)))
    return Rope(head, data, tail)


def _around(symbol: str, size: int, platform: Platform) -> tuple[bytes, bytes]:
    """What comes before a constant of this size in its file, and what comes after."""
    module = Module()
    # Leading zeros leave COFF's checksum as it is. Linkers compare that only to merge sections.
    module.add_constant(symbol, MARK.rjust(size, b"\0"), ALIGNMENT, platform.private_linkage)
    content = compile_object(module.text(flags=platform.module_flags), platform.machine)
    end = content.index(MARK) + len(MARK)
    return content[: end - size], content[end:]

"""The x86-64 instruction sets, and where CPUID reports what each of them needs."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nncli.compiler.targets.target import INT16_PAIRS, DotProduct, Machine, RescaleMethod, Target

X86_64 = "x86_64"
X86_64_V2 = ("sse3", "ssse3", "cx16", "sse4.1", "sse4.2", "popcnt", "sahf")
X86_64_V3 = (*X86_64_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")
X86_64_V4 = (*X86_64_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

VNNI_PRODUCTS = (
    DotProduct("dot_uint8_int8_quads", np.dtype(np.uint8), np.dtype(np.int8), 4),
    replace(INT16_PAIRS, accumulates=True),
)

AVX2 = Target(
    "avx2",
    Machine(X86_64, "x86-64-v3", X86_64_V3),
    vector_bytes=32,
    registers=16,
    l1_bytes=32 << 10,
    l2_bytes=512 << 10,
    integer_products=(INT16_PAIRS,),
    rescaling=RescaleMethod.FLOAT,
    sums_byte_pairs=True,
    instructions={
        "dot_byte_pairs": "llvm.x86.avx2.pmadd.ub.sw",
        "dot_int16_pairs": "llvm.x86.avx2.pmadd.wd",
        "pack_int16": "llvm.x86.avx2.packssdw",
        "pack_int8": "llvm.x86.avx2.packsswb",
        "pack_uint8": "llvm.x86.avx2.packuswb",
        "shuffle_bytes": "llvm.x86.avx2.pshuf.b",
        "pause": "llvm.x86.sse2.pause",
    },
)
AVX_VNNI = replace(
    AVX2,
    isa="avx-vnni",
    machine=Machine(X86_64, "x86-64-v3", (*X86_64_V3, "avxvnni")),
    l2_bytes=1 << 20,
    integer_products=VNNI_PRODUCTS,
    instructions={
        **AVX2.instructions,
        "dot_int16_pairs": "llvm.x86.avx512.vpdpwssd.256",
        "dot_uint8_int8_quads": "llvm.x86.avx512.vpdpbusd.256",
    },
)
AVX512 = replace(
    AVX2,
    isa="avx512",
    machine=Machine(X86_64, "x86-64-v4", X86_64_V4),
    vector_bytes=64,
    registers=32,
    l2_bytes=1 << 20,
    instructions={
        **AVX2.instructions,
        "dot_byte_pairs": "llvm.x86.avx512.pmaddubs.w.512",
        "dot_int16_pairs": "llvm.x86.avx512.pmaddw.d.512",
        "pack_int16": "llvm.x86.avx512.packssdw.512",
        "pack_int8": "llvm.x86.avx512.packsswb.512",
        "pack_uint8": "llvm.x86.avx512.packuswb.512",
        "permute_words": "llvm.x86.avx512.vpermi2var.hi.512",
    },
)
AVX512_VNNI = replace(
    AVX512,
    isa="avx512-vnni",
    machine=Machine(X86_64, "x86-64-v4", (*X86_64_V4, "avx512vnni")),
    integer_products=VNNI_PRODUCTS,
    instructions={
        **AVX512.instructions,
        "dot_int16_pairs": "llvm.x86.avx512.vpdpwssd.512",
        "dot_uint8_int8_quads": "llvm.x86.avx512.vpdpbusd.512",
    },
)


class CpuidBit(NamedTuple):
    leaf: int
    subleaf: int
    register: int
    bit: int
    state: int = 0
    """The bits of XCR0 by which the system says that it saves the feature's registers."""


EAX, EBX, ECX, EDX = range(4)
YMM_STATE, ZMM_STATE = 0x06, 0xE6
EXTENDED_LEAVES = 0x8000_0000
CPUID_BITS = {
    "sse3": CpuidBit(1, 0, ECX, 0),
    "ssse3": CpuidBit(1, 0, ECX, 9),
    "fma": CpuidBit(1, 0, ECX, 12, YMM_STATE),
    "cx16": CpuidBit(1, 0, ECX, 13),
    "sse4.1": CpuidBit(1, 0, ECX, 19),
    "sse4.2": CpuidBit(1, 0, ECX, 20),
    "movbe": CpuidBit(1, 0, ECX, 22),
    "popcnt": CpuidBit(1, 0, ECX, 23),
    "xsave": CpuidBit(1, 0, ECX, 27),  # OSXSAVE: the system has enabled it, so XGETBV works
    "avx": CpuidBit(1, 0, ECX, 28, YMM_STATE),
    "f16c": CpuidBit(1, 0, ECX, 29, YMM_STATE),
    "bmi": CpuidBit(7, 0, EBX, 3),
    "avx2": CpuidBit(7, 0, EBX, 5, YMM_STATE),
    "bmi2": CpuidBit(7, 0, EBX, 8),
    "avx512f": CpuidBit(7, 0, EBX, 16, ZMM_STATE),
    "avx512dq": CpuidBit(7, 0, EBX, 17, ZMM_STATE),
    "avx512cd": CpuidBit(7, 0, EBX, 28, ZMM_STATE),
    "avx512bw": CpuidBit(7, 0, EBX, 30, ZMM_STATE),
    "avx512vl": CpuidBit(7, 0, EBX, 31, ZMM_STATE),
    "avx512vnni": CpuidBit(7, 0, ECX, 11, ZMM_STATE),
    "avxvnni": CpuidBit(7, 1, EAX, 4, YMM_STATE),
    "sahf": CpuidBit(EXTENDED_LEAVES + 1, 0, ECX, 0),
    "lzcnt": CpuidBit(EXTENDED_LEAVES + 1, 0, ECX, 5),
}


def _query(instruction: str) -> bytes:
    """Machine code that runs an instruction on the EAX and ECX in an array of four registers.

    The array's address comes in RDX: the third argument on Unix, and the second on Windows.
    """
    before = "53 4989d0 418b00 418b4808"  # push rbx; mov r8, rdx; load eax and ecx
    after = "418900 41895804 41894808 4189500c 5b c3"  # store eax to edx; pop rbx; ret
    return bytes.fromhex(before + instruction + after)


# LLVM has no intrinsic for CPUID, and llvmlite assembles text only for the host.
CPUID_CODE, XGETBV_CODE = _query("0fa2"), _query("0f01d0")

"""Which instruction sets this machine can run, and which of them `cpu-jit` uses."""

from __future__ import annotations

import ctypes
import os
import platform
import sys
from functools import cache
from importlib import import_module

from nncli.compiler.targets import ISAS, arm, targets_for, x86
from nncli.compiler.targets.target import Target
from nncli.devices.jit.loader import LINKS_WITHOUT_LLVM, map_executable
from nncli.errors import MisconfiguredDevice, UnavailableDevice, either

ISA_VARIABLE = "NNCLI_ISA"
_MACHINE = platform.machine().lower()
ARCHITECTURE = {"amd64": x86.X86_64, "arm64": arm.AARCH64}.get(_MACHINE, _MACHINE)


def host_targets() -> list[Target]:
    """Fastest first."""
    return [target for target in targets_for(ARCHITECTURE) if not _missing_features(target)]


def chosen_target() -> Target:
    """The one that `NNCLI_ISA` names, or else the fastest."""
    targets, name = targets_for(ARCHITECTURE), os.environ.get(ISA_VARIABLE, "").strip().lower()
    available = host_targets()
    if not available:
        raise UnavailableDevice(f"this CPU lacks {', '.join(_missing_features(targets[-1]))}")
    if not name:
        return available[0]
    target = next((target for target in targets if target.isa == name), None)
    if name not in ISAS:
        problem = f"{name!r:.40}, which is no instruction set"
    elif target is None:
        problem = f"{name}, but this CPU is {ARCHITECTURE}"
    elif missing := _missing_features(target):
        problem = f"{name}, but this CPU lacks {', '.join(missing)}"
    else:
        return target
    fix = f"unset it, or set it to {either(target.isa for target in available)}"
    raise MisconfiguredDevice(f"{ISA_VARIABLE} is {problem}", fix)


def _missing_features(target: Target) -> list[str]:
    return [feature for feature in target.machine.features if feature not in cpu_features()]


@cache
def cpu_features() -> frozenset[str]:
    """By LLVM's names. LLVM is slow to load, so it is asked only where linking needs it anyway."""
    if ARCHITECTURE == arm.AARCH64:
        return _arm_features(sys.platform)
    if LINKS_WITHOUT_LLVM:
        return _x86_features()
    features = import_module("llvmlite.binding").get_host_cpu_features()
    return frozenset(name for name, is_present in features.items() if is_present)


def _arm_features(system: str) -> frozenset[str]:
    library = ctypes.CDLL("kernel32" if system == "win32" else None)
    if system in ("linux", "android"):
        library.getauxval.argtypes, library.getauxval.restype = [ctypes.c_ulong], ctypes.c_ulong
        return arm.features_in(*map(library.getauxval, (arm.AT_HWCAP, arm.AT_HWCAP2)))

    def is_reported(feature: arm.Feature) -> bool:
        if system == "win32":
            return bool(library.IsProcessorFeaturePresent(feature.windows_number))
        if system == "darwin" and not feature.is_on_every_mac:
            answer, size = ctypes.pointer(ctypes.c_int32()), ctypes.pointer(ctypes.c_size_t(4))
            library.sysctlbyname(feature.apple_name.encode(), answer, size, None, 0)
            return bool(answer[0])  # it stays 0 on a system too old to know the name
        return system == "darwin"

    return frozenset(name for name, feature in arm.FEATURES.items() if is_reported(feature))


def _x86_features() -> frozenset[str]:
    _memory, start = map_executable(x86.CPUID_CODE + x86.XGETBV_CODE)

    def ask(offset: int, eax: int, ecx: int) -> list[int]:
        registers = (ctypes.c_uint32 * 4)(eax, 0, ecx, 0)
        ctypes.CFUNCTYPE(None)(start + offset)(registers, registers, registers)
        return list(registers)

    cpuid = cache(lambda leaf, subleaf: ask(0, leaf, subleaf))

    def is_reported(feature: x86.CpuidBit) -> bool:
        highest_leaf = cpuid(feature.leaf & x86.EXTENDED_LEAVES, 0)[x86.EAX]
        registers = cpuid(feature.leaf, feature.subleaf)
        return feature.leaf <= highest_leaf and bool(registers[feature.register] >> feature.bit & 1)

    state = ask(len(x86.CPUID_CODE), 0, 0)[x86.EAX] if is_reported(x86.CPUID_BITS["xsave"]) else 0
    bits = x86.CPUID_BITS.items()
    return frozenset(name for name, bit in bits if is_reported(bit) and not bit.state & ~state)

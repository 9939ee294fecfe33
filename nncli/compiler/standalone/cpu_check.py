"""Code that asks, when a library starts, whether the CPU has its instruction set."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nncli.compiler.codegen.function import STATUS, Function, Module
from nncli.compiler.codegen.values import INDEX, Value, constant
from nncli.compiler.standalone.platforms import Platform
from nncli.compiler.targets import arm, x86
from nncli.compiler.targets.target import Target
from nncli.errors import ResultCode

AT_HWCAP = 16
ON_MACS = ("aarch64-macos", "aarch64-ios-simulator")
"""Every Mac has every feature."""


def add_checks(module: Module, platform: Platform, targets: Sequence[Target]) -> list[str]:
    """For each target, a function that returns UNAVAILABLE_DEVICE if a feature is missing."""
    if platform.architecture == x86.X86_64:
        module.add_machine_code("cpuid", x86.CPUID_CODE)
        module.add_machine_code("xgetbv", x86.XGETBV_CODE)
    names = []
    for target in targets:
        code = Function()
        if platform.architecture == x86.X86_64:
            _require_x86(code, target)
        elif platform.name not in ON_MACS:
            ask = _ask_apple if platform.is_apple else _ask_linux
            for feature in target.machine.features:
                _require(code, ask(code, module, arm.FEATURES[feature]))
        names.append(module.add_shared(code, "check"))
    return names


def _require(code: Function, condition: Value) -> None:
    with code.when(~condition):
        code.leave(ResultCode.UNAVAILABLE_DEVICE)


def _ask_linux(code: Function, module: Module, feature: arm.Feature) -> Value:
    module.declarations.add("declare i64 @getauxval(i64)")
    bits = code.call(code.symbol("getauxval"), AT_HWCAP, result=INDEX)
    return (bits & 1 << feature.hwcap_bit) > 0


def _ask_apple(code: Function, module: Module, feature: arm.Feature) -> Value:
    """The answer stays 0 on a system too old to know the name."""
    module.declarations.add("declare i32 @sysctlbyname(ptr, ptr, ptr, i64, i64)")
    module.add_constant(feature.apple_name, feature.apple_name.encode() + b"\0")
    answer, size = code.variable(0), code.variable(STATUS.itemsize)
    code.call(code.symbol("sysctlbyname"), code.symbol(feature.apple_name), answer, size, 0, 0)
    return answer.load() > 0


def _require_x86(code: Function, target: Target) -> None:
    registers = code.stack(16, np.uint32)

    def ask(instruction: str, eax: int, ecx: int, register: int) -> Value:
        (registers + x86.EAX).store(constant(code, eax, np.uint32))
        (registers + x86.ECX).store(constant(code, ecx, np.uint32))
        code.call(code.symbol(instruction), registers, registers, registers)
        return (registers + register).load()

    masks: defaultdict[tuple[int, int, int], int] = defaultdict(int)
    state = 0
    for feature in map(x86.CPUID_BITS.__getitem__, target.machine.features):
        masks[feature.leaf, feature.subleaf, feature.register] |= 1 << feature.bit
        state |= feature.state
    for (leaf, subleaf, register), mask in masks.items():
        _require(code, ask("cpuid", leaf & x86.EXTENDED_LEAVES, 0, x86.EAX) >= leaf)
        _require(code, (ask("cpuid", leaf, subleaf, register) & mask).equals(mask))
    if state:
        _require(code, (ask("xgetbv", 0, 0, x86.EAX) & state).equals(state))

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

ON_MACS = ("aarch64-macos", "aarch64-ios-simulator")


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
        else:
            ask = _ask_apple if platform.is_apple else _ask_linux
            for feature in map(arm.FEATURES.__getitem__, target.machine.features):
                if not (feature.is_on_every_mac and platform.name in ON_MACS):
                    _require(code, ask(code, module, feature))
        names.append(module.add_shared(code, "check"))
    return names


def _require(code: Function, condition: Value) -> None:
    code.leave_if(~condition, ResultCode.UNAVAILABLE_DEVICE)


def _ask_linux(code: Function, module: Module, feature: arm.Feature) -> Value:
    module.declarations.add("declare i64 @getauxval(i64)")
    bits = code.call(code.symbol("getauxval"), feature.hwcap, result=INDEX)
    return (bits & 1 << feature.hwcap_bit) > 0


def _ask_apple(code: Function, module: Module, feature: arm.Feature) -> Value:
    """The answer stays 0 on a system too old to know the name."""
    module.declarations.add("declare i32 @sysctlbyname(ptr, ptr, ptr, i64, i64)")
    name, answer, size = feature.apple_name, code.variable(0), code.variable(STATUS.itemsize)
    module.declarations.add(f'@{name} = internal constant [{len(name) + 1} x i8] c"{name}\\00"')
    code.call(code.symbol("sysctlbyname"), code.symbol(name), answer, size, 0, 0)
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

"""Code that asks, when a library starts, whether the CPU has its instruction set."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from nncli.compiler.codegen.function import STATUS, Function, Module
from nncli.compiler.codegen.values import INDEX, Value, constant
from nncli.compiler.standalone.platforms import Platform
from nncli.compiler.targets import x86
from nncli.compiler.targets.target import Target
from nncli.errors import ResultCode

AT_HWCAP, HWCAP_ASIMDDP = 16, 1 << 20
APPLE_DOT_PRODUCT = b"hw.optional.arm.FEAT_DotProd\0"


def require_features(code: Function, module: Module, platform: Platform, target: Target) -> None:
    """Makes the function return UNAVAILABLE_DEVICE if a feature is missing."""
    if platform.architecture == x86.X86_64:
        _require_x86(code, module, target)
    elif target.machine.features and platform.name != "aarch64-macos":  # every Mac has them
        assert target.machine.features == ("dotprod",)
        _require(code, _ask_apple(code, module) if platform.is_apple else _ask_linux(code, module))


def _require(code: Function, condition: Value) -> None:
    with code.when(~condition):
        code.leave(ResultCode.UNAVAILABLE_DEVICE)


def _ask_linux(code: Function, module: Module) -> Value:
    module.declarations.add("declare i64 @getauxval(i64)")
    return (code.call(code.symbol("getauxval"), AT_HWCAP, result=INDEX) & HWCAP_ASIMDDP) > 0


def _ask_apple(code: Function, module: Module) -> Value:
    """The answer stays 0 on a system too old to know the name."""
    module.declarations.add("declare i32 @sysctlbyname(ptr, ptr, ptr, i64, i64)")
    module.add_constant("dot_product", APPLE_DOT_PRODUCT)
    answer, size = code.variable(0), code.variable(STATUS.itemsize)
    code.call(code.symbol("sysctlbyname"), code.symbol("dot_product"), answer, size, 0, 0)
    return answer.load() > 0


def _require_x86(code: Function, module: Module, target: Target) -> None:
    module.add_machine_code("cpuid", x86.CPUID_CODE)
    module.add_machine_code("xgetbv", x86.XGETBV_CODE)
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

"""The functions that a library exports. They check their arguments, and call the entry points."""

from __future__ import annotations

import numpy as np

from nncli.compiler.codegen.entry_points import add_entry_points
from nncli.compiler.codegen.function import Function, Module
from nncli.compiler.codegen.module import Generated
from nncli.compiler.codegen.values import Pointer
from nncli.compiler.image import UNLIMITED, WORD_BYTES, Header, Host, Image
from nncli.compiler.passes.memory import ALIGNMENT
from nncli.compiler.standalone.cpu_check import require_features
from nncli.compiler.standalone.platforms import Platform
from nncli.compiler.targets.target import Target
from nncli.compiler.targets.x86 import X86_64
from nncli.errors import ResultCode


def add_interface(
    generated: Generated, image: Image, name: str, platform: Platform, target: Target
) -> list[str]:
    """Returns the exported symbols."""
    module = generated.module
    add_entry_points(module, exported=False)
    module.add_constant("data", image.data.tobytes(), ALIGNMENT)
    functions = {
        f"{name}_init": _init(module, image, platform, target),
        f"{name}_run": _run(generated, is_parallel=False),
        f"{name}_run_parallel": _run(generated, is_parallel=True),
    }
    # They run before the CPU has been checked, so they use only what every CPU has.
    cpu = "x86-64" if platform.architecture == X86_64 else "generic"
    for symbol, function in functions.items():
        function.attributes += f' "target-cpu"="{cpu}" "target-features"=""'
        module.add(function, symbol, exported=True)
    return list(functions)


def _init(module: Module, image: Image, platform: Platform, target: Target) -> Function:
    code = Function()
    workspace = _workspace_parameter(code)
    module.declarations.add("declare ptr @memset(ptr, i32, i64)")
    code.write(f"call ptr @memset({workspace}, i32 0, i64 {image.workspace_bytes})")
    require_features(code, module, platform, target)
    data, list_kernels = code.symbol("data"), code.symbol("list_kernels")
    code.leave(code.call(code.symbol("init"), workspace, data, list_kernels))
    return code


def _run(generated: Generated, is_parallel: bool) -> Function:
    code = Function()
    workspace = _workspace_parameter(code)
    inputs, outputs = code.pointer_parameter(), code.pointer_parameter()
    for addresses, views in (
        (inputs, generated.program.inputs),
        (outputs, generated.program.outputs),
    ):
        if views:
            _require_address(code, addresses)
            for number in code.repeat(len(views)):
                _require_address(code, (addresses + number).follow())
    # A workspace that `init` did not finish, or that has moved since, does not point to itself.
    with code.when(~(workspace + Header.WORKSPACE).load().equals(workspace.address())):
        code.leave(ResultCode.BAD_STATE)
    host = code.stack(len(Host) * WORD_BYTES)
    for word in Host.PARALLEL_FOR, Host.POOL:
        (host + word).store(code.pointer_parameter().address() if is_parallel else code.index(0))
    (host + Host.BUDGET).store(code.index(UNLIMITED))
    code.leave(code.call(code.symbol("run"), workspace, host, inputs, outputs))
    return code


def _workspace_parameter(code: Function) -> Pointer:
    workspace = code.pointer_parameter(np.int64)
    _require_address(code, workspace)
    with code.when(workspace.address() % ALIGNMENT > 0):
        code.leave(ResultCode.BAD_DATA)
    return workspace


def _require_address(code: Function, pointer: Pointer) -> None:
    with code.when(pointer.address().equals(0)):
        code.leave(ResultCode.UNEXPECTED_NULL)

"""The functions that a library exports. They check their arguments, and call the entry points."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nncli.compiler.codegen.entry_points import add_entry_points
from nncli.compiler.codegen.function import Function, Module
from nncli.compiler.codegen.values import Pointer, Value
from nncli.compiler.image import MEASURED, UNLIMITED, WORD_BYTES, Header, Host, Image
from nncli.compiler.ir.layers import Program
from nncli.compiler.ir.views import View
from nncli.compiler.passes.memory import ALIGNMENT
from nncli.compiler.standalone.cpu_check import require_features
from nncli.compiler.standalone.platforms import Platform
from nncli.compiler.targets.target import Target
from nncli.compiler.targets.x86 import X86_64
from nncli.errors import ResultCode
from nncli.model.extents import bounds, stage_of

DATA_MARK = b"nncli writes the model's table and weights from here on."
"""LLVM reads constants as text, which is slow. So it gets this mark and room, for `with_data`."""
UNSIZED = -1
"""In place of the stage, after a resize that failed."""


def with_data(object_file: bytes, image: Image) -> bytes:
    start, content = object_file.index(DATA_MARK), memoryview(object_file)
    return b"".join([content[:start], image.data.data, content[start + len(image.data) :]])


def add_interface(
    module: Module, program: Program, image: Image, name: str, platform: Platform, target: Target
) -> list[str]:
    """Returns the exported symbols."""
    add_entry_points(module, exported=False)
    module.add_constant("data", DATA_MARK, ALIGNMENT, zeros=len(image.data) - len(DATA_MARK))
    functions = {
        f"{name}_init": _init(module, program, image, platform, target),
        f"{name}_run": _run(program, is_parallel=False),
        f"{name}_run_parallel": _run(program, is_parallel=True),
    }
    if program.is_open:
        inputs_word = image.shapes_word + sum(view.rank for view in program.outputs)
        functions[f"{name}_resize"] = _resize(program, image)
        functions[f"{name}_input_shape"] = _shape(program.inputs, inputs_word)
        functions[f"{name}_output_shape"] = _shape(program.outputs, image.shapes_word)
    # They run before the CPU has been checked, so they use only what every CPU has.
    cpu = "x86-64" if platform.architecture == X86_64 else "generic"
    for symbol, function in functions.items():
        function.attributes += f' "target-cpu"="{cpu}" "target-features"=""'
        module.add(function, symbol, exported=True)
    return list(functions)


def _init(
    module: Module, program: Program, image: Image, platform: Platform, target: Target
) -> Function:
    code = Function()
    workspace = _workspace_parameter(code)
    module.declarations.add("declare ptr @memset(ptr, i32, i64)")
    code.write(f"call ptr @memset({workspace}, i32 0, i64 {image.workspace_bytes})")
    require_features(code, module, platform, target)
    data, list_kernels = code.symbol("data"), code.symbol("list_kernels")
    code.call(code.symbol("init"), workspace, data, list_kernels)
    if program.is_open:
        _set_extents(code, workspace, image, [code.index(bounds(n).high) for n in program.given])
    return code


def _resize(program: Program, image: Image) -> Function:
    code = Function()
    workspace, extents = _workspace_parameter(code), code.pointer_parameter(np.int32)
    _require_initialized(code, workspace)
    if program.given:
        _require_address(code, extents)
    values = [(extents + n).load().astype(np.int64) for n in range(len(program.given))]
    code.leave(_set_extents(code, workspace, image, values))
    return code


def _set_extents(
    code: Function, workspace: Pointer, image: Image, values: Sequence[Value]
) -> Value:
    for word, value in enumerate(values, image.extents_word):
        (workspace + word).store(value)
    (workspace + Header.STAGE).store(code.index(0))
    status = code.call(code.symbol("resize"), workspace)
    (workspace + Header.STAGE).store(status.equals(0).select(0, code.index(UNSIZED)))
    return status


def _shape(views: Sequence[View], first_word: int) -> Function:
    code = Function()
    workspace, number = _workspace_parameter(code), code.index_parameter(np.int32)
    shape = code.pointer_parameter(np.int32)
    _require_address(code, shape)
    _require_initialized(code, workspace)
    for position, view in enumerate(views):
        with code.when(number.equals(position)):
            with code.when((workspace + Header.STAGE).load() < stage_of(*view.shape)):
                code.leave(ResultCode.BAD_STATE)
            for axis in range(view.rank):
                (shape + axis).store((workspace + first_word + axis).load().astype(np.int32))
            code.leave(0)
        first_word += view.rank
    code.leave(ResultCode.BAD_DATA)
    return code


def _run(program: Program, is_parallel: bool) -> Function:
    code = Function()
    workspace = _workspace_parameter(code)
    inputs, outputs = code.pointer_parameter(), code.pointer_parameter()
    for addresses, views in (
        (inputs, program.inputs),
        (outputs, program.outputs),
    ):
        if views:
            _require_address(code, addresses)
            for number in code.repeat(len(views)):
                _require_address(code, (addresses + number).follow())
    _require_initialized(code, workspace)
    host = code.stack(len(Host) * WORD_BYTES)
    for word in Host.PARALLEL_FOR, Host.POOL:
        (host + word).store(code.pointer_parameter().address() if is_parallel else code.index(0))
    (host + Host.BUDGET).store(code.index(UNLIMITED))
    arguments, stage = (workspace, host, inputs, outputs), workspace + Header.STAGE
    if not program.is_open:
        code.leave(code.call(code.symbol("run"), *arguments))
        return code
    with code.when(stage.load().equals(UNSIZED)):
        code.leave(ResultCode.BAD_STATE)
    stage.store(code.index(0))
    (workspace + Header.POSITION).store(code.index(0))
    with code.forever():
        status = code.call(code.symbol("resume"), *arguments)
        with code.when(~status.equals(MEASURED)):
            code.leave(status)
        with code.when(~code.call(code.symbol("resize"), workspace).equals(0)):
            stage.store(code.index(0))
            code.leave(ResultCode.OP_FAILED)
    return code


def _require_initialized(code: Function, workspace: Pointer) -> None:
    """A workspace that `init` did not finish, or that has moved since, does not point to itself."""
    with code.when(~(workspace + Header.WORKSPACE).load().equals(workspace.address())):
        code.leave(ResultCode.BAD_STATE)


def _workspace_parameter(code: Function) -> Pointer:
    workspace = code.pointer_parameter(np.int64)
    _require_address(code, workspace)
    with code.when(workspace.address() % ALIGNMENT > 0):
        code.leave(ResultCode.BAD_DATA)
    return workspace


def _require_address(code: Function, pointer: Pointer) -> None:
    with code.when(pointer.address().equals(0)):
        code.leave(ResultCode.UNEXPECTED_NULL)

"""The functions that a library exports. They check their arguments, and call the entry points."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from nncli.compiler.codegen.entry_points import add_entry_points
from nncli.compiler.codegen.function import Function
from nncli.compiler.codegen.values import Index, Pointer, Value
from nncli.compiler.image import MEASURED, UNLIMITED, WORD_BYTES, Header, Host, Image
from nncli.compiler.ir.views import View
from nncli.compiler.passes.memory import ALIGNMENT
from nncli.compiler.standalone.cpu_check import add_checks
from nncli.compiler.standalone.platforms import Platform
from nncli.compiler.standalone.repacking import emit_repack
from nncli.compiler.standalone.state import State
from nncli.compiler.standalone.variants import Variants
from nncli.errors import ResultCode
from nncli.model.extents import bounds, stage_of

UNSIZED = -1
"""In place of the stage, after a resize that failed."""


def add_interface(variants: Variants, state: State, name: str, platform: Platform) -> list[str]:
    """Returns the exported symbols."""
    module, program = variants.module, state.program
    add_entry_points(module, exported=False)
    functions = {
        f"{name}_init": _init(variants, state, platform),
        f"{name}_run": _run(state, is_parallel=False),
        f"{name}_run_parallel": _run(state, is_parallel=True),
    }
    if state.nbytes:
        functions[f"{name}_reset"] = _reset(state)
    if program.is_open:
        output_words = sum(view.rank for view in variants.program.outputs)
        functions[f"{name}_resize"] = _resize(variants)
        functions[f"{name}_input_shape"] = _shape(variants, program.inputs, output_words)
        functions[f"{name}_output_shape"] = _shape(variants, program.outputs, 0)
    module.declare_constant(variants.pool.symbol, ALIGNMENT)
    for symbol, function in functions.items():
        module.add(function, symbol, exported=True)
    return list(functions)


def _init(variants: Variants, state: State, platform: Platform) -> Function:
    """Prepares the workspace for the first variant whose instruction set the CPU has."""
    code, module, program = Function(), variants.module, variants.program
    workspace, data = _workspace_parameter(code), code.symbol(variants.pool.symbol, np.uint8)
    if any(variant.recipes for variant in variants.each):
        module.add(emit_repack(), "repack")
    checks = add_checks(module, platform, [variant.target for variant in variants.each])
    for variant, check in zip(variants.each, checks, strict=True):
        with code.when(code.call(code.symbol(check)).equals(0)):
            image, recipes = variant.image, variant.recipes
            code.fill_zeros(workspace, image.workspace_bytes)
            state.reset(code, workspace)
            arena = workspace + image.arena_start // WORD_BYTES
            for number in code.repeat(len(recipes)):
                recipe = data + recipes.start + number * recipes.step
                code.call(code.symbol("repack"), arena, data, recipe)
            list_kernels = code.symbol(f"list_kernels{variant.suffix}")
            code.call(code.symbol("init"), workspace, data + variant.table, list_kernels)
            if program.is_open:
                largest = [code.index(bounds(extent).high) for extent in program.given]
                _set_extents(code, workspace, image.extents_word, largest)
            code.leave(0)
    (workspace + Header.WORKSPACE).store(code.index(0))
    code.leave(ResultCode.UNAVAILABLE_DEVICE)
    return code


def _reset(state: State) -> Function:
    code = Function()
    workspace = _workspace_parameter(code)
    _require_initialized(code, workspace)
    state.reset(code, workspace)
    return code


def _of_chosen(
    code: Function, workspace: Pointer, variants: Variants, fact: Callable[[Image], int]
) -> Value:
    """A fact about the variant that `init` chose, which the address of its table tells."""
    table = (workspace + Header.DATA).load() - code.symbol(variants.pool.symbol).address()
    value = code.index(fact(variants.each[0].image))
    for variant in variants.each[1:]:
        value = table.equals(variant.table).select(fact(variant.image), value)
    return value


def _resize(variants: Variants) -> Function:
    code, program = Function(), variants.program
    workspace, extents = _workspace_parameter(code), code.pointer_parameter(np.int32)
    _require_initialized(code, workspace)
    if program.given:
        _require_address(code, extents)
    values = [(extents + n).load().astype(np.int64) for n in range(len(program.given))]
    first_word = _of_chosen(code, workspace, variants, lambda image: image.extents_word)
    code.leave(_set_extents(code, workspace, first_word, values))
    return code


def _set_extents(
    code: Function, workspace: Pointer, first_word: Index, values: Sequence[Value]
) -> Value:
    for number, value in enumerate(values):
        (workspace + first_word + number).store(value)
    (workspace + Header.STAGE).store(code.index(0))
    status = code.call(code.symbol("resize"), workspace)
    (workspace + Header.STAGE).store(status.equals(0).select(0, code.index(UNSIZED)))
    return status


def _shape(variants: Variants, views: Sequence[View], skipped: int) -> Function:
    """Writes one of these views' shapes. In the table, `skipped` extents come before theirs."""
    code = Function()
    workspace, number = _workspace_parameter(code), code.index_parameter(np.int32)
    shape = code.pointer_parameter(np.int32)
    _require_address(code, shape)
    _require_initialized(code, workspace)
    first_word = _of_chosen(code, workspace, variants, lambda image: image.shapes_word) + skipped
    for position, view in enumerate(views):
        with code.when(number.equals(position)):
            stage = (workspace + Header.STAGE).load()
            code.leave_if(stage < stage_of(*view.shape), ResultCode.BAD_STATE)
            for axis in range(view.rank):
                (shape + axis).store((workspace + first_word + axis).load().astype(np.int32))
            code.leave(0)
        first_word += view.rank
    code.leave(ResultCode.BAD_DATA)
    return code


def _run(state: State, is_parallel: bool) -> Function:
    code, program = Function(), state.program
    workspace = _workspace_parameter(code)
    inputs, outputs = code.pointer_parameter(), code.pointer_parameter()
    for addresses, views in (inputs, program.inputs), (outputs, program.outputs):
        if views:
            _require_address(code, addresses)
            for number in code.repeat(len(views)):
                _require_address(code, (addresses + number).follow())
    _require_initialized(code, workspace)
    host = code.stack(len(Host) * WORD_BYTES)
    for word in Host.PARALLEL_FOR, Host.POOL:
        (host + word).store(code.pointer_parameter().address() if is_parallel else code.index(0))
    (host + Host.BUDGET).store(code.index(UNLIMITED))
    arguments = workspace, host, *state.with_state(code, workspace, inputs, outputs)
    stage = workspace + Header.STAGE

    def finish(status: Value) -> None:
        if state.nbytes:
            with code.when(status.equals(0)):
                state.advance(code, workspace)
        code.leave(status)

    if not program.is_open:
        finish(code.call(code.symbol("run"), *arguments))
        return code
    code.leave_if(stage.load().equals(UNSIZED), ResultCode.BAD_STATE)
    stage.store(code.index(0))
    (workspace + Header.POSITION).store(code.index(0))
    with code.forever():
        status = code.call(code.symbol("resume"), *arguments)
        with code.when(~status.equals(MEASURED)):
            finish(status)
        with code.when(~code.call(code.symbol("resize"), workspace).equals(0)):
            stage.store(code.index(0))
            code.leave(ResultCode.OP_FAILED)
    return code


def _require_initialized(code: Function, workspace: Pointer) -> None:
    """A workspace that `init` did not finish, or that has moved since, does not point to itself."""
    is_ready = (workspace + Header.WORKSPACE).load().equals(workspace.address())
    code.leave_if(~is_ready, ResultCode.BAD_STATE)


def _workspace_parameter(code: Function) -> Pointer:
    workspace = code.pointer_parameter(np.int64)
    _require_address(code, workspace)
    code.leave_if(workspace.address() % ALIGNMENT > 0, ResultCode.BAD_DATA)
    return workspace


def _require_address(code: Function, pointer: Pointer) -> None:
    code.leave_if(pointer.address().equals(0), ResultCode.UNEXPECTED_NULL)

"""The functions that start and run any program, by walking its table. See `image.py`.

    int init(void *workspace, const void *data, int (*list_kernels)(void **));
    int run(void *workspace, const struct host *, const void *const in[], void *const out[]);
    int resume(void *workspace, const struct host *);

They return 0, `PAUSED` or one of NNAPI's result codes.
"""

from __future__ import annotations

import numpy as np

from nncli.compiler.codegen.function import Function, Module
from nncli.compiler.codegen.values import Pointer
from nncli.compiler.image import FAILURE, PAUSED, Base, Binding, Header, Host, StepWord
from nncli.errors import ResultCode


def add_entry_points(module: Module, exported: bool) -> None:
    for name, function in ("init", _init()), ("run", _run()), ("resume", _resume()):
        module.add(function, name, exported)


def _init() -> Function:
    code = Function()
    table, data, list_kernels = (code.pointer_parameter() for _ in range(3))
    words = data.load()
    bases = table + words
    (bases + Base.ZERO).store(code.index(0))
    (bases + Base.WORKSPACE).store(table.address())
    (bases + Base.DATA).store(data.address())
    code.call(list_kernels, bases + Base.FIRST_KERNEL)
    for word in code.loop(words):
        pair = data + 1 + word * 2
        (table + word).store((bases + pair.load()).load() + (pair + 1).load())
    return code


def _run() -> Function:
    code = Function()
    table, host, inputs, outputs = (code.pointer_parameter() for _ in range(4))
    for number in code.loop((table + Header.BINDING_COUNT).load(), may_be_empty=True):
        binding = (table + Header.BINDINGS).follow() + number * len(Binding)
        for is_output, tensors in enumerate((inputs, outputs)):
            with code.when((binding + Binding.IS_OUTPUT).load().equals(is_output)):
                start = (tensors + (binding + Binding.NUMBER).load()).load()
                destination = (binding + Binding.DESTINATION).follow()
                destination.store(start + (binding + Binding.OFFSET).load())
    (table + Header.POSITION).store(code.index(0))
    code.leave(code.call(code.symbol("resume"), table, host))
    return code


def _resume() -> Function:
    code = Function()
    table, host = code.pointer_parameter(), code.pointer_parameter()
    position, budget = table + Header.POSITION, code.variable((host + Host.BUDGET).load())
    with code.forever() as finished:
        here = position.load()
        code.jump(finished, here >= (table + Header.STEP_COUNT).load())
        with code.when(budget.load() < 0):
            code.leave(PAUSED)
        step = table + Header.STEPS + here * len(StepWord)
        position.store(here + 1)
        budget.store(budget.load() - (step + StepWord.CYCLES).load())
        is_jump = (step + StepWord.KERNEL).load().equals(0)
        with code.when(is_jump):
            _jump(code, step, position)
        with code.when(~is_jump):
            _call_kernel(code, step, host)
    return code


def _call_kernel(code: Function, step: Pointer, host: Pointer) -> None:
    kernel, addresses = (step + StepWord.KERNEL).follow(), (step + StepWord.ADDRESSES).follow()
    units, cycles = (step + StepWord.UNITS).load(), (step + StepWord.CYCLES).load()
    is_alone = (host + Host.PARALLEL_FOR).load().equals(0) | units.equals(1)
    with code.when(is_alone):
        code.call(kernel, addresses, 0, units)
    with code.when(~is_alone):
        parallel_for, pool = (host + Host.PARALLEL_FOR).follow(), (host + Host.POOL).follow()
        code.call(parallel_for, pool, kernel, addresses, units, cycles)


def _jump(code: Function, step: Pointer, position: Pointer) -> None:
    passes = (step + StepWord.ADDRESSES).follow().follow(np.bool_).load()
    times_passed, times_taken = step + StepWord.TIMES_PASSED, step + StepWord.TIMES_TAKEN
    streak = passes.select(times_passed.load() + 1, code.index(0))
    is_endless = streak > (step + StepWord.MOST_TIMES_PASSED).load()
    times_passed.store(is_endless.select(0, streak))
    with code.when(is_endless):
        code.leave(ResultCode.MISSED_DEADLINE_TRANSIENT)
    with code.when(~passes):
        target = (step + StepWord.TARGET).load()
        with code.when(target.equals(FAILURE)):
            code.leave(ResultCode.OP_FAILED)
        position.store(target)
        times_taken.store(times_taken.load() + 1)

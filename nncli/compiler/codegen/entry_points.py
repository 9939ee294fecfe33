"""The functions that start and run any program, by walking its table. See `image.py`.

    int init(void *workspace, const void *data, int (*list_kernels)(void **));
    int resize(void *workspace);
    int run(void *workspace, const struct host *, const void *const in[], void *const out[]);
    int resume(void *workspace, const struct host *, const void *const in[], void *const out[]);

They return 0, `PAUSED`, `MEASURED` or one of NNAPI's result codes. A program with symbolic extents
needs `resize` once those are written, and again after `MEASURED`.
"""

from __future__ import annotations

import numpy as np

from nncli.compiler.codegen.function import Function, Module
from nncli.compiler.codegen.values import Pointer
from nncli.compiler.image import FAILURE, MEASURED, PAUSED, Base, Binding, Header, Host, StepWord
from nncli.errors import ResultCode


def add_entry_points(module: Module, exported: bool) -> None:
    functions = {"init": _init(), "resize": _resize(), "run": _run(), "resume": _resume()}
    for name, function in functions.items():
        module.add(function, name, exported)


def _init() -> Function:
    code = Function()
    table, data, list_kernels = (code.pointer_parameter() for _ in range(3))
    words = data.load()
    bases = table + words
    (bases + Base.ZERO).store(code.index(0))
    (bases + Base.WORKSPACE).store(table.address())
    (bases + Base.DATA).store(data.address())
    code.call(list_kernels, bases + Base.EVALUATE)
    _relocate(code, table, data, first_word=0)
    return code


def _resize() -> Function:
    code = Function()
    table = code.pointer_parameter()
    data = (table + Header.DATA).follow()
    status = code.call((table + data.load() + Base.EVALUATE).follow(), table)
    code.leave_if(~status.equals(0), status)
    _relocate(code, table, data, Header.STEPS)
    return code


def _relocate(code: Function, table: Pointer, data: Pointer, first_word: int) -> None:
    bases = table + (words := data.load())
    for word in code.loop(words, start=first_word):
        pair = data + 1 + word * 2
        (table + word).store((bases + pair.load()).load() + (pair + 1).load())


def _run() -> Function:
    code = Function()
    table, *others = (code.pointer_parameter() for _ in range(4))
    (table + Header.POSITION).store(code.index(0))
    code.leave(code.call(code.symbol("resume"), table, *others))
    return code


def _bind(code: Function, table: Pointer, inputs: Pointer, outputs: Pointer) -> None:
    for number in code.loop((table + Header.BINDING_COUNT).load(), may_be_empty=True):
        binding = (table + Header.BINDINGS).follow() + number * len(Binding)
        for is_output, tensors in enumerate((inputs, outputs)):
            with code.when((binding + Binding.IS_OUTPUT).load().equals(is_output)):
                start = (tensors + (binding + Binding.NUMBER).load()).load()
                destination = (binding + Binding.DESTINATION).follow()
                destination.store(start + (binding + Binding.OFFSET).load())


def _resume() -> Function:
    code = Function()
    table, host, inputs, outputs = (code.pointer_parameter() for _ in range(4))
    _bind(code, table, inputs, outputs)
    position, budget = table + Header.POSITION, code.variable((host + Host.BUDGET).load())
    with code.forever() as finished:
        here = position.load()
        code.jump(finished, here >= (table + Header.STEP_COUNT).load())
        code.leave_if(budget.load() < 0, PAUSED)
        step = table + Header.STEPS + here * len(StepWord)
        position.store(here + 1)
        budget.store(budget.load() - (step + StepWord.CYCLES).load())
        is_jump = (step + StepWord.KERNEL).load().equals(0)
        with code.when(is_jump):
            with code.when((step + StepWord.TARGET).load().equals(MEASURED)):
                _measure(code, step, table)
            _jump(code, step, position)
        with code.when((step + StepWord.UNITS).load() > 0):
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


def _measure(code: Function, step: Pointer, table: Pointer) -> None:
    """Its arguments are the values' address, the symbols' address, and their number."""
    arguments = (step + StepWord.ADDRESSES).follow()
    for number in code.loop((arguments + 2).load()):
        ((arguments + 1).follow() + number).store((arguments.follow() + number).load())
    (table + Header.STAGE).store((step + StepWord.STAGE).load())
    code.leave(MEASURED)


def _jump(code: Function, step: Pointer, position: Pointer) -> None:
    passes = (step + StepWord.ADDRESSES).follow().follow(np.bool_).load()
    times_passed, times_taken = step + StepWord.TIMES_PASSED, step + StepWord.TIMES_TAKEN
    streak = passes.select(times_passed.load() + 1, code.index(0))
    is_endless = streak > (step + StepWord.MOST_TIMES_PASSED).load()
    times_passed.store(is_endless.select(0, streak))
    code.leave_if(is_endless, ResultCode.MISSED_DEADLINE_TRANSIENT)
    with code.when(~passes):
        target = (step + StepWord.TARGET).load()
        code.leave_if(target.equals(FAILURE), ResultCode.OP_FAILED)
        position.store(target)
        times_taken.store(times_taken.load() + 1)

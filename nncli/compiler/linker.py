"""Places a program's buffers, and writes its image: the table of steps, then the constants."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from nncli.compiler.codegen.module import Generated
from nncli.compiler.image import (
    FAILURE,
    UNLIMITED,
    WORD_BYTES,
    Base,
    Binding,
    Bytes,
    Header,
    Image,
    StepWord,
)
from nncli.compiler.ir.views import Buffer, Role, View
from nncli.compiler.passes.memory import aligned, plan_memory

Word = tuple[int, int]  # a base and an offset


@dataclass(frozen=True)
class MemoryLayout:
    """Offsets from the end of the table, in the workspace and in the data."""

    arena: Mapping[Buffer, int]
    constants: Mapping[Buffer, int]

    @classmethod
    def of(cls, generated: Generated) -> MemoryLayout:
        """Constants lie in the order in which they are read."""
        constants: dict[Buffer, int] = {}
        end = 0
        for call in generated.calls:
            for view in call.arguments:
                if view.is_constant and view.buffer not in constants:
                    constants[view.buffer], end = end, end + aligned(view.buffer.nbytes)
        return cls(plan_memory(generated.program), constants)


def extent(offsets: Mapping[Buffer, int]) -> int:
    return max((offset + buffer.nbytes for buffer, offset in offsets.items()), default=0)


def _zeroed(nbytes: int) -> Bytes:
    return np.zeros(nbytes, np.uint8)


def link(
    generated: Generated,
    layout: MemoryLayout,
    most_iterations: int = UNLIMITED,
    allocate: Callable[[int], Bytes] = _zeroed,
) -> Image:
    """`most_iterations` bounds each entry into a loop. `allocate` gives zeroed memory."""
    calls, program = generated.calls, generated.program
    tensors = {
        view.buffer: (is_output, number)
        for is_output, views in enumerate((program.inputs, program.outputs))
        for number, view in enumerate(views)
    }
    arguments = [view for call in calls for view in call.arguments]
    bound = [(at, view) for at, view in enumerate(arguments) if view.buffer in tensors]
    first_address = Header.STEPS + len(calls) * len(StepWord)
    first_binding = first_address + len(arguments)
    words = first_binding + len(bound) * len(Binding)
    constants_start = aligned((1 + 2 * words) * WORD_BYTES)
    arena_start = aligned((words + Base.FIRST_KERNEL + len(generated.kernels)) * WORD_BYTES)

    def address(view: View) -> Word:
        if view.is_constant:
            return Base.DATA, constants_start + layout.constants[view.buffer] + _byte_offset(view)
        if view.buffer.role in (Role.INPUT, Role.OUTPUT):
            return _number(0)
        return Base.WORKSPACE, arena_start + layout.arena[view.buffer] + _byte_offset(view)

    table = [_number(0), _number(len(calls)), _word_at(first_binding), _number(len(bound))]
    table.append(_word_at(0))
    exits, at = {exit_jump for _, exit_jump, _ in generated.loops}, first_address
    for position, call in enumerate(calls):
        step = dict.fromkeys(StepWord, _number(0))
        step[StepWord.ADDRESSES], step[StepWord.CYCLES] = _word_at(at), _number(call.cycles)
        if call.kernel is None:
            step[StepWord.TARGET] = _number(FAILURE if call.target is None else call.target)
            limit = most_iterations if position in exits else UNLIMITED
            step[StepWord.MOST_TIMES_PASSED] = _number(limit)
        else:
            step[StepWord.KERNEL] = Base.FIRST_KERNEL + call.kernel, 0
            step[StepWord.UNITS] = _number(call.units)
        table += step.values()
        at += len(call.arguments)
    table += map(address, arguments)
    for at, view in bound:
        table.append(_word_at(first_address + at))
        table += map(_number, (*tensors[view.buffer], _byte_offset(view)))

    data = allocate(constants_start + extent(layout.constants))
    np.ndarray(1 + 2 * words, "<i8", data)[:] = [words, *np.ravel(table)]
    for buffer, offset in layout.constants.items():
        assert buffer.contents is not None
        stored = buffer.element.encode(buffer.contents())
        np.ndarray(stored.shape, stored.dtype, data, constants_start + offset)[...] = stored
    return Image(data, constants_start, arena_start, aligned(arena_start + extent(layout.arena)))


def _number(value: int) -> Word:
    return Base.ZERO, value


def _word_at(index: int) -> Word:
    return Base.WORKSPACE, index * WORD_BYTES


def _byte_offset(view: View) -> int:
    return view.offset * view.element.storage.itemsize

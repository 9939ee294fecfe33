"""Places a program's buffers, and writes its image: the table of steps, then the constants."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from nncli.compiler.codegen.evaluation import Derived, Evaluation, emit_evaluate
from nncli.compiler.codegen.function import Function, Module
from nncli.compiler.codegen.module import Call, Generated
from nncli.compiler.image import (
    FAILURE,
    MEASURED,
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
from nncli.compiler.passes.memory import aligned, bytes_spanned, in_a_row, plan_memory, plan_slots
from nncli.model.extents import constant_part, highest, is_fixed, stage_of, symbols_of

Word = tuple[int, int]  # a base and an offset


@dataclass(frozen=True)
class MemoryLayout:
    """Offsets from the end of the table, in the workspace and in the data."""

    arena: Mapping[Buffer, int]
    constants: Mapping[Buffer, int]
    slots: Sequence[Sequence[Buffer]] = ()
    """The buffers of symbolic size, which `evaluate` places."""
    shared: Mapping[Buffer, int] = field(default_factory=dict)
    """Constants that lie outside this program's data, by their offsets from its start."""

    def with_in_arena(self, constants: Sequence[Buffer]) -> MemoryLayout:
        """These constants get room in the workspace instead, for the caller to fill."""
        arena = {**self.arena, **in_a_row(constants, aligned(bytes_spanned(self.arena)))}
        others = {buffer: at for buffer, at in self.constants.items() if buffer not in arena}
        return replace(self, arena=arena, constants=others)

    @property
    def most_slot_bytes(self) -> int:
        """What the slots need at most, within the symbols' bounds."""
        return sum(aligned(max(highest(buffer.nbytes) for buffer in slot)) for slot in self.slots)

    @classmethod
    def of(cls, generated: Generated) -> MemoryLayout:
        """Constants lie in the order in which they are read."""
        constants = in_a_row(_buffers(generated, Role.CONSTANT))
        return cls(plan_memory(generated.program), constants, plan_slots(generated.program))


def _buffers(generated: Generated, role: Role) -> list[Buffer]:
    views = (each for call in generated.calls for each in call.arguments if isinstance(each, View))
    return list(dict.fromkeys(view.buffer for view in views if view.buffer.role is role))


def _zeroed(nbytes: int) -> Bytes:
    return np.zeros(nbytes, np.uint8)


def link(
    generated: Generated,
    layout: MemoryLayout,
    most_iterations: int = UNLIMITED,
    allocate: Callable[[int], Bytes] = _zeroed,
    exported: bool = True,
    suffix: str = "",
) -> tuple[Image, Module]:
    """`most_iterations` bounds each entry into a loop. `allocate` gives zeroed memory.

    The module adds `evaluate` and `list_kernels`, which writes the functions' addresses into an
    array, to the generated one. Their names end in `suffix`.
    """
    table = _Table(generated, layout, most_iterations)
    data = allocate(table.constants_start + bytes_spanned(layout.constants))
    words = table.words()
    np.ndarray(1 + 2 * len(words), "<i8", data)[:] = [len(words), *chain(*words)]
    for buffer, offset in layout.constants.items():
        stored = buffer.stored()
        np.ndarray(stored.shape, stored.dtype, data, table.constants_start + offset)[...] = stored

    module = generated.module.copy()
    module.add(emit_evaluate(table.evaluation), f"evaluate{suffix}")
    lister = Function()
    addresses = lister.pointer_parameter()
    for number, name in enumerate([f"evaluate{suffix}", *generated.kernels]):
        (addresses + number).store(lister.symbol(name).address())
    module.add(lister, f"list_kernels{suffix}", exported)
    sizes = table.constants_start, table.arena_start, table.workspace_bytes
    return Image(data, *sizes, table.first_symbol, table.first_shape), module


class _Table:
    """The workspace holds the header, the steps, their arguments, the bindings, the extents that
    are read as data and the tensors' shapes. Then come the bases, the symbols last but for those
    derived from them, and then the buffers of fixed size.
    """

    def __init__(self, generated: Generated, layout: MemoryLayout, most_iterations: int) -> None:
        self._generated, self._layout, self._most_iterations = generated, layout, most_iterations
        calls, program = generated.calls, generated.program
        self._tensors = {
            view.buffer: (is_output, number)
            for is_output, views in enumerate((program.inputs, program.outputs))
            for number, view in enumerate(views)
        }
        self._slots = {buffer: n for n, slot in enumerate(layout.slots) for buffer in slot}
        self._first_argument = Header.STEPS + len(calls) * len(StepWord)
        arguments: list[View | int] = []
        for call in calls:
            arguments += call.arguments
            if call.measured:
                arguments += 0, 0  # for the symbols' address, and their number
        self._bound = [
            (at, view)
            for at, view in enumerate(arguments, self._first_argument)
            if isinstance(view, View) and view.buffer in self._tensors
        ]
        self._first_binding = self._first_argument + len(arguments)
        end = self._first_binding + len(self._bound) * len(Binding)
        self._extents: dict[Buffer, int] = {}
        for buffer in _buffers(generated, Role.EXTENTS):
            self._extents[buffer], end = end, end + buffer.size
        self.first_shape = end
        self._length = end + sum(view.rank for view in (*program.outputs, *program.inputs))
        self.constants_start = aligned((1 + 2 * self._length) * WORD_BYTES)

        self.first_symbol = self._length + Base.FIRST_KERNEL + len(generated.kernels)
        symbols = chain(program.given, *(call.measured for call in calls))
        self.evaluation = Evaluation(
            {s: at for at, each in enumerate(symbols, self.first_symbol) for s in symbols_of(each)},
            slots=[list(dict.fromkeys(aligned(b.nbytes) for b in slot)) for slot in layout.slots],
            assumptions=program.assumptions,
        )
        self._end = self.first_symbol + len(self.evaluation.symbols)
        self.arena_start = self.workspace_bytes = 0
        if self.evaluation.symbols:
            self.words()  # finds the derived bases, which the buffers follow
        self.arena_start = aligned(self._end * WORD_BYTES)
        self.workspace_bytes = aligned(self.arena_start + bytes_spanned(layout.arena))

    def words(self) -> list[Word]:
        calls, program = self._generated.calls, self._generated.program
        header = dict.fromkeys(range(Header.STEPS), self._number(0))
        header[Header.STEP_COUNT] = self._number(len(calls))
        header[Header.BINDINGS] = _word_at(self._first_binding)
        header[Header.BINDING_COUNT] = self._number(len(self._bound))
        header[Header.WORKSPACE], header[Header.DATA] = _word_at(0), (Base.DATA, 0)
        header[Header.ARENA] = Base.WORKSPACE, self.workspace_bytes
        table, arguments = list(header.values()), list[Word]()
        exits = {exit_jump for _, exit_jump, _ in self._generated.loops}
        for position, call in enumerate(calls):
            table += self._step(call, self._first_argument + len(arguments), position in exits)
            arguments += map(self._argument, call.arguments)
            if call.measured:
                (first,) = symbols_of(call.measured[0])
                arguments.append(_word_at(self.evaluation.symbols[first]))
                arguments.append(self._number(len(call.measured)))
        table += arguments
        for at, view in self._bound:
            table.append(_word_at(at))
            table += map(self._number, (*self._tensors[view.buffer], _byte_offset(view)))
        for buffer in self._extents:
            assert buffer.contents is not None
            table += map(self._number, buffer.contents().flat)
        for view in (*program.outputs, *program.inputs):
            table += map(self._number, view.shape)
        return table

    def _step(self, call: Call, arguments: int, leaves_loop: bool) -> list[Word]:
        step = dict.fromkeys(StepWord, self._number(0))
        step[StepWord.ADDRESSES] = _word_at(arguments)
        step[StepWord.CYCLES] = self._number(call.cycles, call.conditions)
        if call.kernel is not None:
            step[StepWord.KERNEL] = Base.FIRST_KERNEL + call.kernel, 0
            step[StepWord.UNITS] = self._number(call.units, call.conditions)
        elif call.measured:
            step[StepWord.TARGET] = self._number(MEASURED)
            step[StepWord.STAGE] = self._number(stage_of(*call.measured))
        else:
            step[StepWord.TARGET] = self._number(FAILURE if call.target is None else call.target)
            limit = self._most_iterations if leaves_loop else UNLIMITED
            step[StepWord.MOST_TIMES_PASSED] = self._number(limit)
        return list(step.values())

    def _argument(self, view: View | int) -> Word:
        if not isinstance(view, View):
            return self._number(view)
        buffer, offset = view.buffer, _byte_offset(view)
        if buffer in self._tensors:
            return self._number(0)
        if buffer in self._slots:
            return self._derived(offset, slot=self._slots[buffer])
        if buffer in self._layout.shared:
            base, start = Base.DATA, self._layout.shared[buffer]
        elif buffer in self._layout.constants:
            base, start = Base.DATA, self.constants_start + self._layout.constants[buffer]
        elif buffer.role is Role.EXTENTS:
            base, start = Base.WORKSPACE, self._extents[buffer] * WORD_BYTES
        else:
            base, start = Base.WORKSPACE, self.arena_start + self._layout.arena[buffer]
        if is_fixed(offset):
            return base, start + offset
        return self._derived(start + offset, origin=self._length + base)

    def _number(self, value: int, conditions: tuple[int, ...] = ()) -> Word:
        if conditions:
            return self._base(Derived(value, conditions)), 0
        return (Base.ZERO, value) if is_fixed(value) else self._derived(value)

    def _derived(self, value: int, slot: int | None = None, origin: int | None = None) -> Word:
        fixed = constant_part(value)
        return self._base(Derived(value - fixed, slot=slot, origin=origin)), fixed

    def _base(self, derived: Derived) -> int:
        word = self.evaluation.derived.setdefault(derived, self._end)
        self._end += word == self._end
        return word - self._length


def _word_at(index: int) -> Word:
    return Base.WORKSPACE, index * WORD_BYTES


def _byte_offset(view: View) -> int:
    return view.offset * view.element.storage.itemsize

"""State that a library keeps between runs, at the end of the workspace.

The program takes it as its last inputs, and gives the next as its last outputs. Those are copied
back after a run that succeeds, so one that fails leaves the state as it was.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from nncli.compiler.codegen.function import Function
from nncli.compiler.codegen.values import Pointer
from nncli.compiler.image import WORD_BYTES
from nncli.compiler.ir.layers import Program
from nncli.compiler.passes.memory import aligned
from nncli.compiler.standalone.variants import Variants
from nncli.errors import BadData
from nncli.model import Array
from nncli.model.extents import is_fixed


class State:
    def __init__(self, variants: Variants, initial: Sequence[Array]) -> None:
        program, count = variants.program, len(initial)
        inputs, outputs = (
            views[: len(views) - count] for views in (program.inputs, program.outputs)
        )
        self.program: Program = replace(program, inputs=inputs, outputs=outputs)
        """As the caller sees it."""
        for array, view in zip(initial, program.outputs[len(outputs) :], strict=True):
            if not is_fixed(view.size) or view.size * view.element.storage.itemsize != array.nbytes:
                fix = "fix the inputs' extents, or pass the state in and out with --expose-state"
                raise BadData("the model's state may change its size from run to run", fix)
        *self._offsets, self.nbytes = accumulate((aligned(a.nbytes) for a in initial), initial=0)
        self._start = max(each.workspace_bytes for each in variants.each)
        self.workspace_bytes = self._start + 2 * self.nbytes
        self._symbol = variants.pool.symbol
        self._initial = {
            offset: (variants.pool.add(array), array.nbytes)
            for offset, array in zip(self._offsets, initial, strict=True)
            if any(array.tobytes())
        }

    def reset(self, code: Function, workspace: Pointer) -> None:
        if not self.nbytes:
            return
        state, data = self._current(workspace), code.symbol(self._symbol, np.uint8)
        code.fill_zeros(state, 2 * self.nbytes)
        for offset, (source, nbytes) in self._initial.items():
            code.copy(state + offset, data + source, nbytes)

    def with_state(
        self, code: Function, workspace: Pointer, inputs: Pointer, outputs: Pointer
    ) -> list[Pointer]:
        """The caller's two lists of addresses, with the state's after them."""
        if not self.nbytes:
            return [inputs, outputs]
        lists, state = [], self._current(workspace)
        for given, count, first in (
            (inputs, len(self.program.inputs), state),
            (outputs, len(self.program.outputs), state + self.nbytes),
        ):
            lists.append(longer := code.stack((count + len(self._offsets)) * WORD_BYTES))
            for number in code.repeat(count):
                (longer + number).store((given + number).load())
            for number, offset in enumerate(self._offsets, count):
                (longer + number).store((first + offset).address())
        return lists

    def advance(self, code: Function, workspace: Pointer) -> None:
        state = self._current(workspace)
        code.copy(state, state + self.nbytes, self.nbytes)

    def _current(self, workspace: Pointer) -> Pointer:
        return workspace.cast(np.uint8) + self._start

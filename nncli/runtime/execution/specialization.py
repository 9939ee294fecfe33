"""Compiling a model with unknown input extents for the shapes that it meets."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import TypeVar

from nncli import limits
from nncli.errors import NnapiError
from nncli.model import Array, Dims
from nncli.ops import Clock
from nncli.ops.families.control_flow import Runner

T = TypeVar("T")
Shapes = tuple[Dims | None, ...]

SHAPES_COMPILED_AT_ONCE = 3
"""So many shapes are compiled on first sight."""
SHAPES_REMEMBERED = 1024


class Specializer:
    """Runs each input on code for its shapes if it can, and otherwise on the general plan.

    After the first few, a shape is compiled only when its runs on the general plan have taken as
    long as the last compilation. So compiling never takes much more than half of the time, and a
    stream of ever-new shapes compiles nothing. Nor does a run that has a timeout.
    """

    def __init__(self, general: Runner, compile_for: Callable[[Shapes], Runner]) -> None:
        self._general = general
        self._compile_for = compile_for
        self._lock = threading.Lock()
        self._compiled: OrderedDict[Shapes, Runner] = OrderedDict()
        self._seconds_spent: OrderedDict[Shapes, float] = OrderedDict()
        self._compilations = 0
        self._compile_seconds = 0.0
        self._is_compiling = False

    def run(self, inputs: Sequence[Array | None], clock: Clock) -> Sequence[Array]:
        shapes = tuple(None if array is None else array.shape for array in inputs)
        if runner := self._runner(shapes, may_compile=clock.deadline == math.inf):
            return runner(inputs, clock)
        start = perf_counter()
        outputs = self._general(inputs, clock)
        with self._lock:
            spent = self._seconds_spent.pop(shapes, 0.0) + perf_counter() - start
            _remember(self._seconds_spent, shapes, spent, SHAPES_REMEMBERED)
        return outputs

    def _runner(self, shapes: Shapes, may_compile: bool) -> Runner | None:
        with self._lock:
            if shapes in self._compiled:
                self._compiled.move_to_end(shapes)
                return self._compiled[shapes]
            is_due = (
                self._compilations < SHAPES_COMPILED_AT_ONCE
                or self._seconds_spent.get(shapes, 0.0) >= self._compile_seconds
            )
            if self._is_compiling or not (is_due and may_compile):
                return None
            self._is_compiling = True
        start = perf_counter()
        try:
            runner = self._compile_for(shapes)
        except NnapiError:  # the general plan will say what is wrong with these inputs
            runner = self._general
        finally:
            self._is_compiling = False
        with self._lock:
            self._compilations, self._compile_seconds = (
                self._compilations + 1,
                perf_counter() - start,
            )
            self._seconds_spent.pop(shapes, None)
            _remember(self._compiled, shapes, runner, limits.SPECIALIZED_SHAPES)
        return runner


def _remember(recent: OrderedDict[Shapes, T], shapes: Shapes, value: T, most: int) -> None:
    recent[shapes] = value
    if len(recent) > most:
        recent.popitem(last=False)

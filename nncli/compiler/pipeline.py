"""The passes from a graph to a scheduled program, in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, update_wrapper

from nncli.compiler.ir.layers import Program
from nncli.compiler.ir.verifier import verify
from nncli.compiler.lowering import lower
from nncli.compiler.passes.compact_weights import compact_weights
from nncli.compiler.passes.fusion import fuse
from nncli.compiler.passes.inlining import inline
from nncli.compiler.passes.late_bias import late_bias
from nncli.compiler.passes.placement import place, place_variables
from nncli.compiler.passes.pruning import prune
from nncli.compiler.schedule import schedule
from nncli.compiler.schedule.relaxed import stay_in_halves
from nncli.compiler.targets.target import Target
from nncli.model import Graph, Shape

Pass = Callable[[Program], Program]
Observer = Callable[[str, Target, Program], None]  # is given each pass's name and result

_observers: list[Observer] = []  # not a context variable, since other threads compile too


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    _observers.append(observer)
    try:
        yield
    finally:
        _observers.remove(observer)


def passes(target: Target) -> list[Pass]:
    halves = [stay_in_halves] if target.is_relaxed and target.has_halves else []
    portable = [prune, compact_weights, late_bias, fuse, inline, place]
    scheduling = update_wrapper(partial(schedule, target=target), schedule)
    return [*portable, scheduling, *halves, place_variables]


def optimize(graph: Graph, target: Target, shapes: Sequence[Shape] | None = None) -> Program:
    """`shapes` may give the inputs' open extents symbols; otherwise each has one of its own."""

    def observed(run: Callable[..., Program], *arguments: object) -> Program:
        program = run(*arguments)
        for observer in _observers:
            observer(run.__name__, target, program)
        return program

    program = observed(lower, graph, shapes)
    for run in passes(target):
        program = observed(run, program)
    verify(program)
    return program

"""Running tasks in order, and releasing each value after its last use."""

import math
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from nncli.errors import NnapiError, OpFailed, OptionFix, OutOfMemory, as_nnapi_error
from nncli.model import Array, Graph
from nncli.ops import Catalog, Clock, Violation
from nncli.ops.families.control_flow import Runner

CLOCK = -1  # among a task's inputs, stands for the execution's clock


class Task(NamedTuple):
    function: Callable[..., Any]
    inputs: Sequence[int]  # operand indexes
    outputs: Sequence[int]
    returns_one: bool  # whether it returns one array, instead of a sequence of them
    place: str = ""  # named at the start of any error


def require_memory(needed: int, max_memory: int) -> None:
    if needed > max_memory:
        raise OutOfMemory(
            f"needs {needed:,} bytes of working memory, but the limit is {max_memory:,}",
            OptionFix("raise --max-memory"),
        )


def chain(graph: Graph, tasks: Sequence[Task], catalog: Catalog, max_memory: int) -> Runner:
    """The function that runs the tasks in order, from the graph's inputs to its outputs."""
    # A list holds the clock, the inputs, the constant operands, and then each task's results in
    # order.
    written = [index for task in tasks for index in task.outputs]
    variable = dict.fromkeys([CLOCK, *graph.inputs, *written])
    fixed = list(dict.fromkeys(i for task in tasks for i in task.inputs if i not in variable))
    slot = {index: n for n, index in enumerate([CLOCK, *graph.inputs, *fixed, *written])}
    rest = [None if o.data is None else catalog.constant(o) for o in graph.select(fixed)]
    rest += [None] * len(written)

    releases = _last_uses(graph, tasks)
    sizes = {index: graph.operands[index].nbytes for index in written}
    require_memory(_peak(tasks, releases, sizes), max_memory)
    is_static = None not in sizes.values()

    steps = []
    for task, released in zip(tasks, releases, strict=True):
        first = slot[task.outputs[0]] if task.outputs else 0
        target = first if task.returns_one else slice(first, first + len(task.outputs))
        fetch = _getter([slot[index] for index in task.inputs])
        steps.append((task.function, fetch, target, [slot[i] for i in released], task.place))
    fetch_outputs = _getter([slot[index] for index in graph.outputs])

    def run(inputs: Sequence[Array | None], clock: Clock) -> Sequence[Array]:
        slots: list[Any] = [clock, *inputs, *rest]
        watched = not is_static or clock.deadline < math.inf
        held, place = 0, ""
        try:
            for function, fetch, target, released, place in steps:  # noqa: B007
                slots[target] = results = function(*fetch(slots))
                if watched:
                    held += sum(a.nbytes for a in ([results] if type(target) is int else results))
                    require_memory(held, max_memory)
                    held -= sum(slots[index].nbytes for index in released)
                    clock.check()
                for index in released:
                    slots[index] = None
        except (Violation, NnapiError, MemoryError) as error:
            raise _located(error, place) from None
        return fetch_outputs(slots)

    return run


def _located(cause: Exception, place: str) -> NnapiError:
    if isinstance(cause, Violation):
        cause = OpFailed(cause.message, cause.fix)
    error = as_nnapi_error(cause)
    if place:
        error.locate(place)
    return error


def _getter(slots: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def _last_uses(graph: Graph, tasks: Sequence[Task]) -> list[list[int]]:
    """For each task, the temporaries that nothing after it reads."""
    last: dict[int, int] = {}
    for position, task in enumerate(tasks):
        last.update((index, position) for index in task.inputs if index in last)
        last.update((index, position) for index in task.outputs)
    for index in graph.outputs:
        del last[index]
    releases: list[list[int]] = [[] for _ in tasks]
    for index, position in last.items():
        releases[position].append(index)
    return releases


def _peak(tasks: Sequence[Task], releases: list[list[int]], sizes: dict[int, int | None]) -> int:
    held = peak = 0
    for task, released in zip(tasks, releases, strict=True):
        held += sum(sizes[index] or 0 for index in task.outputs)
        peak = max(peak, held)
        held -= sum(sizes[index] or 0 for index in released)
    return peak

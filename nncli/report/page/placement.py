"""The plan as the page shows it: partitions in execution order, and the refusals that shaped it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from nncli.devices.reference import REFERENCE
from nncli.errors import Problem
from nncli.model import ExtensionCode, Graph
from nncli.runtime import Planner
from nncli.runtime.assignment import assign, work
from nncli.runtime.summary import cause_of

NO_DEVICE = "no device"


class CardRefusal(NamedTuple):
    """A device's refusal, or a broken rule."""

    source: str
    reason: str
    cause: str
    fix: str
    matters: bool = True  # without it, the plan would be different
    is_drawn: bool = True  # on the card, and not only in the sidebar


class Placed(NamedTuple):
    device: str
    partition: int | None
    objections: list[CardRefusal]


class PagePartition(NamedTuple):
    device: str
    operations: list[tuple[int, int]]  # including those in an IF or WHILE that it takes whole


Placements = Mapping[tuple[int, int], Placed]  # by subgraph and operation


def problems_by_operation(problems: Iterable[Problem]) -> Placements:
    """An invalid model has no plan, so its cards show its problems instead."""
    placed: dict[tuple[int, int], Placed] = defaultdict(lambda: Placed("", None, []))
    for problem in problems:
        if problem.operation is not None:
            objection = CardRefusal("invalid", problem.message, problem.message, problem.fix)
            placed[problem.subgraph, problem.operation].objections.append(objection)
    return placed


def partitions_of(planner: Planner) -> list[PagePartition]:
    numbers = planner.model.numbers
    return [
        PagePartition(
            assignment.device or NO_DEVICE,
            [(numbers[graph], index) for _, graph, index in work([assignment])],
        )
        for assignment in assign(planner, None)
    ]


def placements_of(planner: Planner, partitions: list[PagePartition]) -> Placements:
    graphs, engines = planner.model.graphs, _extension_engines(planner)
    # A device that the user did not name, and that takes nothing, would mark every card alike.
    busy = {partition.device for partition in partitions}
    unmarked = planner.drivers.keys() - busy if planner.selection.automatic else set()
    placed: dict[tuple[int, int], Placed] = {}
    for number, (device, operations) in enumerate(partitions, 1):
        for subgraph, index in operations:
            if (subgraph, index) not in placed:  # a shared subgraph shows its first use
                objections = _objections(
                    planner, engines, unmarked, graphs[subgraph], index, device
                )
                placed[subgraph, index] = Placed(device, number, list(objections))
    return placed


def _extension_engines(planner: Planner) -> set[str]:
    """The devices that are there only for extension operations, such as onnxruntime."""
    taken = {
        (device, isinstance(operation.type, ExtensionCode))
        for graph in planner.model.graphs
        for device, answers in planner.plan(graph).answers.items()
        for operation, refusal in zip(graph.operations, answers, strict=True)
        if refusal is None
    }
    engines = {device for device, _ in taken if (device, False) not in taken}
    return engines | planner.selection.extensions_only


def _objections(
    planner: Planner, engines: set[str], unmarked: set[str], graph: Graph, index: int, device: str
) -> Iterator[CardRefusal]:
    is_standard = isinstance(graph.operations[index].type, str)
    for name, answers in planner.plan(graph).answers.items():
        if refusal := answers[index]:
            is_expected = name in engines if is_standard else name == REFERENCE
            matters = device == NO_DEVICE or (
                not is_expected and planner.would_choose(name, graph, index)
            )
            is_drawn = matters and (device == NO_DEVICE or name not in unmarked)
            yield CardRefusal(
                name, refusal.reason, cause_of(refusal), refusal.fix, matters, is_drawn
            )

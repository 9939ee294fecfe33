"""What runs where."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nncli.model import Graph
from nncli.runtime.execution.compilation import CompiledModel
from nncli.runtime.planning.planner import Plan, Planner, Step


class Assignment(NamedTuple):
    plan: Plan
    step: Step
    device: str | None


def assign(planner: Planner, compiled: CompiledModel | None) -> list[Assignment]:
    """Lists each step with its device. A step whose device failed is listed with its fallback."""
    prepared = {key: step.device for key, step in compiled.steps.items()} if compiled else {}
    return [
        Assignment(plan, step, prepared.get((plan.graph, step), step.device))
        for plan in planner.plan().family()
        for step in plan.steps
    ]


def work(assignments: list[Assignment]) -> Iterator[tuple[str | None, Graph, int]]:
    """Each operation with its device, including those in an IF or WHILE that is taken whole."""
    pending: list[tuple[str | None, Graph, Iterable[int]]] = []
    for plan, step, device in assignments:
        if step.branches:
            yield device, plan.graph, step.operations[0]
        else:
            pending.append((device, plan.graph, step.operations))
    entered = set()
    for device, graph, indexes in pending:
        for index in indexes:
            yield device, graph, index
            for branch in graph.branches(graph.operations[index]):
                if (device, branch) not in entered:
                    entered.add((device, branch))
                    pending.append((device, branch, range(len(branch.operations))))


def operations_by_device(compiled: CompiledModel) -> dict[str, int]:
    """Counts the operations on each device, the busiest first."""
    assignments = assign(compiled.planner, compiled)
    return dict(Counter(device for device, _, _ in work(assignments) if device).most_common())

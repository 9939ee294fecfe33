"""Giving each operation to a device, and grouping the operations into steps."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from nncli.devices import Capability, Cost, DeviceInfo, Preference
from nncli.devices.blame import FailedQuery
from nncli.devices.driver import Cache, UnstatedPerformance
from nncli.devices.reference import REFERENCE
from nncli.errors import OptionFix, Problem, ProblemsFound
from nncli.graph.ordering import operation_sorter
from nncli.model import Graph, Model, OperandType, Operation, Place
from nncli.rewrite.resizing import validate
from nncli.runtime.planning.selection import Devices, Opener, select
from nncli.runtime.planning.support import Answers, ask, is_dynamic_control_flow

FLOAT32_TYPES = (OperandType.FLOAT32, OperandType.TENSOR_FLOAT32)


@dataclass(frozen=True)
class Step:
    device: str | None  # None where no device takes the operations
    operations: tuple[int, ...]
    # Set for an IF or WHILE that the runtime runs itself, because its subgraphs use other devices.
    branches: tuple["Plan", ...] = ()


@dataclass(frozen=True, eq=False)
class Plan:
    graph: Graph
    answers: Mapping[str, Answers]  # by device
    chosen: tuple[str | None, ...]  # each operation's device
    steps: tuple[Step, ...]

    @cached_property
    def devices(self) -> frozenset[str | None]:
        """Every device that runs a part of this graph, or of its subgraphs."""
        inside = (branch.devices for step in self.steps for branch in step.branches)
        return frozenset(self.chosen).union(*inside)

    def family(self) -> list["Plan"]:
        """This plan and those of the subgraphs that the runtime steps through, each once."""
        found, seen = [self], {self}
        for plan in found:
            for branch in (branch for step in plan.steps for branch in step.branches):
                if branch not in seen:
                    seen.add(branch)
                    found.append(branch)
        return found


class Planner:
    """Validates a model and plans it. It plans even one that the devices cannot wholly take.

    With `targets_first`, as in a check, costs are ignored: each target device takes all that it
    supports, in the order named, and the reference takes only what is left.
    """

    def __init__(
        self,
        model: Model,
        devices: Devices = None,
        preference: Preference = Preference.FAST_SINGLE_ANSWER,
        cache: Cache | None = None,
        opener: Opener | None = None,
        targets_first: bool = False,
    ) -> None:
        self._cache = cache
        self.given = model  # before its shapes were inferred
        self.validation = validate(model)
        self.validation.require_valid()
        self.model = self.validation.model
        self.has_extensions = bool(self.model.used_extensions())
        self.selection = select(self.model, devices, opener)
        self._targets_first = targets_first and not self.selection.automatic
        self.drivers = {driver.info.name: driver for driver in self.selection.drivers}
        self._costs = {
            name: CostModel(driver.info, preference, model.relaxed)
            for name, driver in self.drivers.items()
        }
        self._plans: dict[Graph, Plan] = {}

    def plan(self, graph: Graph | None = None) -> Plan:
        """The plan of the main graph, or of another graph of `self.model`."""
        graph = graph or self.model.main
        if graph not in self._plans:
            self._plans[graph] = self._make_plan(graph)
        return self._plans[graph]

    def plan_if_accepted(self, device: str, accepted: Mapping[Graph, Collection[int]]) -> Plan:
        """The plan that would result if the device accepted these operations."""

        @cache
        def replan(graph: Graph) -> Plan:
            answers = dict(self.plan(graph).answers)
            answers[device] = list(answers[device])
            for index in accepted.get(graph, ()):
                answers[device][index] = None
            return self._assign(graph, answers, replan)

        return replan(self.model.main)

    def would_choose(self, device: str, graph: Graph, index: int) -> bool:
        """Whether the device would get the operation, if it did not refuse it."""
        answers = self.plan(graph).answers
        supporters = [n for n in self.drivers if n == device or answers[n][index] is None]
        return self._choose(supporters, graph, graph.operations[index]) == device

    def require_complete(self) -> None:
        problems = self.unplaced()
        if not problems:
            return
        if self.selection.automatic:
            raise ProblemsFound("no device supports these operations", problems=problems)
        fix = "leave out --device to let the runtime choose"
        # The reference has no extension operations, so it would be no help with those.
        graphs = self.model.graphs
        left = (graphs[p.subgraph].operations[p.operation or 0] for p in problems)
        if not all(o.is_declared for o in left):
            fix = "" if Planner(self.model).unplaced() else fix
        elif REFERENCE not in self.drivers:
            fix = f"to add the fallback, also give --device {REFERENCE}; or {fix}"
        message = "the named devices cannot take these operations"
        raise ProblemsFound(message, OptionFix(fix), problems)

    def unplaced(self) -> list[Problem]:
        """Each operation that no device takes, with every device's reason."""
        return list(self._unplaced()) if None in self.plan().devices else []

    def failed_queries(self) -> dict[str, tuple[Place, str]]:
        """For each device whose `supports` failed: the first operation it failed on, and how."""
        return {
            device: (plan.graph.place(index, self.model.numbers[plan.graph]), answer.reason)
            for plan in self.plan().family()
            for device, answers in plan.answers.items()
            for index, answer in reversed(list(enumerate(answers)))
            if isinstance(answer, FailedQuery)
        }

    def _unplaced(self) -> Iterator[Problem]:
        for plan in self.plan().family():
            for index in (i for i, device in enumerate(plan.chosen) if device is None):
                by_reason = defaultdict(list)
                for device, answers in plan.answers.items():
                    if refusal := answers[index]:
                        by_reason[refusal.reason].append(device)
                reasons = (f"{', '.join(who)}: {reason}" for reason, who in by_reason.items())
                yield self.model.problem_at(plan.graph, index, "supported", "; ".join(reasons))

    def _make_plan(self, graph: Graph) -> Plan:
        answers = {
            name: ask(driver, graph, self.validation, self.selection, self._cache)
            for name, driver in self.drivers.items()
        }
        return self._assign(graph, answers, self.plan)

    def _assign(
        self, graph: Graph, answers: Mapping[str, Answers], plan: Callable[[Graph], Plan]
    ) -> Plan:
        chosen = []
        interpreted = {}
        for index, operation in enumerate(graph.operations):
            supporters = [name for name in self.drivers if answers[name][index] is None]
            device = self._choose(supporters, graph, operation) if supporters else None
            chosen.append(device)
            if device == REFERENCE and not self._is_confined(graph, operation):
                branches = tuple(map(plan, graph.branches(operation)))
                if any(branch.devices != {REFERENCE} for branch in branches):
                    interpreted[index] = branches
        steps = list(partition(graph, chosen, list(self.drivers), interpreted))
        for name in self.selection.having(Capability.FOLDING):
            steps = _with_weights_by_their_readers(graph, steps, name)
        return Plan(graph, answers, tuple(chosen), tuple(steps))

    def _choose(self, supporters: list[str], graph: Graph, operation: Operation) -> str:
        if len(supporters) == 1:
            return supporters[0]
        if self._targets_first:
            targets = self.selection.targets
            return min(supporters, key=lambda name: (name not in targets, name == REFERENCE))
        costs = {name: self._costs[name].of(graph, operation) for name in supporters}
        first = min(supporters, key=costs.__getitem__)
        # NNAPI gives a tie to its CPU. That is waived for a device that states no costs, which
        # would never run.
        is_stated = not isinstance(self.drivers[first].info.performance, UnstatedPerformance)
        return REFERENCE if is_stated and costs.get(REFERENCE) == costs[first] else first

    def _is_confined(self, graph: Graph, operation: Operation) -> bool:
        """Whether this is an IF or WHILE with unknown shapes, which NNAPI keeps on the CPU."""
        return not self.has_extensions and is_dynamic_control_flow(graph, operation)


def partition(
    graph: Graph,
    chosen: Sequence[str | None],
    devices: Sequence[str],
    interpreted: Mapping[int, tuple[Plan, ...]],
) -> Iterator[Step]:
    """Groups operations into steps, as NNAPI does.

    Each device has a queue of the operations that are ready to run. A step is what one queue yields
    before it is empty. Control flow goes first, and then the devices from last to first.
    """
    sorter = operation_sorter(graph)
    control: deque[int] = deque()
    queues: dict[str | None, deque[int]] = {name: deque() for name in [*reversed(devices), None]}

    def enqueue_ready() -> None:
        for index in sorter.get_ready():
            (control if index in interpreted else queues[chosen[index]]).append(index)

    def take(queue: deque[int]) -> int:
        index = queue.popleft()
        sorter.done(index)
        enqueue_ready()
        return index

    enqueue_ready()
    while control or any(queues.values()):
        if control:
            index = take(control)
            yield Step(REFERENCE, (index,), interpreted[index])
            continue
        device, queue = next(item for item in queues.items() if item[1])
        taken = []
        while queue:
            taken.append(take(queue))
        yield Step(device, tuple(sorted(taken)))


def _with_weights_by_their_readers(graph: Graph, steps: list[Step], device: str) -> list[Step]:
    """An operation on constants alone is ready at once, and so lands in its device's first step.

    This moves it to its first reader's step, where weights stay narrow and are packed once.
    """
    if sum(step.device == device for step in steps) < 2:
        return steps
    places = {index: number for number, step in enumerate(steps) for index in step.operations}
    known = {i for i, operand in enumerate(graph.operands) if operand.data is not None}
    readers, movable = defaultdict(list), []
    for index, operation in enumerate(graph.operations):
        for operand in operation.inputs:
            readers[operand].append(index)
        if steps[places[index]].device == device and known.issuperset(operation.inputs):
            known.update(operation.outputs)
            movable.append(index)
    for index in reversed(movable):
        later = (places[each] for y in graph.operations[index].outputs for each in readers[y])
        if steps[first := min(later, default=places[index])].device == device:
            places[index] = first
    members = defaultdict(list)
    for index in sorted(places):
        members[places[index]].append(index)
    return [replace(steps[n], operations=tuple(members[n])) for n in sorted(members)]


class CostModel:
    def __init__(self, info: DeviceInfo, preference: Preference, relaxed: bool) -> None:
        self._performance = info.performance
        self._by_power = preference is Preference.LOW_POWER
        self._relaxed = relaxed
        self._totals: dict[Graph, float] = {}

    def of(self, graph: Graph, operation: Operation) -> float:
        performance = self._performance
        if operation.type in ("IF", "WHILE"):
            inside = sum(map(self._total, graph.branches(operation)))
            if operation.type == "IF":
                return self._figure(performance.if_cost) + inside / 2
            return self._figure(performance.while_cost) + inside
        type = graph.operands[operation.inputs[0]].type if operation.inputs else None
        if self._relaxed and type in FLOAT32_TYPES and performance.relaxed:
            return self._figure(performance.relaxed)
        return self._figure(
            performance.by_type.get(type) if isinstance(type, OperandType) else None
        )

    def _figure(self, cost: Cost | None) -> float:
        cost = cost or self._performance.default
        return cost.power if self._by_power else cost.time

    def _total(self, graph: Graph) -> float:
        if graph not in self._totals:
            self._totals[graph] = sum(self.of(graph, operation) for operation in graph.operations)
        return self._totals[graph]

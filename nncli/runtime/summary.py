"""A plan's summary: each device's share, the data that passes between them, and refusals."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from nncli.devices import Refusal
from nncli.devices.reference import REFERENCE
from nncli.graph.description import multiply_accumulates
from nncli.model import Graph, Place
from nncli.runtime.assignment import Assignment, assign, work
from nncli.runtime.execution.compilation import CompiledModel
from nncli.runtime.planning.planner import Planner

# Estimating the effect of fixing a cause means planning again, so on a huge graph only the
# commonest causes are tried.
REPLANNED_OPERATIONS = 200_000


@dataclass(frozen=True)
class Placement(Place):
    """An operation, the device that runs it, and why others do not."""

    device: str | None
    refusals: Mapping[str, Refusal]


@dataclass(frozen=True)
class Partition:
    device: str | None
    subgraph: int
    operations: tuple[int, ...]
    types: Mapping[str, int]
    bytes_in: int | None  # bytes received from other partitions; None if not known until run time
    enters: tuple[int, ...]  # the subgraphs of an IF or WHILE that the runtime steps through


@dataclass(frozen=True)
class Share:
    device: str | None
    operations: int
    multiply_accumulates: int  # of the operations with known shapes; a loop's body counts once


@dataclass(frozen=True)
class RefusalGroup:
    """The operations that one device refuses for one reason."""

    device: str
    cause: str
    operations: list[Placement]
    # Assuming that the device has no other reason to refuse these operations.
    partitions_if_fixed: int | None = None


@dataclass(frozen=True)
class PlanSummary:
    devices: list[str]
    operations: list[Placement]
    steps: list[Partition]
    shares: list[Share]
    causes: list[RefusalGroup]  # those that would merge the most partitions first
    unshaped_inputs: list[str]  # those of the model's inputs that have unknown extents
    targets: list[str]  # the devices that are not there as a fallback

    @property
    def crossing_bytes(self) -> int | None:
        return total(step.bytes_in for step in self.steps)

    @property
    def unplaced(self) -> list[Placement]:
        return [operation for operation in self.operations if operation.device is None]

    @property
    def fallback(self) -> Share:
        """All the work that no target device does."""
        others = [share for share in self.shares if share.device not in self.targets]
        return Share(
            None,
            sum(share.operations for share in others),
            sum(share.multiply_accumulates for share in others),
        )

    @property
    def best_fix(self) -> RefusalGroup | None:
        """The single cause that, if fixed, would merge the most partitions."""
        after = self.causes[0].partitions_if_fixed if self.causes else None
        return self.causes[0] if after is not None and after < len(self.steps) else None


@dataclass(frozen=True)
class LevelSummary:
    """How much of a model runs on a device that supports everything in one feature level."""

    feature_level: int
    operations: int
    total_operations: int
    multiply_accumulates: int
    total_multiply_accumulates: int
    partitions: int  # on that device
    left: Mapping[str, int]  # the other operations, by type


def summarize_level(level: int, device: str, planner: Planner) -> LevelSummary:
    assignments = assign(planner, None)
    shares = _shares(assignments)
    taken = next((part for part in shares if part.device == device), Share(device, 0, 0))
    left = Counter(
        graph.operations[index].type_name.rpartition(":")[2]
        for chosen, graph, index in work(assignments)
        if chosen != device
    )
    return LevelSummary(
        level,
        taken.operations,
        sum(part.operations for part in shares),
        taken.multiply_accumulates,
        sum(part.multiply_accumulates for part in shares),
        sum(chosen == device for _, _, chosen in assignments),
        dict(left.most_common()),
    )


def total(amounts: Iterable[int | None]) -> int | None:
    listed = list(amounts)
    return None if None in listed else sum(amount or 0 for amount in listed)


def cause_of(refusal: Refusal) -> str:
    return refusal.cause or refusal.reason


def summarize(planner: Planner, compiled: CompiledModel | None = None) -> PlanSummary:
    """Summarizes the plan.

    With `compiled`, a step that failed to compile is shown on its fallback.
    """
    numbers = planner.model.numbers
    assignments = assign(planner, compiled)
    operations = sorted(_placements(assignments, numbers), key=lambda p: (p.subgraph, p.index))
    return PlanSummary(
        list(planner.drivers),
        operations,
        list(_partitions(assignments, numbers)),
        _shares(assignments),
        _ranked(planner, _causes(planner, operations)),
        [name for name, operand in planner.model.inputs.items() if operand.dims is None],
        planner.selection.targets,
    )


def _placements(assignments: list[Assignment], numbers: Mapping[Graph, int]) -> Iterator[Placement]:
    for plan, step, device in assignments:
        for index in step.operations:
            refusals = {name: no for name, said in plan.answers.items() if (no := said[index])}
            place = plan.graph.place(index, numbers[plan.graph])
            yield Placement(**vars(place), device=device, refusals=refusals)


def _partitions(assignments: list[Assignment], numbers: Mapping[Graph, int]) -> Iterator[Partition]:
    # What earlier steps wrote; the step that runs an IF or WHILE hands a subgraph its inputs.
    written = {graph: set(graph.inputs if number else ()) for graph, number in numbers.items()}
    for plan, step, device in assignments:
        graph = plan.graph
        operations = [graph.operations[index] for index in step.operations]
        received = {i for operation in operations for i in operation.inputs} & written[graph]
        written[graph].update(i for operation in operations for i in operation.outputs)
        yield Partition(
            device,
            numbers[graph],
            step.operations,
            dict(Counter(operation.type_name for operation in operations).most_common()),
            total(operand.nbytes for operand in graph.select(received)),
            tuple(numbers[branch.graph] for branch in step.branches),
        )


def _shares(assignments: list[Assignment]) -> list[Share]:
    counts: Counter[str | None] = Counter()
    products: Counter[str | None] = Counter()
    for device, graph, index in work(assignments):
        counts[device] += 1
        products[device] += multiply_accumulates(graph, graph.operations[index]) or 0
    return [Share(device, count, products[device]) for device, count in counts.most_common()]


def is_expected(planner: Planner, device: str, placed: Placement) -> bool:
    """Whether the device was never meant to take the operation."""
    if isinstance(planner.model.graphs[placed.subgraph].operations[placed.index].type, str):
        return device in planner.selection.extensions_only
    return device == REFERENCE and placed.device is not None


def _causes(planner: Planner, operations: list[Placement]) -> list[RefusalGroup]:
    grouped = defaultdict(list)
    for placed in operations:
        for device, refusal in placed.refusals.items():
            if not is_expected(planner, device, placed):
                grouped[device, cause_of(refusal)].append(placed)
    return [RefusalGroup(device, cause, refused) for (device, cause), refused in grouped.items()]


def _ranked(planner: Planner, causes: list[RefusalGroup]) -> list[RefusalGroup]:
    graphs = planner.model.graphs

    def tried(cause: RefusalGroup) -> RefusalGroup:
        accepted = defaultdict(list)
        for placed in cause.operations:
            accepted[graphs[placed.subgraph]].append(placed.index)
        plans = planner.plan_if_accepted(cause.device, accepted).family()
        return replace(cause, partitions_if_fixed=sum(len(plan.steps) for plan in plans))

    affordable = max(2, REPLANNED_OPERATIONS // planner.model.operation_count)
    commonest = sorted(causes, key=lambda cause: -len(cause.operations))
    ranked = sorted(map(tried, commonest[:affordable]), key=lambda c: c.partitions_if_fixed or 0)
    return ranked + commonest[affordable:]

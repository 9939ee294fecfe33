"""Where an inference's time goes, operation by operation."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple, cast

from nncli.devices import Capability, Interpreter, Prepared
from nncli.devices.driver import ProfilingPrepared, capabilities_of, timings_of
from nncli.devices.reference import is_reference
from nncli.graph.description import multiply_accumulates
from nncli.model import Array, Graph
from nncli.ops import Clock, Kernel, Op
from nncli.runtime.execution.compilation import CompiledModel
from nncli.runtime.execution.guard import GuardedStep

PROFILED_RUNS = 7

Inference = Callable[[], object]


@dataclass(frozen=True)
class ProfileEntry:
    """Operations that a device runs as one, with their totals for one inference."""

    device: str
    subgraph: int
    operations: tuple[int, ...]
    types: tuple[str, ...]
    name: str
    seconds: float
    multiply_accumulates: int


class _Unit(NamedTuple):
    device: str
    graph: Graph  # of the model
    operations: tuple[int, ...]


def profile(compiled: CompiledModel, infer: Inference) -> list[ProfileEntry]:
    """Times the operations of `infer`, which runs `compiled`. Nothing else may run it meanwhile."""
    calls: dict[_Unit, list[float]] = defaultdict(list)
    seconds: dict[_Unit, list[float]] = defaultdict(list)
    originals = {step: step.prepared for step in compiled.steps.values()}
    try:
        for (graph, planned), step in compiled.steps.items():
            step.prepared = _Stopwatch(step, _Unit(step.device, graph, planned.operations), calls)
        for _ in range(PROFILED_RUNS):
            calls.clear()
            infer()
            for unit, times in calls.items():
                seconds[unit].append(sum(times))
    finally:
        for step, prepared in originals.items():
            step.prepared = prepared

    # A compiler may spread an operation over several kernels. Its work is counted under the
    # slowest.
    by_time = sorted(calls, key=lambda unit: median(seconds[unit]))
    credited = {(unit.graph, index): unit for unit in by_time for index in unit.operations}
    entries = []
    for unit, times in calls.items():
        graph = unit.graph
        operations = [graph.operations[index] for index in unit.operations]
        own = [graph.operations[i] for i in unit.operations if credited[graph, i] is unit]
        work = sum(multiply_accumulates(graph, operation) or 0 for operation in own)
        entries.append(
            ProfileEntry(
                unit.device,
                compiled.model.numbers[graph],
                unit.operations,
                tuple(operation.type_name for operation in operations),
                next((operation.name for operation in operations if operation.name), ""),
                median(seconds[unit]),
                work * len(times),
            )
        )
    return entries


class _Stopwatch:
    """Stands in for a prepared step, and times it as finely as its device allows."""

    def __init__(self, step: GuardedStep, whole: _Unit, calls: Mapping[_Unit, list[float]]) -> None:
        self._prepared: Prepared = step.prepared
        self._whole = whole
        self._calls = calls
        self._times_itself = Capability.PROFILING in capabilities_of(step.driver)
        remote = timings_of(step.driver)
        self._now: Callable[[], float] = (lambda: remote.computing) if remote else perf_counter
        if is_reference(step.driver):
            self._prepared = _TimedInterpreter(step, whole, calls)

    def run(self, inputs: Sequence[Array | None], clock: Clock) -> Sequence[Array]:
        start = self._now()
        outputs = self._prepared.run(inputs, clock)
        elapsed = self._now() - start
        if self._times_itself:
            for indexes, seconds in cast(ProfilingPrepared, self._prepared).profile(inputs, clock):
                operations = tuple(self._whole.operations[index] for index in indexes)
                self._calls[self._whole._replace(operations=operations)].append(seconds)
        elif not isinstance(self._prepared, _TimedInterpreter):
            self._calls[self._whole].append(elapsed)
        return outputs


class _TimedInterpreter(Interpreter):
    def __init__(self, step: GuardedStep, whole: _Unit, calls: Mapping[_Unit, list[float]]) -> None:
        part = step.graph
        self._calls = calls
        # `wrap` knows an operation only by its operands.
        self._units = {
            graph.operands[operation.outputs[0]]: (
                whole._replace(operations=(whole.operations[index],))
                if graph is part
                else _Unit(whole.device, graph, (index,))
            )
            for graph in part.family()
            for index, operation in enumerate(graph.operations)
        }
        super().__init__(part, step.options)

    def wrap(self, op: Op, kernel: Kernel) -> Kernel:
        unit = self._units[op.results[0].operand]

        def timed(*arrays: Array | None) -> Any:
            start = perf_counter()
            results = kernel(*arrays)
            self._calls[unit].append(perf_counter() - start)
            return results

        return timed

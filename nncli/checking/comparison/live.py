"""Devices against the reference.

They run the model three ways: as it is, for its outputs; with every result exposed, for the
accumulated errors; and an operation at a time on the reference's values, for their own errors.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from nncli.checking.comparison.difference import Difference, Judge
from nncli.checking.comparison.flags import flags_of
from nncli.checking.comparison.reference import ITERATIONS, Reference
from nncli.checking.comparison.results import Cause, Comparison, Divergence, Row, first_divergence
from nncli.checking.tracing import Devices, Trace, result_in, tensor_names
from nncli.devices.reference import REFERENCE
from nncli.errors import NnapiError
from nncli.model import Array, Graph
from nncli.runtime import Planner


def compare_devices(
    planner: Planner,
    reference: Reference,
    judge: Judge,
    advance: Callable[[], None] = lambda: None,
) -> Comparison:
    """`advance` is called after each operation of the main graph."""
    return _Examination(planner, reference, judge).run(advance)


class _Examination:
    def __init__(self, planner: Planner, reference: Reference, judge: Judge) -> None:
        self._planner = planner
        self._reference = reference
        self._judge = judge
        self._tracer = reference.tracer
        self._main = planner.model.main
        self._devices: Devices = (
            None if planner.selection.automatic else [*planner.selection.drivers]
        )
        self._numbers = planner.model.numbers
        self._names = cache(tensor_names)
        self._entered: set[Graph] = set()
        self._accumulated: dict[int, Array] = {}
        self._notes = reference.notes()

    def run(self, advance: Callable[[], None]) -> Comparison:
        main, trace = self._main, self._reference.trace
        unmodified = self._tracer.unmodified(self._devices)
        outputs, failure = {}, None
        try:
            results = unmodified(trace)
            for name, index in zip(main.output_names, main.outputs, strict=True):
                outputs[name] = self._measure(main, index, results[index], trace)
            self._accumulated = self._with_every_result()
        except NnapiError as error:
            failure = error.message  # a wrong value may be what broke it, so go on looking

        rows: list[Row] = []
        for index, device in enumerate(self._planner.plan().chosen):
            rows += self._examine(main, index, device, [trace])
            advance()
        divergence = first_divergence(rows)
        if divergence is None and any(output.mismatch for output in outputs.values()):
            divergence = self._find_fusion(rows)
        return Comparison(rows, outputs, divergence, list(dict.fromkeys(self._notes)), failure)

    def _with_every_result(self) -> dict[int, Array]:
        try:
            return self._tracer.exposed(self._main, self._devices)(self._reference.trace)
        except NnapiError as error:
            self._notes.append(f"accumulated errors are unknown: {error.message}")
            return {}

    def _examine(
        self, graph: Graph, index: int, device: str | None, traces: Sequence[Trace]
    ) -> Iterator[Row]:
        operation = graph.operations[index]
        if graph.branches(operation):
            yield from self._examine_inside(graph, index, device, traces[0])
        alone = self._run_alone(graph, index, device, traces)
        for result in operation.outputs:
            errors = [
                self._measure(graph, result, written[result], trace)
                for written, trace in zip(alone, traces, strict=False)
            ]
            shown = _most_telling(errors)
            own = [written[result] for written in alone[shown : shown + 1]]
            actual = self._accumulated.get(result) if graph is self._main else None
            seen = own if actual is None else [*own, actual]
            yield Row(
                self._numbers[graph],
                index,
                operation.type_name,
                operation.name,
                self._names(graph)[result],
                device,
                errors[shown] if errors else None,
                None if actual is None else self._measure(graph, result, actual, traces[0]),
                flags_of(graph, operation, result, seen, traces[shown], self._tracer.model.relaxed),
                None if graph is self._main else shown,
            )

    def _examine_inside(
        self, graph: Graph, index: int, device: str | None, trace: Trace
    ) -> Iterator[Row]:
        place = graph.place(index, self._numbers[graph])
        try:
            runs = self._reference.runs_inside(graph, index, trace)
        except NnapiError as error:
            self._notes.append(f"{place} was compared only as a whole: {error.message}")
            return
        for branch, traces in runs.items():
            if branch in self._entered:
                continue
            self._entered.add(branch)
            if len(traces) == ITERATIONS:
                self._notes.append(
                    f"inside {place}, the first {ITERATIONS} iterations were compared"
                )
            # A device takes all of an IF or WHILE, unless the runtime steps through it.
            chosen = self._planner.plan(branch).chosen if device == REFERENCE else None
            for inner in range(len(branch.operations)):
                yield from self._examine(branch, inner, chosen[inner] if chosen else device, traces)

    def _run_alone(
        self, graph: Graph, index: int, device: str | None, traces: Sequence[Trace]
    ) -> list[dict[int, Array]]:
        """What the operation writes when it reads each trace; nothing, if it cannot run alone."""
        assert device is not None
        operation = graph.operations[index]
        if device == REFERENCE and not graph.branches(operation):
            return [{i: result_in(trace, i) for i in operation.outputs} for trace in traces]
        place = graph.place(index, self._numbers[graph])
        read = (trace.get(i) for trace in traces for i in operation.inputs)
        if any(array is not None and not array.size for array in read):
            self._notes.append(f"{place} cannot run alone: a model's input is never empty")
            return []
        devices: Devices = self._devices if device == REFERENCE else [self._planner.drivers[device]]
        try:
            return list(map(self._tracer.part(graph, [index], devices), traces))
        except NnapiError as error:
            self._notes.append(f"{place} cannot run alone: {error.message}")
            return []

    def _find_fusion(self, rows: list[Row]) -> Divergence | None:
        """Bisects for a last operation at which the model, cut short, goes wrong."""
        main, trace = self._main, self._reference.trace
        by_tensor = {row.tensor: row for row in rows if not row.subgraph}

        @cache
        def divergence(last: int) -> Divergence | None:
            probe = self._tracer.part(main, range(last + 1), self._devices, expose=False)
            for index, actual in probe(trace).items():
                if mismatch := self._measure(main, index, actual, trace).mismatch:
                    return Divergence(Cause.FUSION, by_tensor[self._names(main)[index]], mismatch)
            return None

        candidates = range(len(main.operations) - 1)
        try:
            return divergence(bisect_left(candidates, True, key=lambda n: bool(divergence(n))))
        except NnapiError as error:
            self._notes.append(f"the model could not be cut short: {error.message}")
            return None

    def _measure(self, graph: Graph, index: int, actual: Array, trace: Trace) -> Difference:
        return self._judge.measure(actual, result_in(trace, index), graph.operands[index])


def _most_telling(errors: Sequence[Difference]) -> int:
    """The position of the first that exceeds the tolerance, or else of the largest."""
    failing = (position for position, error in enumerate(errors) if error.mismatch)
    return next(failing, max(range(len(errors)), key=lambda n: errors[n].max, default=0))

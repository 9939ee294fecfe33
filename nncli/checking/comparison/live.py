"""Comparing devices with the reference.

The devices run the model in three ways: unchanged, to check its outputs; with every result made an
output, to measure accumulated errors; and one operation at a time on the reference's values, to
measure each operation's own error.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial

from nncli.checking.comparison.flags import flags_of
from nncli.checking.comparison.results import (
    NO_SINGLE_ANSWER,
    Cause,
    Comparison,
    Divergence,
    Row,
    first_accumulated_error,
    first_own_error,
)
from nncli.checking.comparison.rounding import FLOATS, RoundingJudge
from nncli.checking.contract import audit
from nncli.checking.judge import Judge, Judgement
from nncli.checking.leeway import Leeway
from nncli.checking.reference import ITERATIONS, Reference
from nncli.checking.tracing import Devices, Trace, result_in, tensor_names
from nncli.devices.blame import DRIVER_LOST
from nncli.devices.reference import REFERENCE
from nncli.errors import BrokenPromise, Disconnected, NnapiError, either
from nncli.model import Array, Graph, Place
from nncli.runtime import Planner
from nncli.runtime.assignment import assign, work
from nncli.runtime.timer import Timer

# After one of these, nothing more is asked of the devices.
_FATAL = (BrokenPromise, Disconnected, *DRIVER_LOST)


def compare_devices(
    planner: Planner,
    reference: Reference,
    judge: Judge,
    advance: Callable[[], None] = lambda: None,
    outputs_only: bool = False,
) -> Comparison:
    """`advance` is called after each operation of the main graph."""
    return _DeviceComparison(planner, reference, judge).run(advance, outputs_only)


class _DeviceComparison:
    def __init__(self, planner: Planner, reference: Reference, judge: Judge) -> None:
        self._planner = planner
        self._reference = reference
        self._tracer = reference.tracer
        self._leeway = Leeway(planner, reference.inputs, lambda: reference, lambda: self._exposed)
        self._judge = RoundingJudge(judge, reference, self._leeway)
        self._main = planner.model.main
        self._devices: Devices = (
            None if planner.selection.automatic else [*planner.selection.drivers]
        )
        self._numbers = planner.model.numbers
        self._names = cache(tensor_names)
        self._inexact = self._inexact_results()
        self._entered: set[Graph] = set()
        self._accumulated: dict[int, Array] = {}
        self._rows: list[Row] = []
        self._outputs: dict[str, Judgement] = {}
        self._notes = reference.notes()

    def run(self, advance: Callable[[], None], outputs_only: bool) -> Comparison:
        divergence = failure = broken_promise = None
        try:
            failure = self._run_unmodified()
            if not outputs_only:  # a wrong value may be what made it fail, so go on looking
                self._accumulated = {} if failure else self._exposed
                for index, device in enumerate(self._planner.plan().chosen):
                    self._rows += self._examine(self._main, index, device, [self._reference.trace])
                    advance()
                divergence = self._first_divergence()
        except BrokenPromise as error:
            broken_promise = error.message
        except DRIVER_LOST as error:
            failure = error.message
        unchecked = None if failure or broken_promise else self._unchecked()
        if failure and (known := self._leeway.known_failure):
            self._notes.append(f"the device may not be at fault: {known}")
        notes = list(dict.fromkeys(self._judge.notes() + self._notes))
        return Comparison(
            self._rows, self._outputs, divergence, notes, failure, broken_promise, unchecked
        )

    def _run_unmodified(self) -> str | None:
        """Judges the outputs, and audits the drivers. Gives the error if the run fails."""
        compiled = self._tracer.compile(self._tracer.model, self._devices)
        run, timer = (
            partial(self._tracer.unmodified(compiled), self._reference.trace),
            Timer(compiled),
        )
        try:
            results = run()
        except _FATAL:
            raise
        except NnapiError as error:
            return error.message
        for name, index in zip(self._main.output_names, self._main.outputs, strict=True):
            self._outputs[name] = self._carried(index, results[index])
        if self._leeway.is_repeatable:
            audit(compiled)
        if timer.phone:
            milliseconds = 1000 * timer.time(run).seconds
            where = timer.phone + ("" if timer.is_all_remote else " and this machine")
            self._notes.append(f"one warm run took {milliseconds:.3g} ms on {where}")
        # A device that the runtime chose falls back when it fails, which must not hide that.
        return next(iter(compiled.fallbacks), None)

    @cached_property
    def _exposed(self) -> dict[int, Array]:
        """Every result of the main graph, as the devices compute it."""
        with self._noting("accumulated errors are unknown"):
            return self._tracer.exposed(self._main, self._devices)(self._reference.trace)
        return {}

    @contextmanager
    def _noting(self, what: str) -> Iterator[None]:
        try:
            yield
        except _FATAL:
            raise
        except NnapiError as error:
            self._notes.append(f"{what}: {error.message}")

    def _unchecked(self) -> str | None:
        """Explains why the device under test was not checked, or gives None if it was."""
        placed: list[tuple[str | None, Place]] = [(row.device, row) for row in self._rows] or [
            (device, graph.place(index, self._numbers[graph]))
            for device, graph, index in work(assign(self._planner, None))
        ]
        busy = {device for device, _ in placed}
        checked = {device for device, place in placed if not self._is_own_reference(device, place)}
        selection = self._planner.selection
        idle = [name for name in self._planner.drivers if name not in busy and name != REFERENCE]
        missed = [name for name in selection.targets if name not in checked]
        if selection.targets == [REFERENCE]:
            return "the reference was compared with itself; name another --device"
        own = [row.own for row in self._rows if row.device != REFERENCE]
        if not self._judge.has_checked(own or self._outputs.values()):
            return NO_SINGLE_ANSWER
        if selection.automatic:
            if len(missed) < len(selection.targets):
                return None
            return "no operation ran on a device that has a reference other than itself"
        self._notes += [f"no operation ran on {name}" for name in idle if name not in missed]
        if not missed:
            return None
        if busy.isdisjoint(missed):
            return f"no operation ran on {either(missed)}"
        return f"{either(missed)} ran only extension operations whose declarations have no kernel"

    def _is_own_reference(self, device: str | None, place: Place) -> bool:
        return self._reference.is_computed_by(self._planner.drivers[device or REFERENCE], place)

    def _is_exact(self, graph: Graph, index: int, device: str | None) -> bool:
        """Whether its integer results must equal the reference's, given the same inputs."""
        operation, drivers = graph.operations[index], self._planner.drivers
        inside = [member for branch in graph.branches(operation) for member in branch.family()]
        read = graph.select(operation.inputs) if self._planner.model.relaxed else []
        if any(o.type in FLOATS for o in (*read, *(o for g in inside for o in g.operands))):
            return False
        used = drivers if inside and device == REFERENCE else [device or REFERENCE]
        return all(drivers[name].info.exact for name in used)

    def _inexact_results(self) -> set[int]:
        """The main graph's results that depend on a computed float, or on an inexact device."""
        main, inexact = self._main, set[int]()
        for index, device in enumerate(self._planner.plan().chosen):
            operation = main.operations[index]
            is_exact = inexact.isdisjoint(operation.inputs) and self._is_exact(main, index, device)
            inexact.update(
                i for i in operation.outputs if not is_exact or main.operands[i].type in FLOATS
            )
        return inexact

    def _carried(self, result: int, actual: Array) -> Judgement:
        return self._judge.accumulated(result, actual, exact=result not in self._inexact)

    def _examine(
        self, graph: Graph, index: int, device: str | None, traces: Sequence[Trace]
    ) -> Iterator[Row]:
        operation, place = graph.operations[index], graph.place(index, self._numbers[graph])
        if graph.branches(operation):
            yield from self._examine_inside(graph, index, device, traces[0])
        is_comparable = not self._is_own_reference(device, place)
        alone = self._run_alone(graph, index, device, traces) if is_comparable else []
        exact = self._is_exact(graph, index, device)
        for result in operation.outputs:
            errors = [
                self._judge.own(graph, index, result, written[result], trace, exact)
                for written, trace in zip(alone, traces, strict=False)
            ]
            shown = _most_telling(errors)
            own = [written[result] for written in alone[shown : shown + 1]]
            actual = self._accumulated.get(result) if graph is self._main else None
            seen = own if actual is None else [*own, actual]
            relaxed = self._tracer.model.relaxed
            yield Row(
                **vars(place),
                tensor=self._names(graph)[result],
                device=device,
                own=errors[shown] if errors else None,
                accumulated=None if actual is None else self._carried(result, actual),
                flags=flags_of(graph, operation, result, seen, traces[shown], relaxed),
                iteration=None if graph is self._main else shown,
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
            # A device runs all of an IF or WHILE, unless its subgraphs are split among devices.
            chosen = self._planner.plan(branch).chosen if device == REFERENCE else None
            for inner in range(len(branch.operations)):
                yield from self._examine(branch, inner, chosen[inner] if chosen else device, traces)

    def _run_alone(
        self, graph: Graph, index: int, device: str | None, traces: Sequence[Trace]
    ) -> list[dict[int, Array]]:
        """Runs one operation on the inputs in each trace. Gives nothing if it cannot run alone."""
        assert device is not None
        operation = graph.operations[index]
        if device == REFERENCE and not graph.branches(operation):
            return [{i: result_in(trace, i) for i in operation.outputs} for trace in traces]
        place = graph.place(index, self._numbers[graph])
        read = (trace.get(i) for trace in traces for i in operation.inputs)
        if any(array is not None and not array.size for array in read):
            self._notes.append(
                f"{place} cannot run alone: it reads an empty tensor, which cannot be a model's "
                "input"
            )
            return []
        devices: Devices = self._devices if device == REFERENCE else [self._planner.drivers[device]]
        with self._noting(f"{place} cannot run alone"):
            part = self._tracer.part(graph, self._with_its_node(graph, index, device), devices)
            return list(map(part, traces))
        return []

    def _with_its_node(self, graph: Graph, index: int, device: str) -> list[int]:
        """The operation, after the rest of its node if that is a dynamic-range layer.

        Without its 8-bit weights LiteRT would compute such a layer in float.
        """
        original, numbers = graph.operations[index].original, [index]
        if original and original.is_dynamic_range:
            read, chosen = set(graph.operations[index].inputs), self._planner.plan(graph).chosen
            for number in reversed(range(index)):
                earlier = graph.operations[number]
                is_part = set(earlier.source_outputs) == {None} and chosen[number] == device
                if is_part and not read.isdisjoint(earlier.outputs):
                    read.update(earlier.inputs)
                    numbers.insert(0, number)
        return numbers

    def _first_divergence(self) -> Divergence | None:
        """Finds the operation to blame.

        An accumulated error counts only if it makes an output fail, or if the operation's inputs do
        not explain it.
        """
        rows = [row for row in self._rows if not row.subgraph]
        found = first_own_error(self._rows) or self._first_unexplained(rows)
        if found or not any(output.mismatch for output in self._outputs.values()):
            return found
        if first_accumulated_error(row for row in rows if row.tensor in self._outputs):
            found = first_accumulated_error(rows)
        else:
            found = self._find_fusion(rows) or first_accumulated_error(rows)
        return found and self._off_the_reference(found, rows)

    def _first_unexplained(self, rows: list[Row]) -> Divergence | None:
        """Finds a large error that the reference does not reproduce from the same inputs."""
        main, values = self._main, {**self._reference.trace, **self._accumulated}
        results = {name: index for index, name in self._names(main).items()}
        for row in rows:
            error = row.accumulated
            if (
                not (error and (error.mismatch or error.no_single_answer))
                or row.device == REFERENCE
            ):
                continue
            try:
                expected = self._tracer.part(main, [row.index], self._reference.devices)(values)
            except NnapiError:
                return first_accumulated_error([row])
            result, exact = results[row.tensor], self._is_exact(main, row.index, row.device)
            actual, trace = self._accumulated[result], {**values, **expected}
            if mismatch := self._judge.own(main, row.index, result, actual, trace, exact).mismatch:
                return Divergence(Cause.CONTEXT, row, mismatch)
        return None

    def _off_the_reference(self, divergence: Divergence, rows: list[Row]) -> Divergence:
        """Moves the blame from the reference to the latest operation that caused an error."""
        seen_at, operations = divergence.operation, self._main.operations
        if seen_at.device != REFERENCE or self._main.branches(operations[seen_at.index]):
            return divergence
        needed, sources = set(operations[seen_at.index].inputs), []
        for row in reversed(rows):
            if row.index < seen_at.index and not needed.isdisjoint(operations[row.index].outputs):
                needed.update(operations[row.index].inputs)
                sources += [row] if row.device != REFERENCE else []
        erring = [row for row in sources if row.own and row.own.differing] or sources
        return replace(divergence, operation=erring[0], seen_at=seen_at) if erring else divergence

    def _find_fusion(self, rows: list[Row]) -> Divergence | None:
        """Bisects for an operation such that the model goes wrong when it is cut off after it."""
        main, trace = self._main, self._reference.trace
        by_tensor = {row.tensor: row for row in rows}

        @cache
        def divergence(last: int) -> Divergence | None:
            probe = self._tracer.part(main, range(last + 1), self._devices, expose=False)
            for index, actual in probe(trace).items():
                if mismatch := self._carried(index, actual).mismatch:
                    return Divergence(Cause.FUSION, by_tensor[self._names(main)[index]], mismatch)
            return None

        candidates = range(len(main.operations) - 1)
        with self._noting("the search for a faulty fusion could not run part of the model"):
            return divergence(bisect_left(candidates, True, key=lambda n: bool(divergence(n))))
        return None


def _most_telling(errors: Sequence[Judgement]) -> int:
    """The position of the first error that exceeds the tolerance, or else of the largest."""
    failing = (position for position, error in enumerate(errors) if error.mismatch)
    return next(failing, max(range(len(errors)), key=lambda n: errors[n].largest_error, default=0))

"""Where NNAPI has no single answer, so that a device is not blamed for differing.

The declarations hold the facts: `other_answers`, `open_results` and `android_faults`. A device that
claims to be exact gets no leeway, since it has promised the reference's results.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from nncli.checking.reference import Reference, reference_devices
from nncli.checking.tracing import Trace, Tracer, result_in
from nncli.devices import Interpreter, Options
from nncli.devices.interpreter import as_in_run
from nncli.errors import Disconnected, NnapiError
from nncli.graph import Extractor
from nncli.model import Array, Graph
from nncli.ops import Clock, Kernel, Op, Unknown, Violation, bind
from nncli.ops.launch import launcher
from nncli.ops.violation import WrongResults
from nncli.runtime import Compiler, Planner
from nncli.runtime.assignment import assign, work


class Excuse(NamedTuple):
    cause: str  # begins with the operation that has no single answer
    is_checked: bool  # the result follows from another right answer; otherwise any value may do


class Leeway:
    """What the devices of a plan may do otherwise than the reference, in a run on `inputs`.

    `reference` and `seen` are called only to explain a mismatch. `seen` gives those results of the
    main graph that the devices computed and can show.
    """

    def __init__(
        self,
        planner: Planner,
        inputs: Sequence[Array | None],
        reference: Callable[[], Reference],
        seen: Callable[[], Mapping[int, Array]],
        is_captured: bool = False,
    ) -> None:
        """With `is_captured`, every operation ran on unknown hardware."""
        self._planner, self._main = planner, planner.model.main
        self._given = dict(zip(self._main.inputs, inputs, strict=True))
        self._reference, self._seen, self._is_captured = reference, seen, is_captured
        self._open: dict[Graph, dict[int, str]] = {}

    @cached_property
    def known_failure(self) -> str | None:
        """Names an operation that Android's own CPU cannot run."""
        failing = (cause for cause, fault in self._faults() if not isinstance(fault, WrongResults))
        return next(failing, None)

    @cached_property
    def is_repeatable(self) -> bool:
        """Whether two runs must agree, which they need not if one reads stale memory."""
        return not any(isinstance(fault, WrongResults) for _, fault in self._faults())

    def own(
        self, graph: Graph, index: int, result: int, actual: Array, trace: Trace
    ) -> Excuse | None:
        """For one result of an operation that read the values in `trace`."""
        if cause := self._left_open(graph, index).get(result):
            return Excuse(cause, is_checked=False)
        cause = self._other_answer(graph, index, result, actual, trace)
        return Excuse(cause, is_checked=True) if cause else None

    def carried(self, result: int, passes: Callable[[Array], bool]) -> Excuse | None:
        """For a result of the main graph. `passes` judges it against another expected value."""
        if cause := self._all_open(self._main).get(result):
            return Excuse(cause, is_checked=False)
        values, causes = self._followed
        if result in causes and passes(result_in(values, result)):
            return Excuse(causes[result], is_checked=True)
        return None

    def of_output(self, position: int, passes: Callable[[Array], bool]) -> Excuse | None:
        return self.carried(self._main.outputs[position], passes)

    @cached_property
    def _free(self) -> dict[tuple[Graph, int], Op]:
        """The standard operations that run on a device which does not claim to be exact."""
        drivers, found = self._planner.drivers, {}
        for device, graph, index in work(assign(self._planner, None)):
            operation = graph.operations[index]
            is_free = self._is_captured or (device and not drivers[device].info.exact)
            if is_free and isinstance(operation.type, str):
                op, given = bind(graph, operation), self._given if graph is self._main else {}
                operands = [
                    as_in_run(*pair, given[i]) if i in given else pair[1]
                    for pair, i in zip(op.given, operation.inputs, strict=True)
                ]
                found[graph, index] = op.with_inputs(operands)
        return found

    def _cause(self, graph: Graph, index: int, reason: str) -> str:
        return f"{graph.place(index, self._planner.model.numbers[graph])}: {reason}"

    def _faults(self) -> Iterator[tuple[str, Violation]]:
        for (graph, index), op in self._free.items():
            for fault in _faults_of(op):
                yield self._cause(graph, index, fault.message), fault

    def _left_open(self, graph: Graph, index: int) -> dict[int, str]:
        """The results of one operation that may have any value, whatever it reads."""
        operation = graph.operations[index]
        for branch in graph.branches(operation):
            for cause in filter(None, map(self._all_open(branch).get, branch.outputs)):
                return dict.fromkeys(operation.outputs, cause)
        if (op := self._free.get((graph, index))) is None:
            return {}
        wrong = [fault for fault in _faults_of(op) if isinstance(fault, WrongResults)]
        found = {}
        for result, name in zip(operation.outputs, (y.name for y in op.results), strict=True):
            reasons = (fault.message for fault in wrong if name not in fault.sound)
            if reason := op.open_results.get(name) or next(reasons, None):
                found[result] = self._cause(graph, index, reason)
        return found

    def _all_open(self, graph: Graph) -> dict[int, str]:
        """Those results, and all that follow from them."""
        if graph not in self._open:
            found = self._open[graph] = {}
            for index, operation in enumerate(graph.operations):
                if cause := next(filter(None, map(found.get, operation.inputs)), None):
                    found |= dict.fromkeys(operation.outputs, cause)
                found |= self._left_open(graph, index)
        return self._open[graph]

    def _other_answer(
        self, graph: Graph, index: int, result: int, actual: Array, trace: Trace
    ) -> str | None:
        """The cause of another right answer, if the whole result is one."""
        if not _may_differ(self._free.get((graph, index))):
            return None
        part = Extractor(graph).extract([index], [result])
        inputs, position = [trace[i] for i in part.inputs], part.outputs.index(result)
        for number in count():
            bounds = [_Answering(part.graph, number, side) for side in ("low", "high")]
            low, high = (bound.run(inputs, Clock())[position] for bound in bounds)
            if bounds[0].cause is None:
                break
            if actual.shape == low.shape and ((low <= actual) & (actual <= high)).all():
                return self._cause(graph, index, bounds[0].cause)
        return None

    @cached_property
    def _followed(self) -> tuple[Trace, dict[int, str]]:
        """The reference's run if it goes on from each other right answer that the devices gave.

        Also gives the cause for each result that this changes.
        """
        main, causes = self._main, dict[int, str]()
        if not any(_may_differ(op) for (graph, _), op in self._free.items() if graph is main):
            return {}, causes
        try:
            reference, seen = self._reference(), self._seen()
            values = dict(reference.trace)
            for index, operation in enumerate(main.operations):
                if cause := next(filter(None, map(causes.get, operation.inputs)), None):
                    values |= reference.tracer.part(main, [index], reference.devices)(values)
                    causes |= dict.fromkeys(operation.outputs, cause)
                for i in seen.keys() & operation.outputs:
                    if np.array_equal(seen[i], result_in(values, i)):
                        continue
                    if cause := self._other_answer(main, index, i, seen[i], values):
                        values[i], causes[i] = seen[i], cause
        except Disconnected:
            raise
        except NnapiError:
            return {}, {}  # so the mismatch stands, and is reported
        return values, causes


def leeway_of(compiler: Compiler, planner: Planner, inputs: Sequence[Array | None]) -> Leeway:
    model, drivers = planner.model, list(planner.selection.drivers)
    tracer = Tracer(model, lambda part, devices: compiler.prepare(compiler.plan(part, devices)))
    given = dict(zip(model.main.inputs, inputs, strict=True))
    return Leeway(
        planner,
        inputs,
        lambda: Reference(tracer, reference_devices(model, drivers), inputs),
        lambda: tracer.exposed(model.main, [*drivers])(given),
    )


def _faults_of(op: Op) -> list[Violation]:
    with suppress(Unknown):
        return list(op.android_faults())
    return []


def _may_differ(op: Op | None) -> bool:
    with suppress(Unknown):
        return op is not None and any(op.other_answers())
    return True


class _Answering(Interpreter):
    """Computes one bound of an operation's other answer. `cause` stays None if there is no such."""

    def __init__(self, graph: Graph, number: int, side: str) -> None:
        self.cause: str | None = None
        self._number, self._side = number, side
        super().__init__(graph, Options())

    def wrap(self, op: Op, kernel: Kernel) -> Kernel:
        for answer in list(op.other_answers())[self._number :]:
            self.cause = answer.cause
            return launcher(op, getattr(answer, self._side))
        return kernel

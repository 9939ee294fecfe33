"""Running a random graph on a device, and judging what comes back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nncli.checking.case import Case, Status, judge_error, judge_outputs, run_case
from nncli.checking.criteria import OF_OPERATIONS, Criteria, criteria_of_graph
from nncli.checking.fuzzing.opening import open_cases
from nncli.checking.fuzzing.recipe import (
    BuiltStep,
    Recipe,
    assemble,
    every_step,
    free_inputs,
    outputs_of,
    recipe_of,
)
from nncli.checking.leeway import leeway_of
from nncli.checking.tolerance import Mismatch
from nncli.devices import Driver
from nncli.errors import NnapiError
from nncli.model import Model, format_shape
from nncli.runtime import Compiler


@dataclass(frozen=True)
class Fault:
    kind: str  # "mismatch", "error", "contract", "crash" or "hang"
    message: str
    mismatch: Mismatch | None = None
    run: int = 0  # with open shapes, which of the graph's cases showed it


class Refused(Exception):
    """The device does not take the graph, or it has no single answer."""


def criteria_for(recipe: Recipe) -> Criteria:
    steps = every_step(recipe)
    if len(steps) == 1:
        return OF_OPERATIONS[steps[0].kind.declaration.accuracy]
    return criteria_of_graph(len(steps))


def as_case(nodes: Sequence[BuiltStep], exact: bool, name: str = "") -> Case:
    inputs, outputs = free_inputs(nodes), outputs_of(nodes)
    return Case(
        name,
        Model(assemble(nodes, inputs, outputs)),
        [sample.value for sample in inputs],
        [sample.value if sample.is_compared else None for sample in outputs],
        exact=exact,
    )


def cases_of(nodes: Sequence[BuiltStep], exact: bool, open_shapes: bool = False) -> list[Case]:
    """The runs that test a graph. All have the same model."""
    case = replace(as_case(nodes, exact), criteria=criteria_for(recipe_of(nodes)))
    return open_cases(nodes, case) if open_shapes else [case]


@dataclass(frozen=True)
class DevicesUnderTest:
    """The devices under test. Several share a graph as they would any model."""

    drivers: Sequence[Driver]
    threads: int = 1
    open_shapes: bool = False
    must_be_exact: bool = False  # even if they do not declare it, which a real device cannot

    @property
    def exact(self) -> bool:
        return self.must_be_exact or all(driver.info.exact for driver in self.drivers)

    def accepts(self, model: Model) -> bool:
        """Whether a target takes the model's one operation, or fails when it is asked."""
        planner = Compiler(targets_first=True).plan(model, self.drivers)
        if planner.failed_queries():
            return True  # so that it becomes a finding
        devices = planner.plan().devices
        return None not in devices and not devices.isdisjoint(planner.selection.targets)

    def fault_in(self, nodes: Sequence[BuiltStep], audited: bool = True) -> Fault | None:
        cases = cases_of(nodes, self.exact, self.open_shapes)
        if not cases:
            raise Refused("none of the graph's extents can change")
        outcome = run_case(cases[0], self.drivers, self.threads, audited)
        if outcome.status is Status.SKIPPED:
            raise Refused(outcome.message)
        if outcome.status is Status.FAILED:
            return Fault(outcome.fault, outcome.message, outcome.mismatch)
        return self._fault_at_other_sizes(cases) if self.open_shapes else None

    def _fault_at_other_sizes(self, cases: Sequence[Case]) -> Fault | None:
        compiler = Compiler(self.threads, targets_first=True)
        compiled = compiler.prepare(compiler.plan(cases[0].model, self.drivers))
        for run, case in enumerate(cases):
            leeway = leeway_of(compiler, compiled.planner, case.inputs)
            try:
                outcome = judge_outputs(case, compiled.run(list(case.inputs)), leeway)
            except NnapiError as error:
                outcome = judge_error(case, error, leeway)
            if outcome.status is Status.FAILED:
                shapes = (format_shape(np.shape(x)) for x in case.inputs if x is not None)
                message = f"at {', '.join(shapes)}, {outcome.message}"
                return Fault(outcome.fault, message, outcome.mismatch, run)
        return None

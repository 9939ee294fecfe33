"""Running a random graph on a device, and judging what comes back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nncli.checking.case import Case, Status, run_case
from nncli.checking.criteria import Criteria, criteria_of_graph
from nncli.checking.fuzzing.recipe import (
    BuiltStep,
    Recipe,
    Sample,
    assemble,
    every_step,
    free_inputs,
    recipe_of,
)
from nncli.checking.tolerance import Mismatch
from nncli.checking.traits import arithmetic_of
from nncli.devices import Driver
from nncli.model import Model
from nncli.runtime import Compiler


@dataclass(frozen=True)
class Fault:
    kind: str  # "mismatch", "error", "contract", "crash" or "hang"
    message: str
    mismatch: Mismatch | None = None


class Refused(Exception):
    """The device does not take the graph."""


def outputs_of(nodes: Sequence[BuiltStep]) -> list[Sample]:
    read = {sample for node in nodes for sample in node.reads}
    return [r for node in nodes for r in node.results if node.is_exposed or r not in read]


def criteria_for(recipe: Recipe) -> Criteria:
    steps = every_step(recipe)
    if len(steps) == 1:
        return arithmetic_of(steps[0].kind.code).criteria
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


@dataclass(frozen=True)
class DevicesUnderTest:
    """The devices under test. Several share a graph as they would any model."""

    drivers: Sequence[Driver]
    threads: int = 1

    @property
    def exact(self) -> bool:
        return all(driver.info.exact for driver in self.drivers)

    def accepts(self, model: Model) -> bool:
        """Whether a target takes the model's one operation, or fails when it is asked."""
        planner = Compiler(targets_first=True).plan(model, self.drivers)
        if planner.failed_queries():
            return True  # so that it becomes a finding
        devices = planner.plan().devices
        return None not in devices and not devices.isdisjoint(planner.selection.targets)

    def fault_in(self, nodes: Sequence[BuiltStep], audited: bool = True) -> Fault | None:
        case = replace(as_case(nodes, self.exact), criteria=criteria_for(recipe_of(nodes)))
        outcome = run_case(case, self.drivers, self.threads, audited)
        if outcome.status is Status.SKIPPED:
            raise Refused(outcome.message)
        if outcome.status is Status.FAILED:
            return Fault(outcome.fault, outcome.message, outcome.mismatch)
        return None

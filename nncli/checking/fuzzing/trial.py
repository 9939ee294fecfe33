"""Running a random graph on a device, and judging what comes back."""

from collections.abc import Sequence
from dataclasses import dataclass

from nncli.checking.case import Case
from nncli.checking.fuzzing.criteria import breach, criteria_for
from nncli.checking.fuzzing.recipe import Node, Sample, assemble, free_inputs, recipe_of
from nncli.checking.tolerance import Mismatch
from nncli.devices import Driver, Options
from nncli.errors import NnapiError
from nncli.model import Model
from nncli.runtime import CompiledModel, Planner


@dataclass(frozen=True)
class Fault:
    kind: str  # "mismatch", "error", "crash" or "hang"
    message: str
    mismatch: Mismatch | None = None


class Refused(Exception):
    """The device does not take the graph."""


def outputs_of(nodes: Sequence[Node]) -> list[Sample]:
    read = {sample for node in nodes for sample in node.reads}
    return [r for node in nodes for r in node.results if node.is_exposed or r not in read]


def as_case(nodes: Sequence[Node], exact: bool, name: str = "") -> Case:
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
        return not Planner(model, self.drivers).unplaced()

    def fault_in(self, nodes: Sequence[Node]) -> Fault | None:
        case = as_case(nodes, self.exact)
        planner = Planner(case.model, self.drivers)
        if problems := planner.unplaced():
            raise Refused(str(problems[0]))
        inputs = [None if array is None else array.copy() for array in case.inputs]
        try:
            outputs = CompiledModel(planner, Options(self.threads)).run(inputs)
        except NnapiError as error:
            return Fault("error", f"{error.code.name}: {error}")

        criteria = criteria_for(recipe_of(nodes))
        for (name, actual), expected in zip(outputs.items(), outputs_of(nodes), strict=True):
            found = breach(actual, expected.value, expected.type, criteria, self.exact)
            if found and expected.is_compared:
                is_exact = self.exact and actual.dtype.kind != "f"
                held_to = "exact results" if is_exact else f"{criteria.name} criteria"
                return Fault("mismatch", f'output "{name}": {found.message} ({held_to})', found)
        return None

"""Which operations and types a device takes, found by asking it about an example of each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from nncli.checking.fuzzing.examples import example_model
from nncli.devices import Driver
from nncli.ops import standard_operations
from nncli.runtime import Planner


@dataclass(frozen=True)
class Support:
    """A device's answer for one row of an operation's types."""

    types: Mapping[str, str]  # of each type variable
    supported: bool
    reason: str


SupportTable = dict[str, list[Support]]  # by operation


def supported_operations(
    drivers: Sequence[Driver], on_operation: Callable[[], None] = lambda: None
) -> dict[str, SupportTable]:
    """Asks each device about a simple example of each operation. It may refuse other parameters."""
    found: dict[str, SupportTable] = {driver.info.name: {} for driver in drivers}
    for name, declaration in standard_operations().items():
        for row in declaration.signature.rows:
            types = {variable: str(type) for variable, type in row.types.items()}
            plan = Planner(example_model(declaration, row), drivers).plan()
            for device, (refusal,) in plan.answers.items():
                answer = Support(types, refusal is None, refusal.reason if refusal else "")
                found[device].setdefault(name, []).append(answer)
        on_operation()
    return found

"""All that touches a driver. It runs in a worker process, which a driver may crash or hang."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from nncli.checking.case import Status
from nncli.checking.contract import open_checked
from nncli.checking.fuzzing.examples import example_model, random_examples
from nncli.checking.fuzzing.growing import Grower, OperationSet
from nncli.checking.fuzzing.recipe import (
    Kind,
    Recipe,
    TypedOperation,
    fuzzed_extra,
    recipe_of,
    uses_in,
)
from nncli.checking.fuzzing.trial import DevicesUnderTest, Fault, Refused
from nncli.devices.discovery import DeviceSource
from nncli.model import EXTRA_EXTENSION
from nncli.ops import Extension

Job = Callable[[DevicesUnderTest], Any]


def set_up(
    devices: Sequence[DeviceSource], threads: int, open_shapes: bool, exact: bool
) -> Callable[[Job], Any]:
    under_test = DevicesUnderTest(list(map(open_checked, devices)), threads, open_shapes, exact)
    return lambda job: job(under_test)


@dataclass(frozen=True)
class Report:
    """The outcome of one graph. It includes the recipe only if the graph failed."""

    status: Status
    uses: Sequence[TypedOperation] = ()
    fault: Fault | None = None
    recipe: Recipe = ()
    refusal: str = ""


def is_exact(devices: DevicesUnderTest) -> bool:
    return devices.exact


def offered_extensions(devices: DevicesUnderTest) -> list[Extension]:
    return [
        fuzzed_extra()
        if extension.name == EXTRA_EXTENSION
        else Extension(extension.name, tuple(extension.operand_types), tuple(extension.operations))
        for driver in devices.drivers
        for extension in driver.info.extensions
    ]


def takes(kinds: Sequence[Kind], uses: int, devices: DevicesUnderTest) -> bool:
    """Whether the device takes any of `uses` random examples or, if that is 0, a simple example."""
    if not uses:
        return any(devices.accepts(example_model(kind.declaration, kind.row)) for kind in kinds)
    return any(map(devices.accepts, random_examples(kinds, uses)))


def grow(operation_set: OperationSet, seed: int, devices: DevicesUnderTest) -> Recipe:
    return recipe_of(Grower(operation_set, devices.exact, devices.accepts).grow(seed))


def grow_and_run(operation_set: OperationSet, seed: int, devices: DevicesUnderTest) -> Report:
    nodes = Grower(operation_set, devices.exact, devices.accepts).grow(seed)
    if not nodes:
        return Report(Status.SKIPPED, refusal="the device refused every operation that was tried")
    recipe = recipe_of(nodes)
    try:
        fault = devices.fault_in(nodes)
    except Refused as refusal:
        return Report(Status.SKIPPED, refusal=str(refusal))
    if fault is None:
        return Report(Status.PASSED, uses_in(recipe))
    return Report(Status.FAILED, uses_in(recipe), fault, recipe)


def run_again(recipe: Recipe, audited: bool, devices: DevicesUnderTest) -> Fault | None:
    try:
        return devices.fault_in(Grower(OperationSet(()), devices.exact).rebuild(recipe), audited)
    except Refused:
        return None

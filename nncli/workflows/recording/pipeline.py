"""From a device to a tested profile."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from nncli.checking.fuzzing.examples import random_examples
from nncli.checking.fuzzing.growing import CONTROL_FLOW, Grower, OperationSet
from nncli.checking.fuzzing.recipe import Kind, kinds_of
from nncli.devices import DeviceInfo, Driver
from nncli.devices.blame import FailedQuery
from nncli.devices.discovery import installed_extension, sources
from nncli.devices.driver import Capability, capabilities_of, support_of
from nncli.devices.probing import Accepts
from nncli.devices.probing.asking import Asker
from nncli.devices.profiles import ProfileDriver
from nncli.devices.profiles.profile import parse_profile
from nncli.errors import BadData, OpFailed, warn
from nncli.files import PathLike, write_atomically
from nncli.model import Graph
from nncli.ops import standard_operations
from nncli.runtime.planning.support import query
from nncli.version import __version__
from nncli.workflows.recording import document
from nncli.workflows.recording.agreement import Agreement, agreement
from nncli.workflows.recording.examples import as_use, taken_examples
from nncli.workflows.recording.measuring import measure, measure_relaxing, measure_types

STAGES = ("operations and types", "limits", "control flow", "testing the profile")
TESTED_OPERATIONS = 500
CONTROL_FLOW_ATTEMPTS, CONTROL_FLOW_QUESTIONS = 60, 3


@dataclass(frozen=True)
class Recording:
    device: str
    profile: Path
    origin: Mapping[str, str]
    operations: Sequence[str]  # the standard ones that it takes in some form
    agreement: Agreement


def record(
    driver: Driver,
    target: PathLike,
    tested: int = TESTED_OPERATIONS,
    on_stage: Callable[[str], None] = lambda _: None,
) -> Recording:
    """Writes the device's profile to `target`, and tests it on `tested` random operations."""
    path, info = Path(target), driver.info
    if path.suffix.lower() != ".toml":
        raise BadData(f"{path}: a profile's name must end in .toml")
    # A device takes the most in a relaxed model, so that is what is recorded, with its exceptions.
    asker, strict = (Asker(_accepts_of(driver, relaxed)) for relaxed in (True, False))
    every_kind = (kind for name in standard_operations() for kind in kinds_of(name))
    kinds = [kind for kind in every_kind if kind.row.since <= info.feature_level]
    simple = [kind for kind in kinds if kind.operation not in CONTROL_FLOW]
    origin = {"device": info.name, **getattr(driver, "origin", {}), "nncli": __version__}

    with write_atomically(path) as file:  # opened first, so that a bad path fails at once
        on_stage(STAGES[0])
        taken = taken_examples(asker, simple, info.feature_level)

        on_stage(STAGES[1])
        uses = {kind.operation: use for kind, use in reversed(taken.items())}
        measures = dict(zip(uses, asker.run(map(measure, uses.values())), strict=True))
        for name, found in measures.items():
            own = [kind for kind in simple if kind.operation == name]
            found |= measure_types(own, [kind for kind in own if kind in taken])
        for name, found in measure_relaxing(strict, taken).items():
            measures[name] |= found
        tables = document.limits_tables(measures) | document.cost_tables(info.performance)
        device = _device_table(info, path.stem)

        def text(control_flow: Collection[str]) -> str:
            operations = document.operations_table(kinds, taken, control_flow)
            return document.as_toml(device, {"origin": origin, "operations": operations} | tables)

        on_stage(STAGES[2])
        hopeful = _as_device(text(CONTROL_FLOW))
        flows = [k.operation for k in kinds if k not in simple and _takes(asker, hopeful, k, taken)]

        on_stage(STAGES[3])
        profile = _as_device(text(flows))
        result = agreement(asker, strict, profile, simple, taken, tested)
        file.write(text(flows).encode())
    return Recording(info.name, path, origin, sorted([*uses, *flows]), result)


def _as_device(text: str) -> Driver:
    return ProfileDriver(parse_profile(text, "recorded"))


def _accepts_of(driver: Driver, relaxed: bool) -> Accepts:
    """A driver that has `accepts` is spared the search for reasons."""

    def takes(graph: Graph) -> list[bool]:
        answers = query(driver, graph, None, relaxed)
        for answer in answers:
            if isinstance(answer, FailedQuery):
                place = graph.operations[0].type_name
                raise OpFailed(
                    f"{driver.info.name} cannot say whether it takes {place}: {answer.reason}"
                )
        return [answer is None for answer in answers]

    if (accepts := getattr(driver, "accepts", None)) is None:
        return lambda graphs: list(map(takes, graphs))
    is_told = relaxed and Capability.RELAXING in capabilities_of(driver)
    return partial(accepts, relaxed=True) if is_told else partial(accepts)


def _device_table(info: DeviceInfo, stem: str) -> document.Table:
    is_free = stem.strip() and all(source.name != stem for source in sources())
    table: document.Table = {} if is_free else {"name": f"{stem}-recorded"}
    table |= {
        "description": f"recorded from {info.name}",
        "type": info.type.value,
        "version": info.version,
        "feature_level": int(info.feature_level),
        "extensions": [each.name for each in info.extensions if _is_declared(each.name)],
    }
    return {key: value for key, value in table.items() if value}


def _is_declared(extension: str) -> bool:
    try:
        installed_extension(extension)
    except BadData as error:
        warn(f"{error.message}, so the profile leaves it out")
        return False
    return True


def _takes(asker: Asker, hopeful: Driver, flow: Kind, taken: Collection[Kind]) -> bool:
    """Whether the device takes an IF or WHILE of operations that it takes elsewhere."""
    filling = tuple(kind for kind in taken if kind.declaration.is_elementwise)
    grower = Grower(OperationSet((), filling), exact=True)
    models = random_examples([flow], CONTROL_FLOW_ATTEMPTS, grower=grower)
    uses = filter(None, (as_use(model, hopeful.info.feature_level) for model in models))
    graphs = (use.graph for use in uses if not any(support_of(hopeful, use.graph, True)))
    return any(map(all, asker.ask(list(islice(graphs, CONTROL_FLOW_QUESTIONS)))))

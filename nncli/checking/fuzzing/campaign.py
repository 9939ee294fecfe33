"""A run of the fuzzer: many graphs on a device, with each failure shrunk and saved."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from nncli.checking.case import Status
from nncli.checking.fuzzing import worker
from nncli.checking.fuzzing.findings import Finding, record
from nncli.checking.fuzzing.growing import Grower
from nncli.checking.fuzzing.recipe import Recipe, TypedOperation, recipe_of, uses_in
from nncli.checking.fuzzing.shrinking import Shrinker
from nncli.checking.fuzzing.survey import survey
from nncli.checking.fuzzing.trial import Fault
from nncli.checking.fuzzing.worker import Job, Report
from nncli.devices.discovery import DeviceSource, under_watch
from nncli.errors import BadData, suggest, warn
from nncli.ops import Extension, Trait, has_trait, standard_operations
from nncli.runtime.workers import Failure, Workers, open_workers

NOT_FUZZED = {
    Trait.SUPPRESSES: "near a threshold or a tie, more than one set of boxes is right",
    Trait.RANDOM: "a device may draw other samples than the reference",
}


def operations_to_fuzz(names: Iterable[str], extensions: Iterable[Extension] = ()) -> list[str]:
    """The operations to fuzz: the named ones, or else all, with the standard ones first."""
    standard = standard_operations()
    obstacles = {
        name: why
        for name in standard
        for trait, why in NOT_FUZZED.items()
        if has_trait(name, trait)
    }
    others = dict.fromkeys(f"{e.name}:{op.name}" for e in extensions for op in e.operations)
    known = [*standard, *others]
    spellings = {name.rpartition(":")[2].upper(): name for name in others}
    spellings |= {name.upper(): name for name in known}
    wanted = [spellings.get(name.upper(), name.upper()) for name in names]
    for name in wanted:
        if name not in known:
            raise BadData(f"NNAPI has no operation {name}", suggest(name, known))
        if name in obstacles:
            raise BadData(
                f"{name} cannot be fuzzed: {obstacles[name]}", "test it with `nncli test`"
            )
    return [name for name in known if name in (wanted or known) and name not in obstacles]


@dataclass(frozen=True)
class CampaignSettings:
    devices: Sequence[DeviceSource]
    operations: Sequence[str]  # as the user names them; none means all
    folder: Path  # where findings are saved
    threads: int = 1
    jobs: int = 1
    cluster: str | None = None
    timeout: float | None = None
    open_shapes: bool = False
    exact: bool = False


@dataclass
class Tally:
    exact: bool
    refused: list[str]  # operations that the device refuses in every form
    graphs: Counter[Status] = field(default_factory=Counter)
    uses: Counter[TypedOperation] = field(default_factory=Counter)
    findings: list[Finding] = field(default_factory=list)
    first_refusal: str = ""  # why a graph was skipped


@contextmanager
def open_campaign(settings: CampaignSettings) -> Iterator["Campaign"]:
    devices, timeout = under_watch(settings.devices, settings.timeout)
    set_up = partial(worker.set_up, devices, settings.threads, settings.open_shapes, settings.exact)
    with open_workers(
        set_up, jobs=settings.jobs, cluster=settings.cluster, timeout=timeout
    ) as workers:
        yield Campaign(workers, settings)


class Campaign:
    def __init__(self, workers: Workers[Job, Any], settings: CampaignSettings) -> None:
        self._workers = workers
        self._settings = settings
        extensions = workers.call(worker.offered_extensions)
        if isinstance(extensions, Failure):
            warn(f"the device's extensions are not fuzzed: {extensions.message}")
            extensions = []
        operations = operations_to_fuzz(settings.operations, extensions)
        self.operation_set = survey(workers, operations, extensions)
        if not self.operation_set.kinds:
            devices = ", ".join(device.name for device in settings.devices)
            raise BadData(
                f"there is nothing to fuzz, as none of the operations runs on {devices}",
                "`nncli devices --ops` lists what each device takes",
            )
        self.tally = Tally(
            exact=workers.call(worker.is_exact) is True,
            refused=sorted({*operations} - {kind.operation for kind in self.operation_set.kinds}),
        )

    def run(self, seeds: range) -> Iterator[Finding | None]:
        """Runs a graph for each seed.

        Yields its finding if that is a new one, and otherwise None.
        """
        jobs = (partial(worker.grow_and_run, self.operation_set, seed) for seed in seeds)
        for seed, (_, answer) in zip(seeds, self._workers.map(jobs), strict=True):
            report = self._after_death(seed, answer) if isinstance(answer, Failure) else answer
            self.tally.graphs[report.status] += 1
            self.tally.uses.update(report.uses)
            self.tally.first_refusal = self.tally.first_refusal or report.refusal
            yield self._investigate(seed, report.recipe, report.fault) if report.fault else None

    def _after_death(self, seed: int, failure: Failure) -> Report:
        """Generates a graph again, after it was lost when its worker crashed or hung."""
        recipe = self._workers.call(partial(worker.grow, self.operation_set, seed))
        if isinstance(recipe, Failure):  # the driver died when it was asked what it supports
            recipe = recipe_of(Grower(self.operation_set, self.tally.exact).grow(seed))
        return Report(Status.FAILED, uses_in(recipe), Fault(failure.kind, failure.message), recipe)

    def _run_again(self, audited: bool, recipe: Recipe) -> Fault | None:
        answer: Fault | Failure | None = self._workers.call(
            partial(worker.run_again, recipe, audited)
        )
        return Fault(answer.kind, answer.message) if isinstance(answer, Failure) else answer

    def _investigate(self, seed: int, recipe: Recipe, fault: Fault) -> Finding | None:
        # Each attempt to shrink a hang may wait for the whole timeout, so a likely repeat is
        # skipped.
        if fault.kind == "hang" and self._note_repeat(seed, recipe, fault):
            return None
        # Auditing the driver's promises takes several runs, and is not needed to find a wrong
        # result or an error.
        run = partial(self._run_again, fault.kind not in ("mismatch", "error"))
        shrinker = Shrinker(Grower(self.operation_set, self.tally.exact), run, recipe, fault)
        shrinker.drop_operations()
        if self._note_repeat(seed, shrinker.recipe, fault):
            return None
        shrinker.lower_choices()
        folder, exact = self._settings.folder, self.tally.exact
        finding = record(
            seed, recipe, shrinker.nodes, shrinker.fault, exact, folder, self._settings.open_shapes
        )
        self.tally.findings.append(finding)
        return finding

    def _note_repeat(self, seed: int, recipe: Recipe, fault: Fault) -> bool:
        """Counts the graph under an earlier finding whose fault and operations it shares."""
        uses = set(uses_in(recipe))
        for finding in self.tally.findings:
            if finding.kind == fault.kind and uses.issuperset(finding.uses):
                finding.seeds.append(seed)
                return True
        return False

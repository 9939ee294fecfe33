"""Running spec files on a device. Both the specs and the driver run in worker processes."""

import os
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from nncli import limits
from nncli.checking.case import Case, Outcome, Status, run_case
from nncli.checking.contract import open_checked
from nncli.checking.export import export_case, file_name
from nncli.checking.extensions import DeclaredKernels
from nncli.checking.specs.expansion import SpecCase, UniqueNames, expand
from nncli.checking.specs.mistakes import SpecMistake
from nncli.checking.tolerance import Mismatch
from nncli.devices import Driver
from nncli.devices.discovery import DeviceSource, installed_extension, under_watch
from nncli.devices.reference import is_reference
from nncli.errors import BadData
from nncli.files import reading, real_path
from nncli.graph import validate
from nncli.runtime.workers import Failure, Workers, open_workers

ENDING = ".mod.py"


@dataclass(frozen=True)
class CaseResult:
    """The outcome of a case. If it has no name, it is that of a spec that could not be expanded."""

    spec: Path
    line: int | None
    name: str
    status: Status
    message: str = ""
    fix: str = ""
    operations: tuple[str, ...] = ()
    output: str | None = None
    mismatch: Mismatch | None = None
    seconds: float = 0.0
    reason: str = ""  # why it was skipped, without details, so that reports can group cases

    @property
    def place(self) -> str:
        return f"{self.spec}:{self.line}" if self.line else str(self.spec)


def count_by_operation(results: Iterable[CaseResult]) -> dict[str, Counter[Status]]:
    """Counts outcomes by operation. A case counts under each operation that its spec wrote."""
    counts: dict[str, Counter[Status]] = defaultdict(Counter)
    for result in results:
        for operation in result.operations:
            counts[operation][result.status] += 1
    return dict(sorted(counts.items()))


def find_specs(paths: Iterable[Path]) -> list[Path]:
    """The files that are named, and the specs in each folder at any depth; each once."""
    found: dict[Path, Path] = {}
    for path in paths:
        with reading(path):
            path.stat()
            if path.is_dir():
                specs = sorted(p for p in path.rglob(f"[!.]*{ENDING}") if not p.is_dir())
                if not specs:
                    raise BadData(f"the folder holds no {ENDING} file")
            elif path.name.endswith(ENDING):
                specs = [path]
            else:
                raise BadData(f"a spec's name must end in {ENDING}, since a spec is executed")
        for spec in specs:
            found.setdefault(real_path(spec), spec)
    return list(found.values())


@dataclass(frozen=True)
class SpecRunSettings:
    devices: Sequence[DeviceSource]
    keywords: Sequence[str] = ()  # a case runs if its name holds any of them
    threads: int = 1
    jobs: int = 1
    cluster: str | None = None
    timeout: float | None = None
    export: Path | None = None


def run_specs(specs: Sequence[Path], settings: SpecRunSettings) -> Iterator[list[CaseResult]]:
    """The results of each spec in turn."""
    devices, timeout = under_watch(settings.devices, settings.timeout)
    set_up = partial(_set_up, devices, settings.threads)
    with open_workers(
        set_up, jobs=settings.jobs, cluster=settings.cluster, timeout=timeout
    ) as workers:
        yield from _Run(workers, specs, settings).results()


@dataclass(frozen=True)
class _Source:
    path: Path
    content: bytes


@dataclass(frozen=True)
class _OpenSpec:
    path: Path
    waiting: deque[SpecCase]
    results: list[CaseResult]


class _Run:
    def __init__(
        self, workers: Workers[Any, Any], specs: Sequence[Path], settings: SpecRunSettings
    ) -> None:
        self._workers = workers
        self._specs = specs
        self._settings = settings
        self._open: deque[_OpenSpec] = deque()
        self._root = os.path.commonpath([spec.parent.resolve() for spec in specs])

    def results(self) -> Iterator[list[CaseResult]]:
        # One stream of cases across all specs, so that many small specs keep every worker busy.
        for _, answer in self._workers.map(self._cases()):
            yield from self._finished()
            spec = self._open[0]
            spec.results.append(_result(spec.path, spec.waiting.popleft(), answer))
            yield from self._finished()
        yield from self._finished()

    def _finished(self) -> Iterator[list[CaseResult]]:
        while self._open and not self._open[0].waiting:
            yield self._open.popleft().results

    def _cases(self) -> Iterator[Case]:
        for source, expanded in self._workers.map(map(_read, self._specs)):
            if isinstance(expanded, Failure | SpecMistake):
                line = expanded.line if isinstance(expanded, SpecMistake) else None
                mistake = CaseResult(
                    source.path, line, "", Status.FAILED, expanded.message, expanded.fix
                )
                self._open.append(_OpenSpec(source.path, deque(), [mistake]))
                continue
            chosen = [each for each in expanded if self._is_chosen(each.case.name)]
            self._export(source.path, chosen)
            self._open.append(_OpenSpec(source.path, deque(chosen), []))
            yield from (each.case for each in chosen)

    def _is_chosen(self, name: str) -> bool:
        return any(word.casefold() in name.casefold() for word in self._settings.keywords or [""])

    def _export(self, spec: Path, cases: Sequence[SpecCase]) -> None:
        if self._settings.export is None:
            return
        parent = self._settings.export / spec.parent.resolve().relative_to(self._root)
        folder = parent / file_name(spec.name.removesuffix(ENDING))
        names = UniqueNames()
        for each in cases:
            export_case(each.case, folder / names.take(file_name(each.case.name)))


def _read(path: Path) -> _Source:
    with reading(path):
        if not path.is_file():
            raise BadData("not a regular file")
        if path.stat().st_size > limits.SPEC_BYTES:
            raise BadData(f"the file is too large; the limit is {limits.SPEC_BYTES:,} bytes")
        return _Source(path, path.read_bytes())


def _result(spec: Path, each: SpecCase, answer: tuple[Outcome, float] | Failure) -> CaseResult:
    about = partial(CaseResult, spec, each.line, each.case.name, operations=each.operations)
    if isinstance(answer, Failure):
        return about(Status.FAILED, answer.message, answer.fix)
    outcome, seconds = answer
    return about(
        outcome.status,
        outcome.message,
        output=outcome.output or None,
        mismatch=outcome.mismatch,
        seconds=seconds,
        reason=outcome.reason,
    )


def _set_up(devices: Sequence[DeviceSource], threads: int) -> Callable[[_Source | Case], object]:
    drivers = list(map(open_checked, devices))

    def work(item: _Source | Case) -> object:
        if isinstance(item, Case):
            start = time.perf_counter()
            return _run_both_ways(item, drivers, threads), time.perf_counter() - start
        try:
            return expand(item.content, str(item.path))
        except SpecMistake as mistake:
            return mistake

    return work


def _run_both_ways(case: Case, drivers: Sequence[Driver], threads: int) -> Outcome:
    """As Android does, runs a passing case again with its output shapes undeclared."""
    if all(map(is_reference, drivers)) and (used := case.model.used_extensions()):
        drivers = [DeclaredKernels(map(installed_extension, used)), *drivers]
    outcome = run_case(case, drivers, threads)
    unknown = case.with_unknown_output_shapes() if outcome.status is Status.PASSED else None
    if unknown is None:
        return outcome
    inferred = validate(unknown.model).model.main
    if all(operand.dims is not None for operand in inferred.select(inferred.outputs)):
        return outcome  # the driver would be given the very same graph
    again = run_case(unknown, drivers, threads)
    if again.status is Status.FAILED:
        return replace(again, message=f"with unknown output shapes: {again.message}")
    return outcome

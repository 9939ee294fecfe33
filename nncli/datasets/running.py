"""Streaming a data set through workers, and keeping what comes back."""

import errno
import os
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from nncli.datasets.files import DataSet
from nncli.datasets.inference import FileResult, InferenceJob, InputFile
from nncli.datasets.journal import Journal, JournalEntry, open_journal
from nncli.datasets.summary import DEFAULT_SUMMARY, is_summary, refuse_foreign_summary
from nncli.devices.discovery import under_watch
from nncli.errors import DriverCrashed, NnapiError, OpFailed, warn
from nncli.files import map_file, real_path, refuse_source, write_atomically
from nncli.folders import OutputFolder
from nncli.runtime.workers import Failure, open_workers
from nncli.tensors import save_tensors
from nncli.tensors.stacks import holding_file, sample_file

Outcome = FileResult | Failure


class DataSetRun:
    """The results of one inference over one data set, in an output folder."""

    def __init__(
        self, data: DataSet, inference: InferenceJob, outputs: OutputFolder, journal: Journal
    ) -> None:
        self._data = data
        self._inference = inference
        self._outputs = outputs
        self._folder = outputs.path
        self._journal = journal
        # The stamps of the files in progress, taken before they were read.
        self._stamps: dict[str, str] = {}
        self._answer_fingerprint = inference.answer_fingerprint()
        self.remaining = [name for name in data.names if not self._is_done(name)]
        _require_ours(outputs, journal, self.remaining, inference.pictures)
        self.placement: dict[str, int] = {}  # operations by device, once anything has run

    @classmethod
    @contextmanager
    def open(
        cls, data: DataSet, inference: InferenceJob, folder: Path, restart: bool = False
    ) -> Iterator[Self]:
        with open_journal(folder) as journal, OutputFolder(folder) as outputs:
            if restart:
                _require_ours(outputs, journal, data.names, inference.pictures)
                _delete_results(outputs, journal)
            journal.require_settings(inference.fingerprint(), folder)
            if others := len(set(journal.names()).difference(data.names)):
                warn(
                    f"{folder} also holds the results of files that are not in this data set "
                    f"({others:,}); --restart deletes them"
                )
            yield cls(data, inference, outputs, journal)

    def finish(
        self,
        on_record: Callable[[JournalEntry], None],
        jobs: int = 1,
        cluster: str | None = None,
        timeout: float | None = None,
    ) -> None:
        """Runs the files that remain: those that are new, have changed, or failed last time."""

        def keep(record: JournalEntry) -> None:
            self._delete_stale(record)
            self._journal.put(record)
            on_record(record)

        def results(
            job: InferenceJob, names: list[str]
        ) -> Generator[tuple[str, Outcome], None, None]:
            if not names:
                return
            devices, allowed = under_watch(job.devices or (), timeout)
            set_up: Callable[[], Callable[[Any], Any]] = replace(
                job, devices=devices or None
            ).set_up
            with open_workers(set_up, jobs=jobs, cluster=cluster, timeout=allowed) as workers:
                # One worker goes first, so that the others find its compiled code in the cache.
                placement = workers.call(None)
                self.placement = {} if isinstance(placement, Failure) else placement
                for sample, result in workers.map(self._samples(names, cluster is not None, keep)):
                    yield sample.name, result

        # Whatever crashes a worker runs again with isolated drivers, to find the operation.
        isolated = replace(self._inference, isolates_drivers=True)
        crashes: dict[str, Failure] = {}
        try:
            with closing(results(self._inference, self.remaining)) as first_results:
                for name, result in first_results:
                    if isinstance(result, Failure) and result.kind == "crash":
                        crashes[name] = result
                    else:
                        keep(self._save(name, result))
        except DriverCrashed as crash:  # while it prepared the model
            with open_workers(isolated.set_up, cluster=cluster, timeout=timeout) as workers:
                workers.call(None)
            raise crash from None
        with closing(results(isolated, list(crashes))) as second_results:
            for name, result in second_results:
                is_explained = isinstance(result, Failure) and result.kind == "error"
                keep(self._save(name, result if is_explained else crashes[name]))

    def writing_summary(self, path: Path) -> AbstractContextManager[None]:
        is_default = path == self._folder / DEFAULT_SUMMARY
        return self._outputs.replacing([DEFAULT_SUMMARY] * is_default)

    @property
    def has_answers(self) -> bool:
        return any(record.answer is not None for record in self.records())

    def records(self) -> Iterator[JournalEntry]:
        return filter(None, map(self._journal.get, self._data.names))

    def _output(self, name: str) -> Path:
        return self._folder / f"{name}.npz"

    def _picture(self, name: str) -> Path:
        return self._folder / f"{name}.png"

    def _stamp(self, name: str) -> str:
        """Identifies a file's version.

        Files from one archive can share their size and both times, and a renamed folder gives its
        files the paths of others, so the inode is needed too.
        """
        path = self._data.root / name
        status = holding_file(path).stat()
        times = f"{status.st_mtime_ns} {status.st_ctime_ns}"
        return f"{status.st_ino} {status.st_size} {times} {real_path(path)}"

    def _is_done(self, name: str) -> bool:
        record = self._journal.get(name)
        if record is None or record.error is not None:
            return False
        if self._inference.scores not in (None, record.scores):
            return False
        has_answer = record.answer is not None or record.has_picture
        depends_on_options = has_answer or self._inference.answering.kinds
        if depends_on_options and record.answer_fingerprint != self._answer_fingerprint:
            return False
        if self._inference.pictures and not (record.has_picture and self._picture(name).is_file()):
            return False
        with suppress(OSError):
            has_its_size = self._output(name).stat().st_size == record.output_bytes
            is_current = has_its_size and record.stamp == self._stamp(name)
            return is_current and not _is_damaged(self._output(name))
        return False

    def _samples(
        self, names: list[str], with_content: bool, keep: Callable[[JournalEntry], None]
    ) -> Iterator[InputFile]:
        for name in names:
            path = self._data.root / name
            try:
                stamp = self._stamp(name)
                content = _content(path, self._inference) if with_content else None
            except OSError as error:
                keep(JournalEntry(name, "", error=error.strerror))
            except NnapiError as error:
                keep(JournalEntry(name, "", error=error.message))
            else:
                self._stamps[name] = stamp
                yield InputFile(name, path, content)

    def _save(self, name: str, result: Outcome) -> JournalEntry:
        stamp, output = self._stamps.pop(name), self._output(name)
        if isinstance(result, Failure):
            return JournalEntry(name, stamp, error=result.message, fix=result.fix)
        output.parent.mkdir(parents=True, exist_ok=True)
        try:
            with self._outputs.replacing([f"{name}.npz"]):
                # Waiting for the disk can outlast a run. One that a power failure damages fails
                # its checksums, and so is made again.
                save_tensors(output, result.outputs, durable=False)
            if result.picture:
                with (
                    self._outputs.replacing([f"{name}.png"]),
                    write_atomically(self._picture(name)) as file,
                ):
                    file.write(result.picture)
        except OpFailed as error:
            if getattr(error.__cause__, "errno", None) != errno.ENAMETOOLONG:
                raise  # such as a full disk, on which every later file would fail too
            return JournalEntry(name, stamp, error=error.message)
        return JournalEntry(
            name,
            stamp,
            result.top,
            result.seconds,
            answer=result.answer,
            answer_fingerprint=self._answer_fingerprint,
            has_picture=bool(result.picture),
            output_bytes=output.stat().st_size,
            scores=self._inference.scores,
        )

    def _delete_stale(self, record: JournalEntry) -> None:
        """Deletes what an earlier run wrote for the file, and this one has not replaced."""
        earlier = self._journal.get(record.name)
        with suppress(OSError):
            if earlier and earlier.has_picture and not record.has_picture:
                _delete(self._picture(record.name))
            if record.error is not None:
                _delete(self._output(record.name))


def _content(path: Path, inference: InferenceJob) -> bytes:
    is_sample = holding_file(path) != path
    return sample_file(path, inference.reading) if is_sample else bytes(map_file(path))


def _require_ours(
    outputs: OutputFolder, journal: Journal, names: Iterable[str], with_pictures: bool
) -> None:
    """Raises if a file that may be written or deleted for one of these inputs is not nncli's."""
    for name in names:
        record, archive, picture = journal.get(name), f"{name}.npz", f"{name}.png"
        is_done = record is not None and record.error is None
        has_picture = record is not None and record.has_picture
        recognized = [archive] * is_done + [picture] * has_picture
        # A result that is damaged is no use to anyone, and is made again.
        if not is_done or not _is_damaged(outputs.path / archive):
            outputs.require_ours([archive], recognized.__contains__)
        if with_pictures or has_picture:
            outputs.require_ours([picture], recognized.__contains__)


def _is_damaged(path: Path) -> bool:
    """Some file systems record a size before the content, so a power failure can leave holes."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is not None
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error):
        return True
    except RuntimeError:  # another program has encrypted it, or compressed it in its own way
        return False


def _delete_results(outputs: OutputFolder, journal: Journal) -> None:
    """Deletes what earlier runs wrote, and nothing else that is in the folder."""
    folder = real_path(outputs.path)
    _require_ours(outputs, journal, journal.names(), with_pictures=False)
    if is_summary(folder / DEFAULT_SUMMARY):
        refuse_foreign_summary(outputs.path)
    for name in journal.names():
        record, output = journal.get(name), folder / f"{name}.npz"
        if real_path(output.parent).is_relative_to(folder):
            _delete(output)
            if record and record.has_picture:
                _delete(output.with_suffix(".png"))
            with suppress(OSError):  # it stops at the first folder that is not empty
                os.removedirs(output.parent)
    if is_summary(folder / DEFAULT_SUMMARY):
        _delete(folder / DEFAULT_SUMMARY)
    journal.clear()


def _delete(path: Path) -> None:
    refuse_source(path)
    if os.path.lexists(path):  # false too for a name that is too long
        path.unlink()

"""Running models many times over the same samples, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import IO, NamedTuple

import numpy as np

from nncli.checking.rewritten import carried_over, real_outputs
from nncli.devices import Driver
from nncli.devices.discovery import open_device
from nncli.model import Array, Model
from nncli.runtime import CompiledModel, Compiler
from nncli.runtime.planning.selection import Devices, Opener, default_drivers, select

Inputs = Sequence[Array | None]
Named = Iterable[tuple[str, Inputs]]  # by file or number; a clip's windows share their name
# Given a task and its number of steps, it gives a function to call after each.
Progress = Callable[[str, int | None], AbstractContextManager[Callable[[], None]]]


@contextmanager
def no_progress(task: str, total: int | None) -> Iterator[Callable[[], None]]:
    yield lambda: None


@dataclass(frozen=True)
class Bench:
    """Compiles the forms of one source model, and feeds each the source's inputs."""

    source: Model
    compiler: Compiler
    progress: Progress
    first_device: str | None = None  # in place of cpu-jit

    def compile(self, model: Model) -> CompiledModel:
        first = [self._open(self.first_device)] if self.first_device else []
        return self.compiler.compile(model, self._with_defaults(model, first))

    def steps(self, model: Model, devices: Devices) -> int:
        """How many partitions a model has, if the CPU runs what these devices refuse."""
        named = select(model, devices, self._open).drivers
        compiler = replace(self.compiler, targets_first=True)
        return len(compiler.plan(model, self._with_defaults(model, named)).plan().steps)

    @property
    def _open(self) -> Opener:
        return self.compiler.opener or open_device

    def _with_defaults(self, model: Model, first: Sequence[Driver]) -> list[Driver]:
        defaults = default_drivers(model, self._open, is_compiled=not first)
        return list({driver.info.name: driver for driver in (*first, *defaults)}.values())

    def inputs_for(self, model: Model, inputs: Inputs) -> list[Array | None]:
        return list(map(carried_over, inputs, self.source.inputs.values(), model.inputs.values()))

    def outputs(self, compiled: CompiledModel, inputs: Inputs) -> list[Array]:
        """In real values."""
        return real_outputs(compiled, self.inputs_for(compiled.model, inputs))


class Run(NamedTuple):
    inputs: Inputs
    outputs: Sequence[Array]  # of the float model, in real values


class Spool:
    """Runs, kept in a temporary file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._entries: list[tuple[int, list[bool], int]] = []

    def append(self, run: Run) -> int:
        start = self._file.seek(0, 2)
        for array in (*run.inputs, *run.outputs):
            if array is not None:
                np.save(self._file, array)
        self._entries.append((start, [x is not None for x in run.inputs], len(run.outputs)))
        return len(self._entries) - 1

    def read(self, numbers: Iterable[int]) -> Iterator[Run]:
        for start, given, outputs in map(self._entries.__getitem__, numbers):
            self._file.seek(start)
            inputs = [np.load(self._file) if is_given else None for is_given in given]
            yield Run(inputs, [np.load(self._file) for _ in range(outputs)])

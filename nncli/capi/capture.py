"""Saving the models that a program builds, and the tensors of their executions."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

import nncli
from nncli.capi import messages, settings
from nncli.errors import NnapiError
from nncli.files import write_atomically
from nncli.model import Array, Model


class RunRecorder:
    """Saves a model's first executions beside it, in the form that `nncli run` replays."""

    def __init__(self, model: Model, path: Path) -> None:
        self._names = list(model.inputs)
        self._path = path
        self._numbers = itertools.count(1)

    def save_inputs(self, inputs: Sequence[Array | None]) -> int | None:
        """The number of this run, or None if enough have been saved."""
        number = next(self._numbers)
        if number > settings.current().captured_runs:
            return None
        given = zip(self._names, inputs, strict=True)
        self._save(number, "inputs", {name: array for name, array in given if array is not None})
        return number

    def save_outputs(self, number: int, outputs: Mapping[str, Array]) -> None:
        self._save(number, "outputs", outputs)

    def _save(self, number: int, role: str, arrays: Mapping[str, Any]) -> None:
        path = self._path.with_suffix(f".run-{number}.{role}.npz")
        with _only_warning(), write_atomically(path) as file:
            np.savez(file, **arrays)


def save_valid(model: Model) -> RunRecorder | None:
    path = _save(model, ".nnm")
    return RunRecorder(model, path) if path and settings.current().captured_runs else None


def save_invalid(model: Model) -> None:
    _save(model, ".json")


def _save(model: Model, suffix: str) -> Path | None:
    folder = settings.current().capture_folder
    if folder is not None:
        with _only_warning():
            path = _claim_name(folder, suffix)
            try:
                nncli.save(model, path)
            except BaseException:
                path.unlink()
                raise
            return path
    return None


def _claim_name(folder: Path, suffix: str) -> Path:
    """Creates an empty file with the next free number. Other programs may be capturing here too."""
    folder.mkdir(parents=True, exist_ok=True)
    taken = (re.match(r"model-(\d+)\.", path.name) for path in folder.iterdir())
    number = max((int(found[1]) for found in taken if found), default=0)
    while True:
        number += 1
        path = folder / f"model-{number}{suffix}"
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            return path


@contextmanager
def _only_warning() -> Iterator[None]:
    """Turns a failed capture into a warning, as it must not change what the program does."""
    try:
        yield
    except (NnapiError, OSError) as error:
        messages.show_warning(f"NNCLI_CAPTURE: {error}")

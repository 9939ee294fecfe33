"""The files of a data set."""

import glob
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from nncli.errors import BadData, warn
from nncli.tensors import ENDINGS


@dataclass(frozen=True)
class DataSet:
    root: Path
    names: list[str]  # relative to the root, with "/" between folders; sorted


def find_files(source: str, output: Path, others: Iterable[Path | None] = ()) -> DataSet:
    """A folder's tensor files at any depth, or a pattern's matches; but none of this run's own."""
    is_folder = Path(source).is_dir()
    root, pattern = (Path(source), "") if is_folder else _split_pattern(Path(source).expanduser())
    root, output = root.resolve(), output.resolve()
    if root.is_relative_to(output):
        raise BadData(
            f"the data set lies in the output folder, {output}", "choose another --output"
        )

    own = {path.resolve() for path in others if path is not None}
    names, passed_over = [], 0
    for name in _walk(root) if is_folder else _matches(root, pattern):
        path = root / name
        if path in own or path.is_relative_to(output) or path.is_dir():
            continue
        if is_folder and path.suffix.lower() not in ENDINGS:
            passed_over += 1
        else:
            names.append(name)
    if not names:
        fix = f"an input's name ends in one of {' '.join(ENDINGS)}" if is_folder else ""
        raise BadData(f"{source}: there is no input file {'in' if is_folder else 'like'} it", fix)
    if passed_over:
        warn(f"{source}: passing over {passed_over:,} of its files, whose endings name no format")
    return DataSet(root, sorted(set(names)))


def _split_pattern(source: Path) -> tuple[Path, str]:
    """The folder that the pattern begins with, and the rest."""
    if source.is_file():
        return source.parent, glob.escape(source.name)
    literal = list(takewhile(lambda part: glob.escape(part) == part, source.parent.parts))
    rest = source.parts[len(literal) :]
    if os.pardir in rest:
        raise BadData(f"{source}: a pattern must not have {os.pardir} after a wildcard")
    return Path(*literal), "/".join(rest)


def _walk(root: Path) -> Iterator[str]:
    """Follows links, but enters each folder once: a loop must not count its files again."""
    entered = set()

    def refuse(error: OSError) -> None:
        raise error

    for folder, below, files in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder)
        if here.resolve() in entered:
            below.clear()
            continue
        entered.add(here.resolve())
        visible = (name for name in below if not _is_hidden(name))
        below[:] = sorted(visible, key=lambda name: ((here / name).is_symlink(), name))
        inside = here.relative_to(root)
        yield from ((inside / name).as_posix() for name in files if not _is_hidden(name))


def _matches(root: Path, pattern: str) -> Iterator[str]:
    if Path(pattern).name == "**":
        pattern += "/*"  # before Python 3.13, ** alone matches only folders
    try:
        for path in root.glob(pattern):
            name = path.relative_to(root)
            if not any(map(_is_hidden, name.parts)):
                yield name.as_posix()
    except ValueError as error:
        raise BadData(f"{pattern}: {error}") from error


def _is_hidden(name: str) -> bool:
    return name.startswith(".")

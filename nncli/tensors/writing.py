"""Saving tensors so that they read back the same."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import BinaryIO

import numpy as np

from nncli.errors import BadData, either, suggest
from nncli.files import PathLike, write_atomically
from nncli.model import Array, Graph
from nncli.tensors.formats import ending
from nncli.tensors.naming import archive_keys, listed, split_name, unknown_name
from nncli.tensors.nested import json_values
from nncli.tensors.values import real_values


def _write_npz(arrays: Mapping[str, Array], file: BinaryIO) -> None:
    import zipfile  # most runs need no archive, and this import is slow

    # Not savez, which takes names as keyword arguments and so reserves some.
    with zipfile.ZipFile(file, "w") as archive:
        for key, array in zip(archive_keys(list(arrays)), arrays.values(), strict=True):
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _write_json(arrays: Mapping[str, Array], file: BinaryIO) -> None:
    lines = (f"  {json.dumps(name)}: {json.dumps(json_values(a))}" for name, a in arrays.items())
    file.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())


def _write_npy(array: Array, file: BinaryIO) -> None:
    np.lib.format.write_array(file, array, allow_pickle=False)


def _write_raw(array: Array, file: BinaryIO) -> None:
    file.write(array.tobytes())


def _table_writer(separator: str) -> Callable[[Array, BinaryIO], None]:
    def write(array: Array, file: BinaryIO) -> None:
        numbers = array.astype(np.uint8) if array.dtype.kind == "b" else array
        rows = numbers.reshape(math.prod(array.shape[:-1]), math.prod(array.shape[-1:]))
        file.writelines(f"{separator.join(map(str, row))}\n".encode() for row in rows)

    return write


_BUNDLE_WRITERS = {".npz": _write_npz, ".json": _write_json}
_SINGLE_WRITERS = {
    ".npy": _write_npy,
    ".bin": _write_raw,
    ".raw": _write_raw,
    ".csv": _table_writer(","),
    ".tsv": _table_writer("\t"),
    ".txt": _table_writer(" "),
}
OUTPUT_ENDINGS = (*_BUNDLE_WRITERS, *_SINGLE_WRITERS)


def save_tensors(path: PathLike, arrays: Mapping[str, Array], durable: bool = True) -> None:
    """Writes arrays as they are, in the format that the ending names."""
    _require_fit(path, list(arrays))
    with write_atomically(path, durable) as file:
        if ending(path) in _BUNDLE_WRITERS:
            _BUNDLE_WRITERS[ending(path)](arrays, file)
        else:
            _SINGLE_WRITERS[ending(path)](next(iter(arrays.values())), file)


def split_target(argument: str, graph: Graph) -> tuple[str | None, str]:
    """The output and the file of `[NAME=]FILE`."""
    names, aliases = graph.output_names, graph.output_aliases
    name, path = split_name(argument, list(aliases))
    guess, equals, _ = path.partition("=")
    if name is None and equals and suggest(guess, names):  # any other `=` is the file's own
        raise unknown_name("output", guess, names)
    return name and aliases[name], path


def output_files(arguments: Sequence[str], graph: Graph) -> dict[str, list[str]]:
    """Which outputs each `[NAME=]FILE` gets. Call it before a run, to refuse a mistake early."""
    names = graph.output_names
    pairs = [split_target(argument, graph) for argument in arguments]
    singles = [path for name, path in pairs if name is None and ending(path) in _SINGLE_WRITERS]
    free = [name for name in names if all(name != taken for taken, _ in pairs)]
    in_order = iter(free if len(singles) == len(free) else [])
    files: dict[str, list[str]] = {}
    for name, path in pairs:
        if name is None and path in singles:
            name = next(in_order, None)
        files[path] = list(dict.fromkeys([*files.get(path, []), *([name] if name else names)]))
        _require_fit(path, files[path])
    return files


def save_outputs(
    arguments: Sequence[str], outputs: Mapping[str, Array], graph: Graph, *, real: bool = False
) -> None:
    """Saves stored values or, with `real`, real ones. Raw files always hold stored values."""
    operands = dict(zip(graph.output_names, graph.select(graph.outputs), strict=True))
    for path, names in output_files(arguments, graph).items():
        arrays = {name: outputs[name] for name in names}
        if real and _SINGLE_WRITERS.get(ending(path)) is not _write_raw:
            arrays = {name: real_values(array, operands[name]) for name, array in arrays.items()}
        save_tensors(path, arrays)


def _require_fit(path: PathLike, names: Sequence[str]) -> None:
    if ending(path) not in OUTPUT_ENDINGS:
        raise BadData(f"{path}: to save tensors, the name must end in {either(OUTPUT_ENDINGS)}")
    if ending(path) in _SINGLE_WRITERS and len(names) != 1:
        raise BadData(
            f"{path}: a {ending(path)} file holds one tensor, not {len(names)}: {listed(names)}",
            "use .npz or .json, or choose one with NAME=FILE",
        )

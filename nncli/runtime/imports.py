"""Imported ONNX models in the cache, as importing one takes longer than all else in a short run.

An entry's key is the model's path, the import's options and the code that imports. The entry is
the model as a .nnm file, and then a note of the import's warnings and of each file that it read.
It counts only while all of those files have the same content.
"""

import hashlib
import json
import warnings
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from nncli import container, limits
from nncli.errors import BadData, NnapiError, NnapiWarning, warn
from nncli.files import file_identity, map_file, real_path, watching_reads
from nncli.model import Model
from nncli.own_code import code_digest
from nncli.runtime.cache import DiskCache

_LIBRARIES = ("numpy", "onnx", "onnxruntime")  # they infer shapes and fold constants
_LENGTH_BYTES = 8


class _Note(NamedTuple):
    files: dict[str, str]  # each one's `_version`, by its path
    warnings: list[str]
    losses: list[str]  # a .nnm file does not keep these

    def is_current(self) -> bool:
        try:
            return all(_version(Path(f), map_file(f)) == then for f, then in self.files.items())
        except (OSError, NnapiError):  # an import will say what is wrong with the file
            return False


def cached_import(
    path: Path, options: object, load: Callable[[], Model], cache: DiskCache | None
) -> Model:
    """What `load` gives. The `repr` of `options` must hold all that it depends on but files."""
    if cache is None or path.suffix.lower() != ".onnx":
        return load()
    origins = (spec and spec.origin for spec in map(find_spec, _LIBRARIES))
    libraries = [origin and file_identity(origin) for origin in origins]
    code = code_digest("convert", "rewrite")
    key = repr(("import", str(path.absolute()), options, code, libraries)).encode()
    return _recalled(cache.get(key)) or _imported(load, cache, key)


def _recalled(entry: memoryview | None) -> Model | None:
    if entry is None:
        return None
    end = int.from_bytes(entry[-_LENGTH_BYTES:])
    note = _Note(*json.loads(bytes(entry[end:-_LENGTH_BYTES])))
    if not note.is_current():
        return None
    model = container.decode(entry[:end], is_verified=True)
    for message in note.warnings:
        warn(message)
    return replace(model, source=replace(model.source, losses=tuple(note.losses)))


def _imported(load: Callable[[], Model], cache: DiskCache, key: bytes) -> Model:
    files, room = dict[str, str](), limits.CACHED_IMPORT_BYTES

    def on_read(path: Path, content: memoryview) -> None:
        nonlocal room
        if (room := room - len(content)) >= 0:
            files.setdefault(str(path.absolute()), _version(path, content))

    try:
        with warnings.catch_warnings(record=True) as issued, watching_reads(on_read):
            warnings.simplefilter("always", NnapiWarning)
            model = load()
    finally:
        for each in issued:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    note = _Note(files, [str(each.message) for each in issued], list(model.source.losses))
    if room >= 0 and note.is_current():  # a file may have changed during the import
        _keep(model, note, cache, key)
    return model


def _keep(model: Model, note: _Note, cache: DiskCache, key: bytes) -> None:
    try:
        pieces = container.pieces(model, every_original=True)
    except BadData:  # it is past a limit of .nnm files, which does not keep it from running
        return
    if (end := sum(map(len, pieces))) <= limits.CACHED_IMPORT_BYTES:
        cache.put(key, *pieces, json.dumps(note).encode(), end.to_bytes(_LENGTH_BYTES))


def _version(path: Path, content: memoryview) -> str:
    """Where a link leads counts too, as that decides whether an import may follow it."""
    return f"{hashlib.sha256(content).hexdigest()} {real_path(path.parent)} {real_path(path)}"

"""Golden data: a run's tensors as files, with a manifest. See formats/dump.md."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from nncli import limits
from nncli.checking.export import file_name
from nncli.checking.tracing import Trace, tensor_names
from nncli.container import digest
from nncli.errors import BadData
from nncli.files import map_file, reading, release_source, write_atomically
from nncli.folders import replacing_own
from nncli.graph.description import describe_tensor
from nncli.json_parsing import parse_json
from nncli.model import Array, Dims, Graph, Operand
from nncli.runtime import Plan, Planner
from nncli.tensors import save_tensors
from nncli.tensors.text import require_text_size
from nncli.version import __version__

MANIFEST = "manifest.json"
FORMAT = "nncli-dump"
VERSION = 1
NAME_CHARACTERS = 80  # how much of a tensor's name goes into its file's name


class ManifestTensor(NamedTuple):
    """A tensor in a manifest. An omitted input has neither file nor shape."""

    name: str
    file: str | None
    shape: Dims | None


class Manifest(NamedTuple):
    model_digest: str
    tensors: list[ManifestTensor]


def tensor_places(graph: Graph, padded: bool = True) -> dict[int, str]:
    """Names each tensor by its origin: input0, op007, or op007-1 for a second result."""
    width = max(3, len(str(len(graph.operations) - 1))) if padded else 1
    places = {index: f"input{position}" for position, index in enumerate(graph.inputs)}
    for number, operation in enumerate(graph.operations):
        for position, index in enumerate(operation.outputs):
            places[index] = f"op{number:0{width}}" + (f"-{position}" if position else "")
    return places


def file_stems(graph: Graph) -> dict[int, str]:
    """Each tensor's file name.

    It begins with the origin, so names differ even if case is ignored.
    """
    names = tensor_names(graph)
    return {
        index: f"{place}_{file_name(names[index][:NAME_CHARACTERS])}"
        for index, place in tensor_places(graph).items()
    }


def read_manifest(path: Path) -> Manifest:
    with reading(path):
        data = map_file(path)
        require_text_size(data)
        match parse_json(data):
            case {"format": format, "version": version} if format == FORMAT and version != VERSION:
                raise BadData(f"it has version {version!r:.20}, but only {VERSION} can be read")
            case {"format": format, "model_digest": str(model), "tensors": list(tensors)} if (
                format == FORMAT
            ):
                return Manifest(model, list(map(_listed, tensors)))
        raise BadData("it is not the manifest of a dump", "move it, or use another folder")


def _listed(entry: object) -> ManifestTensor:
    match entry:
        case {"name": str(name), "file": None}:
            return ManifestTensor(name, None, None)
        case {"name": str(name), "file": str(file), "shape": list(shape)}:
            if len(shape) <= limits.RANK and all(type(n) is int and n >= 0 for n in shape):
                return ManifestTensor(name, file, tuple(shape))
    raise BadData(f"a tensor needs a name, a file and a shape, but one is {entry!r:.80}")


def _earlier_dump(folder: Path) -> list[str]:
    """The files that a new dump replaces."""
    if not (folder / MANIFEST).exists():
        return []
    listed = {tensor.file for tensor in read_manifest(folder / MANIFEST).tensors}
    release_source(folder / MANIFEST)
    return [MANIFEST, *(path.name for path in folder.iterdir() if path.name in listed - {MANIFEST})]


def write_dump(folder: Path, planner: Planner, trace: Trace, format: str) -> Path:
    """Gives the manifest's path. An earlier dump stays until every new file is complete."""
    stale = _earlier_dump(folder)
    stems = file_stems(planner.model.main)
    files = {i: f"{stem}.{format}" for i, stem in stems.items() if trace[i] is not None}
    manifest = json.dumps(_manifest(planner, trace, files), indent=2, allow_nan=False)

    with (
        replacing_own(folder, [*stale, *files.values(), MANIFEST], stale.__contains__),
        TemporaryDirectory(".partial", ".nncli-", folder) as staging,
    ):
        for index, array in trace.items():
            if array is not None:
                save_tensors(Path(staging, files[index]), {files[index]: array})
        with write_atomically(Path(staging, MANIFEST)) as file:
            file.write(manifest.encode() + b"\n")
        for name in stale:
            (folder / name).unlink(missing_ok=True)
        for name in [*files.values(), MANIFEST]:
            Path(staging, name).replace(folder / name)
    return folder / MANIFEST


def _described(operand: Operand, name: str) -> dict[str, Any]:
    fields = asdict(describe_tensor(operand, name))
    del fields["extent_names"]  # a dump has the shapes of one run
    return fields


def _manifest(planner: Planner, trace: Trace, files: dict[int, str]) -> dict[str, Any]:
    main = planner.model.main
    names = tensor_names(main)
    roles = dict.fromkeys(main.inputs, "input") | dict.fromkeys(main.outputs, "output")
    tensors = [
        _described(main.operands[index], name)
        | {"operand": index, "role": roles.get(index, "intermediate"), "file": files.get(index)}
        | _content(trace[index])
        for index, name in names.items()
    ]
    return {
        "format": FORMAT,
        "version": VERSION,
        "producer": f"nncli {__version__}",
        "model_digest": digest(planner.model).hex(),
        "relaxed": planner.model.relaxed,
        "tensors": tensors,
        "operations": _operations(planner.plan(), names),
    }


def _content(array: Array | None) -> dict[str, object]:
    if array is None:
        return {"dtype": None, "shape": None, "sha256": None}
    checksum = hashlib.sha256(array.tobytes()).hexdigest()
    return {"dtype": array.dtype.name, "shape": array.shape, "sha256": checksum}


def _operations(plan: Plan, names: dict[int, str]) -> list[dict[str, object]]:
    def named(indexes: Sequence[int]) -> list[str | None]:
        return [names.get(index) for index in indexes]

    return [
        {
            "index": index,
            "type": operation.type_name,
            "name": operation.name,
            "device": plan.chosen[index],
            "inputs": named(operation.inputs),
            "outputs": named(operation.outputs),
        }
        for index, operation in enumerate(plan.graph.operations)
    ]

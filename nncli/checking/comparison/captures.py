"""Tensors that were captured elsewhere, and which of a model's tensors each one is."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from nncli.checking.dump import MANIFEST, Manifest, file_stems, read_manifest, tensor_places
from nncli.checking.export import file_name
from nncli.checking.tracing import Trace, tensor_names
from nncli.container import digest
from nncli.errors import BadData, suggest, warn
from nncli.files import reading
from nncli.model import Array, Dims, Graph, Model
from nncli.ops import Catalog
from nncli.tensors import ReadOptions
from nncli.tensors.destination import Bundle, Destination, TensorSource
from nncli.tensors.formats import ENDINGS, ending, open_file
from nncli.tensors.naming import listed, positional_keys

_BUNDLES = (".npz", ".json")


class _Found(NamedTuple):
    key: str  # a file's path without its ending, or a name in an archive
    path: Path
    source: TensorSource | None = None  # None until it is read, as a folder may hold thousands


class Capture:
    """A file or folder of tensors. It may hold any of the main graph's, and need not hold all."""

    def __init__(self, path: Path, graph: Graph, catalog: Catalog, options: ReadOptions) -> None:
        self._graph, self._catalog, self._options = graph, catalog, options
        self._names = tensor_names(graph)
        self._path = path.parent if path.name == MANIFEST and path.is_file() else path
        has_manifest = (self._path / MANIFEST).is_file()
        self._manifest = read_manifest(self._path / MANIFEST) if has_manifest else Manifest("", [])
        self._listed = {tensor.name: tensor for tensor in self._manifest.tensors}
        with reading(self._path):
            found = list(_contents(self._path))
        self._found = self._match(found)

    def inputs(self) -> list[Array | None]:
        arrays: list[Array | None] = []
        for index in self._graph.inputs:
            name = self._names[index]
            entry = self._listed.get(name)
            if index in self._found:
                is_open = self._graph.operands[index].dims is None
                arrays.append(self._read(index, entry.shape if entry and is_open else None))
            elif entry and entry.file is None:
                arrays.append(None)
            else:
                raise BadData(
                    f'{self._path} does not hold the input "{name}"',
                    f"give what the hardware was given: --input {name}=FILE",
                )
        return arrays

    def read(self, expected: Trace) -> dict[int, Array]:
        """Reads every captured tensor, by operand index.

        A file without a shape takes the reference's.
        """
        arrays = {}
        for index in self._found:
            like = expected[index]
            try:
                arrays[index] = self._read(index, None if like is None else like.shape)
            except BadData:
                if self._graph.operands[index].dims is not None:
                    raise
                # This shape depends on the data, so it may differ from the reference's.
                arrays[index] = self._read(index, None)
        return arrays

    def check_model(self, model: Model) -> None:
        if self._manifest.model_digest not in ("", digest(model).hex()):
            warn(f"{self._path} was dumped from another model, or with other input shapes")

    def _read(self, index: int, shape: Dims | None) -> Array:
        found, operand = self._found[index], self._graph.operands[index]
        if shape is not None:
            operand = replace(operand, shape=shape)
        slot = Destination("tensor", self._names[index], operand, self._catalog.dtype(operand))
        with reading(found.path):
            source = found.source or open_file(found.path)
            assert not isinstance(source, Mapping)  # archives were unpacked when they were found
            return source(slot, self._options)

    def _match(self, found: list[_Found]) -> dict[int, _Found]:
        aliases = self._aliases()
        outputs = self._graph.outputs
        if self._path.is_file() and not any(item.key in aliases for item in found):
            keys = [item.key for item in found]
            if len(keys) == len(outputs) and (len(keys) == 1 or keys == positional_keys(len(keys))):
                return dict(zip(outputs, found, strict=True))

        matched: dict[int, _Found] = {}
        for item in found:
            if item.key not in aliases:
                continue
            index, *others = aliases[item.key]
            if others:
                names = listed([self._names[i] for i in aliases[item.key]])
                fix = f"name it {file_stems(self._graph)[index]}, if it is the first"
                raise BadData(f'{item.path}: "{item.key}" could be any of {names}', fix)
            if index in matched:
                both = f"{matched[index].path} and {item.path}"
                raise BadData(f'"{self._names[index]}" is captured twice: in {both}')
            matched[index] = item
        self._report_strays([item.key for item in found if item.key not in aliases], matched)
        return matched

    def _aliases(self) -> dict[str, list[int]]:
        """Maps each name that a captured file may have to its operands.

        Real names win over derived ones.
        """
        graph, names = self._graph, self._names
        files = ((i, self._listed[name].file) for i, name in names.items() if name in self._listed)
        spellings = [
            {index: Path(file).stem for index, file in files if file},
            names,
            file_stems(graph),
            {index: file_name(name) for index, name in names.items()},
            {o.outputs[0]: o.name for o in graph.operations if len(o.outputs) == 1 and o.name},
            tensor_places(graph),
            tensor_places(graph, padded=False),
            *_source_names(graph),
        ]
        aliases: dict[str, list[int]] = {}
        for spelling in spellings:
            grouped = defaultdict(list)
            for index, alias in spelling.items():
                grouped[alias].append(index)
            aliases = grouped | aliases
        return dict(aliases)

    def _report_strays(self, strays: list[str], matched: Mapping[int, _Found]) -> None:
        results = [name for i, name in self._names.items() if i not in self._graph.inputs]
        if set(matched) <= set(self._graph.inputs):
            only = f", only {listed(strays)}" if strays else ""
            fix = f"name each after its tensor ({listed(results)}) or its operation (op0)"
            close = suggest(strays[0], results) if strays else ""
            raise BadData(f"{self._path} holds none of the model's results{only}", close or fix)
        if strays:
            warn(f"{self._path}: the model has no tensor called {listed(strays)}")


def _source_names(graph: Graph) -> Iterator[dict[int, str]]:
    """The source file's names for tensors: from its signature, and from its node numbers."""
    yield {i: alias for i in graph.inputs + graph.outputs if (alias := graph.operands[i].alias)}
    # If two results stand for the same output of a node, the later one has the source's type.
    results = {
        (operation.source_node, position): index
        for operation in graph.operations
        for position, index in zip(operation.source_outputs, operation.outputs, strict=False)
        if position is not None
    }
    for width in (1, 2, 3, 4):
        yield {
            index: f"node{node:0{width}}" + (f"-{position}" if position else "")
            for (node, position), index in results.items()
        }


def _contents(path: Path) -> Iterator[_Found]:
    if not path.is_dir():
        yield from _unpacked(path, path.stem, open_file(path))
        return
    for file in sorted(path.rglob("*")):
        relative = file.relative_to(path)
        is_hidden = any(part.startswith(".") for part in relative.parts)
        if file.is_file() and ending(file) in ENDINGS and not is_hidden and file.name != MANIFEST:
            try:
                with reading(file):
                    content = open_file(file) if ending(file) in _BUNDLES else None
                yield from _unpacked(file, relative.with_suffix("").as_posix(), content)
            # The file may not be a tensor at all, but some tool's settings.
            except BadData as error:
                warn(f"skipped {error.message}")


def _unpacked(path: Path, key: str, content: TensorSource | Bundle | None) -> Iterator[_Found]:
    if isinstance(content, Mapping):
        yield from (_Found(name, path, source) for name, source in content.items() if source)
    else:
        yield _Found(key, path, content)

"""From each file of a data set to a model's inputs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nncli.errors import BadData
from nncli.model import Array, Graph
from nncli.ops import Catalog
from nncli.tensors import ReadOptions, read_inputs
from nncli.tensors.media import Media
from nncli.tensors.naming import listed, split_name
from nncli.tensors.reading import OMITTED
from nncli.tensors.windows import window, window_starts


@dataclass(frozen=True)
class FileReader:
    graph: Graph
    catalog: Catalog
    options: ReadOptions
    shared: Mapping[str, Array | None]  # the inputs that are the same for every file

    def read(self, path: Path, media: Media | None = None) -> list[Array | None]:
        """The inputs in model order. `media` is as for `read_inputs`."""
        arguments = [*_omitting(self.shared), str(path)]
        arrays = read_inputs(arguments, self.graph, self.catalog, self.options, media=media)
        return list(map(self.shared.get, self.graph.input_names, arrays))

    def whole(self, path: Path, media: Media) -> list[Array | None]:
        """A long clip is not cut, but gets a first axis of windows."""
        return replace(self, options=replace(self.options, whole_clips=True)).read(path, media)

    def windows(self, path: Path) -> dict[float, list[Array | None]]:
        """Each window's inputs, by its start. Most files are one window."""
        media: Media = {}
        arrays, names = self.whole(path, media), self.graph.input_names
        return {at: window(arrays, names, media, n) for n, at in enumerate(window_starts(media))}


def file_reader(
    arguments: Sequence[str],
    graph: Graph,
    catalog: Catalog,
    options: ReadOptions,
    media: Media | None = None,
) -> FileReader:
    """`arguments` are `NAME=FILE`, and give the shared inputs. `media` is for those."""
    if not arguments:
        return FileReader(graph, catalog, options, {})
    names, aliases = graph.input_names, graph.input_aliases
    given = [aliases.get(split_name(argument, list(aliases))[0] or "") for argument in arguments]
    if None in given:
        raise BadData(
            f"{arguments[given.index(None)]}: with --each, an --input must begin with its name",
            f"write NAME=FILE; the inputs are {listed(names)}",
        )
    others = [name for name in names if name not in given]
    if not others:
        raise BadData("no input of the model is left for the files of --each")
    arrays = read_inputs([*arguments, *_omitting(others)], graph, catalog, options, media=media)
    shared = {name: array for name, array in zip(names, arrays, strict=True) if name in given}
    return FileReader(graph, catalog, options, shared)


def _omitting(names: Iterable[str]) -> list[str]:
    return [f"{name}={OMITTED}" for name in names]

"""The check that every command makes of the files that it will write, before it starts work.

A parameter that names a file to write has the type `OutputFile`. Every other file on the command
line counts as a source, and so does each file that the command goes on to read.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

from nncli.decoding import decode
from nncli.errors import BadData, either
from nncli.files import protect_source, real_path, refuse_source

MODEL_ENDINGS = (".nnm", ".json", ".tflite")  # those that can be written

_KINDS = {
    "a model": ".nnm .tflite .onnx",
    "a model or a tensor file": ".json .pb",
    "a tensor file": ".npy .npz .bin .raw",
    "a tensor or label file": ".csv .tsv .txt",
    "an image": ".png .jpg .jpeg .bmp .gif .webp .tif .tiff .ppm .pgm .avif",
    "a sound file": ".wav .flac .ogg .mp3",
    "a spec or a Python program": ".py",
    "a device profile": ".toml",
    "a summary": ".jsonl",
    "a web page": ".html .htm",
    "an XML file": ".xml",
    "a library": ".so .dll .dylib .a .o",
    "a C file": ".c .h",
    "a document": ".md",
}
_KIND_BY_ENDING = {end: kind for kind, endings in _KINDS.items() for end in endings.split()}
# Models and tensors share the ending .json, so a file that exists is known by how it begins.
_JSON_MODEL = re.compile(r'\s*\{\s*"format"\s*:\s*"nnm')
_JSON_TENSORS = re.compile(r'\s*(\{\s*"[^"]*"\s*:\s*)?\[\s*[-\d\[]')


class OutputFile(click.Path):
    """A file to write. It may have one of `endings`, or an ending of no known kind of file.

    With `named`, the value is the text `[NAME=]FILE`. With `in_place`, the file may be a source
    until the moment of writing, so that the command can decide to call `release_source`.
    """

    def __init__(self, *endings: str, named: bool = False, in_place: bool = False) -> None:
        super().__init__(readable=False, dir_okay=named, path_type=str if named else Path)
        self.endings = endings
        self.named = named
        self.in_place = in_place

    def check(self, value: str | Path, option: str) -> None:
        try:
            for path in () if self.in_place else _possible_paths(value):
                refuse_source(path)
        except BadData as error:
            if self.named:  # like every other mistake in NAME=FILE, it has exit status 1
                raise
            raise click.UsageError(f"{option}: {error.message}") from error
        self._check_ending(value, str(value), option)
        for link in filter(os.path.islink, _possible_paths(value)):
            self._check_ending(real_path(link), f"{link}, a link to {real_path(link)}", option)
        for path in _possible_paths(value):
            self._check_json(Path(path))

    def _check_json(self, path: Path) -> None:
        writes_models = self.endings == MODEL_ENDINGS
        other, kind = (_JSON_TENSORS, "tensors") if writes_models else (_JSON_MODEL, "a model")
        with suppress(OSError, ValueError):
            if path.suffix.lower() == ".json" and path.is_file():
                with path.open("rb") as file:
                    if other.match(decode(file.read(1024), "replace")):
                        raise BadData(
                            f"cannot write {path}: it holds {kind}, which would be lost",
                            "choose another name for the output",
                        )

    def _check_ending(self, path: str | Path, described: str, option: str) -> None:
        ending = Path(path).suffix.lower()
        if (kind := _KIND_BY_ENDING.get(ending)) and ending not in self.endings:
            is_right_kind = kind in map(_KIND_BY_ENDING.get, self.endings)
            cause = f"is not one that {option} takes" if is_right_kind else f"is that of {kind}"
            raise BadData(
                f"cannot write {described}: the ending {ending} {cause}",
                f"give {option} a name that ends in {either(self.endings)}",
            )


def check_output_files(ctx: click.Context) -> None:
    given = [(param, value) for param in ctx.command.params for value in _values(ctx, param)]
    for param, value in given:
        # A bare word, such as a device's name, is no file even if a file has that name.
        if not isinstance(param.type, OutputFile) and (isinstance(value, Path) or "." in value):
            for path in _possible_paths(value):
                protect_source(path)
    for param, value in given:
        if isinstance(param.type, OutputFile):
            is_option = isinstance(param, click.Option)
            param.type.check(value, param.opts[-1] if is_option else param.human_readable_name)


def _values(ctx: click.Context, param: click.Parameter) -> list[str | Path]:
    value = ctx.params.get(param.name or "")
    return [
        v for v in (value if isinstance(value, tuple) else [value]) if isinstance(v, str | Path)
    ]


def _possible_paths(value: str | Path) -> Iterator[str | Path]:
    """Yields each path that NAME=FILE could mean, as a name may itself contain `=`."""
    yield value
    while isinstance(value, str) and (value := value.partition("=")[2]):
        yield value

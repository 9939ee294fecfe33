"""The table of model formats.

Each is a module with `read(content, options)` and, if it can be written, `write(model, file)`.
"""

import mmap
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, BinaryIO, NamedTuple
from weakref import WeakKeyDictionary

from nncli.container.state import changed_alike, resized_alike
from nncli.convert import memory
from nncli.convert.options import ImportOptions
from nncli.errors import (
    BadData,
    NnapiWarning,
    Problem,
    ProblemsFound,
    either,
    needs_extra,
    suggest,
    warn,
)
from nncli.files import PathLike, file_identity, map_file, read_file, reading, write_atomically
from nncli.model import ExtensionCode, Model
from nncli.rewrite.resizing import at_default_size

if TYPE_CHECKING:
    from onnx import ModelProto


class Format(NamedTuple):
    reader: str
    writer: str | None
    extra: str = "all"
    opens: Callable[[Path], memoryview | Path] = read_file  # gives what the reader takes


FORMATS = {
    ".nnm": Format("nnm", "nnm"),
    ".json": Format("json_form", "json_form", opens=map_file),
    ".tflite": Format("tflite.importer.reader", "tflite.exporter.writer", "litert"),
    ".onnx": Format("onnx.reader", None, "onnx", opens=Path),  # its data may be in other files
}


class _Trial(NamedTuple):
    """A TFLite file that `as_written` made, which saving the same model need not make again."""

    content: memoryview
    warnings: list[str]
    read_back: Model

    def repeat(self, _: Model, file: BinaryIO) -> None:
        file.write(self.content)
        for message in self.warnings:
            warn(message)


_WRITTEN: WeakKeyDictionary[Model, _Trial] = WeakKeyDictionary()


def load(
    path: "PathLike | bytes | bytearray | memoryview | ModelProto",
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    expose_state: bool = False,
    strict: bool = False,
    signature: str | None = None,
    relaxed: bool = False,
    one_size: bool = False,
    dynamic_range: bool = False,
) -> Model:
    """Reads a model from a file, from a file's bytes, or from an ONNX ModelProto.

    With `strict`, one that has extension operations is refused.
    """
    options = ImportOptions(
        input_shapes={name: tuple(shape) for name, shape in (input_shapes or {}).items()},
        expose_state=expose_state,
        signature=signature,
        one_size=one_size,
        relaxed=relaxed,
        strict=strict,
        dynamic_range=dynamic_range,
    )
    if isinstance(path, str | os.PathLike):
        with reading(path):
            reader = _module(ending := _ending(path), "reader")
            return with_options(reader.read(FORMATS[ending].opens(Path(path)), options), options)
    content = memory.content_of(path)
    reader = _module(memory.ending_of(content), "reader")
    return with_options(reader.read(content, options), options)


def with_options(model: Model, options: ImportOptions) -> Model:
    """Applies the options that mean the same for every format."""
    if options.signature is not None:
        model = changed_alike(model, partial(_named_by_signature, signature=options.signature))
    if options.relaxed:
        model = replace(model, relaxed=True)
    if options.input_shapes:
        model = _with_shapes(model, options.input_shapes)
    if options.dynamic_range:
        from nncli.rewrite.dynamic_range import with_quantized_inputs  # it loads declarations

        model = changed_alike(model, with_quantized_inputs)
    if options.strict and extension_operations(model):
        model = changed_alike(model, at_default_size)
        if problems := extension_operations(model):
            raise ProblemsFound("NNAPI cannot express these operations", problems=problems)
    return model


def save(model: Model, path: PathLike) -> None:
    """Writes a model, and warns of what the conversion drops or makes inexact.

    An existing file is replaced only once the new one is complete.
    """
    with reading(path):
        write = _module(_ending(path), "writer").write
    trial = _WRITTEN.get(model) if _ending(path) == ".tflite" else None
    with write_atomically(path) as file:
        (trial.repeat if trial else write)(model, file)
    for loss in model.source.losses:
        warn(loss)


def stored_bytes(path: PathLike) -> int:
    """The size of a model on the disk: its file, and those that hold its external data."""
    paths = [Path(path)]
    with reading(path):
        if _ending(path) == ".onnx":
            paths += _module(".onnx", "reader").data_files(paths[0])
        return sum({file_identity(each): each.stat().st_size for each in paths}.values())


def as_written(model: Model, ending: str) -> Model:
    """The model as a later command would read it from a file with this ending.

    TFLite lacks some of NNAPI's forms, so writing it can add operations and raise the level.
    """
    if ending.lower() != ".tflite":
        return model
    if model not in _WRITTEN:
        from tempfile import TemporaryFile

        with TemporaryFile() as file, warnings.catch_warnings(record=True) as issued:
            warnings.simplefilter("always", NnapiWarning)
            _module(".tflite", "writer").write(model, file)
            messages = [str(each.message) for each in issued if each.category is NnapiWarning]
            file.flush()
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            read_back = _module(".tflite", "reader").read(content, ImportOptions())
        _WRITTEN[model] = _Trial(content, messages, read_back)
    return _WRITTEN[model].read_back


def extension_operations(model: Model) -> list[Problem]:
    """Each operation that is not standard NNAPI, with the importer's reason."""
    return [
        model.problem_at(
            graph, index, "standard_operation", operation.reason or "it is an extension operation"
        )
        for graph in model.graphs
        for index, operation in enumerate(graph.operations)
        if isinstance(operation.type, ExtensionCode)
    ]


def _ending(path: PathLike) -> str:
    return Path(path).suffix.lower()


def _module(ending: str, role: str) -> ModuleType:
    able = {known: format for known, format in FORMATS.items() if getattr(format, role)}
    if ending not in able:
        verb = "read" if role == "reader" else "write"
        raise BadData(f"to {verb} a model, the name must end in {either(able)}")
    with needs_extra(able[ending].extra, f"a {ending} file"):
        return import_module(f"nncli.convert.{getattr(able[ending], role)}")


def _named_by_signature(model: Model, signature: str) -> Model:
    """Swaps the name and the alias of each input and output, unless that was done before."""
    source, main = model.source, model.main
    if not source.signature or signature != source.signature:
        fix = f'it has only "{source.signature}"' if source.signature else "leave out --signature"
        raise BadData(f'the model has no signature "{signature}"', fix)
    if source.named_by_signature:
        return model
    edges = {*main.inputs, *main.outputs}
    operands = tuple(
        replace(o, name=o.alias, alias=o.name) if index in edges and o.alias else o
        for index, o in enumerate(main.operands)
    )
    source = replace(source, named_by_signature=True)
    return replace(model, main=replace(main, operands=operands), source=source)


def _with_shapes(model: Model, shapes: Mapping[str, tuple[int, ...]]) -> Model:
    aliases = model.main.input_aliases
    for name in shapes.keys() - aliases.keys():
        raise BadData(f'the model has no input "{name}"', suggest(name, aliases))
    by_name = {aliases[name]: shape for name, shape in shapes.items()}
    return resized_alike(model, [by_name.get(name) for name in model.main.input_names])

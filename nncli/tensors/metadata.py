"""What a model's metadata says about its inputs and outputs.

TFLite's metadata is a FlatBuffer in the `ModelMetadata` schema of TensorFlow Lite Support. The few
fields needed are read here by their numbers, so that a .nnm file needs no optional package.
"""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from nncli.decoding import decode
from nncli.errors import warn
from nncli.model import Attachment, Model
from nncli.rewrite.yolo_options import OUTPUTS
from nncli.tensors.described import SSD_BOXES, BoxFormat, TensorMetadata
from nncli.tensors.text import split_lines
from nncli.tensors.yolo import Export, read_decoding, read_export

_ENTRY = "TFLITE_METADATA"
_BOX_CONTENT, _AUDIO_CONTENT = 3, 4  # members of the union ContentProperties
_NORMALIZATION, _THRESHOLD = 1, 3  # members of the union ProcessUnitOptions
_LABEL_FILES = (2, 3)  # labels of an axis, and labels of values
_MOST_ITEMS = 1000  # in a vector


class Metadata(NamedTuple):
    """By the names of the model's inputs and outputs."""

    inputs: Mapping[str, TensorMetadata] = {}
    outputs: Mapping[str, TensorMetadata] = {}
    task: str = ""  # as Ultralytics names it
    classes: int | None = None  # how many Ultralytics names


def read_metadata(model: Model) -> Metadata:
    """Reads the model's metadata. The result is empty if there is none, or if it cannot be used."""
    found = _tflite_metadata(model)
    if export := read_export(model):
        found = _with_export(found, model, export)
    if decoding := read_decoding(model):
        described = (
            TensorMetadata("location", boxes=SSD_BOXES),
            TensorMetadata("category", labels=decoding.labels),
            TensorMetadata("score", min_score=decoding.min_score),
            TensorMetadata("number of detections"),
        )
        found = found._replace(outputs=dict(zip(OUTPUTS, described, strict=True)))
    return found


def letterboxed(inputs: Mapping[str, TensorMetadata], model: Model) -> Mapping[str, TensorMetadata]:
    return {n: inputs.get(n, TensorMetadata())._replace(is_letterboxed=True) for n in model.inputs}


def _with_export(found: Metadata, model: Model, export: Export) -> Metadata:
    inputs = letterboxed(found.inputs, model) if export.is_letterboxed else found.inputs
    outputs = dict(found.outputs)
    for name, operand in model.outputs.items():
        if len(operand.shape or ()) <= 3:  # a map of features, or of masks, has no classes
            outputs[name] = outputs.get(name, TensorMetadata())._replace(labels=export.labels)
    return Metadata(inputs, outputs, export.task, len(export.labels) or None)


def _tflite_metadata(model: Model) -> Metadata:
    content = model.metadata_entry(_ENTRY)
    if content is None or not model.source.interface:  # it may be about another signature
        return Metadata()
    files = {file.name: file.content for file in model.source.files}
    try:
        subgraph = next(_Table(content, 0).tables(3), None)
        if subgraph is None:
            return Metadata()
        inputs, outputs = ([_tensor(each, files) for each in subgraph.tables(n)] for n in (2, 3))
    except (struct.error, ValueError):
        warn("the model's TFLite metadata is damaged, and is ignored")
        return Metadata()
    main = model.main
    if len(inputs) > len(main.inputs) or len(outputs) > len(main.outputs):
        return Metadata()  # it describes the model as it was before a cut
    return Metadata(
        dict(zip(main.input_names, inputs, strict=False)),  # exposed state comes last, undescribed
        dict(zip(main.output_names, outputs, strict=False)),
    )


def without_normalization(model: Model, position: int) -> Model:
    """The model, whose metadata now asks for mean 0 and std 1 for the input at this position."""
    if not read_metadata(model).inputs.get(model.main.input_names[position], TensorMetadata()).std:
        return model
    entry = next(each for each in model.source.metadata if each.name == _ENTRY)
    content = bytearray(entry.content)
    tensor = list(next(_Table(entry.content, 0).tables(3)).tables(2))[position]
    for unit in tensor.tables(4):
        if unit.number(0, "B") == _NORMALIZATION and (options := unit.table(1)):
            for field, value in ((0, 0.0), (1, 1.0)):
                start, length = options.vector(field)
                struct.pack_into(f"<{length}f", content, start, *[value] * length)
    changed = Attachment(_ENTRY, bytes(content))
    entries = tuple(changed if each is entry else each for each in model.source.metadata)
    return replace(model, source=replace(model.source, metadata=entries))


def _tensor(table: "_Table", files: Mapping[str, bytes]) -> TensorMetadata:
    found = TensorMetadata(table.text(0))
    if (content := table.table(3)) and (properties := content.table(1)):
        if content.number(0, "B") == _AUDIO_CONTENT:
            found = found._replace(sample_rate=properties.number(0, "I") or None)
        elif content.number(0, "B") == _BOX_CONTENT:
            found = found._replace(boxes=_box_format(properties))
    for unit in table.tables(4):
        if options := unit.table(1):
            if unit.number(0, "B") == _NORMALIZATION:
                found = found._replace(mean=options.numbers(0, "f"), std=options.numbers(1, "f"))
            elif unit.number(0, "B") == _THRESHOLD:
                found = found._replace(min_score=options.number(0, "f"))
    for file in table.tables(6):  # any further label files are translations
        if file.number(2, "B") in _LABEL_FILES and file.text(0) in files:
            labels = split_lines(decode(files[file.text(0)], "replace"))
            return found._replace(labels=tuple(labels))
    return found


def _box_format(properties: "_Table") -> BoxFormat:
    order = properties.numbers(0, "I") or (0, 1, 2, 3)
    if sorted(order) != [0, 1, 2, 3]:
        raise ValueError(order)
    anchor = {2: "upper left", 3: "centre"}.get(properties.number(1, "B"), "corners")
    return BoxFormat(order, anchor, in_pixels=properties.number(2, "B") == 1)


class _Table:
    """The FlatBuffer table that the offset at `position` points to."""

    def __init__(self, data: bytes, position: int) -> None:
        self._data = data
        self._start = position + self._read("I", position)
        self._vtable = self._start - self._read("i", self._start)

    def _read(self, code: str, position: int) -> Any:
        return struct.unpack_from(f"<{code}", self._data, position)[0]

    def _field(self, number: int) -> int | None:
        entry = 4 + 2 * number
        offset = entry < self._read("H", self._vtable) and self._read("H", self._vtable + entry)
        return self._start + offset if offset else None

    def vector(self, number: int) -> tuple[int, int]:
        """The position of its first item, and its length."""
        if (field := self._field(number)) is None:
            return 0, 0
        start = field + self._read("I", field)
        return start + 4, min(self._read("I", start), _MOST_ITEMS)

    def number(self, number: int, code: str) -> Any:
        return 0 if (field := self._field(number)) is None else self._read(code, field)

    def numbers(self, number: int, code: str) -> tuple[Any, ...]:
        start, length = self.vector(number)
        return struct.unpack_from(f"<{length}{code}", self._data, start)

    def text(self, number: int) -> str:
        return bytes(self.numbers(number, "B")).decode(errors="replace")

    def table(self, number: int) -> "_Table | None":
        return None if (field := self._field(number)) is None else _Table(self._data, field)

    def tables(self, number: int) -> Iterator["_Table"]:
        start, length = self.vector(number)
        return (_Table(self._data, start + 4 * item) for item in range(length))

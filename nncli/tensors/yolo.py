"""What Ultralytics' metadata says about a model, and the record of a decoding that was added."""

import json
from typing import Any, NamedTuple

from nncli.decoding import decode
from nncli.errors import BadData, warn
from nncli.json_parsing import parse_json
from nncli.model import Model
from nncli.model.source import ONNX_PROPERTIES
from nncli.rewrite.yolo_options import OUTPUTS
from nncli.tensors.labels import labels_in, python_literal

_FILES = ("metadata.json", "temp_meta.txt", "meta.txt")  # in a .tflite file, the newest first
_RECORD = "nncli.decoding"


class Export(NamedTuple):
    """A model as Ultralytics describes it."""

    task: str  # such as "detect", "pose" or "classify"
    labels: tuple[str, ...]
    is_letterboxed: bool


class Decoding(NamedTuple):
    """That of a model whose outputs are those of `rewrite.yolo`."""

    min_score: float
    labels: tuple[str, ...]


def read_export(model: Model) -> Export | None:
    source = model.source
    texts = [each.content for each in source.metadata if each.name == ONNX_PROPERTIES]
    texts += [each.content for each in source.files if each.name in _FILES]
    fields = next((f for f in map(_fields, texts) if {"names", "stride"} <= f.keys()), None)
    if fields is None:
        return None
    names = fields["names"]
    try:
        labels = labels_in(python_literal(names) if isinstance(names, str) else names)
    except BadData:
        warn("the class names in the model's Ultralytics metadata are damaged, and are ignored")
        labels = []
    # YOLOv5 names no task.
    is_flat = all(len(output.shape or ()) == 2 for output in model.outputs.values())
    task = str(fields.get("task", "classify" if is_flat else "detect"))
    is_detr = "detr" in f"{fields.get('description')} {fields.get('head')}".lower()  # it stretches
    return Export(task, tuple(labels), task != "classify" and not is_detr)


def _fields(content: bytes) -> dict[Any, Any]:
    """A dictionary in Python's notation or in JSON. It is empty for a file that holds neither."""
    try:
        found = python_literal(decode(content, "replace").strip()) or parse_json(content)
    except BadData:
        return {}
    return found if isinstance(found, dict) else {}


def read_decoding(model: Model) -> Decoding | None:
    if model.main.output_names != OUTPUTS:  # it may have been cut since
        return None
    if (content := model.metadata_entry(_RECORD)) is None:
        return None
    match _fields(content):
        case {"min_score": float(min_score), "labels": list(labels)}:
            return Decoding(min_score, tuple(" ".join(str(each).split()) for each in labels))
    raise BadData(f"the model's metadata entry {_RECORD} is damaged")


def with_decoding_record(model: Model, decoding: Decoding) -> Model:
    content = json.dumps(decoding._asdict(), ensure_ascii=False).encode()
    return model.with_metadata_entry(_RECORD, content)

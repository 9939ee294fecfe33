"""Marks that raise the versions of single operators, to keep them from TFLite's NNAPI delegate.

They are an entry of the model's metadata, so every copy and every format keeps them.
"""

import json
from collections.abc import Mapping

from nncli.convert.tflite.exporter.versions import is_released
from nncli.errors import BadData
from nncli.json_parsing import parse_json
from nncli.model import Model

ENTRY = "nncli.operator_versions"

# An operator's least version, by its builtin and the name that its first result has in the file.
Marks = Mapping[tuple[str, str], int]


def marks_of(model: Model) -> Marks:
    try:
        rows = parse_json(model.metadata_entry(ENTRY) or b"[]")
        marks = {(builtin, result): version for builtin, result, version in rows}
        if all(type(n) is int and is_released(builtin, n) for (builtin, _), n in marks.items()):
            return marks
    except (BadData, TypeError, ValueError):
        pass
    raise BadData(f"the model's metadata entry {ENTRY} is damaged")


def with_marks(model: Model, marks: Marks) -> Model:
    """These replace any that the model has."""
    rows = [[builtin, result, version] for (builtin, result), version in marks.items()]
    return model.with_metadata_entry(ENTRY, json.dumps(rows).encode() if rows else None)

"""Class labels, and the classes that score highest."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from nncli.errors import BadData, warn
from nncli.files import PathLike, map_file, reading
from nncli.json_parsing import parse_json
from nncli.model import Array, Operand
from nncli.tensors.formats import ending
from nncli.tensors.table import split_rows
from nncli.tensors.text import decode, require_text_size
from nncli.tensors.values import real_values

BACKGROUND = "background"

_INDEXED = re.compile(r"\{?(\d{1,9})(?:\s*[:,;=|]\s*|[.)]?\s+)(\S.*)")
_HEADING = re.compile(r"(?i)(\W*(label|class|name|category|index|id|display)(e?s)?_?)+\W*")
_COLUMN = re.compile(r"(?i)(\w+[ _])?(label|name)")
_WHOLE = re.compile(r"\d{1,9}(\.0+)?")
_PLACEHOLDERS = (BACKGROUND, "dummy", "unknown")


class ScoredClass(NamedTuple):
    position: int
    label: str  # "" where there is none
    score: float  # the real value


def read_labels(path: PathLike, classes: int) -> list[str]:
    """Exactly one label for each class."""
    with reading(path):
        data = map_file(path)
        rows = _json_rows(data) if ending(path) == ".json" else _text_rows(data, ending(path))
        rows = [" ".join(row.split()) for row in rows]
        indexed = _by_index(rows, classes)
        if indexed is None:
            start = next((n + 1 for n, row in enumerate(rows[:9]) if _HEADING.fullmatch(row)), 0)
            return _aligned(rows if len(rows) == classes else rows[start:], classes)
        first, last = min(indexed), max(indexed)
        if first <= 1 and last - first + 1 == len(indexed) and (first, last) != (1, classes - 1):
            return _aligned([indexed[index] for index in sorted(indexed)], classes)
        if last >= classes:
            raise BadData(f"it has a label for class {last}, but the output has {classes} classes")
        return [indexed.get(index, "") for index in range(classes)]


def _text_rows(data: memoryview, ending: str) -> list[str]:
    text = decode(data)
    if ending in (".csv", ".tsv"):
        return _table_rows([row.cells for row in split_rows(text, "\t;,")[0]])
    lines = (line.strip() for line in re.split(r"[\r\n]+", text))
    return [line for line in lines if line and not line.startswith("# ")]


def _table_rows(table: list[list[str]]) -> list[str]:
    """Each row as a line of a plain file: any index first, then the column headed as the label."""
    headed = (n for cells in table[:-1][:9] for n, c in enumerate(cells) if _COLUMN.fullmatch(c))
    column = next(headed, None)
    rows = []
    for cells in table:
        numbered = (n for n, cell in enumerate(cells) if _WHOLE.fullmatch(cell))
        index = next(numbered, None) if len(cells) > 1 else None
        others = {n: cell for n, cell in enumerate(cells) if cell and n != index}
        label = others[column] if column in others else ", ".join(others.values())
        rows.append(label if index is None else f"{cells[index].partition('.')[0]}: {label}")
    return rows


def _json_rows(data: memoryview) -> list[str]:
    require_text_size(data)
    content = parse_json(data)
    if isinstance(content, list):
        return [_json_label(item) for item in content]
    if isinstance(content, dict) and all(type(value) is int for value in content.values()):
        return [f"{index}: {label}" for label, index in content.items()]
    if isinstance(content, dict) and all(key.isdecimal() for key in content):
        return [f"{index}: {_json_label(item)}" for index, item in content.items()]
    raise BadData("labels in JSON must be an array, or an object that pairs them with indexes")


def _json_label(item: Any) -> str:
    label = item[-1] if isinstance(item, list) and item else item  # Keras pairs an id with a name
    if not isinstance(label, str | int):
        raise BadData("each label must be a string")
    return str(label)


def _by_index(rows: list[str], classes: int) -> dict[int, str] | None:
    """The labels of a file in which every row, below any headings, begins with an index."""
    matches = list(takewhile(bool, map(_INDEXED.fullmatch, reversed(rows))))
    first = min((int(match[1]) for match in matches if match), default=None)
    if first is None or (len(rows) == classes and (first > 1 or len(matches) < classes)):
        return None  # labels such as "10 km"
    if len(matches) < len(rows) and first > 0 and len(matches) != classes:
        return None  # what looks like a heading may be the row for class 0
    indexed: dict[int, str] = {}
    for match in filter(None, matches):
        if int(match[1]) in indexed:
            raise BadData(f"class {match[1]} has two labels")
        indexed[int(match[1])] = match[2].rstrip(",}").strip("\"'")
    return indexed


def _aligned(labels: list[str], classes: int) -> list[str]:
    """Many classifiers put a background class first, and many label files leave it out."""
    if len(labels) == classes:
        return labels
    has_background = bool(labels) and labels[0].strip("_").lower() in _PLACEHOLDERS
    counts = f"{len(labels):,} labels for {classes:,} classes"
    if len(labels) == classes - 1 and labels and not has_background:
        warn(f"there are {counts}, so class 0 is taken as {BACKGROUND}")
        return [BACKGROUND, *labels]
    if len(labels) == classes + 1 and has_background:
        return labels[1:]
    raise BadData(f"it has {counts}", "give one label a line")


def class_count(output: Array) -> int:
    """The extent of the last axis that is longer than 1, which is where classes lie."""
    return next((extent for extent in reversed(output.shape) if extent > 1), 1)


def top_classes(
    output: Array, operand: Operand, labels: Sequence[str] = (), count: int = 5
) -> list[list[ScoredClass]]:
    """The best classes of each item in the batch. Ties go to the lower index, and NaN last."""
    scores = real_values(output, operand).astype(np.float64).reshape(-1, class_count(output))
    best = np.argsort(-scores, kind="stable")[:, :count].tolist()
    return [
        [ScoredClass(n, labels[n] if labels else "", float(row[n])) for n in positions]
        for row, positions in zip(scores, best, strict=True)
    ]

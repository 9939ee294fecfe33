"""Label files. A form that could give a class two different names is refused."""

import ast
import re
import warnings
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from nncli.decoding import decode
from nncli.errors import BadData
from nncli.files import PathLike, map_file, reading
from nncli.json_parsing import parse_json
from nncli.tensors.formats import ending
from nncli.tensors.table import split_rows
from nncli.tensors.text import require_text_size, split_lines

HEADING_ROWS = 9  # how far down a table's heading is looked for
LITERAL_CHARACTERS = 2**20  # Python's parser needs hundreds of bytes for each one
Labels = list[str] | dict[int, str]  # in class order, or by index

# Punctuation, a tab or two spaces mark a number as an index. One space does not: "3 wheeler".
# Nor does the colon of a ratio.
_MARK = r"(?:(?P<mark> ?[,;=|]| ?:(?!(?<=\d:)\d+$)| ->? |[.)\]] |\t|  )\s*| )"
_PLAIN = re.compile(r"(?P<index>\d{1,9}): (?P<label>.+)")  # "0: cat", which has one reading
_INDEX_FIRST = re.compile(rf"\[?(?P<index>\d{{1,9}}){_MARK}(?P<label>.+)")
_INDEX_LAST = re.compile(rf"(?P<label>.{{,999}}?\S){_MARK}(?P<index>\d{{1,9}})")
_NUMBER = re.compile(r"(?<![^\W_])\d{1,9}(?![^\W_])")  # not one within a word, as in "n0144"
_IN_NUMBER = re.compile(r"(?<=\d)[,:]\d+\b")  # as in "3,5 mm" and "2:30 pm"
_RANGE = re.compile(r"\b(\d{1,9}) - (\d{1,9})")  # as in "1 - 2 days"
_HEADING = re.compile(r"(?i)(?:\W*+(?:label|class|name|category|index|id)(?:e?s)?_?)++\W*")
_LABEL_COLUMN = re.compile(r"(?i).{,40}(label|name)|class|category")
_INDEX_COLUMN = re.compile(r"(?i)((class|label|category).?)?(index|idx|id)|class|label|target")
_WHOLE = re.compile(r"\d{1,9}(\.0+)?")
_LIST_KEYS = ("id2label", "label2id", "labels", "names", "classes", "categories")
_BACKGROUNDS = ("background", "dummy", "unknown", "???")
_INDEX_IT = 'begin each line with its class\'s index and a colon, as in "0: cat"'
_HEAD = 'keep two columns, headed "index" and "name"'


class LabelFile(NamedTuple):
    """It is parsed only once the number of classes is known, since that settles how to read it."""

    name: str
    content: bytes

    @classmethod
    def read(cls, path: PathLike) -> "LabelFile":
        with reading(path):
            data = map_file(path)
            require_text_size(data)
            return cls(str(path), bytes(data))

    def for_classes(self, classes: int | None) -> list[str]:
        """Exactly one label for each class, or all that the file has if the count is not known."""
        with reading(self.name):
            labels = _one_for_each_class(self._parse(classes), classes)
            return [" ".join(label.split()) for label in labels]

    def _parse(self, classes: int | None) -> Labels:
        if ending(self.name) == ".json":
            return _from_data(parse_json(self.content))
        if ending(self.name) in (".yaml", ".yml", ".pbtxt", ".xml"):
            raise BadData(f"labels are not read from {ending(self.name)} files", _INDEX_IT)
        text = decode(self.content)
        if ending(self.name) in (".csv", ".tsv"):
            return _from_table(text, classes)
        if literal := python_literal(text.strip()):
            return _from_data(literal)
        return _from_lines([each for each in split_lines(text) if each[:2] != "# "], classes)


def read_labels(path: PathLike, classes: int) -> list[str]:
    return LabelFile.read(path).for_classes(classes)


def labels_in(content: Any) -> list[str]:
    """The labels that a list, or a dictionary by index, holds."""
    return [" ".join(label.split()) for label in _one_for_each_class(_from_data(content), None)]


def _one_for_each_class(labels: Labels, classes: int | None) -> list[str]:
    if isinstance(labels, dict):
        first, last = min(labels), max(labels)
        classes = classes or min(last + 1, 1000 * len(labels))  # a stray index must not fill memory
        if last < classes:
            return [labels.get(index, "") for index in range(classes)]
        if last > classes or first > 1 or len(labels) != last - first + 1:
            raise BadData(f"it has a label for class {last}, but the output has {classes} classes")
        labels = [labels[index] for index in sorted(labels)]  # they count from 1
    if classes is None or len(labels) == classes:
        return labels
    has_background = bool(labels) and labels[0].strip("_").lower() in _BACKGROUNDS
    if has_background and len(labels) == classes + 1:
        return labels[1:]
    if not has_background and (len(labels), classes) == (1000, 1001):
        return ["background", *labels]  # as in TensorFlow's ImageNet models
    raise BadData(
        f"it has {len(labels):,} label{'s' * (len(labels) != 1)} for {classes:,} classes",
        "give one label a line, with a line for any background class",
    )


def _indexed(pairs: Iterable[tuple[int, str]]) -> dict[int, str]:
    labels: dict[int, str] = {}
    for index, label in pairs:
        if index < 0:
            raise BadData(f"it has a label for class {index}, but indexes begin at 0")
        if index in labels:
            raise BadData(f"class {index} has two labels")
        labels[index] = label
    return labels


def _from_lines(lines: list[str], classes: int | None) -> Labels:
    rows = [line for line in lines if line]
    start = int(bool(rows and _HEADING.fullmatch(rows[0])))
    for pattern in (_PLAIN, _INDEX_FIRST, _INDEX_LAST):
        matches = list(filter(None, map(pattern.fullmatch, rows[start:])))
        if not matches or len(matches) < len(rows) - start:
            continue
        if pattern is not _PLAIN:
            if not _are_indexes(matches, classes):
                continue
            if all(map(_has_second_index, matches)):
                raise BadData("each line has a number at both ends", "keep only the index")
        return _indexed((int(match["index"]), match["label"]) for match in matches)
    readings = {tuple(each) for each in (rows, rows[start:], lines[start:])}
    fitting = [list(each) for each in readings if classes in (None, len(each))] or [rows]
    if len(fitting) > 1:
        doubt = f'"{rows[0]:.80}" could be a heading' if start else "a blank line could be a gap"
        raise BadData(f"{doubt} or a class", _INDEX_IT)
    stray = _stray_index(fitting[0], classes)
    if stray and not _are_quantities([row for row in rows if _NUMBER.search(row)]):
        raise _doubtful_number(stray)
    return fitting[0]


def _has_second_index(match: re.Match[str]) -> bool:
    second = _INDEX_LAST.fullmatch(match["label"])
    return bool(second and second["mark"])


def _are_ranges(rows: Sequence[str]) -> bool:
    """Ranges rise and do not overlap, unlike "0 - 20 km/h" and "1 - 30 km/h"."""
    found = map(_RANGE.search, rows)
    spans = sorted((int(each[1]), int(each[2])) for each in found if each)
    are_apart = all(high <= low for (_, high), (low, _) in pairwise(spans))
    return len(spans) == len(rows) and are_apart and all(low < high for low, high in spans)


def _are_indexes(matches: Sequence[re.Match[str]], classes: int | None) -> bool:
    """Whether the number on each line can only be an index, and not part of the label."""
    numbers, rows = [int(match["index"]) for match in matches], [match.string for match in matches]
    names = {match["label"].casefold().removesuffix("s") for match in matches}
    is_dashed = all(match["mark"] == " - " for match in matches)
    if (is_dashed and _are_ranges(rows)) or len(names) == 1 < len(rows):  # as in "Grade: 1"
        return False
    differ = len(names) == len(rows)
    counts = differ and sorted(numbers) == [n + (0 not in numbers) for n in range(len(rows))]
    marks = [_IN_NUMBER.match(m.string, m.start("mark")) for m in matches if m["mark"]]
    if marks and (all(marks) or len(marks) == len(rows)):
        return not all(marks) or (counts and all(row[-1].isdigit() for row in rows))
    if (_are_quantities(rows) and not counts) or numbers != sorted(numbers):
        return False
    if classes is None and numbers[0] > 0:
        raise _doubtful_number(rows[0])
    return len(numbers) != classes or (numbers[0] == 0 and numbers[-1] < len(numbers))


def _are_quantities(rows: Sequence[str]) -> bool:
    """Whether only their numbers tell the labels apart, as in "1 star" and "2 stars"."""
    return len({_NUMBER.sub("", row).casefold().removesuffix("s") for row in rows}) == 1 < len(rows)


def _stray_index(rows: Sequence[str], classes: int | None) -> str | None:
    """A numbered row, if most rows have numbers that as indexes would give another order."""
    numbers = [[n for n in map(int, _NUMBER.findall(row)) if n <= len(rows)] for row in rows]
    for end in (0, -1):
        places = {found[end]: position for position, found in enumerate(numbers) if found}
        offsets = {number - position for number, position in places.items()}
        if len(places) > max(len(rows) / 2, 1) and offsets not in ({0}, {1 if classes else 0}):
            return rows[min(places.values())]
    return None


def _doubtful_number(row: str) -> BadData:
    return BadData(f'in "{row:.80}", the number could be the index or part of the label', _INDEX_IT)


def _from_table(text: str, classes: int | None) -> Labels:
    table = [cells for _, cells in split_rows(text, "\t;,")[0]]
    width = max(map(len, table), default=0)
    if width <= 1:
        return _from_lines([s.strip('"').replace('""', '"') for s in split_lines(text)], classes)
    tops = (n for n, row in enumerate(table[:-1][:HEADING_ROWS], 1) if _is_heading(row, width))
    start = next(tops, 0)
    table = [[*row, *[""] * (width - len(row))] for row in table]
    headings = table[start - 1] if start else [""] * width
    columns = list(zip(headings, zip(*table[start:], strict=True), strict=True))
    texts = [each for each in columns if not all(map(_WHOLE.fullmatch, each[1]))]
    texts = texts or [each for each in columns if _LABEL_COLUMN.fullmatch(each[0])]
    numbers = [each for each in columns if each not in texts]
    labels = [cells for title, cells in texts if len(texts) == 1 or _LABEL_COLUMN.fullmatch(title)]
    indexes = {cells for title, cells in numbers if not start or _INDEX_COLUMN.fullmatch(title)}
    if len(labels) != 1 or len(indexes) > 1:
        unclear = "indexes" if len(labels) == 1 else "labels"
        raise BadData(f"its column of {unclear} is unclear", _HEAD)
    if indexes:
        return _indexed(zip((int(float(n)) for n in indexes.pop()), labels[0], strict=True))
    for title, cells in columns:
        if cells is not labels[0] and _stray_index(cells, classes):
            raise BadData(f'its column "{title:.40}" may or may not be the index', _HEAD)
    return list(labels[0])


def _is_heading(row: list[str], width: int) -> bool:
    names = (_LABEL_COLUMN.fullmatch(cell) or _INDEX_COLUMN.fullmatch(cell) for cell in row)
    is_text = not any(map(_WHOLE.fullmatch, row))
    return len(row) == width and (not row[0] or (is_text and any(names)))  # pandas leaves a corner


def python_literal(text: str) -> list[Any] | dict[Any, Any] | None:
    """Reads a list or a dictionary that was saved with `print` or `json.dump`, if it is one."""
    if text[:1] + text[-1:] not in ("[]", "{}") or len(text) > LITERAL_CHARACTERS:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # of unknown escapes
            content = ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None
    return content if isinstance(content, list | dict) else None


def _from_data(content: Any) -> Labels:
    if isinstance(content, dict):  # such as Hugging Face's config.json, or COCO's annotations
        nested = (content.get(key) for key in _LIST_KEYS)
        content = next((each for each in nested if isinstance(each, dict | list)), content)
    if not (content and isinstance(content, dict | list)):
        raise BadData("labels in JSON must be an array, or an object that pairs them with indexes")
    if isinstance(content, list) and all(isinstance(item, str | int) for item in content):
        return list(map(str, content))
    return _indexed(map(_pair, content.items() if isinstance(content, dict) else content))


def _pair(item: Any) -> tuple[int, str]:
    match item:
        case (
            [str(label), int(index)]
            | [int(index), str(label)]
            | {"id": int(index), "name": str(label)}
            | {"id": int(index), "label": str(label)}
        ):
            return index, label
        # Keras gives ImageNet's own id before each name.
        case (str(key), str(label) | [_, str(label)]) if key.isdecimal() and len(key) < 10:
            return int(key), label
    raise BadData("each label must be a string, alone or paired with its index")

"""Label files. An ambiguous one is refused if its readings would give a class different names."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from nncli.errors import BadData, warn
from nncli.files import PathLike, map_file, reading
from nncli.json_parsing import parse_json
from nncli.tensors.formats import ending
from nncli.tensors.table import TextRow, split_rows
from nncli.tensors.text import decode, require_text_size

BACKGROUND = "background"
HEADING_ROWS = 9  # how far down a heading is looked for
LITERAL_CHARACTERS = 2**20  # Python's parser needs hundreds of bytes for each one

# A file gives its labels either in class order, where "" is a class without a name, or by index.
Labels = list[str] | dict[int, str]

_INDEX_FIRST = re.compile(
    r"[{\[]?(?P<index>\d{1,9})(?P<mark>\s*[:,;=|]\s*| ->? |[.)\]]?\s+)(?P<label>\S.*)"
)
_INDEX_LAST = re.compile(r"(?P<label>.*?\S)(?P<mark> ?[:,;=|] ?| ->? | )(?P<index>\d{1,9})")
_NUMBER = re.compile(r"(?<![^\W_])\d{1,9}(?![^\W_])")  # not one within a word, as in "n0144"
_HEADING = re.compile(r"(?i)(?:\W*+(?:label|class|name|category|index|id|display)(?:e?s)?_?)++\W*")
_LABEL_COLUMN = re.compile(r"(?i)(\w+[ _])?(label|name)")
_INDEX_COLUMN = re.compile(r"(?i)(\w+[ _])?(index|idx|id|class|label|target)|(class|label)id")
_WHOLE = re.compile(r"\d{1,9}(\.0+)?")
_LIST_KEYS = ("id2label", "label2id", "labels", "names", "classes", "categories")
_PLACEHOLDERS = (BACKGROUND, "dummy", "unknown", "???")
_UNUSED = (*_PLACEHOLDERS, "n/a", "unused")
_GIVE_INDEXES = 'begin each line with its index alone, as in "0: cat"'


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
            return _one_for_each_class(self._parse(classes), classes)

    def _parse(self, classes: int | None) -> Labels:
        if ending(self.name) == ".json":
            return _from_data(parse_json(self.content))
        text = decode(self.content)
        if ending(self.name) in (".csv", ".tsv"):
            return _from_table(split_rows(text, "\t;,")[0], classes)
        if literal := _python_literal(text.strip()):
            return _from_data(literal)
        lines = re.split(r"\r*\n|\r", text)
        return _from_lines([each for each in lines if not each.startswith("# ")], classes)


def read_labels(path: PathLike, classes: int) -> list[str]:
    return LabelFile.read(path).for_classes(classes)


def _one_for_each_class(labels: Labels, classes: int | None) -> list[str]:
    if isinstance(labels, list):
        return labels if classes is None else _aligned(labels, classes)
    first, last = min(labels), max(labels)
    if classes is None:
        classes = min(last + 1, 1000 * len(labels))  # a stray index must not fill the memory
    if last == classes and first <= 1 and len(labels) == last - first + 1:
        # They count from 1, perhaps after a background class that the model lacks.
        return _aligned([labels[index] for index in sorted(labels)], classes)
    if last >= classes:
        raise BadData(f"it has a label for class {last}, but the output has {classes} classes")
    return [labels.get(index, "") for index in range(classes)]


def _aligned(labels: list[str], classes: int) -> list[str]:
    """Matches the labels to the classes, if only one of the two has a background class first."""
    if len(labels) == classes:
        return labels
    has_background = bool(labels) and labels[0].strip("_").lower() in _PLACEHOLDERS
    counts = f"{len(labels):,} label{'s' * (len(labels) != 1)} for {classes:,} classes"
    if len(labels) == classes - 1 and labels and not has_background:
        warn(f"the file has {counts}, so class 0 is taken as {BACKGROUND}")
        return [BACKGROUND, *labels]
    if len(labels) == classes + 1 and has_background:
        return labels[1:]
    raise BadData(f"it has {counts}", "give one label a line")


def _indexed(pairs: Iterable[tuple[int, str]]) -> dict[int, str]:
    labels: dict[int, str] = {}
    for index, label in pairs:
        if index < 0:
            raise BadData(f"it has a label for class {index}, but indexes begin at 0")
        if index in labels:
            raise BadData(f"class {index} has two labels")
        labels[index] = label
    return labels


def _tidy(label: str) -> str:
    return " ".join(label.split())


def _could_be_indexes(numbers: Sequence[int], classes: int | None) -> bool:
    return len(set(numbers)) == len(numbers) and max(numbers) <= (classes or len(numbers))


def _count_off(numbers: list[int]) -> bool:
    return any(numbers == list(range(first, first + len(numbers))) for first in (0, 1))


def _from_lines(lines: list[str], classes: int | None) -> Labels:
    lines = [_tidy(line.replace("\t", ": ") if _is_tabbed(line) else line) for line in lines]
    while lines and not lines[-1]:
        lines.pop()
    headings = (n for n, line in enumerate(lines[:HEADING_ROWS]) if _HEADING.fullmatch(line))
    below = lines[next(headings, -1) + 1 :]
    if len(below) == classes or sum(map(bool, lines)) != classes:  # else a class is called "name"
        lines = below
    rows = [line for line in lines if line]
    if indexed := _by_first_number(rows, classes) or _by_last_number(rows, classes):
        return indexed
    _refuse_stray_indexes(rows)
    if len(rows) in (classes, len(lines)):
        return rows
    blank = lines.index("")
    if classes is None or classes == len(lines):
        warn(f"a blank line in the labels is taken as class {blank}, which has no name")
        return lines
    if len(rows) == classes - 1:
        raise BadData(
            f"it has {len(rows):,} labels for {classes:,} classes, and any of its blank lines "
            "could be the missing one",
            _GIVE_INDEXES,
        )
    return rows


def _refuse_stray_indexes(rows: Sequence[str]) -> None:
    """Raises if rows that are about to be read in order seem to be numbered in another order."""
    numbered = [
        (position, row, numbers)
        for position, row in enumerate(rows)
        if (numbers := [int(n) for n in _NUMBER.findall(row[:999]) if int(n) <= len(rows)])
    ]
    if _mostly_repeat(_NUMBER.sub("", row) for _, row, _ in numbered):
        return  # the numbers are what tells the labels apart
    for end in (0, -1):
        indexes = {numbers[end]: position for position, _, numbers in numbered}
        offsets = {index - position for index, position in indexes.items()}
        if len(indexes) > max(len(rows) / 2, 2) and len(offsets) > 1:
            raise BadData(
                f'most lines have a number, as in "{numbered[0][1]:.80}", that could be an index '
                "or part of the label, and the numbers are not in order",
                _GIVE_INDEXES,
            )


def _is_tabbed(line: str) -> bool:
    """Whether a tab separates each index from its label."""
    return bool(re.fullmatch(r"\d+\t[^\t]+|[^\t]+\t\d+", line))


def _are_quantities(matches: Sequence[re.Match[str]]) -> bool:
    """Whether the numbers belong to the labels, as in "1 star" and "2 stars"."""
    is_unmarked = all(match["mark"] == " " for match in matches)
    return is_unmarked and _mostly_repeat(match["label"] for match in matches)


def _mostly_repeat(labels: Iterable[str]) -> bool:
    words = Counter(label.casefold().removesuffix("s") for label in labels)
    repeats = sum(count for word, count in words.items() if count > 1 and word not in _UNUSED)
    return repeats > words.total() / 2


def _by_first_number(rows: list[str], classes: int | None) -> dict[int, str] | None:
    """The labels of a file in which every row, below any headings, begins with an index."""
    matches: list[re.Match[str]] = []
    for row in reversed(rows):
        if not (match := _INDEX_FIRST.fullmatch(row)):
            break
        matches.append(match)
    if not matches or _are_quantities(matches):
        return None
    first = min(int(match["index"]) for match in matches)
    if len(rows) == classes and (first > 1 or len(matches) < len(rows)):
        return None  # labels such as "3 wheeler"
    if len(matches) < len(rows) and first > 0 and len(matches) != classes:
        return None  # what looks like a heading may be the row for class 0
    labels = _indexed((int(m["index"]), m["label"].rstrip(",}").strip("\"'")) for m in matches)
    if other := _by_last_number(list(labels.values()), classes, marked=True):
        if list(other) != list(labels):
            raise BadData(
                "each line has a number at both ends, and either could be the index", _GIVE_INDEXES
            )
        return other
    return labels


def _by_last_number(
    rows: list[str], classes: int | None, marked: bool = False
) -> dict[int, str] | None:
    """The labels of a file in which every row ends with an index, after punctuation if `marked`."""
    start = int(len(rows) > 2 and len(rows) != classes and not rows[0][-1].isdecimal())  # a heading
    matches = [match for row in rows[start:] if (match := _INDEX_LAST.fullmatch(row[:999]))]
    if not matches or len(matches) < len(rows) - start or _are_quantities(matches):
        return None
    numbers = [int(match["index"]) for match in matches]
    if not _could_be_indexes(numbers, classes):
        return None
    if any(match["mark"] == " " for match in matches):
        if marked or (_count_off(numbers) and len(rows) == classes):
            return None  # the order is right either way, and the number may be part of the name
        if min(numbers) > 0:
            raise BadData(
                f'in "{rows[-1]:.80}", the number could be the index or part of the label',
                _GIVE_INDEXES,
            )
    return {n: match["label"].strip("\"'") for n, match in zip(numbers, matches, strict=True)}


def _from_table(rows: list[TextRow], classes: int | None) -> Labels:
    width = max((len(row.cells) for row in rows), default=0)
    if width <= 1:
        return _from_lines(_with_blank_lines(rows), classes)
    table = [[*map(_tidy, cells), *[""] * (width - len(cells))] for _, cells in rows]
    start = _first_data_row(table, classes)
    headings = table[start - 1] if start else [""] * width
    columns = list(zip(*table[start:], strict=True))
    numbers = {
        position: [int(cell.partition(".")[0]) for cell in cells]
        for position, cells in enumerate(columns)
        if all(map(_WHOLE.fullmatch, cells))
    }

    texts = [position for position in range(width) if position not in numbers]
    headed = [n for n in texts or range(width) if _LABEL_COLUMN.fullmatch(headings[n])]
    headed.sort(key=lambda n: -len(set(columns[n])))  # "name" tells more than "parent_name"
    chosen = headed[:1] or texts or [width - 1]
    labels = [", ".join(filter(None, (row[n] for n in chosen))) for row in table[start:]]
    others = [(headings[n], column) for n, column in numbers.items() if n not in chosen]
    if indexes := _index_column(others, classes):
        return _indexed(zip(indexes, labels, strict=True))
    if not (numbers or headed):
        return _from_lines(labels, classes)
    _refuse_stray_indexes([", ".join(row[n] for n in texts) for row in table[start:]])
    return labels


def _with_blank_lines(rows: list[TextRow]) -> list[str]:
    lines: list[str] = []
    end = 0
    for line, (cell,) in rows:
        lines += [""] * (line - end - 1 - cell.count("\n")) + [cell]
        end = line
    return lines


def _first_data_row(table: list[list[str]], classes: int | None) -> int:
    is_numbered = any(map(_WHOLE.fullmatch, table[-1]))
    for position, cells in enumerate(table[:-1][:HEADING_ROWS]):
        if not any(map(_WHOLE.fullmatch, cells)):
            if (
                not is_numbered
                and len(table) != classes
                and any(map(_LABEL_COLUMN.fullmatch, cells))
            ):
                return position + 1
        elif is_numbered and (cells[0] or not _WHOLE.fullmatch(table[-1][0])):
            return position  # a row with an empty corner is the heading that pandas writes
    return min(len(table) - 1, HEADING_ROWS) if is_numbered else 0


def _index_column(columns: list[tuple[str, list[int]]], classes: int | None) -> list[int] | None:
    """Chooses among the columns of whole numbers, which come with their headings."""
    fitting = [column for column in columns if _could_be_indexes(column[1], classes)]
    named = [column for column in fitting if _INDEX_COLUMN.fullmatch(column[0])]
    candidates = named or fitting
    if not candidates:  # let a column that claims to be the index fail with its own reason
        return next(
            (n for title, n in columns if not title or _INDEX_COLUMN.fullmatch(title)), None
        )
    title, indexes = candidates[0]
    fix = 'keep one column of labels, and one headed "index"'
    for _, other in candidates[1:]:
        if len({a - b for a, b in zip(indexes, other, strict=True)}) > 1:
            raise BadData("two of its columns could be the index, and they disagree", fix)
    if title and not named and not _count_off(indexes):
        raise BadData(f'its column "{title:.40}" may or may not be the index', fix)
    return min((numbers for _, numbers in candidates), key=min)


def _python_literal(text: str) -> list[Any] | dict[str, Any] | None:
    """Reads a list or a dictionary that was saved with `print` or `json.dump`, if it is one."""
    if text[:1] + text[-1:] not in ("[]", "{}") or len(text) > LITERAL_CHARACTERS:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # of unknown escapes
            content = ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None
    if isinstance(content, dict):
        return {str(key): value for key, value in content.items()}
    return content if isinstance(content, list) else None


def _from_data(content: Any) -> Labels:
    """The labels in JSON, or in Python's literal of the same data."""
    if isinstance(content, dict):  # such as Hugging Face's config.json, or COCO's annotations
        nested = (content.get(key) for key in _LIST_KEYS)
        content = next((each for each in nested if isinstance(each, dict | list)), content)
    if content and isinstance(content, list):
        pairs = [_json_pair(item) for item in content]
        if all(pairs):
            return _indexed(filter(None, pairs))
        return [_json_label(item) for item in content]
    if content and isinstance(content, dict):
        if all(_WHOLE.fullmatch(str(value)) for value in content.values()) and not all(
            key.isdecimal() and isinstance(value, str) for key, value in content.items()
        ):
            return _indexed((int(float(index)), _tidy(label)) for label, index in content.items())
        if all(key.isdecimal() and len(key) < 10 for key in content):
            return _indexed((int(index), _json_label(item)) for index, item in content.items())
    raise BadData(
        'labels in JSON must be an array, an object that pairs them with indexes, or "id2label"'
    )


def _json_pair(item: Any) -> tuple[int, str] | None:
    match item:
        case (
            [int(index), str(label)]
            | [str(label), int(index)]
            | {"id": int(index), "name": str(label)}
            | {"id": int(index), "label": str(label)}
        ):
            return index, _tidy(label)
    return None


def _json_label(item: Any) -> str:
    label = item[-1] if isinstance(item, list) and item else item  # Keras pairs an id with a name
    if not isinstance(label, str | int):
        raise BadData("each label must be a string")
    return _tidy(str(label))

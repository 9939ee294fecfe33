"""Class names, and each file's true class."""

import re
from collections import defaultdict
from collections.abc import Collection, Container, Sequence
from pathlib import PurePath, PurePosixPath

from nncli.errors import BadData, suggest, warn
from nncli.files import reading
from nncli.model import Graph
from nncli.tensors.labels import HEADING_ROWS, LabelFile
from nncli.tensors.table import TextRow, split_rows
from nncli.tensors.text import read_text

RANKS = 5  # the classes that are kept for each file, for top-5 accuracy
FOLDERS = "folders"  # in place of a file of true labels: each file's folder names its class

_FILE_HEADING = re.compile(r"(?i)file|image|img|path|name|sample|input|id\b")
_CLASS_HEADING = re.compile(r"(?i)(true.?)?(label|class|target|category)(.?(id|index|name))?")

Classes = tuple[int, ...]  # a true class can be several indexes, if they share a name


def vector_outputs(graph: Graph) -> dict[str, int]:
    """The length of each output that is one vector. The graph's shapes must be inferred."""
    pairs = zip(graph.output_names, graph.select(graph.outputs), strict=True)
    fixed = ((name, y) for name, y in pairs if not any(y.dynamic_axes))  # but for the batch
    extents = {name: [n for n in operand.dims or () if n > 1] for name, operand in fixed}
    return {name: long[0] for name, long in extents.items() if len(long) == 1}


class Scorer:
    def __init__(self, count: int, labels: LabelFile | None, packed: Sequence[str] = ()) -> None:
        """`packed` are the labels from the model's metadata, which a file overrides."""
        self._count = count
        self._labels = (
            labels.for_classes(count) if labels else packed if len(packed) == count else ()
        )
        # By closeness and spelling. ImageNet's labels list synonyms, and data sets use the first.
        self._by_label: dict[tuple[int, str], Classes] = defaultdict(tuple)
        for position, label in enumerate(self._labels):
            first = label.partition(",")[0]
            for key in enumerate((label, first, _folded(label), _folded(first))):
                self._by_label[key] += (position,)
        self._numbers_are_labels = True  # for a true class that is both a label and an index
        self._truth: dict[str, Classes] | None = None

    @property
    def knows_truth(self) -> bool:
        return self._truth is not None

    def label(self, position: int) -> str | None:
        return self._labels[position] if self._labels else None

    def true_classes(self, name: str) -> Classes:
        return self._truth.get(name, ()) if self._truth else ()

    def learn_truth(self, source: str, names: Sequence[str], root: PurePath) -> None:
        """Reads the true classes of the files below `root`, from folder names or from a table."""
        if source == FOLDERS:
            folders = {name: PurePosixPath(name).parent for name in names}
            self._settle_numbers({each.name for each in folders.values() if each.name}, "name")
            self._truth = {
                name: self._classes(folder.name, f"folder {folder}")
                for name, folder in folders.items()
                if folder.name
            }
        else:
            with reading(source):
                self._truth = self._read_table(source, names, root)
        if not self._truth:
            raise BadData(
                f"{source}: it gives a class to no file of the data set, such as {names[0]}"
            )

    def _read_table(self, source: str, names: Sequence[str], root: PurePath) -> dict[str, Classes]:
        spellings = {spelling for name in names for spelling in _spellings(name)}
        by_file: dict[str, Classes] = {}
        unmatched = []
        heading, rows = _files_and_classes(read_text(source))
        files = [_within(root, cell, spellings) for _, cell, _ in rows]
        given = {row[2] for row, file in zip(rows, files, strict=True) if file in spellings}
        self._settle_numbers(given, heading)
        for (line, cell, label), file in zip(rows, files, strict=True):
            if file not in spellings:
                if not by_file and _may_be_heading(file) and not self._find(label):
                    unmatched += [] if _FILE_HEADING.search(file) else [(line, cell)]
                    continue
                unmatched.append((line, cell))
            classes = self._classes(label, f"line {line}")
            if by_file.setdefault(file, classes) != classes:
                raise BadData(f"line {line}: {cell} has been given another class already")

        keys = {name: next(filter(by_file.get, _spellings(name)), None) for name in names}
        if unmatched and any(keys.values()):
            line, cell = unmatched[0]
            warn(
                f"{source}: {len(unmatched):,} of its rows match no file of the data set; "
                f'the first is "{cell:.80}", on line {line}'
            )
        first_named: dict[str, str] = {}
        for name, key in keys.items():
            other = first_named.setdefault(key, name) if key else name
            if PurePosixPath(other).parent != PurePosixPath(name).parent:
                raise BadData(f'"{key}" could be {other} or {name}', "give each file's path")
        return {name: by_file[key] for name, key in keys.items() if key}

    def _settle_numbers(self, given: Collection[str], heading: str) -> None:
        """Decides for all the true classes at once whether a number is a label or an index."""
        pairs = {text: (self._as_label(text), self._as_index(text)) for text in sorted(given)}
        doubtful = [text for text, (a, b) in pairs.items() if a and b and a != b]
        if not doubtful:
            return
        are_labels, are_indexes = map(all, zip(*pairs.values(), strict=True))
        if are_labels != are_indexes:
            self._numbers_are_labels = are_labels
        elif heading.lower().endswith(("name", "index")):
            self._numbers_are_labels = heading.lower().endswith("name")
        else:
            raise BadData(
                f'the class "{doubtful[0]}" is the label of one class, and the index of another',
                'head the columns "file" and either "class_name" or "class_index"',
            )

    def _as_label(self, text: str) -> Classes:
        keys = enumerate((text, text, _folded(text), _folded(text)) if text else ())
        return next(filter(None, map(self._by_label.get, keys)), ())

    def _as_index(self, text: str) -> Classes:
        index = text.removesuffix(".0")  # as pandas writes a column that has a gap
        is_index = index.isdecimal() and len(index) < 20 and int(index) < self._count
        return (int(index),) if is_index else ()

    def _find(self, text: str) -> Classes:
        named, counted = self._as_label(text), self._as_index(text)
        return (named or counted) if self._numbers_are_labels else (counted or named)

    def _classes(self, label: str, place: str) -> Classes:
        if not label:
            raise BadData(f"{place}: it must give a file and then its class")
        if classes := self._find(label):
            return classes
        raise BadData(
            f'{place}: the class is "{label:.80}", but must be a label, '
            f"or an index below {self._count:,}",
            suggest(label, self._labels) if self._labels else "to use names, give --labels",
        )


def _files_and_classes(text: str) -> tuple[str, list[tuple[int, str, str]]]:
    """The classes' heading, and each row's line, file and class. By default the file is first."""
    rows, separator = split_rows(text, "\t;, ")
    start, file, classes = 0, 0, slice(1, None)  # a label may contain the separator
    for position, row in enumerate(rows[:HEADING_ROWS] if separator != " " else []):
        if columns := _headed_columns(row):
            start, (file, classes) = position + 1, columns
            break
    return rows[start - 1].cells[classes.start] if start else "", [
        (line, cells[file] if file < len(cells) else "", separator.join(cells[classes]))
        for line, cells in rows[start:]
    ]


def _headed_columns(row: TextRow) -> tuple[int, slice] | None:
    """Where the file and the class are, if this row has a heading for each."""
    classes = [n for n, cell in enumerate(row.cells) if _CLASS_HEADING.fullmatch(cell)]
    files = [
        n
        for n, cell in enumerate(row.cells)
        if n not in classes and _may_be_heading(cell) and _FILE_HEADING.search(cell)
    ]
    if not (files and classes):
        return None
    file = min(files, key=lambda n: not re.search("(?i)file|path", row.cells[n]))  # before "id"
    is_last = classes[0] == len(row.cells) - 1
    return file, slice(classes[0], None if is_last else classes[0] + 1)


def _within(root: PurePath, cell: str, spellings: Container[str]) -> str:
    """A table's name for a file, without any folders that lead to the data set's own."""
    file = cell.replace("\\", "/").removeprefix("./")
    if file in spellings:
        return file
    prefixes = (f"{PurePath(*root.parts[n:]).as_posix()}/" for n in range(len(root.parts)))
    return next((file.removeprefix(each) for each in prefixes if file.startswith(each)), file)


def _spellings(name: str) -> tuple[str, ...]:
    """The names by which a table may refer to a file, the most specific first."""
    path = PurePosixPath(name)
    return name, path.name, name.removesuffix(path.suffix), path.stem, f"{path.parent}/"


def _may_be_heading(cell: str) -> bool:
    return not re.search(r"[\d./]", cell)


def _folded(label: str) -> str:
    return " ".join(label.casefold().replace("_", " ").replace(",", " ").split())

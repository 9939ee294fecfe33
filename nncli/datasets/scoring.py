"""Class names, and each file's true class."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from nncli.errors import BadData, suggest
from nncli.files import map_file, reading
from nncli.model import Graph
from nncli.tensors import read_labels
from nncli.tensors.table import split_rows
from nncli.tensors.text import decode

RANKS = 5  # the classes that are kept for each file, for top-5 accuracy
FOLDERS = "folders"  # in place of a file of true labels: each file's folder names its class

Classes = tuple[int, ...]  # several, where they share a name


def scores_output(graph: Graph) -> str | None:
    """The first output that is one vector of scores. The graph's shapes must be inferred."""
    return next(iter(_vectors(graph)), None)


def _vectors(graph: Graph) -> dict[str, int]:
    pairs = zip(graph.output_names, graph.select(graph.outputs), strict=True)
    extents = {name: [n for n in operand.dims or () if n > 1] for name, operand in pairs}
    return {name: long[0] for name, long in extents.items() if len(long) == 1}


class Scorer:
    def __init__(self, graph: Graph, labels: Path | None) -> None:
        count = next(iter(_vectors(graph).values()), None)
        if count is None:
            raise BadData(
                "no output of the model is one vector of class scores, of a known length",
                "leave out --labels, --top and --true-labels",
            )
        self._count = count
        self._labels = read_labels(labels, count) if labels else []
        self._by_label: dict[str, Classes] = defaultdict(tuple)
        for position, label in enumerate(self._labels):
            # ImageNet's labels list synonyms, and data sets go by the first.
            for spelling in {_folded(label), _folded(label.partition(",")[0])}:
                self._by_label[spelling] += (position,)
        self._truth: dict[str, Classes] | None = None

    @property
    def knows_truth(self) -> bool:
        return self._truth is not None

    def label(self, position: int) -> str | None:
        return self._labels[position] if self._labels else None

    def true_classes(self, name: str) -> Classes:
        """Those listed under the file's path in the data set, or else its name or its stem."""
        path, truth = PurePosixPath(name), self._truth or {}
        keys = name, path.name, path.stem, f"{path.parent}/"
        return next((truth[key] for key in keys if key in truth), ())

    def learn_truth(self, source: str, names: Sequence[str]) -> None:
        """From `FOLDERS`, or from a table with a file and a class in each row."""
        if source == FOLDERS:
            folders = sorted({PurePosixPath(name).parent for name in names})
            self._truth = {f"{f}/": self._classes(f.name, f"folder {f}") for f in folders if f.name}
        else:
            with reading(source):
                self._truth = self._read_table(decode(map_file(source)))
        if not any(map(self.true_classes, names)):
            raise BadData(
                f"{source}: it gives a class to no file of the data set, such as {names[0]}"
            )

    def _read_table(self, text: str) -> dict[str, Classes]:
        rows, separator = split_rows(text, "\t;, ")
        truth: dict[str, Classes] = {}
        for number, (line, (file, *label)) in enumerate(rows):
            try:
                classes = self._classes(separator.join(label), f"line {line}")
            except BadData:
                if number == 0 and len(rows) > 1 and "." not in file:
                    continue  # a heading
                raise
            name = file.replace("\\", "/").removeprefix("./")
            if truth.setdefault(name, classes) != classes:
                raise BadData(f"line {line}: {file} has been given another class already")
        return truth

    def _classes(self, label: str, place: str) -> Classes:
        if not label:
            raise BadData(f"{place}: it must give a file and then its class")
        if _folded(label) in self._by_label:
            return self._by_label[_folded(label)]
        if label.isdecimal() and len(label) < 20 and int(label) < self._count:
            return (int(label),)
        raise BadData(
            f'{place}: the class is "{label:.80}", but must be a label, '
            f"or an index below {self._count:,}",
            suggest(label, self._labels) if self._labels else "to use names, give --labels",
        )


def _folded(label: str) -> str:
    return " ".join(label.casefold().replace("_", " ").replace(",", " ").split())

"""A row for each file, as CSV or JSON Lines, and the totals."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from nncli.datasets.journal import JournalEntry
from nncli.datasets.scoring import RANKS, Scorer
from nncli.files import write_atomically
from nncli.folders import OutputFolder
from nncli.tensors import json_values

Row = dict[str, Any]

_FIRST_LINE = re.compile(rb'\{?"file"[,:].*"milliseconds".*"error"')
DEFAULT_SUMMARY = "summary.csv"  # in the output folder
FORMULA_STARTS = ("=", "+", "-", "@")


@dataclass
class Totals:
    files: int = 0
    failed: int = 0
    labelled: int = 0  # files that ran and have a true class
    top1: int = 0
    top5: int = 0

    def add(self, row: Row) -> None:
        self.files += 1
        self.failed += row["error"] is not None
        if row.get("top1") is not None:
            self.labelled += 1
            self.top1 += row["top1"]
            self.top5 += row["top5"]


def _csv_writer(stream: TextIO) -> Callable[[Row], None]:
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
    has_heading = False

    def write(row: Row) -> None:
        nonlocal has_heading
        if not has_heading:
            writer.writerow(row)
            has_heading = True
        writer.writerow(map(_cell, row.values()))

    return write


def _cell(value: object) -> object:
    """Text that a spreadsheet would evaluate gets an apostrophe, which marks it as text."""
    if not isinstance(value, str):
        return int(value) if isinstance(value, bool) else value
    return f"'{value}" if value.lstrip().startswith(FORMULA_STARTS) else value


def _json_lines_writer(stream: TextIO) -> Callable[[Row], None]:
    return lambda row: print(json.dumps(row), file=stream)


_WRITERS = {".csv": _csv_writer, ".jsonl": _json_lines_writer}
SUMMARY_ENDINGS = tuple(_WRITERS)


def is_summary(path: Path) -> bool:
    """Whether `write_summary` wrote this file."""
    if path.suffix.lower() not in SUMMARY_ENDINGS or not path.is_file():
        return False
    with suppress(OSError), path.open("rb") as file:
        return bool(_FIRST_LINE.match(file.read(2**16)))
    return False


def refuse_foreign_summary(folder: Path) -> None:
    """Raises if the default summary would replace a file that is not as an earlier run wrote it."""
    OutputFolder(folder).require_ours([DEFAULT_SUMMARY], lambda name: is_summary(folder / name))


def write_summary(
    path: Path,
    records: Iterable[JournalEntry],
    scorer: Scorer | None = None,
    ranks: int = 1,
    answers: bool = False,
) -> Totals:
    totals = Totals()
    with write_atomically(path) as file:
        stream = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        write = _WRITERS[path.suffix.lower()](stream)
        for record in records:
            classes = _class_columns(record, scorer, ranks) if scorer else {}
            milliseconds = record.seconds and round(record.seconds * 1000, 3)
            row = {
                "file": record.name,
                **classes,
                **({"answer": record.answer} if answers else {}),
                "milliseconds": milliseconds,
                "error": record.error,
            }
            write(row)
            totals.add(row)
        stream.detach()  # flushes, and leaves the file open to be put in its place
    return totals


def _class_columns(record: JournalEntry, scorer: Scorer, ranks: int) -> Row:
    row: Row = {}
    for rank in range(ranks):
        suffix = f"_{rank + 1}" if rank else ""
        row |= dict.fromkeys(f"{column}{suffix}" for column in ("class", "label", "score"))
        if rank < len(record.top):
            position, score = record.top[rank]
            row[f"class{suffix}"] = position
            row[f"label{suffix}"] = scorer.label(position)
            row[f"score{suffix}"] = json_values(np.array(score, np.float32))
    if scorer.knows_truth:
        true = scorer.true_classes(record.name)
        ranked = record.top[:RANKS] if true else []
        hits = [position in true and not math.isnan(score) for position, score in ranked]
        row["true_class"] = true[0] if true else None
        row["top1"], row["top5"] = (hits[0], any(hits)) if hits else (None, None)
    return row

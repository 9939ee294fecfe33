"""The results of a model over a data set."""

from collections.abc import Mapping
from pathlib import Path

from nncli.datasets import JournalEntry, Totals
from nncli.report.messages import show_fix
from nncli.report.terminal import BAD, FAINT, GOOD, NAME, Piece, Terminal
from nncli.report.wording import counted, duration, share

FAILURES_SHOWN = 20


def show_failure(record: JournalEntry, number: int) -> None:
    """The file that is the `number`th to fail."""
    terminal = Terminal(stderr=True)
    if number <= FAILURES_SHOWN:
        terminal.line_of(("failed ", BAD), (record.name, NAME), f": {record.error}")
        show_fix(terminal, record.fix, indent=2)
    elif number == FAILURES_SHOWN + 1:
        terminal.line_of(("more files fail; the summary will list them all", FAINT))


def show_totals(
    totals: Totals,
    resumed: int,
    seconds: float,
    placement: Mapping[str, int],
    folder: Path,
    summary: Path,
) -> None:
    terminal = Terminal()
    pieces: list[Piece] = [(f"{totals.files - totals.failed:,} done", GOOD)]
    if resumed:
        pieces.append(f" ({resumed:,} in an earlier run)")
    pieces += [", ", (f"{totals.failed:,} failed", BAD if totals.failed else "")]
    terminal.line_of(f"{counted(totals.files, 'file')}: ", *pieces, f", in {duration(seconds)}")

    rows: list[tuple[Piece, Piece]] = []
    if totals.labelled:
        for title, hits in (("top-1", totals.top1), ("top-5", totals.top5)):
            accuracy = f"{share(hits, totals.labelled)} ({hits:,} of {totals.labelled:,})"
            rows.append((f"{title} accuracy", accuracy))
        if unlabelled := totals.files - totals.failed - totals.labelled:
            rows.append(("no true label", counted(unlabelled, "file")))
    rows += [((device, NAME), counted(count, "operation")) for device, count in placement.items()]
    terminal.table(["", ""], [*rows, ("outputs", str(folder)), ("summary", str(summary))])

"""The report of `nncli run`."""

import os
import sys
from collections.abc import Mapping, Sequence

import numpy as np

from nncli.checking.judge import Difference
from nncli.model import Array
from nncli.report.lines import BAD, FAINT, GOOD, HEADING, NAME, Lines, Piece
from nncli.report.wording import counted, duration, listed, tensor_type
from nncli.runtime.results import Result
from nncli.tensors import ScoredClass

MOST_VALUES = 128
MOST_BATCH_ITEMS = 8


def show_run(
    results: Sequence[Result],
    verdicts: Mapping[str, Difference],
    operations: Mapping[str, int],
    seconds: float,
    saved: Sequence[str],
) -> None:
    terminal = _stdout()
    for result in results:
        terminal.line_of((result.tensor.name, NAME), (f"  {tensor_type(result.tensor)}", FAINT))
        if result.top is not None:
            _show_classes(terminal, result.top)
        elif result.real is None:
            _show_values(terminal, "", result.stored)
        else:
            _show_values(terminal, "stored ", result.stored)
            _show_values(terminal, "real   ", result.real)
        if result.tensor.name in verdicts:
            _show_verdict(terminal, verdicts[result.tensor.name])
        terminal.line()
    places = (f"{counted(n, 'operation')} on {device}" for device, n in operations.items())
    terminal.line_of(f"Ran {', '.join(places)}", (f" in {duration(seconds)}", FAINT))
    if saved:
        terminal.line_of(f"Saved {listed(saved)}")


def _stdout() -> Lines:
    """Importing rich takes longer than many runs, so it is skipped where no style would show."""
    if not (sys.stdout and sys.stdout.isatty()) and not os.environ.get("FORCE_COLOR"):
        return Lines()
    from nncli.report.terminal import Terminal

    return Terminal()


def _show_classes(terminal: Lines, batch: Sequence[Sequence[ScoredClass]]) -> None:
    for item, classes in enumerate(batch[:MOST_BATCH_ITEMS]):
        if len(batch) > 1:
            terminal.line_of((f"item {item}", FAINT), indent=2)
        scores = [f"{scored.score:.4f}" for scored in classes]
        width = max(map(len, scores), default=0)
        for rank, (scored, score) in enumerate(zip(classes, scores, strict=True)):
            place = f"class {scored.position}"
            pieces: list[Piece] = [(scored.label or place, "" if rank else HEADING)]
            if scored.label:
                pieces.append((f"  ({place})", FAINT))
            terminal.line_of(f"{score:>{width}}  ", *pieces, indent=2)
    terminal.rest(len(batch) - MOST_BATCH_ITEMS)


def _show_values(terminal: Lines, prefix: str, array: Array) -> None:
    is_long = array.size > MOST_VALUES
    # A long tensor of high rank would fill pages even with every axis cut short.
    shown = array.ravel() if is_long and sum(extent > 1 for extent in array.shape) > 2 else array
    written = np.array2string(
        shown,
        max_line_width=terminal.width - 2,
        separator=", ",
        prefix=prefix,
        threshold=MOST_VALUES,
        formatter={"float_kind": str},
    )
    first, *rest = filter(None, written.splitlines())
    terminal.line_of((prefix, FAINT), first, indent=2)
    for line in rest:
        terminal.line_of(line, indent=2)
    if is_long and array.dtype.kind in "biuf":
        terminal.line_of((_statistics(array), FAINT), indent=2 + len(prefix))


def _statistics(array: Array) -> str:
    finite = array[np.isfinite(array)]
    facts = [counted(array.size, "value")]
    if finite.size:
        low, high, mean = map(float, (finite.min(), finite.max(), finite.mean(dtype=np.float64)))
        facts.append(f"from {low:.6g} to {high:.6g}, mean {mean:.6g}")
    if finite.size < array.size:
        facts.append(f"{array.size - finite.size:,} NaN or infinite")
    return ", ".join(facts)


def _show_verdict(terminal: Lines, verdict: Difference) -> None:
    if verdict.mismatch:
        terminal.line_of(("not as expected", BAD), f": {verdict.mismatch.message}", indent=2)
    else:
        atol, rtol = verdict.atol, verdict.rtol
        within = f", within atol {atol:.3g} and rtol {rtol:.3g}" if atol or rtol else ", exactly"
        terminal.line_of(("as expected", GOOD), within, indent=2)

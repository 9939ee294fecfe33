"""The report of `nncli compare`."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from nncli.checking.comparison import Cause, Comparison, Divergence, Flag, Judgement, Row
from nncli.checking.difference import POOR_SQNR
from nncli.devices.reference import REFERENCE
from nncli.errors import shortened
from nncli.model import node_note
from nncli.report.lines import Lines
from nncli.report.messages import show_fix
from nncli.report.terminal import BAD, CAUTION, FAINT, GOOD, HEADING, NAME, Piece, Terminal
from nncli.report.wording import counted

MOST_ROWS = 80
ROWS_BEFORE_DIVERGENCE = 10  # how many rows to show before it, if the table is cut short
MOST_OUTPUTS = 20
MOST_NOTES = 10

_FLAGS = {
    Flag.FLOAT16_OVERFLOW: "float16 overflow",
    Flag.BEYOND_FLOAT16: "beyond float16's range",
    Flag.NAN: "NaN",
    Flag.INFINITY: "infinity",
    Flag.REFERENCE_NAN: "NaN in the reference",
    Flag.REFERENCE_INFINITY: "infinity in the reference",
}


def show_comparison(path: Path, subject: str, seed: int | None, comparison: Comparison) -> None:
    """`seed` is None unless the inputs were random."""
    terminal = Terminal()
    show_summary(terminal, path, subject, seed, comparison)
    _show_operations(terminal, comparison)
    show_remarks(terminal, comparison)


def show_summary(
    terminal: Lines, path: Path, subject: str, seed: int | None, comparison: Comparison
) -> None:
    inputs = "" if seed is None else f", on random inputs (seed {seed})"
    terminal.line_of((str(path), HEADING), ": ", (subject, NAME), f" against {REFERENCE}{inputs}")
    _show_verdict(terminal, comparison)
    _show_outputs(terminal, comparison)


def show_remarks(terminal: Lines, comparison: Comparison) -> None:
    _show_flags(terminal, comparison.rows)
    if comparison.notes:
        terminal.heading("Notes")
        for note in comparison.notes[:MOST_NOTES]:
            terminal.line_of(note, indent=2)
        terminal.rest(len(comparison.notes) - MOST_NOTES)


def _measured(row: Row) -> list[Judgement]:
    return [difference for difference in (row.own, row.accumulated) if difference]


def _is_identical(row: Row) -> bool:
    return row.own is not None and not any(difference.differing for difference in _measured(row))


def _show_operations(terminal: Terminal, comparison: Comparison) -> None:
    if not any(d.differing for row in comparison.rows for d in _measured(row)):
        return
    groups = list(_grouped(comparison.rows))
    divergence = comparison.first_divergence
    start = 0
    if divergence and len(groups) > MOST_ROWS:
        at = next(n for n, group in enumerate(groups) if divergence.operation in group)
        start = max(0, min(at - ROWS_BEFORE_DIVERGENCE, len(groups) - MOST_ROWS))
    shown = groups[start : start + MOST_ROWS]

    in_steps = any(d.in_steps for row in comparison.rows for d in _measured(row))
    units = "quantized errors in steps, " if in_steps else ""
    untested = ", - on the reference" * any(group[0].is_untested for group in shown)
    terminal.heading("Operations", f"{units}SQNR in dB, ! beyond the tolerance{untested}")
    terminal.table(
        [">#", "type", ">own max", ">mean", ">SQNR", ">accum. max", ">mean", ">SQNR"],
        map(_table_row, shown),
    )
    terminal.rest(len(comparison.rows) - sum(map(len, shown)))


def _grouped(rows: Sequence[Row]) -> Iterator[list[Row]]:
    """Groups consecutive identical results into one table row. Every other result stays alone."""
    runs = groupby(rows, lambda row: (_is_identical(row), row.is_untested, row.subgraph))
    for (is_identical, *_), run in runs:
        if is_identical:
            yield list(run)
        else:
            yield from ([row] for row in run)


def _table_row(group: list[Row]) -> list[Piece]:
    first, last = group[0], group[-1]
    number = f"{first.subgraph}:{first.index}" if first.subgraph else str(first.index)
    kind: Piece = first.type.rpartition(":")[2]
    if last.index != first.index:
        number += f"-{last.index}"
        kind = "on the reference" if first.is_untested else "identical", FAINT
    else:
        number += node_note(first.index, first.source_node)
    own: list[Piece] = [("-", FAINT), "", ""] if first.is_untested else _cells(first.own)
    return [number, kind, *own, *_cells(first.accumulated)]


def _cells(difference: Judgement | None) -> list[Piece]:
    if difference is None:
        return [("?", FAINT), "", ""]
    if not difference.differing:
        return [("0", FAINT), "", ""]
    largest = _amount(difference.largest_error)
    return [
        (f"! {largest}", BAD) if difference.mismatch else largest,
        f"{difference.mean_error:.2g}"
        if difference.mean_error < 10
        else _amount(difference.mean_error),
        f"{difference.sqnr:.1f}",
    ]


def _amount(error: float) -> str:
    return f"{error:.0f}" if 10 <= error < 1e5 else f"{error:.2g}"


def _show_flags(terminal: Lines, rows: Sequence[Row]) -> None:
    flagged = {flag: [row for row in rows if flag in row.flags] for flag in _FLAGS}
    if any(flagged.values()):
        terminal.heading("Flags")
    for flag, found in flagged.items():
        if found:
            later = f", and in {counted(len(found) - 1, 'later result')}" if found[1:] else ""
            terminal.line_of((_FLAGS[flag], CAUTION), f": at {found[0]}{later}", indent=2)


def _show_outputs(terminal: Lines, comparison: Comparison) -> None:
    if not comparison.outputs:
        return
    terminal.heading("Outputs", "of the whole model, run normally")
    worst_first = sorted(comparison.outputs.items(), key=lambda item: item[1].mismatch is None)
    for name, difference in worst_first[:MOST_OUTPUTS]:
        if not difference.differing:
            verdict: list[Piece] = [("identical", GOOD)]
        elif difference.mismatch:
            verdict = [("beyond the tolerance", BAD), f": {_summary(difference)}"]
        else:
            verdict = [("within the tolerance", GOOD), f": {_summary(difference)}"]
        terminal.line_of((shortened(name), NAME), "  ", *verdict, indent=2)
    terminal.rest(len(worst_first) - MOST_OUTPUTS)


def _summary(difference: Judgement) -> str:
    in_steps = difference.in_steps and math.isfinite(difference.largest_error)
    largest = (
        counted(int(difference.largest_error), "step")
        if in_steps
        else _amount(difference.largest_error)
    )
    where = f" in {difference.part}" if difference.part else ""
    return f"max {largest}, mean {difference.mean_error:.2g}, SQNR {difference.sqnr:.1f} dB{where}"


def _show_verdict(terminal: Lines, comparison: Comparison) -> None:
    faults = {
        "Broken promise": comparison.broken_promise,
        "The run failed": comparison.failure,
        "Nothing was checked": comparison.unchecked,
    }
    for heading, message in faults.items():
        if message:
            terminal.line_of((heading, BAD), f": {message}")
    if comparison.first_divergence:
        _show_divergence(terminal, comparison.first_divergence, comparison)
    elif comparison.passed:
        _show_pass(terminal, comparison)
    elif not any(faults.values()):
        blame = ", but no operation could be blamed" if comparison.rows else ""
        terminal.line_of(("Failed", BAD), f": the outputs differ{blame}.")


def _show_pass(terminal: Lines, comparison: Comparison) -> None:
    rows, outputs = comparison.rows, comparison.outputs.values()
    judged = [*(d for row in rows for d in _measured(row)), *outputs]
    differs = any(d.differing for d in judged)
    state = "within the tolerance" if differs else "identical to the reference's"
    if any(d.no_single_answer for d in judged):
        state += ", except where NNAPI has no single answer; see the notes"
    measured = [row for row in rows if row.own]
    on_devices = [row for row in measured if row.device != REFERENCE] or measured
    what = counted(len(on_devices), "result") if measured else counted(len(outputs), "output")
    terminal.line_of(("Passed", GOOD), f": {what} {state}.")
    if others := len(measured) - len(on_devices):
        remark = f"{counted(others, 'other result')} came from the reference itself."
        terminal.line_of((remark, FAINT), indent=2)
    if drifted := [row for row in rows if row.accumulated and row.accumulated.mismatch]:
        results = counted(len(drifted), "intermediate result")
        remark = f"Small errors add up to more than the tolerance in {results}."
        terminal.line_of((remark, FAINT), indent=2)


def _show_divergence(terminal: Lines, divergence: Divergence, comparison: Comparison) -> None:
    row, rows = divergence.operation, comparison.rows
    device = f" on {row.device}" if row.device else ""
    terminal.line_of(("First divergence", BAD), ": ", (str(row), HEADING), device)
    terminal.line_of(_explanation(divergence), indent=2)
    seen_at = divergence.seen_at or row
    if divergence.seen_at:
        terminal.line_of(f"It shows at {seen_at}, which the reference ran.", indent=2)
    tensor = "" if seen_at.tensor == seen_at.name else f'"{shortened(seen_at.tensor)}": '
    terminal.line_of(tensor, divergence.mismatch.message, indent=2)
    if divergence.cause is Cause.ACCUMULATED:
        show_fix(terminal, _looser_bound(comparison.least_sqnr), indent=2)
    drifted = next((r for r in rows if r.accumulated and r.accumulated.mismatch), row)
    if not row.subgraph and drifted.index < row.index:
        remark = f"Smaller errors add up beyond the tolerance earlier, at {drifted}."
        terminal.line_of((remark, FAINT), indent=2)


def _looser_bound(sqnr: float) -> str:
    if not 0 <= sqnr < math.inf:
        return ""
    error = "an error of a third of the signal or more" if sqnr < POOR_SQNR else "such rounding"
    return f"if {error} is acceptable, make --min-sqnr {math.floor(sqnr)} the only bound"


def _explanation(divergence: Divergence) -> str:
    row = divergence.operation
    if divergence.cause is Cause.FUSION:
        return "It is wrong only when earlier results are not outputs: suspect operator fusion."
    if divergence.cause is Cause.CONTEXT:
        return "It is right when run alone, but wrong inside the model: suspect buffer reuse."
    if row.own is None:
        return "Its own error is unknown, so the cause may lie here or earlier."
    if divergence.cause is Cause.INPUT:
        return "No operation's own error is beyond the tolerance: the inputs differ."
    if divergence.cause is Cause.ACCUMULATED:
        return "No operation's own error is beyond the tolerance, but here their sum is."
    if row.uncaptured:
        hidden = counted(row.uncaptured, "uncaptured operation")
        return f"The error arises here, or in {hidden} before it."
    when = f", in iteration {row.iteration}" if row.iteration else ""
    return f"Given the same inputs as the reference, its own error is too large{when}."

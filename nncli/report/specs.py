"""The results of spec files."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from nncli.checking.case import Status
from nncli.checking.specs.running import CaseResult, count_by_operation
from nncli.report.messages import show_fix
from nncli.report.terminal import BAD, CAUTION, FAINT, GOOD, NAME, Piece, Terminal
from nncli.report.wording import counted, listed

FAILURES_PER_SPEC = 3
SKIP_REASONS = 10
STYLES = {Status.PASSED: GOOD, Status.FAILED: BAD, Status.SKIPPED: CAUTION}


def show_failures(results: Sequence[CaseResult], everything: bool) -> None:
    """Shows one spec's failures, as soon as it has run."""
    failed = [result for result in results if result.status is Status.FAILED]
    shown = len(failed) if everything else FAILURES_PER_SPEC
    terminal = Terminal()
    for result in failed[:shown]:
        if result.name:
            terminal.line_of(("failed ", BAD), (result.name, NAME), (f"  {result.place}", FAINT))
        else:
            terminal.line_of(("mistake ", BAD), (result.place, NAME))
        for line in result.message.splitlines():
            terminal.line_of(line, indent=2)
        show_fix(terminal, result.fix, indent=2)
    if rest := len(failed[shown:]):
        terminal.line_of((f"and {rest:,} more in {failed[0].spec}; --all shows them", FAINT))


def show_summary(results: Sequence[CaseResult], devices: Sequence[str], everything: bool) -> None:
    terminal = Terminal()
    _show_skipped(terminal, results, everything)
    if by_operation := count_by_operation(results):
        terminal.heading("By operation")
        terminal.table(
            ["operation", *(f">{status.value}" for status in Status)],
            ([name, *_cells(counts)] for name, counts in by_operation.items()),
        )
    totals = Counter(result.status for result in results)
    specs = counted(len({result.spec for result in results}), "spec")
    terminal.line()
    terminal.line_of(*status_counts(totals), f" in {specs} on {', '.join(devices)}")


def status_counts(totals: Counter[Status]) -> list[Piece]:
    pieces: list[Piece] = []
    for status in Status:
        style = STYLES[status] if totals[status] else ""
        pieces += [", ", (f"{totals[status]:,} {status.value}", style)]
    return pieces[1:]


def _cells(counts: Counter[Status]) -> list[Piece]:
    return [(f"{counts[s]:,}", STYLES[s] if counts[s] else FAINT) for s in Status]


def _show_skipped(terminal: Terminal, results: Sequence[CaseResult], everything: bool) -> None:
    by_reason = defaultdict(list)
    for result in results:
        if result.status is Status.SKIPPED:
            by_reason[result.reason].append(result.name)
    if not by_reason:
        return
    terminal.heading("Skipped")
    reasons = sorted(by_reason.items(), key=lambda item: -len(item[1]))
    shown = len(reasons) if everything else SKIP_REASONS
    for reason, names in reasons[:shown]:
        terminal.line_of((counted(len(names), "case"), CAUTION), f": {reason}", indent=2)
        terminal.line_of((listed(names, most=len(names) if everything else 2), FAINT), indent=4)
    if rest := len(reasons[shown:]):
        terminal.line_of((f"and {counted(rest, 'more reason')}; --all shows them", FAINT), indent=2)

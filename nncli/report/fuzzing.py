"""The findings and the coverage of a run of the fuzzer."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from nncli.checking.fuzzing.campaign import Tally
from nncli.checking.fuzzing.findings import Finding
from nncli.checking.fuzzing.recipe import TypedOperation
from nncli.model import OperandType, format_shape
from nncli.report.specs import status_counts
from nncli.report.terminal import BAD, CAUTION, FAINT, NAME, Piece, Terminal
from nncli.report.wording import counted, listed

PER_CHANNEL = str(OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL)
COLUMNS = {
    "TENSOR_FLOAT32": "f32",
    "TENSOR_FLOAT16": "f16",
    "TENSOR_QUANT8_ASYMM": "uint8",
    "TENSOR_QUANT8_ASYMM_SIGNED": "int8",
    PER_CHANNEL: "channel",
    "TENSOR_INT32": "i32",
    "TENSOR_BOOL8": "bool",
}
OTHER = "other"
SKETCHES = 6


def show_finding(finding: Finding) -> None:
    terminal = Terminal()
    sizes = f"{counted(finding.original_operations, 'operation')}, shrunk to {len(finding.uses)}"
    terminal.line_of(
        (finding.kind, BAD), " with ", (f"seed {finding.seeds[0]}", NAME), (f"  {sizes}", FAINT)
    )
    for sketch in finding.operations[:SKETCHES]:
        terminal.line_of((sketch.operation, NAME), f" {', '.join(sketch.types)}", indent=2)
        shapes = (f"{name} {format_shape(dims)}" for name, dims in sketch.shapes.items())
        terminal.line_of(listed(shapes), indent=4)
        if sketch.parameters:
            settings = (f"{name} {value}" for name, value in sketch.parameters.items())
            terminal.line_of(", ".join(settings), indent=4)
    terminal.rest(len(finding.operations) - SKETCHES)
    for line in finding.message.splitlines():
        terminal.line_of(line, indent=2)
    terminal.line_of((f"saved as {finding.spec}", FAINT), indent=2)


def show_summary(tally: Tally, devices: Sequence[str], seeds: range) -> None:
    terminal = Terminal()
    _show_coverage(terminal, tally)
    if tally.refused:
        terminal.heading("Not supported")
        terminal.line_of(listed(tally.refused, most=12), indent=2)
    if tally.first_refusal:
        terminal.heading("Skipped")
        terminal.line_of(("for example: ", CAUTION), tally.first_refusal, indent=2)
    if tally.findings:
        terminal.heading("Findings")
        terminal.table(["fault", "operations", ">graphs", "seeds"], map(_row, tally.findings))
    which = f"seed {seeds[0]}" if len(seeds) == 1 else f"seeds {seeds[0]} to {seeds[-1]}"
    exactly = ", held to exact quantized results" if tally.exact else ""
    terminal.line()
    terminal.line_of(
        *status_counts(tally.graphs), f" with {which} on {', '.join(devices)}{exactly}"
    )


def _row(finding: Finding) -> list[Piece]:
    operations = listed((f"{use.operation} {_column(use)}" for use in finding.uses), most=3)
    return [(finding.kind, BAD), operations, f"{len(finding.seeds):,}", listed(finding.seeds, 3)]


def _column(use: TypedOperation) -> str:
    """The coverage table's column: the first tensor's type, unless the filter is per-channel."""
    first = next((type for type in use.types if type.startswith("TENSOR_")), OTHER)
    return COLUMNS.get(PER_CHANNEL if PER_CHANNEL in use.types else first, OTHER)


def _show_coverage(terminal: Terminal, tally: Tally) -> None:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for use, count in sorted(tally.uses.items()):
        counts[use.operation][_column(use)] += count
    if not counts:
        return
    columns = [c for c in (*COLUMNS.values(), OTHER) if any(row[c] for row in counts.values())]
    terminal.heading("Coverage", f"{counted(tally.uses.total(), 'operation')}, by type")
    terminal.table(
        ["operation", *(f">{column}" for column in columns)],
        (
            [operation, *(str(row[c]) if row[c] else ("-", FAINT) for c in columns)]
            for operation, row in counts.items()
        ),
    )

"""The reports of `nncli compile` and `nncli devices MODEL`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nncli.devices.reference import REFERENCE
from nncli.errors import in_subgraph
from nncli.model import android_release, short_type
from nncli.report.messages import show_command, show_fix
from nncli.report.terminal import BAD, CAUTION, FAINT, GOOD, HEADING, NAME, Piece, Terminal
from nncli.report.wording import (
    byte_size,
    counted,
    index_ranges,
    listed,
    magnitude,
    share,
    tallied,
)
from nncli.runtime.summary import (
    LevelSummary,
    Partition,
    Placement,
    PlanSummary,
    RefusalGroup,
    cause_of,
)

MOST_PARTITIONS = 24
MOST_CAUSES = 20
LEGEND = {
    "could": "supported, but another device is cheaper",
    "-": "the device is not meant for such operations",
}


@dataclass(frozen=True)
class Advice:
    command: str
    exact: bool
    refused: int  # how many operations are refused before the command
    left: int | None  # how many are refused after it; None if only calibration can tell


def show_advice(advice: Advice | None) -> None:
    if advice is None:
        return
    terminal = Terminal()
    terminal.line()
    if advice.left is None:
        terminal.line_of(("Quantize the model", HEADING), ", with typical inputs in DIR:")
    else:
        how = "exactly" if advice.exact else "with some change of results"
        mended = f"{advice.refused - advice.left:,} of {counted(advice.refused, 'refusal')}"
        terminal.line_of(("Rewrite the model", HEADING), f" {how}, to fix {mended}:")
    show_command(advice.command)


def show_plan(
    path: Path, summary: PlanSummary, troubles: Sequence[str], by_operation: bool = False
) -> None:
    """`troubles` are sentences on what goes wrong in a client."""
    terminal = Terminal()
    operations = counted(sum(part.operations for part in summary.shares), "operation")
    partitions = counted(len(summary.steps), "partition")
    terminal.line_of((str(path), HEADING), f": {operations} in {partitions}")
    if summary.unplaced:
        unplaced = counted(len(summary.unplaced), "operation")
        terminal.line_of(("The model cannot run", BAD), f": no device takes {unplaced}.")
    for sentence in troubles:
        terminal.line_of((sentence, BAD))
    _show_shares(terminal, summary)
    if by_operation:
        _show_support(terminal, summary)
    if len(summary.steps) > 1:
        _show_partitions(terminal, summary)
    if summary.causes:
        _show_causes(terminal, summary)
        if summary.unshaped_inputs:
            terminal.line()
            terminal.line_of(
                f"Some dimensions of {listed(summary.unshaped_inputs)} are unknown. "
                "Devices may take more operations if you set them with --input-shape."
            )


def show_client_note(client: str | None) -> None:
    terminal = Terminal()
    terminal.line()
    if client is None:
        note = "TFLite's NNAPI delegate has limits of its own; for those, add --client tflite."
    else:
        note = "As TFLite's NNAPI delegate (LiteRT 2.2.0) would; litert-cpu runs the rest."
    terminal.line_of((note, FAINT))


def show_levels(path: Path, levels: Sequence[LevelSummary]) -> None:
    terminal = Terminal()
    terminal.line_of((str(path), HEADING), ": what a device of each feature level can take")
    has_work = any(level.total_multiply_accumulates for level in levels)

    def row(level: LevelSummary) -> list[Piece]:
        is_whole = level.operations == level.total_operations
        taken = f"{level.operations:,} of {level.total_operations:,}"
        work = [share(level.multiply_accumulates, level.total_multiply_accumulates)]
        return [
            str(level.feature_level),
            android_release(level.feature_level),
            (taken, GOOD if is_whole else CAUTION),
            *(work if has_work else []),
            str(level.partitions),
            tallied(level.left, most=2),
        ]

    terminal.line()
    headers = [">level", "Android", ">operations", *([">MACs"] if has_work else []), ">partitions"]
    terminal.table([*headers, "left out"], map(row, levels))
    terminal.line()
    terminal.line_of(
        ("For the reasons at level N, give --device feature-level-N in place of --levels.", FAINT)
    )


def show_fix_for_unplaced(fix: str) -> None:
    terminal = Terminal()
    terminal.line()
    show_fix(terminal, fix)


def device_name(device: str | None) -> Piece:
    if device is None:
        return "no device", BAD
    return device, CAUTION if device == REFERENCE else GOOD


def _show_shares(terminal: Terminal, summary: PlanSummary) -> None:
    operations = sum(part.operations for part in summary.shares)
    products = sum(part.multiply_accumulates for part in summary.shares)
    headers = ["device", ">operations", ">share"]
    rows = []
    for part in summary.shares:
        row = [device_name(part.device), f"{part.operations:,}", share(part.operations, operations)]
        work = [magnitude(part.multiply_accumulates), share(part.multiply_accumulates, products)]
        rows.append(row + work if products else row)
    terminal.line()
    terminal.table([*headers, ">multiply-accumulates", ">share"] if products else headers, rows)


def _show_support(terminal: Terminal, summary: PlanSummary) -> None:
    numbers = {(c.device, c.cause): number for number, c in enumerate(summary.causes, 1)}

    def answer(placed: Placement, device: str) -> tuple[str, str]:
        if device == placed.device:
            return "runs", GOOD
        if device not in placed.refusals:
            return "could", ""
        number = numbers.get((device, cause_of(placed.refusals[device])))
        return ("-", FAINT) if number is None else (f"no [{number}]", CAUTION)

    alike = defaultdict(list)
    for placed in summary.operations:
        answers = tuple(answer(placed, device) for device in summary.devices)
        alike[placed.type, answers].append(placed)
    used = {word for _, answers in alike for word, _ in answers}
    legend = (f"{word}: {meaning}" for word, meaning in LEGEND.items() if word in used)
    terminal.heading("Operations", "; ".join(legend))
    types = list(dict.fromkeys(type for type, _ in alike))
    rows = sorted(alike, key=lambda row: types.index(row[0]))
    terminal.table(
        ["type", ">count", *summary.devices],
        (
            [short_type(type, with_format=True), f"{len(alike[type, answers]):,}", *answers]
            for type, answers in rows
        ),
    )


def _show_partitions(terminal: Terminal, summary: PlanSummary) -> None:
    has_subgraphs = any(step.subgraph for step in summary.steps)

    def row(number: int, step: Partition) -> list[Piece]:
        kinds = tallied(step.types, most=2)
        if step.enters:
            kinds += f" over subgraphs {listed(step.enters)}"
        received = "unknown" if step.bytes_in is None else byte_size(step.bytes_in)
        graph = [str(step.subgraph or "main")] if has_subgraphs else []
        indexes = index_ranges(step.operations, most=2)
        return [str(number), device_name(step.device), received, *graph, indexes, kinds]

    crossing = summary.crossing_bytes
    amount = "unknown until run time" if crossing is None else byte_size(crossing)
    terminal.heading("Partitions", f"data that crosses between them: {amount}")
    terminal.table(
        [">#", "device", ">receives", *(["graph"] if has_subgraphs else []), "operations", "types"],
        (row(*numbered) for numbered in enumerate(summary.steps[:MOST_PARTITIONS], 1)),
    )
    terminal.rest(len(summary.steps) - MOST_PARTITIONS)


def _show_causes(terminal: Terminal, summary: PlanSummary) -> None:
    terminal.heading("Refusals")
    for number, cause in enumerate(summary.causes[:MOST_CAUSES], 1):
        _show_cause(terminal, number, cause, len(summary.steps))
    terminal.rest(len(summary.causes) - MOST_CAUSES)
    if best := summary.best_fix:
        terminal.line()
        terminal.line_of(
            ("Fix [1] first", HEADING),
            f": if {best.device} took {counted(len(best.operations), 'more operation')}, "
            f"{len(summary.steps):,} partitions would become {best.partitions_if_fixed:,}.",
        )


def _show_cause(terminal: Terminal, number: int, cause: RefusalGroup, partitions: int) -> None:
    first = cause.operations[0]
    refusal = first.refusals[cause.device]
    terminal.line_of((f"[{number}] ", CAUTION), (cause.device, NAME), f": {cause.cause}", indent=2)

    if len(cause.operations) > 1:
        kinds = tallied(Counter(placed.type for placed in cause.operations), most=4)
        terminal.line_of(f"{kinds}: {_places(cause.operations)}", indent=6)
    if refusal.reason != cause.cause:
        terminal.line_of(f"{first}: {refusal.reason}", indent=6)
    elif len(cause.operations) == 1:
        terminal.line_of(str(first), indent=6)
    if (cause.partitions_if_fixed or partitions) < partitions:
        remaining = counted(cause.partitions_if_fixed or 0, "partition")
        terminal.line_of((f"fixing it would leave {remaining}", FAINT), indent=6)
    show_fix(terminal, refusal.fix, indent=6)


def _places(operations: Sequence[Placement]) -> str:
    by_subgraph = defaultdict(list)
    for placed in operations:
        by_subgraph[placed.subgraph].append(placed.index)
    places = [
        in_subgraph(number, f"operation{'s' if len(found) > 1 else ''} {index_ranges(found)}")
        for number, found in by_subgraph.items()
    ]
    return "; ".join(places[:4]) + ("; and more" if places[4:] else "")

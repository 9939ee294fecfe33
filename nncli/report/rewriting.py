"""The report of `nncli adapt`, parts of which `nncli quantize` shares."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nncli.checking.difference import RunningDifference
from nncli.graph.description import describe_tensor
from nncli.model import TENSOR_INT64, Operand, level_name
from nncli.report.messages import MOST_PROBLEMS, show_command, show_fix, show_problems
from nncli.report.terminal import BAD, CAUTION, FAINT, GOOD, HEADING, NAME, Piece, Terminal
from nncli.report.wording import byte_size, counted, share, tallied, tensor_type
from nncli.rewrite.adapting import Adaptation
from nncli.rewrite.edges import EdgeChange
from nncli.rewrite.explaining import Unrewritten
from nncli.rewrite.rule import Fidelity
from nncli.rewrite.yolo_options import Head

MOST_MISSES = 2  # for each operation


def _typed(operand: Operand) -> str:
    described = describe_tensor(replace(operand, shape=operand.open_shape))
    return tensor_type(
        replace(described, type="int64") if operand.type == TENSOR_INT64 else described
    )


def show_edges(terminal: Terminal, edges: Sequence[EdgeChange]) -> None:
    if not edges:
        terminal.line_of("The inputs and outputs are unchanged.")
        return
    terminal.line_of(("The inputs and outputs change", CAUTION))
    for role, name, before, after in edges:
        state = " is new" if before is None else " is gone" if after is None else ""
        terminal.line_of(f"{role} ", (name, NAME), state, indent=2)
        for word, operand in (("was", before), ("now", after)):
            if operand is not None and after is not None:
                terminal.line_of((f"{word} ", FAINT), _typed(operand), indent=4)


def decibels(sqnr: float) -> str:
    return "-" if sqnr == math.inf else f"{sqnr:.1f} dB"


def show_differences(terminal: Terminal, outputs: Sequence[RunningDifference], data: str) -> None:
    terminal.heading("Difference", f"on {data}, in real values")
    terminal.table(
        ["output", ">elements that differ", ">largest error", ">SQNR"],
        (
            [
                (each.name, NAME),
                share(each.differing, each.elements) if each.differing else ("none", GOOD),
                f"{each.largest_error:.3g}",
                decibels(each.sqnr),
            ]
            for each in outputs
        ),
    )


def show_random_inputs_note(command: str) -> None:
    Terminal().line_of(("Random inputs can hide a loss. Check it on real ones:", CAUTION), indent=2)
    show_command(command)


def show_decoding(head: Head) -> None:
    units = "fractions" if head.extent == (1, 1) else "pixels"
    terminal = Terminal()
    terminal.heading("Decoding", f"YOLO {head.layout}'s layout, with boxes in {units}")
    terminal.line_of(
        f"Detections are of {head.classes:,} {'class' if head.classes == 1 else 'classes'}. "
        "Boxes are top, left, bottom, right, in fractions of the input.",
        indent=2,
    )


def show_raw_head_note() -> None:
    Terminal().line_of(
        "The output is shaped like YOLO's; --decode-yolo makes it finished detections."
    )


def show_adaptation(edges: Sequence[EdgeChange], adaptation: Adaptation, goal: str) -> None:
    terminal = Terminal()
    show_edges(terminal, edges)
    alike: dict[tuple[str, bool], Counter[str]] = defaultdict(Counter)
    for change in adaptation.changes:
        kind = change.operation.rpartition(":")[2]
        alike[change.rewrite, change.fidelity is Fidelity.APPROXIMATE][kind] += 1
    terminal.heading("Changes", "" if alike else "none")
    if alike:
        terminal.table(
            ["rewrite", "results", "of"],
            (
                [
                    name,
                    ("approximate", CAUTION) if is_approximate else "exact",
                    tallied(dict(kinds.most_common()), 2),
                ]
                for (name, is_approximate), kinds in alike.items()
            ),
        )
    if adaptation.left:
        operations = counted(len(adaptation.left), "operation")
        terminal.heading("Left", f"{operations} that {goal} refuses")
        show_problems(terminal, adaptation.left)


def show_unrewritten(operations: Sequence[Unrewritten], fix: str) -> None:
    terminal = Terminal()
    alike = defaultdict(list)
    for each in operations:
        nearest = (miss for miss in each.misses if miss.distance is each.misses[0].distance)
        alike[each.place.type, each.reason, tuple(nearest)[:MOST_MISSES]].append(each.place)
    if alike:
        terminal.heading("Why no rewrite applies", "the nearest rules; --json lists all")
    for (_, reason, misses), (first, *others) in list(alike.items())[:MOST_PROBLEMS]:
        more = f" and {len(others):,} like it" if others else ""
        terminal.line_of((str(first), NAME), more, reason and f": {reason}", indent=2)
        for miss in misses:
            terminal.line_of(miss.rule.name, (f": {miss.reason}", FAINT), indent=4)
    terminal.rest(sum(map(len, list(alike.values())[MOST_PROBLEMS:])))
    show_fix(terminal, fix)


def show_written(target: Path, operations: int, level: int | None, *verdict: Piece) -> None:
    terminal = Terminal()
    terminal.line()
    size = byte_size(target.stat().st_size)
    needs = "not valid NNAPI" if level is None else level_name(level)
    facts = f": {size}, {counted(operations, 'operation')}, {needs}"
    terminal.line_of((str(target), HEADING), facts)
    for piece in verdict:
        terminal.line_of(piece, indent=2)


def adaptation_verdict(adaptation: Adaptation, goal: str) -> Piece:
    if adaptation.left:
        return f"{goal} still refuses {counted(len(adaptation.left), 'operation')}", BAD
    return f"{goal} takes all of it", GOOD

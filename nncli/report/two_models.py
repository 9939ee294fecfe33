"""The reports of `nncli compare MODEL OTHER`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from nncli.checking.comparison.models import ModelComparison, SharedTensor, Structure, paired
from nncli.checking.judge import Judgement
from nncli.errors import NnapiError, shortened
from nncli.report.lines import Lines
from nncli.report.terminal import BAD, CAUTION, FAINT, GOOD, HEADING, NAME, Piece, Terminal
from nncli.report.wording import byte_size, counted, magnitude, share, tensor_type
from nncli.workflows.comparing import Agreement, Disagreement, OutputAgreement

MOST_ROWS, MOST_OWN_ERRORS, MOST_DISAGREEMENTS, MOST_LINES = 80, 3, 5, 10


class ModelFile(NamedTuple):
    path: Path
    bytes: int
    structure: Structure


def show_two_models(
    files: Sequence[ModelFile], seed: int | None, found: ModelComparison, passed: bool | None
) -> None:
    """`seed` is None unless the inputs were random, and `passed` unless there is a verdict."""
    terminal = Terminal()
    show_summary(terminal, files, seed, found, passed)
    _show_structure(terminal, files)
    if any(shared.accumulated.differing for shared in found.tensors):
        _show_tensors(terminal, found.tensors, largest_own_errors(found))
    elif found.tensors:
        terminal.heading("Shared tensors", f"{len(found.tensors):,}, all identical")


def show_summary(
    terminal: Lines,
    files: Sequence[ModelFile],
    seed: int | None,
    found: ModelComparison,
    passed: bool | None,
) -> None:
    _show_title(terminal, files, "" if seed is None else f", on random inputs (seed {seed})")
    if passed is not None:
        terminal.line_of(("Passed", GOOD) if passed else ("Failed", BAD))
    for name, difference in found.outputs.items():
        _show_output(terminal, name, difference)
        if difference.mismatch:
            terminal.line_of((difference.mismatch.message, BAD), indent=4)
    _show_notes(terminal, found.notes)
    if lossy := largest_own_errors(found):
        terminal.heading("Largest own errors")
    for worst in lossy:
        terminal.line_of((f"{_own_sqnr(worst):5.1f} dB", CAUTION), f"  {worst}", indent=2)


def _show_notes(terminal: Lines, notes: Sequence[str]) -> None:
    if notes:
        terminal.heading("Notes")
    for note in notes[:MOST_LINES]:
        terminal.line_of(note, indent=2)
    terminal.rest(len(notes) - MOST_LINES)


def largest_own_errors(found: ModelComparison) -> list[SharedTensor]:
    lossy = (shared for shared in found.tensors if shared.own and shared.own.differing)
    return sorted(lossy, key=_own_sqnr)[:MOST_OWN_ERRORS]


def show_agreement(
    files: Sequence[ModelFile],
    agreement: Agreement,
    compared: int,
    names: Sequence[str],
    failures: Mapping[str, NnapiError],
    notes: Sequence[str],
) -> None:
    """`compared` counts the files, and `names` has one for each file or each window of a clip."""
    terminal = Terminal()
    windows = f", in {counted(len(names), 'window')}" * (len(names) > compared)
    _show_title(terminal, files, f", on {counted(compared, 'file')}{windows}")
    if agreement.top1_agreement is not None:
        agreeing = share(agreement.samples - len(agreement.disagreements), agreement.samples)
        terminal.line_of("top-1 agreement ", (agreeing, HEADING), indent=2)
    for name, output in agreement.outputs.items():
        _show_output(terminal, name, output)
        if output.differing:
            worst = f"worst on {names[output.worst_sample]}: {output.worst_sqnr:.1f} dB"
            terminal.line_of((worst, FAINT), indent=4)
    if agreement.disagreements:
        _show_disagreements(terminal, agreement.disagreements, names)
    _show_notes(terminal, notes)
    _show_structure(terminal, files)
    if failures:
        terminal.heading("Failed", counted(len(failures), "file"))
    for name, error in list(failures.items())[:MOST_LINES]:
        terminal.line_of((name, BAD), f": {error.message}", indent=2)
    terminal.rest(len(failures) - MOST_LINES)


def _show_disagreements(
    terminal: Terminal, disagreements: Sequence[Disagreement], names: Sequence[str]
) -> None:
    def row(each: Disagreement) -> list[Piece]:
        scores = (f"{a:.4g}, {b:.4g}" for a, b in (each.scores, each.other_scores))
        return [names[each.sample], ", ".join(map(str, each.classes)), *scores]

    widest = sorted(disagreements, key=lambda each: -each.gap)[:MOST_DISAGREEMENTS]
    terminal.heading("Different top classes", "the widest gaps first; close scores are a near tie")
    terminal.table(["file", "classes", "scores in first", "in second"], map(row, widest))
    terminal.rest(len(disagreements) - MOST_DISAGREEMENTS)


def _show_title(terminal: Lines, files: Sequence[ModelFile], inputs: str) -> None:
    first, second = ((str(file.path), HEADING) for file in files)
    terminal.line_of(second, " against ", first, inputs)


def _show_output(terminal: Lines, name: str, output: Judgement | OutputAgreement) -> None:
    amount, where = "identical", f" in {output.part}" if output.part else ""
    if output.differing:
        amount = f"SQNR {output.sqnr:.1f} dB{where}, largest error {output.largest_error:.3g}"
    terminal.line_of((shortened(name), NAME), f"  {amount}", indent=2)


def _own_sqnr(shared: SharedTensor) -> float:
    return shared.own.sqnr if shared.own else math.inf


def _show_structure(terminal: Terminal, files: Sequence[ModelFile]) -> None:
    first, second = (file.structure for file in files)
    terminal.heading("Structure")
    terminal.table(["", ">first", ">second", ">change"], _structure_rows(files))
    for role, before, after in (
        ("input", first.inputs, second.inputs),
        ("output", first.outputs, second.outputs),
    ):
        old = {edge.name: tensor_type(edge) for edge in before}
        pairs = paired(list(old), [edge.name for edge in after])
        for edge in after:
            was, now = old.get(pairs.get(edge.name, ""), "absent"), tensor_type(edge)
            if was != now:
                terminal.line_of(f"{role} ", (shortened(edge.name), NAME), f": {now}", indent=2)
                terminal.line_of((f"was {was}", FAINT), indent=4)


def _structure_rows(files: Sequence[ModelFile]) -> Iterator[list[Piece]]:
    first, second = (file.structure for file in files)
    for what, before, after, written in (
        ("file", files[0].bytes, files[1].bytes, byte_size),
        ("constants", first.constant_bytes, second.constant_bytes, byte_size),
        (
            "multiply-accumulates",
            first.multiply_accumulates,
            second.multiply_accumulates,
            magnitude,
        ),
    ):
        ratio = f"{after / before:.2f}×" if before and after != before else ""
        yield [what, written(before), written(after), ratio]
    yield ["feature level", str(first.feature_level), str(second.feature_level), ""]
    counts = {"operations": (sum(first.operations.values()), sum(second.operations.values()))}
    for type in {**first.operations, **second.operations}:
        if first.operations.get(type) != second.operations.get(type):
            counts[f"  {type}"] = first.operations.get(type, 0), second.operations.get(type, 0)
    for what, (before, after) in counts.items():
        yield [what, f"{before:,}", f"{after:,}", f"{after - before:+,}" if after != before else ""]


def _show_tensors(
    terminal: Terminal, tensors: Sequence[SharedTensor], worst: Sequence[SharedTensor]
) -> None:
    def cell(difference: Judgement | None) -> str:
        if difference is None:
            return "?"
        return f"{difference.sqnr:.1f}" if difference.differing else "equal"

    def row(shared: SharedTensor) -> list[Piece]:
        own: Piece = (f"! {cell(shared.own)}", CAUTION) if shared in worst else cell(shared.own)
        kind = shared.type.rpartition(":")[2]
        return [
            str(shared.index),
            kind,
            shortened(shared.tensor, 30),
            own,
            cell(shared.accumulated),
        ]

    kept = {id(shared) for shared in sorted(tensors, key=_own_sqnr)[:MOST_ROWS]}
    terminal.heading("Shared tensors", "SQNR in dB, ! among the largest own errors")
    terminal.table(
        [">#", "type", "tensor", ">own", ">accum."], (row(t) for t in tensors if id(t) in kept)
    )
    terminal.rest(len(tensors) - MOST_ROWS)

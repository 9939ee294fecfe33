"""The report of `nncli quantize`."""

import glob
from pathlib import Path

from nncli.errors import shortened
from nncli.graph import Validation
from nncli.model import short_type
from nncli.report.messages import show_problems
from nncli.report.rewriting import decibels, show_edges, show_written
from nncli.report.terminal import CAUTION, FAINT, NAME, Terminal
from nncli.report.wording import byte_size, counted, share
from nncli.workflows.quantizing import Quantized

MOST_LAYERS = 5


def show_quantized(result: Quantized, is_evaluated: bool) -> None:
    terminal = Terminal()
    show_edges(terminal, result.interface_changes)
    terminal.line()
    operations = counted(result.quantized_operations, "operation")
    if files := result.calibration_samples:
        terminal.line_of(f"Quantized {operations}, calibrated on {counted(files, 'file')}.")
    else:
        terminal.line_of(f"Shrank the weights of {operations}.")
    if files or result.integer_share:
        in_integers = share(result.integer_share, 1)
        terminal.line_of(f"{in_integers} of the multiply-accumulates are in integers.")
    if partitions := result.partitions:
        more = partitions.total - partitions.before_search
        cost = f"; the layers that the target needs in float add {more:,}" if more > 0 else ""
        terminal.line_of(
            f"On the named devices it has {counted(partitions.total, 'partition')}{cost}."
        )
    if result.left:
        terminal.heading("Left in float")
        show_problems(terminal, result.left)
    if result.samples:
        _show_differences(terminal, result, is_evaluated)
    else:
        terminal.line_of(("The error was not measured; for that, give --evaluate DIR.", CAUTION))
    if result.layers:
        terminal.heading("Layers that lose most", "the outputs' SQNR if only this one rounded")
        terminal.table(
            [">SQNR", "type", "name"],
            (
                [decibels(layer.sqnr), short_type(layer.type), (_pattern(layer.name), NAME)]
                for layer in result.layers[:MOST_LAYERS]
            ),
        )
        terminal.line_of(("To leave one in float, add --keep-float 'NAME'.", FAINT), indent=2)


def _show_differences(terminal: Terminal, result: Quantized, is_evaluated: bool) -> None:
    data = counted(result.samples, "input")
    if result.calibration_samples and not is_evaluated:
        data += " set aside from calibration" if result.is_independent else " that set the ranges"
    terminal.heading("Difference", f"on {data}")
    terminal.table(
        ["output", ">largest error", ">SQNR", ">target"],
        (
            [
                (name + f", {each.part}" * bool(each.part), NAME),
                f"{each.largest_error:.3g}",
                decibels(each.sqnr),
                f"{result.min_sqnr[name]:g} dB" if name in result.min_sqnr else "-",
            ]
            for name, each in result.outputs.items()
        ),
    )
    if result.calibration_samples and not result.is_independent:
        note = "So few files flatter the result. Give more, or check it with --evaluate DIR."
        terminal.line_of((note, CAUTION), indent=2)
    if result.top1_agreement is not None:
        agreeing = round(result.top1_agreement * result.samples)
        runs = counted(result.samples, "run")
        sentence = f"The top class agrees with the float model's in {agreeing:,} of {runs}."
        terminal.line_of(sentence, indent=2)


def _pattern(name: str) -> str:
    """The name or, if it is long, a shorter pattern for it that --keep-float accepts."""
    short = shortened(name)
    return name if short == name else glob.escape(short.removesuffix("...")) + "*"


def show_quantized_file(target: Path, validation: Validation, before: int, after: int) -> None:
    size = f"{after / before:.0%} of the source's {byte_size(before)}"
    show_written(target, validation.model.operation_count, validation.feature_level, size)
    if validation.problems:
        terminal = Terminal()
        terminal.heading("Above the feature level")
        show_problems(terminal, validation.problems)

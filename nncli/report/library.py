"""The report of `nncli compile --target`."""

from collections.abc import Sequence
from pathlib import Path

from nncli.compiler.android.archive import Archive
from nncli.compiler.standalone.library import Library
from nncli.compiler.standalone.platforms import ALL_ISAS
from nncli.graph.description import describe_tensor
from nncli.model import Model, Operand, OperandType
from nncli.report.terminal import HEADING, NAME, Terminal
from nncli.report.wording import byte_size, tensor_type
from nncli.tensors.preprocessing import Preprocessing
from nncli.workflows.samples import reading_for


def show_library(source: Path, model: Model, library: Library, paths: Sequence[Path]) -> None:
    terminal = Terminal()
    code = (
        "every instruction set" if library.isa == ALL_ISAS else f"the instruction set {library.isa}"
    )
    goal = f": compiled for {library.platform}, with {code}"
    terminal.line_of((str(source), HEADING), goal)
    terminal.line()
    whole = "archive, with an emulator's copy" if isinstance(library, Archive) else "whole library"
    rows = [
        ["code and tables", byte_size(library.code_bytes)],
        ["weights", byte_size(library.weight_bytes)],
        [whole, byte_size(len(library.archive))],
        ["workspace, for each concurrent run", byte_size(library.workspace_bytes)],
    ]
    terminal.table(["part", ">size"], rows)
    terminal.heading("Wrote")
    for path in paths:
        terminal.line_of(str(path), indent=2)
    if isinstance(library, Archive):
        _show_class(terminal, model, library)
        return
    terminal.line()
    terminal.line_of("`nncli compile --help` shows how to build the example and check its output.")


def _show_class(terminal: Terminal, model: Model, archive: Archive) -> None:
    terminal.heading(archive.java_class, "for 64-bit phones from Android 5, and the emulator")
    for signature in archive.signatures:
        terminal.line_of(signature, indent=2)
    terminal.line()
    reading, operands = reading_for(model), model.outputs | model.inputs
    for identifier, name in archive.tensors.items():
        operand = operands[name]
        terminal.line_of(
            (identifier, NAME), f": {tensor_type(describe_tensor(operand, name))}", indent=2
        )
        wanted = reading.preprocessing(name, operand)
        if name in model.inputs and wanted.normalizes:
            terminal.line_of(f"it takes {_pixels(wanted, operand)}", indent=4)
    terminal.line()
    terminal.line_of(f'In Gradle, add implementation(files("libs/{archive.name}.aar")).')
    terminal.line_of("`nncli compile --help` shows how to check it.")


def _pixels(wanted: Preprocessing, operand: Operand) -> str:
    """What an app must make of an image."""
    order = "BGR" if wanted.bgr else "RGB"
    if operand.type is OperandType.TENSOR_QUANT8_ASYMM and wanted.is_whole_range_of(operand):
        return f"plain {order} bytes"
    stated = wanted.spelled_out(operand)
    mean, std = (",".join(f"{n:g}" for n in numbers) for numbers in (stated.mean, stated.std))
    stored = ", stored as `quantize` in INPUTS gives it" * operand.quantized
    return f"(pixel − {mean}) / {std} in {order} order{stored}"

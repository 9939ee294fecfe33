"""The report of `nncli compile --target`."""

from collections.abc import Sequence
from pathlib import Path

from nncli.compiler.standalone.library import Library
from nncli.report.terminal import HEADING, Terminal
from nncli.report.wording import byte_size


def show_library(source: Path, library: Library, paths: Sequence[Path]) -> None:
    terminal = Terminal()
    goal = f": compiled for {library.platform}, with the instruction set {library.isa}"
    terminal.line_of((str(source), HEADING), goal)
    terminal.line()
    rows = [
        ["code and tables", byte_size(library.code_bytes)],
        ["weights", byte_size(library.weight_bytes)],
        ["whole library", byte_size(len(library.archive))],
        ["workspace, for each concurrent run", byte_size(library.workspace_bytes)],
    ]
    terminal.table(["part", ">size"], rows)
    terminal.heading("Wrote")
    for path in paths:
        terminal.line_of(str(path), indent=2)
    terminal.line()
    terminal.line_of("`nncli compile --help` shows how to build the example and check its output.")

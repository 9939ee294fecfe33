"""The report of `nncli compile --target`."""

from collections.abc import Sequence
from pathlib import Path

from nncli.compiler.android.archive import Archive
from nncli.compiler.standalone.library import Library
from nncli.report.terminal import HEADING, Terminal
from nncli.report.wording import byte_size


def show_library(source: Path, library: Library, paths: Sequence[Path]) -> None:
    terminal = Terminal()
    goal = f": compiled for {library.platform}, with the instruction set {library.isa}"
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
        terminal.heading(library.java_class)
        for signature in library.signatures:
            terminal.line_of(signature, indent=2)
        return
    terminal.line()
    terminal.line_of("`nncli compile --help` shows how to build the example and check its output.")

"""The reports of `nncli ops`."""

from collections.abc import Sequence

from nncli.errors import either
from nncli.model import level_name
from nncli.ops.manual import OperationEntry
from nncli.report.terminal import FAINT, HEADING, NAME, Terminal


def short_type(type: str) -> str:
    return type.removeprefix("TENSOR_")


def show_operations(entries: Sequence[OperationEntry]) -> None:
    terminal = Terminal()
    terminal.table(
        ["operation", ">code", ">level", "what it does"],
        (
            [(entry.name, NAME), str(entry.code), str(entry.feature_level), entry.description[0]]
            for entry in sorted(entries, key=lambda entry: entry.name)
        ),
    )
    terminal.line()
    terminal.line_of(("`nncli ops NAME` shows an operation's forms, types and rules.", FAINT))


def show_operation(entry: OperationEntry) -> None:
    terminal = Terminal()
    since = level_name(entry.feature_level)
    terminal.line_of((entry.name, HEADING), f": code {entry.code}, from {since}")
    for paragraph in entry.description:
        terminal.line_of(paragraph, indent=2)

    counts = sorted({len(form.arguments) for form in entry.forms})
    terminal.heading("Forms", f"{either(counts)} inputs" if len(counts) > 1 else "")
    terminal.line_of(entry.synopsis, indent=2)
    for title, arguments in (("Inputs", entry.inputs), ("Outputs", entry.outputs)):
        terminal.heading(title)
        terminal.table(
            ["", "", ""], ([(a.name, NAME), a.type, "; ".join(a.notes)] for a in arguments)
        )
    if variables := list(entry.types[0].types):
        terminal.heading("Types")
        terminal.table(
            [*variables, ">level"],
            ([*map(short_type, row.types.values()), str(row.feature_level)] for row in entry.types),
        )
    if entry.rules:
        terminal.heading("Rules")
        terminal.table(["", ""], (["-", rule] for rule in entry.rules))

"""The report of `nncli devices --ops`."""

from collections import defaultdict

from nncli.checking.supported import SupportTable
from nncli.devices import DeviceInfo
from nncli.report.operations import short_type
from nncli.report.terminal import FAINT, NAME, Piece, Terminal

NO_VARIABLE = "other"  # the row of operations whose types are fixed, or are those of a subgraph


def show_supported(info: DeviceInfo, table: SupportTable) -> None:
    terminal = Terminal()
    taken = [name for name, rows in table.items() if any(row.supported for row in rows)]
    terminal.heading(info.name, f"{len(taken)} of the {len(table)} standard operations")

    by_type = _by_main_type(table)
    rows: list[list[Piece]] = [[(type, NAME), ", ".join(names)] for type, names in by_type.items()]
    if taken and (refused := sorted(table.keys() - taken)):
        rows.append([("not at all", FAINT), (", ".join(refused), FAINT)])
    for extension in info.extensions:
        declared = ", ".join(declaration.name for declaration in extension.operations)
        rows.append([(extension.name, NAME), declared or "those of the source model"])
    terminal.table(["", ""], rows)
    if any(name.endswith("*") for names in by_type.values() for name in names):
        terminal.line_of(
            ("* with only some types of its other operands; see --json", FAINT), indent=2
        )


def _by_main_type(table: SupportTable) -> dict[str, list[str]]:
    """The operations that are taken, by the type of their first variable."""
    by_type = defaultdict(list)
    for name, rows in sorted(table.items()):
        answers = defaultdict(list)
        for row in rows:
            answers[short_type(next(iter(row.types.values()), NO_VARIABLE))].append(row.supported)
        for type, supported in answers.items():
            if any(supported):
                by_type[type].append(name if all(supported) else f"{name}*")
    return dict(sorted(by_type.items()))

"""The reports of `nncli devices` without a model."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nncli.checking.supported import SupportTable
from nncli.devices import DeviceInfo, Driver
from nncli.devices.discovery import LEVEL_PROFILES, Unavailable
from nncli.report.operations import short_type
from nncli.report.terminal import CAUTION, FAINT, GOOD, NAME, Piece, Terminal, text
from nncli.report.wording import counted, listed, tallied

if TYPE_CHECKING:
    from nncli.workflows.recording import Recording

NO_VARIABLE = "other"  # the row of operations whose types are fixed, or are those of a subgraph


def show_devices(devices: Sequence[Driver | Unavailable]) -> None:
    loaded = {device.info.name for device in devices if not isinstance(device, Unavailable)}
    levels = [source.name for source in LEVEL_PROFILES]
    folded = levels if loaded.issuperset(levels) else []

    rows: list[list[Piece]] = []
    for device in devices:
        if isinstance(device, Unavailable):
            rows += _unavailable_rows(device)
        elif device.info.name not in folded:
            rows += _rows(device.info)
    if folded:
        about = "profiles that take exactly what feature level N allows"
        rows.append([("feature-level-N", NAME), "profile", f"1-{len(folded)}", about])
    Terminal().table(["=device", "type", ">level", "about"], rows)


def _rows(info: DeviceInfo) -> list[list[Piece]]:
    facts = [f"version {info.version}"] if info.version else []
    if info.exact:
        facts.append("bit-exact when quantized")
    if info.extensions:
        facts.append(f"offers {listed(extension.name for extension in info.extensions)}")
    rows: list[list[Piece]] = [
        [(info.name, NAME), info.type.value, str(info.feature_level), info.description]
    ]
    if facts:
        rows.append(["", "", "", ("; ".join(facts), FAINT)])
    return rows


def _unavailable_rows(device: Unavailable) -> list[list[Piece]]:
    cause = text(("unavailable", CAUTION), f": {device.error.message}")
    rows: list[list[Piece]] = [[(device.name, FAINT), "", "", cause]]
    if device.error.fix:
        rows.append(["", "", "", text(("fix", GOOD), f": {device.error.fix}")])
    return rows


def show_supported(info: DeviceInfo, table: SupportTable) -> None:
    terminal = Terminal()
    taken = [name for name, rows in table.items() if any(row.supported for row in rows)]
    terminal.heading(info.name, f"{len(taken)} of the {len(table)} standard operations")

    by_type = _by_main_type(table)
    rows: list[list[Piece]] = [[(type, NAME), ", ".join(names)] for type, names in by_type.items()]
    if taken and (refused := sorted(table.keys() - taken)):
        rows.append([("unsupported", FAINT), (", ".join(refused), FAINT)])
    for extension in info.extensions:
        declared = ", ".join(declaration.name for declaration in extension.operations)
        rows.append([(extension.name, NAME), declared or "those of the source model"])
    terminal.table(["", ""], rows)
    if any(name.endswith("*") for names in by_type.values() for name in names):
        terminal.line_of(
            ("* only with some types of its other operands; --json lists them", FAINT), indent=2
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


def show_recording(recording: "Recording") -> None:
    terminal, result = Terminal(), recording.agreement
    operations = counted(len(recording.operations), "standard operation")
    terminal.line_of(
        "Wrote ", (str(recording.profile), NAME), f": {recording.device} takes {operations}."
    )
    share = f"{result.agreed:,} of {result.tested:,} random operations"
    terminal.line_of(
        "The profile agrees with the device on ",
        (share, GOOD if result.agreed == result.tested else CAUTION),
        f". The device takes {result.taken_by_device:,} of them.",
    )
    for side, wrong in (
        ("device", result.only_device_takes),
        ("profile", result.only_profile_takes),
    ):
        if wrong:
            terminal.line_of(f"only the {side} takes: {tallied(Counter(wrong), most=8)}", indent=2)

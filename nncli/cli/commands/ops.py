from dataclasses import replace

import click

from nncli.cli import options
from nncli.cli.command import command
from nncli.devices.discovery import open_device
from nncli.errors import BadData, suggest
from nncli.ops import EXTRA, standard_operations
from nncli.ops.catalog import extra_operations
from nncli.ops.manual import OperationEntry, entry
from nncli.report.operations import show_operation, show_operations
from nncli.report.strict_json import print_json


def _complete_name(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    return [name for name in standard_operations() if name.startswith(incomplete.upper())]


@command("nncli ops", "nncli ops CONV_2D", "nncli ops FIBONACCI --device sample-fibonacci")
@click.argument("name", required=False, shell_complete=_complete_name)
@options.devices
def ops_command(name: str | None, devices: options.Devices, as_json: bool) -> None:
    """List the operations or, given a NAME or code, show its arguments, types and feature levels.

    The operations of extensions are included for each device that is named.
    """
    entries = [entry(declaration) for declaration in standard_operations().values()]
    entries += _extension_entries(devices)
    if name is None:
        if as_json:
            print_json({"operations": entries})
        else:
            show_operations(entries)
    elif as_json:
        print_json(_find(name, entries))
    else:
        show_operation(_find(name, entries))


def _extension_entries(devices: options.Devices) -> list[OperationEntry]:
    offered = {e.name: e for device in devices or () for e in open_device(device).info.extensions}
    return [
        replace(entry(declaration), name=f"{name}:{declaration.name}")
        for name, extension in offered.items()
        for declaration in (
            extra_operations().values() if name == EXTRA.name else extension.operations
        )
    ]


def _find(name: str, entries: list[OperationEntry]) -> OperationEntry:
    wanted = name.upper().replace("-", "_").removeprefix("ANEURALNETWORKS_")
    for found in entries:
        if wanted in (found.name.upper(), found.name.rpartition(":")[2].upper(), str(found.code)):
            return found
    fix = suggest(wanted, (found.name for found in entries)) or "`nncli ops` lists them"
    raise BadData(f'NNAPI has no operation "{name}"', fix)

"""--client: a model and its devices as a client of NNAPI would prepare them."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click

from nncli.cli import options

client = click.option(
    "--client",
    type=click.Choice(["tflite"]),
    help="Give NNAPI only what TFLite's NNAPI delegate would, and leave the rest to litert-cpu.",
)


class ClientView(NamedTuple):
    loader: options.Loader
    devices: options.Devices


def as_client(
    client: str | None, loader: options.Loader, devices: options.Devices, compiler: options.Compiler
) -> ClientView:
    if client is None:
        return ClientView(loader, devices)
    from nncli.runtime.delegation import delegate_to

    delegation, drivers = delegate_to(devices, compiler.opener)
    return ClientView(
        replace(loader, delegation=delegation), None if drivers is None else [*drivers]
    )


def note_limits(client: str | None, path: Path) -> None:
    """Ends a report on a TFLite file by saying if it shows NNAPI's limits or the delegate's."""
    if path.suffix.lower() == ".tflite":
        from nncli.report.plan import show_client_note  # it loads rich, which a plain run skips

        show_client_note(client)

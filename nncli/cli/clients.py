"""--client: a model and its devices as a client of NNAPI would prepare them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from nncli.cli import options
from nncli.convert.options import ImportOptions
from nncli.devices.discovery import source_of
from nncli.errors import needs_extra, warn
from nncli.model import Model

if TYPE_CHECKING:  # these need LiteRT's schema
    from nncli.workflows.delegate.loading import Delegated
    from nncli.workflows.delegate.nodes import Finding
    from nncli.workflows.delegate.prediction import Phone

client = click.option(
    "--client",
    type=click.Choice(["tflite"]),
    help="Give NNAPI only what TFLite's NNAPI delegate would, and leave the rest to litert-cpu.",
)


@dataclass(frozen=True)
class DelegateLoader(options.Loader):
    """Gives each file as TFLite's delegate would split it on a phone."""

    phone: "Phone" = field(kw_only=True)

    def delegated(self, path: Path) -> "Delegated":
        from nncli.workflows.delegate.loading import load_delegated

        shapes = dict(self.input_shapes)
        flags = self.relaxed, self.strict, self.dynamic_range
        given = ImportOptions(shapes, self.expose_state, self.signature, True, *flags)
        return load_delegated(path, self.phone, given)

    def load(self, path: Path) -> Model:
        delegated = self.delegated(path)
        for sentence in delegated.prediction.troubles():
            warn(sentence)
        return delegated.model


class ClientView(NamedTuple):
    loader: options.Loader
    devices: options.Devices


def as_client(
    client: str | None, loader: options.Loader, devices: options.Devices, compiler: options.Compiler
) -> ClientView:
    if client is None:
        return ClientView(loader, devices)
    with needs_extra("litert", "--client tflite"):
        from nncli.workflows.delegate.devices import phone_with

    phone, drivers = phone_with(devices, compiler.opener)
    return ClientView(
        DelegateLoader(**vars(loader), phone=phone), None if drivers is None else [*drivers]
    )


def load_for_report(loader: options.Loader, path: Path) -> tuple[Model, "Delegated | None"]:
    """The model and, for a client, what a report says about the delegate."""
    if isinstance(loader, DelegateLoader):
        delegated = loader.delegated(path)
        return delegated.model, delegated
    return loader.load(path), None


def delegate_data(delegated: "Delegated | None") -> dict[str, object]:
    if delegated is None:
        return {"delegate": None}
    prediction = delegated.prediction

    def finding_data(finding: "Finding") -> dict[str, object]:
        node = finding.node
        place = {"subgraph": node.subgraph, "node": node.number}
        return place | {"type": node.builtin, "name": node.name, "reason": finding.cause}

    failure = prediction.failure
    data = {
        "taken": delegated.taken,
        "partitions": delegated.partitions,
        "failure": failure and finding_data(failure) | {"when_run": prediction.fails_when_run},
        "changed_results": list(map(finding_data, prediction.distortions)),
    }
    return {"delegate": data}


def is_about_nnapi(devices: options.Devices) -> bool:
    """Whether one of the devices is, or stands for, one that an app reaches through NNAPI."""
    return any(source_of(device).is_nnapi for device in devices or ())


def note_limits(client: str | None, path: Path) -> None:
    """Ends a report on a TFLite file by saying if it shows NNAPI's limits or the delegate's."""
    if path.suffix.lower() == ".tflite":
        from nncli.report.plan import show_client_note  # it loads rich, which a plain run skips

        show_client_note(client)

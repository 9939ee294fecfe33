from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import click

from nncli.cli import clients, options, plans
from nncli.cli.command import command
from nncli.cli.output_files import OutputFile
from nncli.cli.supervision import open_supervised
from nncli.cli.usage import not_with, only_with
from nncli.cli.values import PATH
from nncli.devices import Driver, Preference
from nncli.devices.address import Address
from nncli.devices.discovery import LEVEL_PROFILES, Unavailable, inventory, real_inventory
from nncli.errors import warn
from nncli.ops import standard_operations
from nncli.report.devices import show_devices
from nncli.report.plan import show_levels
from nncli.report.progress import progress
from nncli.report.strict_json import error_data, print_json
from nncli.report.wording import index_ranges
from nncli.rewrite.resizing import at_default_size
from nncli.runtime import Compiler
from nncli.runtime.summary import summarize_level


@command(
    "nncli devices",
    "nncli devices --adb",
    "nncli devices model.tflite --device adb:qti-dsp --device nnapi-reference",
    "nncli devices --ops --device cpu-jit",
    "nncli devices model.tflite --device feature-level-2 --device nnapi-reference",
    "nncli devices model.tflite --levels --client tflite",
    "nncli devices --device adb:qti-dsp --record phone.toml",
)
@click.argument("path", metavar="[MODEL]", type=PATH, required=False)
@options.devices
@click.option(
    "--adb", "on_phone", is_flag=True, help="List the devices of the phone that adb reaches."
)
@click.option(
    "--nnapi",
    "library",
    metavar="LIBRARY",
    help="List the devices of a libneuralnetworks.so or an NNAPI Support Library; with --adb, of "
    "one on the phone.",
)
@clients.client
@click.option(
    "--ops", "with_ops", is_flag=True, help="List the operations and types that each device takes."
)
@click.option(
    "--levels",
    "by_level",
    is_flag=True,
    help="Show how much of MODEL can run at each feature level and Android release.",
)
@click.option(
    "--record",
    "profile",
    type=OutputFile(".toml"),
    metavar="FILE",
    help="Probe the one --device, write what it takes as a profile, and test that profile.",
)
@plans.gates
@options.preference
@options.loader
def devices_command(
    path: Path | None,
    devices: options.Devices,
    on_phone: bool,
    library: str | None,
    client: str | None,
    with_ops: bool,
    by_level: bool,
    profile: Path | None,
    gates: plans.Gates,
    preference: Preference,
    loader: options.Loader,
    as_json: bool,
) -> None:
    """List the devices or, with a MODEL, which device takes each operation and why others refuse.

    Nothing is compiled.
    """
    only_with("MODEL", "--client", "--levels", "--max-partitions", "--max-fallback")
    not_with("MODEL", "--ops", "--record")
    not_with("--levels", "--device", "--max-partitions", "--max-fallback")
    not_with("--record", "--ops")
    real = Address.of_library(library or "", on_phone) if on_phone or library else None
    if real and (path or devices):
        raise click.UsageError(
            "--adb and --nnapi only list devices; name one of them with --device"
        )
    if profile is not None:
        if not devices or devices[1:]:
            raise click.UsageError("--record takes exactly one --device")
        _record(open_supervised(devices[0]), profile, as_json)
    elif path is not None:
        compiler = Compiler(preference=preference, opener=open_supervised)
        if by_level:
            _list_levels(path, client, loader, compiler, as_json)
        else:
            view = clients.as_client(client, loader, devices, compiler)
            plans.explain(path, view, compiler, gates, as_json, compiles=False)
    else:
        found = real_inventory(real) if real else inventory(devices)
        if with_ops:
            _list_operations(found, devices is None, as_json)
        else:
            _list(found, as_json)


def _list_levels(
    path: Path, client: str | None, loader: options.Loader, compiler: Compiler, as_json: bool
) -> None:
    # Only a client's model differs by level.
    load = cache(lambda: at_default_size(loader.load(path)))
    levels, troubled = [], defaultdict(list)
    for level, profile in enumerate(LEVEL_PROFILES, 1):
        view = clients.as_client(client, loader, [profile.name], compiler)
        model, delegated = clients.load_for_report(view.loader, path) if client else (load(), None)
        for sentence in delegated.prediction.troubles() if delegated else ():
            troubled[sentence].append(level)
        planner = compiler.plan(model, view.devices)
        levels.append(summarize_level(level, profile.name, planner))
    for sentence, found in troubled.items():
        warn(f"at level{'s' * (len(found) > 1)} {index_ranges(found)}, {sentence}")
    if as_json:
        print_json({"model": path, "client": client, "levels": levels})
    else:
        show_levels(path, levels)
        clients.note_limits(client, path)


def _record(driver: Driver, profile: Path, as_json: bool) -> None:
    from nncli.report.devices import show_recording
    from nncli.workflows.recording import STAGES, record

    with progress(f"probing {driver.info.name}", len(STAGES)) as advance:
        recording = record(
            driver, profile, on_stage=lambda stage: advance(stage != STAGES[0], stage)
        )
    (print_json if as_json else show_recording)(recording)


def _list(found: list[Driver | Unavailable], as_json: bool) -> None:
    if as_json:
        print_json({"devices": [_device_data(device) for device in found]})
    else:
        show_devices(found)


def _list_operations(found: list[Driver | Unavailable], folds_levels: bool, as_json: bool) -> None:
    from nncli.checking.supported import supported_operations  # brings in the fuzzer's generators
    from nncli.report.devices import show_supported

    drivers = [device for device in found if not isinstance(device, Unavailable)]
    if folds_levels:  # `nncli ops` says what each level allows
        levels = {source.name for source in LEVEL_PROFILES}
        drivers = [driver for driver in drivers if as_json or driver.info.name not in levels]
    with progress("asking the devices", len(standard_operations())) as advance:
        answers = supported_operations(drivers, advance)
    if as_json:
        listed = [_device_data(device) for device in found]
        print_json({"devices": [d | {"operations": answers.get(d["name"])} for d in listed]})
    else:
        show_devices(found)
        for driver in drivers:
            show_supported(driver.info, answers[driver.info.name])


def _device_data(device: Driver | Unavailable) -> dict[str, Any]:
    if isinstance(device, Unavailable):
        return {"name": device.name, "available": False, "error": error_data(device.error)}
    info = device.info
    return {
        "name": info.name,
        "available": True,
        "type": info.type,
        "version": info.version,
        "feature_level": info.feature_level,
        "exact": info.exact,
        "extensions": [extension.name for extension in info.extensions],
        "extension_operations": [
            f"{extension.name}:{declaration.name}"
            for extension in info.extensions
            for declaration in extension.operations
        ],
        "description": info.description,
    }

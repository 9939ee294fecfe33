from pathlib import Path
from typing import Any

import click

from nncli.cli import options, plans
from nncli.cli.command import command
from nncli.cli.supervision import open_supervised
from nncli.cli.values import PATH
from nncli.devices import Driver, Preference
from nncli.devices.discovery import LEVEL_PROFILES, Unavailable, inventory
from nncli.errors import ProblemsFound
from nncli.ops import standard_operations
from nncli.report.devices import show_devices
from nncli.report.plan import show_plan, show_unplaced
from nncli.report.progress import progress
from nncli.report.strict_json import error_data, print_json
from nncli.runtime import Compiler, Planner
from nncli.runtime.summary import summarize


@command(
    "nncli devices",
    "nncli devices --ops --device cpu-jit",
    "nncli devices model.tflite --device feature-level-2 --device nnapi-reference",
)
@click.argument("path", metavar="[MODEL]", type=PATH, required=False)
@options.devices
@click.option(
    "--ops", "with_ops", is_flag=True, help="List the operations and types that each device takes."
)
@plans.gates
@options.preference
@options.loader
def devices_command(
    path: Path | None,
    devices: options.Devices,
    with_ops: bool,
    gates: plans.Gates,
    preference: str,
    loader: options.Loader,
    as_json: bool,
) -> None:
    """List the devices or, with a MODEL, which device takes each operation and why others refuse.

    Nothing is compiled.
    """
    if path is not None:
        if with_ops:
            raise click.UsageError("--ops takes no MODEL")
        planner = Compiler(preference=Preference(preference), opener=open_supervised).plan(
            loader.load(path), devices
        )
        _explain(path, planner, gates, as_json)
    elif gates.is_set:
        raise click.UsageError("--max-partitions and --max-fallback need a MODEL")
    elif with_ops:
        _list_operations(devices, as_json)
    else:
        _list(inventory(devices), as_json)


def _explain(path: Path, planner: Planner, gates: plans.Gates, as_json: bool) -> None:
    summary = summarize(planner)
    if as_json:
        print_json(plans.plan_data(path, summary) | {"operations": summary.operations})
    else:
        show_plan(path, summary, by_operation=True)
        try:
            planner.require_complete()
        except ProblemsFound as error:
            show_unplaced(summary, error.fix)
    gates.enforce(summary)


def _list(found: list[Driver | Unavailable], as_json: bool) -> None:
    if as_json:
        print_json({"devices": [_device_data(device) for device in found]})
    else:
        show_devices(found)


def _list_operations(devices: options.Devices, as_json: bool) -> None:
    from nncli.checking.supported import supported_operations  # brings in the fuzzer's generators
    from nncli.report.supported import show_supported

    found = inventory(devices)
    drivers = [device for device in found if not isinstance(device, Unavailable)]
    if devices is None:  # `nncli ops` says what each level allows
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

from collections.abc import Sequence
from pathlib import Path

import click

from nncli.checking.case import Status
from nncli.checking.fuzzing.campaign import CampaignSettings, Tally, open_campaign
from nncli.cli import options, parallel
from nncli.cli.command import command, fail, fail_unchecked
from nncli.cli.values import FOLDER
from nncli.devices.discovery import source_of
from nncli.report.fuzzing import show_finding, show_summary
from nncli.report.progress import progress
from nncli.report.strict_json import print_json


@command(
    "nncli fuzz --device cpu-jit",
    "nncli fuzz --device my-npu --ops CONV_2D,ADD --count 5000 --jobs 4",
    "nncli fuzz --device my-npu --seed 1234 --count 1",
)
@options.devices
@options.seed
@click.option(
    "--count",
    type=click.IntRange(1, 10**9),
    metavar="N",
    default=100,
    show_default=True,
    help="How many graphs to run. Their seeds count up from --seed.",
)
@click.option(
    "--ops",
    metavar="NAME,...",
    multiple=True,
    help="Build graphs from these operations only. Repeatable.",
)
@click.option(
    "--findings",
    "folder",
    metavar="DIR",
    type=FOLDER,
    default="fuzz-findings",
    show_default=True,
    help="The folder in which to save each minimized failure, as a .nnm with its inputs and as a "
    ".mod.py spec.",
)
@click.option(
    "--exact",
    is_flag=True,
    help="Demand the reference's quantized results in every element, even of a device that does "
    "not declare them.",
)
@click.option(
    "--open-shapes",
    is_flag=True,
    help="Leave some extents of the inputs open, and run each compiled graph at several sizes.",
)
@options.threads
@parallel.jobs
@parallel.cluster
@parallel.hang_timeout
def fuzz_command(
    devices: options.Devices,
    seed: int,
    count: int,
    ops: Sequence[str],
    folder: Path,
    open_shapes: bool,
    exact: bool,
    threads: int,
    jobs: int,
    cluster: str | None,
    hang_timeout: float,
    as_json: bool,
) -> None:
    """Run random graphs on a device, and judge them against the reference.

    The criteria are those of Android's own random-graph tests, and a device that declares exact
    quantized results is held to that. A wrong result, an error, a crash or a hang is shrunk to
    the smallest graph that still shows it, and the run goes on.
    """
    if not devices:
        raise click.UsageError("name the device to test with --device")
    operations = ",".join(ops).replace(",", " ").split()
    sources = [source_of(device) for device in devices]
    settings = CampaignSettings(
        sources, operations, folder, threads, jobs, cluster, hang_timeout, open_shapes, exact
    )

    with progress("graphs", count) as advance, open_campaign(settings) as campaign:
        tally = campaign.tally
        for finding in campaign.run(range(seed, seed + count)):
            if finding and not as_json:
                show_finding(finding)
            advance(note=f"{tally.graphs[Status.FAILED]:,} failed")

    names = [device.name for device in sources]
    if as_json:
        print_json(_data(tally) | {"devices": names, "seed": seed})
    else:
        show_summary(tally, names, range(seed, seed + count))
    if tally.graphs[Status.FAILED]:
        fail()
    if not tally.graphs[Status.PASSED]:
        fail_unchecked("every graph was skipped")


def _data(tally: Tally) -> dict[str, object]:
    counts: dict[str, object] = {status.value: tally.graphs[status] for status in Status}
    return counts | {
        "exact": tally.exact,
        "coverage": [use._asdict() | {"count": n} for use, n in sorted(tally.uses.items())],
        "unsupported": tally.refused,
        "findings": tally.findings,
    }

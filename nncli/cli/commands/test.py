from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from nncli.checking.case import Status
from nncli.checking.specs.running import (
    CaseResult,
    SpecRunSettings,
    count_by_operation,
    find_specs,
    run_specs,
)
from nncli.cli import options, parallel
from nncli.cli.command import command, fail, fail_unchecked
from nncli.cli.output_files import OutputFile
from nncli.cli.values import FOLDER, PATH
from nncli.devices.discovery import source_of
from nncli.devices.reference import REFERENCE
from nncli.errors import BadData
from nncli.report.junit import write_junit
from nncli.report.progress import progress
from nncli.report.specs import show_failures, show_summary
from nncli.report.strict_json import print_json


@command(
    "nncli test samples/specs",
    "nncli test specs/V1_3 --device my-npu -k quant8 --jobs 4 --junit results.xml",
)
@click.argument("paths", metavar="PATH...", type=PATH, nargs=-1, required=True)
@options.devices
@click.option(
    "-k",
    "keywords",
    metavar="TEXT",
    multiple=True,
    help="Run only the cases whose names contain this. Repeatable.",
)
@click.option("--all", "everything", is_flag=True, help="Show every failed and skipped case.")
@click.option(
    "--junit",
    metavar="FILE",
    type=OutputFile(".xml"),
    help="Also write the results as JUnit XML.",
)
@click.option(
    "--export",
    metavar="DIR",
    type=FOLDER,
    help="Also write each case as a .nnm model with its inputs and expected outputs.",
)
@options.threads
@parallel.jobs
@parallel.cluster
@parallel.hang_timeout
def test_command(
    paths: Sequence[Path],
    devices: options.Devices,
    keywords: Sequence[str],
    everything: bool,
    junit: Path | None,
    export: Path | None,
    threads: int,
    jobs: int,
    cluster: str | None,
    hang_timeout: float,
    as_json: bool,
) -> None:
    """Run Android's .mod.py spec files, or the folders that hold them, on a device.

    A spec is a Python program, and this command executes it: run only specs that you trust.

    The device is nnapi-reference unless one is named. A case that it does not support is skipped,
    and never passed by a fallback.
    """
    specs = find_specs(paths)
    sources = [source_of(device) for device in devices or [REFERENCE]]
    settings = SpecRunSettings(sources, keywords, threads, jobs, cluster, hang_timeout, export)
    if junit is not None:
        junit.parent.mkdir(parents=True, exist_ok=True)

    results: list[CaseResult] = []
    totals: Counter[Status] = Counter()
    with progress("specs", len(specs)) as advance:
        for of_spec in run_specs(specs, settings):
            results += of_spec
            totals.update(result.status for result in of_spec)
            if not as_json:
                show_failures(of_spec, everything)
            advance(note=", ".join(f"{totals[s]:,} {s.value}" for s in Status))
    if not results:
        raise BadData(
            f"no case's name contains {' or '.join(keywords)}" if keywords else "no cases"
        )

    if junit is not None:
        write_junit(results, junit)
    names = [device.name for device in sources]
    if as_json:
        by_operation = {name: _counts(c) for name, c in count_by_operation(results).items()}
        print_json(
            _counts(totals) | {"devices": names, "operations": by_operation, "cases": results}
        )
    else:
        show_summary(results, names, everything)
    if totals[Status.FAILED]:
        fail()
    if not totals[Status.PASSED]:
        fail_unchecked("every case was skipped")


def _counts(totals: Counter[Status]) -> dict[str, object]:
    return {status.value: totals[status] for status in Status}

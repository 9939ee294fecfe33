"""The options of `run --each`, apart from its code so that a single run imports less."""

from dataclasses import dataclass
from pathlib import Path

import click

from nncli.cli import options, parallel
from nncli.cli.output_files import OutputFile
from nncli.cli.usage import not_with, only_with


@dataclass(frozen=True)
class Each:
    source: str
    summary: Path | None
    true_labels: str | None
    restart: bool
    pictures: bool
    jobs: int
    cluster: str | None
    hang_timeout: float


def _each(
    source: str | None,
    summary: Path | None,
    true_labels: str | None,
    restart: bool,
    pictures: bool,
    jobs: int,
    cluster: str | None,
    hang_timeout: float,
) -> Each | None:
    only_with("--each", "--summary", "--true-labels", "--restart", "--pictures")
    only_with("--each", "--jobs", "--cluster", "--hang-timeout")
    not_with("--each", "--expect", "--atol", "--rtol", "--dump", "--client", "--feed", "--hop")
    if source is None:
        return None
    return Each(source, summary, true_labels, restart, pictures, jobs, cluster, hang_timeout)


each = options.group(
    "each",
    _each,
    click.option(
        "--each",
        "source",
        metavar="DIR_OR_GLOB",
        help="Run on every file in this folder, or that matches this quoted pattern. --output then "
        "names a folder, and an interrupted run resumes.",
    ),
    click.option(
        "--summary",
        metavar="FILE",
        type=OutputFile(".csv", ".jsonl"),
        help="With --each: write a row for each file to this .csv or .jsonl file. Default: "
        "summary.csv in the output folder.",
    ),
    click.option(
        "--true-labels",
        metavar="FILE",
        help="With --each: measure accuracy against this table of files and classes, or against "
        "the names of the files' folders if it is the word `folders`.",
    ),
    click.option(
        "--restart",
        is_flag=True,
        help="With --each: delete the earlier results, and run every file.",
    ),
    click.option(
        "--pictures", is_flag=True, help="With --each: also draw each file's answer as a .png."
    ),
    parallel.jobs,
    parallel.cluster,
    parallel.hang_timeout,
)

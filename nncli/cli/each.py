"""The options of `run --each`, apart from its code so that a single run imports less."""

from dataclasses import dataclass
from pathlib import Path

import click
from click.core import ParameterSource

from nncli.cli import options, parallel
from nncli.cli.output_files import OutputFile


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
    if source is None:
        _refuse("needs --each", *Each.__annotations__)
        return None
    _refuse("cannot be used with --each", "expectations", "atol", "rtol", "dump")
    return Each(source, summary, true_labels, restart, pictures, jobs, cluster, hang_timeout)


def _refuse(reason: str, *names: str) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        name = option.name or ""
        if name in names and context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{option.opts[-1]} {reason}")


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
        "summary.csv in the "
        "output folder.",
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

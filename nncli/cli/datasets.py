"""`run --each`."""

from collections.abc import Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import click

import nncli
from nncli import container
from nncli.answers import PICTURE_ENDINGS, AnswerOptions, OutputReader
from nncli.cli import options
from nncli.cli.command import fail
from nncli.cli.each import Each
from nncli.cli.inputs import Inputs
from nncli.datasets import (
    SUMMARY_ENDINGS,
    DataSetRun,
    InferenceJob,
    JournalEntry,
    Scorer,
    file_reader,
    find_files,
    write_summary,
)
from nncli.datasets.scoring import RANKS, vector_outputs
from nncli.datasets.summary import DEFAULT_SUMMARY, refuse_foreign_summary
from nncli.devices.discovery import source_of
from nncli.errors import BadData, warn
from nncli.model import Model
from nncli.ops import STANDARD
from nncli.report.datasets import show_failure, show_totals
from nncli.report.progress import progress
from nncli.report.strict_json import print_json


def run_each(
    each: Each,
    model: Model,
    inputs: Inputs,
    devices: options.Devices,
    compiler: options.Compiler,
    *,
    targets: Sequence[str],
    answering: AnswerOptions,
    dequantize: bool,
    as_json: bool,
    **timeouts: float | None,
) -> None:
    start = perf_counter()
    folder, summary = _destinations(targets, each.summary)
    validation = nncli.validate(model)
    validation.require_valid()
    main = validation.model.main

    reading = inputs.reading_for(model, compiler)
    catalog = compiler.plan(model, devices).selection.catalog if inputs.arguments else STANDARD
    reader = file_reader(inputs.arguments, main, catalog, reading)

    labels = Path(answering.labels.name) if answering.labels else None
    truth_file = Path(each.true_labels) if each.true_labels else None
    data = find_files(each.source, folder, [labels, truth_file], reader.read)
    data.refuse_as_target(summary)
    if each.summary is None:
        refuse_foreign_summary(folder)
    scores, scorer = _scorer(validation.model, answering, each)
    if scorer and each.true_labels:
        scorer.learn_truth(each.true_labels, data.names, data.root)

    inference = InferenceJob(
        container.dumps(model, every_original=devices is not None),
        None if devices is None else [source_of(device) for device in devices],
        reading,
        reader.shared,
        dequantize,
        max(answering.top or 0, RANKS),
        _compile_options(compiler, is_remote=each.cluster is not None),
        timeouts,
        answering,
        each.pictures,
        scores,
    )

    with DataSetRun.open(data, inference, folder, each.restart) as run:
        summary.parent.mkdir(parents=True, exist_ok=True)
        _finish(run, each)
        has_answers = run.has_answers
        with run.writing_summary(summary):
            totals = write_summary(summary, run.records(), scorer, answering.top or 1, has_answers)
    if answering.labels and not (scorer or has_answers) and totals.failed < totals.files:
        warn("--labels had no effect, as no output was recognised; --show names an output's kind")
    resumed, seconds = totals.files - len(run.remaining), perf_counter() - start

    if as_json:
        print_json(
            {
                "files": totals.files,
                "failed": totals.failed,
                "resumed": resumed,
                "labelled": totals.labelled,
                "top1": totals.top1 / totals.labelled if totals.labelled else None,
                "top5": totals.top5 / totals.labelled if totals.labelled else None,
                "devices": run.placement,
                "seconds": seconds,
                "output": folder,
                "summary": summary,
            }
        )
    else:
        show_totals(totals, resumed, seconds, run.placement, folder, summary)
    if totals.failed:
        fail()


def _scorer(model: Model, answering: AnswerOptions, each: Each) -> tuple[str | None, Scorer | None]:
    """A classifier's output of scores and, if it has labels or the user asked for one, a scorer."""
    reader, vectors = OutputReader(model, answering), vector_outputs(model.main)
    is_needed = bool(each.true_labels) or reader.asks_for_classes
    if (scores := reader.scores_output(vectors, is_needed)) is None:
        if each.true_labels:
            raise BadData(
                "no output of the model is one vector of class scores, of a known length",
                "leave out --labels, --top and --true-labels",
            )
        return None, None
    packed = reader.metadata_labels(scores)
    is_scored = is_needed or (packed and reader.may_be_classifier)
    return scores, Scorer(vectors[scores], answering.labels, packed) if is_scored else None


def _destinations(targets: Sequence[str], summary: Path | None) -> tuple[Path, Path]:
    if len(targets) != 1:
        raise click.UsageError("--each needs one --output, which names a folder")
    if Path(targets[0]).suffix.lower() in PICTURE_ENDINGS:
        raise click.UsageError("with --each, --output names a folder, and --pictures draws in it")
    if summary is not None and summary.suffix.lower() not in SUMMARY_ENDINGS:
        raise click.UsageError(f"--summary must end in {' or '.join(SUMMARY_ENDINGS)}")
    return Path(targets[0]), summary or Path(targets[0], DEFAULT_SUMMARY)


def _compile_options(compiler: options.Compiler, is_remote: bool) -> dict[str, Any]:
    return {
        "threads": compiler.threads,
        "preference": compiler.preference,
        # A cache folder's path may not exist on a worker's machine.
        "cache": bool(compiler.cache) if is_remote else compiler.cache,
        "max_memory": compiler.max_memory,
    }


def _finish(run: DataSetRun, each: Each) -> None:
    failed = 0
    with progress("files", len(run.remaining)) as advance:

        def on_record(record: JournalEntry) -> None:
            nonlocal failed
            if record.error is not None:
                failed += 1
                show_failure(record, failed)
            advance(note=f"{failed:,} failed" if failed else "")

        run.finish(on_record, each.jobs, each.cluster, each.hang_timeout)

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import click

from nncli.answers.heads import has_raw_head
from nncli.cli import options
from nncli.cli.answers import YOLO_OPTIONS, yolo_options
from nncli.cli.clients import is_about_nnapi, note_limits
from nncli.cli.command import command, fail
from nncli.cli.inputs import Inputs, inputs
from nncli.cli.output_files import MODEL_ENDINGS, OutputFile
from nncli.cli.rewriting import (
    check_on_real_inputs,
    difference_data,
    edge_data,
    feature_level,
    warn_of_large_errors,
)
from nncli.cli.suggestions import completed
from nncli.cli.supervision import open_supervised
from nncli.cli.usage import only_with
from nncli.cli.values import PATH, finite
from nncli.report import rewriting as report
from nncli.report.strict_json import print_json
from nncli.report.terminal import Terminal
from nncli.report.wording import counted
from nncli.rewrite.explaining import Unrewritten
from nncli.rewrite.rule import Change, Fidelity
from nncli.rewrite.yolo_options import MIN_SCORE
from nncli.tensors.labels import LabelFile
from nncli.workflows.adapting.checking import TrialInputs
from nncli.workflows.adapting.detectors import Detector
from nncli.workflows.adapting.pipeline import Adapted, Inexact, Request, carry_out
from nncli.workflows.adapting.pixels import NoNormalization


def _detector(
    decode_yolo: bool,
    labels: Path | None,
    min_score: float | None,
    yolo_layout: str | None,
    max_overlap: float | None,
    max_detections: int | None,
) -> Detector | None:
    only_with("--decode-yolo", "--labels", "--min-score", "--yolo-layout")
    only_with("--decode-yolo", "--max-overlap", "--max-detections")
    chosen = yolo_options(yolo_layout, min_score, max_overlap, max_detections)
    return Detector(chosen, LabelFile.read(labels) if labels else None) if decode_yolo else None


_decoding = options.group(
    "detector",
    _detector,
    click.option(
        "--decode-yolo",
        is_flag=True,
        help="Append YOLO's decoding and suppression, so that the outputs are boxes, classes, "
        "scores and their count.",
    ),
    click.option(
        "--labels",
        metavar="FILE",
        type=PATH,
        help="The class names to keep in a decoded model. Default: those in its metadata.",
    ),
    click.option(
        "--min-score",
        type=finite,
        metavar="X",
        help=f"In YOLO's decoding, keep only boxes that score more. Default: {MIN_SCORE}.",
    ),
    *YOLO_OPTIONS,
)


@command(
    "nncli adapt model.tflite android10.tflite --feature-level 3",
    "nncli adapt model.tflite app.tflite --feature-level 4 --client tflite",
    "nncli adapt model.onnx model.nnm --device npu.toml --approximate --input photo.jpg",
    "nncli adapt model.onnx model.nnm --image-input image --mean 127.5 --std 127.5 --end-at logits",
    "nncli adapt yolov8n.onnx detector.tflite --decode-yolo",
)
@click.argument("source", type=PATH)
@click.argument("target", type=OutputFile(*MODEL_ENDINGS))
@feature_level
@options.devices
@click.option(
    "--client",
    type=click.Choice(["tflite"]),
    help="Use only what TFLite's NNAPI delegate would give to NNAPI. TARGET must end in .tflite.",
)
@click.option("--approximate", is_flag=True, help="Also allow rewrites that change results.")
@click.option(
    "--start-at",
    "starts",
    metavar="TENSOR",
    multiple=True,
    help="Make this tensor an input, and drop what computed it. Repeatable.",
)
@click.option(
    "--end-at",
    "ends",
    metavar="TENSOR",
    multiple=True,
    help="Make these tensors the outputs, and drop what follows them. Repeatable.",
)
@click.option(
    "--image-input",
    "image_inputs",
    metavar="NAME",
    multiple=True,
    help="Make this input uint8 NHWC pixels in RGB, and put --mean, --std and --bgr inside the "
    "model. Repeatable.",
)
@_decoding
@inputs
@options.seed
@options.max_memory
@options.loader
def adapt_command(
    source: Path,
    target: Path,
    feature_level: int | None,
    devices: options.Devices,
    client: str | None,
    approximate: bool,
    starts: Sequence[str],
    ends: Sequence[str],
    image_inputs: Sequence[str],
    detector: Detector | None,
    inputs: Inputs,
    seed: int,
    max_memory: int,
    loader: options.Loader,
    as_json: bool,
) -> None:
    """Rewrite SOURCE until a feature level or a device takes all of it, and write TARGET.

    It lists each change and whatever is left, then runs both models and reports the difference.
    If something is left, TARGET is still written, and the exit status is 1.
    """
    ending = target.suffix.lower()
    request = Request(
        feature_level,
        devices or None,
        client,
        approximate,
        starts,
        ends,
        image_inputs,
        ending,
        detector,
    )
    if request.is_empty:
        raise click.UsageError("say what to adapt to, with --feature-level N or --device NAME")
    if client and ending != ".tflite":
        raise click.UsageError("--client tflite needs a TARGET that ends in .tflite")
    if client and feature_level and devices:
        raise click.UsageError("--client takes --feature-level or --device, but not both")
    inputs.refuse_unused(used=("mean", "std", "bgr", "layout") if image_inputs else ())
    model = loader.load(source)
    compiler = options.Compiler(max_memory=max_memory, opener=open_supervised)
    trial = TrialInputs(arguments=inputs.arguments, seed=seed)
    reading = replace(inputs.reading, max_memory=max_memory)
    try:
        adapted = carry_out(model, request, trial, reading, compiler)
    except NoNormalization:
        raise click.UsageError(
            "--image-input needs --mean or --std; if the model takes 0 to 1, give --std 255"
        ) from None
    except Inexact as error:
        if not as_json:
            _show(error.adapted, trial)
        error.message += f", so {target} was not written"
        raise
    if not as_json:
        _show(adapted, trial)
        if adapted.runs and trial.is_random and not adapted.exact:
            report.show_random_inputs_note(check_on_real_inputs(source, target))
    adapted.save(target)
    warn_of_large_errors(adapted.outputs, source, target)

    if as_json:
        print_json(_data(adapted, source, target))
    else:
        goal = adapted.goal.name
        verdict = [report.adaptation_verdict(adapted, goal)] if goal else []
        report.show_written(target, adapted.operations, adapted.feature_level, *verdict)
        if not client and (feature_level or is_about_nnapi(devices)):
            note_limits(None, target)
        if has_raw_head(adapted.model):
            report.show_raw_head_note()
    if not adapted.complete:
        fail()


def _show(adapted: Adapted, trial: TrialInputs) -> None:
    report.show_adaptation(adapted.interface_changes, adapted, adapted.goal.name)
    report.show_unrewritten(adapted.unrewritten, completed(adapted.fix))
    if adapted.head:
        report.show_decoding(adapted.head)
    if adapted.runs:
        data = counted(adapted.runs, "random input") if trial.is_random else "the given input"
        report.show_differences(Terminal(), adapted.outputs, data)


def _data(adapted: Adapted, source: Path, target: Path) -> dict[str, object]:
    return {
        "source": source,
        "target": target,
        "interface_changes": list(map(edge_data, adapted.interface_changes)),
        "changes": list(map(_change_data, adapted.changes)),
        "yolo_head": adapted.head and adapted.head._asdict(),
        "exact": adapted.exact,
        "complete": adapted.complete,
        "left": adapted.left,
        "unrewritten": list(map(_unrewritten_data, adapted.unrewritten)),
        "fix": completed(adapted.fix),
        "runs": adapted.runs,
        "outputs": list(map(difference_data, adapted.outputs)),
        "bytes": target.stat().st_size,
        "operations": adapted.operations,
        "feature_level": adapted.feature_level,
    }


def _unrewritten_data(each: Unrewritten) -> dict[str, object]:
    tried = [{"rewrite": m.rule.name, "rule": m.rule.id, "reason": m.reason} for m in each.misses]
    return asdict(each.place) | {"reason": each.reason, "tried": tried}


def _change_data(change: Change) -> dict[str, object]:
    is_exact = change.fidelity is not Fidelity.APPROXIMATE
    return {
        "rewrite": change.rewrite,
        "rule": change.rule,
        "exact": is_exact,
        "type": change.operation,
        "name": change.name,
    }

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

import nncli
from nncli.checking.rewritten import RewriteComparison, carried_over
from nncli.cli import options
from nncli.cli.command import command, fail
from nncli.cli.inputs import Inputs, inputs
from nncli.cli.rewriting import difference_data, edge_data, feature_level
from nncli.cli.supervision import open_supervised
from nncli.cli.targets import MODEL_ENDINGS, TargetFile
from nncli.cli.values import PATH
from nncli.devices import Driver
from nncli.errors import NnapiError, OpFailed, ProblemsFound, warn
from nncli.model import Array, Model
from nncli.report import rewriting as report
from nncli.report.strict_json import print_json
from nncli.report.terminal import Terminal
from nncli.report.wording import counted
from nncli.rewrite.adapting import Adaptation, refused
from nncli.rewrite.edges import Normalization, PixelModel, cut, edge_changes, with_pixel_input
from nncli.rewrite.editing import with_shapes
from nncli.rewrite.rule import Change, Fidelity
from nncli.runtime.adapting import (
    NO_UINT8_CHANNELS,
    adapt_for,
    device_support,
    needed_quantization,
    support_of,
)
from nncli.runtime.planning.selection import select
from nncli.tensors import ImageLayout, read_inputs
from nncli.tensors.images import warn_of_fractions

SEEDED_RUNS = 2


@command(
    "nncli adapt model.tflite android10.tflite --feature-level 3",
    "nncli adapt model.onnx model.nnm --device npu.toml --approximate --input photo.jpg",
    "nncli adapt model.onnx model.nnm --image-input image --mean 127.5 --std 127.5 --end-at logits",
)
@click.argument("source", type=PATH)
@click.argument("target", type=TargetFile(*MODEL_ENDINGS))
@feature_level
@options.devices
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
    metavar="NAME",
    help="Make this input uint8 NHWC pixels, and put --mean and --std inside the model.",
)
@inputs
@options.seed
@options.max_memory
@options.loader
def adapt_command(
    source: Path,
    target: Path,
    feature_level: int | None,
    devices: options.Devices,
    approximate: bool,
    starts: Sequence[str],
    ends: Sequence[str],
    image_input: str | None,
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
    if not (feature_level or devices or starts or ends or image_input):
        raise click.UsageError("say what to adapt to, with --feature-level N or --device NAME")
    model = loader.load(source)
    baseline = cut(model, starts, ends) if starts or ends else model
    pixels = _with_pixels(baseline, image_input, inputs) if image_input else None
    prepared = pixels.model if pixels else baseline

    drivers = _target_drivers(prepared, devices)
    goal = report.goal([driver.info.name for driver in drivers], feature_level)
    as_tflite = target.suffix.lower() == ".tflite"
    adaptation = adapt_for(prepared, drivers, feature_level, approximate, as_tflite)
    if pixels:
        first = Change(
            "normalization inside the model", Fidelity.ROUNDING, "input", image_input or ""
        )
        adaptation = replace(adaptation, changes=(first, *adaptation.changes))
    if model.relaxed and _casts(adaptation.model) > _casts(model):
        warn("some rewrites hold integers in float32, which a relaxed model lets a device round")
    edges = edge_changes(model, adaptation.model)
    fix = _fix(prepared, adaptation, drivers, feature_level, approximate)
    if not as_json:
        report.show_adaptation(edges, adaptation, goal, fix)

    comparison = _compare(baseline, pixels, adaptation.model, inputs, seed, max_memory)
    if comparison and not as_json:
        data = "the given input" if inputs.arguments else counted(comparison.runs, "seeded input")
        report.show_differences(Terminal(), comparison.outputs, data)
    for output in comparison.outputs if comparison else ():
        if not output.keeps(adaptation.fidelity):
            raise OpFailed(
                f'the rewrites should be exact, but "{output.name}" differs by up to '
                f"{output.largest_error:.3g}, so {target} was not written",
                "this is a fault in nncli; please report it with the list of changes",
            )
    nncli.save(adaptation.model, target)

    # TFLite says some things in other operations, so the verdict is on the file as it reads back.
    written = with_shapes(nncli.load(target)) if as_tflite else adaptation.model
    left = refused(written, support_of(written, drivers, feature_level)) if as_tflite else ()
    if len(left) > len(adaptation.left):
        adaptation, fix = replace(adaptation, left=left), _tflite_fix(adaptation.model)
        if not as_json:
            report.show_left(adaptation, f"{goal} refuses once it is written as TFLite", fix)
    level = nncli.validate(written).feature_level
    operations = sum(len(graph.operations) for graph in written.graphs)
    if as_json:
        print_json(
            {
                "source": source,
                "target": target,
                "interface_changes": list(map(edge_data, edges)),
                "changes": list(map(_change_data, adaptation.changes)),
                "exact": adaptation.fidelity is not Fidelity.APPROXIMATE,
                "complete": not adaptation.left,
                "left": adaptation.left,
                "fix": fix,
                "runs": comparison.runs if comparison else 0,
                "outputs": list(map(difference_data, comparison.outputs if comparison else ())),
                "bytes": target.stat().st_size,
                "operations": operations,
                "feature_level": level,
            }
        )
    else:
        verdict = [report.adaptation_verdict(adaptation, goal)] if goal else []
        report.show_written(target, operations, level, *verdict)
    if adaptation.left:
        fail()


def _tflite_fix(model: Model) -> str:
    if any(operand.channels for graph in model.graphs for operand in graph.operands):
        return (
            f"{NO_UINT8_CHANNELS}; write a .nnm file, add --approximate, or ship the int8 model, "
            "which TFLite's delegate itself offers as uint8"
        )
    return "write a .nnm file, which holds the model as it is"


def _casts(model: Model) -> int:
    return sum(operation.type == "CAST" for graph in model.graphs for operation in graph.operations)


def _change_data(change: Change) -> dict[str, object]:
    is_exact = change.fidelity is not Fidelity.APPROXIMATE
    return {
        "rewrite": change.rewrite,
        "exact": is_exact,
        "type": change.operation,
        "name": change.name,
    }


def _target_drivers(model: Model, devices: options.Devices) -> list[Driver]:
    """The named devices, without those that are only their fallback."""
    if not devices:
        return []
    selection = select(model, devices, open_supervised)
    return [driver for driver in selection.drivers if driver.info.name in selection.targets]


def _with_pixels(model: Model, name: str, inputs: Inputs) -> PixelModel:
    reading = inputs.reading
    if not (reading.mean or reading.std):
        raise click.UsageError(
            "--image-input needs --mean or --std; for pixels from 0 to 1, give --std 255"
        )
    layout = None if reading.layout is ImageLayout.AUTO else reading.layout is ImageLayout.NCHW
    made = with_pixel_input(
        model, name, Normalization(reading.mean or [0], reading.std or [1], layout)
    )
    warn_of_fractions(made.mean, made.std)
    return made


def _fix(
    model: Model,
    adaptation: Adaptation,
    drivers: Sequence[Driver],
    level: int | None,
    approximate: bool,
) -> str:
    if not adaptation.left:
        return ""
    if drivers and (type := needed_quantization(model, device_support(drivers))):
        return f"the device takes no floats; first run `nncli quantize --type {type}`"
    if not approximate:
        left = len(adapt_for(model, drivers, level, approximate=True).left)
        if left < len(adaptation.left):
            return f"--approximate would leave {left or 'none'}"
    if any(operand.dims is None for operand in model.inputs.values()):
        return "most rewrites need known shapes; fix them with --input-shape"
    return "to run these elsewhere, cut them off with --start-at or --end-at"


def _compare(
    baseline: Model,
    pixels: PixelModel | None,
    adapted: Model,
    inputs: Inputs,
    seed: int,
    max_memory: int,
) -> RewriteComparison | None:
    try:
        compiler = options.Compiler(max_memory=max_memory, opener=open_supervised)
        comparison = RewriteComparison(baseline, adapted, compiler)
    except ProblemsFound as error:
        first = error.problems[0]
        warn(f"the difference is not measured, as no device runs {first.place}: {first.message}")
        return None
    fed = comparison.source.model if pixels is None else pixels.model
    reading = replace(inputs.reading, max_memory=max_memory)
    if pixels:
        reading = replace(reading, mean=(), std=(), layout=ImageLayout.NHWC)

    def add(arrays: list[Array | None]) -> None:
        adapted_arrays = list(
            map(carried_over, arrays, fed.inputs.values(), adapted.inputs.values())
        )
        if pixels and (image := arrays[pixels.position]) is not None:
            arrays[pixels.position] = pixels.source_input(image)
        comparison.add(arrays, adapted_arrays)

    for number in range(1 if inputs.arguments else SEEDED_RUNS):
        catalog = comparison.source.catalog
        arrays = read_inputs(inputs.arguments, fed.main, catalog, reading, seed=seed + number)
        try:
            add(list(arrays))
        except NnapiError:
            if inputs.arguments:
                raise
            # Integers are often indexes into a table that the source hides in an extension.
            add([a % 2 if a is not None and a.dtype in ("i4", "i8") else a for a in arrays])
    return comparison

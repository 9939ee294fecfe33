from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

import nncli
from nncli.checking.rewritten import RewriteComparison, carried_over
from nncli.cli import options
from nncli.cli.command import command, fail
from nncli.cli.inputs import Inputs, inputs
from nncli.cli.rewriting import difference_data, edge_data, feature_level, warn_of_large_errors
from nncli.cli.supervision import open_supervised
from nncli.cli.targets import MODEL_ENDINGS, TargetFile
from nncli.cli.values import PATH
from nncli.convert.formats import as_written
from nncli.devices import Driver
from nncli.errors import NnapiError, OpFailed, ProblemsFound, warn
from nncli.model import Array, FeatureLevel, Model
from nncli.report import rewriting as report
from nncli.report.strict_json import print_json
from nncli.report.terminal import Terminal
from nncli.report.wording import counted
from nncli.rewrite.adapting import Adaptation
from nncli.rewrite.edges import Normalization, PixelModel, cut, edge_changes, with_pixel_input
from nncli.rewrite.rule import Change, Fidelity
from nncli.runtime.adapting import (
    NO_UINT8_CHANNELS,
    adapt_for,
    device_support,
    needed_quantization,
)
from nncli.runtime.planning.selection import select
from nncli.tensors import ImageLayout, ReadOptions, read_inputs
from nncli.tensors.images import warn_of_fractions
from nncli.tensors.metadata import without_normalization

SEEDED_RUNS = 2

Arrays = list[Array | None]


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
    compiler = options.Compiler(max_memory=max_memory, opener=open_supervised)
    reading = inputs.reading_for(model, compiler)
    pixels = _with_pixels(baseline, image_input, reading) if image_input else None
    prepared = pixels.model if pixels else baseline

    drivers = _target_drivers(prepared, devices)
    goal = report.goal([driver.info.name for driver in drivers], feature_level)
    ending = target.suffix.lower()
    adaptation = adapt_for(prepared, drivers, feature_level, approximate, ending)
    if pixels:
        first = Change(
            "normalization inside the model", Fidelity.ROUNDING, "input", image_input or ""
        )
        adaptation = replace(adaptation, changes=(first, *adaptation.changes))
    if model.relaxed and _casts(adaptation.model) > _casts(model):
        warn("some rewrites hold integers in float32; a device may round those in a relaxed model")
    edges = edge_changes(model, adaptation.model)
    fix = _fix(prepared, adaptation, drivers, feature_level, approximate, ending)
    if not as_json:
        report.show_adaptation(edges, adaptation, goal, fix)

    comparison = _compare(baseline, pixels, adaptation.model, inputs, seed, compiler)
    if comparison and not as_json:
        data = "the given input" if inputs.arguments else counted(comparison.runs, "random input")
        report.show_differences(Terminal(), comparison.outputs, data)
        if adaptation.fidelity is Fidelity.APPROXIMATE and not inputs.arguments:
            report.show_random_inputs_note()
    for output in comparison.outputs if comparison else ():
        if not output.keeps(adaptation.fidelity):
            raise OpFailed(
                f'the rewrites should be exact, but "{output.name}" differs by up to '
                f"{output.largest_error:.3g}, so {target} was not written",
                "this is a fault in nncli; please report it with the list of changes",
            )
    nncli.save(adaptation.model, target)
    warn_of_large_errors(comparison.outputs if comparison else (), source, target)

    written = as_written(adaptation.model, ending)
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


def _with_pixels(model: Model, name: str, reading: ReadOptions) -> PixelModel:
    """Without --mean and --std, those in the model's metadata are used."""
    described = reading.described(model.main.input_aliases.get(name, name))
    given = reading if reading.mean or reading.std else described
    if not (given.mean or given.std):
        raise click.UsageError(
            "--image-input needs --mean or --std; if the model takes 0 to 1, give --std 255"
        )
    layout = None if reading.layout is ImageLayout.AUTO else reading.layout is ImageLayout.NCHW
    made = with_pixel_input(model, name, Normalization(given.mean or [0], given.std or [1], layout))
    warn_of_fractions(made.mean, made.std)
    return made._replace(model=without_normalization(made.model, made.position))


def _fix(
    model: Model,
    adaptation: Adaptation,
    drivers: Sequence[Driver],
    level: int | None,
    approximate: bool,
    ending: str,
) -> str:
    """What to try about the operations that are left. Each option is tried before it is named."""
    if not adaptation.left:
        return ""
    if drivers and (type := needed_quantization(model, device_support(drivers))):
        return f"the device takes no floats; first run `nncli quantize --type {type}`"

    others = {} if approximate else {"--approximate": (True, ending)}
    if ending == ".tflite":
        others["a .nnm target"] = approximate, ".nnm"
    fixes = [
        f"{option} would leave {left or 'none'}"
        for option, settings in others.items()
        if (left := len(adapt_for(model, drivers, level, *settings).left)) < len(adaptation.left)
    ]
    has_channels = any(operand.channels for graph in model.graphs for operand in graph.operands)
    levels = [level] if level else [driver.info.feature_level for driver in drivers]
    if fixes and ending == ".tflite" and has_channels and FeatureLevel.FL3 in levels:
        return (
            f"{', and '.join(fixes)} ({NO_UINT8_CHANNELS}, which Android 10 lacks). But an app "
            "that uses TFLite may need no change, as its NNAPI delegate turns int8 into uint8: "
            "check with `nncli devices --client tflite` and the same device or feature-level-3"
        )
    if fixes:
        return ", and ".join(fixes)
    if any(operand.dims is None for operand in model.inputs.values()):
        return "most rewrites need known shapes; fix them with --input-shape"
    return "to run these elsewhere, cut them off with --start-at or --end-at"


def _compare(
    baseline: Model,
    pixels: PixelModel | None,
    adapted: Model,
    inputs: Inputs,
    seed: int,
    compiler: options.Compiler,
) -> RewriteComparison | None:
    """Runs both models. None, with a warning, if the source model cannot be run."""
    try:
        comparison = RewriteComparison(baseline, adapted, compiler)
    except ProblemsFound as error:
        first = error.problems[0]
        warn(f"the difference is not measured, as no device runs {first.place}: {first.message}")
        return None
    source = comparison.source
    fed = source.model if pixels is None else pixels.model
    reading = replace(inputs.reading_for(fed, compiler), normalize_by_metadata=True)
    if pixels:
        reading = replace(reading, mean=(), std=(), layout=ImageLayout.NHWC)

    def for_source(arrays: Arrays) -> Arrays:
        if not pixels or (image := arrays[pixels.position]) is None:
            return arrays
        at = pixels.position
        return [*arrays[:at], pixels.source_input(image), *arrays[at + 1 :]]

    def add(arrays: Arrays) -> None:
        edges = fed.inputs.values(), adapted.inputs.values()
        comparison.add(for_source(arrays), list(map(carried_over, arrays, *edges)))

    for number in range(1 if inputs.arguments else SEEDED_RUNS):
        arrays = read_inputs(
            inputs.arguments, fed.main, source.catalog, reading, seed=seed + number
        )
        try:
            add(arrays)
        except NnapiError:
            if inputs.arguments:
                raise
            # A random integer is often an index that is out of range, so try 0 and 1.
            arrays = [a % 2 if a is not None and a.dtype in ("i4", "i8") else a for a in arrays]
            try:
                source.run(for_source(arrays))
            except NnapiError as error:
                warn(
                    "the difference is not measured, as SOURCE fails on random inputs; "
                    f"give real ones with --input. {error.message}"
                )
                return None
            add(arrays)
    return comparison

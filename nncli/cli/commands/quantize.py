from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

import nncli
from nncli.cli import options
from nncli.cli.command import command, fail
from nncli.cli.inputs import Inputs, inputs
from nncli.cli.output_files import MODEL_ENDINGS, OutputFile
from nncli.cli.rewriting import edge_data, feature_level
from nncli.cli.supervision import open_supervised
from nncli.cli.values import PATH, non_negative, percentage
from nncli.convert.formats import as_written, stored_bytes
from nncli.datasets import DataSet, FileReader, file_reader, find_files
from nncli.graph import Validation
from nncli.model import FeatureLevel, Model
from nncli.report.lines import Lines
from nncli.report.progress import progress
from nncli.report.quantizing import show_quantized, show_quantized_file
from nncli.report.results import show_plain_photos
from nncli.report.strict_json import print_json
from nncli.rewrite.quantizing.ranges import Method
from nncli.rewrite.resizing import at_default_size
from nncli.rewrite.rule import is_float
from nncli.tensors.media import Media, Photo, warn_of_changed_clips
from nncli.tensors.preprocessing import with_record
from nncli.workflows.comparing import Gates
from nncli.workflows.quantizing import Quantized
from nncli.workflows.quantizing.pipeline import carry_out
from nncli.workflows.quantizing.recipe import Mode, Recipe
from nncli.workflows.quantizing.runs import Named


@command(
    "nncli quantize model.onnx model.tflite --calibrate photos --mean 127.5 --std 127.5",
    "nncli quantize model.onnx model.tflite --calibrate photos --min-agreement 95% -d npu.toml",
    "nncli quantize model.tflite old.tflite --calibrate clips --type uint8 --feature-level 2",
    "nncli quantize model.onnx half.tflite --type float16",
)
@click.argument("source", type=PATH)
@click.argument("target", type=OutputFile(*MODEL_ENDINGS))
@click.option(
    "--calibrate",
    metavar="DIR_OR_GLOB",
    help="A folder or quoted pattern of typical inputs, such as photos, or one array that holds "
    "many. int8 and uint8 run the model on each, to learn each tensor's range.",
)
@click.option(
    "--evaluate",
    metavar="DIR_OR_GLOB",
    help="Check the result on these inputs, and do not set a quarter of --calibrate's aside.",
)
@options.choice(
    "--type",
    "mode",
    default=Mode.INT8,
    help="int8 (the default) needs Android 11, or Android 10 through TFLite's NNAPI delegate. "
    "uint8 loses more, but every Android has it. weights-int8 and float16 shrink only the weights, "
    "and dynamic-int8 is TFLite's dynamic range; these three need no calibration.",
)
@click.option(
    "--min-sqnr",
    type=non_negative,
    metavar="DB",
    help="Leave as few layers in float as it takes for every output to reach this SQNR. With no "
    "target it is 12 dB for probabilities, and otherwise 20, or more if the values share a large "
    "offset.",
)
@click.option(
    "--min-agreement",
    type=percentage,
    metavar="PERCENT",
    help="Likewise, for the top class to agree with the float model's this often.",
)
@click.option(
    "--all-integers",
    is_flag=True,
    help="Leave nothing in float, for an NPU that has no floats. The target still applies.",
)
@click.option(
    "-d",
    "--device",
    "devices",
    metavar="NAME",
    multiple=True,
    help="Report the result's partitions on this device or profile. Repeatable.",
)
@feature_level
@options.choice(
    "--range",
    "method",
    default=Method.MIN_MAX,
    help="How each tensor's range is chosen: min-max (the default) covers every value seen, and "
    "percentile clips outliers.",
)
@click.option(
    "--keep-float",
    metavar="OPERATION",
    multiple=True,
    help="Leave operations of this name or type in float; * is a wildcard. Repeatable.",
)
@click.option("--float-io", is_flag=True, help="Keep the model's inputs and outputs in float.")
@inputs
@options.max_memory
@options.loader
def quantize_command(
    source: Path,
    target: Path,
    calibrate: str | None,
    evaluate: str | None,
    mode: Mode,
    min_sqnr: float | None,
    min_agreement: float | None,
    all_integers: bool,
    devices: Sequence[str],
    feature_level: int | None,
    method: Method,
    keep_float: Sequence[str],
    float_io: bool,
    inputs: Inputs,
    max_memory: int,
    loader: options.Loader,
    as_json: bool,
) -> None:
    """Make the float model SOURCE 8-bit, as far as a target for its error allows; write TARGET.

    Layers that lose too much stay in float. If the target cannot be met, nothing is written.
    Errors are signal-to-noise ratios (SQNR): higher is better, and each 20 dB makes the error ten
    times smaller. Give the same --mean and --std as to `nncli run`; TARGET records them.
    """
    recipe = Recipe(
        mode,
        Gates.of_options(min_sqnr, min_agreement),
        feature_level or max(FeatureLevel),
        method,
        keep_float,
        float_io,
        all_integers,
        list(devices) or None,
    )
    if conflict := recipe.conflict(bool(calibrate), bool(calibrate or evaluate)):
        raise click.UsageError(conflict)
    compiler = options.Compiler(max_memory=max_memory, opener=open_supervised)
    model = loader.load(source)
    planner, reading = compiler.plan(model, None), inputs.reading_for(model, compiler)
    main, media = planner.model.main, Media()
    reader = file_reader(inputs.arguments, main, planner.selection.catalog, reading, media)
    warn_of_changed_clips(media)
    learnt, tested = (
        find_files(each, others=[source, target], read=reader.read) if each else None
        for each in (calibrate, evaluate)
    )
    data_sets = [files for files in (learnt, tested) if files]
    inputs.refuse_unused([name for files in data_sets for name in files.names])
    for files in data_sets:
        files.refuse_as_target(target)
        reader.read(files.root / files.names[0], media)
    photos = [name for name, each in media.items() if isinstance(each, Photo)]
    images = {name: reading.preprocessing(name, model.inputs[name]) for name in photos}

    if at_default_size(model).source.sizes_folded:  # so a clip cannot set the input's length
        main = replace(main, operands=tuple(replace(o, dynamic_axes=()) for o in main.operands))
        reader = replace(reader, graph=main)
    result = carry_out(
        model,
        recipe,
        _samples("calibrating", learnt, reader) if learnt else None,
        _samples("reading", tested, reader) if tested else None,
        compiler,
        progress,
        [name for name in images if not images[name].normalizes],
    )
    # The ranges hold only for images that are read as these were, so the model says how that was.
    record = {
        name: each.spelled_out(model.inputs[name])
        for name, each in images.items()
        if each.normalizes or is_float(model.inputs[name])
    }
    nncli.save(with_record(result.model, record), target)

    validation = _as_it_reads_back(result.model, target, feature_level)
    sizes = stored_bytes(source), stored_bytes(target)
    if as_json:
        paths = {"source": source, "target": target, "source_bytes": sizes[0], "bytes": sizes[1]}
        verdict = {"feature_level": validation.feature_level, "problems": validation.problems}
        print_json(paths | verdict | {"held_out": bool(evaluate)} | _result_data(result))
    else:
        show_quantized(result, bool(evaluate))
        show_plain_photos(Lines(), media)
        show_quantized_file(target, validation, *sizes)
    if not validation.valid:
        fail()


def _samples(task: str, files: DataSet, reader: FileReader) -> Named:
    with progress(task, len(files.names)) as advance:
        for name in files.names:
            for arrays in reader.windows(files.root / name).values():
                yield str(files.root / name), arrays
            advance()


def _as_it_reads_back(model: Model, target: Path, level: int | None) -> Validation:
    validation = nncli.validate(as_written(model, target.suffix), level)
    if validation.valid or not nncli.validate(model, level).valid:
        return validation
    fix = "TFLite needs this extra operation; a .nnm target does not"
    return replace(validation, problems=tuple(replace(p, fix=fix) for p in validation.problems))


def _result_data(result: Quantized) -> dict[str, object]:
    agreement = result.top1_agreement
    return {
        "interface_changes": list(map(edge_data, result.interface_changes)),
        "calibration_files": result.calibration_samples,
        "quantized_operations": result.quantized_operations,
        "integer_share": result.integer_share,
        "left": result.left,
        "partitions": result.partitions and result.partitions._asdict(),
        "min_sqnr": result.min_sqnr,
        "min_agreement": result.min_agreement,
        "runs": result.samples,
        "outputs": [
            {"name": name, "elements": each.elements, "differing": each.differing}
            | {"largest_error": each.largest_error, "part": each.part}
            | {"sqnr": each.sqnr if each.differing else None}
            for name, each in result.outputs.items()
        ],
        "agreeing": None if agreement is None else round(agreement * result.samples),
        "layers": [layer._asdict() for layer in result.layers],
    }

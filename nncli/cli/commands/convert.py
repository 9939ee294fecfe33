import warnings
from pathlib import Path

import click

import nncli
from nncli.cli import options
from nncli.cli.command import command
from nncli.cli.output_files import MODEL_ENDINGS, OutputFile
from nncli.cli.suggestions import suggested
from nncli.cli.values import PATH
from nncli.convert.formats import extension_operations
from nncli.errors import NnapiWarning, ProblemsFound, warn
from nncli.files import release_source
from nncli.graph import validate
from nncli.graph.description import describe
from nncli.report.model import show_conversion
from nncli.report.strict_json import print_json


@command(
    "nncli convert model.tflite model.nnm",
    "nncli convert model.onnx model.nnm --input-shape image=1,3,224,224 --strict",
    "nncli convert model.nnm model.json",
)
@click.argument("source", type=PATH)
@click.argument("target", type=OutputFile(*MODEL_ENDINGS, in_place=True))
@options.loader
def convert_command(source: Path, target: Path, loader: options.Loader, as_json: bool) -> None:
    """Convert the model SOURCE to TARGET, by their file endings.

    It reads .nnm, .json, .tflite and .onnx, and writes .nnm, .json and .tflite. An operation that
    NNAPI lacks becomes an extension operation, and is listed with the reason. LiteRT rounds
    quantized results a little differently; `nncli compare TARGET -d litert-cpu` measures that.
    """
    model = loader.load(source)
    validation = validate(model)
    if not validation.valid:
        if target.suffix.lower() != ".json":
            fix = "an invalid model converts only to .json, which you can edit to fix it"
            raise ProblemsFound("the model is not valid NNAPI", fix, validation.problems)
        warn(f"the model is invalid; `{suggested('validate', source)}` says why")
    if source.suffix.lower() == target.suffix.lower() in (".nnm", ".json"):
        release_source(source)  # these formats hold the whole model, so rewriting loses nothing
    nncli.save(model, target)
    if target.suffix.lower() == ".tflite":
        # Writing can add operators, so the report is about the file as a later command reads it.
        with warnings.catch_warnings(action="ignore", category=NnapiWarning):
            model = nncli.load(target)
        validation = validate(model)

    foreign = extension_operations(model)
    if as_json:
        print_json(
            {
                "source": source,
                "target": target,
                "bytes": target.stat().st_size,
                "feature_level": validation.feature_level,
                "operations": model.operation_count,
                "extension_operations": foreign,
            }
        )
    else:
        show_conversion(target, describe(validation) if validation.valid else None, foreign)

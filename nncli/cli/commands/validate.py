from collections.abc import Sequence
from pathlib import Path

import click

import nncli
from nncli.cli import options
from nncli.cli.command import command, fail
from nncli.cli.values import PATH, known_level
from nncli.errors import NnapiError, Problem, ProblemsFound
from nncli.graph import Validation
from nncli.report.messages import show_error
from nncli.report.strict_json import error_data, print_json
from nncli.report.validation import show_validation


@command("nncli validate model.nnm", "nncli validate *.tflite --feature-level 4 --strict")
@click.argument("paths", metavar="MODEL...", type=PATH, nargs=-1, required=True)
@click.option(
    "--feature-level",
    type=known_level,
    metavar="N",
    help="Fail if a phone of this NNAPI feature level cannot run the model. Levels 1 to 5 are "
    "Android 8.1, 9, 10, 11 and 12, and levels 6 to 8 are Android 13.",
)
@options.loader
def validate_command(
    paths: Sequence[Path], feature_level: int | None, loader: options.Loader, as_json: bool
) -> None:
    """Find every problem in each MODEL, and the lowest feature level that accepts it."""
    all_valid = True
    for path in paths:
        try:
            validation = nncli.validate(loader.load(path), feature_level)
        except NnapiError as error:
            all_valid = False
            if as_json:
                print_json(_unreadable_data(path, error))
            else:
                show_error(error)
            continue
        all_valid &= validation.valid
        validation.issue_warnings()
        if as_json:
            print_json(_validation_data(path, validation))
        else:
            show_validation(path, validation)
    if not all_valid:
        fail()


def _validation_data(path: Path, validation: Validation) -> dict[str, object]:
    return {
        "model": path,
        "valid": validation.valid,
        "feature_level": validation.feature_level,
        "feature_level_set_by": validation.level_set_by or None,
        "problems": validation.problems,
        "not_nnapi": validation.not_nnapi,
        "warnings": validation.warnings,
    }


def _unreadable_data(path: Path, error: NnapiError) -> dict[str, object]:
    listed = error.problems if isinstance(error, ProblemsFound) else ()
    return {
        "model": path,
        "valid": False,
        "feature_level": None,
        "feature_level_set_by": None,
        "not_nnapi": [],
        "problems": listed or [Problem("file", "readable", error.message, error.fix)],
        "warnings": [],
        "error": error_data(error),
    }

from pathlib import Path

import click

import nncli
from nncli.cli import options
from nncli.cli.command import command, fail
from nncli.cli.output_files import OutputFile
from nncli.cli.suggestions import suggested
from nncli.cli.supervision import open_supervised
from nncli.devices import Preference
from nncli.graph.description import describe
from nncli.report.model import show_model, show_saved
from nncli.report.strict_json import print_json


@command(
    "nncli inspect model.nnm",
    "nncli inspect model.onnx --operations",
    "nncli inspect model.tflite --html graph.html -d phone.toml -d nnapi-reference",
)
@options.model
@click.option(
    "--operations", "each_operation", is_flag=True, help="List every operation with its shapes."
)
@click.option(
    "--html",
    metavar="FILE",
    type=OutputFile(".html", ".htm"),
    help="Draw the graph, coloured by device, as one page that works offline.",
)
@options.devices
@options.preference
@options.loader
def inspect_command(
    path: Path,
    each_operation: bool,
    html: Path | None,
    devices: options.Devices,
    preference: Preference,
    loader: options.Loader,
    as_json: bool,
) -> None:
    """Describe MODEL: its inputs, outputs, subgraphs, extensions, operations and sizes."""
    if devices and not html:
        command = suggested("devices", path)
        raise click.UsageError(f"--device needs --html; `{command}` shows the plan")
    validation = nncli.validate(loader.load(path))
    description = describe(validation)
    if html:
        from nncli.report.page import require_drawable, write_page

        require_drawable(validation.model, "list them with --operations or --json")
        compiler = options.Compiler(preference=preference, opener=open_supervised)
        planner = compiler.plan(validation.model, devices) if validation.valid else None
        write_page(html, path.name, validation, planner)
    if as_json:
        main, *subgraphs = description.graphs
        print_json(
            {
                "model": path,
                "valid": validation.valid,
                "feature_level": description.feature_level,
                "problems": validation.problems,
                "relaxed": description.relaxed,
                "extensions": description.extensions,
                "constant_bytes": sum(graph.constant_bytes for graph in description.graphs),
                "inputs": main.inputs,
                "outputs": main.outputs,
                "operations": main.operations,
                "subgraphs": subgraphs,
                "html": html,
            }
        )
    else:
        show_model(path, description, validation.problems, each_operation)
        if html:
            show_saved(html)
    if not validation.valid:
        fail()

from pathlib import Path

from nncli.cli import clients, options, plans
from nncli.cli.command import command
from nncli.report.plan import show_plan
from nncli.report.strict_json import print_json
from nncli.runtime.summary import summarize


@command(
    "nncli compile model.nnm",
    "nncli compile model.tflite -d phone.toml -d nnapi-reference --max-fallback 10%",
)
@options.model
@options.devices
@clients.client
@plans.gates
@options.compiler
@options.loader
def compile_command(
    path: Path,
    devices: options.Devices,
    client: str | None,
    gates: plans.Gates,
    compiler: options.Compiler,
    loader: options.Loader,
    as_json: bool,
) -> None:
    """Partition MODEL among devices, prepare and cache each part, and explain the plan."""
    loader, devices = clients.as_client(client, loader, devices, compiler)
    compiled = compiler.compile(loader.load(path), devices)
    compiled.planner.validation.issue_warnings()
    summary = summarize(compiled.planner, compiled)
    if as_json:
        print_json(
            plans.plan_data(path, summary) | {"fallbacks": compiled.fallbacks, "client": client}
        )
    else:
        show_plan(path, summary)
        clients.note_limits(client, path)
    gates.enforce(summary)

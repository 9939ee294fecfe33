from pathlib import Path

from nncli.cli import clients, options, plans
from nncli.cli.advice import advise
from nncli.cli.command import command
from nncli.report.plan import show_advice, show_plan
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
    advice = None if client else advise(path, compiled.planner, summary)
    if as_json:
        more = {"fallbacks": compiled.fallbacks, "client": client, "advice": advice}
        print_json(plans.plan_data(path, summary) | more)
    else:
        show_plan(path, summary)
        clients.note_limits(client, path)
        show_advice(advice)
    gates.enforce(summary)

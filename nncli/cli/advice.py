"""Finding a command that would reduce a plan's fallbacks, by trying the rewrites."""

import shlex
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nncli import limits
from nncli.cli.clients import DelegateLoader
from nncli.cli.options import Loader
from nncli.devices.discovery import JIT
from nncli.errors import NnapiError, NnapiWarning
from nncli.model import Model
from nncli.report.plan import Advice
from nncli.runtime import Planner
from nncli.runtime.summary import PlanSummary

if TYPE_CHECKING:  # it needs LiteRT's schema
    from nncli.workflows.delegate.loading import Delegated


def advise(
    path: Path,
    planner: Planner,
    summary: PlanSummary,
    loader: Loader,
    delegated: "Delegated | None",
) -> Advice | None:
    """Suggests a command, if a rewrite makes the named devices refuse fewer operations."""
    selection, model = planner.selection, planner.model
    operations = sum(len(graph.operations) for graph in model.graphs)
    is_refused = any(cause.device in selection.targets for cause in summary.causes)
    is_troubled = delegated and delegated.prediction.troubles()
    is_needed = is_troubled or (is_refused and not selection.automatic)
    if not is_needed or operations > limits.ADVISED_OPERATIONS:
        return None
    from nncli.rewrite.rule import Fidelity
    from nncli.workflows.adapting.support import adapt_for, device_support, needed_quantization

    drivers = [planner.drivers[name] for name in selection.targets]
    given = click.get_current_context().params
    try:
        support = device_support(drivers, model.relaxed)
        refused = sum(answer is not None for graph in model.graphs for answer in support(graph))
        if delegated and isinstance(loader, DelegateLoader):
            from nncli.workflows.delegate.adapting import adapt_for_delegate, problems_of

            refused = len(problems_of(delegated.prediction))
            with warnings.catch_warnings(action="ignore", category=NnapiWarning):
                model = Loader.load(loader, path)
            adapt = partial(adapt_for_delegate, model, loader.phone)
        else:
            adapt = partial(adapt_for, model, drivers)
        if type := needed_quantization(model, support):
            ending = ".tflite" if path.suffix.lower() == ".tflite" else ".nnm"
            words = ["quantize", str(path), f"{path.stem}-{type}{ending}", "--calibrate", "DIR"]
            words += ["--type", type, *_import_options(given)]
            return Advice(shlex.join(["nncli", *words]), False, refused, None)
        best = adapt(approximate=True)
        if best.fidelity is Fidelity.APPROXIMATE:
            best = min(adapt(approximate=False), best, key=lambda each: len(each.left))
    except NnapiError:
        return None  # the plan's own report already mentions a driver that fails
    if len(best.left) >= refused:
        return None
    is_exact = best.fidelity is not Fidelity.APPROXIMATE
    words = ["nncli", "adapt", str(path)]
    if delegated:
        words += [f"{path.stem}-adapted.tflite", "--client", given["client"]]
        names = given["device_names"]
    else:
        words += [f"{path.stem}-adapted.nnm"]
        named = zip(given["device_names"], selection.drivers, strict=True)
        names = [name for name, driver in named if driver in drivers]
    words += [word for name in names for word in ("--device", name)]
    words += ["--delegate", given["delegate"]] if given["delegate"] else []
    words += [*_import_options(given), *([] if is_exact else ["--approximate"])]
    return Advice(shlex.join(words), is_exact, refused, len(best.left))


def instead_of_library(path: Path, model: Model) -> str:
    """What to do with a model that a library cannot hold. Each way is tried before it is named."""
    from nncli.convert.formats import as_written
    from nncli.workflows.adapting.goal import target_drivers
    from nncli.workflows.adapting.support import adapt_for

    def command(verb: str, target: str, *more: str) -> str:
        options = _import_options(click.get_current_context().params)
        return f"`{shlex.join(['nncli', verb, str(path), target, *more, *options])}`"

    drivers = target_drivers(model, [JIT], None)
    for flags in ([], ["--approximate"]):
        adapted = adapt_for(model, drivers, approximate=bool(flags))
        if adapted.changes and not adapted.left:
            rewrite = command("adapt", f"{path.stem}-adapted.nnm", "--device", JIT, *flags)
            return f"compile the result of {rewrite}"
    if path.suffix.lower() == ".tflite":
        return "ship the .tflite file itself"
    try:
        as_written(model, ".tflite")
    except NnapiError:
        return "to do these in the app, cut them off with `nncli adapt` and --start-at or --end-at"
    return f"ship it as TFLite, with {command('convert', f'{path.stem}.tflite')}"


def _import_options(given: dict[str, Any]) -> Iterator[str]:
    for name, shape in given["input_shapes"]:
        yield from ("--input-shape", f"{name}={','.join(map(str, shape))}")
    if given.get("signature"):
        yield from ("--signature", given["signature"])
    flags = filter(given.get, ("expose_state", "relaxed", "dynamic_range"))
    yield from (f"--{flag.replace('_', '-')}" for flag in flags)

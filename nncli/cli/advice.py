"""Finding a command that would reduce a plan's fallbacks, by trying the rewrites."""

import warnings
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nncli import limits
from nncli.cli.clients import DelegateLoader
from nncli.cli.options import Loader
from nncli.cli.suggestions import suggested
from nncli.devices.discovery import JIT
from nncli.errors import Disconnected, NnapiError, NnapiWarning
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
    is_refused = any(cause.device in selection.targets for cause in summary.causes)
    is_troubled = delegated and delegated.prediction.troubles()
    is_needed = is_troubled or (is_refused and not selection.automatic)
    if not is_needed or model.operation_count > limits.ADVISED_OPERATIONS:
        return None
    from nncli.rewrite.rule import Fidelity
    from nncli.workflows.adapting.support import adapt_for, device_support, needed_quantization

    drivers = [planner.drivers[name] for name in selection.targets]
    devices: list[str] = []  # without the fallback; a client adds its own, and needs them all
    if not delegated:
        names = click.get_current_context().params["device_names"]
        for name, driver in zip(names, selection.drivers, strict=True):
            devices += ["--device", name] if driver in drivers else []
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
            words = [f"{path.stem}-{type}{ending}", "--calibrate", "DIR", "--type", type]
            return Advice(suggested("quantize", path, *words, *devices), False, refused, None)
        best = adapt(approximate=True)
        if best.fidelity is Fidelity.APPROXIMATE:
            best = min(adapt(approximate=False), best, key=lambda each: len(each.left))
    except Disconnected:
        raise
    except NnapiError:
        return None  # the plan's own report already mentions a driver that fails
    if len(best.left) >= refused:
        return None
    is_exact = best.fidelity is not Fidelity.APPROXIMATE
    words = [f"{path.stem}-adapted{'.tflite' if delegated else '.nnm'}", *devices]
    words += [] if is_exact else ["--approximate"]
    return Advice(suggested("adapt", path, *words), is_exact, refused, len(best.left))


def instead_of_library(path: Path, model: Model) -> str:
    """What to do with a model that a library cannot hold. Each way is tried before it is named."""
    from nncli.convert.formats import as_written
    from nncli.workflows.adapting.goal import target_drivers
    from nncli.workflows.adapting.support import adapt_for

    drivers = target_drivers(model, [JIT], None)
    for flags in ([], ["--approximate"]):
        adapted = adapt_for(model, drivers, approximate=bool(flags))
        if adapted.changes and not adapted.left:
            rewrite = suggested("adapt", path, f"{path.stem}-adapted.nnm", "--device", JIT, *flags)
            return f"compile the result of `{rewrite}`"
    if path.suffix.lower() == ".tflite":
        return "ship the .tflite file itself"
    try:
        as_written(model, ".tflite")
    except NnapiError:
        return "to do these in the app, cut them off with `nncli adapt` and --start-at or --end-at"
    return f"ship it as TFLite, with `{suggested('convert', path, f'{path.stem}.tflite')}`"

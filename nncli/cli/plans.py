"""What `compile` and `devices MODEL` share: the report of a plan, and the gates on it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import click

from nncli.cli import clients, options
from nncli.cli.advice import advise
from nncli.cli.command import fail
from nncli.cli.values import percentage
from nncli.errors import OpFailed, ProblemsFound, either
from nncli.report.messages import show_error
from nncli.report.plan import show_advice, show_fix_for_unplaced, show_plan
from nncli.report.strict_json import print_json
from nncli.report.wording import share
from nncli.runtime.summary import PlanSummary, RefusalGroup, summarize


@dataclass(frozen=True)
class Gates:
    max_partitions: int | None
    max_fallback: float | None  # in percent

    @property
    def is_set(self) -> bool:
        return (self.max_partitions, self.max_fallback) != (None, None)

    def enforce(self, summary: PlanSummary) -> None:
        """Fails if the plan misses a threshold.

        The error goes to stderr, as stdout holds the plan.
        """
        failures = list(self._failures(summary)) if self.is_set else []
        for message in failures:
            show_error(OpFailed(message))
        if failures:
            fail()

    def _failures(self, summary: PlanSummary) -> Iterator[str]:
        if summary.unplaced:
            option = "--max-partitions" if self.max_partitions else "--max-fallback"
            yield f"the devices cannot take the whole model, so it fails {option}"
            return
        partitions, fallback = len(summary.steps), summary.fallback
        if self.max_partitions and partitions > self.max_partitions:
            yield (
                f"the plan has {partitions} partitions, "
                f"but --max-partitions is {self.max_partitions}"
            )
        operations = sum(part.operations for part in summary.shares)
        products = sum(part.multiply_accumulates for part in summary.shares)
        if self.max_fallback is None:
            if fallback.operations == operations and summary.targets:
                yield f"every operation falls back: none runs on {either(summary.targets)}"
            return
        for what, part, whole in (
            ("operations", fallback.operations, operations),
            ("multiply-accumulates", fallback.multiply_accumulates, products),
        ):
            if 100 * part > self.max_fallback * whole:
                yield (
                    f"{share(part, whole)} of the {what} fall back, "
                    f"but --max-fallback is {self.max_fallback:g}%"
                )


gates = options.group(
    "gates",
    Gates,
    click.option(
        "--max-partitions",
        type=click.IntRange(1),
        metavar="N",
        help="Fail if the model is split into more than N partitions, or if all of it falls back "
        "to the CPU.",
    ),
    click.option(
        "--max-fallback",
        type=percentage,
        metavar="PERCENT",
        help="Fail if more than this share of the operations, or of the multiply-accumulates, "
        "falls back to the CPU.",
    ),
)


def explain(
    path: Path,
    view: clients.ClientView,
    compiler: options.Compiler,
    gates: Gates,
    as_json: bool,
    compiles: bool,
) -> None:
    """Reports a model's plan, and enforces the gates. Unless it `compiles`, it lists operations."""
    model, delegated = clients.load_for_report(view.loader, path)
    planner, compiled = compiler.plan(model, view.devices), None
    if compiles:
        compiled = compiler.prepare(planner)
        planner.validation.issue_warnings()
    summary = summarize(planner, compiled)
    advice = advise(path, planner, summary, view.loader, delegated)
    client = "tflite" if delegated else None
    if as_json:
        own = {"fallbacks": compiled.fallbacks} if compiled else {"operations": summary.operations}
        shared = {"client": client, "advice": advice} | clients.delegate_data(delegated)
        print_json(_plan_data(path, summary) | own | shared)
    else:
        troubles = delegated.prediction.troubles() if delegated else []
        show_plan(path, summary, troubles, by_operation=compiled is None)
        try:
            planner.require_complete()
        except ProblemsFound as error:
            show_fix_for_unplaced(error.fix)
        if client or clients.is_about_nnapi(view.devices):
            clients.note_limits(client, path)
        show_advice(advice)
    gates.enforce(summary)


def _plan_data(path: Path, summary: PlanSummary) -> dict[str, object]:
    return {
        "model": path,
        "devices": summary.devices,
        "complete": not summary.unplaced,
        "steps": summary.steps,
        "shares": summary.shares,
        "targets": summary.targets,
        "crossing_bytes": summary.crossing_bytes,
        "refusals": [_cause_data(cause) for cause in summary.causes],
        "best_fix": summary.best_fix and _cause_data(summary.best_fix),
    }


def _cause_data(cause: RefusalGroup) -> dict[str, object]:
    return {
        "device": cause.device,
        "cause": cause.cause,
        "partitions_if_fixed": cause.partitions_if_fixed,
        "operations": [
            {
                "subgraph": placed.subgraph,
                "index": placed.index,
                "type": placed.type,
                "name": placed.name,
                "reason": placed.refusals[cause.device].reason,
                "fix": placed.refusals[cause.device].fix,
            }
            for placed in cause.operations
        ],
    }

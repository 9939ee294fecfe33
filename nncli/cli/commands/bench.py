from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import perf_counter

import click

from nncli.cli import options
from nncli.cli.command import command, fail
from nncli.cli.inputs import Inputs, inputs
from nncli.cli.supervision import open_supervised
from nncli.cli.usage import only_with
from nncli.cli.values import PATH, complete_device, non_negative, size
from nncli.convert.formats import stored_bytes
from nncli.devices import Driver
from nncli.devices.reference import REFERENCE
from nncli.errors import BadData, Disconnected, NnapiError, OpFailed, ProblemsFound
from nncli.model import Array, Model
from nncli.report.bench import show_bench
from nncli.report.messages import show_error
from nncli.report.progress import progress
from nncli.report.strict_json import error_data, print_json
from nncli.runtime.assignment import operations_by_device
from nncli.workflows.bench import ROUNDS, BenchSubject, ModelTimings, benchmark

_OWN_INPUTS = (
    "the inputs were random, with any open extents as small as their shapes allow; "
    "give your own with --input, or other extents with --input-shape"
)


@dataclass(frozen=True)
class _Gates:
    max_size: int | None
    max_size_ratio: float | None
    max_time_ratio: float | None

    def failures(self, models: Sequence[ModelTimings]) -> Iterator[str]:
        first = models[0]
        for model in models:
            if self.max_size is not None and model.bytes > self.max_size:
                yield f"{model.path} has {model.bytes:,} bytes, but --max-size is {self.max_size:,}"
        for model in models[1:]:
            ratio = model.bytes / max(first.bytes, 1)
            if self.max_size_ratio is not None and ratio > self.max_size_ratio:
                yield (
                    f"{model.path} is {ratio:.3g} times the size of {first.path}, "
                    f"but --max-size-ratio is {self.max_size_ratio:g}"
                )
        rows = [(f"{model.path} on {r.device}", r) for model in models for r in model.results]
        for name, result in rows[1:]:
            ratio = result.median_seconds / rows[0][1].median_seconds
            if self.max_time_ratio is not None and ratio > self.max_time_ratio:
                yield (
                    f"{name} takes {ratio:.3g} times as long as {rows[0][0]}, "
                    f"but --max-time-ratio is {self.max_time_ratio:g}"
                )


_gates = options.group(
    "gates",
    _Gates,
    click.option(
        "--max-size",
        type=size,
        metavar="SIZE",
        help="Fail if a model, with any external data, is larger than this, such as 4M.",
    ),
    click.option(
        "--max-size-ratio",
        type=non_negative,
        metavar="X",
        help="Fail if a later model is over X times the size of the first.",
    ),
    click.option(
        "--max-time-ratio",
        type=non_negative,
        metavar="X",
        help="Fail if a later row's median time is over X times the first row's.",
    ),
)


@command(
    "nncli bench model.nnm --profile",
    "nncli bench model.tflite --device cpu-jit --device litert-cpu --threads 2",
    "nncli bench model.tflite --device my-npu --fallback cpu-jit",
    "nncli bench model.tflite --device adb:qti-dsp --device adb:cpu-jit",
    "nncli bench float.tflite int8.tflite --max-time-ratio 0.8 --max-size 4M",
)
@click.argument("paths", metavar="MODEL...", type=PATH, nargs=-1, required=True)
@options.devices
@click.option(
    "--fallback",
    "fallbacks",
    metavar="NAME",
    multiple=True,
    shell_complete=complete_device,
    help="Give this device the operations that a --device refuses, and time the two together. "
    "Repeatable.",
)
@click.option(
    "--profile",
    is_flag=True,
    help="Show each operation's time, and its speed in billions of multiply-accumulates a second "
    "(GMAC/s).",
)
@click.option(
    "--seconds",
    type=non_negative,
    metavar="SECONDS",
    default=1.0,
    show_default=True,
    help=f"How long to time each model on each device. Each runs at least {ROUNDS} times.",
)
@click.option(
    "--runs", type=click.IntRange(1), metavar="N", help="Time exactly this many runs instead."
)
@_gates
@options.seed
@inputs
@options.timeout
@options.loop_timeout
@options.compiler
@options.loader
def bench_command(
    paths: Sequence[Path],
    devices: options.Devices,
    fallbacks: Sequence[str],
    profile: bool,
    seconds: float,
    runs: int | None,
    gates: _Gates,
    seed: int,
    inputs: Inputs,
    timeout: float | None,
    loop_timeout: float | None,
    compiler: options.Compiler,
    loader: options.Loader,
    as_json: bool,
) -> None:
    """Measure how long each MODEL takes to compile and to run, on this machine or a phone.

    Here each --device is timed separately, and must run the whole model unless --fallback is
    given. Inputs that you do not give are random.
    """
    only_with("--device", "--fallback")
    rows = len(paths) * len(devices or [None])
    if gates.max_time_ratio is not None and rows < 2:
        raise click.UsageError("--max-time-ratio needs a second model or device")
    if gates.max_size_ratio is not None and len(paths) < 2:
        raise click.UsageError("--max-size-ratio needs a second model")

    named, behind = (list(map(open_supervised, each)) for each in (devices or (), fallbacks))
    compiler = replace(compiler, targets_first=bool(behind))
    everyone: options.Devices = [*{d.info.name: d for d in (*named, *behind)}.values()] or None
    planned = [inputs.plan(loader.load(path), everyone, compiler, seed) for path in paths]

    def contender(model: Model, arrays: list[Array | None], driver: Driver | None) -> BenchSubject:
        others = [other for other in behind if driver and other.info.name != driver.info.name]
        model = replace(model, main=replace(model.main))  # a new graph, so it is validated anew
        start = perf_counter()
        compiled = compiler.compile(model, None if driver is None else [driver, *others])
        compile_seconds = perf_counter() - start
        if driver and driver.info.name not in operations_by_device(compiled):
            raise BadData("it takes no operation of the model, so only its fallback would be timed")
        infer = partial(compiled.run, arrays, timeout=timeout, loop_timeout=loop_timeout)
        try:
            return BenchSubject.warmed_up(compiled, compile_seconds, infer)
        except (BadData, OpFailed) as error:
            if not (inputs.arguments or error.fix):
                error.fix = _OWN_INPUTS
            raise

    rivals: list[Driver | None] = [*named] or [None]
    models = [ModelTimings(path, stored_bytes(path)) for path in paths]
    entries: list[tuple[ModelTimings, BenchSubject]] = []
    for timings, (planner, arrays) in zip(models, planned, strict=True):
        for driver in rivals:
            try:
                entries.append((timings, contender(planner.model, arrays, driver)))
            except NnapiError as error:
                if driver and isinstance(error, ProblemsFound) and not behind:
                    error.fix = f"each named device runs alone; add --fallback {REFERENCE}"
                if rows == 1 or isinstance(error, Disconnected):
                    raise
                timings.failures[driver.info.name if driver else "automatic"] = error
    with progress("timing", ROUNDS) as advance:
        measured = benchmark([each for _, each in entries], seconds, runs, profile, advance)
    for (timings, _), result in zip(entries, measured, strict=True):
        timings.results.append(result)

    if as_json:
        for timings in models:
            print_json(_data(timings) | {"threads": compiler.threads})
    else:
        show_bench(models, compiler.threads)
    failed_gates = list(gates.failures(models))
    for message in failed_gates:
        show_error(OpFailed(message))
    if failed_gates or any(timings.failures for timings in models):
        fail()


def _data(timings: ModelTimings) -> dict[str, object]:
    return {
        "model": timings.path,
        "bytes": timings.bytes,
        "results": timings.results,
        "failures": {name: error_data(error) for name, error in timings.failures.items()},
    }

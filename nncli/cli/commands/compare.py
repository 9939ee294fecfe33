from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import click

from nncli import limits
from nncli.checking.comparison import (
    Capture,
    Comparison,
    Judge,
    Reference,
    compare_capture,
    compare_devices,
    reference_devices,
)
from nncli.checking.contract import open_checked, require_answers
from nncli.checking.tracing import Tracer
from nncli.cli import clients, options, parallel
from nncli.cli.command import command, fail
from nncli.cli.inputs import Inputs, inputs, plan_for_shapes
from nncli.cli.output_files import OutputFile
from nncli.cli.usage import not_with, only_with
from nncli.cli.values import PATH, percentage
from nncli.devices import Driver
from nncli.devices.discovery import JIT, Device, DeviceSource, source_of
from nncli.model import Array, Model
from nncli.report.comparison import show_comparison
from nncli.report.model import show_saved
from nncli.report.page import require_drawable
from nncli.report.page.errors import write_device_page
from nncli.report.progress import progress
from nncli.report.strict_json import print_json
from nncli.runtime import Planner
from nncli.runtime.assignment import assign, work
from nncli.runtime.planning.selection import Opener
from nncli.runtime.workers.isolation import IsolatedDriver
from nncli.tensors.media import Media, notes_on_clips

_COMPILATIONS = 3  # as it is, with every result exposed, and operation by operation
_WITHOUT_A_PAGE = "leave out --html; --json lists every operation's error"


@command(
    "nncli compare model.tflite --device litert-cpu --input photo.jpg",
    "nncli compare model.nnm --device cpu-jit --atol 0",
    "nncli compare model.nnm --against captured/",
    "nncli compare float.tflite int8.tflite --input photo.jpg --html errors.html",
    "nncli compare float.tflite int8.tflite --each photos --min-agreement 99%",
)
@options.model
@click.argument("other", metavar="[OTHER]", type=PATH, required=False)
@options.devices
@clients.client
@click.option(
    "--against",
    metavar="FILE_OR_DIR",
    type=PATH,
    help="Check these saved tensors instead of running a device. Capture them on hardware, or "
    "with run --dump.",
)
@click.option(
    "--each",
    metavar="DIR_OR_GLOB",
    help="With OTHER: measure how well the two models agree on the files in this folder, or on "
    "those that match this quoted pattern.",
)
@click.option(
    "--min-agreement",
    type=percentage,
    metavar="PERCENT",
    help="With --each: fail if the models' top classes agree on less than this share of the files.",
)
@click.option(
    "--raw-other",
    is_flag=True,
    help="Read the files again for OTHER, without --mean and --std. Use this if OTHER takes "
    "another size of image, or normalizes its input itself and does not say so.",
)
@click.option(
    "--outputs-only",
    is_flag=True,
    help="Check only the model's outputs, and not each operation. This is much quicker.",
)
@click.option(
    "--html",
    metavar="FILE",
    type=OutputFile(".html", ".htm"),
    help="Also write a web page that plots each operation's error along the graph.",
)
@options.min_sqnr
@options.tolerances
@options.seed
@inputs
@options.timeout
@options.loop_timeout
@parallel.hang_timeout
@options.compiler
@options.loader
def compare_command(
    path: Path,
    other: Path | None,
    devices: options.Devices,
    client: str | None,
    against: Path | None,
    each: str | None,
    min_agreement: float | None,
    raw_other: bool,
    outputs_only: bool,
    html: Path | None,
    min_sqnr: float | None,
    tolerances: options.Tolerances,
    seed: int,
    inputs: Inputs,
    timeout: float | None,
    loop_timeout: float | None,
    hang_timeout: float,
    compiler: options.Compiler,
    loader: options.Loader,
    as_json: bool,
) -> None:
    """Find the first operation of MODEL at which a device differs from the reference.

    The report gives two errors for each operation. Its own error is measured on the reference's
    inputs to it. Its accumulated error also includes the errors of all earlier operations. Inputs
    that you do not give are random or, with --against, the captured ones.

    With OTHER, compare two models instead: what changed in structure and size, and the
    signal-to-noise ratio (SQNR) of each tensor that they share.
    """
    only_with("OTHER", "--each", "--raw-other")
    only_with("--each", "--min-agreement")
    not_with("--each", "--html", "--atol", "--rtol")
    not_with("--outputs-only", "--html")
    not_with("--against", "OTHER", "--device")
    if other is not None:
        from nncli.cli.two_models import TwoModels

        models = loader.load(path), loader.load(other)
        if html:
            require_drawable(models[1], _WITHOUT_A_PAGE)
        timeouts = timeout, loop_timeout
        pair = TwoModels(
            (path, other), models, devices, inputs, raw_other, compiler, *timeouts, as_json
        )
        if each is None:
            pair.on_one_input(seed, tolerances, min_sqnr, outputs_only, html)
        else:
            pair.over_data_set(each, min_sqnr, min_agreement)
        return
    is_about_nnapi = client or clients.is_about_nnapi(devices)
    opener = _checking_opener(hang_timeout)
    compiler = replace(compiler, opener=opener, targets_first=True)
    devices = devices and [*map(opener, devices)]
    loader, devices = clients.as_client(client, loader, devices, compiler)
    model = loader.load(path)
    if html:
        require_drawable(model, _WITHOUT_A_PAGE)
    weight_bytes = sum(len(o.data or b"") for graph in model.graphs for o in graph.operands)
    if _COMPILATIONS * weight_bytes > limits.CACHE_BYTES / 2:  # it would push all else out
        compiler = replace(compiler, cache=False)
    media: Media = {}
    if against:
        baseline = reference_devices(model, opener=opener)
        capture, planner, arrays = _open_capture(against, model, baseline, inputs, compiler, media)
    else:
        planner, arrays = inputs.plan(model, devices, compiler, seed, media)
        require_answers(planner)
        planner.require_complete()
        baseline = reference_devices(model, planner.selection.drivers, opener)

    judge = Judge(planner.model, *tolerances, min_sqnr, by_parts=[*planner.model.outputs.values()])
    with progress("comparing", len(planner.model.main.operations)) as advance:
        tracer = Tracer(planner.model, compiler.compile, timeout, loop_timeout)
        reference = Reference(tracer, baseline, arrays)
        if against:
            captured = capture.read(reference.trace)
            comparison = compare_capture(captured, reference, judge, advance, outputs_only)
        else:
            comparison = compare_devices(planner, reference, judge, advance, outputs_only)

    comparison.notes[:0] = notes_on_clips(media)
    placed = [] if against else work(assign(planner, None))
    used = list(dict.fromkeys(device for device, _, _ in placed if device))
    subject = str(against) if against else " + ".join(used)
    random_seed = seed if arrays and not (against or inputs.arguments) else None
    if html:
        write_device_page(html, path, subject, random_seed, comparison)
    if as_json:
        given = {"model": path, "devices": used, "against": against, "seed": seed, "html": html}
        print_json(given | _comparison_data(comparison))
    else:
        show_comparison(path, subject, random_seed, comparison)
        if html:
            show_saved(html)
        if is_about_nnapi:
            clients.note_limits(client, path)
    if not comparison.passed:
        fail()


def _checking_opener(hang_timeout: float) -> Opener:
    """Opens each device once. One with native or foreign code runs apart, and is audited."""

    @cache
    def checked(source: DeviceSource) -> Driver:
        if source.address:
            return open_checked(source.with_hang_timeout(hang_timeout))
        return IsolatedDriver(partial(open_checked, source), hang_timeout)

    def opener(device: Device) -> Driver:
        source = source_of(device)
        is_named = isinstance(device, str | DeviceSource)  # and not a driver that is open already
        is_native = source.may_crash or source.address or source.name == JIT
        return checked(source) if is_named and is_native else source.load()

    return opener


def _open_capture(
    path: Path,
    model: Model,
    devices: options.Devices,
    inputs: Inputs,
    compiler: options.Compiler,
    media: Media,
) -> tuple[Capture, Planner, list[Array | None]]:
    planner = compiler.plan(model, devices)
    reading = replace(inputs.reading, max_memory=compiler.max_memory)
    capture = Capture(path, planner.model.main, planner.selection.catalog, reading)
    if inputs.arguments:
        planner, arrays = inputs.plan(model, devices, compiler, media=media)
    else:
        arrays = capture.inputs()
        planner = plan_for_shapes(planner, model, arrays, devices, compiler)
    capture.check_model(planner.model)
    return capture, planner, arrays


def _comparison_data(comparison: Comparison) -> dict[str, object]:
    return {
        "passed": comparison.passed,
        "first_divergence": comparison.first_divergence,
        "failure": comparison.failure,
        "broken_promise": comparison.broken_promise,
        "unchecked": comparison.unchecked,
        "outputs": comparison.outputs,
        "operations": comparison.rows,
        "notes": comparison.notes,
    }

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nncli.answers import PICTURE_ENDINGS, AnswerOptions, OutputReader
from nncli.answers.interpreting import TOP_CLASSES
from nncli.cli import clients, options
from nncli.cli.answers import answers
from nncli.cli.command import command, fail
from nncli.cli.each import Each, each
from nncli.cli.inputs import Inputs, inputs
from nncli.cli.output_files import OutputFile
from nncli.cli.usage import only_with
from nncli.cli.values import FOLDER
from nncli.cli.windows import Windowing, windowing
from nncli.files import write_atomically
from nncli.report.answers import answer_data
from nncli.report.results import show_run, show_windows
from nncli.report.strict_json import print_json
from nncli.runtime.assignment import operations_by_device
from nncli.runtime.execution.streaming import feedback
from nncli.runtime.results import OutputResult, results
from nncli.runtime.timer import Timer
from nncli.tensors import OUTPUT_ENDINGS, json_values, output_files, read_expected, save_outputs
from nncli.tensors.formats import ending
from nncli.tensors.media import Clip, Media, first_photo
from nncli.tensors.windows import Outputs, averaged, run_windows, stacked, window, window_starts
from nncli.tensors.writing import split_target

if TYPE_CHECKING:
    from nncli.checking.judge import Judgement


@command(
    "nncli run model.nnm --input photo.jpg --labels labels.txt",
    "nncli run detector.tflite --input photo.jpg --output boxes.png",
    "nncli run fibonacci.nnm --input n=10",
    "nncli run model.tflite -i x.npy --output y.npz --expect golden.npz",
    "nncli run model.nnm --each photos --output results --true-labels truth.csv --jobs 4",
)
@options.model
@inputs
@windowing
@answers
@click.option(
    "-o",
    "--output",
    "targets",
    type=OutputFile(*OUTPUT_ENDINGS, *PICTURE_ENDINGS, named=True),
    metavar="[NAME=]FILE",
    multiple=True,
    help="Save the outputs as .npz or .json, or one as .npy, .bin, .csv, .tsv or .txt; "
    "or draw the answer as .png or .jpg. Repeatable.",
)
@click.option("--dequantize", is_flag=True, help="Save quantized outputs as real values.")
@click.option(
    "--dump",
    metavar="DIR",
    type=FOLDER,
    help="Write every input, intermediate and output tensor to this folder, with a manifest.",
)
@click.option(
    "--dump-format",
    type=click.Choice(["npy", "bin"]),
    help="With --dump: NumPy files (the default), or raw little-endian bytes.",
)
@click.option(
    "--expect",
    "expectations",
    metavar="[NAME=]FILE",
    multiple=True,
    help="Fail unless an output matches these values. It takes the same forms as --input. "
    "Repeatable.",
)
@options.tolerances
@each
@options.devices
@clients.client
@options.timeout
@options.loop_timeout
@options.compiler
@options.loader
def run_command(
    path: Path,
    inputs: Inputs,
    windowing: Windowing,
    answering: AnswerOptions,
    targets: Sequence[str],
    dequantize: bool,
    dump: Path | None,
    dump_format: str | None,
    expectations: Sequence[str],
    tolerances: options.Tolerances,
    each: Each | None,
    devices: options.Devices,
    client: str | None,
    timeout: float | None,
    loop_timeout: float | None,
    compiler: options.Compiler,
    loader: options.Loader,
    as_json: bool,
) -> None:
    """Run MODEL, and show, save or check its outputs."""
    only_with("--dump", "--dump-format")
    only_with("--expect", "--atol", "--rtol")
    loader, devices = clients.as_client(client, loader, devices, compiler)
    if each is not None:
        from nncli.cli.datasets import run_each

        run_each(
            each,
            loader.load(path),
            inputs,
            devices,
            compiler,
            targets=targets,
            answering=answering,
            dequantize=dequantize,
            as_json=as_json,
            timeout=timeout,
            loop_timeout=loop_timeout,
        )
        return

    model = loader.load(path)
    media: Media = {}
    fed = feedback(model, windowing.feed)
    clips = replace(inputs, reading=replace(inputs.reading, whole_clips=True, hop=windowing.hop))
    planner, whole = clips.plan(model, devices, compiler, media=media, fed=fed)
    windowing.require_windows(model, media)
    starts, arrays = window_starts(media), window(whole, model.main.input_names, media, 0)
    main = planner.model.main
    reader = OutputReader(planner.model, answering)
    pictures = [split_target(t, main) for t in targets if ending(t) in PICTURE_ENDINGS]
    targets = [target for target in targets if ending(target) not in PICTURE_ENDINGS]
    saved = [*output_files(targets, main), *(file for _, file in pictures)]
    planner.validation.issue_warnings()
    compiled = compiler.prepare(planner)

    stream = compiled.stream(windowing.feed) if len(starts) > 1 else None

    timer, windows = Timer(compiled), list[Outputs]()
    if stream:
        run = partial(stream.run, timeout=timeout, loop_timeout=loop_timeout)
        windows = run_windows(run, whole, main.input_names, media, fed)
    else:
        outputs = kept = compiled.run(arrays, timeout=timeout, loop_timeout=loop_timeout)
    seconds = timer.read().seconds
    series = [name for name in main.output_names if name not in fed.values()]
    if windows:
        outputs = kept = averaged(windows, planner.model, series)
        if targets or expectations:
            kept = stacked(windows, series)

    verdicts: dict[str, Judgement] = {}
    if expectations:
        from nncli.checking.judge import Judge

        expected = read_expected(expectations, kept, main, compiled.catalog, inputs.reading)
        verdicts = Judge(planner.model, *tolerances).outputs(kept, expected)
    passed = not any(verdict.mismatch for verdict in verdicts.values())
    photo = first_photo(media)
    answered = reader.answers(outputs, photo)
    labels = reader.class_labels(outputs, answered)
    drawn = {
        file: reader.picture(outputs, answered, photo, ending(file), n) for n, file in pictures
    }

    save_outputs(targets, kept, main, real=dequantize)
    for file, content in drawn.items():
        with write_atomically(file) as picture:
            picture.write(content)
    if dump:
        from nncli.checking.dump import write_dump
        from nncli.checking.tracing import Tracer

        tracer = Tracer(planner.model, compiler.compile, timeout, loop_timeout)
        manifest = write_dump(dump, planner, tracer.trace(arrays, devices), dump_format or "npy")
        saved.append(str(manifest))
    notes = [f"The dump holds the first of {len(starts):,} windows."] if dump and windows else []

    timeline = {
        at: [r for r in results(compiled, one, labels, 1) if r.tensor.name in series]
        for at, one in zip(starts, windows, strict=False)
    }
    if not as_json:  # the report shows the answer, and not the best classes of each pixel too
        labels = {n: labels[n] for n in labels if all(n not in each.outputs for each in answered)}
    found = results(compiled, outputs, labels, answering.top or TOP_CLASSES)
    operations = operations_by_device(compiled)
    if as_json:
        print_json(
            {
                "model": path,
                "outputs": {
                    r.tensor.name: _result_data(r, verdicts.get(r.tensor.name)) for r in found
                },
                "answers": list(map(answer_data, answered)),
                "clips": {n: clip._asdict() for n, clip in media.items() if isinstance(clip, Clip)},
                "windows": [
                    {"start": at, "outputs": {r.tensor.name: _result_data(r, None) for r in some}}
                    for at, some in timeline.items()
                ],
                "passed": passed if verdicts else None,
                "devices": operations,
                "fallbacks": compiled.fallbacks,
                "seconds": seconds,
                "saved": saved,
                "notes": notes,
            }
        )
    else:
        show_windows(timeline)
        show_run(found, answered, media, verdicts, operations, seconds, saved, notes)
    if not passed:
        fail()


def _result_data(result: OutputResult, verdict: "Judgement | None") -> dict[str, object]:
    data = asdict(result.tensor) | {"values": json_values(result.stored)}
    if result.real is not None:
        data["real_values"] = json_values(result.real)
    if result.top is not None:
        data["top"] = [
            [{"class": c.position, "label": c.label, "score": c.score} for c in classes]
            for classes in result.top
        ]
    if verdict:
        data |= {**verdict.tolerance._asdict(), "mismatch": verdict.mismatch}
    return data

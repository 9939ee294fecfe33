from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import click

from nncli import limits
from nncli.cli import clients, options, plans
from nncli.cli.advice import instead_of_library
from nncli.cli.command import command
from nncli.cli.usage import not_with, only_with
from nncli.cli.values import FOLDER, PATH, named_shape
from nncli.compiler.standalone.platforms import ALL_ISAS, ANDROID_ARCHIVE, PLATFORMS
from nncli.compiler.targets import ISAS
from nncli.errors import ProblemsFound, needs_extra
from nncli.model import Dims, Model
from nncli.report.strict_json import print_json


@dataclass(frozen=True)
class LibraryOptions:
    target: str | None
    isa: str | None
    name: str | None
    package: str | None
    labels: Path | None
    output: Path | None
    max_iterations: int | None
    max_shape: Sequence[tuple[str, Dims]]

    def __post_init__(self) -> None:
        only_with("--target", "--isa", "--name", "--output", "--max-iterations", "--max-shape")
        only_with("--output", "--target")
        not_with("--target", "--device", "--client")
        if self.target != ANDROID_ARCHIVE and (self.package, self.labels) != (None, None):
            option = "--labels" if self.labels else "--package"
            raise click.UsageError(f"{option} needs --target {ANDROID_ARCHIVE}")
        if self.target == ANDROID_ARCHIVE and self.isa not in (None, ALL_ISAS):
            raise click.UsageError(f"--isa does not go with {ANDROID_ARCHIVE}, which has them all")


library_options = options.group(
    "library",
    LibraryOptions,
    click.option(
        "--target",
        type=click.Choice([ANDROID_ARCHIVE, *PLATFORMS]),
        metavar="TARGET",
        help=f"Write an Android archive with {ANDROID_ARCHIVE}, or a standalone C library for one "
        f"of these systems: {', '.join(PLATFORMS)}.",
    ),
    click.option(
        "--isa",
        type=click.Choice([*ISAS, ALL_ISAS]),
        metavar="ISA",
        help=f"The library's instruction set: {', '.join(ISAS)}. With all, init chooses the best "
        "that the CPU has. By default, avx2 or neon, and portable for x86_64-android.",
    ),
    click.option(
        "--name",
        metavar="NAME",
        help="What the library's files and functions are called. By default, model.",
    ),
    click.option(
        "--package",
        metavar="PACKAGE",
        help="The Java package of an archive's class. By default, nncli.models.",
    ),
    click.option(
        "--labels",
        metavar="FILE",
        type=PATH,
        help="Class names for an archive's LABELS. By default, those in the model's metadata.",
    ),
    click.option(
        "-o",
        "--output",
        metavar="DIR",
        type=FOLDER,
        help="The folder for the library's files.",
    ),
    click.option(
        "--max-iterations",
        type=click.IntRange(0, 2**62),
        metavar="N",
        help="The most iterations that a WHILE loop in the library may run: "
        f"{limits.DEFAULT_LIBRARY_ITERATIONS:,} by default.",
    ),
    click.option(
        "--max-shape",
        type=named_shape,
        metavar="NAME=SHAPE",
        multiple=True,
        help="The largest shape of an input with open extents, as in input_ids=1,512. The library "
        "then takes any size up to that. Repeatable.",
    ),
)


@command(
    "nncli compile model.nnm",
    "nncli compile model.tflite -d phone.toml -d nnapi-reference --max-fallback 10%",
    "nncli compile detector.tflite --target android-aar --name detector -o app/libs/",
    "nncli compile model.tflite --target aarch64-android --isa neon-dot -o out/",
)
@options.model
@options.devices
@clients.client
@plans.gates
@library_options
@click.option(
    "--print-passes",
    is_flag=True,
    help="Print the compiler's program to stderr after each pass. No cached code is used.",
)
@options.compiler
@options.loader
def compile_command(
    path: Path,
    devices: options.Devices,
    client: str | None,
    gates: plans.Gates,
    library: LibraryOptions,
    print_passes: bool,
    compiler: options.Compiler,
    loader: options.Loader,
    as_json: bool,
) -> None:
    """Partition MODEL among devices, prepare and cache each part, and explain the plan.

    With --target, write an Android archive or a static C library instead, which needs no runtime
    and gives the same quantized results as the reference. To check a C library built for this
    machine with -o out:

    \b
      cc -I out out/model_example/main.c out/libmodel.a -o example
      nncli run MODEL -i photo.jpg --dump tensors --dump-format bin
      ./example tensors/input0_*.bin result.bin
      nncli run MODEL -i photo.jpg --expect result.bin

    An app is simplest with a model that takes plain pixels, which `nncli adapt --image-input`
    makes. To check the compiler's code on a phone, run `nncli compare MODEL -d adb:cpu-jit`. To
    call an archive's class from a JVM on x86-64 Linux, unzip it, and give it the C library:

    \b
      ln -s /lib/x86_64-linux-gnu/libc.so.6 jni/x86_64/libc.so
      LD_LIBRARY_PATH=jni/x86_64 java -cp classes.jar Main.java
    """
    passes: AbstractContextManager[None] = nullcontext()
    if print_passes:
        from nncli.report.passes import printing_passes

        passes, compiler = printing_passes(), replace(compiler, cache=False)
    if library.target:
        model = loader.load(path)
        try:
            with passes:
                _write_library(path, model, library, compiler.max_memory, as_json)
        except ProblemsFound as error:
            if any(each.rule == "compilable" and not each.fix for each in error.problems):
                error.fix = error.fix or instead_of_library(path, model)
            raise
        return
    view = clients.as_client(client, loader, devices, compiler)
    with passes:
        plans.explain(path, view, compiler, gates, as_json, compiles=True)


def _write_library(
    path: Path, model: Model, chosen: LibraryOptions, max_memory: int, as_json: bool
) -> None:
    from nncli.compiler.android.archive import DEFAULT_PACKAGE, Archive, build_archive
    from nncli.compiler.standalone.library import Library, build_library
    from nncli.compiler.standalone.objects import LibrarySettings
    from nncli.report.library import show_library
    from nncli.tensors.labels import LabelFile

    assert chosen.target and chosen.output
    bound = chosen.max_iterations
    settings = LibrarySettings(
        "model" if chosen.name is None else chosen.name,
        limits.DEFAULT_LIBRARY_ITERATIONS if bound is None else bound,
        max_memory,
        dict(chosen.max_shape),
    )
    with needs_extra("jit", "--target"):
        if chosen.target == ANDROID_ARCHIVE:
            package = DEFAULT_PACKAGE if chosen.package is None else chosen.package
            labels = LabelFile.read(chosen.labels) if chosen.labels else None
            library: Library = build_archive(model, package, settings, labels)
        else:
            library = build_library(model, PLATFORMS[chosen.target], chosen.isa, settings)
    paths = library.write(chosen.output)
    if not as_json:
        show_library(path, model, library, paths)
        return
    print_json(
        {
            "model": path,
            "target": library.platform,
            "isa": library.isa,
            "steps": [{"device": "cpu-jit", "operations": list(range(len(model.main.operations)))}],
            "files": paths,
            "code_bytes": library.code_bytes,
            "weight_bytes": library.weight_bytes,
            "library_bytes": len(library.archive),
            "workspace_bytes": library.workspace_bytes,
        }
        | ({"class": library.java_class} if isinstance(library, Archive) else {})
    )

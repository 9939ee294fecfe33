"""--input and the options that say how tensor files are read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import click

from nncli.cli import options
from nncli.cli.values import numbers
from nncli.container.state import resized_alike
from nncli.errors import ProblemsFound, warn
from nncli.model import Array, Model
from nncli.rewrite.resizing import needs_resizing
from nncli.runtime import Planner
from nncli.runtime.execution.streaming import silence
from nncli.tensors import ImageLayout, ReadOptions, Resize, Values, read_inputs
from nncli.tensors.formats import ending, image_formats
from nncli.tensors.media import Media
from nncli.tensors.options import DEFAULTS
from nncli.tensors.sound import SOUND_ENDINGS
from nncli.tensors.windows import window
from nncli.workflows.samples import reading_for


@dataclass(frozen=True)
class Inputs:
    arguments: Sequence[str]
    reading: ReadOptions

    def reading_for(self, model: Model, compiler: options.Compiler) -> ReadOptions:
        return reading_for(model, replace(self.reading, max_memory=compiler.max_memory))

    def refuse_unused(self, files: Sequence[str] = (), used: Sequence[str] = ()) -> None:
        """Stops if an option applies neither to an --input nor to `files`, and is not in `used`."""
        given = [*self.arguments, *files]
        is_piped = any(each.endswith("-") for each in self.arguments)
        needs = (
            (
                "an image",
                any(map(image_formats, given)),
                ("mean", "std", "bgr", "layout", "resize"),
            ),
            ("sound", any(ending(each) in SOUND_ENDINGS for each in given), ("sample_rate",)),
            ("given", bool(given), ("values",)),
        )
        for kind, is_met, names in needs:
            for name in () if is_met or is_piped else names:
                if name not in used and getattr(self.reading, name) != getattr(DEFAULTS, name):
                    option = f"--{name.replace('_', '-')}"
                    raise click.UsageError(f"{option} would have no effect, as no input is {kind}")

    def plan(
        self,
        model: Model,
        devices: options.Devices,
        compiler: options.Compiler,
        seed: int | None = None,
        media: Media | None = None,
        fed: Collection[str] = (),
    ) -> tuple[Planner, list[Array | None]]:
        """Reads the inputs, and plans the model for their shapes.

        With `seed`, missing inputs are random. Missing ones that are `fed` are zeros.
        """
        planner = compiler.plan(model, devices)
        main, catalog = planner.model.main, planner.selection.catalog
        reading = self.reading_for(model, compiler)
        zeros = {name: silence(model, name, catalog) for name in fed}
        arrays = read_inputs(
            self.arguments, main, catalog, reading, seed=seed, media=media, defaults=zeros
        )
        if (reading.mean or reading.std or reading.bgr) and not self.may_have_image():
            warn("--mean, --std and --bgr have no effect, as no input is an image")
        first = window(arrays, main.input_names, media or {}, 0)
        return plan_for_shapes(planner, model, first, devices, compiler), arrays

    def may_have_image(self) -> bool:
        return any(argument.endswith("-") or image_formats(argument) for argument in self.arguments)


def plan_for_shapes(
    planner: Planner,
    model: Model,
    arrays: Sequence[Array | None],
    devices: options.Devices,
    compiler: options.Compiler,
) -> Planner:
    """Plans again, if the arrays fix extents that the model leaves unknown or dynamic."""
    operands = planner.model.inputs.values()
    shapes = [None if array is None else array.shape for array in arrays]
    is_resized = any(map(needs_resizing, operands, shapes))
    if not (is_resized or planner.model.main.has_open_inputs):
        return planner
    try:
        return compiler.plan(resized_alike(model, shapes), devices)
    except ProblemsFound:
        if is_resized:
            raise
        return planner  # the model is valid, so let the run report that the inputs are wrong


def _inputs(
    input_arguments: Sequence[str],
    values: Values,
    resize: Resize,
    layout: ImageLayout,
    mean: tuple[float, ...] | None,
    std: tuple[float, ...] | None,
    bgr: bool,
    sample_rate: int | None,
) -> Inputs:
    if 0 in (std or ()):
        raise click.BadParameter(
            "pixels are divided by it, so it must not be 0", param_hint="'--std'"
        )
    reading = ReadOptions(values, resize, layout, mean or (), std or (), bgr)
    return Inputs(input_arguments, replace(reading, sample_rate=sample_rate))


inputs = options.group(
    "inputs",
    _inputs,
    click.option(
        "-i",
        "--input",
        "input_arguments",
        metavar="[NAME=]FILE",
        multiple=True,
        help="An input, by name or in order: a tensor file, an image, a sound file, a literal such "
        "as n=5, or - for standard input. Repeatable.",
    ),
    options.choice(
        "--values",
        default=Values.AUTO,
        help="How to read numbers for a quantized tensor: as its stored integers, or as the "
        "real values that they stand for. By default integers are stored values, and floats are "
        "real ones.",
    ),
    options.choice(
        "--resize",
        default=Resize.AUTO,
        help="How an image is fitted to an input. Default: letterbox for YOLO, or else stretch.",
    ),
    options.choice(
        "--layout", default=ImageLayout.AUTO, help="The order of an image input's axes."
    ),
    click.option(
        "--mean",
        type=numbers,
        metavar="M[,M,M]",
        help="Normalize an image as (pixel - mean) / std, with pixels from 0 to 255. Without "
        "--mean and --std, the model's metadata gives them; if it has none, a float input gets 0 "
        "to 1, and an 8-bit input its whole range.",
    ),
    click.option(
        "--std",
        type=numbers,
        metavar="S[,S,S]",
        help="The standard deviation for --mean's formula. For torchvision's ImageNet models, give "
        "--mean 123.675,116.28,103.53 --std 58.395,57.12,57.375.",
    ),
    click.option("--bgr", is_flag=True, help="Give an image's channels as blue, green, red."),
    click.option(
        "--sample-rate",
        type=click.IntRange(1000, 768_000),
        metavar="HZ",
        help="Resample sound to this rate. Default: the rate in the model's metadata, if any.",
    ),
)

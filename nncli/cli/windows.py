"""The options of `nncli run` for going through a sound clip."""

from collections.abc import Sequence
from dataclasses import dataclass

import click

from nncli.cli import options
from nncli.errors import BadData
from nncli.model import Model
from nncli.tensors.media import Clip, Media


@dataclass(frozen=True)
class Windowing:
    feed: dict[str, str]  # from outputs to inputs
    hop: int | None

    def require_windows(self, model: Model, media: Media) -> None:
        """Refuses these options where there can be no windows for them to act on."""
        clips = [name for name, each in media.items() if isinstance(each, Clip)]
        if self.hop and not clips:
            raise click.UsageError("--hop would have no effect, as no input is sound")
        for name in clips if self.hop or self.feed else ():
            if (model.inputs[name].open_shape or [None])[-1] is None:
                raise BadData(
                    f'input "{name}" takes sound of any length, so the clip has no windows',
                    f"give a window's shape with --input-shape {name}=...",
                )


def _windowing(feed: Sequence[str], hop: int | None) -> Windowing:
    pairs: dict[str, str] = {}
    for text in feed:
        output, _, input = text.partition("=")
        if not (output and input):
            raise click.BadParameter(f"{text!r:.60} is not OUTPUT=INPUT", param_hint="'--feed'")
        if pairs.setdefault(output, input) != input:
            raise click.BadParameter(f"{output!r:.60} feeds two inputs", param_hint="'--feed'")
    return Windowing(pairs, hop)


windowing = options.group(
    "windowing",
    _windowing,
    click.option(
        "--feed",
        metavar="OUTPUT=INPUT",
        multiple=True,
        help="From one window of a sound clip to the next, feed an output back to an input. That "
        "starts as zeros, unless --input gives it. Repeatable.",
    ),
    click.option(
        "--hop",
        type=click.IntRange(1, 2**31),
        metavar="SAMPLES",
        help="How far apart the windows of a sound clip start. Default: the input's length.",
    ),
)

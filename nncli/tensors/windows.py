"""Running a model through whole sound clips, one window after another."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from nncli.errors import BadData
from nncli.model import Array, Model
from nncli.tensors.media import Clip, Media

Outputs = dict[str, Array]


def window_starts(media: Media) -> list[float]:
    """In seconds. Without a long clip, there is one window."""
    clips = {name: each for name, each in media.items() if isinstance(each, Clip)}
    long = {name: clip for name, clip in clips.items() if clip.windows > 1}
    if len({clip.windows for clip in long.values()}) > 1:
        counts = ", ".join(f'{clip.windows} for "{name}"' for name, clip in long.items())
        raise BadData(f"the clips fill different numbers of windows: {counts}")
    return next(
        ([n * each.hop_seconds for n in range(each.windows)] for each in long.values()), [0]
    )


def window(
    arrays: Sequence[Array | None], names: Sequence[str], media: Media, number: int
) -> list[Array | None]:
    """One run's inputs, from those that were read with `whole_clips`."""
    long = {name for name, each in media.items() if isinstance(each, Clip) and each.windows > 1}
    return [
        array[number] if name in long and array is not None else array
        for name, array in zip(names, arrays, strict=True)
    ]


def run_windows(
    run: Callable[[Mapping[str, Array | None]], Outputs],
    arrays: Sequence[Array | None],
    names: Sequence[str],
    media: Media,
    fed: Collection[str],
) -> list[Outputs]:
    """`run` is a stream's. The inputs that it feeds are given only to the first window."""
    results = []
    for number in range(len(window_starts(media))):
        inputs = zip(names, window(arrays, names, media, number), strict=True)
        results.append(run({name: x for name, x in inputs if not (number and name in fed)}))
    return results


def stacked(results: Sequence[Outputs], names: Collection[str]) -> Outputs:
    """These outputs with a first axis of windows, and the others as the last window left them."""
    for name in names:
        if len({each[name].shape for each in results}) > 1:
            raise BadData(
                f'output "{name}" changes its shape from window to window', "use --json to see each"
            )
    return results[-1] | {name: np.stack([each[name] for each in results]) for name in names}


def averaged(results: Sequence[Outputs], model: Model, names: Collection[str]) -> Outputs:
    """The mean of each of these that holds real numbers. Other outputs are the last window's."""
    means = dict(results[-1])
    for name in names:
        last, is_quantized = means[name], model.outputs[name].quantized
        is_alike = all(each[name].shape == last.shape for each in results)
        if is_alike and (is_quantized or last.dtype.kind == "f"):
            mean = np.mean([each[name] for each in results], axis=0, dtype=np.float64)
            means[name] = np.asarray(np.rint(mean) if is_quantized else mean, last.dtype)
    return means

"""How a photo or a sound clip was fitted to an input."""

from typing import TYPE_CHECKING, NamedTuple

from nncli.errors import warn

if TYPE_CHECKING:
    from PIL.Image import Image


class Photo(NamedTuple):
    image: "Image"
    # The left, top, width and height that the model saw. Bars lie outside the image.
    seen: tuple[float, float, float, float]
    input_size: tuple[int, int]  # the width and height that those were resized to
    is_plain: bool = False  # nothing said how to normalize it for a float input, so it is 0 to 1


class Clip(NamedTuple):
    seconds: float
    channels: int
    sample_rate: int
    input_seconds: float
    input_rate: int | None  # None if neither the model nor the user states one
    windows: int = 1
    hop_seconds: float = 0

    @property
    def is_changed(self) -> bool:
        return self.seconds != self.input_seconds

    def describe(self) -> str:
        length, taken = f"{self.seconds:.4g} s", f"{self.input_seconds:.4g} s"
        if self.windows > 1:
            steps = [f"the clip's {length} in {self.windows:,} windows of {taken}"]
            if self.hop_seconds != self.input_seconds:
                steps.append(f"{self.hop_seconds:.4g} s apart")
        elif self.seconds > self.input_seconds:
            steps = [f"cut to the first {taken} of the clip's {length}"]
        elif self.is_changed:
            steps = [f"the clip's {length} padded with silence to {taken}"]
        else:
            steps = [f"the whole clip, {length}"]
        if self.channels > 1:
            steps.append(f"{self.channels} channels averaged")
        if self.input_rate is None:
            steps.append(f"left at {self.sample_rate:,} Hz (--sample-rate resamples it)")
        elif self.input_rate != self.sample_rate:
            steps.append(f"resampled from {self.sample_rate:,} to {self.input_rate:,} Hz")
        return ", ".join(steps)


Media = dict[str, Photo | Clip]  # by the input's name


def first_photo(media: Media) -> Photo | None:
    return next((each for each in media.values() if isinstance(each, Photo)), None)


def notes_on_clips(media: Media) -> list[str]:
    """Which part of each clip a single run used, if that is not just the clip."""
    return [
        f'input "{name}": {clip.describe()}'
        for name, clip in media.items()
        if isinstance(clip, Clip) and clip.is_changed
    ]


def warn_of_changed_clips(media: Media) -> None:
    """Warns of clips that were cut or padded.

    The text is the same for every file, so it shows once.
    """
    for name, clip in media.items():
        if isinstance(clip, Clip) and clip.is_changed:
            warn(
                f'input "{name}" takes {clip.input_seconds:.4g} s of sound, so a longer clip is '
                "cut to its start, and a shorter one is padded with silence"
            )

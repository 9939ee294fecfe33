"""Sound files as inputs: one channel of samples, at the model's rate and length."""

import math
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nncli.errors import BadData, needs_extra
from nncli.model import Array
from nncli.stream import Stream
from nncli.tensors.destination import Destination, TensorSource, require_room
from nncli.tensors.media import Clip
from nncli.tensors.options import ReadOptions, Values
from nncli.tensors.values import stored_values

SOUND_ENDINGS = (".wav", ".flac", ".ogg", ".mp3")
_FULL_SCALE = 2**15  # of the samples that an integer input gets
_FILTER_SECONDS = 0.1  # read past the cut, so that resampling sees what follows it


def open_sound(data: memoryview) -> TensorSource:
    return partial(_read, data)


def _read(data: memoryview, destination: Destination, options: ReadOptions) -> Array:
    with needs_extra("audio", "a sound file"):
        import soundfile

    destination = destination.opened() if options.whole_clips else destination
    shape = destination.shape or (None,)
    axis = _time_axis(destination)
    wanted_rate = options.sample_rate or options.described(destination.name).sample_rate
    try:
        with soundfile.SoundFile(Stream(data)) as file:
            rate = wanted_rate or file.samplerate
            whole = round(file.frames * rate / file.samplerate)
            length = shape[axis] or whole
            hop = options.hop or max(length, 1)
            later = min(math.ceil((whole - length) / hop), (whole - 1) // hop)
            windows = 1 + max(later, 0) * options.whole_clips
            span = length + (windows - 1) * hop
            frames = min(file.frames, math.ceil((span / rate + _FILTER_SECONDS) * file.samplerate))
            require_room(4 * max(span, windows * length, frames * file.channels), options)
            samples = file.read(frames, "float32", always_2d=True).mean(axis=1)
            clip = Clip(whole / rate, file.channels, file.samplerate, length / rate, wanted_rate)
    except soundfile.LibsndfileError as error:
        raise BadData(f"not a sound file, or a damaged one: {error.error_string}") from error
    if not samples.size or not length:
        raise BadData("the clip is empty")
    if rate != clip.sample_rate:
        with needs_extra("audio", "resampling"):
            import soxr
        samples = soxr.resample(samples, clip.sample_rate, rate)
    samples = np.pad(samples[:span], (0, max(span - len(samples), 0)))
    destination.media[destination.name] = clip._replace(windows=windows, hop_seconds=hop / rate)

    dims = [windows] * (windows > 1) + [length if n == axis else 1 for n in range(len(shape))]
    fitted = sliding_window_view(samples, length)[::hop].reshape(dims).copy()
    if destination.dtype.kind == "f" or destination.operand.quantized:
        return stored_values(fitted, destination, Values.REAL)
    whole_numbers = np.clip(np.rint(fitted * _FULL_SCALE), -_FULL_SCALE, _FULL_SCALE - 1)
    return stored_values(whole_numbers, destination, Values.STORED)


def _time_axis(destination: Destination) -> int:
    """The only axis that is longer than 1, or else the last one of unknown length."""
    shape = destination.shape or (None,)
    long = [axis for axis, extent in enumerate(shape) if extent and extent > 1]
    axes = long or [axis for axis, extent in enumerate(shape) if extent is None][-1:]
    if len(axes) != 1 or (long and None in shape[long[0] :]):
        raise destination.mismatch(
            "sound",
            "a clip fills one axis with samples; compute features such as a spectrogram "
            "yourself, and give them as .npy",
        )
    return axes[0]

from dataclasses import replace

import numpy as np
import pytest

from nncli.errors import NnapiWarning
from tests.tensors.places import floats, ints, read, refusal

soundfile = pytest.importorskip("soundfile")
pytestmark = pytest.mark.usefixtures("file")
SAMPLES = np.array([0, 0.5, -0.25, -1], np.float32)


def saved(name="x.wav", subtype=None, samples=SAMPLES):
    soundfile.write(name, samples, 8000, subtype)
    return name


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_every_sample_format_gives_the_same_values(subtype):
    assert np.array_equal(read(saved(subtype=subtype), floats([4])), SAMPLES)


@pytest.mark.parametrize("shape", [[1, 4], [1, 4, 1], [None], [None, None], [None, 4], None])
def test_the_samples_fill_the_one_long_axis(shape):
    assert np.array_equal(read(saved("x.flac"), floats(shape)).ravel(), SAMPLES)


@pytest.mark.parametrize("default", [1, 3, 9])
def test_a_dynamic_length_takes_the_whole_clip(default):
    operand = replace(floats([1, default]), dynamic_axes=(0, 1))
    assert np.array_equal(read(saved(), operand, whole_clips=True), [SAMPLES])


def test_an_integer_input_gets_16_bit_samples():
    assert read(saved(), ints([4])).tolist() == [0, 16384, -8192, -32768]


@pytest.mark.parametrize("length", [3, 6])
def test_a_clip_is_cut_or_padded_with_a_warning(length):
    with pytest.warns(NnapiWarning, match="cut to its start"):
        assert read(saved(), floats([length])).tolist() == [*SAMPLES, 0, 0][:length]


def test_refusals(file):
    assert "spectrogram" in refusal(saved(), floats([1, 49, 10, 1]))
    assert "not a sound file" in refusal(file("junk.wav", "RIFF and junk"), floats([4]))
    assert "empty" in refusal(saved(samples=SAMPLES[:0]), floats([4]))
    assert "--max-memory" in refusal(saved(), floats([1000]), max_memory=100)

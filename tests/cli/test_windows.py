"""`nncli run` on a clip of several windows, and streams that feed outputs back."""

import numpy as np
import pytest

import nncli
from nncli import OperandType
from nncli.errors import BadData
from nncli.ops.arguments import Q8
from tests.cli.harness import cli, cli_json, words

SAMPLES = np.arange(10, dtype=np.float32) / 16
RUN = ("run", "model.nnm", "-d", "nnapi-reference", "-i", "x=clip.wav")
FEED = ("--feed", "after=before")


def running_sum(length=4):
    builder = nncli.Builder()
    x, before = (
        builder.input(name, OperandType.TENSOR_FLOAT32, [1, length]) for name in ("x", "before")
    )
    y, after = (nncli.tensor(OperandType.TENSOR_FLOAT32, name=name) for name in ("y", "after"))
    total = builder.add("ADD", x, before, output=y)
    return builder.model(total, builder.add("ABS", total, output=after))


@pytest.fixture
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pytest.importorskip("soundfile").write("clip.wav", SAMPLES, 1000, "FLOAT")
    nncli.save(running_sum(), "model.nnm")


@pytest.mark.parametrize("hop, starts", [(4, [0, 4, 8]), (3, [0, 3, 6]), (9, [0, 9]), (10, [0])])
def test_each_window_gets_the_output_of_the_one_before(clip, hop, starts):
    data = cli_json(*RUN, *FEED, "--hop", hop, "-o", "y=y.npy")
    padded = np.pad(SAMPLES, (0, 4))
    expected = np.cumsum([[padded[start : start + 4]] for start in starts], axis=0)
    is_long = len(starts) > 1
    np.testing.assert_equal(np.load("y.npy"), expected if is_long else expected[0])
    np.testing.assert_allclose(data["outputs"]["y"]["values"], expected.mean(axis=0), rtol=1e-6)
    assert data["outputs"]["after"]["values"] == expected[-1].tolist()
    assert [round(each["start"] * 1000) for each in data["windows"]] == starts * is_long
    cli(*RUN, *FEED, "--hop", hop, "--expect", "y=y.npy")


def test_an_input_of_any_length_has_no_windows(clip):
    nncli.save(running_sum(None), "model.nnm")
    assert "--input-shape x=" in words(cli(*RUN, *FEED, status=1).stderr)


def test_a_data_set_gives_each_clips_mean(clip):
    cli(*RUN[:4], "--each", "*.wav", "-i", "before=1,1,1,1", "-o", "results")
    expected = 1 + np.pad(SAMPLES, (0, 2)).reshape(3, 1, 4).mean(axis=0)
    np.testing.assert_allclose(np.load("results/clip.wav.npz")["y"], expected, rtol=1e-6)


def test_calibration_sees_every_window_and_judges_a_clip_by_its_loudest(clip):
    loud_at_the_end = np.append(SAMPLES[:8] / 1000, np.linspace(0.5, 0.9, 4))
    pytest.importorskip("soundfile").write("clip.wav", loud_at_the_end, 1000, "FLOAT")
    given = "--calibrate", "*.wav", "-i", "before=0,1,0,1", "--min-sqnr", 0
    report = cli_json("quantize", "model.nnm", "q.nnm", *given)
    assert (report["calibration_files"], report["runs"]) == (1, 3)
    assert nncli.load("q.nnm").inputs["x"].scale == pytest.approx(0.9 / 255, rel=0.01)


def test_two_models_are_compared_on_every_window(clip):
    for name, limit in (("wide.nnm", 1.0), ("narrow.nnm", 0.5)):  # only the last sample exceeds 0.5
        builder = nncli.Builder()
        x = builder.input("x", OperandType.TENSOR_FLOAT32, [1, 4])
        nncli.save(builder.model(builder.add("MINIMUM", x, [limit])), name)
    compare = "compare", "wide.nnm", "narrow.nnm", "-d", "nnapi-reference"
    report = cli_json(*compare, "--each", "*.wav")
    (output,) = report["outputs"].values()
    assert (report["files"], report["runs"], output["max"]) == (1, 3, 1 / 16)
    assert output["worst"]["file"] == "clip.wav at 0.008 s"
    assert "first 0.004 s" in cli_json(*compare, "-i", "clip.wav")["notes"][0]


def test_a_report_on_one_window_says_so(clip):
    assert "first of 3 windows" in cli(*RUN, *FEED, "--dump", "dump").stdout
    assert "first 0.004 s" in words(cli("compare", "model.nnm", "-d", "cpu-jit", *RUN[4:]).stdout)


def test_an_input_gives_the_first_value_of_what_is_fed(clip):
    shown = words(cli(*RUN, *FEED, "-i", "before=1,1,1,1").stdout)
    assert "0.000 s 1, 1.062, 1.125, 1.188 0.004 s 1.25, 1.375, 1.5, 1.625" in shown


@pytest.mark.parametrize(
    "feed, message",
    [
        ({"later": "before"}, 'no output "later"'),
        ({"after": "earlier"}, 'no input "earlier"'),
        ({"after": "before", "y": "before"}, "fed by both"),
    ],
)
def test_a_wrong_feed_is_refused(feed, message):
    with pytest.raises(BadData, match=message):
        nncli.compile(running_sum(), ["nnapi-reference"]).stream(feed)


def test_a_stream_feeds_back_until_it_is_reset():
    stream = nncli.compile(running_sum(), ["nnapi-reference"]).stream({"after": "before"})
    x = np.ones((1, 4), np.float32)
    stream.run([x])["after"][:] = 99  # outputs belong to the caller
    with pytest.raises(BadData):
        stream.run([x[:, :2]])
    assert stream.run({"x": x})["y"][0, 0] == 2
    assert stream.run({"x": x, "before": 10 * x})["y"][0, 0] == 11
    stream.reset()
    assert stream.run([x])["y"][0, 0] == 1


def test_a_quantized_feed_starts_at_its_zero_point():
    b = nncli.Builder()
    x, before = (b.input(name, Q8, [1], 0.5, 100) for name in ("x", "before"))
    model = b.model(b.add("ADD", x, before, name="after", output=nncli.tensor(Q8, [1], 0.5, 100)))
    stream = nncli.compile(model, ["nnapi-reference"]).stream({"after": "before"})
    assert [stream.run([np.uint8([103])])["after"][0] for _ in range(2)] == [103, 106]

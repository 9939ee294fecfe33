"""Every command gives an image input the values that its model takes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import nncli
from nncli.model import Attachment, Source
from nncli.ops.arguments import F32, Q8
from tests.answers.models import metadata_of, normalized
from tests.cli.harness import cli, cli_json, words

Image = pytest.importorskip("PIL.Image")
pytestmark = pytest.mark.filterwarnings("ignore::nncli.NnapiWarning")

FLAGS = "--mean", "120,110,100", "--std", "50,60,70"
PHOTO = "photos/0.png"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (4, 5, 6, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(f"photos/{number}.png")


def classifier(first="CONV_2D", channels=3, nchw=False):
    b = nncli.Builder()
    x = b.input("x", F32, (1, channels, 5, 6) if nchw else (1, 5, 6, channels))
    x = b.add("TRANSPOSE", x, perm=(0, 2, 3, 1)) if nchw else x
    x = x if first == "CONV_2D" else b.add(first, x)
    taps = np.random.default_rng(1).normal(size=(7, 5, 6, channels)) / 9
    y = b.add("CONV_2D", x, taps, np.zeros(7), padding="VALID")
    return b.model(b.add("RESHAPE", y, new_shape=(1, 7), name="y"))


def scores(model, *options):
    cli("run", model, "-i", PHOTO, "-o", "y.npy", "--dequantize", "-d", "nnapi-reference", *options)
    return np.load("y.npy")


@pytest.mark.parametrize(
    "details", [{}, {"nchw": True}, {"first": "TANH"}, {"first": "TANH", "channels": 4}]
)
def test_adapt_puts_bgr_inside_the_model(details):
    nncli.save(classifier(**details), "m.nnm")
    flags = ("--std", 60) if "channels" in details else FLAGS
    cli("adapt", "m.nnm", "pixels.nnm", "--image-input", "x", *flags, "--bgr", "-i", PHOTO)
    np.testing.assert_allclose(scores("pixels.nnm"), scores("m.nnm", *flags, "--bgr"), atol=1e-5)
    assert abs(scores("pixels.nnm") - scores("m.nnm", *flags)).max() > 0.1
    np.testing.assert_array_equal(scores("pixels.nnm", *flags, "--bgr"), scores("pixels.nnm"))


def test_dark_photos_leave_a_quantized_input_room_for_all_pixels():
    for path in Path("photos").iterdir():
        Image.open(path).point(lambda value: value // 4).save(path)
    nncli.save(classifier(), "m.nnm")
    cli("quantize", "m.nnm", "q.nnm", "--calibrate", "photos", "--type", "uint8")
    x = nncli.load("q.nnm").inputs["x"]
    assert (x.scale, x.zero_point) == (pytest.approx(1 / 255), 0)


@pytest.mark.parametrize("flags", [FLAGS, ("--std", 255)])
@pytest.mark.parametrize("type", ["int8", "uint8"])
def test_adapt_puts_bgr_inside_a_quantized_model(type, flags):
    nncli.save(classifier(), "m.nnm")
    cli("quantize", "m.nnm", "q.nnm", "--calibrate", "photos", "--type", type, *flags, "--bgr")
    cli("adapt", "q.nnm", "pixels.nnm", "--image-input", "x", *flags, "--bgr")
    np.testing.assert_array_equal(scores("pixels.nnm"), scores("q.nnm", *flags, "--bgr"))


def test_adapt_takes_several_image_inputs():
    b = nncli.Builder()
    nncli.save(b.model(b.add("ADD", *(b.input(name, F32, (1, 5, 6, 3)) for name in "ab"))), "m.nnm")
    cli("adapt", "m.nnm", "out.nnm", "--image-input", "a", "--image-input", "b", "--std", 2)
    pixels = np.full((1, 5, 6, 3), 10, np.uint8)
    (y,) = nncli.compile(nncli.load("out.nnm"), ["nnapi-reference"]).run([pixels] * 2).values()
    assert (y == 10).all()


@pytest.mark.parametrize(
    "options",
    [
        "--feature-level 3 --bgr",
        "--feature-level 3 --mean 1",
        "--feature-level 3 --layout nchw",
        "--feature-level 3 --values real",
        f"--feature-level 3 -i {PHOTO} --sample-rate 8000",
        "--image-input x --std 255 --resize crop",
    ],
)
def test_adapt_refuses_an_option_that_it_would_drop(options):
    nncli.save(classifier(), "m.nnm")
    refused = cli("adapt", "m.nnm", "out.nnm", *options.split(), status=2)
    assert "would have no effect" in words(refused.stderr)


def test_quantize_refuses_an_option_that_it_would_drop():
    nncli.save(classifier(), "m.nnm")
    np.save("x.npy", np.ones((1, 5, 6, 3), np.float32))
    refused = cli("quantize", "m.nnm", "q.nnm", "--calibrate", "*.npy", *FLAGS, status=2)
    assert "--mean would have no effect" in words(refused.stderr)


def described(model, *inputs):
    entry = Attachment("TFLITE_METADATA", metadata_of(list(inputs)))
    return replace(model, source=Source(metadata=(entry,), interface="x -> y"))


def pixels():
    return np.asarray(Image.open(PHOTO), np.float32)[None]


def test_each_input_is_normalized_by_its_own_metadata_unless_flags_override_it():
    b = nncli.Builder()
    difference = b.add("SUB", *(b.input(name, F32, (1, 5, 6, 3)) for name in "ab"))
    nncli.save(described(b.model(difference), normalized(100, 50), normalized(0, 2)), "m.nnm")
    wanted = (pixels() - 100) / 50 - pixels() / 2
    np.testing.assert_allclose(scores("m.nnm", "-i", PHOTO), wanted, atol=1e-5)
    assert not scores("m.nnm", "-i", PHOTO, "--std", 255).any()
    assert cli("run", "m.nnm", "-i", PHOTO, "-i", PHOTO).stderr == ""

    each = "--each", "photos", "-i", f"a={PHOTO}", "-d", "nnapi-reference"
    cli("run", "m.nnm", *each, "-o", "results")
    (saved,) = np.load(next(Path("results").glob("0.*"))).values()
    np.testing.assert_allclose(saved, wanted, atol=1e-5)


def eight_bit(scale, zero_point):
    b = nncli.Builder()
    x = b.input("x", Q8, (1, 5, 6, 3), scale, zero_point)
    return b.model(b.add("DEQUANTIZE", x, output=nncli.tensor(F32), name="y"))


@pytest.mark.parametrize(
    ("scale", "zero_point", "mean", "std"),
    [(1 / 128, 128, 127.5, 127.5), (1 / 128, 128, 0, 1), (1, 0, 127.5, 127.5)],
)
def test_metadata_leaves_pixels_alone_in_an_input_that_stores_them(scale, zero_point, mean, std):
    nncli.save(described(eight_bit(scale, zero_point), normalized(mean, std)), "m.nnm")
    np.testing.assert_array_equal(scores("m.nnm"), (pixels() - zero_point) * scale)


def test_metadata_applies_to_a_quantized_input_with_a_wider_range():
    nncli.save(described(eight_bit(1 / 64, 128), normalized(127.5, 127.5)), "m.nnm")
    np.testing.assert_allclose(scores("m.nnm"), pixels() / 127.5 - 1, atol=1 / 128)


def test_a_quantized_model_remembers_how_it_was_calibrated():
    nncli.save(described(classifier(), normalized(0, 255)), "m.nnm")
    cli("quantize", "m.nnm", "q.nnm", "--calibrate", "photos", *FLAGS, "--bgr")
    np.testing.assert_array_equal(scores("q.nnm"), scores("q.nnm", *FLAGS, "--bgr"))


def least_sqnr(*arguments):
    """Over one photo, all photos and random pixels."""
    ways = ("-i", PHOTO), ("--each", "photos"), ()
    reports = [cli_json("compare", *arguments, *way, "-d", "nnapi-reference") for way in ways]
    assert not any(report["notes"] for report in reports)
    return min(float(report["outputs"]["y"]["sqnr_db"]) for report in reports)


@pytest.mark.parametrize("flags", [(), FLAGS, (*FLAGS, "--bgr")])
@pytest.mark.parametrize("ending", ["nnm", "tflite"])
def test_compare_notices_which_model_holds_the_normalization(ending, flags):
    if ending == "tflite":
        pytest.importorskip("ai_edge_litert")
    nncli.save(classifier(nchw=True), "m.nnm")
    inside, small = f"pixels.{ending}", f"small.{ending}"
    cli("adapt", "m.nnm", inside, "--image-input", "x", *FLAGS, "--bgr")
    cli("quantize", inside, small, "--calibrate", "photos")
    assert min(least_sqnr("m.nnm", inside, *flags), least_sqnr(inside, "m.nnm", *flags)) > 100
    assert min(least_sqnr("m.nnm", small, *flags), least_sqnr(small, "m.nnm", *flags)) > 10


def test_compare_takes_the_order_of_channels_from_the_model_that_records_it():
    nncli.save(described(classifier(), normalized(100, 50)), "m.nnm")
    cli("adapt", "m.nnm", "pixels.nnm", "--image-input", "x", "--bgr")
    assert least_sqnr("m.nnm", "pixels.nnm") > 100


def test_compare_gives_each_model_its_own_normalization():
    for name, mean in (("a", 0), ("b", 128)):
        b = nncli.Builder()
        y = b.add("ADD", b.input("x", F32, (1, 5, 6, 3)), [mean / 4], name="y")
        nncli.save(described(b.model(y), normalized(mean, 4)), f"{name}.nnm")
    assert least_sqnr("a.nnm", "b.nnm") > 100


def float_classifier(mean=0.0, std=1.0, last="RELU"):
    """It normalizes its own input, and has no record of that."""
    b = nncli.Builder()
    x = b.add("DIV", b.add("SUB", b.input("x", F32, (1, 5, 6, 3)), np.ravel(mean)), np.ravel(std))
    taps = np.random.default_rng(1).normal(size=(7, 5, 6, 3))
    return b.model(b.add(last, b.add("CONV_2D", x, taps, np.zeros(7), padding="VALID"), name="y"))


@pytest.mark.parametrize("way", [("-i", PHOTO), ("--each", "photos")], ids=lambda way: way[0])
@pytest.mark.parametrize(
    ("held", "flags", "plain"),
    [
        (([120.0, 110, 100], [50.0, 60, 70]), FLAGS, "0 to 255"),
        (([120.0, 110, 100], [50.0, 60, 70]), (*FLAGS, "--raw-other"), "0 to 255"),
        ((0.5, 0.5), ("--mean", 127.5, "--std", 127.5), "0 to 1"),
        ((127.5, 127.5), (), "0 to 255"),
    ],
)
def test_compare_notices_a_float_model_that_holds_its_normalization(way, held, flags, plain):
    nncli.save(float_classifier(), "m.nnm")
    nncli.save(float_classifier(*held), "holds.nnm")
    for pair, holder in ((("m.nnm", "holds.nnm"), "OTHER"), (("holds.nnm", "m.nnm"), "MODEL")):
        report = cli_json("compare", *pair, *way, *flags, "-d", "nnapi-reference")
        assert float(report["outputs"]["y"]["sqnr_db"]) > 100
        (note,) = report["notes"]
        assert (
            f"{holder} seems to normalize its input itself, so it gets pixels from {plain}," in note
        )


def test_models_that_differ_otherwise_are_fed_as_stated():
    nncli.save(float_classifier(), "m.nnm")
    nncli.save(float_classifier(127.5, 127.5, last="ABS"), "other.nnm")
    gated = "--each", "photos", *FLAGS, "--min-sqnr", 20
    assert cli_json("compare", "m.nnm", "other.nnm", *gated, status=1)["notes"] == []


def test_compare_stops_where_it_cannot_tell_what_an_input_takes():
    nncli.save(classifier(), "m.nnm")
    cli("adapt", "m.nnm", "pixels.nnm", "--image-input", "x", *FLAGS)
    nncli.save(replace(nncli.load("pixels.nnm"), source=Source()), "silent.nnm")
    np.save("x.npy", (pixels() - 128) / 64)
    for pair in (("m.nnm", "silent.nnm"), ("silent.nnm", "m.nnm")):
        assert least_sqnr(*pair, *FLAGS) > 100
        for way in (("-i", PHOTO), ("--each", "photos")):
            assert "--raw-other" in cli("compare", *pair, *way, status=1).stderr
    for way in (("-i", "x.npy"), ("--each", "*.npy")):
        assert "--raw-other" in cli("compare", "m.nnm", "silent.nnm", *way, status=1).stderr


def test_compare_each_notes_an_input_that_cannot_hold_the_values():
    for name, scale in (("a", 1), ("b", 0.01)):
        b = nncli.Builder()
        nncli.save(b.model(b.add("RELU", b.input("x", Q8, (2,), scale))), f"{name}.nnm")
    np.save("x.npy", np.uint8([200, 100]))
    assert "same real values" in words(cli("compare", "a.nnm", "b.nnm", "--each", "*.npy").stdout)


def test_a_damaged_record_is_named():
    for content in (b"[1]", b'{"x": {"mean": 1}}', b"\xff"):
        source = Source(metadata=(Attachment("nncli.preprocessing", content),))
        nncli.save(replace(classifier(), source=source), "m.nnm")
        assert "is damaged" in words(cli("run", "m.nnm", "-i", PHOTO, status=1).stderr)

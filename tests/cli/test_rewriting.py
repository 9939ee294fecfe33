"""`adapt`, `quantize`, and the fallback report's advice."""

import shlex
from dataclasses import replace

import numpy as np
import pytest

import nncli
from nncli.ops.arguments import F32, I32, Q8, Q8_SIGNED
from nncli.rewrite import search
from nncli.rewrite.rules import elementwise, movement
from nncli.tensors.metadata import read_metadata
from tests import ROOT
from tests.answers.models import answering, metadata_of, normalized, sampled
from tests.cli.harness import cli, cli_json, words
from tests.rewrite.harness import run

NPU = ROOT / "samples" / "profiles" / "toy-npu.toml"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    b = nncli.Builder()
    dense = b.add("FULLY_CONNECTED", b.input("x", F32, (1, 2)), [[1.0, 2], [3, -4]], [0.5, 0])
    nncli.save(b.model(dense), "dense.nnm")
    b = nncli.Builder()
    nncli.save(b.model(b.add("REVERSE", b.input("x", F32, (3,)), axes=[0])), "my model.nnm")
    (tmp_path / "DIR").mkdir()
    for number in range(3):
        np.save(f"DIR/{number}.npy", np.array([[number, -1]], np.float32))
    return tmp_path


@pytest.mark.parametrize(
    ("model", "device"), [("my model.nnm", "feature-level-3"), ("dense.nnm", NPU)]
)
def test_the_advised_command_mends_the_plan(folder, model, device):
    advice = cli_json("devices", model, "-d", device, "-d", "nnapi-reference")["advice"]
    _, *arguments = shlex.split(advice["command"])
    cli(*arguments)
    plan = cli_json("compile", arguments[2], "-d", device)
    assert len(plan["steps"]) == 1 and plan["advice"] is None


def test_keep_float_takes_a_long_name_as_the_report_shows_it(folder):
    b, name = nncli.Builder(), "block[0]/" + "dense;" * 20
    x = b.input("x", F32, (1, 2))
    dense = b.add("FULLY_CONNECTED", x, [[1.1, 2], [3, -4]], [0.5, 0], name=name)
    nncli.save(b.model(b.add("TANH", dense)), "long.nnm")
    quantize = ("quantize", "long.nnm", "out.nnm", "--calibrate", "DIR")
    (shown,) = (word for word in cli(*quantize).stdout.split() if word.startswith("block"))
    (left,) = cli_json(*quantize, "--keep-float", shown)["left"]
    assert len(shown) < len(name) and "block[0]" in left["place"]


def test_an_exact_rewrite_that_is_not_is_an_error_and_writes_nothing(folder, monkeypatch):
    wrong = replace(movement.reverse_as_slice, build=lambda site: site.x)
    monkeypatch.setattr(search, "RULES", (wrong,))
    result = cli("adapt", "my model.nnm", "out.nnm", "--feature-level", 3, status=1)
    assert "should be exact" in words(result.stderr) and not (folder / "out.nnm").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("adapt dense.nnm out.nnm", 2, "--feature-level N or --device"),
        ("adapt dense.nnm out.nnm --feature-level 29", 2, "is feature level 3"),
        ("adapt dense.nnm dense.nnm --feature-level 3", 2, "the command reads"),
        ("adapt dense.nnm out.nnm --image-input x --std 255", 1, "not an image"),
        ("adapt dense.nnm out.nnm --client tflite", 2, "ends in .tflite"),
        ("quantize dense.nnm dense.nnm --calibrate DIR", 2, "the command reads"),
        ("quantize dense.nnm out.nnm --calibrate nowhere", 1, "no input file"),
        ("quantize dense.nnm out.nnm --calibrate DIR --feature-level 3", 2, "--type uint8"),
        ("quantize dense.nnm out.nnm --calibrate DIR --keep-float CONV", 1, "no operation has"),
    ],
)
def test_mistakes(folder, arguments, status, message):
    assert message in words(cli(*arguments.split(), status=status).stderr)
    assert not (folder / "out.nnm").exists()


def test_a_calibration_file_with_nan_is_named(folder):
    np.save("DIR/bad.npy", np.array([[np.nan, 0]], np.float32))
    assert (
        "bad.npy" in cli("quantize", "dense.nnm", "out.nnm", "--calibrate", "DIR", status=1).stderr
    )


@pytest.mark.filterwarnings("ignore::nncli.NnapiWarning")
def test_a_tflite_file_goes_from_uint8_pixels_to_int8_without_floats(folder):
    parsing = pytest.importorskip("nncli.convert.tflite.format.parsing")
    b = nncli.Builder()
    real = b.add("DEQUANTIZE", b.input("x", Q8, (2,), 0.5, 3), output=nncli.tensor(F32))
    y = b.add("QUANTIZE", real, output=nncli.tensor(Q8_SIGNED, None, 0.5, -125), name="y")
    nncli.save(b.model(y), "m.tflite")
    assert len(parsing.parse((folder / "m.tflite").read_bytes()).subgraphs[0].operators) == 1
    (y,) = (
        nncli.compile(nncli.load("m.tflite"), ["nnapi-reference"])
        .run([np.uint8([0, 255])])
        .values()
    )
    assert y.tolist() == [-128, 127]


@pytest.mark.filterwarnings("ignore::nncli.NnapiWarning")
def test_the_verdict_on_a_tflite_target_is_that_of_the_file(folder):
    pytest.importorskip("ai_edge_litert")
    cli("quantize", "dense.nnm", "int8.nnm", "--calibrate", "DIR")
    adapt = ("adapt", "int8.nnm", "out.tflite", "--feature-level", 3)
    report = cli_json(*adapt, status=1)
    assert report["feature_level"] == 4 and "per-channel" in report["fix"]
    assert "--approximate would leave none, and a .nnm target would leave none" in report["fix"]
    assert report["operations"] == 3  # and no conversions around the int8 convolution
    by_device = cli_json(*adapt[:3], "--device", "feature-level-3", status=1)
    assert by_device["fix"] == report["fix"] and "--client tflite" in report["fix"]
    assert cli_json(*adapt, "--approximate")["feature_level"] <= 3
    assert "Random inputs can hide a loss" in cli(*adapt, "--approximate").stdout


@pytest.mark.filterwarnings("ignore::nncli.NnapiWarning")
def test_quantize_judges_a_tflite_target_as_it_reads_back(folder):
    pytest.importorskip("ai_edge_litert")
    b, sides = nncli.Builder(), dict.fromkeys(("pad_top", "pad_bottom", "pad_left", "pad_right"), 1)
    x = b.input("x", F32, (1, 1, 1, 2))
    y = b.add("CONV_2D", x, np.ones((1, 2, 2, 2)), [0.0], **sides)
    nncli.save(b.model(y), "padded.nnm")
    options = "--calibrate", "DIR", "--type", "uint8", "--feature-level", 1
    assert cli_json("quantize", "padded.nnm", "out.nnm", *options)["feature_level"] == 1
    report = cli_json("quantize", "padded.nnm", "out.tflite", *options, status=1)
    assert "PAD" in report["problems"][0]["place"] and ".nnm" in report["problems"][0]["fix"]


@pytest.mark.filterwarnings("ignore::nncli.NnapiWarning")
def test_a_quantized_tflite_file_keeps_the_names_of_dense_layers(folder):
    pytest.importorskip("ai_edge_litert")
    b, weights = nncli.Builder(), ([[1.0, 2], [3, -4]], [0.5, 0])
    hidden = b.add("FULLY_CONNECTED", b.input("x", F32, (1, 2)), *weights, name="hidden")
    nncli.save(b.model(b.add("FULLY_CONNECTED", hidden, *weights, name="y")), "two.nnm")
    cli("quantize", "two.nnm", "out.tflite", "--calibrate", "DIR")
    assert "hidden" in cli("compare", "two.nnm", "out.tflite", "-i", "DIR/1.npy").stdout


@pytest.mark.filterwarnings("ignore::nncli.NnapiWarning")
def test_normalization_moves_from_the_metadata_into_the_model(folder):
    answering(metadata_of([normalized(100, 50)]), shape=(1, 1, 1, 3), y=None)
    cli("adapt", "model.nnm", "out.nnm", "--image-input", "x")
    model = nncli.load("out.nnm")
    (y,) = run(model, [np.uint8([[[[0, 100, 250]]]])])
    assert y.ravel().tolist() == [-2, 0, 3]
    described = read_metadata(model).inputs["x"]
    assert (described.mean, described.std) == ((0,), (1,))


def test_adapt_resamples_sound_to_the_rate_in_the_metadata(folder):
    soundfile = pytest.importorskip("soundfile")
    answering(metadata_of([sampled(8000)]), shape=(1, 80), y=None)
    soundfile.write("clip.wav", np.zeros(160), 16000)
    result = cli("adapt", "model.nnm", "out.nnm", "--feature-level", 3, "-i", "clip.wav")
    assert result.stderr == ""  # at 16 kHz the clip would be too long


def test_a_source_that_fails_on_random_inputs_is_adapted_unmeasured(folder):
    b = nncli.Builder()
    index = b.add("ADD", b.input("i", I32, (1,)), [5])
    nncli.save(b.model(b.add("GATHER", [1.0, 2], index)), "picky.nnm")
    adapt = "adapt", "picky.nnm", "out.nnm", "--feature-level", 4
    assert "give real ones with --input" in words(cli(*adapt).stderr)
    assert cli_json(*adapt, "-i", "i=-4")["runs"] == 1


def test_a_result_that_is_mostly_noise_is_not_written(folder):
    quantize = "quantize", "dense.nnm", "out.nnm", "--calibrate", "DIR"
    np.save("far.npy", np.float32([[500, 500]]))
    refused = cli(*quantize, "--evaluate", "far.npy", status=1)
    assert "default target cannot be met; at the nearest" in words(refused.stderr)
    assert not (folder / "out.nnm").exists()
    assert cli(*quantize).stderr == ""


def test_rounding_that_the_source_itself_amplifies_is_no_error(folder, monkeypatch):
    b = nncli.Builder()
    y = b.add("DIV", b.input("x", F32, (64,)), [0.7], name="ratio")
    nncli.save(b.model(b.add("SIN", b.add("MUL", y, [1e5]))), "touchy.nnm")
    operations = 'feature_level = 3\n[operations]\nTENSOR_FLOAT32 = ["MUL", "SIN"]'
    (folder / "gpu.toml").write_text(operations)
    result = cli("adapt", "touchy.nnm", "out.nnm", "--device", "gpu.toml")
    assert "the model amplifies that" in words(result.stderr)

    wrong = replace(elementwise.division_as_product, build=lambda site: site.x)
    monkeypatch.setattr(search, "RULES", (wrong,))
    (folder / "gpu.toml").write_text(operations.replace('"SIN"', '"SIN", "RESHAPE"'))
    result = cli("adapt", "touchy.nnm", "wrong.nnm", "--device", "gpu.toml", status=1)
    assert "should be exact" in words(result.stderr)


def test_a_costly_rewrite_gets_a_warning(folder):
    b = nncli.Builder()
    x, strides = b.input("x", F32, (1, 8, 8, 1)), {"stride_h": 2, "stride_w": 2}
    y = b.add("DEPTHWISE_CONV_2D", x, np.ones((1, 1, 1, 1)), [0.0], padding="SAME", **strides)
    nncli.save(b.model(y), "strided.nnm")
    (folder / "npu.toml").write_text("feature_level = 3\n[limits]\nmax_stride = 1")
    result = cli("adapt", "strided.nnm", "out.nnm", "--device", "npu.toml")
    assert "4.0 times as many multiply-accumulates" in words(result.stderr)


def test_keep_float_goes_by_the_types_in_the_source(folder):
    b = nncli.Builder()
    x = b.add("RESHAPE", b.input("x", F32, (1, 2)), new_shape=(1, 1, 1, 2), name="image")
    x = b.add("CONV_2D", x, np.ones((2, 1, 1, 2)), [0.0, 1], padding="VALID", name="conv")
    x = b.add("HARD_SWISH", x, name="swish")
    y = b.add("FULLY_CONNECTED", x, [[1.1, 2], [3, -4]], [0.5, 0], name="dense")
    nncli.save(b.model(y), "net.nnm")

    def kept(*options):
        report = cli_json("quantize", "net.nnm", "out.nnm", "--calibrate", "DIR", *options)
        return {p["place"].split('"')[1] for p in report["left"] if "--keep" in p["message"]}

    assert kept("--keep-float", "CONV_2D") == {"conv"}
    assert kept("--keep-float", "HARD_SWISH", "--type", "uint8", "--feature-level", 3) == {"swish"}


def test_the_advised_command_mends_the_delegates_plan(folder):
    pytest.importorskip("ai_edge_litert")
    b = nncli.Builder()
    indexes = b.add("ARGMAX", b.input("x", F32, (4, 50)), axis=1)
    nncli.save(b.model(b.add("DIV", indexes, [7])), "rows.tflite")  # TFLite's FLOOR_DIV
    view = "--client", "tflite", "-d", "feature-level-4"
    plain = cli("adapt", "rows.tflite", "same.tflite", "--feature-level", 4)
    assert "--client tflite" in words(plain.stdout)
    _, *arguments = shlex.split(cli_json("devices", "rows.tflite", *view)["advice"]["command"])
    cli(*arguments)
    (step,) = cli_json("devices", arguments[2], *view)["steps"]
    assert step["device"] == "feature-level-4"

"""What newcomers get wrong, and whether the answer leads them to the fix."""

import re
from dataclasses import replace

import pytest

from nncli.devices import DeviceInfo, discovery
from tests.cli.harness import cli, cli_json, words
from tests.cli.models import DIGITS, LOOP, NPU, REFERENCE, SAMPLES, chain, saved

IMAGE = SAMPLES / "digit.png"


@pytest.mark.parametrize(
    ("arguments", "status", "advice"),
    [
        (["run", DIGITS, "digit.png"], 2, "'digit.png'; each input needs its own --input"),
        (["inspect", DIGITS, "other.nnm"], 2, "unexpected argument 'other.nnm'"),
        (["run", DIGITS, "--input", SAMPLES], 1, "`nncli run --each` takes a folder"),
        (["compile", DIGITS, "-d", f"cpu-jit,{REFERENCE}"], 1, "repeat --device"),
        (["validate", DIGITS, "--feature-level", 29], 2, "API level 29 is feature level 3"),
        (["validate", DIGITS, "--feature-level", 1.2], 2, "not a feature level from 1 to 8"),
        (["run", DIGITS, "-i", IMAGE, "--atol", 0], 2, "--atol needs --expect"),
        (["run", LOOP, "-i", "n=3", "--mean", 127.5], 0, "no input is an image"),
        (["run", DIGITS, "-i", IMAGE, "--top", 1, "--top=2"], 0, "--top takes one value"),
        (["bench", DIGITS, "-d", NPU], 1, "each named device runs alone"),
    ],
)
def test_a_command_line(arguments, status, advice):
    assert advice in words(cli(*arguments, status=status).stderr)


def test_a_repeatable_option_or_a_flag_repeats_without_a_warning():
    assert cli("devices", DIGITS, "-d", NPU, "-d", REFERENCE, "--strict", "--strict").stderr == ""


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ('TENSOR_FLOAT32 = ["ANEURALNETWORKS_CONV_2D"]', "did you mean CONV_2D?"),
        ('CONV_2D = ["TENSOR_FLOAT32"]', 'TENSOR_FLOAT32 = ["CONV_2D"]'),
    ],
)
def test_a_profile(tmp_path, line, fix):
    profile = tmp_path / "phone.toml"
    profile.write_text(f"feature_level = 4\n[operations]\n{line}\n")
    assert fix in cli_json("devices", "-d", profile, status=1)["error"]["fix"]


def test_the_reference_is_not_advised_for_an_extension_operation():
    error = cli_json("compile", SAMPLES / "fibonacci_extension.nnm", "-d", NPU, status=1)["error"]
    assert error["fix"] == "leave out --device to let the runtime choose"


def test_a_plan_with_refusals_points_out_unknown_extents(tmp_path):
    model = saved(chain("TANH", shape=(None, 4)), tmp_path)
    note = "Some dimensions of x are unknown"
    assert note in cli("devices", model, "-d", NPU).stdout
    assert note not in cli("devices", model, "-d", NPU, "--input-shape", "x=1,4").stdout


def test_normalizing_an_image_is_not_warned_of():
    assert not cli("run", DIGITS, "-i", IMAGE, "--mean", 128, "--std", 128, "-d", REFERENCE).stderr


def test_input_shape_is_not_offered_where_it_cannot_help(tmp_path):
    onnx = pytest.importorskip("onnx")
    header = '<ir_version: 9, opset_import: ["" : 17]>'
    graph = "g (float[n] x) => (float[n] y) { y = Celu<alpha=-1.0>(x) }"
    path = tmp_path / "erf.onnx"
    onnx.save(onnx.parser.parse_model(header + graph), path)
    cli("convert", path, tmp_path / "m.nnm")
    assert not cli("run", tmp_path / "m.nnm", "-i", "1,2,3").stderr
    assert not cli("run", path, "-i", "1,2,3", "--input-shape", "x=3").stderr

    converting = "convert", path, tmp_path / "m.tflite"
    assert "--input-shape" not in cli(*converting, status=1).stderr  # no size makes it writable
    graph = "g (float[n] x) => (int64[1] y) { y = Shape(x) }"
    onnx.save(onnx.parser.parse_model(header + graph), path)
    assert not cli(*converting).stderr
    cli(*converting, "--input-shape", "x=3")


def test_a_fused_name_is_cut_short():
    operation = chain("TANH").main.operations[0]
    assert len(replace(operation, name="conv/Relu;" * 40).describe(0)) < 80


class Raising:
    info = DeviceInfo("mine")

    def supports(self, graph):
        return [None] * len(graph.operations)

    def prepare(self, graph, options):
        return graph.no_such_attribute


class Misnamed(Raising):
    info = DeviceInfo("other")


class Mistyped(Raising):
    def __init__(self):
        self.info = DeviceInfo("mine", "accelerator")


@pytest.mark.parametrize(
    ("driver", "message"),
    [
        ("Raising", r"no_such_attribute', at test_first_mistakes.py:\d+ in prepare"),
        ("Misnamed", 'the plug-in mine calls itself "other"'),
        ("Mistyped", "type is 'accelerator', not a DeviceType"),
    ],
)
def test_a_plug_in(monkeypatch, driver, message):
    source = discovery.DeviceSource("mine", f"{__name__}:{driver}", extensions=None)
    monkeypatch.setattr(discovery, "plug_ins", lambda: (source,))
    assert re.search(
        message, cli_json("compile", DIGITS, "-d", "mine", status=1)["error"]["message"]
    )

"""Each remedy that a refusal offers is followed, and must then work."""

import re
import shlex
from pathlib import Path

import click
import numpy as np
import pytest

import nncli
from nncli.cli.commands.devices import devices_command
from nncli.cli.commands.inspect import inspect_command
from nncli.graph import Builder
from nncli.model import ExtensionCode, Model, tensor
from nncli.ops import extra
from nncli.ops.arguments import F32, I32
from tests import ROOT
from tests.cli.harness import cli, cli_json

NPU = ROOT / "samples/profiles/toy-npu.toml"
LIBRARY = ("--target", "x86_64-linux", "-o", "out")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refusal(*arguments):
    return cli_json(*arguments, status=1)["error"]["fix"]


def follow(text):
    """Runs the command that a text quotes."""
    program, *arguments = shlex.split(re.search("`(.*)`", text)[1])
    assert program == "nncli"
    cli(*arguments)
    return arguments


def save(build, shape=(2, 3), type=F32):
    b = Builder()
    nncli.save(Model(b.graph(build(b, b.input("x", type, shape)))), "m.nnm")
    return "m.nnm"


def save_samples():
    Path("DIR").mkdir()
    for n in range(8):
        np.save(f"DIR/{n}.npy", np.random.default_rng(n).normal(size=(2, 3)).astype("f"))


def with_unknown_end(b, x):
    y = b.add("TANH", x, name="body")
    code = ExtensionCode("com.example.unknown", 0)
    return b.operation(code, [y], [tensor(F32, y.operand.shape, name="y")])[0]


def save_positions(function="Cos"):
    """x times a function of each position, for any batch and length."""
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 8, opset_import: ["": 17]>
        g (float[batch, length] x) => (float[batch, length] y) <int64 zero = {0}, int64 one = {1}> {
            shape = Shape(x)
            count = Gather(shape, one)
            places = Range(zero, count, one)
            angles = Cast<to = 1>(places)
            cosines = Cos(angles)
            y = Mul(x, cosines)
        }"""
    onnx.save(onnx.parser.parse_model(text.replace("Cos", function)), "m.onnx")
    cli("convert", "m.onnx", "m.nnm")


@pytest.mark.parametrize("source", ["m.onnx", "m.nnm"])
@pytest.mark.parametrize("goal", [("--feature-level", 3), ("--device", "feature-level-4")])
def test_open_extents_are_fixed(source, goal):
    save_positions()
    fix = cli_json("adapt", source, "a.nnm", *goal, status=1)["fix"]
    assert fix.endswith("--input-shape x=batch,length")
    cli("adapt", source, "a.nnm", *goal, "--input-shape", "x=2,7")
    cli("validate", "a.nnm", "--feature-level", 4, "--strict")
    (y,) = nncli.compile(nncli.load("a.nnm")).run([np.ones((2, 7), "f")]).values()
    np.testing.assert_allclose(y, np.tile(np.cos(np.arange(7)), (2, 1)), atol=1e-6)


@pytest.mark.parametrize("source", ["m.onnx", "m.nnm"])
@pytest.mark.parametrize("command", [("validate",), ("convert", "b.nnm")])
def test_a_strict_import_takes_the_model_once_its_extents_are_fixed(source, command):
    save_positions("Sin")
    arguments = command[0], source, *command[1:], "--strict"
    refused = cli(*arguments, status=1)
    assert "--input-shape" in refused.stdout + refused.stderr
    cli(*arguments, "--input-shape", "x=2,7")


@pytest.mark.parametrize("shape", [(2, 3), (None, 3)])
def test_what_no_size_helps_is_cut_off(shape):
    arguments = "adapt", save(with_unknown_end, shape), "a.nnm", "--feature-level", 4
    fix = cli_json(*arguments, status=1)["fix"]
    assert "--end-at" in fix and "--input-shape" not in fix
    cli(*arguments, "--end-at", "body")


def test_an_approximation_is_allowed():
    arguments = "adapt", save(lambda b, x: b.add(extra.ERF, x)), "a.nnm", "--feature-level", 4
    assert cli_json(*arguments, status=1)["fix"] == "--approximate would leave none"
    cli(*arguments, "--approximate")


def test_a_float_model_is_quantized_for_a_device_without_floats():
    source = save(lambda b, x: b.add("FULLY_CONNECTED", x, np.eye(3), np.zeros(3)))
    fix = cli_json("adapt", source, "a.nnm", "-d", NPU, status=1)["fix"]
    save_samples()
    cli("adapt", follow(fix)[2], "a.nnm", "-d", NPU)


def test_a_suggested_command_keeps_every_option_that_it_takes():
    source = save(lambda b, x: b.add(extra.COS, x), (None, 3))
    kept = ["--input-shape", "x=2x3", "--dynamic-range", "--relaxed", "--max-memory", "1G"]
    devices = "-d", "feature-level-3", "-d", "nnapi-reference"
    advice = cli_json("compile", source, *devices, "--threads", 2, *kept)["advice"]
    arguments = follow(f"`{advice['command']}`")
    assert arguments[-len(kept) :] == kept
    assert not {"nnapi-reference", "--threads", "--json"} & set(arguments)


def test_an_option_that_is_added_later_is_kept_too(monkeypatch):
    new = click.Option(["-n", "--new"], multiple=True, expose_value=False)
    for command in (inspect_command, devices_command):
        monkeypatch.setattr(command, "params", [*command.params, new])
    source = save(lambda b, x: b.add("TANH", x))
    refused = cli("inspect", source, "-d", NPU, "-n", "a b", "--new=c", status=2)
    assert follow(refused.stderr)[1:] == [
        source,
        "--device",
        str(NPU),
        "--new",
        "a b",
        "--new",
        "c",
    ]


def test_a_command_in_a_lower_layers_message_is_completed():
    source, shape = save(with_unknown_end, (None, 3)), ["--input-shape", "x=2,3"]
    fix = refusal("adapt", source, "a.nnm", "-d", NPU, "--end-at", "nowhere", *shape)
    assert follow(fix) == ["inspect", source, "--operations", *shape]


def test_an_approximation_is_checked_on_real_inputs():
    source = save(lambda b, x: b.add(extra.ERF, x), (None, 3))
    options = "-d", "feature-level-4", "--approximate", "--input-shape", "x=2,3"
    report = cli("adapt", source, "a.nnm", *options).stdout.replace("\\\n", "")
    save_samples()
    assert "x=2,3" in follow(f"`{re.search('nncli compare.*', report)[0]}`")


def test_an_int8_model_is_adapted_and_not_quantized_again():
    b = Builder()
    x = b.input("x", nncli.OperandType.TENSOR_QUANT8_ASYMM_SIGNED, (2, 3), 0.5)
    nncli.save(b.model(b.add("RELU", x)), "m.nnm")
    save_samples()
    fix = refusal("quantize", "m.nnm", "q.nnm", "--calibrate", "DIR", "--values", "real")
    assert follow(fix)[:3] == ["adapt", "m.nnm", "q.nnm"]


def test_the_command_that_devices_advises_leaves_nothing():
    source = save(lambda b, x: b.add(extra.COS, x), (None, 3))
    options = "-d", "feature-level-3", "--input-shape", "x=2,3"
    advice = cli_json("devices", source, *options, "-d", "nnapi-reference")["advice"]
    target = follow(f"`{advice['command']}`")[2]
    cli("compile", target, "-d", "feature-level-3")


def test_a_fallback_is_added_or_the_runtime_chooses():
    source = save(lambda b, x: b.add(extra.COS, x))
    fix = refusal("compile", source, "-d", NPU)
    assert "--device nnapi-reference" in fix and "leave out --device" in fix
    cli("compile", source, "-d", NPU, "--device", "nnapi-reference")
    cli("compile", source)


def test_the_runtimes_choice_is_not_offered_where_it_has_no_device():
    source = save(with_unknown_end)
    cli("compile", source, status=1)
    assert "--device" not in refusal("compile", source, "-d", NPU)


def test_an_invalid_model_converts_to_json():
    source = save(lambda b, x: b.operation("TANH", [x], [tensor(I32, (2, 3))])[0])
    assert "only to .json" in refusal("convert", source, "b.nnm")
    assert "nncli validate" in cli("convert", source, "b.json").stderr
    assert cli_json("validate", "b.json", status=1)["problems"]


def test_a_library_is_compiled_from_the_adapted_model(monkeypatch):
    pytest.importorskip("llvmlite")
    from nncli.compiler.lowering.context import LOWERINGS

    monkeypatch.delitem(LOWERINGS, "ELU")
    source = save(lambda b, x: b.add("ELU", x, alpha=1.0), (None, 3))
    arguments = follow(refusal("compile", source, *LIBRARY, "--input-shape", "x=2,3"))
    assert arguments[0] == "adapt"
    cli("compile", arguments[2], *LIBRARY)


def test_what_no_library_holds_ships_as_tflite(monkeypatch):
    pytest.importorskip("llvmlite")
    pytest.importorskip("ai_edge_litert")
    from nncli.compiler.lowering.context import LOWERINGS

    monkeypatch.delitem(LOWERINGS, "SIN")
    assert follow(refusal("compile", save(lambda b, x: b.add("SIN", x)), *LIBRARY))[0] == "convert"


def test_what_neither_holds_is_cut_off():
    pytest.importorskip("llvmlite")
    source = save(with_unknown_end)
    fix = refusal("compile", source, *LIBRARY)
    assert "--end-at" in fix and "tflite" not in fix.lower()
    cli("adapt", source, "a.nnm", "--end-at", "body")
    cli("compile", "a.nnm", *LIBRARY)


@pytest.mark.parametrize("source", ["m.onnx", "m.nnm"])
@pytest.mark.parametrize("option", ["--max-shape", "--input-shape"])
def test_a_library_gets_a_largest_or_a_fixed_shape(source, option):
    pytest.importorskip("llvmlite")
    save_positions()
    assert option in refusal("compile", source, *LIBRARY)
    cli("compile", source, *LIBRARY, option, "x=2,9")

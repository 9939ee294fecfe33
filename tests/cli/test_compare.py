import json
import re

import numpy as np
import pytest

from nncli.graph import Builder
from tests.cli.harness import cli, cli_json, words
from tests.cli.models import DIGITS, F32, LOOP, NPU, SAMPLES, chain, saved

IMAGE = SAMPLES / "digit.png"
GPU = SAMPLES / "profiles" / "toy-gpu.toml"


@pytest.fixture
def golden(tmp_path):
    cli("run", DIGITS, "-i", IMAGE, "-d", "nnapi-reference", "--dump", tmp_path / "golden")
    return tmp_path / "golden"


def spoil(path, steps=9):
    array = np.load(path)
    array.flat[3] ^= steps
    np.save(path, array)


def against(capture, *more, model=DIGITS, status=0):
    return cli_json("compare", model, "--against", capture, *more, status=status)


def test_the_suggested_minimum_sqnr_is_the_highest_that_passes(tmp_path):
    b = Builder()
    x = b.input("x", F32, [256])
    for _ in range(12):
        x = b.add("MUL", x, [1.0123])
    arguments = "compare", saved(b.model(x, relaxed=True), tmp_path), "-d", GPU
    report = cli(*arguments, "--atol", 0, "--rtol", 0.0015, status=1).stdout
    bound = int(re.search(r"--min-sqnr (\d+)", report)[1])
    cli(*arguments, "--min-sqnr", bound)
    cli(*arguments, "--min-sqnr", bound + 1, status=1)


def test_the_table_does_not_call_the_references_own_results_identical(tmp_path):
    b = Builder()
    x = b.add("ABS", b.add("NEG", b.input("x", F32, [64])))
    model = saved(b.model(b.add("TANH", x), relaxed=True), tmp_path)
    profile = tmp_path / "tanh.toml"
    profile.write_text(GPU.read_text("utf-8").replace('"all"', '["TANH"]'))
    report = words(cli("compare", model, "-d", profile, "-d", "nnapi-reference").stdout)
    assert "0-1 on the reference -" in report


def test_inputs_are_random_and_seeded(tmp_path):
    b = Builder()
    model = saved(b.model(b.add("TANH", b.input("x", F32, [64])), relaxed=True), tmp_path)
    first, again, other = (cli_json("compare", model, "-d", GPU, "--seed", n) for n in (1, 1, 2))
    assert first == again
    assert first["operations"] != other["operations"]
    assert (first["passed"], first["devices"]) == (True, ["toy-gpu"])
    report = cli("compare", model, "-d", GPU, "--atol", 0, "--rtol", 0, status=1).stdout
    assert "First divergence: operation 0 TANH on toy-gpu" in report


def test_a_device_that_cannot_take_the_model_is_told_how_to_fall_back():
    assert "--device nnapi-reference" in words(cli("compare", DIGITS, "-d", NPU, status=1).stderr)
    report = cli("compare", DIGITS, "-d", NPU, "-d", "nnapi-reference", "--atol", 0).stdout
    assert "toy-npu + nnapi-reference against" in report
    assert "Passed: 4 results identical" in report


def test_a_long_table_is_cut_to_the_rows_around_the_divergence(tmp_path):
    b = Builder()
    value = b.input("x", F32, [1])
    for _ in range(120):
        value = b.add("ADD", value, [0.1])
    model = saved(b.model(b.add("MUL", value, [1e5], name="\x1b[2J[red]"), relaxed=True), tmp_path)
    report = cli("compare", model, "-d", GPU, "-i", "0.3", "--atol", 1, status=1).stdout
    assert "120 MUL ! inf" in words(report)
    assert 'float16 overflow: at operation 120 MUL "\\x1b[2J[red]"' in report
    assert "more; --json lists them all" in report
    assert max(map(len, report.partition("Operations")[2].splitlines()[:80])) <= 80


def test_against_takes_the_place_of_a_device(golden):
    cli("compare", DIGITS, "--against", golden, "-d", "cpu-jit", status=2)


@pytest.mark.parametrize("format", ["npy", "bin"])
@pytest.mark.parametrize(
    ("model", "input"),
    [(DIGITS, IMAGE), (LOOP, "n=5"), (SAMPLES / "fibonacci_extension_quant64.nnm", "n=9")],
    ids=["digits", "loop", "extension"],
)
def test_a_dump_needs_nothing_but_its_model(model, input, format, tmp_path):
    cli("run", model, "-i", input, "--dump", tmp_path, "--dump-format", format)
    result = cli("compare", model, "--against", tmp_path / "manifest.json", "--atol", 0)
    assert "identical to the reference's" in result.stdout
    assert result.stderr == ""


def test_a_raw_dump_keeps_the_shapes_that_the_model_leaves_open(tmp_path):
    model = saved(chain("ABS", "NEG", shape=(None, None)), tmp_path)
    cli("run", model, "-i", "[[1,2,3],[4,5,6]]", "--dump", tmp_path / "d", "--dump-format", "bin")
    assert against(tmp_path / "d", model=model)["outputs"]["y"]["elements"] == 6


def test_a_captured_operation_is_not_blamed_for_what_it_was_given(tmp_path):
    model = saved(chain("ABS", "NEG", "ABS", shape=(1,)), tmp_path)
    np.savez(tmp_path / "c.npz", x=[-1.0], t0=[1.0], t1=[-3.0], y=[3.0])
    found = against(tmp_path / "c.npz", model=model, status=1)
    assert [row["own"]["max"] for row in found["operations"]] == [0, 2, 0]
    assert [row["accumulated"]["max"] for row in found["operations"]] == [0, 2, 2]
    assert found["first_divergence"]["operation"]["index"] == 1


def test_a_partial_capture_says_how_many_operations_are_suspect(golden):
    for name in ("op001_conv2.npy", "op002_pool.npy", "op005_probabilities.npy"):
        (golden / name).unlink()
    spoil(golden / "op003_flatten.npy")
    report = words(cli("compare", DIGITS, "--against", golden, status=1).stdout)
    assert "3 of 6 results were not captured" in report
    assert 'operation 3 RESHAPE "flatten" The error arises here, or in 2 uncaptured' in report


@pytest.mark.parametrize("name", ["conv2.bin", "op1.raw", "op001.bin", "op001_conv2.bin"])
def test_a_raw_file_goes_by_its_tensor_or_its_operation(name, golden, tmp_path):
    (tmp_path / "hw").mkdir()
    np.load(golden / "op001_conv2.npy").tofile(tmp_path / "hw" / name)
    for capture in (tmp_path / "hw", tmp_path / "hw" / name):
        (row,) = against(capture, "-i", IMAGE, "--atol", 0)["operations"]
        assert (row["tensor"], row["uncaptured"]) == ("conv2", 1)


@pytest.mark.parametrize("name", ["a/b.npy", "a_b.npy"])
def test_a_name_with_a_slash_may_be_a_path_or_flattened(name, tmp_path):
    b = Builder()
    model = saved(b.model(b.add("NEG", b.input("x", F32, [1]), name="a/b")), tmp_path)
    (tmp_path / "hw" / "a").mkdir(parents=True)
    np.save(tmp_path / "hw" / name, [-2.0])
    assert against(tmp_path / "hw", "-i", 2, model=model)["passed"]


def test_a_lone_file_of_any_name_is_the_only_output(tmp_path):
    cli("run", DIGITS, "-i", IMAGE, "-o", tmp_path / "phone.json", "--dequantize")
    cli("run", DIGITS, "-i", IMAGE, "-o", tmp_path / "phone.bin")
    for name in ("phone.json", "phone.bin"):
        assert against(tmp_path / name, "-i", IMAGE)["outputs"]["probabilities"]["max"] == 0


def test_an_input_that_is_not_the_captured_one_is_named_as_the_cause(golden):
    found = against(golden, "-i", IMAGE, "--mean", 255, "--std", -255, status=1)
    assert found["first_divergence"]["cause"] == "input"
    assert all(row["own"]["max"] == 0 for row in found["operations"])
    assert 'the captured input "image" is not the given one' in found["notes"][0]


def test_mistakes_in_a_capture_are_named(golden):
    def error():
        return against(golden, status=1)["error"]["message"]

    (golden / "conv1.bin").write_bytes(b"123")
    assert '"conv1" is captured twice' in error()
    (golden / "op000_conv1.npy").unlink()
    assert 'conv1.bin: it holds 3 bytes, but tensor "conv1" is uint8 [1,8,8,16]' in error()
    (golden / "conv1.bin").rename(golden / "cnov1.bin")
    assert 'no tensor called "cnov1"' in cli("compare", DIGITS, "--against", golden).stderr
    (golden / "input0_image.npy").unlink()
    assert 'does not hold the input "image"' in error()
    for path in golden.glob("op*"):
        path.unlink()
    assert "holds none of the model's results" in error()
    (golden / "manifest.json").write_text('{"format": "nncli-dump", "version": 2}')
    assert "it has version 2" in error()
    assert "no tensor format" in against(DIGITS, status=1)["error"]["message"]
    assert "No such file" in against(golden / "absent", status=1)["error"]["message"]


def test_other_files_among_the_captures_do_no_harm(golden):
    (golden / "settings.json").write_text('{"clock": "800 MHz", "board": {"revision": 2}}')
    (golden / "broken.json").write_text("{")
    (golden / "notes.md").write_text("from the bench")
    result = cli("compare", DIGITS, "--against", golden)
    assert "broken.json" in result.stderr


def test_a_dump_of_another_model_is_pointed_out(golden):
    manifest = json.loads((golden / "manifest.json").read_text())
    (golden / "manifest.json").write_text(json.dumps(manifest | {"model_digest": "0" * 64}))
    assert "another model" in words(cli("compare", DIGITS, "--against", golden).stderr)


def test_on_mobilenet_cpu_jit_is_exact_and_litert_cpu_is_not(shared):
    model = shared / "models" / "mobilenet_v2_1.0_224_quant.tflite"
    arguments = ("compare", model, "-i", shared / "inputs" / "parrot.jpg", "--atol", 0)
    exact = cli_json(*arguments, "-d", "cpu-jit")
    assert [row["own"]["max"] for row in exact["operations"]] == [0] * 66
    inexact = cli_json(*arguments, "-d", "litert-cpu", status=1)
    culprit = inexact["first_divergence"]["operation"]
    assert (culprit["index"], culprit["type"], culprit["own"]["max"]) == (0, "CONV_2D", 1)
    assert max(row["accumulated"]["max"] for row in inexact["operations"]) > 1


def test_the_reference_against_itself_checks_nothing():
    result = cli_json("compare", DIGITS, "-d", "nnapi-reference", status=1)
    assert "compared with itself" in result["unchecked"]

import numpy as np
import pytest

from nncli.graph import Builder
from tests.cli.harness import cli, cli_json, words
from tests.cli.models import DIGITS, F32, LOOP, NPU, REFERENCE, SAMPLES, chain, saved

ON_REFERENCE = ("--device", REFERENCE)
SEVEN = ("--input", SAMPLES / "digit.png")


def test_labels_give_the_top_classes():
    pytest.importorskip("PIL")
    arguments = ("run", DIGITS, *SEVEN, "--labels", SAMPLES / "digit_labels.txt", *ON_REFERENCE)
    assert "seven  (class 7)" in cli(*arguments).stdout.splitlines()[1]
    output = cli_json(*arguments, "--top", 2)["outputs"]["probabilities"]
    (top,) = output["top"]
    assert (len(top), top[0]["class"], top[0]["label"]) == (2, 7, "seven")
    assert output["real_values"][0][7] == output["values"][0][7] / 256 == top[0]["score"]


def test_labels_that_fit_no_output_are_an_error():
    labels = SAMPLES / "digit_labels.txt"
    error = cli("run", LOOP, "-i", "5", "--labels", labels, *ON_REFERENCE, status=1).stderr
    assert "10 labels for 2 classes" in error


def test_it_says_what_ran_where(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((1, 8, 8, 1), np.uint8))
    arguments = ("run", DIGITS, "-i", tmp_path / "x.npy", "-d", NPU, *ON_REFERENCE)
    assert f"4 operations on toy-npu, 2 operations on {REFERENCE}" in cli(*arguments).stdout
    assert cli_json(*arguments)["devices"] == {"toy-npu": 4, REFERENCE: 2}


@pytest.mark.parametrize("name", ["fibonacci_extension.nnm", "fibonacci_extension_quant64.nnm"])
def test_an_extension_model_takes_a_literal(name):
    assert cli_json("run", SAMPLES / name, "-i", "n=5")["outputs"]["fib"]["values"] == [
        1,
        1,
        2,
        3,
        5,
    ]


def test_json_is_strict_about_nan_and_infinity(tmp_path):
    path = saved(chain("LOG"), tmp_path)
    data = cli_json("run", path, "-i", "-1,0,1,inf", *ON_REFERENCE)
    assert data["outputs"]["y"]["values"] == [["NaN", "-Infinity", 0.0, "Infinity"]]


def test_a_long_output_is_summarized(tmp_path):
    path = saved(chain("LOG", shape=(10, 10, 10)), tmp_path)
    np.save(tmp_path / "x.npy", np.arange(1000.0).reshape(10, 10, 10))
    shown = cli("run", path, "-i", tmp_path / "x.npy", *ON_REFERENCE).stdout
    assert "1,000 values, from 0 to 6.90675" in shown
    assert "1 NaN or infinite" in shown
    assert len(shown.splitlines()) < 10


def test_inputs_fix_unknown_extents_for_the_compiler(tmp_path):
    pytest.importorskip("llvmlite")
    path = saved(chain("RELU", shape=(None, 2)), tmp_path)
    data = cli_json("run", path, "-i", "[[1,-2],[3,4]]", "-d", "cpu-jit")
    assert data["outputs"]["y"]["values"] == [[1, 0], [3, 4]]


def test_inputs_that_clash_do_not_blame_the_model(tmp_path):
    b = Builder()
    path = saved(b.model(b.add("ADD", *(b.input(n, F32, [None]) for n in "ab"))), tmp_path)
    error = cli_json("run", path, "-i", "[1,2]", "-i", "[1,2,3]", *ON_REFERENCE, status=1)["error"]
    assert error["code"] == "OP_FAILED"
    assert "ADD" in error["message"]


def test_a_wrong_shape_shows_both_sides(tmp_path):
    error = cli("run", saved(chain("RELU"), tmp_path), "-i", "[[1,2,3]]", status=1).stderr
    assert "[1,3]" in error
    assert "[1,4]" in error


def test_expect_uses_androids_tolerance_unless_told_otherwise():
    arguments = ("run", LOOP, "-i", "n=5", *ON_REFERENCE, "--expect")
    assert "as expected, within" in cli(*arguments, "fib=[[5,8.000001]]").stdout
    assert not cli_json(*arguments, "[[5,8.000001]]", "--atol", 0, "--rtol", 0, status=1)["passed"]
    assert "[0,1], is 8.0, but 9.0" in words(cli(*arguments, "[[5,9]]", status=1).stdout)
    assert cli_json(*arguments, "[[5,9]]", "--atol", 1)["passed"]


def test_a_file_is_expected_before_it_is_replaced(tmp_path):
    golden = tmp_path / "golden.npz"
    cli("run", LOOP, "-i", "n=5", "-o", golden, *ON_REFERENCE)
    assert np.load(golden)["fib"].tolist() == [[5, 8]]
    cli("run", LOOP, "-i", "n=6", "-o", golden, "--expect", golden, *ON_REFERENCE, status=1)


def test_outputs_are_saved_as_stored_unless_dequantized(tmp_path):
    arguments = ("run", DIGITS, "-i", ",".join("0" * 64), *ON_REFERENCE, "-o")
    cli(*arguments, tmp_path / "stored.npy")
    cli(*arguments, tmp_path / "real.npy", "--dequantize")
    stored = np.load(tmp_path / "stored.npy")
    assert stored.dtype == np.uint8
    assert (np.load(tmp_path / "real.npy") == stored / 256).all()


@pytest.mark.parametrize(
    ("limit", "code"),
    [
        (("--loop-timeout", 0.01), "MISSED_DEADLINE_TRANSIENT"),
        (("--timeout", 0.01), "MISSED_DEADLINE_TRANSIENT"),
        (("--max-memory", 4), "OUT_OF_MEMORY"),
    ],
)
def test_limits(limit, code):
    error = cli_json("run", LOOP, "-i", "n=2000000000", *ON_REFERENCE, *limit, status=1)["error"]
    assert error["code"] == code
    assert limit[0] in error["fix"]


def test_it_says_when_nothing_told_it_how_to_normalize_a_photo():
    command = "run", SAMPLES / "pytorch/digits.onnx", "-i", SAMPLES / "pytorch/check/00.png"
    assert "0 to 1" in cli(*command).stdout
    assert "0 to 1" not in cli(*command, "--mean", 78, "--std", 96).stdout


def test_a_failed_expectation_gives_the_size_of_the_error():
    command = "run", SAMPLES / "fibonacci_while.nnm", "-i", "n=5", "--expect", "[[5, 8.25]]"
    assert "largest error is 0.25 in real values" in cli(*command, status=1).stdout
    cli(*command, "--atol", 0.25)

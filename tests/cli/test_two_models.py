import numpy as np
import pytest

import nncli
from nncli.graph import Builder
from nncli.ops.arguments import F32, Q8
from tests.cli.harness import cli, cli_json, words
from tests.cli.models import SAMPLES, three_layers

ON_THE_REFERENCE = ("-d", "nnapi-reference")


@pytest.fixture
def pair(tmp_path):
    coarse = [1 / 127, 2 / 127, 0.5, 8 / 127]
    return three_layers(tmp_path / "a.nnm"), three_layers(tmp_path / "b.nnm", coarse)


def test_the_guilty_layer_stands_out_across_quantization(pair):
    found = cli_json("compare", *pair)
    own, accumulated = (
        [float(t[key]["sqnr_db"]) for t in found["tensors"]] for key in ("own", "accumulated")
    )
    assert own[1] < 26 and min(own[0], own[2]) > 40
    assert accumulated[2] == pytest.approx(accumulated[1], abs=1)
    assert found["passed"] is None
    assert [s["inputs"][0]["type"] for s in found["structures"]] == [str(F32), str(Q8)]
    assert (
        'operation 1 ADD "b"'
        in cli("compare", *pair).stdout.partition("own errors\n")[2].splitlines()[0]
    )


def test_a_layer_is_not_blamed_for_the_error_before_it(tmp_path):
    def model(factor, path):
        b = Builder()
        scaled = b.add("MUL", b.input("x", F32, [8]), [factor], name="scaled")
        nncli.save(b.model(b.add("NEG", scaled, name="y")), tmp_path / path)
        return tmp_path / path

    found = cli_json("compare", model(1.0, "a.nnm"), model(1.1, "b.nnm"))["tensors"]
    assert [t["own"]["sqnr_db"] for t in found] == [pytest.approx(20, abs=0.01), "Infinity"]
    assert found[1]["accumulated"]["sqnr_db"] == pytest.approx(20, abs=0.01)


@pytest.mark.parametrize(
    ("gate", "status"), [(("--min-sqnr", 20), 0), (("--min-sqnr", 30), 1), (("--atol", 0.1), 1)]
)
def test_gates(pair, gate, status):
    assert cli_json("compare", *pair, *gate, "--outputs-only", status=status)["passed"] != status


def test_edges_are_matched_across_layouts_and_names(tmp_path):
    first = three_layers(tmp_path / "a.nnm", shape=(1, 3, 4, 5))
    second = three_layers(tmp_path / "b.nnm", shape=(1, 4, 5, 3), output="renamed")
    assert cli_json("compare", first, second, "--atol", 0)["passed"]
    other = three_layers(tmp_path / "c.nnm", shape=(1, 60))
    assert "but the first model's is [1,3,4,5]" in words(
        cli("compare", first, other, status=1).stderr
    )


def test_agreement_over_a_data_set(pair, tmp_path):
    (data := tmp_path / "data").mkdir()
    for name, runner_up in (("clear", 0.5), ("close", 0.99)):
        np.save(data / name, np.float32([[runner_up, 1] + [0] * 62]))
    arguments = ("compare", *pair, "--each", data, *ON_THE_REFERENCE)
    found = cli_json(*arguments, "--min-agreement", "50%")
    assert (found["files"], found["top1_agreement"], found["disagreeing"]) == (
        2,
        0.5,
        ["close.npy"],
    )
    assert "top-1 agreement is 50.0%" in cli(*arguments, "--min-agreement", 51, status=1).stderr
    (data / "broken.npy").write_bytes(b"no array")
    assert list(cli_json(*arguments, status=1)["failures"]) == ["broken.npy"]


def test_a_near_tie_can_be_told_from_a_clear_disagreement(tmp_path):
    for name, factors in (("a.nnm", [1.0, 1, 1]), ("b.nnm", [0.5, 1, 16])):
        b = Builder()
        nncli.save(b.model(b.add("MUL", b.input("x", F32, [1, 3]), factors)), tmp_path / name)
    np.save(tmp_path / "x.npy", np.float32([[1, 0.75, 0], [0, 1, 0], [0, 8, 1]]))
    arguments = "compare", tmp_path / "a.nnm", tmp_path / "b.nnm", "--each", tmp_path / "x.npy"
    assert cli_json(*arguments, *ON_THE_REFERENCE)["disagreements"] == [
        {"file": "x.npy/0", "classes": [0, 1], "scores": [1, 0.75], "other_scores": [0.5, 0.75]},
        {"file": "x.npy/2", "classes": [1, 2], "scores": [8, 1], "other_scores": [8, 16]},
    ]
    shown = words(cli(*arguments, *ON_THE_REFERENCE).stdout)
    assert "x.npy/2 1, 2 8, 1 8, 16 x.npy/0 0, 1 1, 0.75 0.5, 0.75" in shown


def test_both_models_take_a_dynamic_batch_from_the_input(tmp_path):
    files = pytest.importorskip("tests.tflite_files")
    x = files.fed(files.floats(1, 2), shapeSignature=[-1, 2])
    file = files.one_operator("RELU", [x], files.out(shape=[1, 2], shapeSignature=[-1, 2]))
    path = file.save(tmp_path)
    np.save(tmp_path / "x.npy", files.floats(3, 2))
    cli("compare", path, path, "-i", tmp_path / "x.npy", "--atol", 0)


def test_a_model_that_takes_raw_pixels_is_not_blamed_for_them(tmp_path):
    source, raw = SAMPLES / "pytorch" / "digits.onnx", tmp_path / "raw.nnm"
    normalization = "--mean", 78, "--std", 96
    cli("adapt", source, raw, "--image-input", "image", *normalization)
    image = "--input", SAMPLES / "digit.png"
    tensors = cli_json("compare", source, raw, *image, *normalization, "--raw-other")["tensors"]
    assert len(tensors) > 2
    assert min(float(tensor["own"]["sqnr_db"]) for tensor in tensors) > 100

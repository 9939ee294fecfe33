import numpy as np
import pytest

import nncli
from nncli.ops.arguments import F32, Q8
from tests.cli.harness import cli, cli_json, words

ONE_HOT = np.eye(4, dtype=np.float32)


def scaling(factors, shape=(1, 4)):
    b = nncli.Builder()
    return b.model(b.add("MUL", b.input("x", F32, shape), factors, name="y"))


def eight_bit(scale, shape=(1, 4)):
    b = nncli.Builder()
    return b.model(b.add("DEQUANTIZE", b.input("x", Q8, shape, scale), name="y"))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def head(folder):
    """Boxes beside scores, with one 8-bit scale for both."""
    shape = (1, 84, 10)
    values = np.random.default_rng(0).uniform(0.1, 1, (3, *shape[1:])).astype(np.float32)
    values[:, :4] *= 640
    np.save("x.npy", values)
    nncli.save(scaling([1.0], shape), "a.nnm")
    nncli.save(eight_bit(2.51, shape), "b.nnm")
    return values


def test_a_quantized_model_gets_the_same_real_values():
    found = nncli.compare(scaling([1.0]), eight_bit(0.5), 3 * ONE_HOT)
    assert (found.samples, found.top1_agreement, found.outputs["y"].differing) == (4, 1, 0)
    assert found.passed is None and not found and not found.lossy_inputs
    assert nncli.compare(scaling([1.0]), eight_bit(0.5), -ONE_HOT).lossy_inputs == {"x": 4}


@pytest.mark.parametrize("shape", [(1, 4), (None, 4)])
def test_the_gates(shape):
    models = scaling([1.0], shape), scaling([1.0, 1, -1, 1], shape)
    found = nncli.compare(*models, iter(ONE_HOT), min_agreement=0.75)
    assert found and found.disagreeing == (2,) and found.outputs["y"].worst_sample == 2
    missed = nncli.compare(*models, ONE_HOT, min_agreement=0.76, min_sqnr=1)
    assert missed.passed is False
    assert missed.missed == (
        '"y" is at 0.0 dB, but min_sqnr is 1',
        "top-1 agreement is 75.0%, but min_agreement is 76%",
    )


def test_nan_does_not_pass_for_the_first_class():
    found = nncli.compare(scaling([1.0]), scaling([np.nan]), ONE_HOT[:1], min_agreement=1)
    assert found.top1_agreement == 0 and found.passed is False


def test_agreement_that_checked_nothing_does_not_pass():
    model = scaling([1.0], (None, 4))
    found = nncli.compare(model, model, [[ONE_HOT]], min_agreement=0)
    assert found.passed is False and "checked nothing" in found.missed[0]


@pytest.mark.parametrize(
    ("samples", "gates", "message"),
    [
        (ONE_HOT, {"min_agreement": 95}, "from 0 to 1"),
        (ONE_HOT, {"min_sqnr": float("nan")}, "finite"),
        ([], {}, "no samples"),
    ],
)
def test_mistakes(samples, gates, message):
    with pytest.raises(nncli.NnapiError, match=message):
        nncli.compare(scaling([1.0]), scaling([1.0]), samples, **gates)


@pytest.mark.parametrize("inputs", [("--each", "x.npy"), ("--input", "x.npy/1")])
def test_boxes_do_not_hide_ruined_scores(head, inputs):
    command = ("compare", "a.nnm", "b.nnm", *inputs, "--min-sqnr", 20)
    assert "dB in slices 4-83 of axis 1" in words(cli(*command, status=1).stdout)
    output = cli_json(*command, status=1)["outputs"]["y"]
    assert 0 <= output["sqnr_db"] < 0.1 and output["part"] == "slices 4-83 of axis 1"


def test_boxes_do_not_hide_ruined_scores_in_a_capture(head):
    np.savez("captured.npz", x=head[:1], y=np.where(head > 1, head, 0)[:1])
    report = cli_json("compare", "a.nnm", "--against", "captured.npz", "--min-sqnr", 20, status=1)
    assert "slices 4-83 of axis 1 is 0.0 dB" in report["outputs"]["y"]["mismatch"]["message"]


def test_a_loud_file_does_not_hide_the_others(folder):
    values = np.concatenate([1e4 * ONE_HOT[:1], ONE_HOT])
    np.save("x.npy", values)
    nncli.save(scaling([1.0]), "a.nnm")
    nncli.save(eight_bit(40.0), "b.nnm")
    report = cli_json("compare", "a.nnm", "b.nnm", "--each", "x.npy", "--min-sqnr", 20, status=1)
    worst = report["outputs"]["y"]["worst"]  # all the quiet files are equally ruined
    assert worst["sqnr_db"] == 0 and worst["file"] != "x.npy/0"
    found = nncli.compare(nncli.load("a.nnm"), nncli.load("b.nnm"), values)
    assert found.outputs["y"].sqnr == report["outputs"]["y"]["sqnr_db"]
    # The loud slice is a part of its own. In the other slices, three files of five are ruined.
    assert found.outputs["y"].sqnr == pytest.approx(-10 * np.log10(3 / 5))

"""A model that returns an embedding first, and its class scores second."""

from pathlib import Path

import numpy as np
import pytest

import nncli
from nncli.errors import BadData
from nncli.ops.arguments import F32
from tests.cli.harness import cli, cli_json, words

# The embedding's largest element is always its first, and the top class is the input's largest.
SAMPLES = np.eye(4, dtype=np.float32)[:, None] + 1
UNSCORED = ("run", "model.nnm", "--each", "data", "-o", "out")
EACH = (*UNSCORED, "--true-labels", "folders")


def two_vectors(name, last="RELU", sign=1):
    b = nncli.Builder()
    x = b.input("x", F32, [1, 4])
    embedding = b.add("FULLY_CONNECTED", x, np.ones((6, 4), "f4"), np.arange(6, 0, -1, "f4"))
    scores = b.add("ADD", b.add("MUL", x, [float(sign)]), [5.0])
    scores = b.add("RESHAPE", b.add(last, scores), new_shape=[1, 4])
    return nncli.Model(b.graph(embedding, scores, names={embedding: "features", scores: name}))


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, sample in enumerate(SAMPLES):
        Path("data", str(number)).mkdir(parents=True)
        np.save(f"data/{number}/x.npy", sample)


@pytest.mark.parametrize("clue", [("logits", "RELU"), ("y", "SOFTMAX")])
def test_the_scores_are_found_by_their_name_or_origin(clue):
    model = two_vectors(*clue)
    assert nncli.compare(model, two_vectors(*clue, sign=-1), SAMPLES).top1_agreement == 0
    nncli.save(model, "model.nnm")
    assert cli_json(*EACH)["top1"] == 1
    # A target for the top class frees only the scores from the usual SQNR.
    small = nncli.quantize(model, np.tile(SAMPLES, (4, 1, 1)), min_agreement=0.5)
    assert list(small.min_sqnr) == ["features"]


def test_without_a_clue_nothing_is_guessed():
    model = two_vectors("y")
    assert nncli.compare(model, model, SAMPLES).top1_agreement is None
    for check in (nncli.quantize, lambda *given, **gate: nncli.compare(model, *given, **gate)):
        with pytest.raises(BadData, match='"features", "y"'):
            check(model, SAMPLES, min_agreement=0.9)
    nncli.save(model, "model.nnm")
    assert "--show NAME=classes" in words(cli(*EACH, status=1).stderr)


@pytest.mark.parametrize("option", [("--show", "y=classes"), ("--labels", "labels.txt")])
def test_an_option_settles_it(option):
    nncli.save(two_vectors("y"), "model.nnm")
    Path("labels.txt").write_text("ant\nbee\ncat\ndog\n")
    assert cli_json(*EACH, *option)["top1"] == 1


@pytest.mark.parametrize("box", [("box_predictions", "RELU"), ("y", "LOGISTIC"), ("probe", "RELU")])
def test_what_may_be_a_box_is_not_taken_for_the_scores(box):
    model = two_vectors(*box)
    assert nncli.compare(model, model, SAMPLES).top1_agreement is None


def test_showing_values_needs_no_scores():
    nncli.save(two_vectors("y"), "model.nnm")
    assert cli_json(*UNSCORED, "--show", "values")["failed"] == 0
    assert "class" not in Path("out/summary.csv").read_text()


def test_labels_that_pick_other_scores_run_the_files_again():
    nncli.save(two_vectors("y"), "model.nnm")
    Path("four.txt").write_text("ant\nbee\ncat\ndog\n")
    Path("six.txt").write_text("\n".join("uvwxyz"))
    cli(*UNSCORED)
    reports = [cli_json(*EACH, "--labels", f"{count}.txt") for count in ("four", "four", "six")]
    assert [(each["resumed"], each["top1"]) for each in reports] == [(0, 1), (4, 1), (0, 0.25)]
    assert cli_json(*UNSCORED)["resumed"] == 4


def test_labels_are_not_called_idle_where_no_file_ran():
    b = nncli.Builder()
    nncli.save(b.model(b.add("RELU", b.input("x", F32, [2, 3]))), "model.nnm")
    Path("labels.txt").write_text("ant\nbee\n")
    result = cli(*UNSCORED, "--labels", "labels.txt", status=1)
    assert "4 failed" in result.stdout
    assert "no effect" not in result.stderr

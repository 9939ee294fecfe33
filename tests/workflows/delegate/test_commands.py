"""--client tflite, as a user meets it."""

import pytest

from tests import ROOT
from tests.cli.harness import cli, cli_json, words
from tests.workflows.delegate.files import OFFERS, TROUBLES, chain

CLIENT = "--client", "tflite"


@pytest.mark.parametrize("command", ["devices", "compile", "compare"])
def test_a_report_on_nnapi_says_whose_limits_it_shows(command, tmp_path):
    path = chain("NEG", "CEIL").save(tmp_path)
    assert "--client" not in cli(command, path, "-d", "litert-cpu", "-d", "nnapi-reference").stdout
    arguments = command, path, "-d", "feature-level-3"
    assert "--client tflite" in words(cli(*arguments).stdout)
    report = words(cli(*arguments, *CLIENT).stdout)
    assert "As TFLite's NNAPI delegate" in report
    assert ("never takes CEIL" in report) == (command in ("devices", "compile"))


@pytest.mark.parametrize("command", ["devices", "compile", "run", "compare"])
def test_every_report_names_the_node_that_fails(command, tmp_path):
    inputs = ["-i", "1,2,3,4,5,6"] * (command == "run")
    path = TROUBLES["int64 paddings"].file.save(tmp_path)
    arguments = command, path, "-d", "feature-level-3", *inputs, *CLIENT
    report = words(cli(*arguments, status=int(command == "compare")).output)  # it checks nothing
    assert "fails on this model, so nothing reaches the device. node 1 PAD" in report


def test_json_has_the_nodes_and_what_goes_wrong(tmp_path):
    def data(file):
        return cli_json("devices", file.save(tmp_path), *CLIENT)["delegate"]

    assert data(chain("NEG", "CEIL", "ABS", "NEG")) == {
        "taken": [0, 2, 3],
        "partitions": [[0], [2, 3]],
        "failure": None,
        "changed_results": [],
    }
    failure = data(TROUBLES["a scalar from TFLite"].file)["failure"]
    assert (failure["node"], failure["type"], failure["when_run"]) == (1, "SQRT", True)
    assert [each["node"] for each in data(TROUBLES["a final state"].file)["changed_results"]] == [0]


def test_a_gate_on_fallback_fails_with_the_delegate(tmp_path):
    path = TROUBLES["no bias"].file.save(tmp_path)
    gate = "compile", path, "-d", "feature-level-8", "--max-fallback", 0
    cli(*gate)
    cli(*gate, *CLIENT, status=1)


def test_the_table_of_levels(tmp_path):
    path = chain("HARD_SWISH", "NEG", "CEIL").save(tmp_path)

    def taken(*more):
        levels = cli_json("devices", path, "--levels", *more)["levels"]
        return [(level["operations"], level["total_operations"]) for level in levels]

    assert taken() == [(1, 5), (1, 5), (4, 5), *[(5, 5)] * 5]
    assert taken(*CLIENT) == [(4, 6), (4, 6), (5, 6), *[(2, 3)] * 5]
    assert "3 10 4 of 5 1 HARD_SWISH" in words(cli("devices", path, "--levels").stdout)


def test_what_is_left_behind_keeps_its_share_of_the_work(tmp_path):
    path = OFFERS["FULLY_CONNECTED that keeps its rank"][0].save(tmp_path)
    (share,) = cli_json("devices", path, *CLIENT, "-d", "feature-level-3")["shares"]
    assert (share["device"], share["multiply_accumulates"]) == ("litert-cpu", 40)


def test_only_a_tflite_file_has_a_delegate():
    refused = cli("devices", ROOT / "samples/digits.nnm", *CLIENT, status=1)
    assert "takes only .tflite files" in refused.stderr


def test_what_adapt_leaves_is_listed_by_node_throughout(tmp_path):
    path = chain("COS", *["MATRIX_DIAG"] * 3).save(tmp_path)
    report = words(cli("adapt", path, tmp_path / "a.tflite", *CLIENT, status=1).stdout)
    assert "node 1 MATRIX_DIAG" in report and "also node 2, node 3" in report

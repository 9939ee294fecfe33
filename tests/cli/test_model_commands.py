"""validate, inspect, convert and ops."""

from dataclasses import replace

import pytest

import nncli
from nncli.graph import Builder
from nncli.model import ExtensionCode, Model, tensor
from nncli.ops import standard_operations
from tests.cli.harness import cli, cli_json, cli_json_lines, words
from tests.cli.models import DIGITS, F32, LOOP, SAMPLES, broken, chain, saved

EXTENSION = SAMPLES / "fibonacci_extension.nnm"


def test_validate_names_the_level_and_what_sets_it(tmp_path):
    shown = cli("validate", saved(chain("RELU", "EXP"), tmp_path)).stdout
    assert "valid from feature level 3 (Android 10)" in shown
    assert 'set by operation 1 EXP "y"' in shown


def test_validate_goes_on_after_a_bad_model(tmp_path):
    paths = saved(broken(), tmp_path), tmp_path / "absent.nnm", LOOP
    invalid, absent, valid = cli_json_lines("validate", *paths, status=1)
    assert (invalid["valid"], invalid["feature_level"]) == (False, None)
    assert [problem["operation"] for problem in invalid["problems"]] == [0, 1]
    assert not absent["valid"]
    assert "absent.nnm" in absent["problems"][0]["message"]
    assert (valid["valid"], valid["feature_level"], valid["problems"]) == (True, 4, [])

    result = cli("validate", *paths, status=1)
    assert "invalid, 2 problems (BAD_DATA)" in result.stdout
    assert "valid from feature level 4" in result.stdout
    assert "absent.nnm" in result.stderr


def test_feature_level_is_a_gate_and_repeats_are_grouped(tmp_path):
    path = saved(chain("EXP", "RELU", "EXP", "EXP"), tmp_path)
    cli("validate", path, "--feature-level", 3)
    shown = cli("validate", path, "--feature-level", 2, status=1).stdout
    assert shown.count("but the limit is feature level 2 (Android 9)") == 1
    assert "also operation 2, operation 3" in shown


def test_a_flood_of_problems_is_cut_short_except_in_json(tmp_path):
    path = saved(broken(60), tmp_path)
    assert "and 10 more" in cli("validate", path, status=1).stdout
    assert len(cli_json("validate", path, status=1)["problems"]) == 60


def test_strict_refuses_extension_operations():
    assert "com.example.fibonacci" in cli("validate", EXTENSION).stdout
    (problem,) = cli_json("validate", EXTENSION, "--strict", status=1)["problems"]
    assert problem["rule"] == "standard_operation"


def test_inspect_describes_edges_work_and_subgraphs():
    data = cli_json("inspect", LOOP)
    assert [(i["name"], i["type"], i["shape"]) for i in data["inputs"]] == [
        ("n", "TENSOR_INT32", [1])
    ]
    assert data["operations"][0]["subgraphs"] == [1, 2]
    body = data["subgraphs"][1]["operations"]
    assert {o["type"]: o["multiply_accumulates"] for o in body} == {"FULLY_CONNECTED": 4, "ADD": 0}
    shown = words(cli("inspect", LOOP, "--operations").stdout)
    assert "WHILE over subgraphs 1, 2" in shown
    assert "FULLY_CONNECTED [1,2] -> [1,2]" in shown
    assert "scale 0.00390625, zero point 0" in cli("inspect", DIGITS).stdout
    assert "1 com.example.fibonacci" in words(cli("inspect", EXTENSION).stdout)


def test_input_shape_fixes_unknown_extents(tmp_path):
    path = saved(chain("FULLY_CONNECTED", shape=(None, 4)), tmp_path)
    assert cli_json("inspect", path)["operations"][0]["multiply_accumulates"] is None
    fixed = cli_json("inspect", path, "--input-shape", "x=3x4")
    assert fixed["outputs"][0]["shape"] == [3, 4]
    assert fixed["operations"][0]["multiply_accumulates"] == 48


def test_inspect_shows_an_invalid_model_with_its_problems(tmp_path):
    shown = cli("inspect", saved(broken(), tmp_path), status=1).stdout
    assert "TENSOR_FLOAT32 [1,4]" in shown
    assert "has 3 inputs, but takes 1" in shown


def test_inspect_refuses_indexes_that_lead_nowhere(monkeypatch):
    model = Model(replace(chain("RELU").main, outputs=(9,)))
    monkeypatch.setattr(nncli, "load", lambda *_, **__: model, raising=False)
    assert "operand 9" in cli("inspect", DIGITS, status=1).stderr


def test_convert_round_trip(tmp_path):
    assert "feature level 4" in cli("convert", LOOP, tmp_path / "m.json").stdout
    data = cli_json("convert", tmp_path / "m.json", tmp_path / "m.nnm")
    assert (tmp_path / "m.nnm").read_bytes() == LOOP.read_bytes()
    assert (data["bytes"], data["operations"]) == (LOOP.stat().st_size, 4)


def test_convert_lists_extension_operations_and_strict_writes_nothing(tmp_path):
    cli("convert", EXTENSION, tmp_path / "m.nnm", "--strict", status=1)
    assert not list(tmp_path.iterdir())
    assert "1 extension operation" in cli("convert", EXTENSION, tmp_path / "m.nnm").stdout


def test_an_invalid_model_converts_only_to_json(tmp_path):
    path = saved(broken(), tmp_path)
    assert "only to .json" in cli("convert", path, tmp_path / "m.nnm", status=1).stderr
    assert not (tmp_path / "m.nnm").exists()
    assert "invalid" in cli("convert", path, tmp_path / "m.json").stderr
    assert len(cli_json("validate", tmp_path / "m.json", status=1)["problems"]) == 2


def test_ops_lists_every_operation():
    assert [o["name"] for o in cli_json("ops")["operations"]] == list(standard_operations())
    assert "CONV_2D 3 1 Sweeps" in words(cli("ops").stdout)


@pytest.mark.parametrize("name", ["conv_2d", "3", "ANEURALNETWORKS_CONV_2D"])
def test_ops_gives_forms_types_and_levels(name):
    data = cli_json("ops", name)
    forms = sorted((len(form["arguments"]), form["feature_level"]) for form in data["forms"])
    assert forms == [(7, 1), (8, 3), (10, 1), (10, 3), (11, 3), (13, 3)]
    assert {row["feature_level"] for row in data["types"]} == {1, 3, 4}
    shown = words(cli("ops", name).stdout)
    assert "pad_bottom | padding), stride_w, stride_h, activation[, nchw[, dilation_w" in shown


def test_ops_knows_the_extensions_of_named_devices():
    assert "did you mean CONV_2D?" in cli("ops", "conv2d", status=1).stderr
    data = cli_json("ops", "fibonacci", "--device", "sample-fibonacci")
    assert data["name"] == "com.example.fibonacci:FIBONACCI"
    assert cli_json("ops", "GELU", "--device", "cpu-jit")["name"] == "nncli.extra:GELU"


def test_an_input_shape_that_contradicts_a_fixed_one_is_refused():
    data = cli_json("inspect", DIGITS, "--input-shape", "image=1,9,9,1", status=1)
    assert "has shape [1,9,9,1], but the model takes [1,8,8,1]" in data["error"]["message"]


def test_no_feature_level_accepts_an_imported_extension_operation(tmp_path):
    b = Builder()
    x = b.add("NEG", b.input("x", F32, [2]))
    (y,) = b.operation(ExtensionCode("org.tensorflow.lite", 90), [x], [tensor(F32, [2])])
    model = saved(b.model(y), tmp_path)
    assert "1 of 2 operations is not NNAPI" in cli("validate", model).stdout.splitlines()[0]
    report = cli_json("validate", model, "--feature-level", 8, status=1)
    assert [(p["rule"], p["operation"]) for p in report["problems"]] == [("not_nnapi", 1)]
    assert [place["index"] for place in report["not_nnapi"]] == [1]
    cli("validate", SAMPLES / "fibonacci_extension.nnm", "--feature-level", 3)  # a vendor's own

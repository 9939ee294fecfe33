"""How reports name an operator that is kept in its own format."""

import pytest

import nncli
from nncli.model import ExtensionCode, short_type, tensor
from tests.cli.harness import cli, cli_json, words
from tests.cli.models import F32, NPU, REFERENCE, saved


@pytest.mark.parametrize(
    "command", [("inspect", "--operations"), ("devices", "-d", NPU, "-d", REFERENCE)]
)
def test_a_report_gives_the_short_name_and_json_the_full_one(tmp_path, command):
    b = nncli.Builder()
    x = b.add("ABS", b.input("x", F32, [2]))
    code = ExtensionCode("org.tensorflow.lite", 101)
    model = saved(b.model(*b.operation(code, [x], [tensor(F32, (2,))], label="ABS")), tmp_path)
    report = words(cli(*command, model).stdout)
    assert "ABS (TFLite) 1" in report
    assert "org.tensorflow.lite:" not in report
    types = [operation["type"] for operation in cli_json(*command, model)["operations"]]
    assert types == ["ABS", "org.tensorflow.lite:ABS"]
    verdict = cli("validate", model).stdout
    assert "NNAPI cannot run it" in verdict and "phone" not in verdict


@pytest.mark.parametrize("type", ["nncli.extra:ADD", "com.example:ADD", "ai.onnx:0", "ADD"])
def test_a_name_that_needs_its_extension_keeps_it(type):
    assert short_type(type) == type

import tomllib

import pytest

from nncli.devices import Refusal
from nncli.devices.discovery import open_device
from nncli.errors import NnapiWarning, OpFailed
from nncli.model import FeatureLevel
from nncli.ops import Extension
from nncli.workflows.recording import record
from tests import ROOT
from tests.cli.harness import cli, cli_json, words
from tests.drivers import FakeDriver, SilentDriver
from tests.plans import HIDDEN_PROFILES, same_plans

FUSSY = ROOT / "tests/fussy.toml"


def read(path):
    return tomllib.loads(path.read_text("utf-8"))


def test_every_limit_of_a_hidden_profile_is_found(tmp_path):
    driver = SilentDriver(open_device(FUSSY))
    driver.origin = {"phone": 'A "phone"\n№ 1', "build id": "\x7f"}
    result = record(driver, tmp_path / "phone.toml", tested=40).agreement
    assert result.agreed == result.tested == 40
    assert 10 < result.taken_by_device < 35

    hidden, found = read(FUSSY), read(tmp_path / "phone.toml")
    assert found["origin"]["phone"] == 'A "phone" № 1'
    for type, names in hidden["operations"].items():
        assert sorted(found["operations"][type]) == sorted(names)
    # An unknown extent is above `max_extent`, so the device needs static shapes.
    hidden["limits"]["static_shapes"] = hidden["limits"].pop("constant_parameters")
    assert found["limits"] == hidden["limits"]
    assert len(driver.batches) < 80


def test_a_rule_that_no_profile_can_state_shows_as_disagreement(tmp_path):
    class Even(FakeDriver):
        def supports(self, graph):
            is_even = (graph.operands[graph.outputs[0]].nbytes or 0) % 8 == 0
            return super().supports(graph) if is_even else [Refusal("odd")]

    driver = Even("even", "TANH", feature_level=FeatureLevel.FL1, extensions=(Extension("a.b"),))
    with pytest.warns(NnapiWarning, match="a.b"):
        recording = record(driver, tmp_path / "cpu-jit.toml", tested=40)
    result = recording.agreement
    assert recording.operations == ["TANH"]
    assert result.only_profile_takes == {"TANH": result.tested - result.agreed}
    assert not result.only_device_takes
    recorded = open_device(tmp_path / "cpu-jit.toml").info
    assert (recorded.name, recorded.performance) == ("cpu-jit-recorded", driver.info.performance)


def test_a_device_that_fails_leaves_the_old_profile(tmp_path):
    driver = FakeDriver("broken", feature_level=FeatureLevel.FL1)
    driver.supports = lambda graph: 1 / 0
    (path := tmp_path / "phone.toml").write_text("old")
    with pytest.warns(NnapiWarning), pytest.raises(OpFailed, match="ZeroDivisionError"):
        record(driver, path)
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(path, "old")]


def test_the_command(tmp_path):
    (hidden := tmp_path / "hidden.toml").write_text(
        'feature_level = 1\nversion = "7.1"\noperations.TENSOR_FLOAT32 = ["RELU"]'
    )
    (path := tmp_path / "phone.toml").write_text("an older recording")
    report = cli_json("devices", "-d", hidden, "--record", path)
    assert (report["operations"], report["agreement"]["agreed"]) == (["RELU"], 500)
    assert read(path)["version"] == "7.1"

    assert "one --device" in words(cli("devices", "--record", path, status=2).stderr)
    assert "overwrite" in cli("devices", "-d", hidden, "--record", hidden, status=2).stderr
    assert ".toml" in cli("devices", "-d", hidden, "--record", tmp_path / "p", status=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("hidden", HIDDEN_PROFILES, ids=lambda path: path.stem)
def test_a_recorded_profile_plans_the_shared_models_as_its_device_does(shared, tmp_path, hidden):
    device = open_device(hidden)
    result = record(SilentDriver(device), tmp_path / "phone.toml").agreement
    assert result.agreed == result.tested
    models = sorted((shared / "models").iterdir())
    same = same_plans(device, open_device(tmp_path / "phone.toml"), models)
    assert same and all(same.values()), same

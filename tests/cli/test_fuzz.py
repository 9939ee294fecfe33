from dataclasses import replace

import pytest

from nncli.cli import options
from nncli.devices.discovery import source_of
from tests.checking.fuzzing import faulty
from tests.cli.harness import cli, cli_json, words

REFERENCE = ("--device", "nnapi-reference")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def wrong_device(monkeypatch):
    """Whichever device is named, it is one whose SUB swaps its inputs."""
    driver = faulty.Faulty(faulty.swaps_broadcast)
    monkeypatch.setattr(options, "source_of", lambda name: replace(source_of(driver), name=name))


def test_a_clean_run_shows_coverage_and_saves_nothing(tmp_path):
    shown = cli("fuzz", *REFERENCE, "--ops", "add,MUL", "--ops", "RELU", "--count", 20).stdout
    assert "operation f32 f16 uint8 int8 i32 ADD" in words(shown)
    assert "20 passed, 0 failed, 0 skipped with seeds 0 to 19 on nnapi-reference" in words(shown)
    assert not list(tmp_path.iterdir())


def test_the_result_does_not_depend_on_the_number_of_workers():
    arguments = ("fuzz", *REFERENCE, "--ops", "ADD,PAD", "--seed", 5, "--count", 12)
    report = cli_json(*arguments)
    assert report == cli_json(*arguments, "--jobs", 2)
    assert (report["passed"], report["failed"], report["skipped"]) == (12, 0, 0)
    assert {entry["operation"] for entry in report["coverage"]} == {"ADD", "PAD"}


def test_a_finding_is_shown_reproduced_by_its_seed_and_run_as_a_spec(wrong_device, tmp_path):
    arguments = ("fuzz", "--device", "faulty", "--ops", "SUB,RELU")
    finding = cli_json(*arguments, "--count", 10, status=1)["findings"][0]
    assert [each["operation"] for each in finding["operations"]] == ["SUB"]
    assert (tmp_path / finding["folder"] / "model.nnm").is_file()

    seed = finding["seeds"][0]
    shown = words(cli(*arguments, "--seed", seed, "--count", 1, status=1).stdout)
    assert f"mismatch with seed {seed}" in shown and "shrunk to 1 SUB" in shown
    assert finding["message"] in shown and f"saved as {finding['spec']}" in shown
    assert cli_json("test", finding["spec"], "--device", "faulty", status=1)["failed"] == 1


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ((), 2, "name the device to test with --device"),
        ((*REFERENCE, "--ops", "CONV2D"), 1, "CONV_2D"),
        ((*REFERENCE, "--ops", "RANDOM_MULTINOMIAL"), 1, "may draw other samples"),
        ((*REFERENCE, "--count", 0), 2, "--count"),
        (("--device", "no-such-npu"), 1, "no-such-npu"),
        (("--device", "sample-fibonacci", "--ops", "NEG"), 1, "nothing to fuzz"),
    ],
)
def test_refusals_name_their_cause(arguments, status, cause):
    assert cause in words(cli("fuzz", *arguments, status=status).stderr)


def test_open_shapes():
    report = cli_json("fuzz", *REFERENCE, "--open-shapes", "--ops", "ADD,RESHAPE,PAD", "--count", 8)
    assert report["failed"] == 0 and report["passed"] >= 6

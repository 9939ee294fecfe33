"""Faults that are planted in a driver are found, shrunk and saved."""

from itertools import islice

import numpy as np
import pytest

import nncli
from nncli.checking.case import Status, run_case
from nncli.checking.fuzzing.campaign import CampaignSettings, open_campaign
from nncli.checking.fuzzing.growing import Grower
from nncli.checking.specs.expansion import expand
from nncli.devices.discovery import source_of
from nncli.ops import EXTRA
from tests.checking.fuzzing import faulty
from tests.checking.fuzzing.faulty import Faulty

OPERATIONS = ["ADD", "SUB", "MUL", "CONV_2D", "FULLY_CONNECTED", "RELU", "TRANSPOSE", "IF"]


def campaign_on(driver, operations, folder, timeout=None):
    devices = [source_of(driver)]
    return open_campaign(CampaignSettings(devices, operations, folder, timeout=timeout))


def tally_of(driver, operations, folder, count, timeout=None):
    with campaign_on(driver, operations, folder, timeout) as campaign:
        list(campaign.run(range(count)))
    return campaign.tally


def first_findings(driver, operations, folder, count=1):
    with campaign_on(driver, operations, folder) as campaign:
        return list(islice(filter(None, campaign.run(range(200))), count))


def assert_saved_case_shows_the_fault(finding, driver):
    (spec,) = expand(finding.spec.read_bytes(), str(finding.spec))
    assert run_case(spec.case, [driver]).status is Status.FAILED
    assert run_case(spec.case, ["nnapi-reference"]).status is Status.PASSED

    model = nncli.load(finding.folder / "model.nnm")
    inputs, expected = (dict(np.load(finding.folder / f"{n}.npz")) for n in ("inputs", "expected"))
    right, wrong = (nncli.compile(model, [d]).run(inputs) for d in ("nnapi-reference", driver))
    assert all(np.array_equal(right[name], expected[name]) for name in expected)
    assert not all(np.array_equal(wrong[name], expected[name]) for name in expected)


@pytest.mark.parametrize(
    ("fault", "exact", "operation", "argument", "most_elements"),
    [
        (faulty.rounds_once, True, "MUL", "y", 4),
        (faulty.swaps_broadcast, False, "SUB", "y", 2),
        (faulty.transposes_weights, False, "FULLY_CONNECTED", "filter", 6),
        (faulty.drops_last_channel, False, "CONV_2D", "y", 15),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_fault_is_shrunk_to_one_small_operation(
    fault, exact, operation, argument, most_elements, tmp_path
):
    driver = Faulty(fault, exact)
    findings = first_findings(driver, OPERATIONS, tmp_path, count=2)
    assert len(findings) == 2
    for finding in findings:
        (sketch,) = finding.operations
        assert (finding.kind, sketch.operation) == ("mismatch", operation)
        assert np.prod(sketch.shapes[argument]) <= most_elements
        assert_saved_case_shows_the_fault(finding, driver)


def test_a_large_graph_is_shrunk_to_one_operation(tmp_path):
    def is_large_and_affected(nodes):
        subtractions = [n.step.samples for n in nodes if n.step.kind.operation == "SUB"]
        return len(nodes) > 20 and any(s["a"].value.size < s["b"].value.size for s in subtractions)

    with campaign_on(Faulty(faulty.swaps_broadcast), ["SUB", "RELU", "ADD"], tmp_path) as campaign:
        grower = Grower(campaign.operation_set, exact=True)
        seed = next(seed for seed in range(200) if is_large_and_affected(grower.grow(seed)))
        (finding,) = campaign.run(range(seed, seed + 1))
    assert finding.original_operations > 20
    assert [sketch.operation for sketch in finding.operations] == ["SUB"]


def test_other_rounding_is_no_fault_unless_the_device_claims_to_be_exact(tmp_path):
    tally = tally_of(Faulty(faulty.rounds_once, exact=False), ["MUL", "ADD"], tmp_path, 40)
    assert tally.graphs == {Status.PASSED: 40}
    assert not list(tmp_path.iterdir())


def test_a_fault_that_takes_two_operations_keeps_both(tmp_path):
    driver = faulty.FusesWrongly()
    (finding,) = first_findings(driver, ["ABS", "NEG", "ADD"], tmp_path)
    assert [sketch.operation for sketch in finding.operations] == ["ABS", "NEG"]
    assert finding.operations[0].shapes == {"x": (1,), "y": (1,)}
    assert_saved_case_shows_the_fault(finding, driver)


def test_a_fault_inside_control_flow_is_lifted_out(tmp_path):
    (finding,) = first_findings(Faulty(faulty.rounds_once), ["WHILE"], tmp_path)
    assert [sketch.operation for sketch in finding.operations] == ["MUL"]


def test_an_error_is_a_finding_and_repeats_are_counted(tmp_path):
    tally = tally_of(Faulty(faulty.raises), ["NEG", "ABS"], tmp_path, 20)
    assert len(tally.findings) == 3  # one for each type
    assert sum(len(f.seeds) for f in tally.findings) == tally.graphs[Status.FAILED] > 3
    for finding in tally.findings:
        assert finding.kind == "error" and "ZeroDivisionError" in finding.message
        assert np.prod(finding.operations[0].shapes["x"]) <= 4


def test_a_crash_is_shrunk(tmp_path):
    (finding,) = first_findings(Faulty(faulty.crashes), ["NEG"], tmp_path)
    assert finding.kind == "crash" and len(finding.operations) == 1
    assert np.prod(finding.operations[0].shapes["x"]) <= 4


def test_a_hang_is_a_finding_and_the_run_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr("nncli.checking.fuzzing.shrinking.BUDGET", 1)
    tally = tally_of(Faulty(faulty.hangs), ["LOGICAL_NOT", "ABS"], tmp_path, 4, timeout=3)
    assert [finding.kind for finding in tally.findings] == ["hang"]
    assert tally.graphs[Status.PASSED] and tally.graphs.total() == 4


def test_a_crash_when_asked_for_support_is_a_finding(tmp_path, monkeypatch):
    monkeypatch.setattr("nncli.checking.fuzzing.shrinking.BUDGET", 1)
    (finding,) = first_findings(faulty.CrashesWhenAsked(), ["LOGICAL_NOT"], tmp_path)
    assert finding.kind == "crash"
    assert [sketch.operation for sketch in finding.operations] == ["LOGICAL_NOT"]


def test_an_extension_is_fuzzed_against_the_kernel_of_its_declaration(tmp_path):
    driver = faulty.WrongFibonacci()
    (finding,) = first_findings(driver, ["fibonacci"], tmp_path)
    assert [sketch.operation for sketch in finding.operations] == [
        "com.example.fibonacci:FIBONACCI"
    ]
    (spec,) = expand(finding.spec.read_bytes(), str(finding.spec))
    assert run_case(spec.case, [driver]).status is Status.FAILED
    assert run_case(spec.case, ["sample-fibonacci"]).status is Status.PASSED


def test_a_wrong_extra_operation_is_found_and_saved_as_a_spec(tmp_path):
    driver = Faulty(faulty.never_saturates, extensions=(EXTRA,))
    (finding,) = first_findings(driver, ["cast_int64"], tmp_path)
    (operation,) = finding.operations
    assert (operation.operation, operation.parameters) == (
        "nncli.extra:CAST_INT64",
        {"saturates": True},
    )
    assert_saved_case_shows_the_fault(finding, driver)


def test_graphs_are_made_of_what_the_device_takes(tmp_path):
    tally = tally_of(faulty.Picky(), ["CONV_2D", "RELU", "NEG"], tmp_path, 15)
    assert tally.graphs == {Status.PASSED: 15}
    assert {use.operation for use in tally.uses} == {"CONV_2D", "RELU"}
    assert tally.refused == ["NEG"]


@pytest.mark.parametrize("count", [25, pytest.param(10_000, marks=pytest.mark.slow)])
def test_the_compiler_passes(count, tmp_path):
    pytest.importorskip("llvmlite")
    tally = tally_of("cpu-jit", [], tmp_path, count)
    assert tally.exact and tally.graphs == {Status.PASSED: count}


def test_a_fault_at_another_size_is_found_with_open_shapes(tmp_path):
    driver = Faulty(faulty.fails_at_size_one)
    settings = CampaignSettings([source_of(driver)], ["RELU"], tmp_path, open_shapes=True)
    with open_campaign(settings) as campaign:
        finding = next(filter(None, campaign.run(range(20))))
    (x,) = nncli.load(finding.folder / "model.nnm").inputs.values()
    assert None in x.shape
    assert_saved_case_shows_the_fault(finding, driver)


def test_a_promise_that_is_broken_at_another_size_is_reported_as_one(tmp_path):
    driver = Faulty(faulty.writes_its_input_at_size_one)
    settings = CampaignSettings([source_of(driver)], ["ABS"], tmp_path, open_shapes=True)
    with open_campaign(settings) as campaign:
        assert next(filter(None, campaign.run(range(20)))).kind == "contract"

import pytest

import nncli
from nncli.errors import NnapiWarning
from nncli.runtime import Planner, summary
from nncli.runtime.assignment import operations_by_device
from nncli.runtime.planning import selection
from nncli.runtime.summary import Share, summarize
from tests.cli.models import LOOP, REFERENCE, Picky, chain


def summarized(model, *refused):
    return summarize(Planner(model, [Picky(*refused), REFERENCE]))


def test_shares_and_crossing_bytes():
    found = summarized(chain("FULLY_CONNECTED", "EXP", "FULLY_CONNECTED"), "EXP")
    assert found.shares == [Share("picky", 2, 32), Share(REFERENCE, 1, 0)]
    assert [step.bytes_in for step in found.steps] == [0, 16, 16]
    assert found.crossing_bytes == 32


def test_unknown_sizes_are_not_counted_as_none():
    assert summarized(chain("RELU", "EXP", shape=(None,)), "EXP").crossing_bytes is None


def test_the_best_fix_merges_most_and_need_not_be_the_commonest():
    model = chain("RELU", "EXP", "RELU", "EXP", "RELU", "ABS", "ABS", "ABS")
    found = summarized(model, "EXP", "ABS")
    assert len(found.steps) == 6
    assert [(c.cause, c.partitions_if_fixed) for c in found.causes] == [
        ("no EXP", 2),
        ("no ABS", 5),
    ]
    assert [placed.index for placed in found.best_fix.operations] == [1, 3]
    assert len(summarized(model, "ABS").steps) == 2


def test_no_fix_is_offered_where_none_merges_alone():
    found = summarized(chain("RELU", "EXP", "ABS", "RELU"), "EXP", "ABS")
    assert len(found.causes) == 2
    assert found.best_fix is None


def test_on_a_huge_graph_only_the_commonest_causes_are_tried(monkeypatch):
    monkeypatch.setattr(summary, "REPLANNED_OPERATIONS", 1)
    found = summarized(chain("NEG", "EXP", "EXP", "ABS", "ABS"), "NEG", "EXP", "ABS")
    assert [c.cause for c in found.causes if c.partitions_if_fixed is None] == ["no NEG"]


def test_a_loop_taken_whole_counts_its_subgraphs():
    assert summarized(nncli.load(LOOP)).shares == [Share("picky", 4, 4)]


def test_refusals_inside_a_loop():
    found = summarized(nncli.load(LOOP), "WHILE", "ADD")
    assert found.steps[0].enters == (1, 2)
    inside = next(cause for cause in found.causes if cause.cause == "no ADD")
    assert [(placed.subgraph, placed.device) for placed in inside.operations] == [(2, REFERENCE)]
    assert inside.partitions_if_fixed == len(found.steps) - 1


def test_a_step_that_failed_to_compile_is_shown_where_it_runs(monkeypatch):
    class Failing(Picky):
        info = nncli.devices.DeviceInfo("cpu-jit", performance=Picky.info.performance)

        def prepare(self, graph, options):
            raise RuntimeError("no")

    drivers = [Failing(), selection.open_device(REFERENCE)]
    monkeypatch.setattr(selection, "default_drivers", lambda *_: drivers)
    with pytest.warns(NnapiWarning, match="failed to compile"):
        compiled = nncli.compile(chain("RELU"))
    assert operations_by_device(compiled) == {REFERENCE: 1}
    assert summarize(compiled.planner, compiled).steps[0].device == REFERENCE

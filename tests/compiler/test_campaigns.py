"""Samples of the campaigns. `python -m tests.compiler.campaign` runs them whole."""

from functools import cache

import pytest

from tests.compiler import cases
from tests.compiler.campaign import ARM_SYSTEMS, faults_in_process, faults_under_qemu
from tests.compiler.isas import FASTEST, TARGETS

VECTORS_TAKEN = 7497
"""As docs/correctness.md says."""


def spread_over_targets(all_cases):
    """Each case runs on one instruction set, in turn."""
    targets = list(TARGETS.values())
    parts = (all_cases[number :: len(targets)] for number in range(len(targets)))
    return [
        fault for pair in zip(parts, targets, strict=True) for fault in faults_in_process(*pair)
    ]


def test_a_sample_of_the_vectors(shared):
    sample = list(cases.vector_cases(every=19))
    assert len(sample) == 388
    assert not spread_over_targets(sample)


def test_a_sample_of_the_recorded_results(shared):
    sample = list(cases.recorded_cases(every=17))
    assert len(sample) == 193
    assert not spread_over_targets(sample)


@pytest.mark.slow
def test_every_vector(shared):
    taken = list(cases.vector_cases())
    assert len(taken) == VECTORS_TAKEN
    assert not faults_in_process(taken, FASTEST)


@pytest.mark.slow
def test_every_recorded_result(shared):
    assert not faults_in_process(list(cases.recorded_cases()), FASTEST)


@cache
def random_sample():
    sample = [*cases.random_cases(range(6)), *cases.random_cases(range(10, 22), cases.PRODUCTS)]
    assert len(sample) >= 16
    return sample


def test_random_graphs():
    assert not spread_over_targets(random_sample())


@pytest.mark.parametrize("isa", ARM_SYSTEMS)
def test_random_graphs_on_arm(isa):
    ARM_SYSTEMS[isa].require()
    assert not faults_under_qemu(random_sample(), isa)


@cache
def open_sample():
    sample = [*cases.random_runs(range(12)), *cases.random_runs(range(20, 32), cases.PRODUCTS)]
    assert len(sample) >= 15
    return sample


def test_random_graphs_with_open_extents():
    assert not spread_over_targets(open_sample())


@pytest.mark.parametrize("isa", ARM_SYSTEMS)
def test_random_graphs_with_open_extents_on_arm(isa):
    ARM_SYSTEMS[isa].require()
    assert not faults_under_qemu(open_sample()[::2], isa)


def test_outputs_that_the_data_sizes_on_arm():
    ARM_SYSTEMS["neon"].require()
    sample = [*cases.random_cases(range(2), {"NONZERO"}), random_sample()[0]]
    assert any(y.dims is None for case in sample for y in case.model.outputs.values())
    assert not faults_under_qemu(sample, "neon")

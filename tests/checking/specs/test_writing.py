from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import nncli
from nncli.checking.case import Case, Status, run_case
from nncli.checking.specs import expand
from nncli.checking.specs.writing import spec_text
from tests import ROOT, vectors

SAMPLES = Path(__file__).parents[3] / "samples"


def rewritten(case, comment=""):
    (only,) = expand(spec_text(case, comment).encode(), "again.mod.py")
    return only.case


def assert_round_trip(case):
    again = rewritten(case)
    assert again.model.relaxed == case.model.relaxed
    pairs = zip([*again.inputs, *again.expected], [*case.inputs, *case.expected], strict=True)
    for after, before in pairs:
        np.testing.assert_array_equal(after, before, strict=True)
    outcome = run_case(again, ["nnapi-reference"])
    assert outcome.status is Status.PASSED, f"{case.name}: {outcome.message}"


def copying(values, name="x"):
    builder = nncli.Builder()
    x = builder.input(name, nncli.model.constant(values).type, [None])
    model = builder.model(builder.add("RESHAPE", x, new_shape=[-1]))
    return Case("copy", model, [values], [values])


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("specs/*.mod.py")), ids=lambda p: p.name)
def test_the_samples_survive_a_round_trip(path):
    for each in expand(path.read_bytes(), str(path)):
        assert_round_trip(each.case)


def test_a_spread_of_androids_vectors_survives_a_round_trip(shared):
    for record in list(vectors.records(["V1_2", "V1_3_cts_only"]))[::23]:
        assert_round_trip(vectors.case_from(record))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_floats_keep_every_bit(dtype):
    noise = np.frombuffer(np.random.default_rng(0).bytes(4000), dtype)
    special = np.array([np.inf, -np.inf, -0.0, 7.038531e-26], dtype)
    values = np.concatenate([noise[np.isfinite(noise)], special])
    assert rewritten(copying(values)).inputs[0].tobytes() == values.tobytes()
    assert np.isnan(rewritten(copying(np.array([np.nan], dtype))).inputs[0]).all()


def test_names_and_comments_stay_text():
    name = '"); raise SystemExit # \n' + "long " * 30 + "é😀\\"
    again = rewritten(copying(np.ones(1, np.float32), name), "coding: utf-7\rraise SystemExit\0")
    assert again.model.main.input_names == (name,)


def test_an_exact_case_stays_exact():
    case = replace(copying(np.array([1], np.int32)), expected=[np.array([2], np.int32)])
    statuses = [
        run_case(rewritten(replace(case, exact=exact)), ["nnapi-reference"]).status
        for exact in (False, True)
    ]
    assert statuses == [Status.PASSED, Status.FAILED]


def test_an_extension_operation_is_written_by_name():
    model = nncli.load(ROOT / "samples" / "fibonacci_extension.nnm")
    case = Case("c", model, [np.float32([3])], [np.float32([1, 1, 2])])
    (again,) = expand(spec_text(case), "c.mod.py")
    assert run_case(again.case, ["sample-fibonacci"]).status is Status.PASSED

"""The reference and the validator against Android's recorded answers."""

from collections import Counter

import pytest

import nncli
from nncli.convert.json_form import from_document
from tests import recorded

SAMPLE_OR_ALL = pytest.mark.parametrize("every", [3, pytest.param(1, marks=pytest.mark.slow)])


@SAMPLE_OR_ALL
def test_the_reference_equals_android_in_every_element(shared, every):
    differences = [
        case.difference(
            nncli.compile(case.model, devices=["nnapi-reference"]).run(case.inputs).values()
        )
        for case in recorded.results(every=every)
    ]
    assert len(differences) == len(range(0, recorded.RESULT_COUNT, every))
    assert not any(differences), [line for line in differences if line][:20]


# The rules by which nncli refuses models that Android runs, and how many of the recorded models
# each refuses first. docs/arithmetic.md gives the reasons.
STRICTER_RULES = {
    "range": 79,
    "same_quantization": 9,
    "rank": 6,
    "window_fits": 4,
    "perm_is_permutation": 3,
    "shape": 3,
    "axis_in_range": 2,
    "keys_ascend": 2,
    "shapes_fit": 2,
    "output_shape": 1,
    "same_batch": 1,
    "state_holds_memory": 1,
}


@SAMPLE_OR_ALL
def test_the_validator_agrees_with_android(shared, every):
    records = list(recorded.verdicts(every))
    assert len(records) == len(range(0, recorded.VERDICT_COUNT, every))
    refusals, disagreements = Counter(), []
    for record in records:
        validation = nncli.validate(from_document(record["model"]))
        if record["verdict"] == "invalid" and validation.valid:
            disagreements.append(f"{record['name']} is invalid on Android")
        elif record["verdict"] == "runs" and not validation.valid:
            refusals[validation.problems[0].rule] += 1
        elif record["verdict"] == "runs" and validation.feature_level != record["feature_level"]:
            disagreements.append(f"{record['name']} needs level {record['feature_level']}")
    assert not disagreements, disagreements[:20]
    assert refusals <= Counter(STRICTER_RULES)
    assert every > 1 or refusals == STRICTER_RULES

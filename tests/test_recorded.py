"""The reference and the validator against Android's recorded answers."""

import nncli
from tests import recorded


def test_the_reference_equals_android_in_every_element(shared):
    differences = [
        case.difference(
            nncli.compile(case.model, devices=["nnapi-reference"]).run(case.inputs).values()
        )
        for case in recorded.results()
    ]
    assert len(differences) == recorded.RESULT_COUNT
    assert not any(differences), [line for line in differences if line][:20]

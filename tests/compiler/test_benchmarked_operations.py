"""The benchmark of single operations leaves none out."""

import pytest

from nncli.compiler.lowering.context import LOWERINGS

pytest.importorskip("onnx")
pytest.importorskip("ai_edge_litert")


def test_every_compiled_operation_has_a_case(tmp_path):
    from tests.benchmarks.operations import rows

    one_of_each = {name.split()[0]: prepare for name, prepare in rows().items()}
    assert one_of_each.keys() == LOWERINGS.keys() - {"FAIL"}  # which ends the run
    for operation, prepare in one_of_each.items():
        model, *_ = prepare(8, tmp_path)
        assert operation in {each.type_name.split(":")[-1] for each in model.main.operations}

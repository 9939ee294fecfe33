"""Operators that TFLite's importer carries in its extension. LiteRT runs the source."""

import numpy as np
import pytest

pytest.importorskip("ai_edge_litert")

from tests.cli.harness import cli_json
from tests.tflite_files import const, fed, floats, one_operator, options, out


def rank5():
    return fed(floats(2, 3, 2, 4, 2))


CASES = {
    "TRANSPOSE": lambda: ([rank5(), const([4, 2, 0, 3, 1], "int32")], None, None),
    "ADD": lambda: ([rank5(), const(floats(3, 1, 1, 2))], None, None),
    "MEAN": lambda: ([rank5(), const([1, -1], "int32")], None, options("Reducer")),
    "UNPACK": lambda: ([rank5()], [out(), out()], options("Unpack", num=2, axis=2)),
    "STRIDED_SLICE": lambda: (
        [
            rank5(),
            *(const(n, "int32") for n in ([-1, 1, 0, 3, 0], [0, 3, 2, 0, 2], [1, 1, 1, -2, 1])),
        ],
        None,
        options("StridedSlice", shrinkAxisMask=1),
    ),
    "GELU": lambda: ([rank5()], None, options("Gelu", approximate=True)),
    "GATHER_ND": lambda: ([fed(floats(3, 4, 2)), const(np.array([[2, 1], [0, 3]]))], None, None),
    "CONCATENATION": lambda: (
        [fed([[1, 2]], "int32"), const([[2**30 + 1, -7]], "int32")],
        out("int32"),
        options("Concatenation"),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_becomes_standard_operations_exactly(name, tmp_path):
    file = one_operator(name, *CASES[name]())
    file.settle_shapes()
    source = file.save(tmp_path)
    report = cli_json("adapt", source, tmp_path / "out.nnm", "--feature-level", 4)
    assert report["changes"] and report["exact"] and report["runs"]

import numpy as np
import pytest

from nncli.errors import OpFailed
from nncli.model import OperandType, constant
from nncli.ops.arguments import Q8_SIGNED
from tests.ops.examples import Example, check_example, run, with_inputs
from tests.ops.shorthand import floats, image, q8
from tests.ops.spoiling import assert_invalid

M = floats([[1, 2, 3], [4, 5, 6]])
FOUR = image([1, 2, 3, 4], 1, 2, 2, 1)

EXAMPLES = [
    Example("RESHAPE", [M], floats([[1, 2], [3, 4], [5, 6]]), {"new_shape": [3, -1]}),
    Example("RESHAPE", [q8([[1, 2]])], q8([1, 2]), {"new_shape": [2]}, "quantized"),
    Example("SQUEEZE", [image([1, 2], 1, 2, 1)], floats([[1, 2]]), {"axes": [-1]}),
    Example("SQUEEZE", [image([7], 1, 1)], floats([7]), label="all"),
    Example("EXPAND_DIMS", [floats([1, 2])], floats([[1], [2]]), {"axis": -1}),
    Example("RANK", [M], constant(2, OperandType.INT32)),
    Example("FILL", [constant(7, OperandType.INT32)], [[7, 7, 7]], {"dims": [1, 3]}),
    Example("TRANSPOSE", [M], floats([[1, 4], [2, 5], [3, 6]]), label="matrix"),
    Example("TRANSPOSE", [M[None]], floats([[[1, 4]], [[2, 5]], [[3, 6]]]), {"perm": [2, 0, 1]}),
    Example("REVERSE", [M], floats([[3, 2, 1], [6, 5, 4]]), {"axes": [1]}),
    Example("CHANNEL_SHUFFLE", [M.ravel()], floats([1, 4, 2, 5, 3, 6]), {"groups": 2, "axis": 0}),
    Example(
        "DEPTH_TO_SPACE",
        [image(range(8), 1, 1, 2, 4)],
        image([0, 1, 4, 5, 2, 3, 6, 7], 1, 2, 4, 1),
        {"block_size": 2},
    ),
    Example(
        "SPACE_TO_DEPTH",
        [image(range(8), 1, 1, 2, 4)],
        image([0, 2, 1, 3, 4, 6, 5, 7], 1, 4, 1, 2),
        {"block_size": 2, "nchw": True},
    ),
    Example(
        "BATCH_TO_SPACE_ND",
        [image([1, 2, 3, 4], 2, 1, 2, 1)],
        image([1, 3, 2, 4], 1, 1, 4, 1),
        {"block_size": [1, 2]},
    ),
    Example(
        "SPACE_TO_BATCH_ND",
        [q8([[[[10], [20], [30]]]])],
        q8([[[[3], [20]]], [[[10], [30]]]]),
        {"block_size": [1, 2], "paddings": [[0, 0], [1, 0]]},
    ),
    Example("PAD", [q8([[9]])], q8([[3, 9], [3, 3]]), {"paddings": [[0, 1], [1, 0]]}),
    Example("PAD_V2", [floats([1])], floats([7, 1, 7]), {"paddings": [[1, 1]], "value": 7.0}),
    Example(
        "MIRROR_PAD", [M[0]], floats([3, 2, 1, 2, 3, 2]), {"paddings": [[2, 1]], "mode": "REFLECT"}
    ),
    Example(
        "MIRROR_PAD",
        [M[0]],
        floats([2, 1, 1, 2, 3, 3]),
        {"paddings": [[2, 1]], "mode": "SYMMETRIC"},
        "symmetric",
    ),
    Example("SLICE", [M], floats([[5, 6]]), {"begin": [1, 1], "size": [1, -1]}),
    Example(
        "STRIDED_SLICE",
        [M],
        floats([6, 4]),
        {"begin": [1, -1], "end": [2, 0], "strides": [1, -2], "end_mask": 2, "shrink_mask": 1},
    ),
    Example("SPLIT", [M], (M[:1], M[1:]), {"axis": -2, "count": 2}),
    Example("CONCATENATION", [M, M[:, :1]], floats([[1, 2, 3, 1], [4, 5, 6, 4]]), {"axis": 1}),
    Example(
        "CONCATENATION",
        [q8([-128, 0, 127], 1, 0, Q8_SIGNED), q8([4], type=Q8_SIGNED)],
        q8([-128, 3, 127, 4], type=Q8_SIGNED),
        {"axis": 0},
        "rescaled",
    ),
    Example("PACK", [M[0], M[1]], floats([[1, 4], [2, 5], [3, 6]]), {"axis": 1}),
    Example("TILE", [M[:, :1]], floats([[1, 1], [4, 4]]), {"multiples": [1, 2]}),
    Example("GATHER", [M, [[2], [0]]], floats([[[3], [1]], [[6], [4]]]), {"axis": 1}),
    Example("EMBEDDING_LOOKUP", [[1, 1, 0], M], floats([[4, 5, 6], [4, 5, 6], [1, 2, 3]])),
    Example(
        "HASHTABLE_LOOKUP",
        [[20, 15, 99], [10, 20], M],
        (floats([[4, 5, 6], [0, 0, 0], [0, 0, 0]]), q8([1, 0, 0], 1, 0)),
    ),
]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example(example):
    check_example(example)


SLICE = {"begin": [0, 0], "end": [2, 3], "strides": [1, 1]}


@pytest.mark.parametrize(
    ("type", "tensors", "named", "rule", "value"),
    [
        ("RESHAPE", [M], {"new_shape": [4, -1]}, "shape", "6 elements"),
        ("RESHAPE", [M], {"new_shape": [-1, -1]}, "shape", "[-1, -1]"),
        ("SQUEEZE", [M], {"axes": [0]}, "shape", "extent 2"),
        ("EXPAND_DIMS", [M], {"axis": 3}, "shape", "-3 to 2"),
        ("TRANSPOSE", [M], {"perm": [0, 0]}, "perm_is_permutation", "[0, 0]"),
        ("CHANNEL_SHUFFLE", [M], {"groups": 2, "axis": 1}, "divisible", "is 3"),
        ("SPACE_TO_DEPTH", [FOUR], {"block_size": 3}, "divisible", "is 2"),
        ("PAD", [M], {"paddings": [[1, 1]]}, "shape", "1 entries"),
        ("PAD", [M], {"paddings": [[0, 2**31 - 1]] * 2}, "operand_size", "[2147483649,2147483650]"),
        ("PAD_V2", [q8([1])], {"paddings": [[1, 1]], "value": 256}, "value_fits", "256"),
        ("MIRROR_PAD", [M[0]], {"paddings": [[3, 0]], "mode": 0}, "one_reflection", "most 2"),
        ("SLICE", [M], {"begin": [1, 0], "size": [2, 1]}, "shape", "begin 1 and size 2"),
        ("STRIDED_SLICE", [M], SLICE | {"strides": [1, 0]}, "shape", "[1, 0]"),
        ("STRIDED_SLICE", [M], SLICE | {"shrink_mask": 1}, "shape", "2 elements"),
        ("CONCATENATION", [M, M.T], {"axis": 0}, "shape", "xs[1] is [3,2]"),
        ("GATHER", [M, [-1]], {}, "indices_in_range", "is -1"),
    ],
)
def test_refusal(type, tensors, named, rule, value):
    result = tensors[0] if not isinstance(tensors[0], np.ndarray) else M
    assert_invalid(Example(type, tensors, result, named), rule, value)


@pytest.mark.parametrize("index", [-1, 2])
def test_an_index_that_arrives_at_run_time_never_wraps(index):
    model, (x, axis, _) = with_inputs(Example("GATHER", [M, [0]], M[:1]).model())
    with pytest.raises(OpFailed, match=f"operation 0 GATHER: an index is {index}"):
        run(model, [x, axis, [index]])

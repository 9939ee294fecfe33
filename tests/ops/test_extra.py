"""The reference's results and rules for the operations of nncli's own extension."""

import math
import re

import numpy as np
import pytest

import nncli
from nncli.errors import NnapiError
from nncli.graph import Builder
from nncli.model import TENSOR_INT64 as I64
from nncli.model import constant, tensor
from nncli.ops import extra
from nncli.ops.arguments import B8, F16, F32, I32, Q8, Q8_SIGNED
from tests.ops.spoiling import breaking

TYPES = {"float32": F32, "float16": F16, "int32": I32, "int64": I64, "bool": B8, "int8": Q8_SIGNED}
LOWEST, LARGE = -(2**63), 2**62 + 1  # float64 cannot hold the second
f32, i32, i64 = np.float32, np.int32, np.int64


def compiled(name, *arrays, output=None, **named):
    b = Builder()
    xs = [
        b.input(f"x{n}", TYPES[x.dtype.name], x.shape, float(x.dtype == np.int8))
        for n, x in enumerate(arrays)
    ]
    code = extra.WIDENED.get(name) or getattr(extra, name)
    return nncli.compile(b.model(b.add(code, *xs, output=output, **named)), ["nnapi-reference"])


def run(name, *arrays, **named):
    (result,) = compiled(name, *arrays, **named).run(arrays).values()
    return result


def assert_gives(expected, name, *arrays, **named):
    np.testing.assert_array_equal(run(name, *arrays, **named), expected, strict=True)


def numbered(*dims, dtype=i64):
    return (np.arange(math.prod(dims)).reshape(dims) % 7 - 2).astype(dtype)


@pytest.mark.parametrize(
    ("name", "arrays", "expected"),
    [
        ("SHAPE", [numbered(2, 1, 3)], i32([2, 1, 3])),
        ("COS", [f32([0, math.pi])], f32([1, -1])),
        ("ROUND", [f32([0.5, 1.5, -2.5, 2.6, 2**23 + 1])], f32([0, 2, -2, 3, 2**23 + 1])),
        ("SIGN", [f32([-3, 0, 1e-40, np.nan])], f32([-1, 0, 1, np.nan])),
        ("SIGN", [i64([LOWEST, 0, 2**32])], i64([-1, 0, 1])),
        ("ATAN2", [f32([1, 0, -1]), f32([0, -1, 1])], f32([0.5, 1, -0.25]) * f32(math.pi)),
        ("FLOOR_MOD", [f32([[5.5], [-5.5]]), f32([2, -2])], f32([[1.5, -0.5], [0.5, -1.5]])),
        ("FLOOR_MOD", [i64([-7, 7, 7, LOWEST]), i64([2, -2, 0, -1])], i64([1, -1, 0, 0])),
        ("DIV", [i64([-7, LARGE, 7, LOWEST]), i64([2, 1, 0, -1])], i64([-4, LARGE, 0, LOWEST])),
        ("ADD", [i64([LARGE]), i64([1, -LARGE])], i64([LARGE + 1, 0])),
        ("SUB", [i64([LARGE]), i64([2])], i64([LARGE - 2])),
        ("MUL", [i64([2**31 + 1]), i64([2**31 + 1])], i64([(2**31 + 1) ** 2])),
        ("ABS", [i64([-LARGE])], i64([LARGE])),
        ("NEG", [i64([LARGE])], i64([-LARGE])),
        ("MAXIMUM", [i64([LARGE]), i64([LARGE - 1, LARGE + 1])], i64([LARGE, LARGE + 1])),
        ("EQUAL", [i64([LARGE]), i64([LARGE - 1, LARGE])], np.array([False, True])),
        ("LESS", [i64([LARGE]), i64([LARGE, LARGE + 1])], np.array([False, True])),
        ("NONZERO", [np.array([[False, True], [True, True]])], i32([[0, 1], [1, 0], [1, 1]])),
        ("NONZERO", [np.zeros((2, 3), bool)], np.empty((0, 2), i32)),
    ],
)
def test_results(name, arrays, expected):
    assert_gives(expected, name, *arrays)


def test_ranges_and_broadcasts():
    assert_gives(i32([0, 1, 2]), "RANGE", length=[3])
    assert_gives(i64([[4, 4, 4], [5, 5, 5]]), "BROADCAST", i64([[4], [5]]), dims=[1, 3])
    assert_gives(i64([[4, 5]]), "BROADCAST", i64([4, 5]), dims=[1, 1])


@pytest.mark.parametrize(
    ("x", "type", "expected"),
    [
        (f32([0, -0.0, 0.25, np.nan]), B8, np.array([False, False, True, True])),
        (i32([0, 256]), B8, np.array([False, True])),
        (np.array([True, False]), F16, np.float16([1, 0])),
        (f32([-200, -1.9, 1.9, 200, np.nan]), Q8_SIGNED, np.int8([-128, -1, 1, 127, 0])),
        (np.int8([-5, 5]), Q8, np.uint8([0, 5])),
    ],
)
def test_casts(x, type, expected):
    assert_gives(expected, "CAST", x, output=tensor(type, scale=float(type.is_quantized)))


@pytest.mark.parametrize("dtype", [f32, i32, i64])
def test_sums_and_extremes_keep_their_type(dtype):
    x = numbered(2, 1, 3, 2, 2, dtype=dtype) * (1 if dtype is f32 else np.iinfo(dtype).max // 5)
    assert_gives(np.cumsum(x, -3, dtype), "CUMSUM", x, axis=-3)
    for name, function in {"SUM": np.add, "PROD": np.multiply, "MAX": np.maximum}.items():
        expected = function.reduce(x, (0, 2), dtype)
        assert_gives(expected, f"REDUCE_{name}", x, axes=[0, 2], keep_dims=False)


@pytest.mark.parametrize("dtype", [f32, i32, i64, bool])
def test_movement_of_six_axes(dtype):
    x, widths = numbered(2, 1, 3, 2, 1, 2, dtype=dtype), [[1, 0], [0, 1], *[[0, 0]] * 3, [1, 1]]
    assert_gives(np.pad(x, widths), "PAD", x, paddings=widths)
    assert_gives(np.pad(x, widths, constant_values=1), "PAD_V2", x, paddings=widths, value=1)
    assert_gives(np.pad(x, widths, "symmetric"), "MIRROR_PAD", x, paddings=widths, mode="SYMMETRIC")
    assert_gives(x[:, :, ::-1], "REVERSE", x, axes=[2])
    assert_gives(x[:, 0], "SQUEEZE", x, axes=[1])
    assert_gives(np.stack([x, x], 5), "PACK", x, x, axis=5)
    bounds = {"begin": [0] * 5 + [-1], "end": [9] * 5 + [-9], "strides": [1, 1, 2, 1, 1, -1]}
    masks = {"begin_mask": 0, "end_mask": 0, "shrink_mask": 0}
    assert_gives(x[:, :, ::2, :, :, ::-1], "STRIDED_SLICE", x, **bounds, **masks)


@pytest.mark.parametrize(
    ("combination", "expected"),
    {"REPLACE": 4, "ADD": 12, "MUL": 60, "MAXIMUM": 5, "MINIMUM": 3}.items(),
)
def test_updates_to_one_position_apply_in_order(combination, expected):
    arrays = i64([[1], [3]]), i32([[1], [-1]]), i64([[5], [4]])
    assert_gives(i64([[1], [expected]]), "SCATTER_ND", *arrays, combination=combination, wraps=True)


def test_a_position_outside_fails_the_run():
    with pytest.raises(NnapiError, match=re.escape("position [-1] is outside [2]")):
        run("SCATTER_ND", f32([1, 2]), i32([[-1]]), f32([3]))


def test_a_product_broadcasts_its_batch():
    a, b = numbered(2, 1, 1, 3, 4, dtype=f32), numbered(5, 2, 4, dtype=f32)
    assert_gives(a @ b.swapaxes(1, 2), "BATCH_MATMUL", a, b, transpose_a=False, transpose_b=True)


def test_resizing_to_a_size():
    x = f32([0, 4]).reshape(1, 1, 2, 1)
    for name, row in {"BILINEAR": [0, 2, 4, 4], "NEAREST_NEIGHBOR": [0, 0, 4, 4]}.items():
        assert_gives(f32([row, row]).reshape(1, 2, 4, 1), f"RESIZE_{name}", x, size=[2, 4])


def test_random_numbers_are_uniform_new_in_each_run_and_set_by_the_seed():
    def two_runs(seed):
        model = compiled("RANDOM_UNIFORM", dims=[100, 200], seed=seed)
        return [next(iter(model.run([]).values())).ravel() for _ in range(2)]

    first, second = two_runs(1)
    np.testing.assert_equal(two_runs(1), [first, second])
    assert 0 < first.min() < first.max() < 1
    assert np.abs(np.sort(first) - np.linspace(0, 1, first.size)).max() < 0.015
    for other in (second, two_runs(-1)[0], np.roll(first, 1)):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.03


BYTE = np.int8([1])


@pytest.mark.parametrize(
    ("rule", "name", "arrays", "named"),
    [
        ("shape", "RANGE", [], {"length": [2, 3]}),
        ("broadcast", "BROADCAST", [f32([1, 2])], {"dims": [3]}),
        ("axis_in_range", "CUMSUM", [f32([1, 2])], {"axis": 1}),
        ("axis_in_range", "FAKE_QUANTIZE", [f32([1, 2])], {"axis": 1, "rounding": "ONNX"}),
        ("one_update_each", "SCATTER_ND", [f32([1]), i32([[0]]), f32([1, 2])], {}),
        ("position_fits", "SCATTER_ND", [f32([1]), i32([[0, 0]]), f32([1])], {}),
        ("combines_numbers", "SCATTER_ND", [BYTE, i32([[0]]), BYTE], {"combination": "ADD"}),
        ("integers_have_no_activation", "ADD", [i64([1]), i64([1])], {"activation": "RELU"}),
        ("shape", "RESIZE_BILINEAR", [f32([[[[1]]]])], {"size": [2]}),
    ],
)
def test_rules(rule, name, arrays, named):
    with breaking(rule):
        compiled(name, *arrays, **named)


def test_scattered_bytes_keep_their_quantization():
    b = Builder()
    x, updates = b.input("x", Q8, [2], 0.5), constant([1], Q8, scale=0.25)
    with breaking("same_quantization", "0.25"):
        b.add(extra.SCATTER_ND, x, i32([[0]]), updates)

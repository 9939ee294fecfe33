"""`quantize` keeps a model's open extents, and its arithmetic on them."""

from itertools import product

import numpy as np
import pytest

import nncli
from nncli.graph import Builder
from nncli.model import tensor
from nncli.ops import extra
from nncli.ops.arguments import F32, I32
from tests.rewrite.harness import run, types


def upsampler(end=None):
    """A convolution, a resize to twice any size, and a reshape to [batch, pixels, channels]."""
    b, rng = Builder(), np.random.default_rng(1)

    def image(depth):
        return tensor(F32, (None, None, None, depth))

    def convolved(x, depth):
        taps = rng.normal(0, 0.1, (16, 3, 3, depth))
        return b.add("CONV_2D", x, taps, np.zeros(16), padding="SAME", output=image(16))

    x = convolved(b.input("x", F32, image(3).shape), 3)
    extents = b.add(extra.SHAPE, x)
    size = b.add("MUL", b.add("SLICE", extents, begin=[1], size=[2]), [2])
    x = b.add(extra.WIDENED["RESIZE_NEAREST_NEIGHBOR"], x, size=size, output=image(16))
    batch = b.add("SLICE", extents, begin=[0], size=[1])
    dims = b.add(extra.WIDENED["CONCATENATION"], batch, b.constant([-1, 16], I32), axis=0)
    rows = tensor(F32, (None, None, 16))
    x = b.add("RESHAPE", convolved(x, 16), new_shape=dims, output=rows)
    return b.model(b.add(end, x, output=rows) if end else x)


def images(*sizes):
    rng = np.random.default_rng(len(sizes))
    return [[rng.normal(size=(*size, 3)).astype(np.float32)] for size in sizes]


def assert_close_at_other_sizes(model, small):
    for inputs in images((2, 7, 3), (1, 1, 1)):
        (wanted,), (actual,) = run(model, inputs), run(small, inputs)
        np.testing.assert_allclose(actual, wanted, atol=0.2)


def test_all_between_the_edges_is_in_8_bits():
    model, samples = upsampler(), images((1, 5, 6), (1, 8, 4), (2, 6, 6))
    small = nncli.quantize(model, samples, float_io=True, all_integers=True).model
    assert types(small) == ["QUANTIZE", *types(model), "DEQUANTIZE"]
    assert_close_at_other_sizes(model, small)


@pytest.mark.parametrize(
    ("type", "end"),
    [
        *product(["weights-int8", "dynamic-int8", "float16"], [extra.COS, extra.ERF]),
        ("int8", extra.ERF),
        ("uint8", extra.COS),
        pytest.param("int8", extra.COS, marks=pytest.mark.slow),
        pytest.param("uint8", extra.ERF, marks=pytest.mark.slow),
    ],
)
def test_each_type_keeps_the_extents_open(type, end):
    model, samples = upsampler(end), images((1, 5, 6), (1, 8, 4), (2, 6, 6))
    options = {"float_io": True} if type in ("int8", "uint8") else {}
    assert_close_at_other_sizes(model, nncli.quantize(model, samples, type=type, **options).model)


@pytest.mark.parametrize("function", [extra.COS, extra.ROUND, extra.SIGN])
def test_a_function_that_nnapi_lacks_becomes_standard_steps_that_are_all_in_float(function):
    b, rng = Builder(), np.random.default_rng(0)
    x = b.add("FULLY_CONNECTED", b.input("x", F32, (4, 8)), rng.normal(size=(8, 8)), np.zeros(8))
    samples = [[rng.normal(size=(4, 8)).astype(np.float32)] for _ in range(8)]
    small = nncli.quantize(b.model(b.add(function, x)), samples, min_sqnr=5, float_io=True).model
    assert not small.used_extensions()
    assert types(small).count("QUANTIZE") == types(small).count("DEQUANTIZE") == 1

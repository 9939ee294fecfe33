"""The elementwise operations of nncli's own extension, and SIN, over all that their types hold."""

from itertools import permutations

import numpy as np
import pytest

import nncli
from nncli.devices.jit.driver import JitDriver
from nncli.model import TENSOR_INT64 as I64
from nncli.ops import extra
from tests.compiler.harness import BOOL, F32, I32, S8, U8, Net, check, on_each_target

EDGES = np.float32([0, 0.5, 1, 1.5, 2.5, np.pi, 2**23 - 0.5, 1e-45, 1e-38, 3.4e38, np.inf, np.nan])


def any_floats(count):
    """Of every size and sign."""
    bits = np.random.default_rng(count).integers(0, 2**32, count, np.uint32)
    return np.concatenate([EDGES, -EDGES, np.nan_to_num(bits.view(np.float32))])


def result_of(code, target, *arrays):
    net = Net()
    model = net.model(net.add(code, *(net.feed(x.shape, value=x) for x in arrays)))
    (result,) = nncli.compile(model, [JitDriver(target)]).run(net.values).values()
    return result


@on_each_target
@pytest.mark.parametrize(("code", "function"), [("SIN", np.sin), (extra.COS, np.cos)])
def test_waves_are_accurate_for_angles_of_any_size(target, code, function):
    x = np.concatenate([any_floats(200_000), np.float32(np.arange(50_000) * np.pi / 2)])
    with np.errstate(invalid="ignore"):
        expected = function(x.astype(np.float64))
    np.testing.assert_allclose(result_of(code, target, x), expected, rtol=7e-8, atol=1e-12)


@on_each_target
def test_rounding_signs_remainders_and_angles_of_any_floats(target):
    x = any_floats(300)
    for code, function, arrays, rtol in [
        (extra.ROUND, np.rint, [x], 0),
        (extra.SIGN, np.sign, [x], 0),
        (extra.FLOOR_MOD, np.remainder, [x[:, None], x], 0),
        (extra.ATAN2, np.arctan2, [x[:, None], x], 4e-7),
    ]:
        with np.errstate(all="ignore"):
            expected = function(*arrays)
        actual, is_number = result_of(code, target, *arrays), ~np.isnan(expected)
        np.testing.assert_allclose(actual, expected, rtol, atol=2e-45 * bool(rtol))
        np.testing.assert_equal(np.signbit(actual[is_number]), np.signbit(expected[is_number]))


@on_each_target
@pytest.mark.parametrize(("type", "dtype"), [(I32, np.int32), (I64, np.int64)])
def test_integer_arithmetic_is_exact_for_all_values(target, type, dtype):
    net, info = Net(), np.iinfo(dtype)
    drawn = net.rng.integers(info.min, info.max, 60, dtype) >> net.rng.integers(0, info.bits, 60)
    x = np.array([0, 1, -1, 2, -2, info.min, info.min + 1, info.max, *drawn], dtype)
    a, b = net.input("a", type, (x.size, 1)), net.input("b", type, x.shape)
    names = [
        "ADD",
        "SUB",
        "MUL",
        "DIV",
        "MAXIMUM",
        "MINIMUM",
        "EQUAL",
        "NOT_EQUAL",
        "LESS",
        "GREATER_EQUAL",
    ]
    ys = [net.add(code, a, b) for code in (*map(extra.WIDENED.get, names), extra.FLOOR_MOD)]
    ys += [net.add(code, b) for code in (extra.WIDENED["ABS"], extra.WIDENED["NEG"], extra.SIGN)]
    check(net.model(*ys), [x[:, None], x], target)


@on_each_target
def test_casts_between_all_types(target):
    net = Net()
    values = {
        F32: np.concatenate([any_floats(20), np.arange(-300, 300, 7.3)]),
        I32: np.arange(-300, 300),
        BOOL: np.arange(37) % 3 == 0,
        U8: np.arange(256),
        S8: np.arange(-128, 128),
    }
    xs = {type: net.feed(x.shape, type, value=x) for type, x in values.items()}
    cast, pairs = extra.WIDENED["CAST"], permutations(values, 2)
    net.check(target, *(net.add(cast, xs[a], output=net.result(1.0, b)) for a, b in pairs))

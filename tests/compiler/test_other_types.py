"""Float16, int64, and the operations of nncli's own extension."""

import re

import numpy as np
import pytest

import nncli
from nncli.devices.jit.driver import JitDriver
from nncli.errors import NnapiError
from nncli.model import TENSOR_INT64, OperandType, constant, tensor
from nncli.ops import extra
from tests.compiler.harness import BOOL, F32, I32, S8, Net, on_each_target
from tests.compiler.isas import TARGETS

F16 = OperandType.TENSOR_FLOAT16
EVERY_HALF = np.arange(2**16, dtype=np.uint16).view(np.float16)


@pytest.mark.parametrize("isa", ["portable", "avx2"])
def test_conversions_of_every_float16_and_of_the_ties_between_them(isa):
    finite = np.sort(EVERY_HALF[np.isfinite(EVERY_HALF)].astype(np.float32))
    ties = np.append((finite[1:] + finite[:-1]) / 2, np.float32([65520, 1e30, -np.inf, np.nan]))
    near = np.concatenate(
        [ties, *(np.nextafter(ties, np.float32(end)) for end in (-np.inf, np.inf))]
    )
    net = Net()
    widened = net.add("CAST", net.feed(EVERY_HALF.shape, F16, value=EVERY_HALF), output=tensor(F32))
    narrowed = net.add("CAST", net.feed(near.shape, value=near), output=tensor(F16))
    model = net.model(widened, narrowed)

    outputs = nncli.compile(model, [JitDriver(TARGETS[isa])]).run(net.values).values()
    with np.errstate(all="ignore"):
        expected = EVERY_HALF.astype(np.float32), near.astype(np.float16)
    for actual, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


@on_each_target
def test_float16_rounds_after_each_operation_even_when_they_are_fused(target):
    net = Net(F16)
    x = net.feed((3, 21), value=net.random(F32, (3, 21)))
    large = constant(np.float16([1000]))
    y = net.add("SUB", net.add("ADD", x, large), large)
    padded = net.add("PAD", net.add("TRANSPOSE", y, perm=[1, 0]), paddings=[[1, 0], [0, 2]])
    weights = constant(np.ones((4, 5), np.float16)), constant(np.float16([0, 1, 2, 3]))
    net.check(target, y, net.add("FULLY_CONNECTED", padded, *weights))


@on_each_target
def test_erf_and_gelu(target):
    net = Net()
    x = net.feed((1001,), value=np.linspace(-7, 7, 1001))
    net.check(target, net.add(extra.ERF, x), net.add(extra.GELU, x))


@on_each_target
def test_int64(target):
    net = Net()
    net.values = [np.array([[0, -1, 2**31, -(2**31) - 5, 2**40 + 7]])]
    x = net.add(extra.WIDENED["TRANSPOSE"], net.input("x", TENSOR_INT64, (1, 5)), perm=[1, 0])
    narrowed = [
        net.add(extra.CAST_INT64, x, saturates=saturates, output=tensor(I32))
        for saturates in (False, True)
    ]
    real = net.add(extra.CAST_INT64, x, output=tensor(F32))
    net.check(target, *narrowed, net.add(extra.CAST_INT64, real, output=tensor(TENSOR_INT64)))


@on_each_target
def test_select_broadcasts(target):
    net = Net()
    y = net.add(extra.SELECT_V2, net.feed((3, 1), BOOL), net.feed((2, 1, 19)), net.feed((1,)))
    net.check(target, y)


def gathered(positions, wraps):
    net = Net(S8)
    x, indices = net.feed((4, 3, 21)), net.feed(np.shape(positions), I32, value=positions)
    return net, net.add(extra.GATHER_ND, x, indices, wraps=wraps)


@on_each_target
@pytest.mark.parametrize(
    "positions", [[[3], [-4]], [[[1, -1]], [[0, 2]]], [[3, 2, 20], [-1, 0, -21]]]
)
def test_gather_nd(target, positions):
    net, y = gathered(positions, wraps=True)
    net.check(target, y)


@pytest.mark.parametrize("position, wraps", [([0, 3], True), ([-5, 0], True), ([-1, 0], False)])
def test_gather_nd_fails_out_of_range(position, wraps):
    net, y = gathered([[0, 0], position], wraps)
    with pytest.raises(NnapiError, match=re.escape(str(position))):
        nncli.compile(net.model(y), ["cpu-jit"]).run(net.values)


@on_each_target
@pytest.mark.parametrize("shape", [(1, 31), (5, 31)])
def test_a_float64_mean_rounds_to_float16_without_a_library(target, shape):
    net = Net(F16)
    x = net.feed(shape, value=net.random(F32, shape))
    net.check(target, net.add("TANH", net.add("MEAN", x, axes=[-1])))


@on_each_target
def test_a_scattered_sum_rounds_to_float16(target):
    net = Net(F16)
    large, update = net.feed((2,), value=[2048, 2048]), net.feed((1,), value=[0.75])
    y = net.add(extra.SCATTER_ND, large, [[0]], update, combination="ADD")
    net.check(target, net.add("SUB", y, large))

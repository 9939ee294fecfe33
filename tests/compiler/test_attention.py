"""Attention, which runs a band of rows at a time where its scores are large."""

import numpy as np
import pytest

from nncli.compiler.ir.printer import program_text
from nncli.model import constant
from nncli.ops import extra
from tests.compiler.harness import F32, U8, Net, kinds, on_each_target


def attention(net, batch, rows, keys, mask=None):
    """Returns the result and the softmax."""
    q, k, v = (net.feed((*batch, n, depth)) for n, depth in ((rows, 9), (keys, 9), (keys, 21)))
    scores = net.add("DIV", net.add("BATCH_MATMUL", q, k, transpose_b=True), [3.0])
    weights = net.add("SOFTMAX", net.add("ADD", scores, mask) if mask else scores, beta=1.0)
    return net.add("BATCH_MATMUL", weights, v), weights


@on_each_target
@pytest.mark.parametrize(
    "batch, rows, keys, mask_shape",
    [((), 50, 1501, (1501,)), ((2, 3), 131, 97, (2, 1, 131, 97)), ((5,), 48, 300, (48, 1))],
)
def test_masked_attention_is_one_layer(target, batch, rows, keys, mask_shape):
    net = Net()
    hidden = net.rng.random(mask_shape) < 0.3
    mask = net.feed(mask_shape, value=np.where(hidden, -40 if mask_shape[-1] == 1 else -1e9, 0))
    generated = net.check(target, attention(net, batch, rows, keys, mask)[0])
    assert [kind for kind in kinds(generated) if kind != "map"] == ["banded"]
    assert "    %" in program_text(generated.program)


def test_scores_that_are_needed_afterward_are_kept_whole():
    net = Net()
    assert "banded" not in kinds(net.check(None, *attention(net, (4,), 150, 150)))


def test_a_softmax_down_the_columns_is_not_cut_into_rows():
    net = Net()
    scores = net.add("BATCH_MATMUL", net.feed((4, 150, 5)), net.feed((4, 5, 150)))
    weights = net.add("SOFTMAX", scores, beta=1.0, axis=1)
    y = net.add("BATCH_MATMUL", weights, net.feed((4, 150, 5)))
    assert "banded" not in kinds(net.check(None, y))


@on_each_target
def test_the_result_may_be_quantized_for_a_product_that_stores_it_its_own_way(target):
    net = Net(U8)
    q, k = net.feed((300, 1), F32, value=np.zeros((300, 1))), net.feed((1, 256), F32)
    v = net.feed((256, 8), F32, value=net.rng.integers(-9, 9, (256, 8)))  # so all sums are exact
    weights = net.add("SOFTMAX", net.add("BATCH_MATMUL", q, k), beta=1.0)
    y = net.add("BATCH_MATMUL", weights, v)
    y = net.add("QUANTIZE", y, output=net.result(0.01))
    assert "banded" in kinds(net.check(target, net.weighted("FULLY_CONNECTED", y, (5, 8))))


@on_each_target
def test_softmax_and_gelu_at_the_ends_of_the_range(target):
    net = Net()
    rows = [[0, -87, -89, -1e30], [np.nan, 1, 2, 3], [1, 2, np.inf, 3], [-np.inf, 5, -5.7, 1e6]]
    x = net.feed((4, 4), value=rows)
    ramp = net.add("MUL", net.feed((999,), value=np.linspace(-7, 7, 999)), constant([1.0], F32))
    net.check(target, net.add("SOFTMAX", x, beta=1.0), *(net.add(extra.GELU, v) for v in (x, ramp)))

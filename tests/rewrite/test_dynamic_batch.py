"""What the quantizer does to a model before it calibrates must keep a dynamic batch."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import nncli
from nncli.model import Lifetime, tensor
from nncli.ops.arguments import F32, Q8
from nncli.rewrite.editing import with_main
from nncli.rewrite.folding import fold
from nncli.rewrite.quantizing.modes import dynamic_int8, weights_float16, weights_int8
from nncli.rewrite.quantizing.preparing import prepare
from nncli.rewrite.quantizing.scheme import Scheme
from nncli.rewrite.resizing import opened
from nncli.rewrite.rules import averages, linear
from nncli.rewrite.search import apply
from tests.rewrite.harness import run, types
from tests.rewrite.weighted_models import KERNELS
from tests.tflite_files import litert_outputs


def values(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def dense(b, x, units, depth):
    return b.add("FULLY_CONNECTED", x, values(units, depth) / depth**0.5, values(units))


def convolved(b, x):
    return b.add("CONV_2D", x, values(40, 3, 3, 3) / 5, values(40), padding="SAME")


def pooled(b, x):
    return b.add("AVERAGE_POOL_2D", convolved(b, x), padding="VALID", filter_h=4, filter_w=4)


def attention(b, x):
    keys = b.add("RESHAPE", dense(b, x, 40, 40), new_shape=[-1, 5, 40])
    return b.add("BATCH_MATMUL", x, keys, transpose_b=True)


IMAGE = (4, 4, 3)
# The shape of one sample, and the network.
NETWORKS = {
    "dense": ((40,), lambda b, x: dense(b, dense(b, x, 30, 40), 3, 30)),
    "flattened": (
        IMAGE,
        lambda b, x: dense(b, b.add("RESHAPE", convolved(b, x), new_shape=[-1, 640]), 3, 640),
    ),
    "pool": (IMAGE, lambda b, x: dense(b, pooled(b, x), 3, 40)),
    "mean": (IMAGE, lambda b, x: dense(b, b.add("MEAN", convolved(b, x), axes=[1, 2]), 3, 40)),
    "mean of a sequence": ((5, 40), lambda b, x: b.add("MEAN", x, axes=[1])),
    "mean of channels": (IMAGE, lambda b, x: b.add("MEAN", x, axes=[3], keep_dims=1)),
    "mean of axes apart": (IMAGE, lambda b, x: b.add("MEAN", x, axes=[1, 3])),
    "mean of the batch": ((5, 40), lambda b, x: b.add("MEAN", x, axes=[0, 1])),
    "product": ((40,), lambda b, x: b.add("BATCH_MATMUL", x, values(40, 30))),
    "attention": ((5, 40), attention),
    "batch moved": ((1, 6), lambda b, x: b.add("RESHAPE", b.add("TANH", x), new_shape=[1, -1, 6])),
    "first of the batch": (
        (6,),
        lambda b, x: b.add("SLICE", b.add("TANH", x), begin=[0, 0], size=[1, 6]),
    ),
}
# A TFLite file gives its batch a default size, and an ONNX file leaves it unknown.
BATCHES = pytest.mark.parametrize("batch", [1, None])


def network(name, batch):
    b, (sample, build) = nncli.Builder(), NETWORKS[name]
    x = replace(tensor(F32, (1, *sample), name="x"), lifetime=Lifetime.SUBGRAPH_INPUT)
    model = b.model(build(b, b.operand(replace(x, dynamic_axes=(0,)))))
    return model if batch else opened(model)


def assert_runs_three_samples(model, name, folder, tolerance=1e-5):
    with warnings.catch_warnings(action="error"):
        nncli.save(model, path := folder / "model.tflite")
    x = values(3, *NETWORKS[name][0])
    (actual,) = litert_outputs(path.read_bytes(), [x], KERNELS[0])
    (expected,) = run(network(name, None), [x])
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=tolerance)


@BATCHES
@pytest.mark.parametrize("scheme", [Scheme(), Scheme(Q8, per_channel=False)], ids=["int8", "uint8"])
@pytest.mark.parametrize("name", NETWORKS)
def test_preparing_keeps_it(name, scheme, batch, tmp_path):
    assert_runs_three_samples(prepare(network(name, batch), scheme), name, tmp_path)


@BATCHES
@pytest.mark.parametrize(
    ("name", "rule", "gone"),
    [
        ("dense", linear.dense_as_convolution, "FULLY_CONNECTED"),
        ("product", linear.matmul_as_dense, "BATCH_MATMUL"),
        ("pool", averages.average_as_depthwise, "AVERAGE_POOL_2D"),
        ("mean", averages.mean_as_pool, "MEAN"),
        ("mean of a sequence", averages.mean_as_pool, "MEAN"),
        ("mean of axes apart", averages.mean_as_pool, "MEAN"),
    ],
)
def test_the_rules_still_apply(name, rule, gone, batch, tmp_path):
    model = apply(network(name, batch), rule)
    assert gone not in types(model)
    assert_runs_three_samples(model, name, tmp_path)


@BATCHES
def test_reshapes_between_dense_layers_cancel(batch):
    model = apply(network("dense", batch), linear.dense_as_convolution)
    folded = with_main(model, fold(model.main, []))
    assert types(folded) == ["RESHAPE", "CONV_2D", "CONV_2D", "RESHAPE"]


@BATCHES
@pytest.mark.parametrize("mode", [weights_int8, weights_float16, dynamic_int8])
@pytest.mark.parametrize("name", ["flattened", "attention"])
def test_the_modes_without_calibration_keep_it(name, mode, batch, tmp_path):
    tolerance = 0.5 if name == "attention" else 0.1  # of values up to 15 and 3
    assert_runs_three_samples(mode(network(name, batch)), name, tmp_path, tolerance)

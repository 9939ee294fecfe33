"""Whole models: the search, folding, new forms of tensors, and the model's edges."""

import numpy as np
import pytest

from nncli.devices.discovery import open_device
from nncli.errors import BadData
from nncli.graph import Builder, validate
from nncli.model import TENSOR_INT64, ChannelQuantization, constant, tensor
from nncli.ops.arguments import F32, Q8, Q8_CHANNEL, Q8_SIGNED
from nncli.ops.extra import CAST_INT64
from nncli.rewrite.edges import Normalization, cut, edge_changes, with_pixel_input
from nncli.rewrite.rule import Fidelity
from nncli.tensors import random_inputs
from nncli.workflows.adapting import adapt_for
from tests import ROOT
from tests.graphs import chain, loop
from tests.rewrite.harness import assert_same, random_graph, run, stored_as, types

RNG = np.random.default_rng(0)


def adapted(model, drivers=(), level=None):
    """Adapts it wholly and exactly."""
    result = adapt_for(model, drivers, level)
    assert not result.left and result.fidelity is not Fidelity.APPROXIMATE
    assert_same(model, result.model, random_inputs(model.main), result.fidelity)
    return result.model


def convolution(b, x, taps, **parameters):
    like, depth = x.operand, x.operand.shape[1 if parameters.get("nchw") else 3]
    if not like.quantized:
        filter = RNG.normal(size=(2, taps, taps, depth))
        return b.add("CONV_2D", x, filter, [0.5, -1], padding="SAME", **parameters)
    filter = b.constant(RNG.integers(0, 100, (2, taps, taps, depth)), like.type, scale=0.5)
    bias = b.constant([500, -900], scale=like.scale / 2)
    y = tensor(like.type, None, like.scale * 60 * taps, 100)
    return b.add("CONV_2D", x, filter, bias, padding="SAME", output=y, **parameters)


@pytest.mark.parametrize("type", [F32, Q8_SIGNED])
@pytest.mark.parametrize(
    "build",
    [
        lambda b, x: convolution(b, x, 7, stride_h=4, stride_w=4),
        lambda b, x: convolution(b, x, 5, stride_h=3, stride_w=1),
        lambda b, x: convolution(b, x, 3, dilation_h=2, dilation_w=4),
        lambda b, x: b.add("MAX_POOL_2D", x, padding="SAME", filter_h=9, filter_w=5, stride_h=4),
    ],
)
def test_a_window_comes_within_a_profiles_limits(tmp_path, type, build):
    limits = "feature_level = 3\n[limits]\nmax_kernel = 3\nmax_stride = 2\nmax_dilation = 1"
    (tmp_path / "npu.toml").write_text(limits)
    b = Builder()
    x = b.input("x", type, (1, 13, 11, 2), *((0.25, -3) if type.is_quantized else ()))
    adapted(b.model(build(b, x)), [open_device(tmp_path / "npu.toml")])


def test_an_nchw_network_keeps_only_the_transposes_at_its_ends():
    b = Builder()
    first = convolution(b, b.input("x", F32, (1, 3, 5, 4)), 3, nchw=True)
    second = convolution(b, b.add("TANH", b.add("MUL", first, [[[2.0]], [[3]]])), 1, nchw=True)
    joined = b.add("CONCATENATION", b.add("ADD", first, second), first, axis=1)
    model = adapted(b.model(convolution(b, joined, 1, nchw=True)), level=2)
    assert types(model).count("TRANSPOSE") == 2


def test_folding():
    b = Builder()
    x = b.input("x", Q8, (2, 3), 0.5, 7)
    again = b.add("QUANTIZE", b.add("DEQUANTIZE", x), output=tensor(Q8, None, 0.5, 7))
    back = b.add("TRANSPOSE", b.add("TRANSPOSE", again, perm=[1, 0]))
    y = b.add("ADD", b.add("DEQUANTIZE", back), b.add("EXP", b.constant([1.0, 2, 3])))
    assert types(adapted(b.model(y), level=8)) == ["DEQUANTIZE", "ADD"]


def test_a_model_that_only_copies_keeps_one_operation():
    b = Builder()
    there = b.add("TRANSPOSE", b.input("x", F32, (2, 3)), perm=[1, 0])
    assert len(types(adapted(b.model(b.add("TRANSPOSE", there, perm=[1, 0])), level=2))) == 1


def test_operations_inside_a_loop_are_rewritten():
    model = loop(lambda b, x: b.add("REVERSE", x, axes=[1]), [[1, 2, 3]])
    assert validate(adapted(model, level=4)).feature_level == 4


def test_what_cannot_be_rewritten_stays_with_its_reason():
    b = Builder()
    model = b.model(b.add("SIN", b.input("x", F32, (2,)), name="wave"))
    result = adapt_for(model, feature_level=2, approximate=True)
    assert types(result.model) == ["SIN"] and not result.changes
    assert "wave" in result.left[0].place and "needs feature level 3" in result.left[0].message


@pytest.mark.parametrize("count", [4, pytest.param(400, marks=pytest.mark.slow)])
def test_random_graphs_keep_their_results(count):
    changed = 0
    for seed in range(count):
        model, inputs = random_graph(seed)
        result = adapt_for(model, feature_level=1 + seed % 4)
        changed += bool(result.changes)
        assert_same(model, result.model, inputs, result.fidelity)
    assert changed >= count // 4


def test_cutting_at_both_ends():
    model = chain("ADD", "MUL", "SUB", "DIV")
    part = cut(model, ["t0"], ["t2"])
    assert (list(part.inputs), types(part), list(part.outputs)) == (["t0"], ["MUL", "SUB"], ["t2"])
    assert run(part, [np.array([3, 4], np.float32)])[0].tolist() == [4, 6]
    assert {change.name for change in edge_changes(model, part)} == {"x", "t0", "y", "t2"}


@pytest.mark.parametrize(
    ("starts", "ends", "message"),
    [([], ["t9"], "no tensor"), (["t0"], ["t0"], "both"), (["t1"], ["t0"], "no output depends")],
)
def test_a_cut_that_makes_no_sense(starts, ends, message):
    with pytest.raises(BadData, match=message):
        cut(chain("ADD", "MUL", "SUB"), starts, ends)


@pytest.mark.parametrize("type", [F32, Q8_SIGNED])
@pytest.mark.parametrize("nchw", [False, True])
def test_an_image_model_takes_pixels(type, nchw):
    b, mean, std = Builder(), [120, 100.5, 90], [60, 50, 70]
    shape = (1, 3, 5, 6) if nchw else (1, 5, 6, 3)
    x = b.input("x", type, shape, *((0.02, 0) if type.is_quantized else ()))
    model = b.model(convolution(b, x, 3, nchw=nchw))
    new = with_pixel_input(model, "x", Normalization(mean, std)).model
    assert ("DIV" in types(new)) == type.is_quantized  # float weights take over the division

    pixels = RNG.integers(0, 256, (1, 5, 6, 3), np.uint8)
    real = ((pixels - np.array(mean)) / std).transpose((0, 3, 1, 2) if nchw else range(4))
    given = (
        np.sign(real) * np.floor(abs(real) / 0.02 + 0.5).clip(0, 127) if x.operand.scale else real
    )
    expected = run(model, [given.astype(type.dtype)])
    np.testing.assert_allclose(
        run(new, [pixels])[0], expected[0], atol=1 if x.operand.scale else 1e-4
    )


def test_int8_of_rank_5_that_rounds_otherwise_is_left_or_made_exact():
    b = Builder()
    x, z = (b.input(name, Q8_SIGNED, (1, 2, 1, 2, 64), 0.5) for name in "xz")
    model = b.model(b.add("MAXIMUM", x, z, output=tensor(Q8_SIGNED, None, 1.0)))
    result = adapt_for(model, feature_level=3)
    assert_same(model, result.model, random_inputs(model.main))


def for_the_dsp(model, approximate=True):
    dsp = open_device(ROOT / "samples" / "profiles" / "toy-dsp.toml")
    return adapt_for(model, [dsp], approximate=approximate)


def test_an_approximate_rule_that_is_enough_alone_is_used_alone():
    b, channels = Builder(), ChannelQuantization(3, (0.5, 0.25))
    filter = constant(np.ones((1, 3, 3, 2)), Q8_CHANNEL, channels=channels)
    x, y = b.input("x", Q8, (1, 4, 4, 2), 1.0), tensor(Q8, None, 8.0)
    model = b.model(b.add("DEPTHWISE_CONV_2D", x, filter, [0, 0], padding="SAME", output=y))
    assert types(for_the_dsp(model).model) == ["DEPTHWISE_CONV_2D"]


@pytest.mark.parametrize("axes", [[1, 2], [0, 3]])
@pytest.mark.parametrize("type", [Q8, Q8_SIGNED])
def test_a_mean_that_rescales_comes_back_to_8_bits(type, axes):
    b = Builder()
    real = b.add("DEQUANTIZE", b.input("x", type, (2, 3, 3, 4), 0.5, 3), output=tensor(F32))
    y = b.add("QUANTIZE", b.add("MEAN", real, axes=axes), output=tensor(type, None, 0.4, 1))
    model = b.model(y)
    assert for_the_dsp(model, approximate=False).left
    result = for_the_dsp(model)
    assert not result.left and result.fidelity is Fidelity.APPROXIMATE
    (x,) = random_inputs(model.main, seed=0)
    (actual,) = run(result.model, [stored_as(x, result.model.inputs["x"])])
    wanted = stored_as(run(model, [x])[0], *result.model.outputs.values())
    assert np.abs(actual.astype(int) - wanted).max() <= 1


@pytest.mark.parametrize(
    ("operations", "growth"),
    [('"all"', 1.5), ('["CONCATENATION", "CONV_2D", "PAD", "RESHAPE", "STRIDED_SLICE"]', 24)],
)
def test_a_large_quantized_depthwise_kernel_keeps_its_weights_small(tmp_path, operations, growth):
    profile = f"feature_level = 3\n[operations]\nTENSOR_QUANT8_ASYMM = {operations}\n"
    (tmp_path / "npu.toml").write_text(profile + "[limits]\nmax_kernel = 3")
    b = Builder()
    filter = b.constant(RNG.integers(0, 9, (1, 5, 5, 80)), Q8, scale=0.5, zero_point=4)
    x, bias = b.input("x", Q8, (1, 6, 6, 80), 1.0, 128), b.constant(range(80), scale=0.5)
    y = b.add("DEPTHWISE_CONV_2D", x, filter, bias, padding="SAME", output=tensor(Q8, None, 9, 99))
    after = adapted(b.model(y), [open_device(tmp_path / "npu.toml")])
    weights = sum(len(o.data) for o in after.main.operands if o.type is Q8 and o.data)
    assert weights <= growth * 5 * 5 * 80


def test_an_int64_output_is_narrowed_for_a_device_that_has_no_cast(tmp_path):
    profile = 'feature_level = 3\n[operations]\nTENSOR_FLOAT32 = ["ARGMAX"]'
    (tmp_path / "npu.toml").write_text(profile)
    b = Builder()
    indexes = b.add("ARGMAX", b.input("x", F32, (2, 5)), axis=1)
    model = b.model(b.add(CAST_INT64, indexes, output=tensor(TENSOR_INT64, (2,))))
    result = adapt_for(model, [open_device(tmp_path / "npu.toml")])
    assert not result.left and types(result.model) == ["ARGMAX"]


@pytest.mark.parametrize(("type", "zero_point"), [(Q8, 128), (Q8_SIGNED, 0)])
def test_a_normalization_that_the_input_already_has_adds_no_floats(type, zero_point):
    b = Builder()
    model = b.model(b.add("RELU", b.input("x", type, (1, 16, 16, 1), 1 / 128, zero_point)))
    made = with_pixel_input(model, "x", Normalization([128], [128]))
    after = adapt_for(made.model, feature_level=1)
    assert not after.left and types(after.model) == ["RELU"]
    pixels = np.arange(256, dtype=np.uint8).reshape(1, 16, 16, 1)
    np.testing.assert_array_equal(run(after.model, [pixels])[0], pixels.clip(128))

"""What the quantizer makes of each kind of operation."""

import numpy as np
import pytest

import nncli
from nncli.checking.rewritten import RewriteComparison
from nncli.errors import BadData, NnapiError
from nncli.graph import Builder, validate
from nncli.model import constant, tensor
from nncli.ops import standard_operations
from nncli.ops.arguments import F32, I32, Q8, Q8_CHANNEL
from nncli.rewrite.forms import real_range
from nncli.rewrite.quantizing.caution import NORMALIZING
from nncli.rewrite.quantizing.quantizer import Quantizer
from nncli.rewrite.quantizing.ranges import Method, Seen, Statistics
from nncli.rewrite.quantizing.scheme import Scheme
from nncli.runtime import Compiler
from nncli.tensors import random_inputs
from tests.rewrite.harness import single_uses, types

RNG = np.random.default_rng(0)


def quantized(model, samples=None, **settings):
    samples = samples or [random_inputs(model.main, seed=seed) for seed in range(4)]
    return nncli.quantize(model, samples, **settings)


def sqnr(result):
    return min(output.sqnr for output in result.outputs.values())


def network():
    b = Builder()
    x = b.input("x", F32, (1, 6, 6, 3))
    a = b.add("CONV_2D", x, RNG.normal(size=(4, 3, 3, 3)), [1.0, 0, 2, 0], padding="SAME", name="a")
    pooled = b.add("MAX_POOL_2D", b.add("RELU", a), padding="SAME", filter_h=2, filter_w=2)
    joined = b.add("CONCATENATION", b.add("DIV", pooled, [3.0]), b.add("LOGISTIC", a), axis=3)
    mean = b.add("MEAN", joined, axes=[1, 2], name="mean")
    logits = b.add("FULLY_CONNECTED", mean, RNG.normal(size=(5, 8)) / 4, np.zeros(5), name="dense")
    return b.model(b.add("SOFTMAX", logits, name="y"))


@pytest.mark.parametrize("type", ["int8", "uint8"])
def test_a_network_has_no_float_left(type):
    result = quantized(network(), type=type)
    kinds = {operand.type for operand in result.model.main.operands}
    assert F32 not in kinds and not result.left and (Q8_CHANNEL in kinds) == (type == "int8")
    assert result.model.outputs["y"].scale == 1 / 256
    assert sqnr(result) > 30 and result.integer_share == 1


def test_kept_operations_and_edges_stay_in_float():
    result = quantized(network(), keep_float=["den*"], float_io=True)
    model = result.model
    assert {o.type for o in (*model.inputs.values(), *model.outputs.values())} == {F32}
    assert "FULLY_CONNECTED" in types(model) and "keep-float" in result.left[0].message


def test_moving_values_between_float_operations_stays_in_float():
    b = Builder()
    sine = b.add("SIN", b.add("ADD", b.input("x", F32, (2, 3)), [1.0]))
    result = quantized(b.model(b.add("EXP", b.add("TRANSPOSE", sine, perm=[1, 0]))))
    assert types(result.model) == ["ADD", "DEQUANTIZE", "SIN", "TRANSPOSE", "EXP"]


def test_an_attention_mask_stays_in_float():
    b = Builder()
    doubled = b.add("MUL", b.input("x", F32, (2, 3)), [2.0])
    result = quantized(b.model(b.add("SOFTMAX", b.add("ADD", doubled, [0, 0, -3e38], name="mask"))))
    assert "mask" in result.left[0].place and sqnr(result) > 35


@pytest.mark.parametrize("root", ["SQRT", "RSQRT"])
def test_a_layer_normalization_stays_whole_in_float_and_its_table_does_not(root):
    b, table = Builder(), RNG.normal(size=(64, 32)) * np.logspace(0, 0.5, 64)[:, None]
    rows = b.add("GATHER", constant(table, F32), b.input("ids", I32, (64,)), name="rows")
    x = b.add("SUB", rows, b.add("MEAN", rows, axes=[1], keep_dims=1))
    variance = b.add("ADD", b.add("MEAN", b.add("MUL", x, x), axes=[1], keep_dims=1), [1e-9])
    x = b.add("DIV" if root == "SQRT" else "MUL", x, b.add(root, variance))
    x = b.add("ADD", b.add("MUL", x, RNG.uniform(1, 2, 32)), RNG.normal(size=32))
    y = b.add("FULLY_CONNECTED", x, RNG.normal(size=(4, 32)), np.zeros(4), name="dense")
    result = quantized(b.model(y), [[np.arange(64, dtype=np.int32)]])
    assert len(result.left) == 9 and result.left[-1].message == NORMALIZING
    assert {"rows", "dense"} <= {layer.name for layer in result.layers}
    assert types(result.model).count("QUANTIZE") == types(result.model).count("DEQUANTIZE") == 1


def test_rows_that_calibration_did_not_look_up_are_not_clipped():
    b, table = Builder(), RNG.normal(size=(64, 32)) * np.repeat([1, 3], 32)[:, None]
    model = b.model(b.add("GATHER", constant(table, F32), b.input("ids", I32, (32,))))
    result = quantized(model, [[np.arange(32)]])
    assert nncli.compare(model, result.model, [[32 + np.arange(32)]], min_sqnr=35)


def test_a_relu_is_fused_and_what_it_clamps_is_not_counted_as_lost():
    b = Builder()
    x = b.input("x", F32, (1, 64))
    fused = b.add("RELU6", b.add("MUL", x, [3.0]), name="y")
    result = quantized(b.model(fused, b.add("RELU", b.add("PRELU", x, [5.0]))))
    assert types(result.model) == ["MUL", "PRELU", "RELU"] and "y" in result.model.outputs
    assert sqnr(result) > 30 and result.layers[0].sqnr > 30 and result.top1_agreement is None


@pytest.mark.parametrize("is_spelled_out", [False, True])
def test_no_steps_are_spent_where_a_function_is_flat(is_spelled_out):
    b = Builder()
    x = b.input("x", F32, (1, 500))
    gate = (
        b.add("MUL", b.add("ADD", x, [3.0], activation="RELU6"), [1 / 6]) if is_spelled_out else 0
    )
    model = b.model(b.add("MUL", x, gate) if is_spelled_out else b.add("HARD_SWISH", x))
    result = quantized(model, [[np.linspace(-300, 5, 500)[None]]])
    assert real_range(result.model.inputs["x"]) == pytest.approx((-3, 5), abs=0.35)
    assert not result.left and sqnr(result) > 35


def test_an_output_keeps_its_range_though_the_function_that_reads_it_is_flat():
    b = Builder()
    doubled = b.add("MUL", b.input("x", F32, (1, 500)), [2.0])
    model = b.model(doubled, b.add("TANH", doubled))
    result = quantized(model, [[np.linspace(-9, 9, 500)[None]]], all_integers=True)
    assert real_range(result.model.inputs["x"]) == pytest.approx((-9, 9), abs=0.1)


def unlike_channels(between):
    """Channels of very different sizes, which the second layer's weights even out again."""
    b, sizes = Builder(), np.logspace(0, 2, 16)
    first, second = RNG.normal(size=(16, 1, 1, 8)), RNG.normal(size=(4, 1, 1, 16))
    x = b.input("x", F32, (1, 12, 12, 8))
    x = b.add("CONV_2D", x, first * sizes[:, None, None, None], np.zeros(16), padding="SAME")
    return b.model(b.add("CONV_2D", between(b, x), second / sizes, np.zeros(4), padding="SAME"))


@pytest.mark.parametrize(
    "between",
    [
        lambda b, x: b.add("RELU", x),
        lambda b, x: b.add(
            "ADD", x, b.add("MAX_POOL_2D", x, padding="SAME", filter_h=2, filter_w=2)
        ),
        lambda b, x: b.add("ABS", x),  # it has no 8-bit form
    ],
)
def test_each_channel_gets_its_own_scale(between):
    model = unlike_channels(between)
    result = quantized(model)
    assert result.integer_share == 1 and len(result.left) <= 1
    others = [random_inputs(model.main, seed=seed) for seed in range(10, 14)]
    assert nncli.compare(model, result.model, others, min_sqnr=26)  # under 20 dB with one scale


def test_the_factors_of_a_product_are_not_both_enlarged():
    b, sizes = Builder(), np.float32([1, *[1 / 4] * 15])
    x = b.input("x", F32, (1, 6, 6, 16))
    x = b.add("DEPTHWISE_CONV_2D", x, sizes.reshape(1, 1, 1, -1), np.zeros(16), padding="SAME")
    x = b.add("MUL", x, b.add("RELU", x))
    model = b.model(b.add("CONV_2D", x, np.ones((1, 1, 1, 16)), [0.0], padding="SAME"))
    assert sqnr(quantized(model, all_integers=True)) > 25


def test_statistics_over_scales_are_those_of_the_scaled_values():
    scales = np.float32([1, 0.25, 0.5])
    plain, scaled = (Statistics(Method.MIN_MAX, keeps_mean=True) for _ in range(2))
    for values in RNG.normal(size=(4, 5, 3)).astype(np.float32):
        plain.add(values)
        scaled.add(values / scales)
    np.testing.assert_equal(vars(plain.seen.over(scales)), vars(scaled.seen))


def test_an_output_has_room_for_larger_values_than_calibration_saw():
    b = Builder()
    model = b.model(b.add("FULLY_CONNECTED", b.input("x", F32, (1, 4)), np.ones((2, 4)), [0.0, 0]))
    samples = [[4 * np.eye(1, 4, n)] for n in range(4)] + [[np.float32([[4, 4, 0, 0]])]]
    assert real_range(*quantized(model, samples).model.outputs.values())[1] == pytest.approx(11.2)


def test_an_old_level_gets_an_output_scale_above_the_product_of_scales():
    b = Builder()
    model = b.model(b.add("FULLY_CONNECTED", b.input("x", F32, (1, 2)), [[1.0, -1]], [0.0]))
    scheme = Scheme(Q8, False, feature_level=1)
    seen = {index: Seen(*np.float32([[-9], [9]]), 1) for index in model.main.inputs}
    seen[model.main.outputs[0]] = Seen(*np.float32([[0], [0.001]]), 1)
    result = Quantizer(model, scheme, seen).quantize()
    assert validate(result.model).feature_level == 1 and not result.left


def test_a_large_bias_beside_tiny_weights_does_not_overflow():
    b = Builder()
    weights = [[1e-12, 0], [1, 1], [0, 0]]
    result = quantized(
        b.model(b.add("FULLY_CONNECTED", b.input("x", F32, (1, 2)), weights, [3.0, 0, 0]))
    )
    assert sqnr(result) > 35 and not result.left


def test_the_bias_makes_up_for_the_mean_error_of_the_weights():
    b, weights = Builder(), np.full((1, 400), 0.49 / 127)  # all but the first round to 0
    weights[0, 0] = 1
    model = b.model(b.add("FULLY_CONNECTED", b.input("x", F32, (1, 400)), weights, [0.0]))
    result = quantized(model, list(RNG.uniform(0, 1, (7, 1, 1, 400))), all_integers=True)
    assert sqnr(result) > 25  # 6 dB without it


def test_percentile_resists_a_spike_in_every_run_and_one_odd_run():
    spiked, odd, plain = (Statistics(m) for m in (*[Method.PERCENTILE] * 2, Method.MIN_MAX))
    for run in range(8):
        values = RNG.uniform(-1, 2, 50_000).astype(np.float32)
        odd.add(values[:10] * (1 if run else 1000))
        values[0] = 1000
        spiked.add(values)
        plain.add(values)
    assert plain.seen.range[1] == 1000 and odd.seen.range[1] < 5
    assert spiked.seen.range == pytest.approx((-1, 2), rel=0.04)


def test_a_model_with_nothing_to_quantize_is_refused():
    b = Builder()
    with pytest.raises(BadData, match="no SIN"):
        quantized(b.model(b.add("SIN", b.input("x", F32, (2,)))))


def test_a_boolean_result_is_judged_too():
    b = Builder()
    sums = b.add("ADD", b.input("x", F32, (200,)), RNG.normal(size=200))
    result = quantized(b.model(b.add("GREATER", sums, [0.0])))
    assert result.min_sqnr == {"output0": 12} and sqnr(result) >= 12


def test_a_quantized_input_keeps_its_scale():
    b = Builder()
    x = b.add("DEQUANTIZE", b.input("x", Q8, (4,), 0.5, 9), output=tensor(F32))
    assert types(quantized(b.model(b.add("TANH", x)), type="uint8").model) == ["TANH"]


@pytest.mark.slow
@pytest.mark.parametrize(("type", "level"), [("int8", 8), ("uint8", 8), ("uint8", 2)])
def test_every_float_operation_is_quantized_or_refused_with_a_reason(type, level, tmp_path):
    done = set()
    for name in standard_operations():
        for model, inputs in single_uses(name, 8, F32):
            try:
                result = quantized(model, [inputs], type=type, feature_level=level)
            except NnapiError as error:
                reasons = "no operation can be", "cannot be met", "nothing to quantize", "no range"
                assert any(reason in error.message for reason in reasons), name
                continue
            nncli.save(result.model, tmp_path / "m.nnm")
            comparison = RewriteComparison(model, nncli.load(tmp_path / "m.nnm"), Compiler())
            comparison.add(inputs)
            if comparison.outputs[0].sqnr > 20:
                done.add(name)
    assert len(done) > (45 if type == "int8" else 20)
